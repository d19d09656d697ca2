/* The inside of a checkpoint, for the readers of each format. */
#ifndef MOE_FILES_READER_H
#define MOE_FILES_READER_H

#include "engine/files/checkpoint.h"
#include "engine/files/mapping.h"

#define MOE_MAX_FILES 1024
#define MOE_MAX_TENSORS (1 << 20)

struct moe_checkpoint {
    char *path;
    moe_format format;
    const moe_architecture *architecture;
    json_t *settings;
    char *settings_path; /* NULL where it is `path` */

    int file_count;
    moe_mapping mappings[MOE_MAX_FILES];
    moe_held_file files[MOE_MAX_FILES];
    char *file_paths[MOE_MAX_FILES];
    size_t unclaimed; /* bytes of the newest file that no tensor has taken */

    moe_tensor *tensors;
    size_t tensor_count, tensor_capacity;
    json_t *index; /* name to position; owns the names */

    moe_vocab vocab;
    moe_buf template;
    moe_advice advice;
};

/* These fill a zeroed checkpoint that has its path. Their errors name the file. */
int moe_read_gguf(moe_checkpoint *checkpoint, moe_error *err);
int moe_read_mmproj(moe_checkpoint *checkpoint, moe_error *err);
int moe_read_folder(moe_checkpoint *checkpoint, moe_error *err);

/* The errors of the rest do not. */

int moe_read_safetensors(moe_checkpoint *checkpoint, const char *path, moe_error *err);

const moe_mapping *moe_checkpoint_add_file(moe_checkpoint *checkpoint, const char *path,
                                           moe_error *err);

/*
 * Adds a tensor that takes `size` bytes of the newest file, `offset` bytes past `base`. Fills in
 * its file and data, and copies its name.
 */
int moe_checkpoint_add_tensor(moe_checkpoint *checkpoint, const moe_tensor *tensor, uint64_t base,
                              uint64_t offset, uint64_t size, moe_error *err);

/* The bytes of a tensor whose rows are whole blocks; UINT64_MAX if that overflows. */
uint64_t moe_tensor_bytes(const moe_tensor *tensor, int block_values, int block_bytes);

/* The type of weights that has that name, or MOE_TYPE_COUNT. */
moe_type moe_type_named(const char *name);

/* Takes stop tokens from a key that holds an id or a list of ids. */
void moe_read_stop_ids(moe_vocab *vocab, const json_t *ids);

/* `names` are in the order of moe_advice. */
moe_advice moe_read_advice(moe_keys *keys, const char *const names[5]);

#endif
