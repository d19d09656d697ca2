/* The dot product on AVX2, a group to a vector. */
#include "kernels/cpu/avx2/vec.h"

#include "kernels/cpu/avx2/dot_tmpl.h"

ALWAYS_INLINE void add_signed_group(moe_type type, int tokens, vec *sums, const uint8_t *data,
                                    const moe_input_chunk *const *in, int group)
{
    /* The instruction wants one unsigned operand, so the inputs take the weights' signs. */
    const __m256i weights = group_values(type, data, group), magnitudes = _mm256_abs_epi8(weights);
    const vec scale = spread_half(signed_scale(type, data, group));
    unrolled_for (int t = 0; t < tokens; t++) {
        const __m256i inputs = _mm256_sign_epi8(load32(in[t]->q + group * 32), weights);
        const __m256i sum =
            _mm256_madd_epi16(_mm256_maddubs_epi16(magnitudes, inputs), _mm256_set1_epi16(1));
        sums[t] = vec_fma(_mm256_cvtepi32_ps(sum), scale * vec_of(in[t]->scale[group]), sums[t]);
    }
}

ALWAYS_INLINE void add_signed(moe_type type, int tokens, vec *sums, const uint8_t *data,
                              const moe_input_chunk *const *in, int groups)
{
    unrolled_for (int group = 0; group < 8; group++)
        if (group < groups)
            add_signed_group(type, tokens, sums, data, in, group);
}

/* Each group's scale as 16-bit lanes to match its products: words `group` of each 128 bits. */
ALWAYS_INLINE __m256i scale_words(weight_kind kind, __m128i steps)
{
    if (kind == KIND_OFFSET)
        return _mm256_broadcastsi128_si256(_mm_cvtepu8_epi16(steps));
    const __m128i even_then_odd =
        _mm_setr_epi8(0, 2, 4, 6, 8, 10, 12, 14, 1, 3, 5, 7, 9, 11, 13, 15);
    return _mm256_cvtepi8_epi16(_mm_shuffle_epi8(steps, even_then_odd));
}

ALWAYS_INLINE void add_stepped(moe_type type, int tokens, vec *sums, const uint8_t *data,
                               const moe_input_chunk *const *in)
{
    const chunk_scales scales = scales_of(type, data);
    const __m256i words = scale_words(kind_of(type), scales.steps);
    __m256i totals[MOE_DOT_TOKENS];
    unrolled_for (int t = 0; t < tokens; t++)
        totals[t] = _mm256_setzero_si256();

    unrolled_for (int group = 0; group < 8; group++) {
        const __m256i weights = group_values(type, data, group);
        const __m256i step =
            _mm256_shuffle_epi8(words, _mm256_set1_epi16((short)(0x100 + 0x202 * group)));
        unrolled_for (int t = 0; t < tokens; t++) {
            const __m256i pairs = _mm256_maddubs_epi16(weights, load32(in[t]->q + group * 32));
            totals[t] = _mm256_add_epi32(totals[t], _mm256_madd_epi16(pairs, step));
            /* Keeps the compiler from postponing the sums, which spills their terms. */
            __asm__("" : "+x"(totals[t]));
        }
    }

    unrolled_for (int t = 0; t < tokens; t++)
        sums[t] +=
            _mm256_fmsub_ps(_mm256_cvtepi32_ps(totals[t]), scales.scale * vec_of(in[t]->scale[0]),
                            offset_term(kind_of(type), scales, in[t]));
}

void moe_dsp_init_dot_avx2(moe_dsp *dsp)
{
    init_dots(dsp);
}
