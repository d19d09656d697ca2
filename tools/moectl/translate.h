/*
 * What the parts of `moectl translate` share. Pasted text becomes words, words become options,
 * and options become directives and notes.
 */
#ifndef MOECTL_TRANSLATE_H
#define MOECTL_TRANSLATE_H

#include <string.h>

#include "engine/base/buf.h"
#include "tools/moectl/translate_flags.h"

#define MAX_WORDS 2048
#define MAX_ITEMS 64 /* in a value with commas, and of a directive's arguments */

typedef struct option {
    flag_topic topic;
    const char *name; /* as it was spelled, for notes and errors */
    const char *value;
} option;

typedef struct note {
    note_kind kind;
    const char *subject, *reason;
} note;

typedef struct items {
    const char *of[MAX_ITEMS];
    int count;
} items;

typedef struct translation {
    const char *words[MAX_WORDS]; /* NULL ends a command */
    option options[MAX_WORDS];
    note notes[2 * MAX_WORDS];
    int word_count, option_count, note_count;
    bool keeps_placement;
    const char *model_name;
    const char *folder; /* where the pasted script has gone, or NULL */
    struct kept *kept;
    moe_error err;
} translation;

static inline bool is(const char *word, const char *text)
{
    return strcmp(word, text) == 0;
}

/* translate_text.c. A string lasts until free_strings(). Without memory the program exits. */

MOE_PRINTF(2) char *format(translation *t, const char *pattern, ...);
void free_strings(translation *t);

/* Whether `word` is among the words of `list`, which spaces divide. */
bool listed(const char *word, const char *list);
int add_item(translation *t, items *list, const char *item);

/* Appends the parts that are not empty. */
int split(translation *t, const char *text, const char *separators, items *list);

/* `word` as one argument of a directive, on one line. NULL if it is too long for nginx. */
const char *quoted(translation *t, const char *word);

void add_note(translation *t, note_kind kind, const char *subject, const char *reason);
void write_notes(translation *t, moe_buf *out);

/* translate_words.c */

int read_text(translation *t, const char *text);
int read_arguments(translation *t, int count, char **arguments);

/* How many bytes at the start are dashes of any length. */
size_t dashes_at(const char *text);
bool looks_like_flag(const char *word);

/* For NAME=VALUE, the size of NAME; otherwise 0. */
size_t assigned_name(const char *word);

/* Whether it has a variable or a command that only the user's shell could fill in. */
bool needs_shell(const char *word);

/* translate_command.c and translate_docker.c */

bool is_known_flag(translation *t, const char *word);
int read_command(translation *t);
void read_variable(translation *t, const char *assignment);

/* Reads what follows `docker run`, and returns how many words come before the server's, or -1. */
int read_docker(translation *t, const char *const *words, int count);

/* translate_options.c */

void add_option(translation *t, flag_topic topic, const char *name, const char *value);

/* The option that counts, or NULL. */
const option *last(const translation *t, flag_topic topic);
bool means_on(const char *value);
bool means_off(const char *value);

/* Leaves `number` alone if there is no such option. */
int read_number(translation *t, flag_topic topic, int *number);

void change_folder(translation *t, const char *path);

/* The option's value as an absolute path outside any container, with a note if nothing is there. */
const char *path_of(translation *t, const option *given);

/* translate_model.c and translate_server.c */

int write_model(translation *t, moe_buf *out);
int write_configuration(translation *t, moe_buf *out);

#endif
