/*
 * add_stepped() with VNNI, at either width. All of it stays within 128 bits, so the rows of a
 * vector share each instruction, those that unpack the scales too.
 *
 * The including file has its rows.h and its vnni.h.
 */
#include <stddef.h>

#include "kernels/cpu/vector/dot_tmpl.h"

/* A lane's eight products fit its low 16 bits, and only those meet a step. */
ALWAYS_INLINE bvec add_group(bvec total, const bvec *weights, const int8_t *inputs, bvec step)
{
    ivec sum = ivec_of(0);
    unrolled_for (int i = 0; i < 2; i++)
        sum = add_products(sum, (ivec)weights[i], (ivec)load_for_all(inputs + 16 * i));
    return add_word_products(total, (bvec)sum, step);
}

ALWAYS_INLINE bvec in_each_row(int a, int b, int c, int d)
{
    const int32_t words[] = {a, b, c, d};
    return load_for_all(words);
}

/* Of each byte, the `count` bits at `from`, moved to `to`. */
ALWAYS_INLINE bvec bits_at(bvec packed, int from, int count, int to)
{
    const bvec moved = from > to   ? WIDE(srli_epi16)(packed, from - to)
                       : from < to ? WIDE(slli_epi16)(packed, to - from)
                                   : packed;
    return moved & WIDE(set1_epi8)((char)(((1 << count) - 1) << to));
}

/* moe_k_unpack(): eight scales and then eight offsets. A header's first word is its two floats. */
ALWAYS_INLINE bvec steps_of_header(bvec words)
{
    const bvec low = WIDE(srlv_epi32)(WIDE(shuffle_epi32)(words, 0xed), in_each_row(0, 0, 0, 4));
    const bvec high = WIDE(srli_epi32)(WIDE(shuffle_epi32)(words, 0xa5), 2);
    return (low & in_each_row(0x3f3f3f3f, 0x0f0f0f0f, 0x3f3f3f3f, 0x0f0f0f0f)) |
           (high & in_each_row(0, 0x30303030, 0, 0x30303030));
}

/* Steps from 4 * `quarter` on, as floats that are 2^24 times as large. */
ALWAYS_INLINE vec step_floats_of(bvec steps, int quarter)
{
    const int first = 4 * quarter << 24 | 0x808080, next = 1 << 24;
    return WIDE(cvtepi32_ps)(WIDE(shuffle_epi8)(
        steps, in_each_row(first, first + next, first + 2 * next, first + 3 * next)));
}

/* Ends a chunk: `count` vectors of offsets meet as many of the inputs' sums. */
ALWAYS_INLINE vec finish_chunk(vec sum, bvec total, vec scale, const vec *offsets,
                               const float *input_sums, int count)
{
    vec term = offsets[0] * (vec)load_for_all(input_sums);
    unrolled_for (int i = 1; i < count; i++)
        term = vec_fma(offsets[i], (vec)load_for_all(input_sums + 4 * i), term);
    return sum + vec_fma(WIDE(cvtepi32_ps)(total), scale, term);
}

ALWAYS_INLINE void add_offset_chunk(moe_type type, int tokens, vec *sums,
                                    const uint8_t *const *rows, const moe_input_chunk *const *in)
{
    const size_t start = type == MOE_Q5_K ? offsetof(moe_block_q5_k, q) : sizeof(moe_k_header);
    const bvec header = load_rows(rows, 0), steps = steps_of_header(header);
    bvec totals[MOE_DOT_TOKENS], low[2], high[2];
    unrolled_for (int t = 0; t < tokens; t++)
        totals[t] = WIDE(set1_epi32)(0);
    if (type == MOE_Q5_K)
        load_row_pairs(high, rows, offsetof(moe_block_q5_k, high));

    unrolled_for (int group = 0; group < 8; group++) {
        bvec weights[2];
        if (group % 2 == 0)
            load_row_pairs(low, rows, start + 16 * group);
        unrolled_for (int i = 0; i < 2; i++) {
            weights[i] = bits_at(low[i], group % 2 * 4, 4, 0);
            if (type == MOE_Q5_K)
                weights[i] |= bits_at(high[i], group, 1, 4);
        }
        const bvec step = WIDE(shuffle_epi8)(steps, WIDE(set1_epi32)((int)(0x80808000 + group)));
        unrolled_for (int t = 0; t < tokens; t++)
            totals[t] = add_group(totals[t], weights, in[t]->q + 32 * group, step);
    }

    const vec floats = first_halves(header), scale = WIDE(permute_ps)(floats, 0);
    const vec offset = WIDE(permute_ps)(floats, 0x55) * vec_of(-0x1p-24f);
    const vec offsets[] = {step_floats_of(steps, 2) * offset, step_floats_of(steps, 3) * offset};
    unrolled_for (int t = 0; t < tokens; t++)
        sums[t] = finish_chunk(sums[t], totals[t], scale * vec_of(in[t]->scale[0]), offsets,
                               in[t]->sum, 2);
}

ALWAYS_INLINE void add_halves_chunk(int tokens, vec *sums, const uint8_t *const *rows,
                                    const moe_input_chunk *const *in)
{
    const bvec steps = load_rows(rows, offsetof(moe_block_q6_k, s));
    const bvec words[] = {WIDE(srai_epi16)(WIDE(unpacklo_epi8)(steps, steps), 8),
                          WIDE(srai_epi16)(WIDE(unpackhi_epi8)(steps, steps), 8)};
    bvec totals[MOE_DOT_TOKENS], low[2], high[2];
    unrolled_for (int t = 0; t < tokens; t++)
        totals[t] = WIDE(set1_epi32)(0);

    /* Groups that share their low bytes come together: 0, 2, 1, 3, 4, 6, 5, 7. */
    unrolled_for (int turn = 0; turn < 8; turn++) {
        const int group = turn / 4 * 4 + turn % 2 * 2 + turn / 2 % 2;
        if (turn % 4 == 0)
            load_row_pairs(high, rows, offsetof(moe_block_q6_k, high) + 8 * turn);
        if (turn % 2 == 0)
            load_row_pairs(low, rows, 16 * turn);
        unrolled_for (int i = 0; i < 2; i++) {
            const int half = 2 * group + i;
            const bvec weights =
                bits_at(low[i], turn % 2 * 4, 4, 0) | bits_at(high[i], group % 4 * 2, 2, 4);
            const bvec step = WIDE(shuffle_epi8)(
                words[half / 8], WIDE(set1_epi16)((short)(0x100 + 0x202 * (half % 8))));
            unrolled_for (int t = 0; t < tokens; t++)
                totals[t] = add_word_products(
                    totals[t], WIDE(maddubs_epi16)(weights, load_for_all(in[t]->q + 16 * half)),
                    step);
        }
    }

    const bvec last = WIDE(bsrli_epi128)(load_rows(rows, sizeof(moe_block_q6_k) - 16), 14);
    const vec scale = WIDE(permute_ps)(first_halves(last), 0);
    vec offsets[4];
    unrolled_for (int i = 0; i < 4; i++)
        offsets[i] = step_floats_of(steps, i) * (scale * vec_of(-32 * 0x1p-24f));
    unrolled_for (int t = 0; t < tokens; t++)
        sums[t] = finish_chunk(sums[t], totals[t], scale * vec_of(in[t]->scale[0]), offsets,
                               in[t]->half_sum, 4);
}

ALWAYS_INLINE void add_stepped(moe_type type, int tokens, vec *sums, const uint8_t *const *rows,
                               const moe_input_chunk *const *in)
{
    if (kind_of(type) == KIND_OFFSET)
        add_offset_chunk(type, tokens, sums, rows, in);
    else
        add_halves_chunk(tokens, sums, rows, in);
}
