/* What the readers of both formats fill a checkpoint with. */
#include "engine/files/reader.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

const moe_mapping *moe_checkpoint_add_file(moe_checkpoint *checkpoint, const char *path,
                                           moe_error *err)
{
    if (checkpoint->file_count == MOE_MAX_FILES) {
        moe_fail(err, MOE_E_INVALID, "a model may have at most %d files", MOE_MAX_FILES);
        return NULL;
    }
    const int file = checkpoint->file_count++;
    moe_mapping *mapping = &checkpoint->mappings[file];
    checkpoint->files[file].descriptor = -1;
    checkpoint->file_paths[file] = strdup(path);
    if (!checkpoint->file_paths[file]) {
        moe_fail_memory(err);
        return NULL;
    }
    if (moe_map_and_hold(mapping, &checkpoint->files[file], path, err))
        return NULL;
    if (!mapping->size) {
        moe_fail(err, MOE_E_INVALID, "the file is empty");
        return NULL;
    }
    checkpoint->unclaimed = mapping->size;
    return mapping;
}

static moe_tensor *append_tensor(moe_checkpoint *checkpoint, const moe_tensor *tensor)
{
    if (!checkpoint->tensors || checkpoint->tensor_count == checkpoint->tensor_capacity) {
        const size_t capacity = checkpoint->tensor_capacity * 2 + 256;
        moe_tensor *grown = realloc(checkpoint->tensors, capacity * sizeof(*grown));
        if (!grown)
            return NULL;
        checkpoint->tensors = grown;
        checkpoint->tensor_capacity = capacity;
    }
    json_t *position = json_integer((json_int_t)checkpoint->tensor_count);
    if (json_object_set_new_nocheck(checkpoint->index, tensor->name, position))
        return NULL;

    moe_tensor *added = &checkpoint->tensors[checkpoint->tensor_count++];
    *added = *tensor;
    added->name = json_object_iter_key(json_object_iter_at(checkpoint->index, tensor->name));
    return added;
}

int moe_checkpoint_add_tensor(moe_checkpoint *checkpoint, const moe_tensor *tensor, uint64_t base,
                              uint64_t offset, uint64_t size, moe_error *err)
{
    const int file = checkpoint->file_count - 1;
    const moe_mapping *mapping = &checkpoint->mappings[file];
    uint64_t start, end;
    if (__builtin_add_overflow(base, offset, &start) || __builtin_add_overflow(start, size, &end))
        return moe_fail(err, MOE_E_INVALID, "tensor %.200s has an impossible size or offset",
                        tensor->name);
    if (end > mapping->size)
        return moe_fail(err, MOE_E_INVALID,
                        "truncated: tensor %.200s ends at byte %" PRIu64 ", but the file has %zu",
                        tensor->name, end, mapping->size);
    /* Otherwise a small file could describe a model that takes any amount of memory to bind. */
    if (size > checkpoint->unclaimed)
        return moe_fail(err, MOE_E_INVALID, "tensors overlap: together they exceed the file");
    checkpoint->unclaimed -= size;

    if (moe_checkpoint_find(checkpoint, tensor->name))
        return moe_fail(err, MOE_E_INVALID, "tensor %.200s appears twice", tensor->name);
    if (checkpoint->tensor_count == MOE_MAX_TENSORS)
        return moe_fail(err, MOE_E_INVALID, "a model may have at most %d tensors", MOE_MAX_TENSORS);
    moe_tensor *added = append_tensor(checkpoint, tensor);
    if (!added)
        return moe_fail_memory(err);
    added->file = checkpoint->file_paths[file];
    added->data = (const uint8_t *)mapping->data + start;
    return 0;
}

uint64_t moe_tensor_bytes(const moe_tensor *tensor, int block_values, int block_bytes)
{
    uint64_t bytes = (uint64_t)block_bytes;
    for (int i = 0; i < tensor->rank; i++) {
        const uint64_t count = i ? tensor->dims[i] : tensor->dims[0] / (uint64_t)block_values;
        if (__builtin_mul_overflow(bytes, count, &bytes))
            return UINT64_MAX;
    }
    return bytes;
}

moe_type moe_type_named(const char *name)
{
    for (moe_type type = 0; type < MOE_WEIGHT_TYPES; type++)
        if (!strcmp(moe_types[type].name, name))
            return type;
    return MOE_TYPE_COUNT;
}

void moe_read_stop_ids(moe_vocab *vocab, const json_t *ids)
{
    const size_t count = json_is_array(ids) ? json_array_size(ids) : 1;
    for (size_t i = 0; i < count; i++) {
        const json_t *id = json_is_array(ids) ? json_array_get(ids, i) : ids;
        if (json_is_integer(id))
            moe_vocab_add_stop(vocab, json_integer_value(id));
    }
}

moe_advice moe_read_advice(moe_keys *keys, const char *const names[5])
{
    moe_advice advice;
    advice.temperature = (float)moe_key_real(keys, names[0], NAN, 0, 100);
    advice.top_k = (float)moe_key_real(keys, names[1], NAN, -1, MOE_MAX_VOCAB);
    advice.top_p = (float)moe_key_real(keys, names[2], NAN, 0, 1);
    advice.min_p = (float)moe_key_real(keys, names[3], NAN, 0, 1);
    advice.repetition_penalty = (float)moe_key_real(keys, names[4], NAN, 0.01, 100);
    if (advice.top_k < 0) /* Both spell "no limit". */
        advice.top_k = 0;
    return advice;
}
