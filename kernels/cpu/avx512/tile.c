/* The tile product with AVX-512. */
#include "kernels/cpu/avx512/unpack.h"
#include "kernels/cpu/avx512/vnni.h"

#include "kernels/cpu/avxvnni/tile_tmpl.h"

ALWAYS_INLINE void unpack_values(moe_type type, float *words, const uint8_t *data, int groups)
{
    unrolled_for (int pair = 0; pair < 4; pair++)
        _mm512_store_si512(words + pair * LANES, pair_values(type, data, pair, groups));
}

void moe_dsp_init_tile_avx512(moe_dsp *dsp)
{
    init_tiles(dsp);
}
