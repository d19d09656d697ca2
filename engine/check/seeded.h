/* Numbers, and weights of every type, that depend on a seed alone. */
#ifndef MOE_CHECK_SEEDED_H
#define MOE_CHECK_SEEDED_H

#include "kernels/types.h"

typedef struct moe_seed {
    uint64_t state;
} moe_seed;

/* From 0 to count - 1. */
int moe_seeded_int(moe_seed *seed, int count);
float moe_seeded_float(moe_seed *seed, float low, float high);

/* A valid row of `count` values around 0, whose RMS is within a factor of 1.5 of `rms`. */
void moe_seeded_row(moe_seed *seed, moe_type type, void *out, size_t count, float rms);

#endif
