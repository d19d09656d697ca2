/* A byte-level BPE vocabulary as model files describe it, whichever format held it. */
#ifndef MOE_FILES_VOCAB_H
#define MOE_FILES_VOCAB_H

#include "engine/base/buf.h"

/* The values are GGUF's. */
typedef enum {
    MOE_TOKEN_NORMAL = 1,
    MOE_TOKEN_CONTROL = 3, /* such as <|im_end|>: never printed */
    MOE_TOKEN_TAG = 4,     /* such as <think>: added to the vocabulary, but printed */
    MOE_TOKEN_UNUSED = 5,  /* pads the table: never sampled */
} moe_token_kind;

#define MOE_MAX_STOP_TOKENS 16
#define MOE_MAX_VOCAB (1 << 20)

typedef struct moe_vocab {
    int count;
    moe_str *tokens; /* normal ones in GPT-2's byte alphabet, the others as plain text */
    uint8_t *kinds;
    int merge_count;
    moe_str *merges;       /* "left right", by rank */
    char splitter[32];     /* the pre-tokenizer, by its name in GGUF: "qwen35", "smollm", ... */
    int32_t bos, eos, pad; /* or -1 */
    bool add_bos;
    int stop_count;
    int32_t stops[MOE_MAX_STOP_TOKENS]; /* every token that ends a turn */
    void *storage;                      /* of the strings, where they do not lie in a mapping */
} moe_vocab;

/*
 * Reads a Hugging Face tokenizer.json; `config` is tokenizer_config.json or empty. Pads the table
 * to `rows` tokens, and refuses an id past them; 0 takes the table as it is. The result does not
 * point into the texts. On failure there is nothing to free.
 */
int moe_vocab_from_json(moe_vocab *vocab, moe_str tokenizer, moe_str config, int rows,
                        moe_error *err);

/* Ignores a repeat, an id out of range, and any past MOE_MAX_STOP_TOKENS. */
void moe_vocab_add_stop(moe_vocab *vocab, int64_t id);

/* Adds `eos` and the control tokens that end a turn by convention, which files often omit. */
void moe_vocab_add_usual_stops(moe_vocab *vocab);

/* Frees the arrays and the storage. */
void moe_vocab_free(moe_vocab *vocab);

/* The byte that the character at text[*at] stands for in GPT-2's alphabet, or -1. Moves `at` on. */
int moe_vocab_next_byte(moe_str text, size_t *at);

/* What a splitter's name stands for, in the terms of tokenizer.json. */
typedef struct moe_splitter_rules {
    const char *name;
    const char *pattern; /* of the Split step; NULL for the one built into ByteLevel */
    bool digits_first;   /* a Digits step isolates each digit beforehand */
    bool nfc;
    bool ignore_merges; /* a word that is a token is taken whole */
} moe_splitter_rules;

const moe_splitter_rules *moe_splitter_by_name(const char *name, moe_error *err);

/* The splitter that equals `wanted` in all but the name, or NULL. */
const moe_splitter_rules *moe_splitter_by_rules(const moe_splitter_rules *wanted);

#endif
