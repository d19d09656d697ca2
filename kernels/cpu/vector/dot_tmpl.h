/*
 * Quantized products for a few tokens, straight from the file's layout at the speed of memory.
 * Each 128 bits of a vector belong to a row of their own. The including file defines the
 * arithmetic.
 */
#include "kernels/cpu/vector/kinds.h"
#include "kernels/cpu/vector/quads.h"

#define VEC_ROWS (LANES / 4)

/* Each adds to sums[token] the products of a chunk; `groups` is below 8 at a row's ragged end. */
ALWAYS_INLINE void add_signed(moe_type type, int tokens, vec *sums, const uint8_t *const *rows,
                              const moe_input_chunk *const *in, int groups);
ALWAYS_INLINE void add_stepped(moe_type type, int tokens, vec *sums, const uint8_t *const *rows,
                               const moe_input_chunk *const *in);

ALWAYS_INLINE void add_chunk(moe_type type, int tokens, vec (*sums)[MOE_DOT_TOKENS], quad *q,
                             const void *const *inputs, int chunk, int groups)
{
    const moe_input_chunk *in[MOE_DOT_TOKENS];
    unrolled_for (int t = 0; t < tokens; t++)
        in[t] = (const moe_input_chunk *)inputs[t] + chunk;
    quad_prefetch(q, chunk_bytes(type));

    separate_for (part, 4 / VEC_ROWS, 1) {
        const uint8_t *rows[VEC_ROWS];
        unrolled_for (int i = 0; i < VEC_ROWS; i++)
            rows[i] = q->data[part * VEC_ROWS + i] + chunk * chunk_bytes(type);
        if (kind_of(type) == KIND_SIGNED)
            add_signed(type, tokens, sums[part], rows, in, groups);
        else
            add_stepped(type, tokens, sums[part], rows, in);
    }
}

ALWAYS_INLINE void dot(moe_type type, int tokens, float *out, const moe_panel *panel,
                       const void *const *inputs)
{
    const int chunks = panel->cols / MOE_CHUNK, rest = panel->cols % MOE_CHUNK / 32;
    const quad_walk walk = walk_of(panel);
    for (int index = 0; index < walk.quads; index++) {
        quad q = quad_at(panel, &walk, index, chunk_bytes(type));
        vec sums[4 / VEC_ROWS][MOE_DOT_TOKENS];
        unrolled_for (int part = 0; part < 4 / VEC_ROWS; part++)
            unrolled_for (int t = 0; t < tokens; t++)
                sums[part][t] = vec_of(0);

        for (int chunk = 0; chunk < chunks; chunk++)
            add_chunk(type, tokens, sums, &q, inputs, chunk, 8);
        if (kind_of(type) == KIND_SIGNED && rest)
            add_chunk(type, tokens, sums, &q, inputs, chunks, rest);

        unrolled_for (int part = 0; part < 4 / VEC_ROWS; part++) {
            unrolled_for (int t = 0; t < tokens; t++) {
                const vec totals = vec_sum_fours(sums[part][t]);
                unrolled_for (int i = 0; i < VEC_ROWS; i++)
                    out[t * panel->pitch + q.rows[part * VEC_ROWS + i]] = totals[4 * i];
            }
        }
    }
}

#include "kernels/cpu/vector/dots_tmpl.h"
