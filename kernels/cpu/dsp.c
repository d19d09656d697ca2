/* Finds what the processor offers, and fills the table of kernels to match. */
#include "kernels/cpu/dsp.h"

#ifdef __x86_64__
#include <cpuid.h>

static bool has_f16c(void)
{
    unsigned a, b, c, d;
    return __get_cpuid(1, &a, &b, &c, &d) && c & bit_F16C;
}
#endif

moe_cpu_tier moe_cpu_best_tier(void)
{
#ifdef __x86_64__
    if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma") || !has_f16c())
        return MOE_CPU_PLAIN;
    if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
        __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl") &&
        __builtin_cpu_supports("avx512vnni"))
        return MOE_CPU_AVX512;
    return MOE_CPU_AVX2;
#else
    return MOE_CPU_PLAIN;
#endif
}

const char *moe_cpu_tier_name(moe_cpu_tier tier)
{
    static const char *const names[] = {
        [MOE_CPU_PLAIN] = "plain",
        [MOE_CPU_AVX2] = "avx2",
        [MOE_CPU_AVX512] = "avx512",
    };
    return names[tier];
}

void moe_dsp_init(moe_dsp *dsp, moe_cpu_tier tier)
{
    moe_dsp_init_plain(dsp);
    if (tier < MOE_CPU_AVX2)
        return;
#ifdef __x86_64__
    /* One Intel core reads a third more from four places at once; a Zen core reads less. */
    dsp->streams = __builtin_cpu_is("intel") ? 4 : 1;
    moe_dsp_init_quantize_avx2(dsp);
    moe_dsp_init_dot_avx2(dsp);
    moe_dsp_init_tile_avx2(dsp);
    moe_dsp_init_float_avx2(dsp);
    if (tier < MOE_CPU_AVX512)
        return;
    moe_dsp_init_dot_avx512(dsp);
    moe_dsp_init_tile_avx512(dsp);
    moe_dsp_init_float_avx512(dsp);
#endif
}
