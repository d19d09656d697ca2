/* The tile product on AVX2, sixteen rows at a time. */
#include "kernels/cpu/avx2/unpack.h"
#include "kernels/cpu/avx2/vec.h"

/* Sixteen steps, each twice in a word, and then a chunk's scale and offset. */
#define STEPPED_WORDS 24
#define EACH_CODED_KIND(X) X(KIND_WHOLE) X(KIND_WHOLE_SMALL) X(KIND_FINE) X(KIND_FINE_SMALL)
#define CHUNK_SCALE (VALUE_WORDS + 16)
#define TILE_TOKENS 6
#define SIGNED_TOKENS 4
#define IDLE_PRODUCTS 32
#include "kernels/cpu/vector/tile_tmpl.h"

ALWAYS_INLINE void unpack_values(moe_type type, float *words, const uint8_t *data, int groups)
{
    unrolled_for (int group = 0; group < 8; group++)
        _mm256_store_si256((__m256i *)words + group,
                           group_values(type, data, imin(group, groups - 1)));
}

ALWAYS_INLINE void unpack_scales(moe_type type, float *words, const uint8_t *data, int groups)
{
    if (kind_of(type) == KIND_SIGNED) {
        vec_store(words, signed_scales(type, data, groups));
        return;
    }
    const chunk_scales scales = scales_of(type, data);
    unrolled_for (int half = 0; half < 2; half++) {
        const __m128i twice = half ? _mm_unpackhi_epi8(scales.steps, scales.steps)
                                   : _mm_unpacklo_epi8(scales.steps, scales.steps);
        vec_store(words + 8 * half, (vec)_mm256_cvtepi8_epi16(twice));
    }
    vec_store(words + 16, _mm256_blend_ps(scales.scale, scales.offset, 2));
}

ALWAYS_INLINE weight_kind coded_kind(moe_coding coding, int *lift)
{
    const int range = coding.most - coding.least;
    *lift = range > 127 ? 0 : -coding.least;
    if (range > 127)
        return KIND_SIGNED;
    return (coding.part == 32 ? KIND_WHOLE : KIND_FINE) + (range <= 31);
}

ALWAYS_INLINE void arrange_values(tile_chunk *chunk)
{
    (void)chunk;
}

/* The instruction wants one unsigned operand, so the inputs take the weights' signs. */
ALWAYS_INLINE void add_signed_group(int tokens, vec *totals, const float *words,
                                    const moe_input_chunk *const *in, int group)
{
    __m256i sums[SIGNED_TOKENS][2];
    unrolled_for (int i = 0; i < 8; i++) {
        const float *word = words + (8 * group + i) * MOE_PANEL;
        const __m256i weights[2] = {load32(word), load32(word + LANES)};
        unrolled_for (int t = 0; t < tokens; t++) {
            const __m256i inputs = _mm256_set1_epi32(input_word(in[t], 8 * group + i));
            unrolled_for (int j = 0; j < 2; j++) {
                const __m256i pairs = _mm256_maddubs_epi16(_mm256_abs_epi8(weights[j]),
                                                           _mm256_sign_epi8(inputs, weights[j]));
                const __m256i sum = _mm256_madd_epi16(pairs, _mm256_set1_epi16(1));
                sums[t][j] = i ? _mm256_add_epi32(sums[t][j], sum) : sum;
                /* Keeps the compiler from postponing the sums, which spills their terms. */
                __asm__("" : "+x"(sums[t][j]));
            }
        }
    }
    const float *scales = words + (VALUE_WORDS + group) * MOE_PANEL;
    unrolled_for (int t = 0; t < tokens; t++)
        unrolled_for (int j = 0; j < 2; j++)
            totals[t * PANEL_VECS + j] =
                vec_fma(_mm256_cvtepi32_ps(sums[t][j]) * vec_of(in[t]->scale[group]),
                        vec_load(scales + j * LANES), totals[t * PANEL_VECS + j]);
}

/* The weights of sixteen values, which stay in registers while the tokens pass. */
ALWAYS_INLINE void load_half_group(__m256i (*weights)[2], const float *words, int half)
{
    unrolled_for (int i = 0; i < 4; i++)
        unrolled_for (int j = 0; j < 2; j++)
            weights[i][j] = load32(words + (4 * half + i) * MOE_PANEL + j * LANES);
}

/* Products are summed in 16 bits, `span` at a time, and the step widens them. */
ALWAYS_INLINE void add_products(ivec *sums, __m256i (*weights)[2], const __m256i *steps, int span,
                                const moe_input_chunk *in, int half)
{
    __m256i pairs[2];
    unrolled_for (int i = 0; i < 4; i++) {
        const __m256i inputs = _mm256_set1_epi32(input_word(in, 4 * half + i));
        unrolled_for (int j = 0; j < 2; j++) {
            const __m256i products = _mm256_maddubs_epi16(weights[i][j], inputs);
            pairs[j] = i % span ? _mm256_add_epi16(pairs[j], products) : products;
            if (i % span == span - 1)
                sums[j] += (ivec)_mm256_madd_epi16(pairs[j], steps[j]);
        }
    }
}

ALWAYS_INLINE void add_half_group(weight_kind kind, int tokens, ivec (*sums)[2], const float *words,
                                  const moe_input_chunk *const *in, int half)
{
    const float *step = words + (VALUE_WORDS + (kind == KIND_HALVES ? half : half / 2)) * MOE_PANEL;
    const __m256i steps[2] = {load32(step), load32(step + LANES)};
    __m256i weights[4][2];
    load_half_group(weights, words, half);
    unrolled_for (int t = 0; t < tokens; t++) {
        add_products(sums[t], weights, steps, kind == KIND_HALVES ? 2 : 4, in[t], half);
        __asm__ volatile("" : "+m"(sums[t]));
    }
}

ALWAYS_INLINE void add_coded_part(weight_kind kind, int tokens, vec *totals, const float *words,
                                  const moe_input_chunk *const *in, int part)
{
    const int halves = 16 / parts_of(kind);
    const int span = kind == KIND_WHOLE_SMALL || kind == KIND_FINE_SMALL ? 4 : 1;
    const __m256i ones[2] = {_mm256_set1_epi16(1), _mm256_set1_epi16(1)};
    const float *scales = words + (VALUE_WORDS + part) * MOE_PANEL;
    ivec earlier[TILE_TOKENS][2];
    unrolled_for (int i = 0; i < halves; i++) {
        __m256i weights[4][2];
        load_half_group(weights, words, part * halves + i);
        unrolled_for (int t = 0; t < tokens; t++) {
            ivec sums[2] = {i ? earlier[t][0] : ivec_of(0), i ? earlier[t][1] : ivec_of(0)};
            add_products(sums, weights, ones, span, in[t], part * halves + i);
            if (i + 1 < halves) {
                earlier[t][0] = sums[0];
                earlier[t][1] = sums[1];
                __asm__ volatile("" : "+m"(earlier[t]));
                continue;
            }
            const vec scale = vec_of(in[t]->scale[part * halves / 2]);
            unrolled_for (int j = 0; j < 2; j++)
                totals[t * PANEL_VECS + j] =
                    vec_fma(_mm256_cvtepi32_ps((__m256i)sums[j]) * scale,
                            vec_load(scales + j * LANES), totals[t * PANEL_VECS + j]);
            forget_memory();
        }
    }
}

ALWAYS_INLINE void take_coded_offsets(weight_kind kind, int tokens, vec *totals, const float *words,
                                      const moe_input_chunk *const *in)
{
    vec held[TILE_TOKENS][2];
    unrolled_for (int t = 0; t < tokens; t++)
        unrolled_for (int j = 0; j < 2; j++)
            held[t][j] = totals[t * PANEL_VECS + j];
    for (int part = 0; part < parts_of(kind); part++) {
        const float *word = words + (VALUE_WORDS + parts_of(kind) + part) * MOE_PANEL;
        const vec offsets[2] = {vec_load(word), vec_load(word + LANES)};
        unrolled_for (int t = 0; t < tokens; t++)
            unrolled_for (int j = 0; j < 2; j++)
                held[t][j] = vec_fnma(offsets[j], vec_of(sums_for(kind, in[t])[part]), held[t][j]);
    }
    unrolled_for (int t = 0; t < tokens; t++)
        unrolled_for (int j = 0; j < 2; j++)
            totals[t * PANEL_VECS + j] = held[t][j];
}

ALWAYS_INLINE void add_coded_chunk(weight_kind kind, int tokens, vec *totals,
                                   const tile_chunk *chunk, const moe_input_chunk *const *in,
                                   int groups, ahead *cursor)
{
    const int each = parts_of(kind) / 8;
    separate_for (base, MOE_PANEL, 2 * LANES) {
        for (int part = 0; part < groups * each; part++) {
            if (part % (2 * each) == 0)
                ahead_step(cursor);
            add_coded_part(kind, tokens, totals + base / LANES, chunk->words[0] + base, in, part);
        }
        take_coded_offsets(kind, tokens, totals + base / LANES, chunk->words[0] + base, in);
    }
}

/* A step is the high half of its word, which makes these 65,536 times as large. */
ALWAYS_INLINE vec step_float(const float *word)
{
    return _mm256_cvtepi32_ps(load32(word) & _mm256_set1_epi32(-65536));
}

ALWAYS_INLINE void finish_stepped(weight_kind kind, int tokens, vec *totals, ivec (*sums)[2],
                                  const float *words, const moe_input_chunk *const *in)
{
    const int first = kind == KIND_HALVES ? 0 : 8;
    vec offsets[TILE_TOKENS][2];
    unrolled_for (int t = 0; t < tokens; t++)
        offsets[t][0] = offsets[t][1] = vec_of(0);
    for (int i = first; i < 16; i++) {
        const float *word = words + (VALUE_WORDS + i) * MOE_PANEL;
        const vec steps[2] = {step_float(word), step_float(word + LANES)};
        unrolled_for (int t = 0; t < tokens; t++) {
            const vec sum = vec_of(kind == KIND_HALVES ? in[t]->half_sum[i] : in[t]->sum[i - 8]);
            unrolled_for (int j = 0; j < 2; j++)
                offsets[t][j] = vec_fma(steps[j], sum, offsets[t][j]);
        }
    }
    unrolled_for (int j = 0; j < 2; j++) {
        const float *shared = words + CHUNK_SCALE * MOE_PANEL + j * LANES;
        const vec offset =
            vec_load(shared + MOE_PANEL) * vec_of(kind == KIND_HALVES ? -0x1p-11f : -0x1p-16f);
        unrolled_for (int t = 0; t < tokens; t++) {
            vec *total = &totals[t * PANEL_VECS + j];
            *total = vec_fma(_mm256_cvtepi32_ps((__m256i)sums[t][j]) * vec_of(in[t]->scale[0]),
                             vec_load(shared), vec_fma(offsets[t][j], offset, *total));
        }
    }
}

ALWAYS_INLINE void add_chunk(weight_kind kind, int tokens, vec *totals, const tile_chunk *chunk,
                             const moe_input_chunk *const *in, int groups, ahead *cursor)
{
    if (kind == KIND_SIGNED) {
        for (int group = 0; group < groups; group++) {
            ahead_step(cursor);
            unrolled_for (int base = 0; base < MOE_PANEL; base += 2 * LANES)
                add_signed_group(tokens, totals + base / LANES, chunk->words[0] + base, in, group);
        }
        return;
    }
    if (kind >= KIND_WHOLE) {
        add_coded_chunk(kind, tokens, totals, chunk, in, groups, cursor);
        return;
    }
    separate_for (base, MOE_PANEL, 2 * LANES) {
        ivec sums[TILE_TOKENS][2];
        unrolled_for (int t = 0; t < tokens; t++)
            sums[t][0] = sums[t][1] = ivec_of(0);
        for (int half = 0; half < 16; half++) {
            if (half % 4 == 0)
                ahead_step(cursor);
            add_half_group(kind, tokens, sums, chunk->words[0] + base, in, half);
        }
        finish_stepped(kind, tokens, totals + base / LANES, sums, chunk->words[0] + base, in);
    }
}

/* What four-bit weights need. Eight-bit ones take twice the multiplications. */
ALWAYS_INLINE ivec multiply_idly(ivec sum, ivec factor)
{
    KEEP(factor);
    return (ivec)_mm256_add_epi16((__m256i)sum,
                                  _mm256_maddubs_epi16((__m256i)factor, (__m256i)factor));
}

void moe_dsp_init_tile_avx2(moe_dsp *dsp)
{
    init_tiles(dsp);
}
