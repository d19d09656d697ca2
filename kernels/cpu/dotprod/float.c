/* The float kernels at this vector width. */
#include "kernels/cpu/dotprod/sketch.h"
#include "kernels/cpu/dotprod/vec.h"

#include "kernels/cpu/vector/float_tmpl.h"

void moe_dsp_init_float_dotprod(moe_dsp *dsp)
{
    init_floats(dsp);
}
