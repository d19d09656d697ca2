/* What a step of the trunk does for an MTP block. */
#ifndef MOE_MODEL_MTP_H
#define MOE_MODEL_MTP_H

#include "engine/model/layer.h"

/* Keeps the trunk's final norm of every row, which `normed` has. Returns where. */
const float *moe_keep_hidden(const moe_pass *p);

/* Stores the block's keys and values for the step's tokens, and brings its states up to date. */
int moe_follow_trunk(moe_pass *p);

/* Makes a row of the step the one that a slot's next token follows. */
void moe_carry_hidden(const moe_forward *f, int slot, int row);

#endif
