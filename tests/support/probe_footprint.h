/* What a placement would take, for the logits probe's --describe. */
#ifndef TESTS_SUPPORT_PROBE_FOOTPRINT_H
#define TESTS_SUPPORT_PROBE_FOOTPRINT_H

#include "engine/model/forward.h"

/* Prints, as JSON, the footprint and where in the first file each kind of range lies. */
void probe_describe(const moe_checkpoint *checkpoint, const moe_weights *weights,
                    const moe_capacity *capacity);

#endif
