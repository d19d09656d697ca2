/*
 * Coded types on x86: their dot product, and their unpacking for tiles. The dot product is mostly
 * unpacking, so the tiers with VNNI use it too.
 */
#include "kernels/cpu/avx2/coded.h"

#include "kernels/cpu/vector/quads.h"

/* Chunks of all tokens that are dealt at a time. For one token that is any real model's row. */
#define DEALT_CHUNKS 80

ALWAYS_INLINE int factor_vecs(moe_type type)
{
    return 32 / moe_coding_of(type).part;
}

ALWAYS_INLINE void store_groups(int8_t *first, __m256i halves)
{
    _mm256_storeu2_m128i((void *)(first + 64), (void *)first, halves);
}

ALWAYS_INLINE void unpack(moe_type type, float *words, coded_chunk chunk, int lift)
{
    const int added = has_signs(type) ? lift : lift + moe_coding_of(type).least;
    chunk_notes notes;
    take_notes(type, &notes, chunk.data);
    unrolled_for (int pair = 0; pair < 4; pair++) {
        const coded_pair read = read_pair(type, chunk.data, &notes, pair);
        __m256i values[2], halves[2];
        unrolled_for (int i = 0; i < 2; i++) {
            values[i] = !has_signs(type)     ? read.sizes[i]
                        : type >= MOE_IQ4_NL ? read.signs[i]
                                             : _mm256_sign_epi8(read.sizes[i], read.signs[i]);
            values[i] = _mm256_add_epi8(values[i], _mm256_set1_epi8((char)added));
        }
        deal_eights(type, halves, values);
        if (type == MOE_E2M1) {
            halves[0] = _mm256_unpacklo_epi8(values[0], values[1]);
            halves[1] = _mm256_unpackhi_epi8(values[0], values[1]);
        }
        unrolled_for (int i = 0; i < 2; i++)
            store_groups((int8_t *)words + 32 * first_group(pair) + 16 * i, halves[i]);
    }

    const coded_factors factors = factors_of(type, chunk);
    float *scales = words + VALUE_WORDS, *offsets = scales + factor_vecs(type) * LANES;
    unrolled_for (int i = 0; i < factor_vecs(type); i++) {
        vec_store(scales + i * LANES, factors.scales[i]);
        vec_store(offsets + i * LANES,
                  vec_fma(factors.scales[i], vec_of((float)lift), factors.mins[i]));
    }
}

DEFINE_UNPACKS;

/* A token's chunk in the order of pairs, with a scale and a sum for each of the type's parts. */
typedef struct dealt_chunk {
    __m256i values[4][2];
    vec scales[2];
    vec sums[2]; /* times coding.least, unless the type has mins */
} dealt_chunk;

static void deal(moe_type type, dealt_chunk *out, const moe_input_chunk *in, int chunks)
{
    const moe_coding coding = moe_coding_of(type);
    const vec factor = vec_of(coding.has_mins ? 1 : (float)coding.least);
    const __m256i evens_first =
        twice(_mm_setr_epi8(0, 2, 4, 6, 8, 10, 12, 14, 1, 3, 5, 7, 9, 11, 13, 15));
    for (; chunks--; in++, out++) {
        unrolled_for (int pair = 0; pair < 4; pair++) {
            __m256i halves[2];
            unrolled_for (int i = 0; i < 2; i++) {
                halves[i] =
                    load_groups((const uint8_t *)in->q + 32 * first_group(pair) + 16 * i, 32);
                if (type == MOE_E2M1)
                    halves[i] = _mm256_shuffle_epi8(halves[i], evens_first);
            }
            deal_eights(type, out->values[pair], halves);
        }
        out->scales[0] = vec_load(in->scale);
        out->sums[0] = vec_load(in->sum) * factor;
        for (int i = 0; coding.part == 16 && i < 2; i++) {
            const ivec groups = (ivec){0, 0, 1, 1, 2, 2, 3, 3} + 4 * i;
            out->scales[i] = _mm256_permutevar8x32_ps(vec_load(in->scale), (__m256i)groups);
            out->sums[i] = vec_load(in->half_sum + i * LANES) * factor;
        }
    }
}

/* How many of the instruction's results can be added in 16 bits: 1, 2 or 4. */
ALWAYS_INLINE int span_of(moe_type type)
{
    const moe_coding coding = moe_coding_of(type);
    const int largest = has_signs(type) ? -coding.least : coding.most - coding.least;
    return largest <= 32 ? 4 : largest <= 64 ? 2 : 1;
}

ALWAYS_INLINE __m256i widen(__m256i words)
{
    return _mm256_madd_epi16(words, _mm256_set1_epi16(1));
}

/* Two lanes for each 16 products, which are still 16 bits wide where the span is 4. */
ALWAYS_INLINE __m256i multiply_pair(moe_type type, const coded_pair *weights, const __m256i *inputs)
{
    __m256i products[2];
    unrolled_for (int i = 0; i < 2; i++)
        products[i] = _mm256_maddubs_epi16(
            weights->sizes[i],
            has_signs(type) ? _mm256_sign_epi8(inputs[i], weights->signs[i]) : inputs[i]);
    if (span_of(type) == 1)
        return _mm256_add_epi32(widen(products[0]), widen(products[1]));
    const __m256i both = _mm256_add_epi16(products[0], products[1]);
    return span_of(type) == 2 ? widen(both) : both;
}

/* Within each 128 bits, the sums of a's neighbouring lanes and then of b's. */
ALWAYS_INLINE __m256i add_neighbours(__m256i a, __m256i b, bool narrow)
{
    const __m256i even = (__m256i)_mm256_shuffle_ps((vec)a, (vec)b, 0x88);
    const __m256i odd = (__m256i)_mm256_shuffle_ps((vec)a, (vec)b, 0xdd);
    return narrow ? widen(_mm256_add_epi16(even, odd)) : _mm256_add_epi32(even, odd);
}

ALWAYS_INLINE vec add_parts(moe_type type, vec total, __m256i parts, const coded_factors *factors,
                            const dealt_chunk *in, int i)
{
    const vec products = _mm256_cvtepi32_ps(parts);
    if (moe_coding_of(type).has_mins)
        total = vec_fnma(factors->mins[i], in->sums[i], total);
    const bool lifted = !has_signs(type) && moe_coding_of(type).least;
    vec scaled = products * in->scales[i];
    if (lifted)
        scaled = vec_fma(products, in->scales[i], in->sums[i]);
    return vec_fma(scaled, factors->scales[i], total);
}

/* `in` has the tokens' chunks, `gap` apart. */
ALWAYS_INLINE void add_chunk(moe_type type, int tokens, vec *totals, coded_chunk chunk,
                             const chunk_notes *notes, const dealt_chunk *in, int gap)
{
    __m256i halves[MOE_DOT_TOKENS][2];
    unrolled_for (int pair = 0; pair < 4; pair++) {
        const coded_pair weights = read_pair(type, chunk.data, notes, pair);
        unrolled_for (int t = 0; t < tokens; t++) {
            const __m256i sums = multiply_pair(type, &weights, in[t * gap].values[pair]);
            __m256i *own = &halves[t][pair / 2];
            *own = pair % 2 ? add_neighbours(*own, sums, span_of(type) == 4) : sums;
            /* Keeps the compiler from postponing the sums, which spills their terms. */
            __asm__ volatile("" : "+x"(*own));
        }
    }
    const coded_factors factors = factors_of(type, chunk);
    unrolled_for (int t = 0; t < tokens; t++) {
        if (factor_vecs(type) == 1)
            halves[t][0] =
                _mm256_permute4x64_epi64(add_neighbours(halves[t][0], halves[t][1], false), 0xd8);
        unrolled_for (int i = 0; i < factor_vecs(type); i++)
            totals[t] = add_parts(type, totals[t], halves[t][i], &factors, in + t * gap, i);
    }
}

/* E2M1's scales lie apart from its data, and so need a prefetch of their own. */
ALWAYS_INLINE void prefetch_row(moe_type type, const quad *q, int row, coded_chunk chunk,
                                size_t scales_ahead)
{
    unrolled_for (size_t at = 0; at < coded_bytes(type, MOE_CHUNK); at += 64)
        quad_prefetch_line(q, row, at);
    if (type == MOE_E2M1) // NOLINTNEXTLINE(performance-no-int-to-ptr)
        __builtin_prefetch((const void *)((uintptr_t)chunk.scales + scales_ahead), 0, 3);
}

/* Adds the products of `count` chunks of each row, from `first` on. */
ALWAYS_INLINE void add_slab(moe_type type, int tokens, float *out, const moe_panel *panel,
                            const dealt_chunk *in, int first, int count)
{
    const quad_walk walk = walk_of(panel);
    const size_t scales_ahead = (size_t)2 * walk.lead * walk.quad_gap * panel->matrix->scale_stride;
    for (int index = 0; index < walk.quads; index++) {
        quad q = quad_at(panel, &walk, index, coded_bytes(type, MOE_CHUNK));
        coded_chunk rows[4];
        vec totals[MOE_DOT_TOKENS][4];
        unrolled_for (int row = 0; row < 4; row++) {
            rows[row] = coded_row(type, panel, q.rows[row]);
            unrolled_for (int t = 0; t < tokens; t++)
                totals[t][row] = vec_of(0);
        }
        q.ahead += first * q.ahead_step;

        for (int chunk = 0; chunk < count; chunk++, q.ahead += q.ahead_step) {
            chunk_notes notes[4];
            padded_chunk room;
            unrolled_for (int row = 0; row < 4; row++)
                take_notes(type, &notes[row],
                           rows[row].data + (first + chunk) * coded_bytes(type, MOE_CHUNK));
            separate_for (row, 4, 1) {
                const coded_chunk own =
                    coded_chunk_at(type, rows[row], first + chunk, panel->cols, &room);
                vec sums[MOE_DOT_TOKENS];
                unrolled_for (int t = 0; t < tokens; t++)
                    sums[t] = totals[t][row];
                prefetch_row(type, &q, row, own, scales_ahead);
                add_chunk(type, tokens, sums, own, &notes[row], in + chunk, DEALT_CHUNKS / tokens);
                unrolled_for (int t = 0; t < tokens; t++)
                    totals[t][row] = sums[t];
            }
        }
        unrolled_for (int t = 0; t < tokens; t++) {
            float sums[4], *own = out + t * panel->pitch;
            vec_sum4(sums, totals[t]);
            /* The panel's last row may repeat, and must count once. */
            unrolled_for (int row = 0; row < 4; row++)
                if (index * walk.quad_gap + row * walk.row_gap < panel->rows)
                    own[q.rows[row]] = first ? own[q.rows[row]] + sums[row] : sums[row];
        }
    }
}

ALWAYS_INLINE void dot(moe_type type, int tokens, float *out, const moe_panel *panel,
                       const void *const *inputs, dealt_chunk *dealt)
{
    const int chunks = ceil_div(panel->cols, MOE_CHUNK), most = DEALT_CHUNKS / tokens;
    for (int first = 0; first < chunks; first += most) {
        const int count = imin(most, chunks - first);
        for (int t = 0; t < tokens; t++)
            deal(type, dealt + t * most, (const moe_input_chunk *)inputs[t] + first, count);
        add_slab(type, tokens, out, panel, dealt, first, count);
    }
}

#define DEFINE_DOT(name, ...)                                                                     \
    static void dot_##name(float *out, const moe_panel *panel, const void *const *in, int tokens) \
    {                                                                                             \
        dealt_chunk dealt[DEALT_CHUNKS];                                                          \
        WITH_CONSTANT_TOKENS(dot, MOE_##name, tokens, out, panel, in, dealt);                     \
    }
MOE_EACH_CODED_TYPE(DEFINE_DOT)

void moe_dsp_init_coded_avx2(moe_dsp *dsp)
{
#define ASSIGN_DOT(name, ...) dsp->dot[MOE_##name] = dot_##name;
    MOE_EACH_CODED_TYPE(ASSIGN_DOT)
}
