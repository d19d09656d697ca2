/* Sixteen floats at a time. avx2/vec.h says what each of these does. */
#ifndef MOE_KERNELS_CPU_AVX512_VEC_H
#define MOE_KERNELS_CPU_AVX512_VEC_H

#include <immintrin.h>

#include "kernels/blocks.h"
#include "kernels/cpu/dsp.h"

#define LANES 16
#define VEC_PAIRS 8
#define IDLE_SUMS 12
#ifdef MOE_CPU_SIMULATED
#define KEEP(x) __asm__ volatile("" : "+m"(x))
#else
#define KEEP(x) __asm__ volatile("" : "+v"(x))
#endif

typedef float vec __attribute__((vector_size(64)));
typedef int32_t ivec __attribute__((vector_size(64)));

#define vec_of _mm512_set1_ps
#define ivec_of(x) ((ivec)_mm512_set1_epi32(x))
#define vec_load _mm512_loadu_ps
#define vec_store _mm512_storeu_ps
#define vec_fma _mm512_fmadd_ps
#define vec_fnma _mm512_fnmadd_ps
#define vec_max _mm512_max_ps
#define vec_min _mm512_min_ps
#define vec_ldexp _mm512_scalef_ps
#define vec_sum _mm512_reduce_add_ps
#define vec_peak _mm512_reduce_max_ps

ALWAYS_INLINE vec vec_round(vec x)
{
    return _mm512_roundscale_ps(x, _MM_FROUND_TO_NEAREST_INT | _MM_FROUND_NO_EXC);
}

ALWAYS_INLINE vec vec_if_less(vec a, vec b, vec yes, vec no)
{
    return _mm512_mask_blend_ps(_mm512_cmp_ps_mask(a, b, _CMP_LT_OQ), no, yes);
}

ALWAYS_INLINE void vec_sum4(float *out, const vec *x)
{
    const vec a = _mm512_unpacklo_ps(x[0], x[1]) + _mm512_unpackhi_ps(x[0], x[1]);
    const vec b = _mm512_unpacklo_ps(x[2], x[3]) + _mm512_unpackhi_ps(x[2], x[3]);
    const vec quads = _mm512_shuffle_ps(a, b, 0x44) + _mm512_shuffle_ps(a, b, 0xee);
    const __m256 half = _mm512_castps512_ps256(quads) + _mm512_extractf32x8_ps(quads, 1);
    _mm_storeu_ps(out, _mm256_castps256_ps128(half) + _mm256_extractf128_ps(half, 1));
}

ALWAYS_INLINE vec vec_sum_fours(vec x)
{
    x += _mm512_permute_ps(x, 0x4e);
    return x + _mm512_permute_ps(x, 0xb1);
}

ALWAYS_INLINE vec vec_of_half(moe_half half)
{
    return _mm512_cvtph_ps(_mm256_set1_epi16((short)moe_half_bits(half)));
}

ALWAYS_INLINE vec vec_load_f16(const void *in)
{
    return _mm512_cvtph_ps(_mm256_loadu_si256(in));
}

ALWAYS_INLINE vec vec_load_bf16(const void *in)
{
    return _mm512_castsi512_ps(
        _mm512_slli_epi32(_mm512_cvtepu16_epi32(_mm256_loadu_si256(in)), 16));
}

ALWAYS_INLINE vec vec_load_int8(const void *in)
{
    return _mm512_cvtepi32_ps(_mm512_cvtepi8_epi32(_mm_loadu_si128(in)));
}

ALWAYS_INLINE ivec vec_load_uint8(const void *in)
{
    return (ivec)_mm512_cvtepu8_epi32(_mm_loadu_si128(in));
}

ALWAYS_INLINE vec vec_load_e4m3(const void *in)
{
    const __m256i shifted = _mm256_slli_epi16(_mm256_cvtepi8_epi16(_mm_loadu_si128(in)), 7);
    return _mm512_cvtph_ps(shifted & _mm256_set1_epi16(~0x4000));
}

ALWAYS_INLINE vec vec_look_up(const vec *table, const uint8_t *codes, int at, int bits)
{
    codes += at / 8 * bits;
    /* The lower lanes have the codes' first 32 bits, and the upper their last. */
    const ivec lane = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    const ivec shifts = lane * bits - (lane >> 3) * (16 * bits - 32);
    __m512i words = _mm512_broadcastd_epi32(_mm_loadu_si32(codes));
    if (bits > 2)
        words = _mm512_mask_broadcastd_epi32(words, 0xff00, _mm_loadu_si32(codes + 2 * bits - 4));
    return _mm512_permutexvar_ps(_mm512_srlv_epi32(words, (__m512i)shifts), *table);
}

/* Eight words of two rows. Inserting from memory spares the one port that shuffles. */
ALWAYS_INLINE vec load_halves(const float *low, const float *high)
{
    return _mm512_insertf32x8(_mm512_castps256_ps512(_mm256_loadu_ps(low)), _mm256_loadu_ps(high),
                              1);
}

ALWAYS_INLINE void vec_transpose(float *out, size_t out_stride, const float *in, size_t in_stride)
{
    unrolled_for (int col = 0; col < LANES; col += 8) {
        vec quads[2][4];
        unrolled_for (int half = 0; half < 2; half++) {
            vec x[4];
            unrolled_for (int i = 0; i < 4; i++) {
                const float *row = in + (8 * half + i) * in_stride + col;
                x[i] = load_halves(row, row + 4 * in_stride);
            }
            const vec low01 = _mm512_unpacklo_ps(x[0], x[1]),
                      low23 = _mm512_unpacklo_ps(x[2], x[3]);
            const vec high01 = _mm512_unpackhi_ps(x[0], x[1]);
            const vec high23 = _mm512_unpackhi_ps(x[2], x[3]);
            quads[half][0] = _mm512_shuffle_ps(low01, low23, 0x44);
            quads[half][1] = _mm512_shuffle_ps(low01, low23, 0xee);
            quads[half][2] = _mm512_shuffle_ps(high01, high23, 0x44);
            quads[half][3] = _mm512_shuffle_ps(high01, high23, 0xee);
        }
        unrolled_for (int i = 0; i < 4; i++) {
            float *to = out + (col + i) * out_stride;
            vec_store(to, _mm512_shuffle_f32x4(quads[0][i], quads[1][i], 0x88));
            vec_store(to + 4 * out_stride, _mm512_shuffle_f32x4(quads[0][i], quads[1][i], 0xdd));
        }
    }
}

#endif
