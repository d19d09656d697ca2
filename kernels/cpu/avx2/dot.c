/*
 * The dot product on AVX2. A vector holds one group of one row, since putting two rows into one
 * takes more instructions here than sharing their scales saves. Prefetches are spread among the
 * arithmetic: in a burst they fill the core's buffers and stall it.
 */
#include "kernels/cpu/avx2/unpack.h"
#include "kernels/cpu/avx2/vec.h"
#include "kernels/cpu/vector/quads.h"

/* Four rows take turns, so that no sum waits for the one before. */
ALWAYS_INLINE void add_signed(moe_type type, int tokens, vec (*sums)[MOE_DOT_TOKENS],
                              const uint8_t *const *rows, const moe_input_chunk *const *in,
                              const quad *q, int groups)
{
    unrolled_for (int group = 0; group < 8; group++) {
        if (group >= groups)
            break;
        const size_t line = (size_t)(group + 1) / 2 * 64;
        unrolled_for (int row = 0; row < 4; row++) {
            if ((group == 0 || group % 2) && line < chunk_bytes(type))
                quad_prefetch_line(q, row, line);
            /* The instruction wants one unsigned operand, so the inputs take the weights' signs. */
            const __m256i weights = group_values(type, rows[row], group);
            const __m256i sizes = _mm256_abs_epi8(weights);
            const vec scale = spread_half(signed_scale(type, rows[row], group));
            unrolled_for (int t = 0; t < tokens; t++) {
                const __m256i inputs = _mm256_sign_epi8(load32(in[t]->q + group * 32), weights);
                const __m256i sum =
                    _mm256_madd_epi16(_mm256_maddubs_epi16(sizes, inputs), _mm256_set1_epi16(1));
                sums[row][t] = vec_fma(_mm256_cvtepi32_ps(sum), scale * vec_of(in[t]->scale[group]),
                                       sums[row][t]);
                /* Keeps the compiler from postponing the sums, which spills their terms. */
                __asm__("" : "+x"(sums[row][t]));
            }
        }
    }
}

/* As 16-bit words. Word `group` of each 128 bits is the step of the products in those. */
ALWAYS_INLINE __m256i step_words(weight_kind kind, __m128i steps)
{
    if (kind == KIND_OFFSET)
        return _mm256_broadcastsi128_si256(_mm_cvtepu8_epi16(steps));
    const __m128i even_then_odd =
        _mm_setr_epi8(0, 2, 4, 6, 8, 10, 12, 14, 1, 3, 5, 7, 9, 11, 13, 15);
    return _mm256_cvtepi8_epi16(_mm_shuffle_epi8(steps, even_then_odd));
}

ALWAYS_INLINE vec finish_stepped(weight_kind kind, vec sum, __m256i total, chunk_scales scales,
                                 const moe_input_chunk *in)
{
    const vec last = step_floats(scales.steps, 1), products = _mm256_cvtepi32_ps(total);
    if (kind == KIND_OFFSET)
        return vec_fma(products, scales.scale * vec_of(in->scale[0]),
                       vec_fnma(last * scales.offset, vec_load(in->sum), sum));
    const vec offsets = vec_fma(step_floats(scales.steps, 0), vec_load(in->half_sum),
                                last * vec_load(in->half_sum + 8));
    return vec_fma(vec_fma(offsets, vec_of(-32), products * vec_of(in->scale[0])), scales.scale,
                   sum);
}

ALWAYS_INLINE void add_stepped(moe_type type, int tokens, vec *sums, const uint8_t *data,
                               const moe_input_chunk *const *in, const quad *q, int row)
{
    const chunk_scales scales = scales_of(type, data);
    const __m256i words = step_words(kind_of(type), scales.steps);
    __m256i totals[MOE_DOT_TOKENS];
    unrolled_for (int turn = 0; turn < 8; turn++) {
        /* Groups that share their low bytes come together. */
        const int group = type == MOE_Q6_K ? turn / 4 * 4 + turn % 2 * 2 + turn / 2 % 2 : turn;
        if (turn % 2 == 0 && (size_t)turn * 32 < chunk_bytes(type))
            quad_prefetch_line(q, row, (size_t)turn * 32);
        const __m256i weights = group_values(type, data, group);
        const __m256i step =
            _mm256_shuffle_epi8(words, _mm256_set1_epi16((short)(0x100 + 0x202 * group)));
        unrolled_for (int t = 0; t < tokens; t++) {
            const __m256i sum = _mm256_madd_epi16(
                _mm256_maddubs_epi16(weights, load32(in[t]->q + group * 32)), step);
            totals[t] = turn ? _mm256_add_epi32(totals[t], sum) : sum;
            __asm__("" : "+x"(totals[t]));
        }
    }
    unrolled_for (int t = 0; t < tokens; t++)
        sums[t] = finish_stepped(kind_of(type), sums[t], totals[t], scales, in[t]);
}

ALWAYS_INLINE void add_chunk(moe_type type, int tokens, vec (*sums)[MOE_DOT_TOKENS], quad *q,
                             const void *const *inputs, int chunk, int groups)
{
    const moe_input_chunk *in[MOE_DOT_TOKENS];
    const uint8_t *rows[4];
    unrolled_for (int t = 0; t < tokens; t++)
        in[t] = (const moe_input_chunk *)inputs[t] + chunk;
    unrolled_for (int row = 0; row < 4; row++)
        rows[row] = q->data[row] + chunk * chunk_bytes(type);

    if (kind_of(type) == KIND_SIGNED) {
        add_signed(type, tokens, sums, rows, in, q, groups);
    } else {
        unrolled_for (int row = 0; row < 4; row++) {
            add_stepped(type, tokens, sums[row], rows[row], in, q, row);
            forget_memory();
        }
    }
    q->ahead += q->ahead_step;
}

/* The totals of four vectors. */
ALWAYS_INLINE __m128 sum_each(vec a, vec b, vec c, vec d)
{
    const vec halves = _mm256_hadd_ps(_mm256_hadd_ps(a, b), _mm256_hadd_ps(c, d));
    return _mm256_castps256_ps128(halves) + _mm256_extractf128_ps(halves, 1);
}

ALWAYS_INLINE void dot(moe_type type, int tokens, float *out, const moe_panel *panel,
                       const void *const *inputs)
{
    const int chunks = panel->cols / MOE_CHUNK, rest = panel->cols % MOE_CHUNK / 32;
    const quad_walk walk = walk_of(panel);
    for (int index = 0; index < walk.quads; index++) {
        quad q = quad_at(panel, &walk, index, chunk_bytes(type));
        vec sums[4][MOE_DOT_TOKENS];
        unrolled_for (int row = 0; row < 4; row++)
            unrolled_for (int t = 0; t < tokens; t++)
                sums[row][t] = vec_of(0);

        for (int chunk = 0; chunk < chunks; chunk++)
            add_chunk(type, tokens, sums, &q, inputs, chunk, 8);
        if (kind_of(type) == KIND_SIGNED && rest)
            add_chunk(type, tokens, sums, &q, inputs, chunks, rest);

        unrolled_for (int t = 0; t < tokens; t++) {
            const __m128 totals = sum_each(sums[0][t], sums[1][t], sums[2][t], sums[3][t]);
            unrolled_for (int row = 0; row < 4; row++)
                out[t * panel->pitch + q.rows[row]] = totals[row];
        }
    }
}

#include "kernels/cpu/vector/dots_tmpl.h"

void moe_dsp_init_dot_avx2(moe_dsp *dsp)
{
    init_dots(dsp);
}
