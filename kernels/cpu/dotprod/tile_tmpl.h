/* What the two tile products for Arm share: sixteen rows by four tokens, of signed weights. */
#include "kernels/cpu/dotprod/unpack.h"

#define TILE_ROWS 16
#define TILE_TOKENS 4
#include "kernels/cpu/vector/parts_tmpl.h"

ALWAYS_INLINE weight_kind coded_kind(moe_coding coding, int *lift)
{
    *lift = 0;
    if (coding.has_mins)
        return coding.part == 32 ? KIND_WHOLE : KIND_FINE;
    return coding.part == 32 ? KIND_SIGNED : KIND_HALVES;
}

ALWAYS_INLINE void unpack_values(moe_type type, float *words, const uint8_t *data, int groups)
{
    const int8x16_t centre = vdupq_n_s8(kind_of(type) == KIND_HALVES ? 32 : 0);
    unrolled_for (int i = 0; i < 16; i++) {
        const int8x16_t q = half_values(type, data, imin(i / 2, groups - 1), i % 2);
        vec_store(words + 4 * i, vreinterpretq_f32_s8(q - centre));
    }
}
