/* What cards do about the experts that do not fit them: streaming, and a cache. */
#include "engine/plan/growth.h"

/* Whether some layer is on a card and its experts are not. */
static bool splits_any_layer(const moe_allotment *plan)
{
    EACH_ENGINE (engine, plan)
        if (plan->weights->shape.experts && split_layers(engine))
            return true;
    return false;
}

static void set_streams(moe_allotment *plan, int streams)
{
    for (int i = 0; i < plan->engine_count; i++)
        plan->engines[i].capacity.placement.streams = streams;
}

static void set_caches(moe_allotment *plan, int caches)
{
    for (int i = 0; i < plan->engine_count; i++)
        plan->engines[i].capacity.placement.caches = caches;
}

/* On unified memory a cached expert would be in the same RAM twice. */
static bool may_cache(const moe_allotment *plan)
{
    EACH_ENGINE (engine, plan)
        EACH_LEASE (lease, engine)
            if (lease->card->unified)
                return false;
    return plan->settings->gpu.cpu_experts < 0;
}

void moe_start_offload(const moe_growth *g, int batch)
{
    const moe_growth keeping = moe_keeping_lock(g);
    if (!splits_any_layer(g->plan))
        return;
    if (may_cache(g->plan))
        moe_attempt(&keeping, set_caches, true);
    if (g->plan->quotas.batch > MOE_NARROW_TOKENS && moe_attempt(&keeping, set_streams, true))
        moe_grow_batch(&keeping, batch);
}

/*
 * A cache with two thirds of a layer's experts seldom misses, and more would gain less than a layer
 * that stays whole does by never waiting for the CPU.
 */
static int layers_to_keep_whole(const moe_engine_plan *engine)
{
    return moe_most(0, 3 * engine->expert_room - 2 * moe_gpu_layers(engine));
}

static void release_layer(moe_allotment *plan, int index)
{
    moe_bounds *experts = &plan->engines[index].experts;
    experts->least = experts->most = moe_gpu_expert_layers(&plan->engines[index]) - 1;
}

void moe_grow_offload(const moe_growth *g)
{
    moe_allotment *plan = g->plan;
    const moe_growth keeping = moe_keeping_lock(g);
    for (int i = 0; i < plan->engine_count; i++)
        plan->engines[i].expert_room = moe_gpu_expert_layers(&plan->engines[i]);
    if (!splits_any_layer(plan) || !may_cache(plan))
        return;

    for (int i = 0; i < plan->engine_count; i++) {
        moe_engine_plan *engine = &plan->engines[i];
        engine->experts = (moe_bounds){layers_to_keep_whole(engine), engine->expert_room};
    }
    moe_start_offload(g, STREAMED_BATCH);
    moe_hold(plan);
    const bool caches = plan->engines->capacity.placement.caches;

    /* Cached experts stay in RAM too, so a layer stays whole where that has no room for it. */
    for (int i = 0; caches && i < plan->engine_count; i++)
        while (moe_gpu_expert_layers(&plan->engines[i]) > layers_to_keep_whole(&plan->engines[i]) &&
               moe_attempt(&keeping, release_layer, i))
            continue;
}

void moe_fill_with_cache(moe_allotment *plan)
{
    for (int i = 0; i < plan->engine_count; i++) {
        moe_engine_plan *engine = &plan->engines[i];
        moe_placement *placement = &engine->capacity.placement;
        placement->caches &= split_layers(engine) > 0;
        for (int card = 0; placement->caches && card < placement->gpu_count; card++) {
            const moe_lease *lease = &engine->leases[card];
            const uint64_t left = excess(lease->budget, lease->bytes);
            const uint64_t all = engine->footprint.cpu.experts;
            placement->cache_bytes[card] = moe_least_size(left, all) / MOE_GPU_PAGE * MOE_GPU_PAGE;
        }
        moe_count_cards(engine, plan->weights);
    }
}
