/* What the CPU's operations share: the pool, the kernels and a workspace reserved at start. */
#ifndef MOE_KERNELS_CPU_DEVICE_H
#define MOE_KERNELS_CPU_DEVICE_H

#include <stdatomic.h>

#include "kernels/cpu/dsp.h"
#include "kernels/cpu/meter.h"
#include "kernels/cpu/pool.h"

#define MOE_CACHE_LINE 64

/* Floats of scratch a thread. Attention needs the most. */
#define MOE_SCRATCH (MOE_ATTEND_SCRATCH + MOE_ATTEND_ROWS * MOE_MAX_HEAD)

/* Most tokens in one call of a product kernel. */
#define MOE_BLOCK_TOKENS 192

/* Up to here, routed experts keep all their results before they sum them. */
#define MOE_GATHERED_TOKENS 16

/* Tokens that go through one MLP together: entries `first` onward of the sorted choices. */
typedef struct moe_group {
    const moe_mlp *mlp;
    int first, count;
} moe_group;

/* Rows of a run that share a KV head. With several splits, each leaves a partial result. */
typedef struct moe_query_block {
    const moe_run *run;
    int kv_head, first_row, rows;
    int split, splits;
    int partial; /* its first row among the partial results */
} moe_query_block;

#define MOE_QUERY_BLOCKS 1024
#define MOE_SPLITS_A_THREAD 4

typedef struct moe_cpu {
    moe_device device;
    moe_cpu_options options;
    moe_dsp dsp;
    moe_pool *pool;
    struct moe_allocation *allocations;
    moe_meter *meter; /* or NULL */
    moe_backend metered;

    float *scratch;                           /* [thread][MOE_SCRATCH] */
    moe_input_chunk *inputs[MOE_INPUT_FLOAT]; /* the current input in each quantized form */

    int *expert_ends;
    moe_choice *sorted;
    moe_group *groups;
    float *hidden;
    moe_input_chunk *hidden_inputs;
    float *gathered;      /* [panel][choice][height] */
    atomic_int *arrivals; /* [panel]; zeros between jobs */

    moe_query_block *query_blocks;
    moe_attended partials;
    int partial_rows;

    float *drafted_states; /* [thread]: a head's state, for drafts to advance in place of it */
    moe_sieve_input *sifted;
    int8_t *rests;
} moe_cpu;

static inline float *moe_cpu_scratch(const moe_cpu *cpu, int thread)
{
    return cpu->scratch + (size_t)thread * MOE_SCRATCH;
}

/* The threads for an operation over this many tokens. */
int moe_cpu_threads(const moe_cpu *cpu, int tokens);
void moe_cpu_run(const moe_cpu *cpu, int tokens, moe_task_fn *fn, const void *job, int tasks);
void moe_cpu_rehearse(const moe_cpu *cpu, int threads, moe_task_fn *fn, const void *job, int tasks);

/* Calls `fn` with each of `rows` as its task, in parallel where there are enough. */
void moe_cpu_each_row(const moe_cpu *cpu, moe_task_fn *fn, const void *job, int rows);

void moe_cpu_rms_norm(const moe_cpu *cpu, float *out, const float *in, const float *gain, float eps,
                      int count);
float moe_sigmoid(float x);

/* The operations of backend.h. */
void moe_cpu_lookup(moe_device *device, float *out, const moe_matrix *table, const int32_t *ids,
                    int count);
void moe_cpu_add_norm(moe_device *device, float *out, float *x, const float *addend,
                      const float *gain, float eps, int width, int tokens);
void moe_cpu_route(moe_device *device, moe_choice *choices, const float *logits, int experts,
                   int used, bool renormalize, int tokens);
void moe_cpu_project(moe_device *device, const moe_product *products, int count, const float *in,
                     int tokens);
void moe_cpu_attention(moe_device *device, const moe_attention *layer, const moe_step *step);
void moe_cpu_deltanet(moe_device *device, const moe_deltanet *layer, const moe_step *step);
void moe_cpu_mlp(moe_device *device, float *sum, const moe_mlp *mlp, const float *gates,
                 const float *in, int tokens);
void moe_cpu_experts(moe_device *device, float *sum, const moe_experts *experts,
                     const moe_choice *choices, int used, const float *in, int tokens);
void moe_cpu_sorted_experts(moe_device *device, float *sum, const moe_experts *experts,
                            const moe_sorting *part, const float *in);
void moe_cpu_layer_norm(moe_device *device, const moe_layer_norm *norm, int tokens);
void moe_cpu_activate(moe_device *device, float *rows, const float *bias, moe_curve curve,
                      int width, int tokens);
void moe_cpu_store_patches(moe_device *device, const moe_patches *patches, const float *in,
                           int first, int count);
void moe_cpu_attend_patches(moe_device *device, const moe_patches *patches, float *out, int first,
                            int count);
void moe_cpu_sift(moe_device *device, moe_guess *out, const moe_sieve *sieve, const float *in,
                  int tokens);

#endif
