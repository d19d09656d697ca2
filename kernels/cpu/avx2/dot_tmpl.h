/*
 * Quantized products for a few tokens, straight from the file's layout at the speed of memory.
 * The including file defines the arithmetic.
 */
#include "kernels/cpu/avx2/unpack.h"
#include "kernels/cpu/vector/ahead.h"

/* Each adds to sums[token] the products of a chunk; `groups` is below 8 at a row's ragged end. */
ALWAYS_INLINE void add_signed(moe_type type, int tokens, vec *sums, const uint8_t *data,
                              const moe_input_chunk *const *in, int groups);
ALWAYS_INLINE void add_stepped(moe_type type, int tokens, vec *sums, const uint8_t *data,
                               const moe_input_chunk *const *in);

/* What the offsets of a stepped chunk take away from its products. */
ALWAYS_INLINE __m256 offset_term(weight_kind kind, chunk_scales scales, const moe_input_chunk *in)
{
    const __m256 last = step_floats(scales.steps, 1);
    if (kind == KIND_OFFSET)
        return last * scales.offset * _mm256_load_ps(in->sum);
    return (step_floats(scales.steps, 0) * _mm256_load_ps(in->half_sum) +
            last * _mm256_load_ps(in->half_sum + 8)) *
           (scales.scale * _mm256_set1_ps(32));
}

ALWAYS_INLINE void dot(moe_type type, int tokens, float *out, const moe_panel *panel,
                       const void *const *inputs)
{
    const int chunks = panel->cols / MOE_CHUNK, rest = panel->cols % MOE_CHUNK / 32;
    ahead cursor = ahead_over(panel, panel->rows * ceil_div(panel->cols, MOE_CHUNK));
    for (int row = 0; row < panel->rows; row++) {
        const uint8_t *data = panel->data + row * panel->stride;
        const moe_input_chunk *in[MOE_DOT_TOKENS];
        vec sums[MOE_DOT_TOKENS];
        unrolled_for (int t = 0; t < tokens; t++) {
            in[t] = inputs[t];
            sums[t] = vec_of(0);
        }

        for (int chunk = 0; chunk < chunks; chunk++, data += chunk_bytes(type)) {
            ahead_stream(&cursor, chunk_bytes(type));
            if (kind_of(type) == KIND_SIGNED)
                add_signed(type, tokens, sums, data, in, 8);
            else
                add_stepped(type, tokens, sums, data, in);
            unrolled_for (int t = 0; t < tokens; t++)
                in[t]++;
        }
        if (kind_of(type) == KIND_SIGNED && rest) {
            ahead_stream(&cursor, chunk_bytes(type));
            add_signed(type, tokens, sums, data, in, rest);
        }
        unrolled_for (int t = 0; t < tokens; t++)
            out[t * MOE_PANEL + row] = vec_sum(sums[t]);
    }
}

#define DEFINE_DOT(name, type)                                                                    \
    static void dot_##name(float *out, const moe_panel *panel, const void *const *in, int tokens) \
    {                                                                                             \
        WITH_CONSTANT_TOKENS(dot, type, tokens, out, panel, in);                                  \
    }
MOE_EACH_QUANTIZED_TYPE(DEFINE_DOT)

static void init_dots(moe_dsp *dsp)
{
#define ASSIGN_DOT(name, type) dsp->dot[type] = dot_##name;
    MOE_EACH_QUANTIZED_TYPE(ASSIGN_DOT)
}
