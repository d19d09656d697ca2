/* A vision tower's geometry, and views of its tensors where they lie in the mapped files. */
#ifndef MOE_MODEL_VISION_TOWER_H
#define MOE_MODEL_VISION_TOWER_H

#include "engine/model/weights.h"

#define MOE_MAX_TOWER_BLOCKS 64

typedef struct moe_affine {
    moe_matrix matrix;
    const float *bias;
} moe_affine;

typedef struct moe_norm_weights {
    const float *gain, *bias;
} moe_norm_weights;

typedef struct moe_tower_block {
    moe_norm_weights attention_norm, mlp_norm;
    moe_affine mixed, out, up, down; /* `mixed` gives all queries, all keys, all values */
} moe_tower_block;

/* How pixels are prepared. */
typedef struct moe_tower_input {
    int patch; /* pixels on a side */
    float mean[3], deviation[3];
    int least_pixels, most_pixels;
} moe_tower_input;

typedef struct moe_tower {
    int block_count, width, heads, hidden;
    float eps;
    moe_tower_input input;

    int side;               /* of the table of positions */
    const float *positions; /* [side][side][width] */
    moe_affine embedding;   /* of [colour][y][x], summed over time; not in a file */
    moe_tower_block blocks[MOE_MAX_TOWER_BLOCKS];
    moe_norm_weights final_norm;
    moe_affine merge_up, merge_down;

    moe_buf owned;
} moe_tower;

bool moe_checkpoint_has_tower(const moe_checkpoint *checkpoint);

/* Checks that it fits the model. The checkpoint must outlive the result. Errors name the file. */
moe_tower *moe_tower_bind(const moe_checkpoint *checkpoint, const moe_weights *model,
                          moe_error *err);
void moe_tower_free(moe_tower *tower);

/* settings.c: fills in all above `side`. */
int moe_tower_read_settings(moe_tower *tower, const moe_checkpoint *checkpoint, moe_error *err);

#endif
