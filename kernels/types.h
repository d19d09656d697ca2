/* The forms in which weights and cached keys and values are stored. */
#ifndef MOE_KERNELS_TYPES_H
#define MOE_KERNELS_TYPES_H

#include <stddef.h>
#include <stdint.h>

typedef enum {
    MOE_F32,
    MOE_F16,
    MOE_BF16,
    MOE_Q8_0,
    MOE_Q4_0,
    MOE_Q4_K,
    MOE_Q5_K,
    MOE_Q6_K,
    MOE_TYPE_COUNT,
} moe_type;

typedef struct moe_type_info {
    const char *name;
    int block_values, block_bytes;
} moe_type_info;

extern const moe_type_info moe_types[MOE_TYPE_COUNT];

/* `count` is a multiple of the type's block. */
static inline size_t moe_row_bytes(moe_type type, size_t count)
{
    return count / (size_t)moe_types[type].block_values * (size_t)moe_types[type].block_bytes;
}

/* A view of `rows` outputs by `cols` inputs. Nothing is assumed of its alignment. */
typedef struct moe_matrix {
    moe_type type;
    int rows, cols;
    const uint8_t *data;
    size_t stride;         /* bytes from one row to the next */
    const uint8_t *scales; /* for types that keep their scales apart from `data`, else NULL */
    size_t scale_stride;
    float scale; /* multiplies every weight; 1 for most files */
} moe_matrix;

/* The plain definition of each type. `count` is a multiple of its block. */
void moe_decode_row(moe_type type, float *out, const void *in, size_t count);

/* For F32, F16, BF16 and Q8_0. Rounds as ggml does. In Q8_0 a NaN spreads over its block. */
void moe_encode_row(moe_type type, void *out, const float *in, size_t count);

#endif
