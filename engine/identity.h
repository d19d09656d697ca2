/* What tells one model's results from another's. It is part of the format of entries on disk. */
#ifndef MOE_IDENTITY_H
#define MOE_IDENTITY_H

#include "engine/model.h"

moe_digest moe_model_identity(const moe_model *model); /* once planned */
moe_digest moe_tower_identity(const moe_model *model);

#endif
