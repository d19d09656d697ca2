/* The dot product with AVX-512. */
#include "kernels/cpu/avx512/rows.h"
#include "kernels/cpu/avx512/vnni.h"

#include "kernels/cpu/avxvnni/stepped_tmpl.h"

/*
 * A row's scales, zero past `groups`. Blocks are two bytes longer than a power of two, so that of
 * group g is word g of some 128 bits, and all else is masked.
 */
ALWAYS_INLINE bvec scattered_scales(moe_type type, const uint8_t *chunk, int groups)
{
    const int block = (int)chunk_bytes(type) / 8;
    uint32_t masks[4] = {0};
    unrolled_for (int group = 0; group < 8; group++)
        masks[group * block / 64] |= (uint32_t)(group < groups) << group * block % 64 / 2;
    bvec found = _mm512_setzero_si512();
    unrolled_for (int line = 0; line < 4; line++)
        if (masks[line])
            found = _mm512_mask_loadu_epi16(found, masks[line], chunk + 64 * line);
    return found;
}

/* The first half of the result joins a's 128-bit parts two by two, and the second b's. */
ALWAYS_INLINE bvec join_parts(bvec a, bvec b)
{
    return _mm512_shuffle_i32x4(a, b, 0x88) | _mm512_shuffle_i32x4(a, b, 0xdd);
}

/* Lifted by 128 or by 8, since VNNI needs them unsigned. */
ALWAYS_INLINE void load_lifted(moe_type type, bvec *weights, const uint8_t *const *rows, int group)
{
    const size_t at = group * (chunk_bytes(type) / 8) + sizeof(moe_half);
    if (type == MOE_Q8_0)
        load_row_pairs(weights, rows, at);
    unrolled_for (int i = 0; i < 2; i++) {
        if (type == MOE_Q8_0)
            weights[i] ^= _mm512_set1_epi8(-128);
        else
            weights[i] = bits_at(load_rows(rows, at), 4 * i, 4, 0);
    }
}

ALWAYS_INLINE void add_signed(moe_type type, int tokens, vec *sums, const uint8_t *const *rows,
                              const moe_input_chunk *const *in, int groups)
{
    bvec each[4];
    unrolled_for (int i = 0; i < 4; i++)
        each[i] = scattered_scales(type, rows[i], groups);
    const bvec halves = join_parts(join_parts(each[0], each[1]), join_parts(each[2], each[3]));
    const vec scales[] = {first_halves(halves), first_halves(_mm512_bsrli_epi128(halves, 8))};
    const vec lift = vec_of(type == MOE_Q8_0 ? -128 : -8);
    vec totals[MOE_DOT_TOKENS];
    unrolled_for (int t = 0; t < tokens; t++)
        totals[t] = vec_fma(scales[0] * lift, (vec)load_for_all(in[t]->sum),
                            scales[1] * lift * (vec)load_for_all(in[t]->sum + 4));

    unrolled_for (int group = 0; group < 8; group++) {
        if (group >= groups)
            break;
        bvec weights[2];
        load_lifted(type, weights, rows, group);
        const vec scale = (vec)_mm512_shuffle_epi8(
            (bvec)scales[group / 4], _mm512_set1_epi32(0x03020100 + 0x04040404 * (group % 4)));
        const vec origin = scale * vec_of(-MOE_FLOAT_ORIGIN_VALUE);
        unrolled_for (int t = 0; t < tokens; t++) {
            ivec sum = ivec_of(MOE_FLOAT_ORIGIN);
            unrolled_for (int i = 0; i < 2; i++)
                sum = add_products(sum, (ivec)weights[i],
                                   (ivec)load_for_all(in[t]->q + 32 * group + 16 * i));
            totals[t] =
                vec_fma(vec_fma((vec)sum, scale, origin), vec_of(in[t]->scale[group]), totals[t]);
        }
    }
    unrolled_for (int t = 0; t < tokens; t++)
        sums[t] += totals[t];
}

void moe_dsp_init_dot_avx512(moe_dsp *dsp)
{
    init_dots(dsp);
}
