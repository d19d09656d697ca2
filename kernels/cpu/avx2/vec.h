/* Eight floats at a time: what the templates in vector/ need of an instruction set. */
#ifndef MOE_KERNELS_CPU_AVX2_VEC_H
#define MOE_KERNELS_CPU_AVX2_VEC_H

#include <immintrin.h>

#include "kernels/blocks.h"
#include "kernels/cpu/dsp.h"

#define LANES 8
#define VEC_PAIRS 4  /* pairs of running sums that fit in the registers beside their operands */
#define IDLE_SUMS 12 /* enough to hide the latency of the multipliers */
#define KEEP(x) __asm__ volatile("" : "+x"(x)) /* the compiler must compute it, and forgets it */

typedef float vec __attribute__((vector_size(32)));
typedef int32_t ivec __attribute__((vector_size(32)));

#define vec_of _mm256_set1_ps
#define ivec_of(x) ((ivec)_mm256_set1_epi32(x))
#define vec_load _mm256_loadu_ps
#define vec_store _mm256_storeu_ps
#define vec_fma _mm256_fmadd_ps
#define vec_fnma _mm256_fnmadd_ps /* c - a * b */
#define vec_max _mm256_max_ps     /* both give their second operand if either is NaN */
#define vec_min _mm256_min_ps

ALWAYS_INLINE vec vec_round(vec x)
{
    return _mm256_round_ps(x, _MM_FROUND_TO_NEAREST_INT | _MM_FROUND_NO_EXC);
}

/* x * 2^n for a whole n from -126 to 127 */
ALWAYS_INLINE vec vec_ldexp(vec x, vec n)
{
    return x * _mm256_castsi256_ps(_mm256_slli_epi32(_mm256_cvtps_epi32(n + vec_of(127)), 23));
}

/* a < b ? yes : no */
ALWAYS_INLINE vec vec_if_less(vec a, vec b, vec yes, vec no)
{
    return _mm256_blendv_ps(no, yes, _mm256_cmp_ps(a, b, _CMP_LT_OQ));
}

ALWAYS_INLINE __m128 fold(vec x)
{
    return _mm256_castps256_ps128(x) + _mm256_extractf128_ps(x, 1);
}

ALWAYS_INLINE float vec_sum(vec x)
{
    const __m128 four = fold(x), two = four + _mm_movehl_ps(four, four);
    return _mm_cvtss_f32(two + _mm_movehdup_ps(two));
}

/* out[i] = the sum of x[i], for four of them */
ALWAYS_INLINE void vec_sum4(float *out, const vec *x)
{
    _mm_storeu_ps(out,
                  fold(_mm256_hadd_ps(_mm256_hadd_ps(x[0], x[1]), _mm256_hadd_ps(x[2], x[3]))));
}

ALWAYS_INLINE float vec_peak(vec x)
{
    const __m128 four = _mm_max_ps(_mm256_castps256_ps128(x), _mm256_extractf128_ps(x, 1));
    const __m128 two = _mm_max_ps(four, _mm_movehl_ps(four, four));
    return _mm_cvtss_f32(_mm_max_ss(two, _mm_movehdup_ps(two)));
}

/* In the first lane of every four, their sum. */
ALWAYS_INLINE vec vec_sum_fours(vec x)
{
    x += _mm256_permute_ps(x, 0x4e);
    return x + _mm256_permute_ps(x, 0xb1);
}

ALWAYS_INLINE vec vec_of_half(moe_half half)
{
    return _mm256_cvtph_ps(_mm_set1_epi16((short)moe_half_bits(half)));
}

ALWAYS_INLINE vec vec_load_f16(const void *in)
{
    return _mm256_cvtph_ps(_mm_loadu_si128(in));
}

ALWAYS_INLINE vec vec_load_bf16(const void *in)
{
    return _mm256_castsi256_ps(_mm256_slli_epi32(_mm256_cvtepu16_epi32(_mm_loadu_si128(in)), 16));
}

ALWAYS_INLINE vec vec_load_int8(const void *in)
{
    return _mm256_cvtepi32_ps(_mm256_cvtepi8_epi32(_mm_loadu_si64(in)));
}

ALWAYS_INLINE ivec vec_load_uint8(const void *in)
{
    return (ivec)_mm256_cvtepu8_epi32(_mm_loadu_si64(in));
}

/* Their values over MOE_E4M3_OVER_HALF. */
ALWAYS_INLINE vec vec_load_e4m3(const void *in)
{
    const __m128i shifted = _mm_slli_epi16(_mm_cvtepi8_epi16(_mm_loadu_si64(in)), 7);
    return _mm256_cvtph_ps(shifted & _mm_set1_epi16(~0x4000));
}

/*
 * The entries that codes of 2 to 4 bits, from number `at` on, name in a table of 16, which repeats
 * if they need fewer. Reads up to two bytes before the codes, and none after them.
 */
ALWAYS_INLINE vec vec_look_up(const vec *table, const uint8_t *codes, int at, int bits)
{
    codes += at / 8 * bits;
    const ivec shifts = (ivec){0, 1, 2, 3, 4, 5, 6, 7} * bits + (32 - 8 * bits);
    const __m256i word = _mm256_broadcastd_epi32(_mm_loadu_si32(codes + bits - 4));
    const __m256i index = _mm256_srlv_epi32(word, (__m256i)shifts);
    const vec low = _mm256_permutevar8x32_ps(table[0], index);
    if (bits < 4)
        return low;
    return _mm256_blendv_ps(low, _mm256_permutevar8x32_ps(table[1], index),
                            _mm256_castsi256_ps(_mm256_slli_epi32(index, 28)));
}

/* Within each 128 bits, transposes four vectors of 32-bit words. */
ALWAYS_INLINE void transpose_quads(float *out, size_t stride, const vec *x)
{
    const vec low01 = _mm256_unpacklo_ps(x[0], x[1]), high01 = _mm256_unpackhi_ps(x[0], x[1]);
    const vec low23 = _mm256_unpacklo_ps(x[2], x[3]), high23 = _mm256_unpackhi_ps(x[2], x[3]);
    vec_store(out, _mm256_shuffle_ps(low01, low23, 0x44));
    vec_store(out + stride, _mm256_shuffle_ps(low01, low23, 0xee));
    vec_store(out + 2 * stride, _mm256_shuffle_ps(high01, high23, 0x44));
    vec_store(out + 3 * stride, _mm256_shuffle_ps(high01, high23, 0xee));
}

/* Transposes a square of LANES by LANES 32-bit words. */
ALWAYS_INLINE void vec_transpose(float *out, size_t out_stride, const float *in, size_t in_stride)
{
    unrolled_for (int col = 0; col < LANES; col += 4) {
        vec x[4];
        unrolled_for (int row = 0; row < 4; row++)
            x[row] =
                _mm256_loadu2_m128(in + (row + 4) * in_stride + col, in + row * in_stride + col);
        transpose_quads(out + col * out_stride, out_stride, x);
    }
}

#endif
