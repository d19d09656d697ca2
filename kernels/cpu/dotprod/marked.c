/* Sums of the inputs that a row's bits mark, for eight rows at a time, with NEON. */
#include "kernels/cpu/dotprod/vec.h"

ALWAYS_INLINE int8x16_t lowest_bits(uint32x4_t bits)
{
    return vandq_s8(vreinterpretq_s8_u32(bits), vdupq_n_s8(1));
}

/* Adds the 16 columns of each row's lowest four bits in a byte. */
ALWAYS_INLINE int32x4_t add_marked(int32x4_t sums, uint32x4_t bits, int8x16_t in)
{
    sums = vdotq_laneq_s32(sums, lowest_bits(bits), in, 0);
    sums = vdotq_laneq_s32(sums, lowest_bits(vshrq_n_u32(bits, 1)), in, 1);
    sums = vdotq_laneq_s32(sums, lowest_bits(vshrq_n_u32(bits, 2)), in, 2);
    return vdotq_laneq_s32(sums, lowest_bits(vshrq_n_u32(bits, 3)), in, 3);
}

static void sum_marked(int32_t *sums, const uint32_t *marks, const int8_t *in, int words, int rows)
{
    for (int row = 0; row < rows; row += 2 * LANES) {
        int32x4_t low[2] = {0}, high[2] = {0};
        for (int word = 0; word < words; word++) {
            const int8x16_t first = vld1q_s8(in + word * 32), last = vld1q_s8(in + word * 32 + 16);
            unrolled_for (int i = 0; i < 2; i++) {
                const uint32x4_t bits = vld1q_u32(marks + (size_t)word * rows + row + i * LANES);
                low[i] = add_marked(low[i], bits, first);
                high[i] = add_marked(high[i], vshrq_n_u32(bits, 4), last);
            }
        }
        unrolled_for (int i = 0; i < 2; i++)
            vst1q_s32(sums + row + i * LANES, vaddq_s32(low[i], high[i]));
    }
}

void moe_dsp_init_marked_dotprod(moe_dsp *dsp)
{
    dsp->sum_marked = sum_marked;
}
