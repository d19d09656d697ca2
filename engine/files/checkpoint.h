/* A model on disk, GGUF or Hugging Face, as one table of settings and one of named tensors. */
#ifndef MOE_FILES_CHECKPOINT_H
#define MOE_FILES_CHECKPOINT_H

#include "engine/files/vocab.h"

typedef struct moe_checkpoint moe_checkpoint;

/* Maps the files and reads their headers. Errors name the file and the cause. */
moe_checkpoint *moe_checkpoint_open(const char *path, moe_error *err);
void moe_checkpoint_close(moe_checkpoint *checkpoint);

/* The checkpoint owns all that these return. */
const moe_mapping *moe_checkpoint_mappings(const moe_checkpoint *checkpoint, int *count);
const moe_vocab *moe_checkpoint_vocab(const moe_checkpoint *checkpoint);
moe_str moe_checkpoint_template(const moe_checkpoint *checkpoint); /* empty if it has none */

/* The sampling that the model's makers advise. NAN where the files are silent. */
typedef struct moe_advice {
    float temperature, top_k, top_p, min_p, repetition_penalty;
} moe_advice;

moe_advice moe_checkpoint_advice(const moe_checkpoint *checkpoint);

#endif
