/*
 * A hash of how a conversation opens, which later turns repeat: its system text, and what the user
 * says before the first answer. White space does not count, since clients trim and join texts.
 */
#ifndef MOE_API_OPENING_H
#define MOE_API_OPENING_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* Claude Code opens its system text with this line, whose hash would spoil every reuse. */
#define MOE_ATTRIBUTION "x-anthropic-billing-header:"

typedef enum {
    MOE_OPENING_KEY,     /* `prompt_cache_key`, which replaces all else */
    MOE_OPENING_SYSTEM,  /* a system text outside the messages */
    MOE_OPENING_MESSAGE, /* its role may come only afterwards */
    MOE_OPENING_PROMPT,  /* a raw one */
    MOE_OPENING_KINDS,
} moe_opening_kind;

/* Zero it first. */
typedef struct moe_opening {
    uint64_t running[MOE_OPENING_KINDS];
    uint64_t settled;     /* of the messages that count, or of the prompt's start */
    uint64_t before_text; /* to go back to, if the text starts with an attribution line */
    uint32_t sizes[MOE_OPENING_KINDS]; /* bytes that have gone into `running` */
    uint8_t matched;   /* of the attribution, or in a prompt of the first answer's mark */
    uint8_t kind;      /* of the current text */
    bool has_question; /* the user has said something */
    bool complete;     /* no later message or prompt counts */
} moe_opening;

void moe_opening_begin_text(moe_opening *opening, moe_opening_kind kind);
void moe_opening_add(moe_opening *opening, const char *bytes, size_t count);
void moe_opening_end_message(moe_opening *opening, const char *role);

/* 0 if there has been no text. */
uint64_t moe_opening_hash(const moe_opening *opening);

#endif
