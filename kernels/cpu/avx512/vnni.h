/* avxvnni/vnni.h at twice the width. */
#ifndef MOE_KERNELS_CPU_AVX512_VNNI_H
#define MOE_KERNELS_CPU_AVX512_VNNI_H

#include "kernels/cpu/avx512/vec.h"

ALWAYS_INLINE ivec add_products(ivec sum, ivec weights, ivec inputs)
{
#ifdef MOE_CPU_SIMULATED
    return (ivec)_mm512_dpbusd_epi32((__m512i)sum, (__m512i)weights, (__m512i)inputs);
#else
    __asm__("vpdpbusd %2, %1, %0" : "+v"(sum) : "v"(weights), "vm"(inputs));
    return sum;
#endif
}

ALWAYS_INLINE __m512i add_word_products(__m512i sum, __m512i a, __m512i b)
{
#ifdef MOE_CPU_SIMULATED
    return _mm512_dpwssd_epi32(sum, a, b);
#else
    __asm__("vpdpwssd %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));
    return sum;
#endif
}

#endif
