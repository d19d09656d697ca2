/* The parts of a layer, for the trunk and for an MTP block. */
#ifndef MOE_MODEL_LAYER_H
#define MOE_MODEL_LAYER_H

#include "engine/model/pass.h"

/* A step under way. */
typedef struct moe_pass {
    const moe_forward *f;
    const moe_stage *cpu;
    const moe_stage *at; /* which has x */
    float *x;
    int tokens; /* rows of x */
    bool owed;  /* the CPU's `mixed` has a sum of experts that x still lacks */
    moe_error *err;
} moe_pass;

/* For the step whose inputs were last sent. */
static inline moe_pass moe_pass_at(const moe_forward *f, const moe_stage *at, moe_error *err)
{
    return (moe_pass){f, &f->stages[MOE_CPU], at, at->x, f->counts.tokens, false, err};
}

static inline size_t moe_pass_bytes(const moe_pass *p, size_t width)
{
    return p->tokens * width * sizeof(float);
}

static inline void *moe_packed_after(const moe_pass *p, float *rows, size_t width)
{
    return (uint8_t *)rows + moe_rows_span(p->tokens, width);
}

/* Takes x there by way of the host, since consumer cards have no peer access. */
int moe_move_to(moe_pass *p, const moe_stage *next);

/* Adds to x, unless `addend` is NULL, and leaves its norm in `normed`. */
void moe_add_norm(const moe_pass *p, const float *addend, const float *gain);

/* What the CPU computed of the last feed-forward part, for the next norm to add; or NULL. */
const float *moe_settle(moe_pass *p);

void moe_project(const moe_pass *p, const moe_product *products, int count, const float *in);
/* moe_add_norm(), and then products of the norm. */
void moe_norm_project(moe_pass *p, const float *addend, const float *gain,
                      const moe_product *products, int count);

/* out[i] = rows[ids[i]], all as wide as x and on its device */
void moe_take_rows(const moe_pass *p, float *out, const float *rows, int row_count,
                   const int32_t *ids, int count);

/* It first adds `addend` to x, and leaves in `mixed` what the mixer adds. */
int moe_mix(moe_pass *p, const moe_placed_layer *layer, const float *addend);

/* Only the part of attention that later tokens need. */
int moe_store_keys(moe_pass *p, const moe_placed_layer *layer, const float *addend);

/* Without its inputs and its output. */
moe_deltanet moe_deltanet_of(const moe_shape *shape, const moe_placed_layer *layer);

/* feed_forward.c */
int moe_feed_forward(moe_pass *p, const moe_placed_layer *layer);

#endif
