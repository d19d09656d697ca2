/*
 * The operations that the forward pass asks of a device.
 *
 * An operation may return before it has run; those of one lane run in order, and `wait`
 * returns when the main lane's are done. Descriptors (the structs below, and arrays of matrices)
 * are host memory and are read during the call. Every other pointer is the device's memory. What
 * changes from step to step, other than counts, lives in that memory, so a step can be recorded and
 * replayed. Activations are dense rows of floats, one row a token.
 */
#ifndef MOE_KERNELS_BACKEND_H
#define MOE_KERNELS_BACKEND_H

#include <stdbool.h>

#include "kernels/selection.h"
#include "kernels/sieve.h"
#include "kernels/types.h"
#include "kernels/vision.h"

#define MOE_PAGE_TOKENS 32

/* Head sizes of attention and DeltaNet are multiples of MOE_HEAD_STEP up to MOE_MAX_HEAD. */
#define MOE_HEAD_STEP 32
#define MOE_MAX_HEAD 512
#define MOE_MAX_CONV_TAPS 8
#define MOE_MAX_EXPERTS 4096

/* Inputs that share a scale round to zeros if none is above this: its inverse must be finite. */
#define MOE_SMALLEST_PEAK 1e-30f

/* Consecutive tokens of one sequence within a step. */
typedef struct moe_run {
    int32_t first, count;      /* rows of the step */
    int32_t past;              /* tokens before these; at 0 the recurrent state starts empty */
    int32_t first_page;        /* where the sequence's pages start in the step's page list */
    int32_t slot;              /* of its recurrent state */
    int32_t first_save, saves; /* its part of the step's save list, by rising `after` */
    int32_t drafts;            /* the last tokens, which leave the recurrent state as it is */
    int32_t first_draft;       /* their first row in a journal */
} moe_run;

/* Also write the recurrent state to `slot` as it stands after this many of a run's tokens. */
typedef struct moe_save {
    int32_t after, slot;
} moe_save;

typedef struct moe_step {
    int tokens, run_count;
    int longest_run, longest_context; /* no run's count, or past + count, is greater */
    const moe_run *runs;
    const int32_t *pages;
    const moe_save *saves;
} moe_step;

typedef struct moe_product {
    const moe_matrix *matrix;
    float *out; /* [token][matrix->rows] */
} moe_product;

/*
 * Normalizes and rotates queries and keys, stores keys and values, and attends. With 0 heads it
 * only stores.
 */
typedef struct moe_attention {
    int heads, kv_heads, head_size;
    int rotary;          /* leading dimensions of a head that turn */
    bool adjacent_pairs; /* pair i is (2i, 2i + 1), not (i, i + rotary / 2) */
    bool gated;          /* each query is followed by a gate of the same size */
    float eps;
    const float *query_gain, *key_gain; /* [head_size], or NULL for no norm */
    const float *turns;                 /* [token][rotary / 2][cosine, sine] */
    moe_type key_type, value_type;      /* see kv.h; values are never TBQP3 */
    uint8_t *key_pages, *value_pages;   /* [page][kv_head][MOE_PAGE_TOKENS][head_size] */
    float *queries;                     /* [token][head][1 or 2][head_size]; overwritten */
    float *keys;                        /* [token][kv_head][head_size]; overwritten */
    const float *values;
    float *out; /* [token][head][head_size] */
} moe_attention;

/* The inputs of a DeltaNet layer's drafts, from which those that are accepted are run again. */
typedef struct moe_journal {
    float *mixed, *alpha, *beta;
} moe_journal;

/*
 * Gated DeltaNet from its projections to the input of its output matrix. With no `out` it only
 * advances the states, and neither reads `gates` nor writes the journal.
 */
typedef struct moe_deltanet {
    int key_heads, value_heads, head_size, conv_taps;
    bool grouped_heads; /* value head j reads key head j / ratio, not j % key_heads */
    float eps;
    const float *conv;            /* [tap][channel]; the last tap is the current token */
    const float *decay, *dt_bias; /* [value_head]; decay is -exp(A_log) */
    const float *gain;            /* [head_size] */
    float *states;                /* [slot][moe_deltanet_state()] */
    const float *mixed;           /* [token][channel]: all queries, all keys, all values */
    const float *gates;           /* [token][value_head][head_size] */
    const float *alpha, *beta;    /* [token][value_head] */
    float *out;                   /* [token][value_head][head_size] */
    moe_journal journal;
} moe_deltanet;

static inline size_t moe_deltanet_channels(int key_heads, int value_heads, int head_size)
{
    return (2 * (size_t)key_heads + (size_t)value_heads) * (size_t)head_size;
}

/* Added to the sum of squares, where DeltaNet brings queries and keys to unit length. */
#define MOE_UNIT_EPS 1e-6f

#define MOE_STATE_STRIP 32

/*
 * Floats in one sequence's state of one layer: each head's [value / MOE_STATE_STRIP][key]
 * [MOE_STATE_STRIP], then the convolution's history. States are saved, so all devices agree on it.
 */
static inline size_t moe_deltanet_state(int key_heads, int value_heads, int head_size, int taps)
{
    return (size_t)value_heads * (size_t)head_size * (size_t)head_size +
           (size_t)(taps - 1) * moe_deltanet_channels(key_heads, value_heads, head_size);
}

/* down * (SiLU(gate * x) . (up * x)) */
typedef struct moe_mlp {
    moe_matrix gate, up, down;
} moe_mlp;

/*
 * A layer's routed experts. They are alike in shape, and on a GPU in type too. One whose matrices
 * have no data is another device's.
 */
typedef struct moe_experts {
    int count;
    const moe_mlp *views; /* on the host */
    const moe_mlp *table; /* the same views in the device's memory */
} moe_experts;

typedef struct moe_choice {
    int32_t token, expert; /* a negative expert marks an entry that another device computes */
    float weight;
} moe_choice;

#define MOE_GROUP_CHOICES 64

/* Up to MOE_GROUP_CHOICES sorted choices of one expert. */
typedef struct moe_choice_group {
    int32_t expert, first, count;
} moe_choice_group;

/* Each expert leaves at most one group unfilled. */
static inline size_t moe_most_groups(size_t choices, size_t experts)
{
    return choices / MOE_GROUP_CHOICES + (choices < experts ? choices : experts);
}

/* A step's choices sorted by expert, and a consecutive part of them. */
typedef struct moe_sorting {
    int tokens, used;
    const moe_choice *choices;      /* of which only tokens and weights are read */
    const int32_t *sorted, *places; /* each sorted choice's index, and the inverse */
    int first, count;
    const moe_choice_group *groups; /* those of the part */
    int group_count;
    bool again; /* but for copies, the last operation was another part with the same input */
} moe_sorting;

/* sum = x + addend, which may be NULL; out = RMS norm of sum. All are different rows. */
typedef struct moe_norm {
    float *out, *sum;
    const float *x, *addend, *gain;
    float eps;
} moe_norm;

/* Lanes run side by side, except where one awaits a fence. Only `ferry` uses the last two. */
typedef enum {
    MOE_LANE_MAIN,
    MOE_LANE_IN,
    MOE_LANE_OUT,
    MOE_LANES
} moe_lane;

#define MOE_FENCES 24

/* The largest shapes that a device will meet, from which it sizes its workspace once. */
typedef struct moe_limits {
    int tokens;
    int inputs;        /* columns of any matrix other than an MLP's `down` */
    int hidden;        /* over a token's MLPs of one call, the sum of their widths */
    int experts, used; /* in a layer; for a token */
    int head_size;
    int drafted_state; /* DeltaNet's head size, if a run may have drafts */
    int sifted;        /* tokens of one call */

    /* Only a GPU needs these. Those of work that it will not be given may be 0. */
    int width;           /* of an MLP's input and output */
    int heads, kv_heads; /* of attention */
    int key_heads, value_heads, state_size;
    int runs;
    int vocab, filters; /* of one selection */
} moe_limits;

typedef struct moe_device moe_device;

typedef struct moe_backend {
    void (*close)(moe_device *device);

    /* Zeroed memory that lasts until the device closes, or NULL. */
    void *(*allocate)(moe_device *device, size_t size);
    /* Makes constant host bytes readable by the device, which may use them in place; or NULL. */
    const void *(*place)(moe_device *device, const void *data, size_t size);
    /* Zeroed host memory that every device can copy to and from in the background, or NULL. */
    void *(*allocate_host)(moe_device *device, size_t size);

    /* `host` is from a GPU's allocate_host, and in use until the copy is known to be done. */
    void (*upload)(moe_device *device, void *to, const void *host, size_t size);
    void (*download)(moe_device *device, void *host, const void *from, size_t size);
    /* Slower, but `host` is any memory and is done with on return. */
    void (*write)(moe_device *device, void *to, const void *host, size_t size);
    void (*read)(moe_device *device, void *host, const void *from, size_t size);
    /* The two do not overlap. */
    void (*copy)(moe_device *device, void *to, const void *from, size_t size);
    void (*clear)(moe_device *device, void *to, size_t size);

    /* Returns NULL, or why the device has failed for good. Once it has, operations do nothing. */
    const char *(*wait)(moe_device *device);

    /* `upload` on MOE_LANE_IN, or `download` on MOE_LANE_OUT. */
    void (*ferry)(moe_device *device, moe_lane lane, void *to, const void *from, size_t size);
    /* Moves a fence to the end of what the lane has been given. At first all are reached. */
    void (*signal)(moe_device *device, moe_lane lane, int fence);
    void (*await)(moe_device *device, moe_lane lane, int fence);
    /* 1 or 0, or -1 once the device has failed. */
    int (*reached)(moe_device *device, int fence, bool wait);

    /*
     * While gathering, the main lane's operations may be held back until anything signals, waits
     * or asks, and are replayed as one if just the same have come before. Each call starts them.
     */
    void (*gather)(moe_device *device, bool gathering);
    /*
     * Later operations have at most so many tokens. Returns the scratch area, of which they use
     * only the moe_gpu_scratch() of such limits. NULL on the CPU.
     */
    void *(*confine)(moe_device *device, int tokens);

    /* out[i] = row ids[i] of the table */
    void (*lookup)(moe_device *device, float *out, const moe_matrix *table, const int32_t *ids,
                   int count);
    /* x += addend, unless that is NULL; then out = RMS norm of x */
    void (*add_norm)(moe_device *device, float *out, float *x, const float *addend,
                     const float *gain, float eps, int width, int tokens);
    /* Several matrices applied to one input. */
    void (*project)(moe_device *device, const moe_product *products, int count, const float *in,
                    int tokens);
    void (*attention)(moe_device *device, const moe_attention *layer, const moe_step *step);
    void (*deltanet)(moe_device *device, const moe_deltanet *layer, const moe_step *step);
    /* Writes `used` choices a token, by softmax; `renormalize` makes their weights sum to 1. */
    void (*route)(moe_device *device, moe_choice *choices, const float *logits, int experts,
                  int used, bool renormalize, int tokens);
    /* sum[token] += sigmoid(gates[token]) * mlp(in[token]); NULL gates weigh 1 */
    void (*mlp)(moe_device *device, float *sum, const moe_mlp *mlp, const float *gates,
                const float *in, int tokens);
    /* sum[token] += weight * expert(in[token]); `choices` has `used` a token, token by token */
    void (*experts)(moe_device *device, float *sum, const moe_experts *experts,
                    const moe_choice *choices, int used, const float *in, int tokens);
    /* The same for a part of the choices, whose groups name experts of `experts`. */
    void (*sorted_experts)(moe_device *device, float *sum, const moe_experts *experts,
                           const moe_sorting *part, const float *in);
    /* out[token][sieve->lots] */
    void (*sift)(moe_device *device, moe_guess *out, const moe_sieve *sieve, const float *in,
                 int tokens);
    /* NULL on a device whose logits the host reads in place. */
    void (*shortlist)(moe_device *device, moe_shortlist *out, const moe_selection *selection,
                      const float *logits);

    /*
     * Two operations on one token, in fewer launches: add_norm and project; mlp and experts. They
     * return false, having done nothing, where that does not suit. NULL on the CPU.
     */
    bool (*norm_project)(moe_device *device, const moe_norm *norm, const moe_product *products,
                         int count);
    bool (*mlp_experts)(moe_device *device, float *sum, const moe_mlp *mlp, const float *gate,
                        const moe_experts *experts, const moe_choice *choices, int used,
                        const float *in);

    void (*layer_norm)(moe_device *device, const moe_layer_norm *norm, int tokens);
    /* rows = curve(rows + bias) */
    void (*activate)(moe_device *device, float *rows, const float *bias, moe_curve curve, int width,
                     int tokens);
    /* `in` is [patch from `first`][query, key, value][head][head_size], before bias and turns. */
    void (*store_patches)(moe_device *device, const moe_patches *patches, const float *in,
                          int first, int count);
    /* Once all are stored. `out` is [patch from `first`][head][head_size]. */
    void (*attend_patches)(moe_device *device, const moe_patches *patches, float *out, int first,
                           int count);
} moe_backend;

struct moe_device {
    const moe_backend *ops;
};

/* Each allocation or placing takes a multiple of this from a device, and starts at one on a GPU. */
#define MOE_GRAIN 256

static inline size_t moe_grains(size_t size)
{
    return (size + MOE_GRAIN - 1) / MOE_GRAIN * MOE_GRAIN;
}

/* With no device it only counts, so one piece of code both plans memory and reserves it. */
typedef struct moe_reserver {
    moe_device *device;
    size_t bytes;
    bool failed;
} moe_reserver;

static inline void *moe_reserve(moe_reserver *reserver, size_t count, size_t size)
{
    reserver->bytes += moe_grains(count * size);
    if (!reserver->device)
        return NULL;
    void *memory = reserver->device->ops->allocate(reserver->device, count * size);
    reserver->failed |= !memory;
    return memory;
}

#endif
