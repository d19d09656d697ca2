/* The float kernels at this vector width. */
#include "kernels/cpu/avx2/sketch.h"
#include "kernels/cpu/avx2/vec.h"

#include "kernels/cpu/vector/float_tmpl.h"

void moe_dsp_init_float_avx2(moe_dsp *dsp)
{
    init_floats(dsp);
}
