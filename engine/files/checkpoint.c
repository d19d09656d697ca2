#include "engine/files/reader.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

typedef int reader(moe_checkpoint *checkpoint, moe_error *err);

static int read_path(moe_checkpoint *checkpoint, const char *path, reader *read_gguf,
                     moe_error *err)
{
    checkpoint->path = strdup(path);
    checkpoint->index = json_object();
    if (!checkpoint->path || !checkpoint->index)
        return moe_fail_memory(err);

    struct stat status;
    const bool folder = !stat(path, &status) && S_ISDIR(status.st_mode);
    checkpoint->format = folder ? MOE_FORMAT_FOLDER : MOE_FORMAT_GGUF;
    if (folder ? moe_read_folder(checkpoint, err) : read_gguf(checkpoint, err))
        return -1;
    moe_vocab_add_usual_stops(&checkpoint->vocab);
    return checkpoint->template.failed ? moe_fail_memory(err) : 0;
}

static moe_checkpoint *open_with(const char *path, reader *read_gguf, moe_error *err)
{
    moe_checkpoint *checkpoint = calloc(1, sizeof(*checkpoint));
    if (!checkpoint) {
        moe_fail_memory(err);
        return NULL;
    }
    if (read_path(checkpoint, path, read_gguf, err)) {
        moe_checkpoint_close(checkpoint);
        return NULL;
    }
    return checkpoint;
}

moe_checkpoint *moe_checkpoint_open(const char *path, moe_error *err)
{
    return open_with(path, moe_read_gguf, err);
}

moe_checkpoint *moe_checkpoint_open_tower(const char *path, moe_error *err)
{
    return open_with(path, moe_read_mmproj, err);
}

void moe_checkpoint_close(moe_checkpoint *checkpoint)
{
    if (!checkpoint)
        return;
    for (int i = 0; i < checkpoint->file_count; i++) {
        moe_unmap_file(&checkpoint->mappings[i]);
        moe_release_file(&checkpoint->files[i]);
        free(checkpoint->file_paths[i]);
    }
    moe_vocab_free(&checkpoint->vocab);
    moe_buf_free(&checkpoint->template);
    json_decref(checkpoint->index);
    json_decref(checkpoint->settings);
    free(checkpoint->tensors);
    free(checkpoint->settings_path);
    free(checkpoint->path);
    free(checkpoint);
}

moe_format moe_checkpoint_format(const moe_checkpoint *checkpoint)
{
    return checkpoint->format;
}

const moe_architecture *moe_checkpoint_architecture(const moe_checkpoint *checkpoint)
{
    return checkpoint->architecture;
}

const char *moe_checkpoint_path(const moe_checkpoint *checkpoint)
{
    return checkpoint->path;
}

const moe_mapping *moe_checkpoint_mappings(const moe_checkpoint *checkpoint, int *count)
{
    *count = checkpoint->file_count;
    return checkpoint->mappings;
}

int moe_checkpoint_descriptor(const moe_checkpoint *checkpoint, int mapping)
{
    return checkpoint->files[mapping].descriptor;
}

int moe_checkpoint_check(const moe_checkpoint *checkpoint, moe_error *err)
{
    for (int i = 0; i < checkpoint->file_count; i++)
        if (moe_check_unchanged(&checkpoint->files[i], err))
            return moe_fail_in_file(err, checkpoint->file_paths[i]);
    return 0;
}

bool moe_checkpoint_same_files(const moe_checkpoint *a, const moe_checkpoint *b)
{
    bool same = a->file_count == b->file_count;
    for (int i = 0; same && i < a->file_count; i++)
        same = a->files[i].status.st_dev == b->files[i].status.st_dev &&
               a->files[i].status.st_ino == b->files[i].status.st_ino;
    return same;
}

const moe_vocab *moe_checkpoint_vocab(const moe_checkpoint *checkpoint)
{
    return &checkpoint->vocab;
}

moe_str moe_checkpoint_template(const moe_checkpoint *checkpoint)
{
    const moe_buf *template = &checkpoint->template;
    return (moe_str){template->data ? template->data : "", template->size};
}

moe_advice moe_checkpoint_advice(const moe_checkpoint *checkpoint)
{
    return checkpoint->advice;
}

moe_keys moe_checkpoint_keys(const moe_checkpoint *checkpoint, const char **file, moe_error *err)
{
    moe_keys keys = {.object = checkpoint->settings, .err = err};
    if (checkpoint->format == MOE_FORMAT_GGUF && checkpoint->architecture)
        keys.prefix = checkpoint->architecture->names[MOE_FORMAT_GGUF];
    *file = checkpoint->settings_path ? checkpoint->settings_path : checkpoint->path;
    return keys;
}

const moe_tensor *moe_checkpoint_tensors(const moe_checkpoint *checkpoint, size_t *count)
{
    *count = checkpoint->tensor_count;
    return checkpoint->tensors;
}

const moe_tensor *moe_checkpoint_find(const moe_checkpoint *checkpoint, const char *name)
{
    const json_t *position = json_object_get(checkpoint->index, name);
    return position ? &checkpoint->tensors[json_integer_value(position)] : NULL;
}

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
