#include "engine/check/matrices.h"

#include <math.h>
#include <string.h>

/*
 * A tolerance is at least three times the RMS of the rounding that a sound kernel may add, relative
 * to its output. Summing in floats adds 1e-6, rounding to F16 2e-4 and to BF16 1.7e-3. Rounding to
 * 8 bits adds 5e-3, and 1e-2 for an MLP's hidden values, which have a long tail; where those are
 * rounded by 256 at a time, as K types allow, 2e-2.
 */
const moe_tolerance moe_tolerances[MOE_WEIGHT_TYPES] = {
    [MOE_F32] = {1e-5, 1e-5, 2e-5},    [MOE_F16] = {1e-5, 1e-3, 2e-3},
    [MOE_BF16] = {1e-5, 6e-3, 1e-2},   [MOE_Q8_0] = {1.5e-3, 2e-2, 4e-2},
    [MOE_Q4_0] = {1.5e-3, 2e-2, 4e-2}, [MOE_Q4_K] = {1.5e-3, 2e-2, 6e-2},
    [MOE_Q5_K] = {1.5e-3, 2e-2, 6e-2}, [MOE_Q6_K] = {1.5e-3, 2e-2, 6e-2},
};

const char *const moe_layout_names[] = {"", "/padded", "/even", "/odd"};
const char *const moe_input_names[] = {"", "/rounded", "/extreme"};

moe_matrix moe_matrix_at(const moe_stack *matrices, int index)
{
    moe_matrix matrix = matrices->first;
    matrix.data += index * matrices->step;
    if (matrix.scale != 1 && index % 2)
        matrix.scale *= 1.5f;
    return matrix;
}

static size_t misalignment(moe_type type, moe_layout layout)
{
    return (size_t[]){0, 48, type == MOE_F32 ? 4 : 2, 3}[layout];
}

/* Inputs of size 1 give outputs of size 1. What lies between rows is NaN. */
moe_stack moe_seeded_stack(moe_trial *trial, moe_type type, int rows, int cols, moe_layout layout,
                           int count)
{
    const size_t skew = misalignment(type, layout), row_bytes = moe_row_bytes(type, cols);
    const size_t stride = row_bytes + skew, step = rows * stride;
    const int distinct = trial->timed ? 1 : count;
    const float scale = layout == MOE_LAID_PACKED ? 1 : 0.75f;

    uint8_t *host = moe_trial_host(trial, distinct * step);
    for (size_t row = 0; row < (size_t)distinct * rows; row++) {
        memset(host + row * stride, 0xff, skew);
        moe_seeded_row(&trial->seed, type, host + row * stride + skew, cols,
                       1 / sqrtf((float)cols));
    }
    const uint8_t *data = moe_trial_repeated(trial, host, distinct * step, step, count / distinct);
    return (moe_stack){{type, rows, cols, data + skew, stride, .scale = scale}, step};
}

/*
 * For K types the CPU rounds inputs by 256 at a time, and would add more error than the GPU that it
 * judges. So where inputs are not exact, it is given the same weights as floats.
 */
moe_stack moe_for_inexact_inputs(moe_trial *trial, moe_stack matrices, int count)
{
    const moe_matrix *from = &matrices.first;
    if (trial->library || moe_types[from->type].block_values <= 32)
        return matrices;
    const size_t rows = (size_t)count * from->rows, stride = from->cols * sizeof(float);
    float *floats = moe_trial_host(trial, rows * stride);
    for (size_t row = 0; row < rows; row++)
        moe_decode_row(from->type, floats + row * from->cols, from->data + row * from->stride,
                       from->cols);
    return (moe_stack){
        {MOE_F32, from->rows, from->cols, (uint8_t *)floats, stride, .scale = from->scale},
        from->rows * stride};
}

/*
 * Whole numbers up to 127, which each 32 reach, times a power of 2 that lasts for `span`. All but
 * the peak fall a hair short, which rounding makes good and cutting off does not.
 */
static void exact_row(moe_seed *seed, float *row, int cols, int span)
{
    float unit = 0;
    for (int first = 0; first < cols; first += 32) {
        const int count = cols - first < 32 ? cols - first : 32;
        if (first % span == 0)
            unit = 0x1p-7f * (float)(1 << moe_seeded_int(seed, 2));
        for (int i = 0; i < count; i++)
            row[first + i] = unit * (float)(moe_seeded_int(seed, 255) - 127) * (1 - 0x1p-21f);
        float *peak = &row[first + moe_seeded_int(seed, count)];
        *peak = copysignf(127 * unit, *peak);
    }
}

static void rounded_row(moe_seed *seed, float *row, int cols, float size)
{
    float peak = 0;
    for (int i = 0; i < cols; i++) {
        peak = i % 32 ? peak : size * moe_seeded_float(seed, 1, 2);
        row[i] = moe_seeded_float(seed, -peak, peak);
    }
}

const float *moe_seeded_inputs(moe_trial *trial, int tokens, int cols, moe_inputs kind, int span,
                               float largest)
{
    const size_t size = sizeof(float) * tokens * cols;
    float *host = moe_trial_host(trial, size);
    for (int token = 0; token < tokens; token++) {
        float *row = host + (size_t)token * cols;
        const int extreme = kind == MOE_INPUTS_EXTREME && token < 5 ? token : 0;
        if (kind == MOE_INPUTS_EXACT)
            exact_row(&trial->seed, row, cols, span);
        else
            rounded_row(&trial->seed, row, cols, (float[]){1, 0, 0x1p-18f, largest, 1}[extreme]);
        if (extreme == 4)
            row[cols / 2] = NAN;
    }
    return moe_trial_input(trial, host, size);
}

double moe_matrix_bytes(moe_type type, int rows, int cols)
{
    return (double)rows * (double)moe_row_bytes(type, cols);
}
