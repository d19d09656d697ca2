/* Finds a model's vision tower: where `mmproj` says, or in the model's own folder. */
#ifndef MOE_TOWER_SOURCE_H
#define MOE_TOWER_SOURCE_H

#include "engine/api/service.h"
#include "engine/model/vision/tower.h"

typedef struct moe_tower_source {
    moe_tower *tower;                              /* or NULL */
    moe_checkpoint *file;                          /* if it has its own */
    char fault[sizeof(((moe_error *)0)->message)]; /* why a tower that was found is of no use */
} moe_tower_source;

/* It fails only if the settings name a tower. `source` starts zeroed. */
int moe_tower_open(moe_tower_source *source, const moe_checkpoint *checkpoint,
                   const moe_weights *weights, const moe_tokenizer *tokenizer,
                   const moe_vision_settings *settings, moe_error *err);

/* Leaves the fault. */
void moe_tower_close(moe_tower_source *source);

#endif
