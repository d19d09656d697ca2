/* Parses one GGUF file. No count is believed before the bytes that it promises have been seen. */
#include "engine/files/gguf.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

#include "engine/files/reader.h"

enum {
    MAX_HEADER = 256 << 20,
    MAX_KEYS = 1 << 16,
    MAX_NAME = 255,
    MAX_DEPTH = 4,             /* of arrays in arrays */
    MAX_LIST = 1024,           /* longest array that becomes a setting */
    MAX_LIST_VALUES = 1 << 16, /* in all of those */
};

/* After the first failure every read gives zeros. */
typedef struct cursor {
    const uint8_t *data;
    size_t size, at;
    size_t list_values;
    moe_error *err;
    bool failed;
} cursor;

static const uint8_t kind_bytes[MOE_GGUF_KIND_COUNT] = {
    [MOE_GGUF_U8] = 1,  [MOE_GGUF_I8] = 1,  [MOE_GGUF_U16] = 2, [MOE_GGUF_I16] = 2,
    [MOE_GGUF_U32] = 4, [MOE_GGUF_I32] = 4, [MOE_GGUF_F32] = 4, [MOE_GGUF_BOOL] = 1,
    [MOE_GGUF_U64] = 8, [MOE_GGUF_I64] = 8, [MOE_GGUF_F64] = 8,
};

static void damaged(cursor *in, const char *what)
{
    if (!in->failed)
        moe_fail(in->err, MOE_E_INVALID, "damaged header: %s before byte %zu", what, in->at);
    in->failed = true;
}

static const uint8_t *take(cursor *in, uint64_t count, size_t each)
{
    if (!in->failed && count > (in->size - in->at) / each) {
        moe_fail(in->err, MOE_E_INVALID,
                 "truncated: the header needs more than the file's %zu bytes", in->size);
        in->failed = true;
    }
    if (!in->failed && in->at + count * each > MAX_HEADER)
        damaged(in, "more than 256 MiB of it are announced");
    if (in->failed)
        return NULL;
    const uint8_t *start = in->data + in->at;
    in->at += count * each;
    return start;
}

static uint64_t take_unsigned(cursor *in, size_t bytes)
{
    uint64_t value = 0;
    const uint8_t *start = take(in, 1, bytes);
    if (start)
        memcpy(&value, start, bytes);
    return value;
}

static moe_str take_string(cursor *in)
{
    const uint64_t size = take_unsigned(in, 8);
    const uint8_t *start = take(in, size, 1);
    return start ? (moe_str){(const char *)start, size} : (moe_str){"", 0};
}

static void take_name(cursor *in, char name[MAX_NAME + 1])
{
    moe_str text = take_string(in);
    if (!text.size || text.size > MAX_NAME || memchr(text.data, 0, text.size)) {
        damaged(in, "a name that is empty, too long or not text");
        text.size = 0;
    }
    memcpy(name, text.data, text.size);
    name[text.size] = 0;
}

static moe_gguf_kind take_kind(cursor *in)
{
    const uint64_t kind = take_unsigned(in, 4);
    if (kind < MOE_GGUF_KIND_COUNT)
        return (moe_gguf_kind)kind;
    damaged(in, "an unknown type of value");
    return MOE_GGUF_U8;
}

static json_t *real_value(double value)
{
    return isfinite(value) ? json_real(value) : json_object();
}

/* Any kind but an array. NULL when out of memory. */
static json_t *take_scalar(cursor *in, moe_gguf_kind kind)
{
    if (kind == MOE_GGUF_STRING) {
        const moe_str text = take_string(in);
        return json_stringn_nocheck(text.data, text.size);
    }
    const union {
        uint64_t u64;
        int64_t i64;
        int32_t i32;
        int16_t i16;
        int8_t i8;
        float f32;
        double f64;
    } value = {take_unsigned(in, kind_bytes[kind])};

    switch (kind) {
    case MOE_GGUF_BOOL:
        return json_boolean(value.u64);
    case MOE_GGUF_F32:
        return real_value(value.f32);
    case MOE_GGUF_F64:
        return real_value(value.f64);
    case MOE_GGUF_I8:
        return json_integer(value.i8);
    case MOE_GGUF_I16:
        return json_integer(value.i16);
    case MOE_GGUF_I32:
        return json_integer(value.i32);
    case MOE_GGUF_I64:
        return json_integer(value.i64);
    default:
        return value.i64 < 0 ? json_real((double)value.u64) : json_integer(value.i64);
    }
}

static moe_gguf_array take_array(cursor *in, int depth)
{
    moe_gguf_array array;
    array.kind = take_kind(in);
    array.count = take_unsigned(in, 8);
    array.data = in->data + in->at;

    if (depth == MAX_DEPTH) {
        damaged(in, "arrays nested too deeply");
    } else if (kind_bytes[array.kind]) {
        take(in, array.count, kind_bytes[array.kind]);
    } else {
        for (uint64_t i = 0; i < array.count && !in->failed; i++) {
            if (array.kind == MOE_GGUF_STRING)
                take_string(in);
            else
                take_array(in, depth + 1);
        }
    }
    return array;
}

/* Short arrays of numbers are settings, such as a flag for each layer. */
static json_t *list_value(cursor *in, const moe_gguf_array *array)
{
    if (in->failed || !kind_bytes[array->kind] || array->count > MAX_LIST ||
        in->list_values > MAX_LIST_VALUES)
        return json_object();
    in->list_values += array->count;

    cursor again = *in;
    again.at = (size_t)(array->data - in->data);
    json_t *list = json_array();
    for (uint64_t i = 0; i < array->count; i++) {
        if (json_array_append_new(list, take_scalar(&again, array->kind))) {
            json_decref(list);
            return NULL;
        }
    }
    return list;
}

static json_t *take_value(cursor *in, const char *name, moe_gguf_header *header)
{
    const moe_gguf_kind kind = take_kind(in);
    if (kind != MOE_GGUF_ARRAY)
        return take_scalar(in, kind);

    const moe_gguf_array array = take_array(in, 0);
    if (!strcmp(name, "tokenizer.ggml.tokens"))
        header->tokens = array;
    else if (!strcmp(name, "tokenizer.ggml.token_type"))
        header->token_kinds = array;
    else if (!strcmp(name, "tokenizer.ggml.merges"))
        header->merges = array;
    return list_value(in, &array);
}

static int read_settings(cursor *in, uint64_t count, moe_gguf_header *header)
{
    header->settings = json_object();
    for (uint64_t i = 0; i < count && !in->failed; i++) {
        char name[MAX_NAME + 1];
        take_name(in, name);
        if (json_object_get(header->settings, name))
            return moe_fail(in->err, MOE_E_INVALID, "key %s appears twice", name);
        if (json_object_set_new_nocheck(header->settings, name, take_value(in, name, header)))
            return moe_fail_memory(in->err);
    }
    return in->failed ? -1 : 0;
}

typedef struct entry {
    char name[MAX_NAME + 1];
    moe_tensor tensor;
    uint32_t type;
    uint64_t offset;
} entry;

static void take_entry(cursor *in, entry *out)
{
    take_name(in, out->name);
    out->tensor = (moe_tensor){.name = out->name, .dims = {1}};
    const uint64_t rank = take_unsigned(in, 4);
    if (rank > MOE_GGUF_MAX_RANK)
        damaged(in, "a tensor of more than 4 dimensions");
    else
        out->tensor.rank = (int)rank;
    for (int i = 0; i < out->tensor.rank; i++)
        out->tensor.dims[i] = take_unsigned(in, 8);
    out->type = (uint32_t)take_unsigned(in, 4);
    out->offset = take_unsigned(in, 8);
}

/* An unknown type is no error yet: the tensor may belong to a part that is not used. */
static int add_entry(moe_checkpoint *checkpoint, entry *found, uint64_t base, moe_error *err)
{
    moe_tensor *tensor = &found->tensor;
    const moe_ggml_type *type = moe_ggml_type_find(found->type);
    uint64_t size = 0;
    if (type) {
        if (tensor->dims[0] % (uint64_t)type->block_values)
            return moe_fail(err, MOE_E_INVALID,
                            "tensor %s has rows of %" PRIu64 " values, but %s has blocks of %d",
                            tensor->name, tensor->dims[0], type->name, type->block_values);
        snprintf(tensor->type_name, sizeof(tensor->type_name), "%s", type->name);
        size = moe_tensor_bytes(tensor, type->block_values, type->block_bytes);
    } else {
        snprintf(tensor->type_name, sizeof(tensor->type_name), "number %" PRIu32, found->type);
    }
    tensor->type = moe_type_named(tensor->type_name);
    return moe_checkpoint_add_tensor(checkpoint, tensor, base, found->offset, size, err);
}

static int read_tensors(cursor *in, uint64_t count, const json_t *settings,
                        moe_checkpoint *checkpoint)
{
    moe_keys keys = {.object = settings, .err = in->err};
    const int alignment = moe_key_int(&keys, "general.alignment", MOE_GGUF_ALIGNMENT, 1, 1 << 30);
    if (alignment & (alignment - 1))
        moe_key_fail(&keys, "general.alignment", "is %d, but must be a power of two", alignment);
    if (keys.failed)
        return -1;

    /* Offsets count from the end of the table, so a first pass finds that. */
    entry found;
    cursor ahead = *in;
    for (uint64_t i = 0; i < count && !ahead.failed; i++)
        take_entry(&ahead, &found);
    if (ahead.failed)
        return -1;
    const uint64_t base = (ahead.at + (uint64_t)alignment - 1) & -(uint64_t)alignment;

    for (uint64_t i = 0; i < count; i++) {
        take_entry(in, &found);
        if (add_entry(checkpoint, &found, base, in->err))
            return -1;
    }
    return 0;
}

static int fail_foreign(const cursor *in)
{
    const char *hint = "";
    if (in->size > 9 && !memcmp(in->data + 8, "{\"", 2))
        hint = "; for safetensors, name the folder that holds it";
    else if (in->data[0] == '<')
        hint = "; it looks like a web page saved by a failed download";
    return moe_fail(in->err, MOE_E_INVALID, "not a GGUF file%s", hint);
}

static int check_version(cursor *in)
{
    if (memcmp(in->data, "GGUF", in->size < 4 ? in->size : 4) != 0)
        return fail_foreign(in);
    take(in, 4, 1);
    const uint64_t version = take_unsigned(in, 4);
    if (in->failed)
        return -1;
    if (version == 2 << 24 || version == 3 << 24)
        return moe_fail(in->err, MOE_E_INVALID, "big-endian GGUF is not supported");
    if (version != 2 && version != 3)
        return moe_fail(in->err, MOE_E_INVALID,
                        "GGUF version %" PRIu64 " is not supported (2 and 3 are)", version);
    return 0;
}

int moe_gguf_add_file(moe_checkpoint *checkpoint, const char *path, moe_gguf_header *header,
                      moe_error *err)
{
    *header = (moe_gguf_header){0};
    const moe_mapping *mapping = moe_checkpoint_add_file(checkpoint, path, err);
    if (!mapping)
        return -1;
    cursor in = {.data = mapping->data, .size = mapping->size, .err = err};
    if (check_version(&in))
        return -1;

    const uint64_t tensor_count = take_unsigned(&in, 8), key_count = take_unsigned(&in, 8);
    if (tensor_count > MOE_MAX_TENSORS || key_count > MAX_KEYS)
        damaged(&in, "an impossible count of tensors or keys");
    if (read_settings(&in, key_count, header))
        return -1;
    return read_tensors(&in, tensor_count, header->settings, checkpoint);
}
