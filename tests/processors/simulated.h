/* Included before each file of the AVX-VNNI and AVX-512 tiers, to build them from AVX2 by SIMDe. */
#ifndef MOE_TESTS_SIMULATED_H
#define MOE_TESTS_SIMULATED_H

#include <immintrin.h>
#include <string.h>

#define SIMDE_ENABLE_NATIVE_ALIASES
#include <simde/x86/avx512.h>

/* What older releases of SIMDe lack, by halves or by lanes. */

#define BY_HALVES(name, to, from, half_of, convert)               \
    static inline to simulated_##name(from x)                     \
    {                                                             \
        union {                                                   \
            from whole;                                           \
            half_of halves[2];                                    \
        } in = {x};                                               \
        union {                                                   \
            __typeof__(convert(in.halves[0])) halves[2];          \
            to whole;                                             \
        } out = {{convert(in.halves[0]), convert(in.halves[1])}}; \
        return out.whole;                                         \
    }

#define SIGNED_BYTES(x) _mm256_cvtepi8_epi32(_mm_cvtsi64_si128(x))
#define UNSIGNED_BYTES(x) _mm256_cvtepu8_epi32(_mm_cvtsi64_si128(x))

BY_HALVES(cvtepi32_ps, simde__m512, simde__m512i, __m256i, _mm256_cvtepi32_ps)
BY_HALVES(cvtepi8_epi32, simde__m512i, __m128i, long long, SIGNED_BYTES)
BY_HALVES(cvtepu8_epi32, simde__m512i, __m128i, long long, UNSIGNED_BYTES)
BY_HALVES(cvtepu16_epi32, simde__m512i, __m256i, __m128i, _mm256_cvtepu16_epi32)
BY_HALVES(cvtph_ps, simde__m512, __m256i, __m128i, _mm256_cvtph_ps)

static inline float simulated_reduce(simde__m512 x, int to_peak)
{
    float result = x[0];
    for (int i = 1; i < 16; i++)
        result = !to_peak ? result + x[i] : x[i] > result ? x[i] : result;
    return result;
}

/* Within each 128 bits, lane i takes the lane that bits 2 * i of `picks` name. */
static inline simde__m512 simulated_permute(simde__m512 x, int picks)
{
    simde__m512 result;
    for (int i = 0; i < 16; i++)
        result[i] = x[i / 4 * 4 + (picks >> i % 4 * 2 & 3)];
    return result;
}

static inline simde__m512i simulated_shift_bytes(simde__m512i x, int count)
{
    simde__m512i result;
    for (int i = 0; i < 64; i++)
        ((char *)&result)[i] = i % 16 + count < 16 ? ((const char *)&x)[i + count] : 0;
    return result;
}

/* Touches no word that is masked. */
static inline simde__m512i simulated_load_words(simde__m512i x, unsigned mask, const void *from)
{
    for (int i = 0; i < 32; i++)
        if (mask >> i & 1)
            memcpy((char *)&x + 2 * i, (const char *)from + 2 * i, 2);
    return x;
}

#undef _mm512_permute_ps
#define _mm512_permute_ps simulated_permute
#undef _mm512_shuffle_epi32
#define _mm512_shuffle_epi32(x, picks) ((simde__m512i)simulated_permute((simde__m512)(x), picks))
#undef _mm512_bsrli_epi128
#define _mm512_bsrli_epi128 simulated_shift_bytes
#undef _mm512_mask_loadu_epi16
#define _mm512_mask_loadu_epi16 simulated_load_words
#undef _mm512_extractf32x8_ps
#define _mm512_extractf32x8_ps(x, half) \
    ((__m256)simde_mm512_extracti64x4_epi64((simde__m512i)(x), half))
#undef _mm512_shuffle_f32x4
#define _mm512_shuffle_f32x4 simde_mm512_shuffle_f32x4
#undef _mm512_cvtepi32_ps
#define _mm512_cvtepi32_ps simulated_cvtepi32_ps
#undef _mm512_cvtepi8_epi32
#define _mm512_cvtepi8_epi32 simulated_cvtepi8_epi32
#undef _mm512_cvtepu8_epi32
#define _mm512_cvtepu8_epi32 simulated_cvtepu8_epi32
#undef _mm512_cvtepu16_epi32
#define _mm512_cvtepu16_epi32 simulated_cvtepu16_epi32
#undef _mm512_cvtph_ps
#define _mm512_cvtph_ps simulated_cvtph_ps
#undef _mm512_reduce_add_ps
#define _mm512_reduce_add_ps(x) simulated_reduce(x, 0)
#undef _mm512_reduce_max_ps
#define _mm512_reduce_max_ps(x) simulated_reduce(x, 1)
#undef _mm512_zextps256_ps512
#define _mm512_zextps256_ps512(x) simde_mm512_insertf32x8(simde_mm512_setzero_ps(), x, 0)
#undef _mm512_insertf32x8
#define _mm512_insertf32x8 simde_mm512_insertf32x8

#endif
