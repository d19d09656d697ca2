/*
 * tile_tmpl.h for instructions that sum bytes into 32 bits. A group, or half of one, is
 * summed for TILE_ROWS rows at a time and then scaled as floats.
 */
#define STEPPED_WORDS 16 /* eight scales and eight offsets, or for KIND_HALVES sixteen scales */
#define EACH_CODED_KIND(X) X(KIND_WHOLE) X(KIND_FINE)
#include "kernels/cpu/vector/tile_tmpl.h"

#define TILE_VECS (TILE_ROWS / LANES)

/* Each sum is MOE_FLOAT_ORIGIN more than that of the signed q. `words` are the part's own. */
ALWAYS_INLINE void sum_part(weight_kind kind, int tokens, ivec (*sums)[TILE_VECS],
                            const float *words, const moe_input_chunk *const *in, int part);

ALWAYS_INLINE int words_in_part(weight_kind kind)
{
    return VALUE_WORDS / parts_of(kind);
}

ALWAYS_INLINE void add_part(weight_kind kind, int tokens, vec *totals, const float *words,
                            const moe_input_chunk *const *in, int part)
{
    const int group = part / (parts_of(kind) / 8);
    ivec sums[TILE_TOKENS][TILE_VECS];
    sum_part(kind, tokens, sums, words + part * words_in_part(kind) * MOE_PANEL, in, part);

    unrolled_for (int j = 0; j < TILE_VECS; j++) {
        const float *scales = words + (VALUE_WORDS + part) * MOE_PANEL + j * LANES;
        /* A scale has at most 18 significant bits, so `origin` is exact and cancels exactly. */
        const vec scale = vec_load(scales), origin = scale * vec_of(-MOE_FLOAT_ORIGIN_VALUE);
        unrolled_for (int t = 0; t < tokens; t++) {
            const vec product = vec_fma((vec)sums[t][j], scale, origin);
            vec total = vec_fma(product, vec_of(in[t]->scale[group]), totals[t * PANEL_VECS + j]);
            if (has_offsets(kind))
                total = vec_fnma(vec_load(scales + parts_of(kind) * MOE_PANEL),
                                 vec_of(sums_for(kind, in[t])[part]), total);
            totals[t * PANEL_VECS + j] = total;
        }
    }
}

ALWAYS_INLINE void add_chunk(weight_kind kind, int tokens, vec *totals, const tile_chunk *chunk,
                             const moe_input_chunk *const *in, int groups, ahead *cursor)
{
    const int parts = 8 / words_in_part(kind);
    _Pragma("GCC unroll 1") for (int part = 0; part < parts * groups; part++)
    {
        if (part % parts == 0)
            ahead_step(cursor);
        if (TILE_ROWS == MOE_PANEL)
            add_part(kind, tokens, totals, chunk->words[0], in, part);
        else
            separate_for (base, MOE_PANEL, TILE_ROWS)
                add_part(kind, tokens, totals + base / LANES, chunk->words[0] + base, in, part);
    }
}

ALWAYS_INLINE void unpack_scales(moe_type type, float *words, const uint8_t *data, int groups)
{
    float_scales(type, words, data, groups);
}
