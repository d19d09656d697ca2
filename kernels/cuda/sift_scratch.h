#ifndef MOE_KERNELS_CUDA_SIFT_SCRATCH_H
#define MOE_KERNELS_CUDA_SIFT_SCRATCH_H

#include "kernels/backend.h"

/* Each token's two parts. */
static inline size_t moe_sift_scratch(const moe_limits *limits)
{
    const size_t tokens = (size_t)limits->sifted;
    return moe_grains(tokens * sizeof(moe_sieve_input)) +
           moe_grains(tokens * (((size_t)limits->width + 31) / 32 * 32));
}

#endif
