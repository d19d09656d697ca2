/* The tile product with SDOT, which picks each input word by its lane. */
#define IDLE_PRODUCTS 16
#include "kernels/cpu/dotprod/tile_tmpl.h"

ALWAYS_INLINE void arrange_values(tile_chunk *chunk)
{
    (void)chunk;
}

/* The intrinsic's lane must be a literal. */
ALWAYS_INLINE ivec add_products(ivec sum, int8x16_t weights, int8x16_t inputs, int lane)
{
    return lane == 0   ? vdotq_laneq_s32(sum, weights, inputs, 0)
           : lane == 1 ? vdotq_laneq_s32(sum, weights, inputs, 1)
           : lane == 2 ? vdotq_laneq_s32(sum, weights, inputs, 2)
                       : vdotq_laneq_s32(sum, weights, inputs, 3);
}

ALWAYS_INLINE void sum_part(weight_kind kind, int tokens, ivec (*sums)[TILE_VECS],
                            const float *words, const moe_input_chunk *const *in, int part)
{
    const int count = words_in_part(kind);
    unrolled_for (int t = 0; t < tokens; t++)
        unrolled_for (int j = 0; j < TILE_VECS; j++)
            sums[t][j] = ivec_of(MOE_FLOAT_ORIGIN);

    unrolled_for (int i = 0; i < count; i++) {
        const float *word = words + i * MOE_PANEL;
        unrolled_for (int j = 0; j < TILE_VECS; j++) {
            const int8x16_t weights = vreinterpretq_s8_f32(vec_load(word + j * LANES));
            unrolled_for (int t = 0; t < tokens; t++) {
                const int8x16_t inputs = vld1q_s8(in[t]->q + 4 * (part * count + i / 4 * 4));
                sums[t][j] = add_products(sums[t][j], weights, inputs, i % 4);
            }
        }
    }
}

ALWAYS_INLINE ivec multiply_idly(ivec sum, ivec factor)
{
    return vdotq_s32(sum, vreinterpretq_s8_s32(factor), vreinterpretq_s8_s32(factor));
}

void moe_dsp_init_tile_dotprod(moe_dsp *dsp)
{
    init_tiles(dsp);
}
