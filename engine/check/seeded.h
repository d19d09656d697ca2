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

/*
 * A valid row of `count` values around 0, whose RMS is within a factor of 1.5 of `rms`, as far as
 * eight-bit floats reach. E2M1 has that size only with its plane.
 */
void moe_seeded_row(moe_seed *seed, moe_type type, void *out, size_t count, float rms);

#define MOE_PLANE_VARIETIES 4

/* Gives a matrix whose type can have a plane the shape of one. The first variety is Qwen's. */
void moe_shape_plane(moe_matrix *matrix, int variety);

/* Writes its moe_scale_bytes(). */
void moe_seeded_plane(moe_seed *seed, const moe_matrix *shape, uint8_t *out, float rms);

#endif
