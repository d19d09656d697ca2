/* The tile product on AVX2: sixteen rows by four tokens, with the float sums kept in memory. */
#include "kernels/cpu/avx2/vec.h"

#define TILE_TOKENS 4
#include "kernels/cpu/avx2/tile_tmpl.h"

ALWAYS_INLINE void unpack_values(moe_type type, float *words, const uint8_t *data, int groups)
{
    unrolled_for (int group = 0; group < 8; group++)
        _mm256_store_si256((__m256i *)words + group,
                           group_values(type, data, imin(group, groups - 1)));
}

ALWAYS_INLINE __m256i widen_pairs(__m256i pairs)
{
    return _mm256_madd_epi16(pairs, _mm256_set1_epi16(1));
}

/*
 * Multiplies `count` words from `first` on. Products of signed weights fill 16 bits at once; those
 * of the other kinds are summed in 16 bits, for as many words as their range allows.
 */
ALWAYS_INLINE void sum_words(weight_kind kind, int tokens, __m256i (*sums)[2], const float *words,
                             const moe_input_chunk *const *in, int first, int count)
{
    unrolled_for (int i = 0; i < count; i++) {
        const float *word = words + (first + i) * MOE_PANEL;
        const __m256i weights[2] = {load32(word), load32(word + LANES)};
        unrolled_for (int t = 0; t < tokens; t++) {
            const __m256i inputs = _mm256_set1_epi32(input_word(in[t], first + i));
            unrolled_for (int j = 0; j < 2; j++) {
                if (kind == KIND_SIGNED) {
                    const __m256i sum = widen_pairs(_mm256_maddubs_epi16(
                        _mm256_abs_epi8(weights[j]), _mm256_sign_epi8(inputs, weights[j])));
                    sums[t][j] = i ? _mm256_add_epi32(sums[t][j], sum) : sum;
                } else {
                    const __m256i pairs = _mm256_maddubs_epi16(weights[j], inputs);
                    sums[t][j] = i ? _mm256_add_epi16(sums[t][j], pairs) : pairs;
                }
                /* Keeps the compiler from postponing the sums, which spills their terms. */
                __asm__("" : "+x"(sums[t][j]));
            }
        }
    }
}

/* `part` counts groups of 32, or of 16 for KIND_HALVES. */
ALWAYS_INLINE void add_part(weight_kind kind, int tokens, float *out, const float *words,
                            const moe_input_chunk *const *in, int part)
{
    const int count = kind == KIND_HALVES ? 4 : 8, group = kind == KIND_HALVES ? part / 2 : part;
    __m256i sums[TILE_TOKENS][2], later[TILE_TOKENS][2];
    if (kind == KIND_SIGNED) {
        sum_words(kind, tokens, sums, words, in, part * count, count);
    } else {
        sum_words(kind, tokens, sums, words, in, part * count, count / 2);
        sum_words(kind, tokens, later, words, in, part * count + count / 2, count / 2);
    }

    const float *scales = words + (VALUE_WORDS + part) * MOE_PANEL;
    unrolled_for (int t = 0; t < tokens; t++) {
        unrolled_for (int j = 0; j < 2; j++) {
            const __m256i sum = kind == KIND_SIGNED ? sums[t][j]
                                                    : _mm256_add_epi32(widen_pairs(sums[t][j]),
                                                                       widen_pairs(later[t][j]));
            float *to = out + t * MOE_PANEL + j * LANES;
            vec product = _mm256_cvtepi32_ps(sum) * vec_of(in[t]->scale[group]),
                total = vec_load(to);
            if (kind == KIND_HALVES)
                product -= vec_of(32) * vec_of(in[t]->half_sum[part]);
            if (kind == KIND_OFFSET)
                total -= vec_load(scales + 8 * MOE_PANEL + j * LANES) * vec_of(in[t]->sum[group]);
            vec_store(to, vec_fma(product, vec_load(scales + j * LANES), total));
        }
    }
}

ALWAYS_INLINE void multiply_tile(weight_kind kind, int tokens, float *out, tile_slice *slice,
                                 const void *const *inputs)
{
    const int parts = kind == KIND_HALVES ? 2 : 1;
    ahead cursor = slice->cursor;
    for (int index = 0; 8 * index < slice->groups; index++) {
        const moe_input_chunk *in[TILE_TOKENS];
        unrolled_for (int t = 0; t < tokens; t++)
            in[t] = (const moe_input_chunk *)inputs[t] + slice->first_chunk + index;

        const int groups = imin(8, slice->groups - 8 * index);
        for (int part = 0; part < parts * groups; part++) {
            if (part % parts == 0)
                ahead_step(&cursor);
            _Pragma("GCC unroll 1") for (int base = 0; base < MOE_PANEL; base += 2 * LANES)
                add_part(kind, tokens, out + base, &slice->chunks[index].words[0][base], in, part);
        }
    }
    slice->cursor = cursor;
}

void moe_dsp_init_tile_avx2(moe_dsp *dsp)
{
    init_tiles(dsp);
}
