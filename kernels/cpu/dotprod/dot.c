/* The dot product with NEON's SDOT. Four groups are reduced together, a lane each. */
#include "kernels/cpu/dotprod/unpack.h"

#include "kernels/cpu/vector/dot_tmpl.h"

/* Lane i has the products of `span` halves, from first + i * span on. */
ALWAYS_INLINE ivec four_sums(const int8x16_t *weights, const moe_input_chunk *in, int first,
                             int span)
{
    ivec sums[4];
    unrolled_for (int i = 0; i < 4; i++) {
        sums[i] = ivec_of(0);
        unrolled_for (int at = i * span; at < (i + 1) * span; at++)
            sums[i] = vdotq_s32(sums[i], weights[at], vld1q_s8(in->q + 16 * (first + at)));
    }
    return vpaddq_s32(vpaddq_s32(sums[0], sums[1]), vpaddq_s32(sums[2], sums[3]));
}

/* Four groups from `first` on. Inputs past a ragged end are zeros, so the last may repeat. */
ALWAYS_INLINE void load_groups(moe_type type, int8x16_t *weights, const uint8_t *data, int first,
                               int groups)
{
    unrolled_for (int i = 0; i < 8; i++)
        weights[i] = half_values(type, data, imin(first + i / 2, groups - 1), i % 2);
}

ALWAYS_INLINE void add_signed(moe_type type, int tokens, vec *sums, const uint8_t *const *rows,
                              const moe_input_chunk *const *in, int groups)
{
    unrolled_for (int first = 0; first < 8; first += 4) {
        int8x16_t weights[8];
        load_groups(type, weights, rows[0], first, groups);
        const vec scales = signed_scales(type, rows[0], first, groups);
        unrolled_for (int t = 0; t < tokens; t++)
            sums[t] = vec_fma(vcvtq_f32_s32(four_sums(weights, in[t], 2 * first, 2)),
                              scales * vec_load(in[t]->scale + first), sums[t]);
    }
}

/* What the offsets of a stepped chunk take away from its products. */
ALWAYS_INLINE vec offset_term(weight_kind kind, const chunk_scales *scales,
                              const moe_input_chunk *in)
{
    const int first = kind == KIND_OFFSET ? 2 : 0;
    const float *totals = kind == KIND_OFFSET ? in->sum : in->half_sum;
    vec term = vec_of(0);
    unrolled_for (int i = first; i < 4; i++)
        term = vec_fma(vcvtq_f32_s32(scales->steps[i]), vec_load(totals + 4 * (i - first)), term);
    return term * (kind == KIND_OFFSET ? scales->offset : scales->scale * vec_of(32));
}

ALWAYS_INLINE void add_stepped(moe_type type, int tokens, vec *sums, const uint8_t *const *rows,
                               const moe_input_chunk *const *in)
{
    const weight_kind kind = kind_of(type);
    const int span = kind == KIND_OFFSET ? 2 : 1;
    const chunk_scales scales = scales_of(type, rows[0]);
    ivec totals[MOE_DOT_TOKENS];
    unrolled_for (int t = 0; t < tokens; t++)
        totals[t] = ivec_of(0);

    unrolled_for (int first = 0; first < 8; first += 4) {
        int8x16_t weights[8];
        load_groups(type, weights, rows[0], first, 8);
        unrolled_for (int t = 0; t < tokens; t++)
            unrolled_for (int at = 0; at < 8; at += 4 * span)
                totals[t] += four_sums(weights + at, in[t], 2 * first + at, span) *
                             scales.steps[(2 * first + at) / (4 * span)];
    }
    unrolled_for (int t = 0; t < tokens; t++)
        sums[t] += vcvtq_f32_s32(totals[t]) * (scales.scale * vec_of(in[t]->scale[0])) -
                   offset_term(kind, &scales, in[t]);
}

void moe_dsp_init_dot_dotprod(moe_dsp *dsp)
{
    init_dots(dsp);
}
