/* Finds a model's MTP block: where `speculate` says, in the model's own files, or beside them. */
#ifndef MOE_MTP_SOURCE_H
#define MOE_MTP_SOURCE_H

#include "engine/model/weights.h"
#include "engine/run/settings.h"

typedef struct moe_mtp_source {
    moe_weights *weights;                          /* the model with the block, or NULL */
    moe_checkpoint *file;                          /* if the block has its own */
    char fault[sizeof(((moe_error *)0)->message)]; /* why a block that was found is of no use */
} moe_mtp_source;

/* It fails only if the settings ask for a block in so many words. `source` starts zeroed. */
int moe_mtp_open(moe_mtp_source *source, const moe_checkpoint *checkpoint, const moe_weights *trunk,
                 const moe_settings *settings, moe_error *err);

/* Leaves the fault. */
void moe_mtp_close(moe_mtp_source *source);

#endif
