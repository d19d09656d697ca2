/*
 * The forward pass over a ragged batch, and the memory of sequences: numbered KV pages, each
 * covering every attention layer, and numbered slots, each holding every recurrent state. The
 * caller decides which sequence uses which. Nothing allocates after moe_forward_new().
 */
#ifndef MOE_MODEL_FORWARD_H
#define MOE_MODEL_FORWARD_H

#include "engine/model/weights.h"
#include "kernels/cpu/cpu.h"

typedef struct moe_capacity {
    int tokens, runs, outputs; /* in one step */
    int pages, slots;
    moe_type key_type, value_type; /* F16 or Q8_0 */
    moe_cpu_options cpu;
} moe_capacity;

/* Arithmetic for planning. A model without DeltaNet has states of 0 bytes. */
size_t moe_page_bytes(const moe_weights *weights, moe_type key_type, moe_type value_type);
size_t moe_state_bytes(const moe_weights *weights);
size_t moe_forward_bytes(const moe_weights *weights, const moe_capacity *capacity); /* in all */

typedef struct moe_forward moe_forward;

/* Starts the CPU pool. One thread at a time may use the result. */
moe_forward *moe_forward_new(const moe_weights *weights, const moe_capacity *capacity,
                             moe_error *err);
void moe_forward_free(moe_forward *forward);

/*
 * `unwanted` is asked between the layers of each step. If it returns true the step fails with
 * MOE_E_UNAVAILABLE. Its sequences are then lost, and all others are intact.
 */
void moe_forward_watch(moe_forward *forward, bool (*unwanted)(void *context), void *context);

/* What one sequence adds in a step. */
typedef struct moe_chunk {
    const int32_t *tokens; /* valid ids */
    int count;             /* 1 or more */
    int past;              /* tokens already computed; at 0 the slot's old state is ignored */
    const int32_t *pages;  /* enough for past + count; no other chunk writes to them */
    int slot;
    int outputs; /* logits are wanted after this many of the last tokens */
    const moe_save *saves;
    int save_count; /* a step has at most capacity.slots in all */
} moe_chunk;

/* Returns a row of shape.vocab logits for each output, in order, writable until the next step. */
float *moe_forward_step(moe_forward *forward, const moe_chunk *chunks, int count, moe_error *err);

void moe_forward_copy_page(moe_forward *forward, int to, int from);
void moe_forward_copy_state(moe_forward *forward, int to, int from);

/* To and from host memory of moe_page_bytes() or moe_state_bytes(); done when they return. */
void moe_forward_export_page(moe_forward *forward, int page, void *to);
void moe_forward_import_page(moe_forward *forward, int page, const void *from);
void moe_forward_export_state(moe_forward *forward, int slot, void *to);
void moe_forward_import_state(moe_forward *forward, int slot, const void *from);

#endif
