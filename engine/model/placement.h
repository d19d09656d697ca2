/*
 * Where each part of a model goes, and what that takes of each device. All of it is arithmetic on
 * a model's header: nothing here opens a device or reads a matrix.
 */
#ifndef MOE_MODEL_PLACEMENT_H
#define MOE_MODEL_PLACEMENT_H

#include "engine/model/weights.h"
#include "kernels/cpu/cpu.h"
#include "kernels/gpu.h"

/*
 * The GPUs take the last layers, each a consecutive share, and the last GPU takes the head. Any
 * layers before theirs are wholly on the CPU, so a zeroed placement is all on the CPU. Embeddings
 * are looked up on the CPU, unless they are tied to a head that is on a GPU. No matrix is on two
 * devices, but for cached experts. An MTP block goes as the last layer does.
 */
typedef struct moe_placement {
    int gpu_count;
    int layers[MOE_MAX_GPUS];        /* 1 or more each */
    int expert_layers[MOE_MAX_GPUS]; /* how many of those, from the first, keep their experts */
    bool cpu_kv;                     /* KV is in RAM, and the CPU attends */

    /* Of the experts that a GPU's layers keep in RAM. */
    bool streams, caches;
    size_t cache_bytes[MOE_MAX_GPUS]; /* beside what the cache borrows */
} moe_placement;

typedef struct moe_capacity {
    int tokens, runs, outputs; /* in one step */
    int pages, slots;
    moe_type key_type, value_type; /* any with a moe_kv_name(), but no TBQP3 values */
    moe_cpu_options cpu;
    moe_placement placement;
    int drafts; /* among a step's tokens */
} moe_capacity;

/* Fails, with the cause, unless the model can be placed so. The functions below assume it can. */
int moe_placement_check(const moe_weights *weights, const moe_placement *placement, moe_error *err);

/* Over all layers, wherever they are. A model without DeltaNet has states of 0 bytes. */
size_t moe_page_bytes(const moe_weights *weights, moe_type key_type, moe_type value_type);
size_t moe_state_bytes(const moe_weights *weights);

/* Bytes on one device. */
typedef struct moe_holding {
    size_t dense, experts; /* weights; the CPU's are those that it reads in the mapped files */
    size_t kv, states;
    size_t work;  /* activations, logits, the step's inputs and the device's workspace */
    size_t cache; /* of experts */
} moe_holding;

static inline size_t moe_holding_total(const moe_holding *held)
{
    return held->dense + held->experts + held->kv + held->states + held->work + held->cache;
}

typedef struct moe_footprint {
    /* The total of each is exactly its arena. kernels/gpu.h says what a card adds to that. */
    moe_holding gpus[MOE_MAX_GPUS];
    moe_holding cpu;
    size_t ram;    /* all that is allocated on the host: cpu.kv + cpu.states + cpu.work */
    size_t pinned; /* the part of cpu.work that is pinned, each GPU's staging included */
} moe_footprint;

/* Counted by the code that reserves it, in a time that grows only with the number of layers. */
moe_footprint moe_forward_footprint(const moe_weights *weights, const moe_capacity *capacity);

typedef enum {
    MOE_READ_BY_CPU, /* worth locking */
    MOE_ON_GPU_ONLY, /* never read again once uploaded */
} moe_residence;

/*
 * Where such matrices lie, by rising address, with those that touch joined. The ranges are not
 * rounded to pages. The caller frees the array; NULL means that memory ran out.
 */
moe_mapping *moe_placement_ranges(const moe_weights *weights, const moe_placement *placement,
                                  moe_residence residence, int *count);

#endif
