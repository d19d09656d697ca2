/*
 * The tile product with VNNI at either width: two vectors of rows by six tokens. The including file
 * has add_products() and ivec_of(), and lifts signed weights by 128 as it unpacks them.
 */
#define TILE_ROWS (2 * LANES)
#define TILE_TOKENS 6
#define IDLE_PRODUCTS (4 * LANES)
#include "kernels/cpu/vector/parts_tmpl.h"

ALWAYS_INLINE weight_kind coded_kind(moe_coding coding, int *lift)
{
    const bool is_signed = coding.part == 32 && !coding.has_mins;
    *lift = is_signed ? 128 : -coding.least;
    return is_signed ? KIND_SIGNED : coding.part == 32 ? KIND_WHOLE : KIND_FINE;
}

ALWAYS_INLINE void arrange_values(tile_chunk *chunk)
{
    (void)chunk;
}

ALWAYS_INLINE void sum_part(weight_kind kind, int tokens, ivec (*sums)[TILE_VECS],
                            const float *words, const moe_input_chunk *const *in, int part)
{
    const int count = words_in_part(kind);
    unrolled_for (int t = 0; t < tokens; t++)
        sums[t][0] = sums[t][1] =
            ivec_of(has_offsets(kind) ? MOE_FLOAT_ORIGIN : in[t]->start[part]);

    unrolled_for (int i = 0; i < count; i++) {
        const float *word = words + i * MOE_PANEL;
        const ivec low = (ivec)vec_load(word), high = (ivec)vec_load(word + LANES);
        unrolled_for (int t = 0; t < tokens; t++) {
            const ivec inputs = ivec_of(input_word(in[t], part * count + i));
            sums[t][0] = add_products(sums[t][0], low, inputs);
            sums[t][1] = add_products(sums[t][1], high, inputs);
        }
    }
}

ALWAYS_INLINE ivec multiply_idly(ivec sum, ivec factor)
{
    return add_products(sum, factor, factor);
}
