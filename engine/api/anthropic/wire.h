/* What the host's events and the engine's share. */
#ifndef MOE_API_ANTHROPIC_WIRE_H
#define MOE_API_ANTHROPIC_WIRE_H

#include "engine/api/wire.h"

typedef enum {
    MOE_BLOCK_NONE,
    MOE_BLOCK_THINKING,
    MOE_BLOCK_TEXT,
    MOE_BLOCK_TOOL_USE,
    MOE_BLOCK_KINDS,
} moe_block_kind;

typedef struct moe_block_form {
    const char *start; /* up to the end of its type */
    const char *empty; /* the members that it starts with in a stream */
    const char *delta; /* up to its text */
} moe_block_form;

extern const moe_block_form moe_block_forms[MOE_BLOCK_KINDS];

/* Leaves the object open. */
void moe_put_message_start(moe_buf *out, const moe_job *job);

#endif
