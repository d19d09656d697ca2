/* What tells one model's results from another's. Entries on disk bear it: it is their format too.
 */
#ifndef MOE_IDENTITY_H
#define MOE_IDENTITY_H

#include "engine/model.h"

moe_digest moe_model_identity(const moe_model *model); /* once planned */
moe_digest moe_tower_identity(const moe_model *model);

#endif
