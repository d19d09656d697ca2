/* avx2/unpack.h for 64 weights at a time. Signed weights are lifted by 128, as VNNI needs. */
#ifndef MOE_KERNELS_CPU_AVX512_UNPACK_H
#define MOE_KERNELS_CPU_AVX512_UNPACK_H

#include "kernels/cpu/avx2/unpack.h"

/* Eight words of `low`, then eight of `high`. */
ALWAYS_INLINE __m512i halves_of(int low, int high)
{
    return _mm512_setr_epi32(low, low, low, low, low, low, low, low, high, high, high, high, high,
                             high, high, high);
}

/* Rotates 32-bit words to the right, modulo 32, by another count in each half. */
ALWAYS_INLINE __m512i rotate_halves(__m512i words, int low, int high)
{
    return _mm512_rorv_epi32(words, halves_of(low, high));
}

ALWAYS_INLINE __m512i load_twice(const void *in)
{
    return _mm512_broadcast_i64x4(load32(in));
}

/* The low nibble of each byte of `low`, under the bits of `high` that `mask` names. */
ALWAYS_INLINE __m512i join_bits(__m512i low, __m512i high, char mask)
{
    return (low & _mm512_set1_epi8(15)) | (high & _mm512_set1_epi8(mask));
}

/* Groups 2 * pair and the next. Where a chunk has fewer `groups`, its last is repeated. */
ALWAYS_INLINE __m512i pair_values(moe_type type, const void *chunk, int pair, int groups)
{
    const moe_block_q4_k *q4_k = chunk;
    const moe_block_q5_k *q5_k = chunk;
    const moe_block_q6_k *q6_k = chunk;

    switch (type) {
    case MOE_Q4_K:
        return rotate_halves(load_twice(q4_k->q + pair * 32), 0, 4) & _mm512_set1_epi8(15);
    case MOE_Q5_K:
        return join_bits(rotate_halves(load_twice(q5_k->q + pair * 32), 0, 4),
                         rotate_halves(load_twice(q5_k->high), 2 * pair + 28, 2 * pair + 29), 0x10);
    case MOE_Q6_K: {
        const __m512i low = _mm512_loadu_si512(q6_k->low + pair / 2 * 64);
        const int shift = pair % 2 * 4;
        return join_bits(
            shift ? _mm512_srli_epi16(low, 4) : low,
            rotate_halves(load_twice(q6_k->high + pair / 2 * 32), shift + 28, shift + 30), 0x30);
    }
    default: {
        const __m256i first = group_values(type, chunk, imin(2 * pair, groups - 1));
        const __m256i second = group_values(type, chunk, imin(2 * pair + 1, groups - 1));
        return _mm512_inserti64x4(_mm512_castsi256_si512(first), second, 1) ^
               _mm512_set1_epi8(-128);
    }
    }
}

#endif
