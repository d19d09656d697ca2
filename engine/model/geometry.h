/* All that a model's settings say of it, checked against what the kernels can run. */
#ifndef MOE_MODEL_GEOMETRY_H
#define MOE_MODEL_GEOMETRY_H

#include "engine/model/rope.h"
#include "engine/model/weights.h"

/* Far above any real model, and low enough that a count of one token's values fits an int. */
#define MOE_MAX_LAYERS 256
#define MOE_MAX_WIDTH (1 << 15)
#define MOE_MAX_HIDDEN (1 << 17) /* of an MLP, and of a token's routed experts together */
#define MOE_MAX_HEADS 256
#define MOE_MAX_TRAINED_CONTEXT (1 << 24)

#define MOE_MIN_EPS 1e-30 /* With 0, the norm of a row of zeros would be NaN. */

typedef struct moe_geometry {
    const moe_architecture *architecture;
    moe_shape shape;
    moe_rope rope;
    int dense_hidden; /* of a dense model's MLP or of the shared expert; 0 if there is neither */
    int expert_hidden;
    int extra_blocks; /* MTP blocks that follow the layers in GGUF */
    bool may_tie;     /* one tensor may serve as both embedding and head */
    moe_mixer mixers[MOE_MAX_LAYERS];
} moe_geometry;

/* Errors name the file and the key. */
int moe_geometry_read(moe_geometry *geometry, const moe_checkpoint *checkpoint, moe_error *err);

/* For the readers of each format's keys. */

void moe_geometry_from_gguf(moe_geometry *geometry, moe_keys *keys);
void moe_geometry_from_config(moe_geometry *geometry, moe_keys *keys);

/* Every `interval`th layer is attention, and the others DeltaNet. */
void moe_geometry_interleave(moe_geometry *geometry, moe_keys *keys);

/* Takes M-RoPE's sections from a list that may be absent. */
void moe_geometry_sections(moe_geometry *geometry, moe_keys *keys, const char *name);

#endif
