/* The dot product with AVX-VNNI. */
#include "kernels/cpu/avx2/unpack.h"
#include "kernels/cpu/avxvnni/rows.h"
#include "kernels/cpu/avxvnni/vnni.h"

#include "kernels/cpu/avxvnni/stepped_tmpl.h"

/* Added to signed weights, since the instruction wants one unsigned operand. */
#define SIGNED_LIFT(type) ((type) == MOE_Q4_0 ? 8 : 128)

ALWAYS_INLINE __m256i signed_products(moe_type type, __m256i weights, __m256i inputs)
{
    const __m256i lifted = _mm256_add_epi8(weights, _mm256_set1_epi8((char)SIGNED_LIFT(type)));
    return (__m256i)add_products(ivec_of(0), (ivec)lifted, (ivec)inputs);
}

ALWAYS_INLINE void multiply_row(moe_type type, int tokens, vec *totals, const uint8_t *data,
                                const moe_input_chunk *const *in, int groups)
{
    const vec scales = signed_scales(type, data, groups);
    float factors[MOE_DOT_TOKENS][8];
    unrolled_for (int t = 0; t < tokens; t++) {
        vec_store(factors[t], scales * vec_load(in[t]->scale));
        totals[t] = scales * vec_of(-SIGNED_LIFT(type)) * vec_load(in[t]->sum);
        /* Spreading a factor from memory takes no shuffle. */
        __asm__("" : "+m"(factors[t]));
    }
    unrolled_for (int group = 0; group < 8; group++) {
        if (group >= groups)
            break;
        const __m256i weights = group_values(type, data, group);
        unrolled_for (int t = 0; t < tokens; t++) {
            const __m256i sum = signed_products(type, weights, load32(in[t]->q + group * 32));
            totals[t] = vec_fma(_mm256_cvtepi32_ps(sum), vec_of(factors[t][group]), totals[t]);
        }
    }
}

ALWAYS_INLINE void add_signed(moe_type type, int tokens, vec *sums, const uint8_t *const *rows,
                              const moe_input_chunk *const *in, int groups)
{
    vec each[2][MOE_DOT_TOKENS];
    const vec *first = each[0], *second = each[1];
    separate_for (row, 2, 1) {
        vec totals[MOE_DOT_TOKENS];
        multiply_row(type, tokens, totals, rows[row], in, groups);
        unrolled_for (int t = 0; t < tokens; t++)
            each[row][t] = totals[t];
    }
    unrolled_for (int t = 0; t < tokens; t++)
        sums[t] += _mm256_blend_ps(first[t], second[t], 0xf0) +
                   _mm256_permute2f128_ps(first[t], second[t], 0x21);
}

void moe_dsp_init_dot_avxvnni(moe_dsp *dsp)
{
    init_dots(dsp);
}
