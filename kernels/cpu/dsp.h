/*
 * The single-threaded kernels from which the CPU's operations are built. plain.c defines each;
 * every tier above it overwrites the entries that it improves.
 */
#ifndef MOE_KERNELS_CPU_DSP_H
#define MOE_KERNELS_CPU_DSP_H

#include <stdalign.h>

#include "kernels/cpu/cpu.h"

#define ALWAYS_INLINE static inline __attribute__((always_inline))
#define unrolled_for(...) _Pragma("GCC unroll 16") for (__VA_ARGS__)

/* A loop whose rounds share no loads. GCC would keep them for the next round, on the stack. */
#define separate_for(counter, end, step) \
    for (int(counter) = 0; (counter) < (end); (counter) += (step), forget_memory())

ALWAYS_INLINE void forget_memory(void)
{
    __asm__ volatile("" : : : "memory");
}

static inline int imin(int a, int b)
{
    return a < b ? a : b;
}

static inline int imax(int a, int b)
{
    return a > b ? a : b;
}

static inline int ceil_div(int a, int b)
{
    return (a + b - 1) / b;
}

/* Matrix products */

#define MOE_CHUNK 256
#define MOE_PANEL 32
#define MOE_LOW_PANEL 8
#define MOE_TALL_PANEL 128
#define MOE_DOT_TOKENS 4 /* up to here a dot kernel is faster than a tile kernel */

/* For stamping out a kernel once a type. The coded types are listed in types.h. */
#define MOE_EACH_FLOAT_TYPE(X) X(f32, MOE_F32) X(f16, MOE_F16) X(bf16, MOE_BF16) X(e4m3, MOE_E4M3)
#define MOE_EACH_QUANTIZED_TYPE(X) \
    X(q8_0, MOE_Q8_0) X(q4_0, MOE_Q4_0) X(q4_k, MOE_Q4_K) X(q5_k, MOE_Q5_K) X(q6_k, MOE_Q6_K)

/* Calls an inlined kernel with `tokens` as a constant, up to MOE_DOT_TOKENS. */
#define WITH_CONSTANT_TOKENS(kernel, variant, tokens, ...) \
    ((tokens) == 1   ? kernel(variant, 1, __VA_ARGS__)     \
     : (tokens) == 2 ? kernel(variant, 2, __VA_ARGS__)     \
     : (tokens) == 3 ? kernel(variant, 3, __VA_ARGS__)     \
                     : kernel(variant, 4, __VA_ARGS__))

/* Quantized weights meet 8-bit inputs; all others meet floats. */
typedef enum {
    MOE_INPUT_NARROW, /* a scale for each 32 values */
    MOE_INPUT_WIDE,   /* one for all 256, so that a block's own scales apply as integers */
    MOE_INPUT_FLOAT,
} moe_input_form;

static inline moe_input_form moe_input_form_of(moe_type type)
{
    const int block = moe_types[type].block_values;
    if (block == 1)
        return MOE_INPUT_FLOAT;
    return block == MOE_CHUNK && !moe_is_coded(type) ? MOE_INPUT_WIDE : MOE_INPUT_NARROW;
}

/* 256 inputs as eight groups of 32. A row's last chunk is padded with zeros. */
typedef struct moe_input_chunk {
    alignas(64) int8_t q[MOE_CHUNK];
    float scale[8];
    float sum[8], half_sum[16]; /* of scale * q over 32 and over 16, for weights with an offset */
    /* MOE_FLOAT_ORIGIN less what unsigned weights add: 128 * sum of q, or if wide 32 * a half's */
    int32_t start[16];
} moe_input_chunk;

/* The bits of 1.5 * 2^23. An integer sum that starts here is a float with no conversion. */
#define MOE_FLOAT_ORIGIN 0x4b400000
#define MOE_FLOAT_ORIGIN_VALUE 0x1.8p23f

/* Fills in a group from its scale and the sums of its two halves' q. */
static inline void moe_describe_group(moe_input_chunk *chunk, moe_input_form form, int group,
                                      float scale, int first, int last)
{
    chunk->scale[group] = scale;
    chunk->sum[group] = scale * (float)(first + last);
    chunk->half_sum[2 * group] = scale * (float)first;
    chunk->half_sum[2 * group + 1] = scale * (float)last;
    if (form == MOE_INPUT_WIDE) {
        chunk->start[2 * group] = MOE_FLOAT_ORIGIN - 32 * first;
        chunk->start[2 * group + 1] = MOE_FLOAT_ORIGIN - 32 * last;
    } else {
        chunk->start[group] = MOE_FLOAT_ORIGIN - 128 * (first + last);
    }
}

/* Up to MOE_PANEL rows of a matrix, or for a dot kernel up to MOE_TALL_PANEL. */
typedef struct moe_panel {
    const uint8_t *data;
    size_t stride;
    int rows, cols;
    const uint8_t *next; /* a guess at the next panel, which is only prefetched */
    int streams;         /* in how many parts at once it is read: 1 or 4 */
    int pitch;           /* outputs from one token to the next: MOE_PANEL for a tile kernel */
    int lead;            /* bytes of each of four rows by which a dot kernel's prefetch is ahead */
    const moe_matrix *matrix; /* for its type and its plane */
    int first;                /* of the matrix's rows */
} moe_panel;

/* out[token][pitch], 64-byte aligned for a tile kernel, is undefined past the panel's rows. */
typedef void moe_product_fn(float *out, const moe_panel *panel, const void *const *in, int tokens);

/* Attention */

#define MOE_ATTEND_ROWS 64
#define MOE_ATTEND_SCRATCH \
    ((2 * MOE_ATTEND_ROWS + MOE_PAGE_TOKENS) * MOE_MAX_HEAD + MOE_ATTEND_ROWS * MOE_PAGE_TOKENS)

/* The score of a row that has seen no key. Finite, so that differences are never NaN. */
#define MOE_NO_PEAK (-1e30f)

/* One KV head's rows in every page. */
typedef struct moe_kv_plane {
    moe_type type;
    const uint8_t *data;
    size_t page_stride;
} moe_kv_plane;

/* Queries that share a KV head, against a range of their sequence's pages. */
typedef struct moe_attend {
    int rows, head_size;
    const float *queries[MOE_ATTEND_ROWS]; /* already scaled */
    int visible[MOE_ATTEND_ROWS];          /* keys from the sequence's start; never falling */
    moe_kv_plane keys, values;
    const int32_t *pages;
    int first_page, end_page; /* each holds a key that the last row sees */
} moe_attend;

/* A softmax that is not yet divided by its total, so that page ranges can be merged. */
typedef struct moe_attended {
    float *out; /* [row][head_size] */
    float *peak, *total;
} moe_attended;

/* DeltaNet */

typedef struct moe_delta {
    int tokens, head_size;
    const float *queries, *keys, *values; /* [token][head_size] */
    const float *decay, *beta;            /* [token] */
    float *out;                           /* [token][head_size] */
} moe_delta;

/* Keeps the multipliers busy for so many rounds. Returns the multiply-adds of one. */
typedef int moe_idle_fn(int rounds);

typedef struct moe_dsp {
    /* `count` is a multiple of 32. NaN in a group gives it a NaN scale. */
    void (*quantize)(moe_input_chunk *out, const float *in, int count, moe_input_form form);
    moe_product_fn *dot[MOE_WEIGHT_TYPES];  /* up to MOE_DOT_TOKENS, on the file's own layout */
    moe_product_fn *tile[MOE_WEIGHT_TYPES]; /* any number, unpacking the weights once for all */
    int streams, lead;                      /* for moe_panel */

    float (*square_sum)(const float *in, int count);
    /* out = in * factor * gain, where NULL is a gain of 1; may work in place */
    void (*scale)(float *out, const float *in, float factor, const float *gain, int count);
    void (*add_scaled)(float *sum, const float *in, float factor, int count);
    /* out = SiLU(gate) * in */
    void (*swiglu)(float *out, const float *gate, const float *in, int count);
    /* out = sigmoid(gate) * in; may work in place */
    void (*sigmoid_gate)(float *out, const float *gate, const float *in, int count);
    /* out = SiLU(sum of in[tap] * weights[tap * stride ...]); `count` is a multiple of 32 */
    void (*convolve)(float *out, const float *const *in, const float *weights, size_t stride,
                     int taps, int count);

    /* `scratch` holds MOE_ATTEND_SCRATCH floats. */
    void (*attend)(const moe_attended *result, const moe_attend *block, float *scratch);
    void (*delta_rule)(float *state, const moe_delta *run);

    /* For each of `rows`, a multiple of 8, the sum of the inputs that it marks: see sieve.h. */
    void (*sum_marked)(int32_t *sums, const uint32_t *marks, const int8_t *in, int words, int rows);

    moe_idle_fn *multiply_integers, *multiply_reals; /* for measuring the ceilings */
} moe_dsp;

void moe_dsp_init(moe_dsp *dsp, moe_cpu_tier tier);

void moe_dsp_init_plain(moe_dsp *dsp);
void moe_dsp_init_dot_avx2(moe_dsp *dsp);
void moe_dsp_init_coded_avx2(moe_dsp *dsp);
void moe_dsp_init_quantize_avx2(moe_dsp *dsp);
void moe_dsp_init_tile_avx2(moe_dsp *dsp);
void moe_dsp_init_float_avx2(moe_dsp *dsp);
void moe_dsp_init_marked_avx2(moe_dsp *dsp);
void moe_dsp_init_dot_avxvnni(moe_dsp *dsp);
void moe_dsp_init_tile_avxvnni(moe_dsp *dsp);
void moe_dsp_init_dot_avx512(moe_dsp *dsp);
void moe_dsp_init_tile_avx512(moe_dsp *dsp);
void moe_dsp_init_float_avx512(moe_dsp *dsp);
void moe_dsp_init_dot_dotprod(moe_dsp *dsp);
void moe_dsp_init_coded_dotprod(moe_dsp *dsp);
void moe_dsp_init_quantize_dotprod(moe_dsp *dsp);
void moe_dsp_init_tile_dotprod(moe_dsp *dsp);
void moe_dsp_init_float_dotprod(moe_dsp *dsp);
void moe_dsp_init_marked_dotprod(moe_dsp *dsp);
void moe_dsp_init_tile_i8mm(moe_dsp *dsp);

#endif
