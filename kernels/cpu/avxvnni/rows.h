/* Vectors of two rows, with 16 bytes of each. */
#ifndef MOE_KERNELS_CPU_AVXVNNI_ROWS_H
#define MOE_KERNELS_CPU_AVXVNNI_ROWS_H

#include "kernels/cpu/avx2/vec.h"

typedef __m256i bvec;
#define WIDE(name) _mm256_##name

ALWAYS_INLINE bvec load_for_all(const void *in)
{
    return _mm256_broadcastsi128_si256(_mm_loadu_si128(in));
}

ALWAYS_INLINE bvec load_rows(const uint8_t *const *rows, size_t at)
{
    return _mm256_loadu2_m128i((const void *)(rows[1] + at), (const void *)(rows[0] + at));
}

/* Those at `at`, and the 16 after them. */
ALWAYS_INLINE void load_row_pairs(bvec *out, const uint8_t *const *rows, size_t at)
{
    out[0] = load_rows(rows, at);
    out[1] = load_rows(rows, at + 16);
}

/* Each row's first four 16-bit floats, widened. */
ALWAYS_INLINE vec first_halves(bvec x)
{
    return _mm256_cvtph_ps(_mm256_castsi256_si128(_mm256_permute4x64_epi64(x, 0x08)));
}

#endif
