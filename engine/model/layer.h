/* The parts of a layer, for the trunk and for an MTP block. */
#ifndef MOE_MODEL_LAYER_H
#define MOE_MODEL_LAYER_H

#include "engine/model/pass.h"

/* A step under way. */
typedef struct moe_pass {
    const moe_forward *f;
    const moe_stage *cpu;
    const moe_stage *at; /* which has x */
    int tokens;          /* rows of x */
    bool owed;           /* the CPU's `mixed` has a sum of experts that x still lacks */
    moe_error *err;
} moe_pass;

/* For the step whose inputs were last sent. */
static inline moe_pass moe_pass_at(const moe_forward *f, int home, moe_error *err)
{
    return (moe_pass){f, &f->stages[MOE_CPU], &f->stages[home], f->counts.tokens, false, err};
}

/* Takes x there by way of the host, since consumer cards have no peer access. */
int moe_move_to(moe_pass *p, const moe_stage *next);

/* Adds to x, unless `addend` is NULL, and leaves its norm in `normed`. */
void moe_add_norm(const moe_pass *p, const float *addend, const float *gain);

/* The norm that follows a feed-forward part also adds whatever the CPU computed of it. */
void moe_settle_and_norm(moe_pass *p, const float *gain);

void moe_project(const moe_pass *p, const moe_product *products, int count, const float *in);

/* out[i] = rows[ids[i]], all as wide as x and on its device */
void moe_take_rows(const moe_pass *p, float *out, const float *rows, int row_count,
                   const int32_t *ids, int count);

/* From `normed`. It leaves in `mixed` what the mixer adds to x. */
int moe_mix(const moe_pass *p, const moe_placed_layer *layer);

/* Only the part of attention that later tokens need. */
int moe_store_keys(const moe_pass *p, const moe_placed_layer *layer);

int moe_feed_forward(moe_pass *p, const moe_placed_layer *layer);

/* Without its inputs and its output. */
moe_deltanet moe_deltanet_of(const moe_shape *shape, const moe_placed_layer *layer);

#endif
