/* The dot product on AVX2. */
#include "kernels/cpu/avx2/rows.h"

ALWAYS_INLINE __m256i add_word_products(__m256i sum, __m256i a, __m256i b)
{
    sum = _mm256_add_epi32(sum, _mm256_madd_epi16(a, b));
    /* Keeps the compiler from postponing the sums, which spills their terms. */
    __asm__("" : "+x"(sum));
    return sum;
}

#define STEP_PICKS(group) _mm256_set1_epi16((short)(0x8000 + (group)))
#include "kernels/cpu/avx2/stepped_tmpl.h"

#define SIGNED_LIFT(type) 0
#include "kernels/cpu/avx2/signed_tmpl.h"

ALWAYS_INLINE bvec add_group(bvec total, const bvec *weights, const int8_t *inputs, bvec step)
{
    const bvec first = _mm256_maddubs_epi16(weights[0], load_for_all(inputs));
    const bvec second = _mm256_maddubs_epi16(weights[1], load_for_all(inputs + 16));
    return add_word_products(total, _mm256_add_epi16(first, second), step);
}

/* The instruction wants one unsigned operand, so the inputs take the weights' signs. */
ALWAYS_INLINE __m256i signed_products(moe_type type, __m256i weights, __m256i inputs)
{
    (void)type;
    return _mm256_madd_epi16(
        _mm256_maddubs_epi16(_mm256_abs_epi8(weights), _mm256_sign_epi8(inputs, weights)),
        _mm256_set1_epi16(1));
}

void moe_dsp_init_dot_avx2(moe_dsp *dsp)
{
    init_dots(dsp);
}
