/* How NEON reads each quantized type, a chunk of 256 weights at a time. */
#ifndef MOE_KERNELS_CPU_DOTPROD_UNPACK_H
#define MOE_KERNELS_CPU_DOTPROD_UNPACK_H

#include "kernels/cpu/dotprod/vec.h"
#include "kernels/cpu/vector/kinds.h"

ALWAYS_INLINE uint8x16_t nibbles(const uint8_t *bytes, int high)
{
    return high ? vld1q_u8(bytes) >> 4 : vld1q_u8(bytes) & 15;
}

/* Of each byte, the bits of `mask` at `from`, moved to just above the low nibble. */
ALWAYS_INLINE uint8x16_t top_bits(const uint8_t *bytes, int from, uint8_t mask)
{
    return vshlq_u8(vld1q_u8(bytes), vdupq_n_s8((int8_t)(4 - from))) & vdupq_n_u8(mask << 4);
}

/* The q of 16 consecutive weights: one half of a group. */
ALWAYS_INLINE int8x16_t half_values(moe_type type, const void *chunk, int group, int half)
{
    const moe_block_q8_0 *q8_0 = chunk;
    const moe_block_q4_0 *q4_0 = chunk;
    const moe_block_q4_k *q4_k = chunk;
    const moe_block_q5_k *q5_k = chunk;
    const moe_block_q6_k *q6_k = chunk;
    const int at = 16 * half;

    switch (type) {
    case MOE_Q8_0:
        return vld1q_s8(q8_0[group].q + at);
    case MOE_Q4_0:
        return vreinterpretq_s8_u8(nibbles(q4_0[group].q, half) - 8);
    case MOE_Q4_K:
        return vreinterpretq_s8_u8(nibbles(q4_k->q + group / 2 * 32 + at, group % 2));
    case MOE_Q5_K:
        return vreinterpretq_s8_u8(nibbles(q5_k->q + group / 2 * 32 + at, group % 2) |
                                   top_bits(q5_k->high + at, group, 1));
    default:
        return vreinterpretq_s8_u8(
            nibbles(q6_k->low + group / 4 * 64 + group % 2 * 32 + at, group / 2 % 2) |
            top_bits(q6_k->high + group / 4 * 32 + at, group % 4 * 2, 3));
    }
}

/* KIND_SIGNED: the scales of four groups from `first` on, zero past `groups`. */
ALWAYS_INLINE vec signed_scales(moe_type type, const uint8_t *chunk, int first, int groups)
{
    uint16x4_t halves = vdup_n_u16(0);
    unrolled_for (int i = 0; i < 4; i++)
        if (first + i < groups)
            halves[i] = moe_half_bits(signed_scale(type, chunk, first + i));
    return widen_halves(halves);
}

/* The other kinds scale a group by a small integer times a float that the chunk shares. */
typedef struct chunk_scales {
    ivec steps[4]; /* eight scales and then eight offsets, or sixteen scales */
    vec scale, offset;
} chunk_scales;

ALWAYS_INLINE chunk_scales scales_of(moe_type type, const void *chunk)
{
    const moe_block_q6_k *q6_k = chunk;
    const moe_k_header *header = chunk;
    uint32_t words[4];
    if (type == MOE_Q6_K)
        memcpy(words, q6_k->s, sizeof(words));
    else
        moe_k_unpack(words, header);
    const int8x16_t bytes = vreinterpretq_s8_u32(vld1q_u32(words));
    const int16x8_t low = vmovl_s8(vget_low_s8(bytes)), high = vmovl_high_s8(bytes);
    return (chunk_scales){{vmovl_s16(vget_low_s16(low)), vmovl_high_s16(low),
                           vmovl_s16(vget_low_s16(high)), vmovl_high_s16(high)},
                          vec_of_half(type == MOE_Q6_K ? q6_k->scale : header->scale),
                          vec_of_half(type == MOE_Q6_K ? q6_k->scale : header->min)};
}

/* Eight scales and eight offsets, or for KIND_HALVES sixteen scales. */
ALWAYS_INLINE void float_scales(moe_type type, float *out, const uint8_t *data, int groups)
{
    if (kind_of(type) == KIND_SIGNED) {
        unrolled_for (int i = 0; i < 4; i++)
            vec_store(out + 4 * i, i < 2 ? signed_scales(type, data, 4 * i, groups) : vec_of(0));
        return;
    }
    const chunk_scales scales = scales_of(type, data);
    unrolled_for (int i = 0; i < 4; i++)
        vec_store(out + 4 * i,
                  vcvtq_f32_s32(scales.steps[i]) * (i < 2 ? scales.scale : scales.offset));
}

#endif
