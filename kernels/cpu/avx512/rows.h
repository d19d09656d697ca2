/* avxvnni/rows.h for four rows. */
#ifndef MOE_KERNELS_CPU_AVX512_ROWS_H
#define MOE_KERNELS_CPU_AVX512_ROWS_H

#include "kernels/cpu/avx512/vec.h"

typedef __m512i bvec;
#define WIDE(name) _mm512_##name

ALWAYS_INLINE bvec load_for_all(const void *in)
{
    return _mm512_broadcast_i32x4(_mm_loadu_si128(in));
}

ALWAYS_INLINE bvec load_rows(const uint8_t *const *rows, size_t at)
{
    bvec x = _mm512_castsi128_si512(_mm_loadu_si128((const void *)(rows[0] + at)));
    x = _mm512_inserti32x4(x, _mm_loadu_si128((const void *)(rows[1] + at)), 1);
    x = _mm512_inserti32x4(x, _mm_loadu_si128((const void *)(rows[2] + at)), 2);
    return _mm512_inserti32x4(x, _mm_loadu_si128((const void *)(rows[3] + at)), 3);
}

ALWAYS_INLINE void load_row_pairs(bvec *out, const uint8_t *const *rows, size_t at)
{
    bvec twos[2];
    unrolled_for (int i = 0; i < 2; i++)
        twos[i] = _mm512_inserti64x4(
            _mm512_castsi256_si512(_mm256_loadu_si256((const void *)(rows[2 * i] + at))),
            _mm256_loadu_si256((const void *)(rows[2 * i + 1] + at)), 1);
    out[0] = _mm512_shuffle_i32x4(twos[0], twos[1], 0x88);
    out[1] = _mm512_shuffle_i32x4(twos[0], twos[1], 0xdd);
}

ALWAYS_INLINE vec first_halves(bvec x)
{
    const bvec evens = _mm512_permutexvar_epi64(_mm512_setr_epi64(0, 2, 4, 6, 0, 0, 0, 0), x);
    return _mm512_cvtph_ps(_mm512_castsi512_si256(evens));
}

#endif
