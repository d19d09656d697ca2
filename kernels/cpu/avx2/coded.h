/*
 * How AVX2 reads each coded type; kernels/coded.h has their layouts.
 *
 * A chunk is read as four pairs of groups: 0 and 2, 1 and 3, 4 and 6, 5 and 7. A pair is two
 * vectors, with a group in each 128 bits. The first vector has the first eight values of each 16,
 * and the second the rest, so a lane's products share a scale. Two orders that do as much are
 * cheaper for some types: for E2M1 the even and the odd values, and see comes_in_halves().
 */
#ifndef MOE_KERNELS_CPU_AVX2_CODED_H
#define MOE_KERNELS_CPU_AVX2_CODED_H

#include "kernels/coded.h"
#include "kernels/cpu/avx2/unpack.h"
#include "kernels/cpu/avx2/vec.h"
#include "kernels/cpu/vector/coded.h"

/* Integers are their sizes with the signs of `signs`; or without those, sizes + coding.least. */
typedef struct coded_pair {
    __m256i sizes[2], signs[2];
} coded_pair;

ALWAYS_INLINE bool has_signs(moe_type type)
{
    return type >= MOE_IQ2_XXS && type <= MOE_IQ4_XS;
}

/* Whether the vectors have the first 16 values of a group and the last, as its nibbles do. */
ALWAYS_INLINE bool comes_in_halves(moe_type type)
{
    return moe_coding_of(type).block_values == 32 ? type != MOE_E2M1 : type == MOE_IQ4_XS;
}

ALWAYS_INLINE int first_group(int pair)
{
    return pair / 2 * 4 + pair % 2;
}

ALWAYS_INLINE __m128i load16(const void *in)
{
    return _mm_loadu_si128(in);
}

ALWAYS_INLINE __m256i twice(__m128i x)
{
    return _mm256_broadcastsi128_si256(x);
}

/* Sixteen bytes of each of a pair's groups, which are `step` apart. */
ALWAYS_INLINE __m256i load_groups(const uint8_t *first, size_t step)
{
    return _mm256_loadu2_m128i((const void *)(first + 2 * step), (const void *)first);
}

/* From the first 16 values of each group and the last, to a pair's order, or back. */
ALWAYS_INLINE void deal_eights(moe_type type, __m256i *out, const __m256i *in)
{
    out[0] = in[0];
    out[1] = in[1];
    if (comes_in_halves(type))
        return;
    out[0] = _mm256_unpacklo_epi64(in[0], in[1]);
    out[1] = _mm256_unpackhi_epi64(in[0], in[1]);
}

/* Each of four bytes, eight times. */
ALWAYS_INLINE __m256i spread_bytes(__m256i bytes, int a, int b, int c, int d)
{
    const long long each = 0x0101010101010101;
    return _mm256_shuffle_epi8(bytes, _mm256_setr_epi64x(a * each, b * each, c * each, d * each));
}

ALWAYS_INLINE __m256i own_bits(__m256i spread)
{
    return spread & _mm256_set1_epi64x((long long)0x8040201008040201);
}

/* Types with a code book */

/* What is cheaper to work out for a whole chunk. */
typedef struct chunk_notes {
    alignas(32) uint16_t indices[64];
    uint8_t marks[32]; /* for each eight values: their signs, or what IQ1 adds to them */
} chunk_notes;

/* Indices from their low and high bytes. Their order is that of noted_index(). */
ALWAYS_INLINE void note_indices(uint16_t *indices, __m256i low, __m256i high)
{
    _mm256_store_si256((__m256i *)indices, _mm256_unpacklo_epi8(low, high));
    _mm256_store_si256((__m256i *)indices + 1, _mm256_unpackhi_epi8(low, high));
}

ALWAYS_INLINE const uint16_t *noted_index(const chunk_notes *notes, int i)
{
    return &notes->indices[(i & ~24) | (i & 8) << 1 | (i & 16) >> 1];
}

/* Four fields of each word, `bits` apart, as its bytes. */
ALWAYS_INLINE __m256i fields_to_bytes(__m256i words, int bits, int mask)
{
    __m256i bytes = words & _mm256_set1_epi32(mask);
    unrolled_for (int i = 1; i < 4; i++)
        bytes |= _mm256_slli_epi32(words, i * (8 - bits)) & _mm256_set1_epi32(mask << 8 * i);
    return bytes;
}

ALWAYS_INLINE __m256i with_parity(__m256i sevens)
{
    const __m256i odd = twice(
        _mm_setr_epi8(0, -128, -128, 0, -128, 0, 0, -128, -128, 0, 0, -128, 0, -128, -128, 0));
    const __m256i folded = field(sevens ^ _mm256_srli_epi16(sevens, 4), 0, 4, 0);
    return sevens | _mm256_shuffle_epi8(odd, folded);
}

/* For each group of IQ2_XXS and IQ3_XXS, its signs and its step. */
ALWAYS_INLINE __m256i signs_and_steps(moe_type type, const uint8_t *data)
{
    if (type == MOE_IQ3_XXS)
        return load32(data + 66);
    const vec odd = _mm256_shuffle_ps((vec)load32(data + 2), (vec)load32(data + 34), 0xdd);
    return _mm256_permute4x64_epi64((__m256i)odd, 0xd8);
}

/* Sixteen bytes' nibbles, in order. */
ALWAYS_INLINE __m256i nibbles_to_bytes(__m128i bytes)
{
    const __m256i words = _mm256_cvtepu8_epi16(bytes);
    return field(words | _mm256_slli_epi16(words, 4), 0, 4, 0);
}

ALWAYS_INLINE void take_notes(moe_type type, chunk_notes *notes, const uint8_t *data)
{
    __m256i *marks = (__m256i *)notes->marks, rest;
    switch (type) {
    case MOE_IQ1_S:
        rest = _mm256_cvtepi16_epi32(load16(data + 34));
        note_indices(notes->indices, load32(data + 2), fields_to_bytes(rest, 3, 7));
        *marks = ~_mm256_srai_epi32(rest, 31) & _mm256_set1_epi8(2);
        break;
    case MOE_IQ1_M:
        rest = nibbles_to_bytes(load16(data + 32));
        note_indices(notes->indices, load32(data), field(rest, 0, 3, 0));
        *marks = field(~rest, 3, 1, 1);
        break;
    case MOE_IQ2_XS:
        rest = _mm256_packus_epi16(_mm256_srli_epi16(load32(data + 2), 9),
                                   _mm256_srli_epi16(load32(data + 34), 9));
        *marks = with_parity(_mm256_permute4x64_epi64(rest, 0xd8));
        break;
    case MOE_IQ2_S:
        rest = _mm256_cvtepu8_epi32(_mm_loadu_si64(data + 66));
        rest |= _mm256_slli_epi32(rest, 12);
        note_indices(notes->indices, load32(data + 2),
                     field(rest | _mm256_slli_epi32(rest, 6), 0, 2, 0));
        break;
    case MOE_IQ2_XXS:
    case MOE_IQ3_XXS:
        *marks = with_parity(fields_to_bytes(signs_and_steps(type, data), 7, 127));
        break;
    case MOE_IQ3_S:
        unrolled_for (int i = 0; i < 2; i++) {
            rest = _mm256_set1_epi32((int)moe_read32(data + 66 + 4 * i));
            note_indices(
                notes->indices + 32 * i, load32(data + 2 + 32 * i),
                _mm256_min_epu8(own_bits(spread_bytes(rest, 0, 1, 2, 3)), _mm256_set1_epi8(1)));
        }
        break;
    default:
        return;
    }
    /* Loading them again is cheaper than taking them out of their vectors. */
    __asm__("" : "+m"(*notes));
}

/* The entry of the eight values from 8 * eight on. */
ALWAYS_INLINE const uint64_t *entry_of(moe_type type, const uint8_t *data, const chunk_notes *notes,
                                       int eight)
{
    switch (type) {
    case MOE_IQ2_XXS:
        return moe_book_iq2_xxs + data[2 + eight / 4 * 8 + eight % 4];
    case MOE_IQ2_XS:
        return moe_book_iq2_xs + (moe_read16(data + 2 + 2 * eight) & 511);
    default:
        return (type == MOE_IQ2_S ? moe_book_iq2_s : moe_book_iq1) + *noted_index(notes, eight);
    }
}

/* IQ3 has two. Loads are what limits it, so both indices come in one. */
ALWAYS_INLINE void entries_of(moe_type type, int *out, const uint8_t *data,
                              const chunk_notes *notes, int eight)
{
    const bool noted = type == MOE_IQ3_S;
    const uint32_t *book = noted ? moe_book_iq3_s : moe_book_iq3_xxs;
    uint32_t both = noted ? moe_read32((const uint8_t *)noted_index(notes, 2 * eight))
                          : moe_read16(data + 2 + 2 * eight);
    __asm__("" : "+r"(both));
    out[0] = (int)book[noted ? both & 0xffff : both & 0xff];
    out[1] = (int)book[both >> (noted ? 16 : 8)];
}

/* Those eight values, and the eight that start 16 later. */
ALWAYS_INLINE __m128i look_up_eights(moe_type type, const uint8_t *data, const chunk_notes *notes,
                                     int eight)
{
    if (type != MOE_IQ3_XXS && type != MOE_IQ3_S)
        return _mm_insert_epi64(_mm_loadu_si64(entry_of(type, data, notes, eight)),
                                (long long)*entry_of(type, data, notes, eight + 2), 1);
    int fours[4];
    entries_of(type, fours, data, notes, eight);
    entries_of(type, fours + 2, data, notes, eight + 2);
    __m128i all = _mm_insert_epi32(_mm_cvtsi32_si128(fours[0]), fours[1], 1);
    __asm__("" : "+x"(all)); /* or the compiler builds two halves, and joins them */
    return _mm_insert_epi32(_mm_insert_epi32(all, fours[2], 2), fours[3], 3);
}

ALWAYS_INLINE coded_pair look_up_pair(moe_type type, const uint8_t *data, const chunk_notes *notes,
                                      int pair)
{
    const uint8_t *all = type == MOE_IQ2_S   ? data + 34
                         : type == MOE_IQ3_S ? data + 74
                                             : notes->marks;
    const __m256i marks = twice(load16(all + pair / 2 * 16));
    coded_pair out;
    unrolled_for (int i = 0; i < 2; i++) {
        const int eight = 4 * first_group(pair) + i, at = eight % 16;
        const __m256i own = spread_bytes(marks, at, at + 2, at + 8, at + 10);
        out.sizes[i] = _mm256_set_m128i(look_up_eights(type, data, notes, eight + 8),
                                        look_up_eights(type, data, notes, eight));
        /* Any bit makes 127 negative. */
        out.signs[i] = _mm256_add_epi8(own_bits(own), _mm256_set1_epi8(127));
        if (!has_signs(type))
            out.sizes[i] = _mm256_add_epi8(out.sizes[i], own);
    }
    return out;
}

/* The other types */

/* Bits of 32 bytes, in which each group's lie `count` further up than the last one's. */
ALWAYS_INLINE __m256i stacked_bits(const uint8_t *bytes, int which, int group, int count, int to)
{
    const __m256i first = twice(load16(bytes)), last = twice(load16(bytes + 16));
    const __m256i own =
        which ? _mm256_unpackhi_epi64(first, last) : _mm256_unpacklo_epi64(first, last);
    const int further = 2 * count;
    const __m256i aligned = _mm256_srlv_epi64(own, _mm256_setr_epi64x(0, 0, further, further));
    return field(aligned, group * count, count, to);
}

/* Most blocks end with their 16 bytes. */
ALWAYS_INLINE void split_nibbles(moe_type type, __m256i *out, const uint8_t *data, int group)
{
    const size_t step = coded_bytes(type, MOE_CHUNK) / 8;
    const __m256i bytes = type == MOE_NVFP4
                              ? load_groups(data + group / 2 * 36 + 4 + group % 2 * 16, step)
                          : type == MOE_IQ4_XS ? load_groups(data + 8 + 16 * group, 16)
                                               : load_groups(data + (group + 1) * step - 16, step);
    out[0] = field(bytes, 0, 4, 0);
    out[1] = field(bytes, 4, 4, 0);
}

ALWAYS_INLINE __m256i fifth_bits(moe_type type, const uint8_t *data, int group, int which)
{
    const size_t step = moe_coding_of(type).block_bytes;
    const __m256i bytes = load_groups(data + (group + 1) * step - 20, step);
    const __m256i bits =
        own_bits(spread_bytes(bytes, 2 * which, 2 * which + 1, 2 * which, 2 * which + 1));
    return field(_mm256_add_epi8(bits, _mm256_set1_epi8(127)), 7, 1, 4);
}

ALWAYS_INLINE coded_pair read_pair(moe_type type, const uint8_t *data, const chunk_notes *notes,
                                   int pair)
{
    if (type >= MOE_IQ1_S && type <= MOE_IQ3_S)
        return look_up_pair(type, data, notes, pair);

    const int group = first_group(pair);
    const __m256i iq4 = twice((__m128i)(__v4su){MOE_IQ4_LEVELS});
    const __m256i fp4 =
        _mm256_add_epi8(twice((__m128i)(__v4su){MOE_FP4_LEVELS}), _mm256_set1_epi8(12));
    coded_pair out = {0};
    if (type != MOE_Q2_K && type != MOE_Q3_K)
        split_nibbles(type, out.sizes, data, group);
    unrolled_for (int i = 0; i < 2; i++) {
        if (type == MOE_Q2_K) {
            out.sizes[i] = stacked_bits(data + 16 + group / 4 * 32, i, group % 4, 2, 0);
        } else if (type == MOE_Q3_K) {
            out.sizes[i] = stacked_bits(data + 32 + group / 4 * 32, i, group % 4, 2, 0) |
                           stacked_bits(data, i, group, 1, 2);
        } else if (type == MOE_Q5_0 || type == MOE_Q5_1) {
            out.sizes[i] |= fifth_bits(type, data, group, i);
        } else if (has_signs(type)) {
            out.signs[i] = _mm256_shuffle_epi8(iq4, out.sizes[i]);
            out.sizes[i] = _mm256_abs_epi8(out.signs[i]);
        } else if (type != MOE_Q4_1) {
            out.sizes[i] = _mm256_shuffle_epi8(fp4, out.sizes[i]);
        }
    }
    return out;
}

/* Scales */

/* For each part. Types with eight have only the first vectors. */
typedef struct coded_factors {
    vec scales[2], mins[2];
} coded_factors;

ALWAYS_INLINE vec spread_half_at(const uint8_t *at)
{
    return spread_half(*(const moe_half *)at);
}

/* The first four bytes of each of eight blocks. Each load puts its own in the right lane. */
ALWAYS_INLINE __m256i block_heads(moe_type type, const uint8_t *data)
{
    const size_t step = moe_coding_of(type).block_bytes - 4;
    __m256i heads = load32(data);
#define TAKE_HEAD(i) heads = _mm256_blend_epi32(heads, load32(data + (i)*step), 1 << (i))
    TAKE_HEAD(1), TAKE_HEAD(2), TAKE_HEAD(3), TAKE_HEAD(4), TAKE_HEAD(5), TAKE_HEAD(6),
        TAKE_HEAD(7);
    return heads;
}

/* The low or the high half of each word. */
ALWAYS_INLINE vec widen_heads(__m256i heads, int high)
{
    const __m256i halves = _mm256_srli_epi32(heads, 16 * high) & _mm256_set1_epi32(0xffff);
    return _mm256_cvtph_ps(
        _mm_packus_epi32(_mm256_castsi256_si128(halves), _mm256_extracti128_si256(halves, 1)));
}

/* Eight fields of a word, the first at `from`. */
ALWAYS_INLINE ivec fields_of(uint32_t word, int from, int bits)
{
    const ivec shifts = (ivec){0, 1, 2, 3, 4, 5, 6, 7} * bits + from;
    return (ivec)_mm256_srlv_epi32(_mm256_set1_epi32((int)word), (__m256i)shifts) &
           ((1 << bits) - 1);
}

/* (2 * step + 1) * unit */
ALWAYS_INLINE vec odd_multiples(ivec steps, vec unit)
{
    return vec_fma(_mm256_cvtepi32_ps((__m256i)steps), unit + unit, unit);
}

ALWAYS_INLINE void widen_sixteen(vec *out, __m128i steps, vec unit)
{
    unrolled_for (int i = 0; i < 2; i++)
        out[i] = step_floats(steps, i) * unit;
}

ALWAYS_INLINE __m128i q3_k_steps(const uint8_t *data)
{
    const __m128i low =
        _mm_srlv_epi64(_mm_broadcastq_epi64(_mm_loadu_si64(data + 96)), _mm_set_epi64x(4, 0));
    const __m128i high =
        _mm_srlv_epi32(_mm_set1_epi32((int)moe_read32(data + 104)), _mm_setr_epi32(0, 2, 4, 6));
    return _mm_sub_epi8((low & _mm_set1_epi8(15)) | (_mm_slli_epi16(high, 4) & _mm_set1_epi8(48)),
                        _mm_set1_epi8(32));
}

/* Half of sixteen values in E4M3, since the levels are doubled. */
ALWAYS_INLINE void widen_fp4_scales(vec *out, const void *codes)
{
    unrolled_for (int i = 0; i < 2; i++)
        out[i] = vec_load_e4m3((const uint8_t *)codes + 8 * i) * vec_of(128);
}

ALWAYS_INLINE void nvfp4_scales(vec *out, const uint8_t *data)
{
    const __m128i stored = _mm_setr_epi32((int)moe_read32(data), (int)moe_read32(data + 36),
                                          (int)moe_read32(data + 72), (int)moe_read32(data + 108));
    const __m128i codes = stored & ~_mm_cmpeq_epi8(stored, _mm_set1_epi8(127)) & _mm_set1_epi8(127);
    widen_fp4_scales(out, &codes);
}

ALWAYS_INLINE coded_factors factors_of(moe_type type, coded_chunk chunk)
{
    const uint8_t *data = chunk.data;
    coded_factors out = {0};
    vec *scales = out.scales;
    switch (type) {
    case MOE_Q2_K:
        widen_sixteen(scales, load16(data) & _mm_set1_epi8(15), spread_half_at(data + 80));
        widen_sixteen(out.mins, _mm_srli_epi16(load16(data), 4) & _mm_set1_epi8(15),
                      spread_half_at(data + 82));
        break;
    case MOE_Q3_K:
        widen_sixteen(scales, q3_k_steps(data), spread_half_at(data + 108));
        break;
    case MOE_IQ1_S:
        *scales = odd_multiples((ivec)_mm256_cvtepu16_epi32(load16(data + 34)) >> 12 & 7,
                                spread_half_at(data) * vec_of(0.125f));
        break;
    case MOE_IQ1_M:
        unrolled_for (int i = 0; i < 2; i++) {
            const uint32_t words = moe_read32(data + 48 + 4 * i);
            const __m128i unit = _mm_set1_epi16((short)moe_iq1_m_scale(data));
            scales[i] = odd_multiples(fields_of((words & 0xfff) | words >> 16 << 12, 0, 3),
                                      _mm256_cvtph_ps(unit) * vec_of(0.125f));
        }
        break;
    case MOE_IQ2_XXS:
    case MOE_IQ3_XXS:
        *scales =
            odd_multiples((ivec)_mm256_srli_epi32(signs_and_steps(type, data), 28),
                          spread_half_at(data) * vec_of(type == MOE_IQ3_XXS ? 0.25f : 0.125f));
        break;
    case MOE_IQ2_XS:
    case MOE_IQ2_S:
        unrolled_for (int i = 0; i < 2; i++) {
            const uint32_t steps = moe_read32(data + moe_coding_of(type).block_bytes - 8 + 4 * i);
            scales[i] =
                odd_multiples(fields_of(steps, 0, 4), spread_half_at(data) * vec_of(0.125f));
        }
        break;
    case MOE_IQ3_S:
        *scales = odd_multiples(fields_of(moe_read32(data + 106), 0, 4), spread_half_at(data));
        break;
    case MOE_IQ4_XS: {
        const ivec steps =
            fields_of(moe_read32(data + 4), 0, 4) | fields_of(moe_read32(data), 16, 2) << 4;
        *scales = _mm256_cvtepi32_ps((__m256i)(steps - 32)) * spread_half_at(data);
        break;
    }
    case MOE_MXFP4: /* The least exponent gives 0, and not 2^-128. */
        *scales = (vec)(((ivec)block_heads(type, data) & 255) << 23) * vec_of(0.5f);
        break;
    case MOE_NVFP4:
        nvfp4_scales(scales, data);
        break;
    case MOE_E2M1:
        widen_fp4_scales(scales, chunk.scales);
        break;
    default:
        *scales = widen_heads(block_heads(type, data), 0);
        if (moe_coding_of(type).has_mins)
            out.mins[0] = -widen_heads(block_heads(type, data), 1);
    }
    return out;
}

#endif
