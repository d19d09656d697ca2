/* Each model grows from its minimum within an equal share of the cards and of the RAM. */
#include "engine/plan/draft.h"

#define AUTO_PARALLEL 8
#define PROMPT_BATCH 512 /* a smaller one makes reading a prompt much slower */
#define AUTO_BATCH 1024
#define RESIDENT_BATCH 2048 /* where no weight is left to the CPU, a step is short even so */

/* The most that `cache_size auto` takes. */
#define CACHED_CONTEXTS 4
#define CACHED_SNAPSHOTS 64

typedef struct growth {
    const moe_draft *draft;
    moe_allotment *plan;
    uint64_t ram;  /* the most that the whole draft may use */
    uint64_t step; /* the most that step_bytes() may be */
} growth;

/* What `parallel` and `batch` take of the cards, with CUDA's own. */
static uint64_t step_bytes(const moe_allotment *plan)
{
    uint64_t bytes = 0;
    EACH_ENGINE (engine, plan)
        for (int i = 0; i < card_count(engine); i++)
            bytes += engine->footprint.gpus[i].states + engine->footprint.gpus[i].work;
    return bytes;
}

/* What the cards have left for those, for context and for experts. */
static uint64_t spare_on_cards(const moe_allotment *plan)
{
    uint64_t bytes = 0;
    EACH_ENGINE (engine, plan)
        for (int i = 0; i < card_count(engine); i++)
            bytes += engine->leases[i].budget - engine->leases[i].bytes +
                     (engine->experts.least ? 0 : engine->footprint.gpus[i].experts);
    return bytes;
}

/* The dense weights on cards that cannot hold them all, which may still yield. */
static uint64_t optional_layer_bytes(const moe_allotment *plan)
{
    uint64_t bytes = 0;
    EACH_ENGINE (engine, plan)
        for (int i = 0; engine->layers.least < engine->layers.most && i < card_count(engine); i++)
            bytes += engine->footprint.gpus[i].dense;
    return bytes;
}

static uint64_t ram_used(const moe_draft *draft)
{
    return moe_ram_used(draft, draft->count);
}

/* Keeps a change if it fits, and otherwise goes back to how things were. */
static bool attempt(const growth *g, void (*set)(moe_allotment *, int), int value)
{
    const moe_allotment before = *g->plan;
    set(g->plan, value);
    if (moe_arrange(g->plan) && ram_used(g->draft) <= g->ram && step_bytes(g->plan) <= g->step)
        return true;
    *g->plan = before;
    return false;
}

/* From `low`, which it has now, to the most that fits: a multiple of `step`, or `high`. */
static void grow(const growth *g, void (*set)(moe_allotment *, int), int low, int high, int step)
{
    if (high <= low || attempt(g, set, high))
        return;
    int fits = low / step;
    int too_much = (high + step - 1) / step;
    while (too_much - fits > 1) {
        const int middle = fits + (too_much - fits) / 2;
        *(attempt(g, set, middle * step) ? &fits : &too_much) = middle;
    }
}

static void set_parallel(moe_allotment *plan, int parallel)
{
    plan->quotas.parallel = parallel;
}

static void set_batch(moe_allotment *plan, int batch)
{
    plan->quotas.batch = batch;
}

static void set_aside_pages(moe_allotment *plan, int pages)
{
    plan->quotas.aside_pages = pages;
}

static void set_aside_states(moe_allotment *plan, int states)
{
    plan->quotas.aside_states = states;
}

static void set_f16_context(moe_allotment *plan, int context)
{
    moe_set_kv(plan, MOE_F16);
    moe_set_context(plan, context);
}

static void set_cache(moe_allotment *plan, int mebibytes)
{
    plan->quotas.cache_bytes = (uint64_t)mebibytes * MIB;
}

/* Towards room for so many tokens and snapshots, taking at most one of so many parts of the RAM. */
static void grow_cache(const growth *g, int64_t tokens, int snapshots, int parts)
{
    const moe_vault_shape cache = moe_vault_shape_of(&g->plan->quotas);
    const uint64_t used = ram_used(g->draft);
    const uint64_t wanted = (uint64_t)tokens / MOE_PAGE_TOKENS * moe_cell_bytes(&cache, MOE_PAGE) +
                            (uint64_t)snapshots * moe_cell_bytes(&cache, MOE_SNAPSHOT);
    if (!g->plan->settings->cache_chosen)
        grow(&(growth){g->draft, g->plan, used + excess(g->ram, used) / (uint64_t)parts, g->step},
             set_cache, (int)(cache.size / MIB), (int)(wanted / MIB + 1), 1);
}

static void grow_parallel(const growth *g)
{
    const moe_quotas *quotas = &g->plan->quotas;
    if (!g->plan->settings->parallel)
        grow(g, set_parallel, quotas->parallel, least(AUTO_PARALLEL, quotas->batch), 1);
}

static void grow_batch(const growth *g, int widest)
{
    if (!g->plan->settings->batch)
        grow(g, set_batch, g->plan->quotas.batch, least(widest, moe_longest_context(g->plan)),
             LEAST_BATCH);
}

static void grow_context(const growth *g, int longest)
{
    grow(g, moe_set_context, g->plan->quotas.context, least(longest, moe_longest_context(g->plan)),
         CONTEXT_STEP);
}

/* Context needs the rest, so each may take a quarter of the RAM and a sixteenth of the cards. */
static void grow_step(const growth *g)
{
    const uint64_t ram = excess(g->ram, ram_used(g->draft)) / 4;
    const uint64_t cards = spare_on_cards(g->plan) / 16;
    const uint64_t for_prompts = (spare_on_cards(g->plan) + optional_layer_bytes(g->plan)) / 8;
    grow_parallel(
        &(growth){g->draft, g->plan, ram_used(g->draft) + ram, step_bytes(g->plan) + cards});
    const uint64_t most_ram = ram_used(g->draft) + ram, step = step_bytes(g->plan);
    grow_batch(&(growth){g->draft, g->plan, most_ram, step + cards}, AUTO_BATCH);
    grow_batch(&(growth){g->draft, g->plan, most_ram, step + for_prompts}, PROMPT_BATCH);
}

/* From here on, nothing may push a layer or its experts off the cards. */
static void hold(moe_allotment *plan)
{
    for (int i = 0; i < plan->engine_count; i++) {
        moe_engine_plan *engine = &plan->engines[i];
        engine->layers.least = moe_gpu_layers(engine);
        engine->experts.least = moe_gpu_expert_layers(engine);
    }
}

static bool may_lock(const moe_draft *draft)
{
    return moe_ram_weights(draft, draft->count) + MOE_UNLOCKED_BYTES <= draft->machine->memory;
}

static void grow_drafts(const growth *g)
{
    const moe_settings *settings = g->plan->settings;
    if (settings->speculate == MOE_SPECULATE_AUTO)
        grow(g, moe_set_drafts, g->plan->quotas.speculation.drafts, moe_wanted_drafts(settings), 1);
}

/* It is not worth leaving the weights unlocked. */
static void add_mtp(const growth *g)
{
    moe_allotment *plan = g->plan;
    if (plan->settings->speculate != MOE_SPECULATE_AUTO || !plan->with_mtp ||
        !plan->quotas.speculation.drafts)
        return;
    const moe_allotment before = *plan;
    const bool locks = plan->settings->mlock != MOE_MLOCK_OFF && may_lock(g->draft);
    if (attempt(g, moe_set_mtp, true) && locks && !may_lock(g->draft))
        *plan = before;
}

static bool leaves_the_cpu_idle(const moe_allotment *plan)
{
    EACH_ENGINE (engine, plan)
        if (engine->footprint.cpu.experts)
            return false;
    return true;
}

static bool has_all_layers(const moe_allotment *plan)
{
    EACH_ENGINE (engine, plan)
        if (engine->layers.least < engine->layers.most)
            return false;
    return true;
}

static bool has_all_experts(const moe_allotment *plan)
{
    EACH_ENGINE (engine, plan)
        if (engine->experts.least < engine->experts.most)
            return false;
    return true;
}

static void grow_on_cpu(const growth *g)
{
    grow_cache(g, 0, USUAL_SNAPSHOTS, 3);
    grow_step(g);
    grow_context(g, NEEDED_CONTEXT);
    grow_cache(g, least(NEEDED_CONTEXT, moe_longest_context(g->plan)), USUAL_SNAPSHOTS, 3);
    grow_drafts(g);
    add_mtp(g);
    attempt(g, set_f16_context,
            most(g->plan->quotas.context, least(NEEDED_CONTEXT, moe_longest_context(g->plan))));
    grow_cache(g, moe_longest_context(g->plan), 2 * USUAL_SNAPSHOTS, 2);
    grow_context(g, MOE_MAX_CONTEXT);
}

static void grow_on_cards(const growth *g)
{
    moe_allotment *plan = g->plan;
    grow_cache(g, 0, USUAL_SNAPSHOTS, 3);
    grow_step(g);
    grow_context(g, NEEDED_CONTEXT);
    const bool partly = !has_all_layers(plan);
    if (partly)
        hold(plan);
    grow_drafts(g);
    if (!partly)
        grow_context(g, WANTED_CONTEXT);
    /* An MTP block may take the place of experts, unless every step would then begin to wait. */
    if (leaves_the_cpu_idle(plan))
        hold(plan);
    add_mtp(g);
    hold(plan);
    /* Only where it costs neither context nor weights. */
    if (plan->quotas.context >= least(WANTED_CONTEXT, moe_longest_context(plan)))
        attempt(g, set_f16_context, plan->quotas.context);
}

/* Spends what is too little for another layer's experts, or is left once all of them fit. */
static void fill_cards(const growth *g)
{
    moe_allotment *plan = g->plan;
    grow_context(g, WANTED_CONTEXT);
    attempt(g, set_batch, plan->quotas.batch); /* a larger budget may hold more experts */
    hold(plan);
    grow_batch(g, AUTO_BATCH);
    grow_parallel(g);
    hold(plan);
    if (!has_all_layers(plan) || !has_all_experts(plan))
        return;
    if (!plan->engines->footprint.cpu.experts && !plan->settings->gpu.cpu_kv &&
        moe_gpu_layers(plan->engines) == plan->weights->shape.layers)
        grow_batch(g, RESIDENT_BATCH);
    grow_context(g, MOE_MAX_CONTEXT);
}

/* A conversation that outlives a reload comes before requests that would otherwise only queue. */
static void grow_aside(const growth *g)
{
    const moe_quotas *quotas = &g->plan->quotas;
    grow_cache(g, quotas->context, 2 * USUAL_SNAPSHOTS, 1);
    grow(g, set_aside_pages, quotas->aside_pages, moe_pages_for(quotas->context), 1);
    grow(g, set_aside_states, quotas->aside_states, most(quotas->parallel, AUTO_PARALLEL), 1);
    grow_cache(g, (int64_t)CACHED_CONTEXTS * quotas->context, CACHED_SNAPSHOTS, 2);
}

void moe_grow(const moe_draft *draft)
{
    /* A quarter stays free, since the machine has other work. Unified memory has left its fifth. */
    uint64_t spare = draft->machine->memory - moe_ram_for_system(draft) - ram_used(draft);
    if (!moe_ram_is_unified(draft))
        spare = spare / 4 * 3;
    const uint64_t limit = ram_used(draft) + spare;

    for (int i = 0; i < draft->count; i++) {
        const growth g = {draft, draft->plans[i], ram_used(draft) + spare / (uint64_t)draft->count,
                          UINT64_MAX};
        if (has_cards(g.plan)) {
            grow_on_cards(&g);
            fill_cards(&g);
        } else {
            grow_on_cpu(&g);
        }
        grow_aside(&g);
    }

    /* What one model did not need of a card goes to the others. */
    for (int i = 0; draft->count > 1 && i < draft->count; i++) {
        const growth g = {draft, draft->plans[i], limit, UINT64_MAX};
        if (!has_cards(g.plan))
            continue;
        moe_set_budgets(draft, g.plan, MOE_UP_TO_THE_MARGIN);
        fill_cards(&g);
        grow_aside(&g);
    }
}
