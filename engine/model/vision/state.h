/* The inside of a moe_sight. */
#ifndef MOE_MODEL_VISION_STATE_H
#define MOE_MODEL_VISION_STATE_H

#include "engine/model/vision/sight.h"

struct moe_sight {
    moe_device *device;
    moe_tower tower; /* as the device sees it, but for `positions` */
    int slice;       /* patches that pass an operation at once: whole tokens */

    float *x, *turns; /* [patch][...] */
    moe_patches patches;
    float *normed, *wide, *result; /* [slice][...] */
    float *prepared;               /* on the host: a slice of inputs */
};

#endif
