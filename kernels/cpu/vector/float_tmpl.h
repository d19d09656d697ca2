/* All the float kernels. An instruction set's vec.h and sketch.h are included first. */
#include "kernels/cpu/vector/attend_tmpl.h"
#include "kernels/cpu/vector/delta_tmpl.h"
#include "kernels/cpu/vector/float_product_tmpl.h"
#include "kernels/cpu/vector/rows_tmpl.h"

static int multiply_reals(int rounds)
{
    vec sums[IDLE_SUMS], factor = vec_of(1);
    KEEP(factor);
    unrolled_for (int i = 0; i < IDLE_SUMS; i++)
        sums[i] = vec_of((float)i);
    for (int round = 0; round < rounds; round++) {
        unrolled_for (int i = 0; i < IDLE_SUMS; i++) {
            sums[i] = vec_fma(factor, factor, sums[i]);
            KEEP(sums[i]);
        }
    }
    return IDLE_SUMS * LANES;
}

static void init_floats(moe_dsp *dsp)
{
    init_rows(dsp);
    init_float_products(dsp);
    dsp->attend = attend;
    dsp->delta_rule = delta_rule;
    dsp->multiply_reals = multiply_reals;
}
