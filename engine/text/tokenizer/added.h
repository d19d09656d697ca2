/* Finds added tokens (control tokens and tags) in text. */
#ifndef MOE_TEXT_TOKENIZER_ADDED_H
#define MOE_TEXT_TOKENIZER_ADDED_H

#include "engine/text/tokenizer.h"

typedef struct moe_added_token {
    moe_str text;
    int32_t id;
    unsigned match; /* the MOE_MATCH_ bit that allows it */
} moe_added_token;

typedef struct moe_added {
    moe_added_token *tokens; /* sorted by text */
    size_t count;
    uint8_t starts[256]; /* the MOE_MATCH_ bits of the tokens that start with each byte */
} moe_added;

/* Starts from zeroes. free() `tokens`, after a failure too. */
int moe_added_init(moe_added *added, const moe_vocab *vocab, moe_error *err);

int32_t moe_added_find(const moe_added *added, moe_str text);

/* A position in a text, and the stretch that holds it or an earlier one. */
typedef struct moe_added_cursor {
    moe_str text;
    size_t at;
    const moe_stretch *stretch;
} moe_added_cursor;

/* Moves to the next allowed token and returns the longest there; NULL at the end of the text. */
const moe_added_token *moe_added_next(const moe_added *added, moe_added_cursor *cursor);

#endif
