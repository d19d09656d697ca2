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
    MOE_FP8,
    MOE_TBQ4,
    MOE_TBQ3,
    MOE_TBQP3,
    MOE_TYPE_COUNT,
} moe_type;

/* Weights can have the types below this. The others are the KV cache's alone: see kv.h. */
#define MOE_WEIGHT_TYPES MOE_FP8

typedef struct moe_type_info {
    const char *name;
    int block_values, block_bytes;
    int head_bytes; /* before a row's first block */
} moe_type_info;

extern const moe_type_info moe_types[MOE_TYPE_COUNT];

/* `count` is a multiple of the type's block. Where a type has head_bytes, it is one whole head. */
static inline size_t moe_row_bytes(moe_type type, size_t count)
{
    const moe_type_info *info = &moe_types[type];
    return (size_t)info->head_bytes +
           count / (size_t)info->block_values * (size_t)info->block_bytes;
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

/* The plain definition of each type. `count` is as for moe_row_bytes(). */
void moe_decode_row(moe_type type, float *out, const void *in, size_t count);

/* For all but the K types. Rounds as ggml does. A NaN spreads over all that shares its scale. */
void moe_encode_row(moe_type type, void *out, const float *in, size_t count);

#endif
