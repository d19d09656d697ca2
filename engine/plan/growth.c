#include "engine/plan/growth.h"

uint64_t moe_step_bytes(const moe_allotment *plan)
{
    uint64_t bytes = 0;
    EACH_ENGINE (engine, plan)
        for (int i = 0; i < card_count(engine); i++)
            bytes += engine->footprint.gpus[i].states + engine->footprint.gpus[i].work;
    return bytes;
}

static bool may_lock(const moe_draft *draft)
{
    return moe_ram_weights(draft, draft->count) + MOE_UNLOCKED_BYTES <= draft->machine->memory;
}

moe_growth moe_keeping_lock(const moe_growth *g)
{
    moe_growth keeping = *g;
    for (int i = 0; i < g->draft->count; i++)
        keeping.locks |= g->draft->plans[i]->settings->mlock != MOE_MLOCK_OFF;
    keeping.locks &= may_lock(g->draft);
    return keeping;
}

bool moe_attempt(const moe_growth *g, moe_change *set, int value)
{
    const moe_allotment before = *g->plan;
    set(g->plan, value);
    if (moe_arrange(g->plan) && moe_ram_used(g->draft, g->draft->count) <= g->ram &&
        moe_step_bytes(g->plan) <= g->step && (!g->locks || may_lock(g->draft)))
        return true;
    *g->plan = before;
    return false;
}

void moe_grow_to(const moe_growth *g, moe_change *set, int low, int high, int step)
{
    if (high <= low || moe_attempt(g, set, high))
        return;
    int fits = low / step;
    int too_much = (high + step - 1) / step;
    while (too_much - fits > 1) {
        const int middle = fits + (too_much - fits) / 2;
        *(moe_attempt(g, set, middle * step) ? &fits : &too_much) = middle;
    }
}

void moe_set_batch(moe_allotment *plan, int batch)
{
    plan->quotas.batch = batch;
}

void moe_grow_batch(const moe_growth *g, int widest)
{
    if (!g->plan->settings->batch)
        moe_grow_to(g, moe_set_batch, g->plan->quotas.batch, moe_context_up_to(g->plan, widest),
                    LEAST_BATCH);
}

void moe_hold(moe_allotment *plan)
{
    for (int i = 0; i < plan->engine_count; i++) {
        moe_engine_plan *engine = &plan->engines[i];
        engine->layers.least = moe_gpu_layers(engine);
        engine->experts.least = moe_gpu_expert_layers(engine);
    }
}
