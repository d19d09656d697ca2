/* How AVX2 reads each quantized type, a chunk of 256 weights at a time. */
#ifndef MOE_KERNELS_CPU_AVX2_UNPACK_H
#define MOE_KERNELS_CPU_AVX2_UNPACK_H

#include <immintrin.h>

#include "kernels/cpu/vector/kinds.h"

ALWAYS_INLINE __m256i load32(const void *in)
{
    return _mm256_loadu_si256(in);
}

/* Of each byte, the `count` bits at `from`, moved to `to`. */
ALWAYS_INLINE __m256i field(__m256i bytes, int from, int count, int to)
{
    const __m256i moved = from > to   ? _mm256_srli_epi16(bytes, from - to)
                          : from < to ? _mm256_slli_epi16(bytes, to - from)
                                      : bytes;
    return moved & _mm256_set1_epi8((char)(((1 << count) - 1) << to));
}

/* The q of 32 consecutive weights. */
ALWAYS_INLINE __m256i group_values(moe_type type, const void *chunk, int group)
{
    const moe_block_q8_0 *q8_0 = chunk;
    const moe_block_q4_0 *q4_0 = chunk;
    const moe_block_q4_k *q4_k = chunk;
    const moe_block_q5_k *q5_k = chunk;
    const moe_block_q6_k *q6_k = chunk;

    switch (type) {
    case MOE_Q8_0:
        return load32(q8_0[group].q);
    case MOE_Q4_0: {
        const __m256i twice =
            _mm256_broadcastsi128_si256(_mm_loadu_si128((const void *)q4_0[group].q));
        const __m256i nibbles = _mm256_srlv_epi64(twice, _mm256_setr_epi64x(0, 0, 4, 4));
        return _mm256_sub_epi8(field(nibbles, 0, 4, 0), _mm256_set1_epi8(8));
    }
    case MOE_Q4_K:
        return field(load32(q4_k->q + group / 2 * 32), group % 2 * 4, 4, 0);
    case MOE_Q5_K:
        return field(load32(q5_k->q + group / 2 * 32), group % 2 * 4, 4, 0) |
               field(load32(q5_k->high), group, 1, 4);
    default:
        return field(load32(q6_k->low + group / 4 * 64 + group % 2 * 32), group / 2 % 2 * 4, 4, 0) |
               field(load32(q6_k->high + group / 4 * 32), group % 4 * 2, 2, 4);
    }
}

/*
 * KIND_SIGNED: all eight scales, zero past `groups`. A load that starts two bytes further before
 * each successive block finds that block's scale in a lane of its own.
 */
ALWAYS_INLINE __m256 signed_scales(moe_type type, const uint8_t *chunk, int groups)
{
    __m128i halves = _mm_setzero_si128();
    unrolled_for (int group = 0; group < 8; group++) {
        const __m128i lane =
            _mm_cmpeq_epi16(_mm_setr_epi16(0, 1, 2, 3, 4, 5, 6, 7), _mm_set1_epi16((short)group));
        if (group < groups)
            halves |=
                lane & _mm_loadu_si128((const void *)(chunk + group * (chunk_bytes(type) / 8 - 2)));
    }
    return _mm256_cvtph_ps(halves);
}

/* The other kinds scale a group by a small integer times a float that the chunk shares. */
typedef struct chunk_scales {
    __m128i steps; /* eight scales and then eight offsets, or sixteen scales */
    __m256 scale, offset;
} chunk_scales;

ALWAYS_INLINE __m256 spread_half(moe_half half)
{
    return _mm256_cvtph_ps(_mm_set1_epi16((short)moe_half_bits(half)));
}

ALWAYS_INLINE chunk_scales scales_of(moe_type type, const void *chunk)
{
    if (type == MOE_Q6_K) {
        const moe_block_q6_k *block = chunk;
        const __m256 scale = spread_half(block->scale);
        return (chunk_scales){_mm_loadu_si128((const void *)block->s), scale, scale};
    }
    /* moe_k_unpack() on all four words at once; the header's first word is the two floats. */
    const moe_k_header *header = chunk;
    const __m128i words = _mm_loadu_si128(chunk);
    const __m128i low = _mm_srlv_epi32(_mm_shuffle_epi32(words, 0xed), _mm_setr_epi32(0, 0, 0, 4)) &
                        _mm_setr_epi32(0x3f3f3f3f, 0x0f0f0f0f, 0x3f3f3f3f, 0x0f0f0f0f);
    const __m128i high = _mm_srli_epi32(_mm_shuffle_epi32(words, 0xa5), 2) &
                         _mm_setr_epi32(0, 0x30303030, 0, 0x30303030);
    return (chunk_scales){low | high, spread_half(header->scale), spread_half(header->min)};
}

/* The first or the last eight steps, as floats. */
ALWAYS_INLINE __m256 step_floats(__m128i steps, int half)
{
    return _mm256_cvtepi32_ps(_mm256_cvtepi8_epi32(half ? _mm_srli_si128(steps, 8) : steps));
}

/* Eight scales and eight offsets, or for KIND_HALVES sixteen scales. */
ALWAYS_INLINE void float_scales(moe_type type, float *out, const uint8_t *data, int groups)
{
    if (kind_of(type) == KIND_SIGNED) {
        _mm256_store_ps(out, signed_scales(type, data, groups));
        _mm256_store_ps(out + 8, _mm256_setzero_ps());
    } else {
        const chunk_scales scales = scales_of(type, data);
        _mm256_store_ps(out, step_floats(scales.steps, 0) * scales.scale);
        _mm256_store_ps(out + 8, step_floats(scales.steps, 1) * scales.offset);
    }
}

#endif
