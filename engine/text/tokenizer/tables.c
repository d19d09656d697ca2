#include "engine/text/tokenizer/tables.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "engine/base/numbers.h"

#define ID_BITS 20
#define RANK_BITS 24
#define RANK_MASK ((1U << RANK_BITS) - 1)
#define MAX_TOKEN_SIZE 2048 /* times MOE_MAX_VOCAB, this fits `starts` */

_Static_assert((MOE_MAX_VOCAB - 1) >> ID_BITS == 0, "a merge slot holds two ids");

static uint64_t mix(uint64_t value)
{
    const __uint128_t product = (__uint128_t)value * 0x9E3779B97F4A7C15U;
    return (uint64_t)product ^ (uint64_t)(product >> 64);
}

static uint64_t hash_bytes(uint64_t seed, moe_str bytes)
{
    uint64_t hash = mix(seed + bytes.size), word = 0;
    for (size_t i = 0; i < bytes.size; i++) {
        word = word << 8 | (uint8_t)bytes.data[i];
        if (i % 8 == 7)
            hash = mix(hash ^ word);
    }
    return mix(hash ^ word);
}

moe_str moe_bpe_bytes(const moe_bpe_tables *tables, int32_t id)
{
    const uint32_t start = tables->starts[id];
    return (moe_str){tables->bytes.data + start, tables->starts[id + 1] - start};
}

/* The slot that holds these bytes, or the empty one where they belong. */
static uint32_t *token_slot(const moe_bpe_tables *tables, moe_str bytes)
{
    for (size_t i = hash_bytes(tables->seed, bytes);; i++) {
        uint32_t *slot = &tables->token_slots[i & tables->token_mask];
        if (!*slot)
            return slot;
        const moe_str held = moe_bpe_bytes(tables, (int32_t)*slot - 1);
        if (held.size == bytes.size && !memcmp(held.data, bytes.data, bytes.size))
            return slot;
    }
}

int32_t moe_bpe_find(const moe_bpe_tables *tables, moe_str bytes)
{
    return bytes.size > MAX_TOKEN_SIZE ? -1 : (int32_t)*token_slot(tables, bytes) - 1;
}

static uint64_t pair_key(int32_t left, int32_t right)
{
    return (uint64_t)left << ID_BITS | (uint64_t)right;
}

static uint64_t *merge_slot(const moe_bpe_tables *tables, uint64_t pair)
{
    for (size_t i = mix(mix(pair ^ tables->seed));; i++) {
        uint64_t *slot = &tables->merge_slots[i & tables->merge_mask];
        if (!*slot || *slot >> RANK_BITS == pair)
            return slot;
    }
}

uint32_t moe_bpe_rank(const moe_bpe_tables *tables, int32_t left, int32_t right)
{
    return (uint32_t)(*merge_slot(tables, pair_key(left, right)) & RANK_MASK) - 1;
}

/* Appends the bytes that text in GPT-2's alphabet stands for, or nothing if it is other text. */
static bool decode(moe_buf *out, moe_str text)
{
    if (!moe_buf_reserve(out, text.size))
        return false;
    size_t size = out->size;
    for (size_t at = 0; at < text.size;) {
        const int byte = moe_vocab_next_byte(text, &at);
        if (byte < 0)
            return false;
        out->data[size++] = (char)byte;
    }
    out->size = size;
    return true;
}

static void index_token(moe_bpe_tables *tables, int32_t id)
{
    const moe_str bytes = moe_bpe_bytes(tables, id);
    uint32_t *slot = token_slot(tables, bytes);
    if (bytes.size && !*slot)
        *slot = (uint32_t)id + 1;
}

static int read_tokens(moe_bpe_tables *tables, const moe_vocab *vocab, moe_error *err)
{
    for (int32_t id = 0; id < vocab->count; id++) {
        const moe_str text = vocab->tokens[id];
        if (text.size > MAX_TOKEN_SIZE)
            return moe_fail(err, MOE_E_INVALID, "token %d is over %d bytes", id, MAX_TOKEN_SIZE);

        /* A normal token outside the alphabet prints as it is, and no text leads to it. */
        const bool normal = vocab->kinds[id] == MOE_TOKEN_NORMAL && decode(&tables->bytes, text);
        if (!normal && vocab->kinds[id] != MOE_TOKEN_UNUSED)
            moe_buf_add(&tables->bytes, text.data, text.size);
        if (tables->bytes.failed)
            return moe_fail_memory(err);
        tables->starts[id + 1] = (uint32_t)tables->bytes.size;
        if (normal)
            index_token(tables, id);
    }
    /* Merges may name added tokens too. */
    for (int32_t id = 0; id < vocab->count; id++) {
        if (vocab->kinds[id] == MOE_TOKEN_CONTROL || vocab->kinds[id] == MOE_TOKEN_TAG)
            index_token(tables, id);
    }
    for (int byte = 0; byte < 256; byte++) {
        tables->byte_ids[byte] = moe_bpe_find(tables, (moe_str){&(char){(char)byte}, 1});
        tables->lacks_bytes = tables->lacks_bytes || tables->byte_ids[byte] < 0;
    }
    return 0;
}

static bool read_merge(moe_bpe_tables *tables, const moe_vocab *vocab, int rank, moe_buf *both)
{
    const moe_str text = vocab->merges[rank];
    const char *space = text.size ? memchr(text.data, ' ', text.size) : NULL;
    both->size = 0;
    if (!space || !decode(both, (moe_str){text.data, (size_t)(space - text.data)}))
        return false;
    const size_t seam = both->size;
    if (!decode(both, (moe_str){space + 1, (size_t)(text.data + text.size - space - 1)}))
        return false;

    const int32_t left = moe_bpe_find(tables, (moe_str){both->data, seam});
    const int32_t right = moe_bpe_find(tables, (moe_str){both->data + seam, both->size - seam});
    const int32_t merged = moe_bpe_find(tables, moe_buf_str(both));
    if (left < 0 || right < 0 || merged < 0)
        return false;

    /* Ordinary text must never merge into an added token. Of two equal merges the later counts. */
    if (vocab->kinds[merged] == MOE_TOKEN_NORMAL) {
        const uint64_t pair = pair_key(left, right);
        *merge_slot(tables, pair) = pair << RANK_BITS | ((uint64_t)rank + 1);
        tables->merged[rank] = merged;
    }
    return true;
}

static int read_merges(moe_bpe_tables *tables, const moe_vocab *vocab, moe_error *err)
{
    moe_buf both = {0};
    int rank = 0;
    while (rank < vocab->merge_count && read_merge(tables, vocab, rank, &both))
        rank++;
    const bool no_memory = both.failed;
    moe_buf_free(&both);

    if (rank == vocab->merge_count)
        return 0;
    if (no_memory)
        return moe_fail_memory(err);
    const moe_str text = vocab->merges[rank];
    return moe_fail(err, MOE_E_INVALID, "merge %d (\"%.*s\") does not join two tokens into a third",
                    rank, (int)moe_least_size(text.size, 80), text.data);
}

/* For a table that stays at most half full. */
static size_t mask_for(int entries)
{
    size_t slots = 2;
    while (slots < 2 * (size_t)entries)
        slots *= 2;
    return slots - 1;
}

int moe_bpe_tables_init(moe_bpe_tables *tables, const moe_vocab *vocab, moe_error *err)
{
    if (vocab->count < 1 || vocab->count > MOE_MAX_VOCAB)
        return moe_fail(err, MOE_E_INVALID, "a vocabulary needs 1 to %d tokens", MOE_MAX_VOCAB);
    if ((unsigned)vocab->merge_count > RANK_MASK)
        return moe_fail(err, MOE_E_INVALID, "a vocabulary may have %u merges at most", RANK_MASK);
    if (getentropy(&tables->seed, sizeof(tables->seed)))
        tables->seed = (uintptr_t)tables;

    tables->token_mask = mask_for(vocab->count);
    tables->merge_mask = mask_for(vocab->merge_count);
    tables->token_slots = calloc(tables->token_mask + 1, sizeof(*tables->token_slots));
    tables->merge_slots = calloc(tables->merge_mask + 1, sizeof(*tables->merge_slots));
    tables->starts = calloc((size_t)vocab->count + 1, sizeof(*tables->starts));
    tables->merged = calloc((size_t)vocab->merge_count + 1, sizeof(*tables->merged));
    if (!tables->token_slots || !tables->merge_slots || !tables->starts || !tables->merged ||
        !moe_buf_reserve(&tables->bytes, 0))
        return moe_fail_memory(err);

    return read_tokens(tables, vocab, err) ? -1 : read_merges(tables, vocab, err);
}

void moe_bpe_tables_free(moe_bpe_tables *tables)
{
    moe_buf_free(&tables->bytes);
    free(tables->starts);
    free(tables->merged);
    free(tables->token_slots);
    free(tables->merge_slots);
}
