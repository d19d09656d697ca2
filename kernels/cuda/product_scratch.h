/* The scratch memory of `project`, `mlp` and `experts`. */
#ifndef MOE_KERNELS_CUDA_PRODUCT_SCRATCH_H
#define MOE_KERNELS_CUDA_PRODUCT_SCRATCH_H

#include "kernels/backend.h"

/* Holds an input in any of its narrow forms, of which 16 bits and a float a row is the largest. */
static inline size_t moe_narrow_bytes(size_t rows, size_t values)
{
    return moe_grains((values + 1) / 2 * 4 + rows * sizeof(float));
}

/* The least room for a slice of weights that is expanded for cuBLAS; it takes all that is left. */
static inline size_t moe_slice_bytes(const moe_limits *limits)
{
    const size_t most = (size_t)16 << 20;
    const size_t cols = (size_t)(limits->inputs > limits->hidden ? limits->inputs : limits->hidden);
    return moe_grains(cols * cols < most ? cols * (cols + sizeof(float)) : most);
}

static inline size_t moe_product_scratch(const moe_limits *limits)
{
    const size_t tokens = (size_t)limits->tokens, hidden = tokens * (size_t)limits->hidden;
    const size_t choices = tokens * (size_t)limits->used;
    const size_t groups = moe_most_groups(choices, (size_t)limits->experts);

    const size_t project = moe_narrow_bytes(tokens, tokens * (size_t)limits->inputs);
    const size_t mlp =
        moe_narrow_bytes(tokens, tokens * (size_t)limits->width) +
        2 * moe_grains(hidden * sizeof(float)) + moe_narrow_bytes(tokens + choices, hidden) +
        2 * moe_grains(choices * sizeof(int32_t)) + moe_grains(groups * sizeof(moe_choice_group));
    return (project > mlp ? project : mlp) + moe_slice_bytes(limits);
}

#endif
