#include "engine/model/binder.h"

#include <inttypes.h>
#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "engine/files/mapping.h"

void *moe_bind_allocate(moe_binder *binder, size_t count, size_t size)
{
    if (binder->failed)
        return NULL;
    void *block = moe_buf_reserve(binder->blocks, sizeof(void *)) ? calloc(count, size) : NULL;
    if (!block) {
        moe_fail_memory(binder->err);
        binder->failed = true;
        return NULL;
    }
    moe_buf_add(binder->blocks, (const void *)&block, sizeof(block));
    return block;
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

const moe_tensor *moe_bind_find(const moe_binder *binder, moe_role role)
{
    const moe_name name = moe_name_of(&binder->naming, role);
    return moe_checkpoint_find(binder->checkpoint, name.text);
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

static void fail_shape(moe_binder *binder, const moe_tensor *found, const moe_tensor *expected)
{
    char found_text[192], expected_text[192];
    write_shape(found_text, sizeof(found_text), found, binder->naming.format);
    write_shape(expected_text, sizeof(expected_text), expected, binder->naming.format);
    moe_bind_fail(binder, found, "has the wrong shape: expected [%s], found [%s]", expected_text,
                  found_text);
}

static void fail_type(moe_binder *binder, const moe_tensor *tensor)
{
    char known[256] = "";
    for (int type = 0; type < MOE_WEIGHT_TYPES; type++) {
        const size_t used = strlen(known);
        if (binder->naming.format == MOE_FORMAT_GGUF || moe_types[type].block_values == 1)
            snprintf(known + used, sizeof(known) - used, "%s%s", used ? ", " : "",
                     moe_types[type].name);
    }
    moe_bind_fail(binder, tensor, "has the unsupported type %s (supported: %s)", tensor->type_name,
                  known);
}

moe_matrix moe_bind_stack(moe_binder *binder, moe_role role, int count, int rows, int cols)
{
    if (binder->failed)
        return (moe_matrix){0};
    const moe_tensor *tensor = moe_bind_find(binder, role);
    if (!tensor) {
        const moe_name name = moe_name_of(&binder->naming, role);
        moe_bind_fail(binder, NULL, "tensor %s is missing", name.text);
        return (moe_matrix){0};
    }
    const moe_tensor expected = {
        .rank = count > 1 ? 3 : 1 + (rows > 1),
        .dims = {(uint64_t)cols, (uint64_t)rows, (uint64_t)count},
    };
    if (tensor->type == MOE_TYPE_COUNT)
        fail_type(binder, tensor);
    else if (!same_shape(tensor, &expected) || cols % moe_types[tensor->type].block_values)
        fail_shape(binder, tensor, &expected);
    if (binder->failed)
        return (moe_matrix){0};

    size_t total;
    binder->bound[tensor - moe_checkpoint_tensors(binder->checkpoint, &total)] = true;
    return (moe_matrix){
        .type = tensor->type,
        .rows = rows,
        .cols = cols,
        .data = tensor->data,
        .stride = moe_row_bytes(tensor->type, (size_t)cols),
        .scale = 1,
    };
}

moe_matrix moe_bind_matrix(moe_binder *binder, moe_role role, int rows, int cols)
{
    return moe_bind_stack(binder, role, 1, rows, cols);
}

float *moe_bind_floats(moe_binder *binder, moe_role role, int rows, int cols)
{
    const moe_matrix view = moe_bind_matrix(binder, role, rows, cols);
    const size_t count = (size_t)rows * (size_t)cols;
    float *values = moe_bind_allocate(binder, count, sizeof(float));
    if (!values)
        return NULL;
    moe_decode_row(view.type, values, view.data, count);
    for (size_t i = 0; i < count; i++) {
        if (!isfinite(values[i])) {
            moe_bind_fail(binder, moe_bind_find(binder, role), "holds a value that is not finite");
            return NULL;
        }
    }
    return values;
}
