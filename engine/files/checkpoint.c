/* Opens and closes a checkpoint, and answers for what it holds. */
#include "engine/files/reader.h"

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
