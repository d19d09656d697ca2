/* The dot product with AVX-VNNI. */
#include "kernels/cpu/avx2/rows.h"
#include "kernels/cpu/avxvnni/vnni.h"

#include "kernels/cpu/avxvnni/stepped_tmpl.h"

#define SIGNED_LIFT(type) ((type) == MOE_Q4_0 ? 8 : 128)
#include "kernels/cpu/avx2/signed_tmpl.h"

ALWAYS_INLINE __m256i signed_products(moe_type type, __m256i weights, __m256i inputs)
{
    const __m256i lifted = _mm256_add_epi8(weights, _mm256_set1_epi8((char)SIGNED_LIFT(type)));
    return (__m256i)add_products(ivec_of(0), (ivec)lifted, (ivec)inputs);
}

void moe_dsp_init_dot_avxvnni(moe_dsp *dsp)
{
    init_dots(dsp);
}
