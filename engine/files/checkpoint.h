/* A model on disk, GGUF or Hugging Face, as one table of settings and one of named tensors. */
#ifndef MOE_FILES_CHECKPOINT_H
#define MOE_FILES_CHECKPOINT_H

#include "engine/files/architecture.h"
#include "engine/files/keys.h"
#include "engine/files/vocab.h"
#include "kernels/types.h"

typedef struct moe_checkpoint moe_checkpoint;

/* Maps the files and reads their headers. Errors name the file and the cause. */
moe_checkpoint *moe_checkpoint_open(const char *path, moe_error *err);
/* Also a folder, or else an mmproj file, which has no architecture and no vocabulary. */
moe_checkpoint *moe_checkpoint_open_tower(const char *path, moe_error *err);
void moe_checkpoint_close(moe_checkpoint *checkpoint);

moe_format moe_checkpoint_format(const moe_checkpoint *checkpoint);
const moe_architecture *moe_checkpoint_architecture(const moe_checkpoint *checkpoint);

/* The checkpoint owns all that these return. */
const char *moe_checkpoint_path(const moe_checkpoint *checkpoint);
const moe_mapping *moe_checkpoint_mappings(const moe_checkpoint *checkpoint, int *count);
int moe_checkpoint_descriptor(const moe_checkpoint *checkpoint, int mapping);
const moe_vocab *moe_checkpoint_vocab(const moe_checkpoint *checkpoint);
moe_str moe_checkpoint_template(const moe_checkpoint *checkpoint); /* empty if it has none */

/* Fails, naming the file, if one has been truncated or written to since it was mapped. */
int moe_checkpoint_check(const moe_checkpoint *checkpoint, moe_error *err);

bool moe_checkpoint_same_files(const moe_checkpoint *a, const moe_checkpoint *b);

/* The sampling that the model's makers advise. NAN where the files are silent. */
typedef struct moe_advice {
    float temperature, top_k, top_p, min_p, repetition_penalty;
} moe_advice;

moe_advice moe_checkpoint_advice(const moe_checkpoint *checkpoint);

/*
 * The language model's settings: the GGUF keys that follow the architecture's name, or
 * config.json with text_config merged in. *file is where they came from.
 */
moe_keys moe_checkpoint_keys(const moe_checkpoint *checkpoint, const char **file, moe_error *err);

/* Of a folder: the object in one of its files, which is empty if there is no such file. */
json_t *moe_checkpoint_read_json(const moe_checkpoint *checkpoint, const char *name,
                                 moe_error *err);

#define MOE_MAX_RANK 8

/* Its bytes lie within its file, if its type has a known size. */
typedef struct moe_tensor {
    const char *name, *file;
    moe_type type; /* MOE_TYPE_COUNT for one that the kernels lack. E2M1 is counted in bytes. */
    char type_name[24];
    int rank;
    uint64_t dims[MOE_MAX_RANK]; /* the contiguous one first, as in GGUF */
    const uint8_t *data;
} moe_tensor;

const moe_tensor *moe_checkpoint_tensors(const moe_checkpoint *checkpoint, size_t *count);

/* An element of that array, or NULL. */
const moe_tensor *moe_checkpoint_find(const moe_checkpoint *checkpoint, const char *name);

#endif
