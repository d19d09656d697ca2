/* Finds what the processor offers, and fills the table of kernels to match. */
#include "kernels/cpu/dsp.h"

#include <string.h>

#if defined(__x86_64__)
#include <cpuid.h>

static bool has_avx2(void)
{
    unsigned a, b, c, d;
    return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") &&
           __get_cpuid(1, &a, &b, &c, &d) && c & bit_F16C;
}

static bool has_avxvnni(void)
{
    unsigned a, b, c, d;
    return __get_cpuid_count(7, 1, &a, &b, &c, &d) && a & bit_AVXVNNI;
}

static bool has_avx512(void)
{
    return __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
           __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl") &&
           __builtin_cpu_supports("avx512vnni");
}

static bool processor_has(moe_cpu_tier tier)
{
#ifdef MOE_CPU_SIMULATED /* the higher tiers are built from AVX2 */
    if (tier <= MOE_CPU_AVX512)
        return has_avx2();
#endif
    return has_avx2() && (tier == MOE_CPU_AVX2 || (tier == MOE_CPU_AVXVNNI && has_avxvnni()) ||
                          (tier == MOE_CPU_AVX512 && has_avx512()));
}

static void choose_reading(moe_dsp *dsp)
{
    /* A Zen 5 core reads up to a sixth more from one stream that is prefetched far ahead. */
    if (__builtin_cpu_is("amd") && has_avxvnni())
        dsp->lead = 2400;
    else /* an Ice Lake or a Zen 3 core reads up to a third more than from one */
        dsp->streams = 4;
}

static void init_tier(moe_dsp *dsp, moe_cpu_tier tier)
{
    choose_reading(dsp);
    moe_dsp_init_quantize_avx2(dsp);
    moe_dsp_init_marked_avx2(dsp);
    moe_dsp_init_coded_avx2(dsp);
    (tier == MOE_CPU_AVX512 ? moe_dsp_init_float_avx512 : moe_dsp_init_float_avx2)(dsp);
    if (tier == MOE_CPU_AVX512) {
        moe_dsp_init_dot_avx512(dsp);
        moe_dsp_init_tile_avx512(dsp);
    } else if (tier == MOE_CPU_AVXVNNI) {
        moe_dsp_init_dot_avxvnni(dsp);
        moe_dsp_init_tile_avxvnni(dsp);
    } else {
        moe_dsp_init_dot_avx2(dsp);
        moe_dsp_init_tile_avx2(dsp);
    }
}

#elif defined(__aarch64__)
#include <sys/auxv.h>

static bool processor_has(moe_cpu_tier tier)
{
    return getauxval(AT_HWCAP) & HWCAP_ASIMDDP &&
           (tier == MOE_CPU_DOTPROD ||
            (tier == MOE_CPU_I8MM && getauxval(AT_HWCAP2) & HWCAP2_I8MM));
}

static void init_tier(moe_dsp *dsp, moe_cpu_tier tier)
{
    moe_dsp_init_quantize_dotprod(dsp);
    moe_dsp_init_marked_dotprod(dsp);
    moe_dsp_init_coded_dotprod(dsp);
    moe_dsp_init_float_dotprod(dsp);
    moe_dsp_init_dot_dotprod(dsp);
    (tier == MOE_CPU_I8MM ? moe_dsp_init_tile_i8mm : moe_dsp_init_tile_dotprod)(dsp);
}

#else
static bool processor_has(moe_cpu_tier tier)
{
    (void)tier;
    return false;
}

static void init_tier(moe_dsp *dsp, moe_cpu_tier tier)
{
    (void)dsp, (void)tier;
}
#endif

bool moe_cpu_has_tier(moe_cpu_tier tier)
{
    return tier == MOE_CPU_PLAIN || processor_has(tier);
}

moe_cpu_tier moe_cpu_best_tier(void)
{
    moe_cpu_tier best = MOE_CPU_PLAIN;
    MOE_EACH_TIER (tier)
        best = tier;
    return best;
}

const char *moe_cpu_tier_name(moe_cpu_tier tier)
{
    static const char *const names[MOE_CPU_TIERS] = {
        [MOE_CPU_PLAIN] = "plain",   [MOE_CPU_AVX2] = "avx2",       [MOE_CPU_AVXVNNI] = "avxvnni",
        [MOE_CPU_AVX512] = "avx512", [MOE_CPU_DOTPROD] = "dotprod", [MOE_CPU_I8MM] = "i8mm",
    };
    return names[tier];
}

moe_cpu_tier moe_cpu_tier_named(const char *name)
{
    MOE_EACH_TIER (tier)
        if (!strcmp(name, moe_cpu_tier_name(tier)))
            return tier;
    return MOE_CPU_TIERS;
}

void moe_dsp_init(moe_dsp *dsp, moe_cpu_tier tier)
{
    moe_dsp_init_plain(dsp);
    if (tier != MOE_CPU_PLAIN)
        init_tier(dsp, tier);
}
