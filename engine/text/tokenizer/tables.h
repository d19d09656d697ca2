/* A vocabulary indexed for BPE: tokens by their bytes, and merges by their two tokens. */
#ifndef MOE_TEXT_TOKENIZER_TABLES_H
#define MOE_TEXT_TOKENIZER_TABLES_H

#include "engine/files/vocab.h"

#define MOE_NO_MERGE UINT32_MAX

typedef struct moe_bpe_tables {
    moe_buf bytes;         /* of all tokens, end to end */
    uint32_t *starts;      /* [count + 1], into `bytes` */
    int32_t byte_ids[256]; /* or -1: some vocabularies lack the rarest bytes */
    bool lacks_bytes;
    int32_t *merged; /* [merge_count]: the token that each merge makes */

    /* Two open-addressed tables, where 0 is an empty slot. */
    uint32_t *token_slots; /* id + 1 */
    uint64_t *merge_slots; /* left id, right id, rank + 1 */
    size_t token_mask, merge_mask;
    uint64_t seed; /* random, so that no file can be built to collide */
} moe_bpe_tables;

/* Starts from zeroes. Free it after a failure too. */
int moe_bpe_tables_init(moe_bpe_tables *tables, const moe_vocab *vocab, moe_error *err);
void moe_bpe_tables_free(moe_bpe_tables *tables);

moe_str moe_bpe_bytes(const moe_bpe_tables *tables, int32_t id);

/* The token with these bytes, a normal one if there is one; or -1. */
int32_t moe_bpe_find(const moe_bpe_tables *tables, moe_str bytes);

/* The rank of the merge of two tokens, or MOE_NO_MERGE. */
uint32_t moe_bpe_rank(const moe_bpe_tables *tables, int32_t left, int32_t right);

#endif
