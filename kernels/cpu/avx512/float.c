/* The float kernels at this vector width. */
#include "kernels/cpu/avx2/sketch.h"
#include "kernels/cpu/avx512/vec.h"

#include "kernels/cpu/vector/float_tmpl.h"

void moe_dsp_init_float_avx512(moe_dsp *dsp)
{
    init_floats(dsp);
}
