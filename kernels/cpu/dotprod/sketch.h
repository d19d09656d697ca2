/* avx2/sketch.h with NEON. */
#ifndef MOE_KERNELS_CPU_DOTPROD_SKETCH_H
#define MOE_KERNELS_CPU_DOTPROD_SKETCH_H

#include <arm_neon.h>

#include "kernels/cpu/dsp.h"
#include "kernels/cpu/sketch.h"

typedef struct sketch_signs {
    int8x16_t of_byte[4][2];
} sketch_signs;

ALWAYS_INLINE sketch_signs sketch_signs_of_rows(void)
{
    const uint8x16_t own_bit = vreinterpretq_u8_u64(vdupq_n_u64(0x8040201008040201));
    sketch_signs signs;
    unrolled_for (int byte = 0; byte < 4; byte++) {
        unrolled_for (int half = 0; half < 2; half++) {
            const uint32_t negative = MOE_SKETCH_NEGATIVES(byte) >> 16 * half;
            const uint8x16_t bits =
                vcombine_u8(vdup_n_u8((uint8_t)negative), vdup_n_u8((uint8_t)(negative >> 8)));
            signs.of_byte[byte][half] = vreinterpretq_s8_u8(vtstq_u8(bits, own_bit) | 1);
        }
    }
    return signs;
}

ALWAYS_INLINE void sketch_terms(int8_t *out, const uint8_t *in, const sketch_signs *signs)
{
    unrolled_for (int half = 0; half < 2; half++) {
        int8x16_t sum = vdupq_n_s8(0);
        unrolled_for (int byte = 0; byte < 4; byte++) {
            const int8x8_t part = vld1_s8(moe_sketch_of_byte[in[byte]]);
            sum = vmlaq_s8(sum, vcombine_s8(part, part), signs->of_byte[byte][half]);
        }
        vst1q_s8(out + 16 * half, sum);
    }
}

#endif
