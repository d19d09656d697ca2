/* The tile product with AVX-VNNI. */
#include "kernels/cpu/avx2/unpack.h"
#include "kernels/cpu/avxvnni/vnni.h"

#include "kernels/cpu/avxvnni/tile_tmpl.h"

ALWAYS_INLINE void unpack_values(moe_type type, float *words, const uint8_t *data, int groups)
{
    const __m256i lift = _mm256_set1_epi8(kind_of(type) == KIND_SIGNED ? -128 : 0);
    unrolled_for (int group = 0; group < 8; group++)
        _mm256_store_si256((__m256i *)words + group,
                           group_values(type, data, imin(group, groups - 1)) ^ lift);
}

void moe_dsp_init_tile_avxvnni(moe_dsp *dsp)
{
    init_tiles(dsp);
}
