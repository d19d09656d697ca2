/* Trying changes to a model's plan, within what it may take. */
#ifndef MOE_PLAN_GROWTH_H
#define MOE_PLAN_GROWTH_H

#include "engine/plan/draft.h"

typedef struct moe_growth {
    const moe_draft *draft;
    moe_allotment *plan;
    uint64_t ram;  /* the most that the whole draft may use */
    uint64_t step; /* the most that moe_step_bytes() may be */
    bool locks;    /* the weights must stay few enough to be locked */
} moe_growth;

typedef void moe_change(moe_allotment *plan, int value);

/* What `parallel` and `batch` take of the cards, with CUDA's own. */
uint64_t moe_step_bytes(const moe_allotment *plan);

/* A copy of `g` that is unable to give up locking the weights if they can be locked now. */
moe_growth moe_keeping_lock(const moe_growth *g);

/* Keeps a change if it fits, and otherwise goes back to how things were. */
bool moe_attempt(const moe_growth *g, moe_change *set, int value);

/* From `low`, which it has now, to the most that fits: a multiple of `step`, or `high`. */
void moe_grow_to(const moe_growth *g, moe_change *set, int low, int high, int step);

void moe_set_batch(moe_allotment *plan, int batch);
void moe_grow_batch(const moe_growth *g, int widest);

/* From here on, nothing may push a layer or its experts off the cards. */
void moe_hold(moe_allotment *plan);

/* vision.c: on the cards if it may and fits, and otherwise on the CPU. */
void moe_add_tower(const moe_growth *g, bool may_use_cards);

/* offload.c */

/* Makes room for a cache in borrowed memory, and for streaming steps of up to `batch` tokens. */
void moe_start_offload(const moe_growth *g, int batch);

/* Gives up whole layers of experts for wider streamed steps, and for a cache. */
void moe_grow_offload(const moe_growth *g);

/* Gives the cache all that the budgets leave. Nothing may be arranged afterwards. */
void moe_fill_with_cache(moe_allotment *plan);

#define STREAMED_BATCH 4096

#endif
