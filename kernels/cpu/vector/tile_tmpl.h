/*
 * Quantized products for many tokens. A slice of a panel is unpacked into a tile that stays in the
 * first-level cache, with rows along the lanes and four weights to a lane, and every token passes
 * over it. No repacked copy of a matrix is kept.
 *
 * The including file sets TILE_TOKENS, IDLE_PRODUCTS, STEPPED_WORDS and EACH_CODED_KIND, and
 * defines the functions declared below. It may set fewer SIGNED_TOKENS, for KIND_SIGNED.
 */
#include "kernels/cpu/vector/ahead.h"
#include "kernels/cpu/vector/coded.h"
#include "kernels/cpu/vector/kinds.h"

#define SLICE_CHUNKS 2
#define PANEL_VECS (MOE_PANEL / LANES)

#ifndef SIGNED_TOKENS
#define SIGNED_TOKENS TILE_TOKENS
#endif

typedef struct tile_chunk {
    alignas(64) float words[CHUNK_WORDS][MOE_PANEL];
} tile_chunk;

typedef struct tile_slice {
    tile_chunk chunks[SLICE_CHUNKS];
    int first_chunk, groups;
    weight_kind kind;
    int lift;
    ahead cursor;
} tile_slice;

/* These write a row's chunk: its q as bytes, and eight scales or STEPPED_WORDS in any form. */
ALWAYS_INLINE void unpack_values(moe_type type, float *words, const uint8_t *data, int groups);
ALWAYS_INLINE void unpack_scales(moe_type type, float *words, const uint8_t *data, int groups);

/* As which kind a coded type is multiplied, and what is added to its integers for that. */
ALWAYS_INLINE weight_kind coded_kind(moe_coding coding, int *lift);

/* May reorder a chunk's weights, once all rows are in. */
ALWAYS_INLINE void arrange_values(tile_chunk *chunk);

/* Adds to totals[token][PANEL_VECS], and steps the cursor as often as there are groups. */
ALWAYS_INLINE void add_chunk(weight_kind kind, int tokens, vec *totals, const tile_chunk *chunk,
                             const moe_input_chunk *const *in, int groups, ahead *cursor);

/* IDLE_PRODUCTS multiply-adds, by the instruction that does the most. */
ALWAYS_INLINE ivec multiply_idly(ivec sum, ivec factor);

ALWAYS_INLINE int tile_tokens(weight_kind kind)
{
    return kind == KIND_SIGNED ? SIGNED_TOKENS : TILE_TOKENS;
}

ALWAYS_INLINE int32_t input_word(const moe_input_chunk *chunk, int word)
{
    int32_t bytes;
    memcpy(&bytes, chunk->q + 4 * word, sizeof(bytes));
    return bytes;
}

static void transpose_staged(tile_chunk *chunk, int base, const float *staged, int words)
{
    for (int word = 0; word < words; word += LANES)
        vec_transpose(&chunk->words[word][base], MOE_PANEL, staged + word, CHUNK_WORDS);
}

ALWAYS_INLINE void unpack_row(moe_type type, float *words, const uint8_t *data, int groups)
{
    unpack_values(type, words, data, groups);
    unpack_scales(type, words + VALUE_WORDS, data, groups);
}

/* Stands for any coded type, which the panel then names. */
#define CODED MOE_WEIGHT_TYPES

ALWAYS_INLINE int factor_words(moe_type type, weight_kind kind)
{
    if (type == CODED)
        return parts_of(kind) * (1 + has_offsets(kind));
    return kind == KIND_SIGNED ? 8 : STEPPED_WORDS;
}

/* Rows past the panel's end repeat its last. */
ALWAYS_INLINE void unpack_chunk(moe_type type, tile_slice *slice, const moe_panel *panel, int index)
{
    const int chunk = slice->first_chunk + index, groups = slice->groups - 8 * index;
    ahead cursor = slice->cursor;
    for (int base = 0; base < MOE_PANEL; base += LANES) {
        alignas(64) float staged[LANES][CHUNK_WORDS];
        for (int row = 0; row < LANES; row++) {
            const int own = imin(base + row, panel->rows - 1);
            const uint8_t *from =
                type == CODED ? NULL
                              : panel->data + own * panel->stride + chunk * chunk_bytes(type);
            if (type == CODED)
                moe_unpack_coded[panel->matrix->type](staged[row], panel, own, chunk, slice->lift);
            else if (kind_of(type) != KIND_SIGNED || groups >= 8)
                unpack_row(type, staged[row], from, 8);
            else
                unpack_row(type, staged[row], from, groups);
            if (row % 2)
                ahead_step(&cursor);
        }
        transpose_staged(&slice->chunks[index], base, staged[0],
                         VALUE_WORDS +
                             factor_words(type, type == CODED ? slice->kind : kind_of(type)));
    }
    arrange_values(&slice->chunks[index]);
    slice->cursor = cursor;
}

/* Where a panel is two vectors wide, its totals fit in the registers. */
ALWAYS_INLINE void multiply_tile(weight_kind kind, int tokens, float *out, tile_slice *slice,
                                 const void *const *inputs)
{
    vec held[TILE_TOKENS * PANEL_VECS], *totals = PANEL_VECS == 2 ? held : (vec *)out;
    const int holds = PANEL_VECS == 2 ? tokens * PANEL_VECS : 0;
    ahead cursor = slice->cursor;
    unrolled_for (int i = 0; i < holds; i++)
        held[i] = vec_load(out + i * LANES);

    for (int index = 0; 8 * index < slice->groups; index++) {
        const moe_input_chunk *in[TILE_TOKENS];
        unrolled_for (int t = 0; t < tokens; t++)
            in[t] = (const moe_input_chunk *)inputs[t] + slice->first_chunk + index;
        const bool whole = kind == KIND_OFFSET || kind == KIND_HALVES;
        add_chunk(kind, tokens, totals, &slice->chunks[index], in,
                  whole ? 8 : imin(8, slice->groups - 8 * index), &cursor);
    }
    unrolled_for (int i = 0; i < holds; i++)
        vec_store(out + i * LANES, held[i]);
    slice->cursor = cursor;
}

ALWAYS_INLINE void multiply_tokens(weight_kind kind, float *out, tile_slice *slice,
                                   const void *const *in, int tokens)
{
    const int most = tile_tokens(kind);
    for (; tokens >= most; tokens -= most, out += most * MOE_PANEL, in += most)
        multiply_tile(kind, most, out, slice, in);
    if (most > 5 && tokens == 5)
        multiply_tile(kind, 5, out, slice, in);
    else if (tokens)
        WITH_CONSTANT_TOKENS(multiply_tile, kind, tokens, out, slice, in);
}

static void multiply_slice(float *out, tile_slice *slice, const void *const *in, int tokens)
{
#define MULTIPLY_CASE(kind)                            \
    case kind:                                         \
        multiply_tokens(kind, out, slice, in, tokens); \
        break;
    switch (slice->kind) {
        MULTIPLY_CASE(KIND_SIGNED)
        MULTIPLY_CASE(KIND_OFFSET)
        MULTIPLY_CASE(KIND_HALVES)
        EACH_CODED_KIND(MULTIPLY_CASE)
    default:
        break;
    }
}

ALWAYS_INLINE void tile(moe_type type, float *out, const moe_panel *panel, const void *const *in,
                        int tokens)
{
    const int groups = panel->cols / 32, chunks = ceil_div(groups, 8);
    tile_slice slice;
    slice.kind =
        type == CODED ? coded_kind(moe_coding_of(panel->matrix->type), &slice.lift) : kind_of(type);
    slice.cursor = ahead_over(panel, chunks * MOE_PANEL / 2 +
                                         groups * ceil_div(tokens, tile_tokens(slice.kind)));
    memset(out, 0, (size_t)tokens * MOE_PANEL * sizeof(float));

    for (slice.first_chunk = 0; slice.first_chunk < chunks; slice.first_chunk += SLICE_CHUNKS) {
        slice.groups = imin(8 * SLICE_CHUNKS, groups - 8 * slice.first_chunk);
        for (int index = 0; 8 * index < slice.groups; index++)
            unpack_chunk(type, &slice, panel, index);
        multiply_slice(out, &slice, in, tokens);
    }
}

#define DEFINE_TILE(name, type)                                                                    \
    static void tile_##name(float *out, const moe_panel *panel, const void *const *in, int tokens) \
    {                                                                                              \
        tile(type, out, panel, in, tokens);                                                        \
    }
MOE_EACH_QUANTIZED_TYPE(DEFINE_TILE)
DEFINE_TILE(coded, CODED)

static int multiply_integers(int rounds)
{
    ivec sums[IDLE_SUMS], factor = {1};
    KEEP(factor);
    unrolled_for (int i = 0; i < IDLE_SUMS; i++)
        sums[i] = factor + i;
    for (int round = 0; round < rounds; round++) {
        unrolled_for (int i = 0; i < IDLE_SUMS; i++) {
            sums[i] = multiply_idly(sums[i], factor);
            KEEP(sums[i]);
        }
    }
    return IDLE_SUMS * IDLE_PRODUCTS;
}

static void init_tiles(moe_dsp *dsp)
{
#define ASSIGN_TILE(name, type) dsp->tile[type] = tile_##name;
    MOE_EACH_QUANTIZED_TYPE(ASSIGN_TILE)
    for (moe_type type = 0; type < MOE_WEIGHT_TYPES; type++)
        if (moe_is_coded(type))
            dsp->tile[type] = tile_coded;
    dsp->multiply_integers = multiply_integers;
}
