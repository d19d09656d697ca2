/* How kernels read an E4M3 matrix's plane of scales. types.h describes it. */
#ifndef MOE_KERNELS_PLANE_H
#define MOE_KERNELS_PLANE_H

#include "kernels/portable.h"
#include "kernels/types.h"

/* A weight's scale, or 1 where the matrix has no plane. */
MOE_PORTABLE float moe_plane_scale(const moe_matrix *matrix, size_t row, int col)
{
    if (!matrix->scales)
        return 1;
    const uint8_t *scales = moe_scales_of_row(matrix, row);
    const int index = col >> matrix->scale_col_bits;
    if (matrix->scale_type == MOE_F32)
        return moe_float_value(moe_read32(scales + 4 * index));
    const uint32_t bits = moe_read16(scales + 2 * index);
    return matrix->scale_type == MOE_BF16 ? moe_float_value(bits << 16) : moe_half_value(bits);
}

#endif
