#include "engine/model/binder.h"

#include <inttypes.h>
#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "engine/base/numbers.h"
#include "engine/files/mapping.h"

moe_binder moe_binder_of(const moe_checkpoint *checkpoint)
{
    return (moe_binder){.checkpoint = checkpoint,
                        .naming = {.architecture = moe_checkpoint_architecture(checkpoint),
                                   .format = moe_checkpoint_format(checkpoint),
                                   .prefix = ""}};
}

void moe_bind_fail_memory(moe_binder *binder)
{
    moe_fail_memory(binder->err);
    binder->failed = true;
}

void moe_bind_begin(moe_binder *binder, moe_buf *blocks, moe_error *err)
{
    size_t count;
    moe_checkpoint_tensors(binder->checkpoint, &count);
    binder->bound = calloc(count + 1, sizeof(bool));
    binder->blocks = blocks;
    binder->err = err;
    if (!binder->bound)
        moe_bind_fail_memory(binder);
}

int moe_bind_end(moe_binder *binder)
{
    free(binder->bound);
    return binder->failed ? -1 : 0;
}

void *moe_bind_allocate(moe_binder *binder, size_t count, size_t size)
{
    if (binder->failed)
        return NULL;
    void *block = moe_buf_reserve(binder->blocks, sizeof(void *)) ? calloc(count, size) : NULL;
    if (!block) {
        moe_bind_fail_memory(binder);
        return NULL;
    }
    moe_buf_add(binder->blocks, (const void *)&block, sizeof(block));
    return block;
}

void moe_free_blocks(moe_buf *blocks)
{
    for (size_t at = 0; at < blocks->size; at += sizeof(void *)) {
        void *block;
        memcpy((void *)&block, blocks->data + at, sizeof(block));
        free(block);
    }
    moe_buf_free(blocks);
}

void moe_bind_fail(moe_binder *binder, const moe_tensor *tensor, const char *format, ...)
{
    if (binder->failed)
        return;
    binder->failed = true;

    char cause[sizeof(binder->err->message)];
    va_list args;
    va_start(args, format);
    vsnprintf(cause, sizeof(cause), format, args);
    va_end(args);
    if (tensor)
        moe_fail(binder->err, MOE_E_INVALID, "tensor %.200s %s", tensor->name, cause);
    else
        moe_fail(binder->err, MOE_E_INVALID, "%s", cause);
    moe_fail_in_file(binder->err, tensor ? tensor->file : moe_checkpoint_path(binder->checkpoint));
}

static const moe_tensor *find_named(const moe_binder *binder, const char *name)
{
    const moe_tensor *tensor = moe_checkpoint_find(binder->checkpoint, name);
    if (tensor || !moe_in_folder(binder))
        return tensor;
    char packed[sizeof(moe_name) + 8]; /* as compressed-tensors calls it */
    snprintf(packed, sizeof(packed), "%s_packed", name);
    return moe_checkpoint_find(binder->checkpoint, packed);
}

const moe_tensor *moe_bind_find(const moe_binder *binder, moe_role role)
{
    return find_named(binder, moe_name_of(&binder->naming, role).text);
}

static bool is_input_scale(const char *name)
{
    static const char *const ends[] = {
        ".input_scale", ".input_global_scale", ".activation_scale", ".q_scale", ".k_scale",
        ".v_scale",
    };
    for (int i = 0; i < MOE_COUNT(ends); i++)
        if (moe_ends_with(name, ends[i]))
            return true;
    return false;
}

const moe_tensor *moe_next_unbound(const moe_binder *binder, const moe_tensor *after)
{
    size_t count;
    const moe_tensor *tensors = moe_checkpoint_tensors(binder->checkpoint, &count);
    for (size_t i = after ? after - tensors + 1 : 0; i < count && !binder->failed; i++)
        if (!binder->bound[i] && !is_input_scale(tensors[i].name))
            return &tensors[i];
    return NULL;
}

/* Dimensions of 1 do not affect the layout, and writers keep or drop them freely. */
static int squeeze(uint64_t out[MOE_MAX_RANK], const moe_tensor *tensor)
{
    int rank = 0;
    for (int i = 0; i < tensor->rank; i++)
        if (tensor->dims[i] != 1)
            out[rank++] = tensor->dims[i];
    return rank;
}

static bool same_shape(const moe_tensor *a, const moe_tensor *b)
{
    uint64_t a_dims[MOE_MAX_RANK], b_dims[MOE_MAX_RANK];
    const int rank = squeeze(a_dims, a);
    return rank == squeeze(b_dims, b) && !memcmp(a_dims, b_dims, (size_t)rank * sizeof(*a_dims));
}

static bool flattens_to(const moe_tensor *tensor, int cols, int rows)
{
    double values = 1;
    for (int i = 0; i < tensor->rank; i++)
        values *= (double)tensor->dims[i];
    return tensor->rank && tensor->dims[tensor->rank - 1] == (uint64_t)rows &&
           values == (double)cols * rows;
}

/* In the order in which the format's own tools print it. */
static void write_shape(char *out, size_t size, const moe_tensor *tensor, moe_format format)
{
    out[0] = 0;
    for (int i = 0; i < tensor->rank; i++) {
        const size_t used = strlen(out);
        snprintf(out + used, size - used, "%s%" PRIu64, i ? ", " : "",
                 tensor->dims[format == MOE_FORMAT_GGUF ? i : tensor->rank - 1 - i]);
    }
}

bool moe_bind_shape(moe_binder *binder, const moe_tensor *tensor, int cols, int rows, int count)
{
    const moe_tensor expected = {
        .rank = count > 1 ? 3 : 1 + (rows > 1),
        .dims = {(uint64_t)cols, (uint64_t)rows, (uint64_t)count},
    };
    size_t total;
    binder->bound[tensor - moe_checkpoint_tensors(binder->checkpoint, &total)] = true;
    if (same_shape(tensor, &expected) || (binder->flattens && flattens_to(tensor, cols, rows)))
        return true;
    char found_text[192], expected_text[192];
    write_shape(found_text, sizeof(found_text), tensor, binder->naming.format);
    write_shape(expected_text, sizeof(expected_text), &expected, binder->naming.format);
    moe_bind_fail(binder, tensor, "has the wrong shape: expected [%s], found [%s]", expected_text,
                  found_text);
    return false;
}

static void fail_type(moe_binder *binder, const moe_tensor *tensor)
{
    char known[256] = "F32, F16, BF16";
    if (moe_in_folder(binder))
        snprintf(known, sizeof(known), "F32, F16, BF16, F8_E4M3, U8 as NVFP4");
    for (int type = MOE_Q8_0; !moe_in_folder(binder) && type < MOE_E2M1; type++) {
        const size_t used = strlen(known);
        snprintf(known + used, sizeof(known) - used, ", %s", moe_types[type].name);
    }
    moe_bind_fail(binder, tensor, "has the unsupported type %s (supported: %s)", tensor->type_name,
                  known);
}

moe_matrix moe_stacked(const moe_bound_stack *stack, int index)
{
    moe_matrix matrix = stack->first;
    matrix.data += index * moe_data_bytes(&matrix);
    if (matrix.scales)
        matrix.scales += index * moe_scale_bytes(&matrix);
    if (stack->scales)
        matrix.scale = stack->scales[index];
    return matrix;
}

moe_bound_stack moe_bind_named(moe_binder *binder, const char *name, int count, int rows, int cols)
{
    const moe_bound_stack none = {0};
    if (binder->failed)
        return none;
    const moe_tensor *tensor = find_named(binder, name);
    if (!tensor) {
        moe_bind_fail(binder, NULL, "tensor %s is missing", name);
        return none;
    }
    const moe_type type = tensor->type;
    if (type == MOE_TYPE_COUNT)
        fail_type(binder, tensor);
    else if (moe_bind_shape(binder, tensor, type == MOE_E2M1 ? cols / 2 : cols, rows, count) &&
             cols % moe_types[type].block_values)
        moe_bind_fail(binder, tensor, "has rows of %d values, but its type needs a multiple of %d",
                      cols, moe_types[type].block_values);
    if (binder->failed)
        return none;

    moe_bound_stack stack = {
        .first = {type, rows, cols, tensor->data, moe_row_bytes(type, (size_t)cols), .scale = 1}};
    moe_bind_scales(binder, &stack, count, name);
    return binder->failed ? none : stack;
}

moe_bound_stack moe_bind_stack(moe_binder *binder, moe_role role, int count, int rows, int cols)
{
    return moe_bind_named(binder, moe_name_of(&binder->naming, role).text, count, rows, cols);
}

moe_matrix moe_bind_matrix(moe_binder *binder, moe_role role, int rows, int cols)
{
    return moe_bind_stack(binder, role, 1, rows, cols).first;
}

float *moe_bind_named_floats(moe_binder *binder, const char *name, int rows, int cols)
{
    const moe_matrix view = moe_bind_named(binder, name, 1, rows, cols).first;
    const size_t count = (size_t)rows * (size_t)cols;
    float *values = moe_bind_allocate(binder, count, sizeof(float));
    if (!values)
        return NULL;
    for (size_t row = 0; row < (size_t)rows; row++)
        moe_decode_matrix_row(values + row * cols, &view, row);
    for (size_t i = 0; i < count; i++) {
        values[i] *= view.scale;
        if (!isfinite(values[i])) {
            moe_bind_fail(binder, find_named(binder, name), "holds a value that is not finite");
            return NULL;
        }
    }
    return values;
}

float *moe_bind_floats(moe_binder *binder, moe_role role, int rows, int cols)
{
    return moe_bind_named_floats(binder, moe_name_of(&binder->naming, role).text, rows, cols);
}
