/*
 * Quantized products for many tokens. A slice of a panel is unpacked into a tile that stays in the
 * first-level cache, with rows along the lanes and four weights to a lane, and every token passes
 * over it. No repacked copy of a matrix is kept.
 *
 * The including file sets TILE_TOKENS and defines the two functions declared below.
 */
#include "kernels/cpu/avx2/unpack.h"
#include "kernels/cpu/vector/ahead.h"

#define SLICE_CHUNKS 2
#define VALUE_WORDS (MOE_CHUNK / 4)
#define CHUNK_WORDS (VALUE_WORDS + 16)

/* After the weights come eight scales and eight offsets, or for KIND_HALVES sixteen scales. */
typedef struct tile_chunk {
    alignas(64) float words[CHUNK_WORDS][MOE_PANEL];
} tile_chunk;

typedef struct tile_slice {
    tile_chunk chunks[SLICE_CHUNKS];
    int first_chunk, groups;
    ahead cursor;
} tile_slice;

/* Writes the q of a chunk as bytes. */
ALWAYS_INLINE void unpack_values(moe_type type, float *words, const uint8_t *data, int groups);

/* Adds the slice's share to out[token][MOE_PANEL], stepping the cursor once a group. */
ALWAYS_INLINE void multiply_tile(weight_kind kind, int tokens, float *out, tile_slice *slice,
                                 const void *const *in);

ALWAYS_INLINE int32_t input_word(const moe_input_chunk *chunk, int word)
{
    int32_t bytes;
    memcpy(&bytes, chunk->q + 4 * word, sizeof(bytes));
    return bytes;
}

ALWAYS_INLINE void unpack_row(moe_type type, float *words, const uint8_t *data, int groups)
{
    unpack_values(type, words, data, groups);
    if (kind_of(type) == KIND_SIGNED) {
        _mm256_store_ps(words + VALUE_WORDS, signed_scales(type, data, groups));
        _mm256_store_ps(words + VALUE_WORDS + 8, _mm256_setzero_ps());
    } else {
        const chunk_scales scales = scales_of(type, data);
        _mm256_store_ps(words + VALUE_WORDS, step_floats(scales.steps, 0) * scales.scale);
        _mm256_store_ps(words + VALUE_WORDS + 8, step_floats(scales.steps, 1) * scales.offset);
    }
}

static void transpose_staged(tile_chunk *chunk, int base, const float *staged)
{
    for (int word = 0; word < CHUNK_WORDS; word += LANES)
        vec_transpose(&chunk->words[word][base], MOE_PANEL, staged + word, CHUNK_WORDS);
}

/* Rows past the panel's end repeat its last. */
ALWAYS_INLINE void unpack_chunk(moe_type type, tile_slice *slice, const moe_panel *panel, int index)
{
    const uint8_t *data = panel->data + (slice->first_chunk + index) * chunk_bytes(type);
    const int groups = slice->groups - 8 * index;
    ahead cursor = slice->cursor;
    for (int base = 0; base < MOE_PANEL; base += LANES) {
        alignas(64) float staged[LANES][CHUNK_WORDS];
        for (int row = 0; row < LANES; row++) {
            const uint8_t *from = data + imin(base + row, panel->rows - 1) * panel->stride;
            if (kind_of(type) != KIND_SIGNED || groups >= 8)
                unpack_row(type, staged[row], from, 8);
            else
                unpack_row(type, staged[row], from, groups);
            if (row % 2)
                ahead_step(&cursor);
        }
        transpose_staged(&slice->chunks[index], base, staged[0]);
    }
    slice->cursor = cursor;
}

ALWAYS_INLINE void multiply_tokens(weight_kind kind, float *out, tile_slice *slice,
                                   const void *const *in, int tokens)
{
    for (; tokens >= TILE_TOKENS; tokens -= TILE_TOKENS) {
        multiply_tile(kind, TILE_TOKENS, out, slice, in);
        out += TILE_TOKENS * MOE_PANEL;
        in += TILE_TOKENS;
    }
    if (TILE_TOKENS > 5 && tokens == 5)
        multiply_tile(kind, 5, out, slice, in);
    else if (tokens)
        WITH_CONSTANT_TOKENS(multiply_tile, kind, tokens, out, slice, in);
}

static void multiply_slice(weight_kind kind, float *out, tile_slice *slice, const void *const *in,
                           int tokens)
{
    if (kind == KIND_SIGNED)
        multiply_tokens(KIND_SIGNED, out, slice, in, tokens);
    else if (kind == KIND_OFFSET)
        multiply_tokens(KIND_OFFSET, out, slice, in, tokens);
    else
        multiply_tokens(KIND_HALVES, out, slice, in, tokens);
}

ALWAYS_INLINE void tile(moe_type type, float *out, const moe_panel *panel, const void *const *in,
                        int tokens)
{
    const int groups = panel->cols / 32, chunks = ceil_div(groups, 8);
    tile_slice slice;
    slice.cursor =
        ahead_over(panel, chunks * MOE_PANEL / 2 + groups * ceil_div(tokens, TILE_TOKENS));
    memset(out, 0, (size_t)tokens * MOE_PANEL * sizeof(float));

    for (slice.first_chunk = 0; slice.first_chunk < chunks; slice.first_chunk += SLICE_CHUNKS) {
        slice.groups = imin(8 * SLICE_CHUNKS, groups - 8 * slice.first_chunk);
        for (int index = 0; 8 * index < slice.groups; index++)
            unpack_chunk(type, &slice, panel, index);
        multiply_slice(kind_of(type), out, &slice, in, tokens);
    }
}

#define DEFINE_TILE(name, type)                                                                    \
    static void tile_##name(float *out, const moe_panel *panel, const void *const *in, int tokens) \
    {                                                                                              \
        tile(type, out, panel, in, tokens);                                                        \
    }
MOE_EACH_QUANTIZED_TYPE(DEFINE_TILE)

static void init_tiles(moe_dsp *dsp)
{
#define ASSIGN_TILE(name, type) dsp->tile[type] = tile_##name;
    MOE_EACH_QUANTIZED_TYPE(ASSIGN_TILE)
}
