/*
 * How much scratch memory a GPU needs. These headers are C, because a plan is made without CUDA.
 * Operations run one after another, so all share one scratch area, which keeps nothing between
 * them but the input of a moe_sorting's parts.
 */
#ifndef MOE_KERNELS_CUDA_WORKSPACE_H
#define MOE_KERNELS_CUDA_WORKSPACE_H

#include "kernels/cuda/attention_scratch.h"
#include "kernels/cuda/deltanet_scratch.h"
#include "kernels/cuda/product_scratch.h"
#include "kernels/cuda/shortlist_scratch.h"
#include "kernels/cuda/sift_scratch.h"

#define MOE_CUBLAS_BYTES ((size_t)4 << 20)

static inline size_t moe_cuda_scratch_bytes(const moe_limits *limits)
{
    const size_t needs[] = {moe_attention_scratch(limits), moe_deltanet_scratch(limits),
                            moe_product_scratch(limits), moe_shortlist_scratch(limits),
                            moe_sift_scratch(limits)};
    size_t most = 0;
    for (size_t i = 0; i < sizeof(needs) / sizeof(needs[0]); i++)
        most = needs[i] > most ? needs[i] : most;
    return most;
}

#endif
