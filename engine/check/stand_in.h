/* Models with Qwen3.5's architecture and seeded weights, made in memory. */
#ifndef MOE_CHECK_STAND_IN_H
#define MOE_CHECK_STAND_IN_H

#include "engine/model/weights.h"

typedef struct moe_recipe {
    moe_shape shape;
    int attention_interval; /* every such layer is attention, and the others DeltaNet */
    int hidden;             /* of each expert, routed or shared */
    moe_type dense, expert_up, expert_down, head;
    bool mtp;
} moe_recipe;

/* Qwen3.5-35B-A3B, with the types of its usual 4-bit file. */
extern const moe_recipe moe_recipe_35b;

typedef struct moe_stand_in {
    moe_weights weights;
    uint8_t *memory;
    size_t bytes;
    moe_weights with_mtp; /* if the recipe has it. It points at `weights`, so this must not move */
} moe_stand_in;

size_t moe_stand_in_bytes(const moe_recipe *recipe);

/*
 * The routers read only values that no layer changes, so a token's experts depend on its id and not
 * on rounding. Returns -1 if memory or threads run out.
 */
int moe_stand_in_make(moe_stand_in *model, const moe_recipe *recipe, int threads);
void moe_stand_in_free(moe_stand_in *model);

#endif
