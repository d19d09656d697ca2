/* The quick comparison of a GPU with the CPU that an engine makes before it serves. */
#ifndef MOE_CHECK_SELF_TEST_H
#define MOE_CHECK_SELF_TEST_H

#include "engine/model/vision/tower.h"
#include "engine/moe.h"
#include "kernels/gpu.h"

typedef struct moe_self_test_options {
    const moe_gpu_library *library;
    moe_gpu_options gpu;        /* of the engine's own device; the arena is ignored */
    const moe_weights *weights; /* only types and shapes are read */
    const moe_tower *tower;     /* likewise; NULL unless the card runs it */
    moe_type key_type, value_type;
    int batch; /* the most tokens in one step */
    void (*dropped)(void *context, moe_variant variant, const char *why);
    void *context;
} moe_self_test_options;

/* Failures other than -1, which is a wrong result. */
#define MOE_SELF_TEST_NO_ROOM (-2)
#define MOE_SELF_TEST_LOST (-3) /* this process cannot use the card; a later one may */

/*
 * Runs seeded data of the model's types and head shapes through the kernels. Opens a small device
 * and closes it again, so call it before the engine's own is opened. The error names the case.
 * A variant that is wrong where the plain way is right is dropped from options->gpu instead.
 */
int moe_self_test(moe_self_test_options *options, moe_error *err);

#endif
