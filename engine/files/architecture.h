/* The model families that the engine runs, and how they differ. */
#ifndef MOE_FILES_ARCHITECTURE_H
#define MOE_FILES_ARCHITECTURE_H

#include "engine/base/error.h"

typedef enum {
    MOE_FORMAT_GGUF,
    MOE_FORMAT_FOLDER, /* Hugging Face: config.json and safetensors */
} moe_format;

typedef struct moe_architecture {
    const char *names[2]; /* by moe_format: general.architecture; model_type */
    int head_size;        /* where config.json has no head_dim; 0 for width / heads */
    bool experts;
    bool head_norms; /* queries and keys are normalized */
    bool permuted;   /* GGUF interleaves the two halves of each query and key head */
    /* Qwen3.5: DeltaNet layers, gated attention, a shared expert, and gain - 1 in folders. */
    bool hybrid;
} moe_architecture;

const moe_architecture *moe_architecture_find(moe_format format, const char *name, moe_error *err);

#endif
