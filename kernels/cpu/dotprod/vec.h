/* Four floats at a time, with NEON. avx2/vec.h says what each of these does. */
#ifndef MOE_KERNELS_CPU_DOTPROD_VEC_H
#define MOE_KERNELS_CPU_DOTPROD_VEC_H

#include <arm_neon.h>

#include "kernels/blocks.h"
#include "kernels/cpu/dsp.h"

#define LANES 4
#define VEC_PAIRS 8
#define IDLE_SUMS 16
#define KEEP(x) __asm__ volatile("" : "+w"(x))

typedef float32x4_t vec;
typedef int32x4_t ivec;

#define vec_of vdupq_n_f32
#define ivec_of vdupq_n_s32
#define vec_store vst1q_f32
#define vec_max vmaxq_f32
#define vec_min vminq_f32
#define vec_round vrndnq_f32
#define vec_sum vaddvq_f32
#define vec_peak vmaxvq_f32

/* The next few may lie at any address. */
ALWAYS_INLINE vec vec_load(const void *in)
{
    vec x;
    memcpy(&x, in, sizeof(x));
    return x;
}

ALWAYS_INLINE uint8x8_t load4(const void *in)
{
    uint32_t word;
    memcpy(&word, in, sizeof(word));
    return vreinterpret_u8_u32(vdup_n_u32(word));
}

ALWAYS_INLINE vec vec_fma(vec a, vec b, vec sum)
{
    return vfmaq_f32(sum, a, b);
}

ALWAYS_INLINE vec vec_fnma(vec a, vec b, vec sum)
{
    return vfmsq_f32(sum, a, b);
}

ALWAYS_INLINE vec vec_ldexp(vec x, vec n)
{
    return x * vreinterpretq_f32_s32(vshlq_n_s32(vcvtnq_s32_f32(n) + 127, 23));
}

ALWAYS_INLINE vec vec_if_less(vec a, vec b, vec yes, vec no)
{
    return vbslq_f32(vcltq_f32(a, b), yes, no);
}

ALWAYS_INLINE void vec_sum4(float *out, const vec *x)
{
    vec_store(out, vpaddq_f32(vpaddq_f32(x[0], x[1]), vpaddq_f32(x[2], x[3])));
}

ALWAYS_INLINE vec widen_halves(uint16x4_t halves)
{
    return vcvt_f32_f16(vreinterpret_f16_u16(halves));
}

ALWAYS_INLINE vec vec_sum_fours(vec x)
{
    return vec_of(vec_sum(x));
}

ALWAYS_INLINE vec vec_of_half(moe_half half)
{
    return widen_halves(vdup_n_u16(moe_half_bits(half)));
}

ALWAYS_INLINE vec vec_load_f16(const void *in)
{
    return widen_halves(vreinterpret_u16_u8(vld1_u8(in)));
}

ALWAYS_INLINE vec vec_load_bf16(const void *in)
{
    return vreinterpretq_f32_u32(vshll_n_u16(vreinterpret_u16_u8(vld1_u8(in)), 16));
}

ALWAYS_INLINE int16x4_t load_signed_words(const void *in)
{
    return vget_low_s16(vmovl_s8(vreinterpret_s8_u8(load4(in))));
}

ALWAYS_INLINE vec vec_load_int8(const void *in)
{
    return vcvtq_f32_s32(vmovl_s16(load_signed_words(in)));
}

ALWAYS_INLINE ivec vec_load_uint8(const void *in)
{
    return vreinterpretq_s32_u32(vmovl_u16(vget_low_u16(vmovl_u8(load4(in)))));
}

ALWAYS_INLINE vec vec_load_e4m3(const void *in)
{
    const uint16x4_t shifted = vreinterpret_u16_s16(vshl_n_s16(load_signed_words(in), 7));
    return widen_halves(vbic_u16(shifted, vdup_n_u16(0x4000)));
}

ALWAYS_INLINE vec vec_look_up(const vec *table, const uint8_t *codes, int at, int bits)
{
    uint32_t word;
    memcpy(&word, codes + (at / 8 + 1) * bits - 4, sizeof(word));
    const ivec shifts = ((ivec){0, 1, 2, 3} + at % 8) * bits + (32 - 8 * bits);
    const uint32x4_t index = vshlq_u32(vdupq_n_u32(word), -shifts) & 15;
    const uint8x16x4_t bytes = {{vreinterpretq_u8_f32(table[0]), vreinterpretq_u8_f32(table[1]),
                                 vreinterpretq_u8_f32(table[2]), vreinterpretq_u8_f32(table[3])}};
    const uint32x4_t picks = vmlaq_n_u32(vdupq_n_u32(0x03020100), index, 0x04040404);
    return vreinterpretq_f32_u8(vqtbl4q_u8(bytes, vreinterpretq_u8_u32(picks)));
}

ALWAYS_INLINE void vec_transpose(float *out, size_t out_stride, const float *in, size_t in_stride)
{
    const float32x4x2_t even = vzipq_f32(vec_load(in), vec_load(in + 2 * in_stride));
    const float32x4x2_t odd = vzipq_f32(vec_load(in + in_stride), vec_load(in + 3 * in_stride));
    unrolled_for (int i = 0; i < 2; i++) {
        vec_store(out + 2 * i * out_stride, vzip1q_f32(even.val[i], odd.val[i]));
        vec_store(out + (2 * i + 1) * out_stride, vzip2q_f32(even.val[i], odd.val[i]));
    }
}

#endif
