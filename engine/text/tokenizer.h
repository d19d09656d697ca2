/* Byte-level BPE. Any number of threads may use one tokenizer. */
#ifndef MOE_TEXT_TOKENIZER_H
#define MOE_TEXT_TOKENIZER_H

#include "engine/files/vocab.h"

typedef struct moe_tokenizer moe_tokenizer;

/* The vocabulary must outlive the tokenizer. */
moe_tokenizer *moe_tokenizer_new(const moe_vocab *vocab, moe_error *err);
void moe_tokenizer_free(moe_tokenizer *tokenizer);

/* Which added tokens are recognized in a stretch of text. */
enum {
    MOE_MATCH_TAGS = 1,
    MOE_MATCH_CONTROL = 2,
    MOE_MATCH_ALL = MOE_MATCH_TAGS | MOE_MATCH_CONTROL,
};

/* Stretches follow each other from byte 0 to the end of the text. */
typedef struct moe_stretch {
    size_t end;
    unsigned match;
} moe_stretch;

/* Zero it before use, and free() `ids` after, also on failure. */
typedef struct moe_tokens {
    int32_t *ids;
    size_t count, capacity;
    size_t *stretch_ends; /* if set, gets for each stretch the count before the word it ends in */
} moe_tokens;

/*
 * Appends the tokens of valid UTF-8. An added token is recognized only if every one of its bytes
 * lies in a stretch that allows it; stretches have no other effect, so ordinary tokens cross them.
 * Stops early, still returning 0, once out->count exceeds `limit`.
 */
int moe_tokenize(const moe_tokenizer *tokenizer, moe_str text, const moe_stretch *stretches,
                 size_t stretch_count, size_t limit, moe_tokens *out, moe_error *err);

/* The bytes that a valid id stands for: an added token's own text; nothing for an unused one. */
moe_str moe_token_bytes(const moe_tokenizer *tokenizer, int32_t id);

/* The added token with exactly this text, or -1. */
int32_t moe_token_find_added(const moe_tokenizer *tokenizer, const char *text);

#endif
