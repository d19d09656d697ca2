/* moe_kv_sketch_term() for a whole chunk. */
#ifndef MOE_KERNELS_CPU_AVX2_SKETCH_H
#define MOE_KERNELS_CPU_AVX2_SKETCH_H

#include <immintrin.h>

#include "kernels/cpu/dsp.h"
#include "kernels/cpu/sketch.h"

/* The sign with which each byte counts in each term. */
typedef struct sketch_signs {
    __m256i of_byte[4];
} sketch_signs;

ALWAYS_INLINE sketch_signs sketch_signs_of_rows(void)
{
    const __m256i own_byte =
        _mm256_setr_epi64x(0, 0x0101010101010101, 0x0202020202020202, 0x0303030303030303);
    const __m256i own_bit = _mm256_set1_epi64x((int64_t)0x8040201008040201);
    sketch_signs signs;
    unrolled_for (int byte = 0; byte < 4; byte++) {
        const uint32_t negative = MOE_SKETCH_NEGATIVES(byte);
        const __m256i bits = _mm256_shuffle_epi8(_mm256_set1_epi32((int)negative), own_byte);
        signs.of_byte[byte] = _mm256_cmpeq_epi8(bits & own_bit, own_bit) | _mm256_set1_epi8(1);
    }
    return signs;
}

ALWAYS_INLINE void sketch_terms(int8_t *out, const uint8_t *in, const sketch_signs *signs)
{
    __m256i sum = _mm256_setzero_si256();
    unrolled_for (int byte = 0; byte < 4; byte++) {
        const __m256i part = _mm256_broadcastq_epi64(_mm_loadu_si64(moe_sketch_of_byte[in[byte]]));
        sum = _mm256_add_epi8(sum, _mm256_sign_epi8(part, signs->of_byte[byte]));
    }
    _mm256_store_si256((__m256i *)out, sum);
}

#endif
