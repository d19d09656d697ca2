/* avx2/stepped_tmpl.h with VNNI, at either width. */
#define STEP_PICKS(group) WIDE(set1_epi32)((int)(0x80808000 + (group)))
#include "kernels/cpu/avx2/stepped_tmpl.h"

/* A lane's eight products fit its low 16 bits, and only those meet a step. */
ALWAYS_INLINE bvec add_group(bvec total, const bvec *weights, const int8_t *inputs, bvec step)
{
    ivec sum = ivec_of(0);
    unrolled_for (int i = 0; i < 2; i++)
        sum = add_products(sum, (ivec)weights[i], (ivec)load_for_all(inputs + 16 * i));
    return add_word_products(total, (bvec)sum, step);
}
