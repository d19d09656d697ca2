/* The tile product with SMMLA, which multiplies two tokens by two rows over eight values. */
#define IDLE_PRODUCTS 32
#include "kernels/cpu/dotprod/tile_tmpl.h"

/* Of two words and four rows, the first vector gets both words of two rows, the second the rest. */
ALWAYS_INLINE void arrange_values(tile_chunk *chunk)
{
    for (int word = 0; word < VALUE_WORDS; word += 2) {
        unrolled_for (int row = 0; row < MOE_PANEL; row += LANES) {
            float *first = &chunk->words[word][row], *second = first + MOE_PANEL;
            const float32x4x2_t zipped = vzipq_f32(vec_load(first), vec_load(second));
            vec_store(first, zipped.val[0]);
            vec_store(second, zipped.val[1]);
        }
    }
}

/* The low or the high halves of two vectors. */
ALWAYS_INLINE ivec join_halves(ivec a, ivec b, int high)
{
    const int64x2_t left = vreinterpretq_s64_s32(a), right = vreinterpretq_s64_s32(b);
    return vreinterpretq_s32_s64(high ? vzip2q_s64(left, right) : vzip1q_s64(left, right));
}

ALWAYS_INLINE ivec four_words(const moe_input_chunk *in, int first)
{
    return vreinterpretq_s32_s8(vld1q_s8(in->q + 4 * first));
}

/* A last token without a partner is its own. */
ALWAYS_INLINE void sum_part(weight_kind kind, int tokens, ivec (*sums)[TILE_VECS],
                            const float *words, const moe_input_chunk *const *in, int part)
{
    const int count = words_in_part(kind), pairs = ceil_div(tokens, 2);
    ivec squares[TILE_TOKENS / 2][TILE_ROWS / 2];
    unrolled_for (int p = 0; p < pairs; p++)
        unrolled_for (int j = 0; j < TILE_ROWS / 2; j++)
            squares[p][j] = ivec_of(MOE_FLOAT_ORIGIN);

    unrolled_for (int i = 0; i < count; i += 2) {
        const int first = part * count + i / 4 * 4;
        unrolled_for (int j = 0; j < TILE_ROWS / 2; j++) {
            const float *rows = words + (i + j % 2) * MOE_PANEL + j / 2 * LANES;
            unrolled_for (int p = 0; p < pairs; p++) {
                const ivec inputs =
                    join_halves(four_words(in[2 * p], first),
                                four_words(in[imin(2 * p + 1, tokens - 1)], first), i / 2 % 2);
                squares[p][j] = vmmlaq_s32(squares[p][j], vreinterpretq_s8_s32(inputs),
                                           vreinterpretq_s8_f32(vec_load(rows)));
            }
        }
    }
    unrolled_for (int t = 0; t < tokens; t++)
        unrolled_for (int j = 0; j < TILE_VECS; j++)
            sums[t][j] = join_halves(squares[t / 2][2 * j], squares[t / 2][2 * j + 1], t % 2);
}

ALWAYS_INLINE ivec multiply_idly(ivec sum, ivec factor)
{
    return vmmlaq_s32(sum, vreinterpretq_s8_s32(factor), vreinterpretq_s8_s32(factor));
}

void moe_dsp_init_tile_i8mm(moe_dsp *dsp)
{
    init_tiles(dsp);
}
