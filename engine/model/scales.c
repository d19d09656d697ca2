/*
 * The scales that lie beside a quantized matrix. Configs often contradict their tensors, so names,
 * types and shapes decide.
 */
#include <math.h>
#include <stdio.h>
#include <string.h>

#include "engine/model/binder.h"

#define WEIGHT "weight"
#define FP4_GROUP_BITS 4

/* The tensor whose name has `ending` in place of the last `dropped` characters. */
static const moe_tensor *beside(const moe_binder *binder, const char *name, size_t dropped,
                                const char *ending)
{
    char text[sizeof(moe_name) + 16];
    snprintf(text, sizeof(text), "%.*s%s", (int)(strlen(name) - dropped), name, ending);
    return moe_checkpoint_find(binder->checkpoint, text);
}

static const moe_tensor *require(moe_binder *binder, const moe_tensor *found, const char *name,
                                 const char *ending)
{
    if (!found)
        moe_bind_fail(binder, NULL, "tensor %s%s is missing: %s needs its scales", name, ending,
                      name);
    return found;
}

static uint64_t values_in(const moe_tensor *tensor)
{
    uint64_t count = 1;
    for (int i = 0; i < tensor->rank; i++)
        count *= tensor->dims[i];
    return count;
}

static bool is_float(moe_binder *binder, const moe_tensor *tensor)
{
    if (tensor->type > MOE_BF16)
        moe_bind_fail(binder, tensor, "has the unsupported type %s (supported: F32, F16, BF16)",
                      tensor->type_name);
    return !binder->failed;
}

/* One for all matrices, or one for each. */
static void bind_globals(moe_binder *binder, moe_bound_stack *stack, int count,
                         const moe_tensor *tensor, bool divides)
{
    count = tensor && values_in(tensor) > 1 ? count : 1;
    if (!tensor || !is_float(binder, tensor) || !moe_bind_shape(binder, tensor, count, 1, 1))
        return;
    float *scales =
        count > 1 ? moe_bind_allocate(binder, count, sizeof(float)) : &stack->first.scale;
    if (!scales)
        return;
    moe_decode_row(tensor->type, scales, tensor->data, count);
    for (int i = 0; i < count; i++) {
        scales[i] = divides ? 1 / scales[i] : scales[i];
        if (!isfinite(scales[i]))
            moe_bind_fail(binder, tensor, "gives a scale that is not finite");
    }
    stack->scales = count > 1 ? scales : NULL;
}

static int blocks_in(int size, int bits)
{
    return ((size - 1) >> bits) + 1;
}

static void bind_plane(moe_binder *binder, moe_matrix *matrix, int count, const moe_tensor *tensor,
                       int row_bits, int col_bits)
{
    const int cols = blocks_in(matrix->cols, col_bits);
    if (!moe_bind_shape(binder, tensor, cols, blocks_in(matrix->rows, row_bits), count))
        return;
    matrix->scales = tensor->data;
    matrix->scale_stride = moe_row_bytes(tensor->type, cols);
    matrix->scale_type = tensor->type;
    matrix->scale_row_bits = row_bits;
    matrix->scale_col_bits = col_bits;
}

/* ModelOpt multiplies by its second scale, and compressed-tensors divides by its own. */
static void bind_fp4(moe_binder *binder, moe_bound_stack *stack, int count, const char *name)
{
    const moe_tensor *plane = require(binder, beside(binder, name, 0, "_scale"), name, "_scale");
    if (plane && plane->type != MOE_E4M3)
        moe_bind_fail(binder, plane,
                      "has the type %s, but NVFP4's scales are F8_E4M3; other 4-bit forms are not "
                      "supported",
                      plane->type_name);
    if (!plane || binder->failed)
        return;
    bind_plane(binder, &stack->first, count, plane, 0, FP4_GROUP_BITS);
    const moe_tensor *divisor = beside(binder, name, 0, "_global_scale");
    const moe_tensor *global = divisor ? divisor : beside(binder, name, 0, "_scale_2");
    bind_globals(binder, stack, count, require(binder, global, name, "_scale_2"), divisor);
}

/* The power of two that cuts a size into so many blocks. Where none does, Qwen's. */
static int bits_for(int size, uint64_t blocks, int least, int most)
{
    for (int bits = most; bits >= least; bits--)
        if ((uint64_t)blocks_in(size, bits) == blocks)
            return bits;
    return MOE_MOST_SCALE_ROW_BITS;
}

/* Despite its name, Qwen's weight_scale_inv multiplies too. */
static void bind_fp8(moe_binder *binder, moe_bound_stack *stack, int count, const char *name)
{
    const moe_tensor *scales = beside(binder, name, 0, "_scale_inv");
    if (!scales)
        scales = require(binder, beside(binder, name, 0, "_scale"), name, "_scale");
    if (!scales || !is_float(binder, scales))
        return;
    const uint64_t each = values_in(scales) / count;
    if (each <= 1) {
        bind_globals(binder, stack, count, scales, false);
        return;
    }
    moe_matrix *matrix = &stack->first;
    const uint64_t across = scales->rank > 1 + (count > 1) ? scales->dims[0] : 1;
    bind_plane(binder, matrix, count, scales,
               bits_for(matrix->rows, each / across, 0, MOE_MOST_SCALE_ROW_BITS),
               bits_for(matrix->cols, across, MOE_LEAST_SCALE_COL_BITS, MOE_WHOLE_ROW_BITS));
}

void moe_bind_scales(moe_binder *binder, moe_bound_stack *stack, int count, const char *name)
{
    if (stack->first.type == MOE_E2M1)
        bind_fp4(binder, stack, count, name);
    else if (stack->first.type == MOE_E4M3)
        bind_fp8(binder, stack, count, name);
    else if (!moe_in_folder(binder) && moe_ends_with(name, WEIGHT))
        bind_globals(binder, stack, count, beside(binder, name, strlen(WEIGHT), "scale"), false);
}
