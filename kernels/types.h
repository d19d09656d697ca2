/* The forms in which weights and cached keys and values are stored. */
#ifndef MOE_KERNELS_TYPES_H
#define MOE_KERNELS_TYPES_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __CUDACC__
#define MOE_SHARED_RULE __host__ __device__ inline
#else
#define MOE_SHARED_RULE static inline __attribute__((always_inline))
#endif

/*
 * The coded types, which all unpack to small integers (see coded.h) and so share their kernels.
 * Each has its name, and then the fields of moe_coding. E2M1 is NVFP4 as safetensors keep it.
 */
#define MOE_EACH_CODED_TYPE(X)                \
    X(Q4_1, 32, 20, 32, 0, 15, true)          \
    X(Q5_0, 32, 22, 32, -16, 15, false)       \
    X(Q5_1, 32, 24, 32, 0, 31, true)          \
    X(Q2_K, 256, 84, 16, 0, 3, true)          \
    X(Q3_K, 256, 110, 16, -4, 3, false)       \
    X(IQ1_S, 256, 50, 32, -9, 9, false)       \
    X(IQ1_M, 256, 56, 16, -9, 9, false)       \
    X(IQ2_XXS, 256, 66, 32, -43, 43, false)   \
    X(IQ2_XS, 256, 74, 16, -43, 43, false)    \
    X(IQ2_S, 256, 82, 16, -43, 43, false)     \
    X(IQ3_XXS, 256, 98, 32, -62, 62, false)   \
    X(IQ3_S, 256, 110, 32, -15, 15, false)    \
    X(IQ4_NL, 32, 18, 32, -127, 113, false)   \
    X(IQ4_XS, 256, 136, 32, -127, 113, false) \
    X(MXFP4, 32, 17, 32, -12, 12, false)      \
    X(NVFP4, 64, 36, 16, -12, 12, false)      \
    X(E2M1, 32, 16, 16, -12, 12, false)

#define MOE_CODED_ENUMERATOR(name, ...) MOE_##name,

typedef enum {
    MOE_F32,
    MOE_F16,
    MOE_BF16,
    MOE_E4M3,
    MOE_Q8_0,
    MOE_Q4_0,
    MOE_Q4_K,
    MOE_Q5_K,
    MOE_Q6_K,
    MOE_EACH_CODED_TYPE(MOE_CODED_ENUMERATOR) /* and only the KV cache has these: see kv.h */
    MOE_FP8,
    MOE_TBQ4,
    MOE_TBQ3,
    MOE_TBQP3,
    MOE_TYPE_COUNT,
} moe_type;

/* Weights can have the types below this. */
#define MOE_WEIGHT_TYPES MOE_FP8

MOE_SHARED_RULE bool moe_is_coded(moe_type type)
{
    return type > MOE_Q6_K && type < MOE_WEIGHT_TYPES;
}

typedef struct moe_coding {
    int block_values, block_bytes;
    int part;        /* values that share a scale: 16 or 32 */
    int least, most; /* of its integers */
    bool has_mins;
} moe_coding;

MOE_SHARED_RULE moe_coding moe_coding_of(moe_type type)
{
#define MOE_CODING_CASE(name, ...)               \
    case MOE_##name: {                           \
        const moe_coding coding = {__VA_ARGS__}; \
        return coding;                           \
    }
    const moe_coding none = {32, 0, 32, 0, 0, false};
    switch (type) {
        MOE_EACH_CODED_TYPE(MOE_CODING_CASE)
    default:
        return none;
    }
}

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
    size_t stride; /* bytes from one row to the next */

    /*
     * A plane with a scale for each 2^scale_row_bits rows by 2^scale_col_bits columns, or NULL.
     * E2M1 has one in E4M3 for each 16 values of a row. E4M3 may have one in any wider float, for
     * up to 128 rows by at least 32 columns.
     */
    const uint8_t *scales;
    size_t scale_stride;
    float scale; /* multiplies every weight; 1 for most files */
    uint8_t scale_type, scale_row_bits, scale_col_bits;
} moe_matrix;

#define MOE_MOST_SCALE_ROW_BITS 7
#define MOE_LEAST_SCALE_COL_BITS 5
#define MOE_WHOLE_ROW_BITS 30

static inline size_t moe_data_bytes(const moe_matrix *matrix)
{
    return matrix->rows * matrix->stride;
}

static inline size_t moe_scale_bytes(const moe_matrix *matrix)
{
    const int rows = ((matrix->rows - 1) >> matrix->scale_row_bits) + 1;
    return rows * matrix->scale_stride;
}

/* NULL where the matrix has no plane. */
MOE_SHARED_RULE const uint8_t *moe_scales_of_row(const moe_matrix *matrix, size_t row)
{
    return matrix->scales ? matrix->scales + (row >> matrix->scale_row_bits) * matrix->scale_stride
                          : NULL;
}

/* The rows start where a block of scales does, or else lie within one. */
MOE_SHARED_RULE moe_matrix moe_rows_of(moe_matrix matrix, size_t first, int rows)
{
    matrix.scales = moe_scales_of_row(&matrix, first);
    matrix.data += first * matrix.stride;
    matrix.rows = rows;
    return matrix;
}

/* The columns start where a block of values does, and likewise for those of scales. */
moe_matrix moe_columns_of(moe_matrix matrix, int first, int cols);

/* The plain definition of each type but E2M1. `count` is as for moe_row_bytes(). */
void moe_decode_row(moe_type type, float *out, const void *in, size_t count);

/* Of any type, with its plane applied but not `scale`. */
void moe_decode_matrix_row(float *out, const moe_matrix *matrix, size_t row);

/*
 * For the wider floats, Q8_0, Q4_0 and the cache's types. Rounds as ggml does. A NaN spreads over
 * all that shares its scale.
 */
void moe_encode_row(moe_type type, void *out, const float *in, size_t count);

#endif
