/* The float kernels at this vector width. */
#include "kernels/cpu/avx512/vec.h"

#include "kernels/cpu/vector/attend_tmpl.h"
#include "kernels/cpu/vector/delta_tmpl.h"
#include "kernels/cpu/vector/float_product_tmpl.h"
#include "kernels/cpu/vector/rows_tmpl.h"

void moe_dsp_init_float_avx512(moe_dsp *dsp)
{
    init_rows(dsp);
    init_float_products(dsp);
    dsp->attend = attend;
    dsp->delta_rule = delta_rule;
}
