/* The dot product with VNNI, two groups to a vector. */
#include "kernels/cpu/avx512/unpack.h"
#include "kernels/cpu/avx512/vec.h"

#include "kernels/cpu/avx2/dot_tmpl.h"

ALWAYS_INLINE __m512i load_inputs(const moe_input_chunk *in, int pair)
{
    return _mm512_load_si512(in->q + pair * 64);
}

/* Inputs past a ragged end are zeros, so the repeated weights there add nothing. */
ALWAYS_INLINE void add_signed(moe_type type, int tokens, vec *sums, const uint8_t *data,
                              const moe_input_chunk *const *in, int groups)
{
    const __m256 scales = signed_scales(type, data, groups);
    __m512i weights[4];
    unrolled_for (int pair = 0; pair < 4; pair++)
        weights[pair] = pair_values(type, data, pair, groups);

    unrolled_for (int t = 0; t < tokens; t++) {
        const vec factors = _mm512_castps256_ps512(scales * _mm256_load_ps(in[t]->scale));
        vec sum =
            _mm512_zextps256_ps512(scales * _mm256_set1_ps(-128) * _mm256_load_ps(in[t]->sum));
        unrolled_for (int pair = 0; pair < 4; pair++) {
            const __m512i products =
                add_products(_mm512_setzero_si512(), weights[pair], load_inputs(in[t], pair));
            const __m512i groups_of_lanes = halves_of(2 * pair, 2 * pair + 1);
            sum = vec_fma(_mm512_cvtepi32_ps(products),
                          _mm512_permutexvar_ps(groups_of_lanes, factors), sum);
        }
        sums[t] += sum;
    }
}

/* A pair's scales as 16-bit lanes to match its products. `words` has the scales in every 128 bits.
 */
ALWAYS_INLINE __m512i pair_steps(weight_kind kind, __m512i words, int pair)
{
    const int word = 0x01000100, next = 0x02020202;
    if (kind == KIND_OFFSET)
        return _mm512_shuffle_epi8(words,
                                   halves_of(word + 2 * pair * next, word + (2 * pair + 1) * next));
    /* Sixteen scales fit in 128 bits only as bytes, so each is widened after it is picked. */
    const int byte = 0x01010101, first = 4 * pair * byte;
    const __m512i picks = _mm512_setr_epi32(
        first, first, first, first, first + byte, first + byte, first + byte, first + byte,
        first + 2 * byte, first + 2 * byte, first + 2 * byte, first + 2 * byte, first + 3 * byte,
        first + 3 * byte, first + 3 * byte, first + 3 * byte);
    return _mm512_srai_epi16(_mm512_shuffle_epi8(words, picks), 8);
}

ALWAYS_INLINE void add_stepped(moe_type type, int tokens, vec *sums, const uint8_t *data,
                               const moe_input_chunk *const *in)
{
    const weight_kind kind = kind_of(type);
    const chunk_scales scales = scales_of(type, data);
    const __m512i words = _mm512_broadcast_i32x4(
        kind == KIND_OFFSET ? _mm_cvtepu8_epi16(scales.steps) : scales.steps);
    __m512i totals[MOE_DOT_TOKENS];
    unrolled_for (int t = 0; t < tokens; t++)
        totals[t] = _mm512_setzero_si512();

    unrolled_for (int pair = 0; pair < 4; pair++) {
        const __m512i weights = pair_values(type, data, pair, 8),
                      steps = pair_steps(kind, words, pair);
        unrolled_for (int t = 0; t < tokens; t++)
            __asm__("vpdpwssd %2, %1, %0"
                    : "+v"(totals[t])
                    : "v"(_mm512_maddubs_epi16(weights, load_inputs(in[t], pair))), "v"(steps));
    }

    const vec scale = _mm512_broadcastss_ps(_mm256_castps256_ps128(scales.scale));
    unrolled_for (int t = 0; t < tokens; t++)
        sums[t] += _mm512_fmsub_ps(_mm512_cvtepi32_ps(totals[t]), scale * vec_of(in[t]->scale[0]),
                                   _mm512_zextps256_ps512(offset_term(kind, scales, in[t])));
}

void moe_dsp_init_dot_avx512(moe_dsp *dsp)
{
    init_dots(dsp);
}
