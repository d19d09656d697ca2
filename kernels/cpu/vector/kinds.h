/* The kinds of quantized weights. The dot and tile kernels are written for these. */
#ifndef MOE_KERNELS_CPU_VECTOR_KINDS_H
#define MOE_KERNELS_CPU_VECTOR_KINDS_H

#include "kernels/blocks.h"
#include "kernels/cpu/dsp.h"

typedef enum {
    KIND_SIGNED, /* scale * q in groups of 32, for q from -128 to 127 */
    KIND_OFFSET, /* scale * q - offset in groups of 32, for q from 0 to 31 */
    KIND_HALVES, /* scale * (q - 32) in groups of 16, for q from 0 to 63 */

    /* Coded types in a tile: scale * q - offset, both floats. Small q reach 31, and others 127. */
    KIND_WHOLE, /* in groups of 32 */
    KIND_WHOLE_SMALL,
    KIND_FINE, /* in groups of 16 */
    KIND_FINE_SMALL,
} weight_kind;

/* How many parts of a chunk have a scale of their own. */
ALWAYS_INLINE int parts_of(weight_kind kind)
{
    return kind == KIND_HALVES || kind >= KIND_FINE ? 16 : 8;
}

ALWAYS_INLINE bool has_offsets(weight_kind kind)
{
    return kind == KIND_OFFSET || kind >= KIND_WHOLE;
}

/* Of the inputs, for each part. */
ALWAYS_INLINE const float *sums_for(weight_kind kind, const moe_input_chunk *in)
{
    return parts_of(kind) == 16 ? in->half_sum : in->sum;
}

ALWAYS_INLINE weight_kind kind_of(moe_type type)
{
    return type == MOE_Q6_K                       ? KIND_HALVES
           : type == MOE_Q4_K || type == MOE_Q5_K ? KIND_OFFSET
                                                  : KIND_SIGNED;
}

/* Of 256 weights. */
ALWAYS_INLINE size_t chunk_bytes(moe_type type)
{
    switch (type) {
    case MOE_Q8_0:
        return 8 * sizeof(moe_block_q8_0);
    case MOE_Q4_0:
        return 8 * sizeof(moe_block_q4_0);
    case MOE_Q4_K:
        return sizeof(moe_block_q4_k);
    case MOE_Q5_K:
        return sizeof(moe_block_q5_k);
    default:
        return sizeof(moe_block_q6_k);
    }
}

/* KIND_SIGNED: a group's scale. */
ALWAYS_INLINE moe_half signed_scale(moe_type type, const uint8_t *chunk, int group)
{
    return *(const moe_half *)(chunk + group * (chunk_bytes(type) / 8));
}

#endif
