/* A tower at work on a device of its own: from pixels to the rows that stand for them. */
#ifndef MOE_MODEL_VISION_SIGHT_H
#define MOE_MODEL_VISION_SIGHT_H

#include "engine/model/placement.h"
#include "engine/model/vision/tower.h"

typedef struct moe_sight_options {
    int tokens; /* of the largest image */
    moe_cpu_options cpu;
    bool on_gpu;
    const moe_gpu_library *library;
    moe_gpu_options gpu; /* its arena is worked out */
} moe_sight_options;

typedef struct moe_sight_bytes {
    size_t weights, work; /* on its device; on a GPU, together its arena */
    size_t host;          /* beside those */
} moe_sight_bytes;

/* Needs no library. */
moe_sight_bytes moe_sight_footprint(const moe_tower *tower, const moe_sight_options *options);

typedef struct moe_sight moe_sight;

/* The tower must outlive it. One thread at a time may use it. */
moe_sight *moe_sight_open(const moe_tower *tower, const moe_sight_options *options, moe_error *err);
void moe_sight_close(moe_sight *sight);

typedef struct moe_look {
    const uint8_t *pixels; /* [y][x][red, green, blue] */
    int rows, cols;        /* in tokens */
    float *out;            /* [token][the model's width] */
    /* May be NULL. Comes between short pieces of work, with the device idle. False gives up. */
    bool (*go_on)(void *context);
    void *context;
} moe_look;

/* Giving up is MOE_E_UNAVAILABLE. After MOE_E_SYSTEM the device has failed for good. */
int moe_see(moe_sight *sight, const moe_look *look, moe_error *err);

#endif
