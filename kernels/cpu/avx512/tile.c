/* The tile product with VNNI: a whole panel by six tokens, all sums in registers. */
#include "kernels/cpu/avx512/unpack.h"
#include "kernels/cpu/avx512/vec.h"

#define TILE_TOKENS 6
#include "kernels/cpu/avx2/tile_tmpl.h"

ALWAYS_INLINE void unpack_values(moe_type type, float *words, const uint8_t *data, int groups)
{
    unrolled_for (int pair = 0; pair < 4; pair++)
        _mm512_store_si512(words + pair * LANES, pair_values(type, data, pair, groups));
}

/* `part` counts groups of 32, or of 16 for KIND_HALVES. */
ALWAYS_INLINE void add_part(weight_kind kind, int tokens, vec (*totals)[2], const tile_chunk *chunk,
                            const moe_input_chunk *const *in, int part)
{
    const int count = kind == KIND_HALVES ? 4 : 8, group = kind == KIND_HALVES ? part / 2 : part;
    __m512i sums[TILE_TOKENS][2];
    unrolled_for (int t = 0; t < tokens; t++)
        sums[t][0] = sums[t][1] =
            _mm512_set1_epi32(kind == KIND_SIGNED ? in[t]->start[group] : MOE_FLOAT_ORIGIN);

    unrolled_for (int i = 0; i < count; i++) {
        const float *word = chunk->words[part * count + i];
        const __m512i low = _mm512_load_si512(word), high = _mm512_load_si512(word + LANES);
        unrolled_for (int t = 0; t < tokens; t++) {
            const __m512i inputs = _mm512_set1_epi32(input_word(in[t], part * count + i));
            sums[t][0] = add_products(sums[t][0], low, inputs);
            sums[t][1] = add_products(sums[t][1], high, inputs);
        }
    }

    unrolled_for (int j = 0; j < 2; j++) {
        /* A scale has at most 18 significant bits, so `origin` is exact and cancels exactly. */
        const vec scale = vec_load(&chunk->words[VALUE_WORDS + part][j * LANES]);
        const vec origin = scale * vec_of(-MOE_FLOAT_ORIGIN_VALUE);
        const vec offset = kind == KIND_OFFSET
                               ? (vec)vec_load(&chunk->words[VALUE_WORDS + 8 + part][j * LANES])
                               : scale * vec_of(32);
        unrolled_for (int t = 0; t < tokens; t++) {
            const vec product = vec_fma(_mm512_castsi512_ps(sums[t][j]), scale, origin);
            totals[t][j] = vec_fma(product, vec_of(in[t]->scale[group]), totals[t][j]);
            if (kind != KIND_SIGNED) {
                const float sum = kind == KIND_OFFSET ? in[t]->sum[part] : in[t]->half_sum[part];
                totals[t][j] = _mm512_fnmadd_ps(offset, vec_of(sum), totals[t][j]);
            }
        }
    }
}

ALWAYS_INLINE void multiply_tile(weight_kind kind, int tokens, float *out, tile_slice *slice,
                                 const void *const *inputs)
{
    const int parts = kind == KIND_HALVES ? 2 : 1;
    ahead cursor = slice->cursor;
    vec totals[TILE_TOKENS][2];
    unrolled_for (int t = 0; t < tokens; t++)
        unrolled_for (int j = 0; j < 2; j++)
            totals[t][j] = vec_load(out + t * MOE_PANEL + j * LANES);

    for (int index = 0; 8 * index < slice->groups; index++) {
        const moe_input_chunk *in[TILE_TOKENS];
        unrolled_for (int t = 0; t < tokens; t++)
            in[t] = (const moe_input_chunk *)inputs[t] + slice->first_chunk + index;

        const int groups = imin(8, slice->groups - 8 * index);
        for (int part = 0; part < parts * groups; part++) {
            if (part % parts == 0)
                ahead_step(&cursor);
            add_part(kind, tokens, totals, &slice->chunks[index], in, part);
        }
    }

    unrolled_for (int t = 0; t < tokens; t++)
        unrolled_for (int j = 0; j < 2; j++)
            vec_store(out + t * MOE_PANEL + j * LANES, totals[t][j]);
    slice->cursor = cursor;
}

void moe_dsp_init_tile_avx512(moe_dsp *dsp)
{
    init_tiles(dsp);
}
