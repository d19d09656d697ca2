/* AVX-VNNI's two instructions. GCC copies the sum around their intrinsics. */
#ifndef MOE_KERNELS_CPU_AVXVNNI_VNNI_H
#define MOE_KERNELS_CPU_AVXVNNI_VNNI_H

#include "kernels/cpu/avx2/vec.h"

/* Four unsigned bytes by four signed ones in each lane. */
ALWAYS_INLINE ivec add_products(ivec sum, ivec weights, ivec inputs)
{
#ifdef MOE_CPU_SIMULATED
    return (ivec)_mm256_dpbusd_epi32((__m256i)sum, (__m256i)weights, (__m256i)inputs);
#else
    __asm__("%{vex%} vpdpbusd %2, %1, %0" : "+x"(sum) : "x"(weights), "xm"(inputs));
    return sum;
#endif
}

/* Two 16-bit words by two. */
ALWAYS_INLINE __m256i add_word_products(__m256i sum, __m256i a, __m256i b)
{
#ifdef MOE_CPU_SIMULATED
    return _mm256_dpwssd_epi32(sum, a, b);
#else
    __asm__("%{vex%} vpdpwssd %2, %1, %0" : "+x"(sum) : "x"(a), "x"(b));
    return sum;
#endif
}

#endif
