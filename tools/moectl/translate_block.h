/* A moe_model block that is being written. The engine's own parser checks each directive. */
#ifndef MOECTL_TRANSLATE_BLOCK_H
#define MOECTL_TRANSLATE_BLOCK_H

#include "tools/moectl/translate.h"

typedef struct block {
    translation *t;
    const char *file;
    moe_buf lines, placement;
    moe_settings *settings; /* as with the placement switched on */
} block;

/* Each takes the option that an error should blame, and writes nothing without arguments. */
int set(block *b, const option *cause, const char *name, const items *args);
int place(block *b, const option *cause, const char *name, const items *args);

/* For a directive whose last word, "cpu", is a matter of placement. */
int set_with_cpu(block *b, const option *cause, const char *name, items *args);

/* One argument, formatted. */
#define ONE(t, ...) (&(items){.of = {format((t), __VA_ARGS__)}, .count = 1})

/* Appends a directive that the engine's parser does not know. */
int write_directive(translation *t, moe_buf *out, const char *name, const items *args);

int write_placement(block *b);
int write_replies(block *b);

#endif
