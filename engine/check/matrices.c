#include "engine/check/matrices.h"

#include <math.h>
#include <string.h>

#include "engine/base/numbers.h"

static bool has_wide_inputs(moe_type type)
{
    return type >= MOE_Q4_K && type <= MOE_Q6_K;
}

/*
 * A tolerance is at least three times the RMS of the rounding that a sound kernel may add, relative
 * to its output. Summing in floats adds 1e-6, rounding to F16 2e-4 and to BF16 1.7e-3. Rounding to
 * 8 bits adds 5e-3, and 1e-2 for an MLP's hidden values, which have a long tail; where those are
 * rounded by 256 at a time, as Q4_K to Q6_K allow, 2e-2.
 */
moe_tolerance moe_tolerance_of(moe_type type)
{
    static const moe_tolerance floats[] = {[MOE_F32] = {1e-5, 1e-5, 2e-5},
                                           [MOE_F16] = {1e-5, 1e-3, 2e-3},
                                           [MOE_BF16] = {1e-5, 6e-3, 1e-2},
                                           [MOE_E4M3] = {1e-3, 1.5e-3, 3e-3}};
    if (type <= MOE_E4M3)
        return floats[type];
    return (moe_tolerance){1.5e-3, 2e-2, has_wide_inputs(type) ? 6e-2 : 4e-2};
}

const char *const moe_layout_names[] = {"", "/padded", "/even", "/odd"};
const char *const moe_input_names[] = {"", "/rounded", "/extreme"};

moe_matrix moe_matrix_at(const moe_stack *matrices, int index)
{
    moe_matrix matrix = matrices->first;
    matrix.data += index * matrices->step;
    if (matrix.scales)
        matrix.scales += index * matrices->step;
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
    moe_matrix matrix = {type, rows, cols, .stride = row_bytes + skew,
                         .scale = layout == MOE_LAID_PACKED ? 1 : 0.75f};
    moe_shape_plane(&matrix, layout);
    const size_t plane = moe_data_bytes(&matrix) + skew, plane_bytes = moe_scale_bytes(&matrix);
    const size_t step = plane_bytes ? moe_grains(plane + plane_bytes) : moe_data_bytes(&matrix);
    const int distinct = trial->timed ? 1 : count;
    const float rms = 1 / sqrtf((float)cols);

    uint8_t *host = moe_trial_host(trial, distinct * step);
    for (uint8_t *own = host; own < host + distinct * step; own += step) {
        for (size_t row = 0; row < (size_t)rows; row++) {
            memset(own + row * matrix.stride, 0xff, skew);
            moe_seeded_row(&trial->seed, type, own + row * matrix.stride + skew, cols, rms);
        }
        if (plane_bytes)
            moe_seeded_plane(&trial->seed, &matrix, own + plane, rms);
    }
    const uint8_t *data = moe_trial_repeated(trial, host, distinct * step, step, count / distinct);
    matrix.data = data + skew;
    matrix.scales = plane_bytes ? data + plane : NULL;
    return (moe_stack){matrix, step};
}

/*
 * For those types the CPU rounds inputs by 256 at a time, and would add more error than the GPU
 * that it judges. So where inputs are not exact, it is given the same weights as floats.
 */
moe_stack moe_for_inexact_inputs(moe_trial *trial, moe_stack matrices, int count)
{
    const moe_matrix *from = &matrices.first;
    if (trial->library || !has_wide_inputs(from->type))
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
        const int count = moe_least(cols - first, 32);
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
    moe_matrix matrix = {type, rows, cols, .stride = moe_row_bytes(type, cols)};
    moe_shape_plane(&matrix, 0);
    return (double)(moe_data_bytes(&matrix) + moe_scale_bytes(&matrix));
}
