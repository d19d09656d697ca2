/* The operations that only a vision tower needs. backend.h has them in its table. */
#ifndef MOE_KERNELS_VISION_H
#define MOE_KERNELS_VISION_H

#include "kernels/types.h"

/* x += addend + addend_bias, unless they are NULL; then out = layer norm of x, unless that is. */
typedef struct moe_layer_norm {
    float *out, *x;
    const float *addend, *addend_bias, *gain, *bias;
    float eps;
    int width;
} moe_layer_norm;

typedef enum {
    MOE_STRAIGHT,
    MOE_GELU_TANH,
    MOE_GELU_ERF,
} moe_curve;

/* MOE_GELU_TANH is x times the sigmoid of this, since (1 + tanh(u)) / 2 is the sigmoid of 2u. */
MOE_SHARED_RULE float moe_gelu_gate(float x)
{
    return x * (1.5957691216f + 0.0713548163f * x * x);
}

/* A head's size is a multiple of 4, up to that of Qwen's largest tower. */
#define MOE_MAX_PATCH_HEAD 72

/* Patches on a side of a token. */
#define MOE_MERGE 2
#define MOE_TOKEN_PATCHES (MOE_MERGE * MOE_MERGE)
#define MOE_MAX_IMAGE_TOKENS 16384
#define MOE_MAX_PATCHES (MOE_MAX_IMAGE_TOKENS * MOE_TOKEN_PATCHES)

/* Attention among all the patches of one image. */
typedef struct moe_patches {
    int heads, head_size, count;
    const float *bias;  /* [query, key, value][head][head_size] */
    const float *turns; /* [patch][head_size / 2][cosine, sine]; pair i is (i, i + head_size / 2) */
    float *queries;     /* [head][moe_patch_rows()][moe_patch_width()], scaled */
    uint16_t *keys, *values; /* likewise, in F16 */
} moe_patches;

/* Both are padded, so that the CPU's attention over pages can serve. Padding columns are zeros. */
MOE_SHARED_RULE int moe_patch_rows(const moe_patches *patches)
{
    return (patches->count + 31) / 32 * 32;
}

MOE_SHARED_RULE int moe_patch_width(const moe_patches *patches)
{
    return (patches->head_size + 31) / 32 * 32;
}

/* Where a patch's head starts in those three. */
MOE_SHARED_RULE size_t moe_patch_at(const moe_patches *patches, int head, int patch)
{
    return ((size_t)head * moe_patch_rows(patches) + patch) * moe_patch_width(patches);
}

#endif
