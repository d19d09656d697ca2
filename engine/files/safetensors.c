/* One safetensors file: the size of a JSON header in 8 bytes, that header, then the tensors. */
#include "engine/files/reader.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

enum {
    BATCH_BYTES = 4096,
    MAX_HEADER = 32 << 20,
    MAX_SPEC_HEADER = 100000000, /* No file of the format has more. */
};

static bool read_count(uint64_t *out, const json_t *list, size_t i)
{
    const json_t *value = json_array_get(list, i);
    *out = (uint64_t)json_integer_value(value);
    return json_is_integer(value) && json_integer_value(value) >= 0;
}

static bool read_dims(moe_tensor *tensor, const json_t *shape)
{
    const size_t rank = json_array_size(shape);
    if (!json_is_array(shape) || rank > MOE_MAX_RANK)
        return false;
    tensor->rank = (int)rank;
    for (size_t i = 0; i < rank; i++)
        if (!read_count(&tensor->dims[rank - 1 - i], shape, i))
            return false;
    return true;
}

static int add_entry(moe_checkpoint *checkpoint, const char *name, const json_t *entry,
                     uint64_t base, moe_error *err)
{
    moe_tensor tensor = {.name = name};
    const char *dtype = json_string_value(json_object_get(entry, "dtype"));
    const json_t *offsets = json_object_get(entry, "data_offsets");
    uint64_t start, end;
    if (!dtype || !read_dims(&tensor, json_object_get(entry, "shape")) ||
        !read_count(&start, offsets, 0) || !read_count(&end, offsets, 1) || end < start)
        return moe_fail(err, MOE_E_INVALID,
                        "damaged header: tensor %.200s lacks a valid dtype, shape or data_offsets",
                        name);

    snprintf(tensor.type_name, sizeof(tensor.type_name), "%s", dtype);
    const bool nibbles = !strcmp(dtype, "U8");
    tensor.type = nibbles ? MOE_E2M1 : moe_type_named(dtype);
    if (tensor.type != MOE_TYPE_COUNT) {
        const moe_type_info *type = &moe_types[tensor.type];
        if (!nibbles && type->block_values != 1)
            return moe_fail(err, MOE_E_INVALID, "tensor %.200s: %s is not a type of safetensors",
                            name, dtype);
        if (moe_tensor_bytes(&tensor, 1, nibbles ? 1 : type->block_bytes) != end - start)
            return moe_fail(err, MOE_E_INVALID,
                            "damaged header: the shape of tensor %.200s does not match its %" PRIu64
                            " bytes",
                            name, end - start);
    }
    return moe_checkpoint_add_tensor(checkpoint, &tensor, base, start, end - start, err);
}

static int find_header(moe_str *header, const moe_mapping *mapping, moe_error *err)
{
    uint64_t size;
    if (mapping->size <= sizeof(size))
        return moe_fail(err, MOE_E_INVALID, "truncated: the file has %zu bytes", mapping->size);
    memcpy(&size, mapping->data, sizeof(size));
    *header = (moe_str){(const char *)mapping->data + sizeof(size), size};

    if (size > MAX_SPEC_HEADER || header->data[0] != '{')
        return moe_fail(err, MOE_E_INVALID, "not a safetensors file");
    if (size > mapping->size - sizeof(size))
        return moe_fail(err, MOE_E_INVALID,
                        "truncated: the header needs more than the file's %zu bytes",
                        mapping->size);
    if (size > MAX_HEADER)
        return moe_fail(err, MOE_E_INVALID, "its header is over %d MiB", MAX_HEADER >> 20);
    return 0;
}

static int add_entries(moe_checkpoint *checkpoint, json_t *header, uint64_t base, moe_error *err)
{
    int status = 0;
    for (void *at = json_object_iter(header); at && !status;
         at = json_object_iter_next(header, at)) {
        const char *name = json_object_iter_key(at);
        if (strcmp(name, "__metadata__") != 0)
            status = add_entry(checkpoint, name, json_object_iter_value(at), base, err);
    }
    json_decref(header);
    return status;
}

/* The first comma between two members that is BATCH_BYTES past `from`, or else the end. */
static size_t end_of_batch(moe_str text, size_t from)
{
    bool quoted = false;
    int depth = 0;
    for (size_t at = from + 1; at < text.size; at++) {
        const char c = text.data[at];
        if (quoted && c == '\\')
            at++;
        else if (c == '"')
            quoted = !quoted;
        else if (!quoted && c == ',' && !depth && at - from > BATCH_BYTES)
            return at;
        else if (!quoted)
            depth += (c == '{' || c == '[') - (c == '}' || c == ']');
    }
    return text.size;
}

/* A tree of a whole large header would not fit the processor's caches, and take twice the time. */
int moe_read_safetensors(moe_checkpoint *checkpoint, const char *path, moe_error *err)
{
    const moe_mapping *mapping = moe_checkpoint_add_file(checkpoint, path, err);
    moe_str text = {0};
    moe_buf batch = {0};
    int status = !mapping || find_header(&text, mapping, err) ? -1 : 0;
    for (size_t from = 0, end; !status && from < text.size; from = end) {
        end = end_of_batch(text, from);
        moe_buf_truncate(&batch, 0);
        moe_buf_putc(&batch, '{');
        moe_buf_add(&batch, text.data + from + 1, end - from - 1);
        moe_buf_puts(&batch, end < text.size ? "}" : "");
        json_t *header = batch.failed ? NULL : moe_json_parse(batch.data, batch.size, err);
        if (header)
            status = add_entries(checkpoint, header, sizeof(uint64_t) + text.size, err);
        else if (batch.failed)
            status = moe_fail_memory(err);
        else if (from)
            status = moe_fail_within(err, "damaged header, counting from its byte %zu", from);
        else
            status = moe_fail_within(err, "damaged header");
    }
    moe_buf_free(&batch);
    return status;
}
