/* Each model grows from its minimum within an equal share of the cards and of the RAM. */
#include "engine/plan/growth.h"

#define AUTO_PARALLEL 8
#define PROMPT_BATCH 512 /* a smaller one makes reading a prompt much slower */
#define AUTO_BATCH 1024
#define EARLY_STREAMED_BATCH 2048 /* before context */
#define RESIDENT_BATCH 2048       /* where no weight is left to the CPU, a step is short even so */

/* The most that `cache_size auto` takes. */
#define CACHED_CONTEXTS 4
#define CACHED_SNAPSHOTS 64

/* What the cards have left for steps, for context and for experts. */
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

static void set_parallel(moe_allotment *plan, int parallel)
{
    plan->quotas.parallel = parallel;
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
static void grow_cache(const moe_growth *g, int64_t tokens, int snapshots, int parts)
{
    const moe_vault_shape cache = moe_vault_shape_of(&g->plan->quotas);
    const uint64_t used = ram_used(g->draft);
    const uint64_t wanted = (uint64_t)tokens / MOE_PAGE_TOKENS * moe_cell_bytes(&cache, MOE_PAGE) +
                            (uint64_t)snapshots * moe_cell_bytes(&cache, MOE_SNAPSHOT);
    if (!g->plan->settings->cache_chosen)
        moe_grow_to(&(moe_growth){g->draft, g->plan,
                                  .ram = used + excess(g->ram, used) / (uint64_t)parts,
                                  .step = g->step},
                    set_cache, (int)(cache.size / MIB), (int)(wanted / MIB + 1), 1);
}

static void grow_parallel(const moe_growth *g)
{
    const moe_quotas *quotas = &g->plan->quotas;
    if (!g->plan->settings->parallel)
        moe_grow_to(g, set_parallel, quotas->parallel, moe_least(AUTO_PARALLEL, quotas->batch), 1);
}

static void grow_context(const moe_growth *g, int longest)
{
    moe_grow_to(g, moe_set_context, g->plan->quotas.context, moe_context_up_to(g->plan, longest),
                CONTEXT_STEP);
}

/* Context needs the rest, so each may take a quarter of the RAM and a sixteenth of the cards. */
static void grow_step(const moe_growth *g)
{
    const uint64_t ram = excess(g->ram, ram_used(g->draft)) / 4;
    const uint64_t cards = spare_on_cards(g->plan) / 16;
    const uint64_t for_prompts = (spare_on_cards(g->plan) + optional_layer_bytes(g->plan)) / 8;
    grow_parallel(&(moe_growth){g->draft, g->plan, .ram = ram_used(g->draft) + ram,
                                .step = moe_step_bytes(g->plan) + cards});
    const uint64_t most_ram = ram_used(g->draft) + ram, step = moe_step_bytes(g->plan);
    moe_grow_batch(&(moe_growth){g->draft, g->plan, .ram = most_ram, .step = step + cards},
                   AUTO_BATCH);
    moe_grow_batch(&(moe_growth){g->draft, g->plan, .ram = most_ram, .step = step + for_prompts},
                   PROMPT_BATCH);
}

static void grow_drafts(const moe_growth *g)
{
    const moe_settings *settings = g->plan->settings;
    if (settings->speculate == MOE_SPECULATE_AUTO)
        moe_grow_to(g, moe_set_drafts, g->plan->quotas.speculation.drafts,
                    moe_wanted_drafts(settings), 1);
}

/* It is not worth leaving the weights unlocked. */
static void add_mtp(const moe_growth *g)
{
    moe_allotment *plan = g->plan;
    if (plan->settings->speculate != MOE_SPECULATE_AUTO || !plan->with_mtp ||
        !plan->quotas.speculation.drafts)
        return;
    const moe_growth keeping = moe_keeping_lock(g);
    moe_attempt(&keeping, moe_set_mtp, true);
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

static void grow_on_cpu(const moe_growth *g)
{
    grow_cache(g, 0, USUAL_SNAPSHOTS, 3);
    grow_step(g);
    grow_context(g, NEEDED_CONTEXT);
    grow_cache(g, moe_context_up_to(g->plan, NEEDED_CONTEXT), USUAL_SNAPSHOTS, 3);
    moe_add_tower(g, false);
    grow_drafts(g);
    add_mtp(g);
    moe_attempt(g, set_f16_context,
                moe_most(g->plan->quotas.context, moe_context_up_to(g->plan, NEEDED_CONTEXT)));
    grow_cache(g, moe_longest_context(g->plan), 2 * USUAL_SNAPSHOTS, 2);
    grow_context(g, MOE_MAX_CONTEXT);
}

static void grow_on_cards(const moe_growth *g)
{
    moe_allotment *plan = g->plan;
    grow_cache(g, 0, USUAL_SNAPSHOTS, 3);
    grow_step(g);
    grow_context(g, NEEDED_CONTEXT);
    const bool partly = !has_all_layers(plan);
    if (partly)
        moe_hold(plan);
    moe_add_tower(g, !partly);
    moe_start_offload(g, EARLY_STREAMED_BATCH);
    grow_drafts(g);
    if (!partly)
        grow_context(g, WANTED_CONTEXT);
    /* An MTP block may take the place of experts, unless every step would then begin to wait. */
    if (leaves_the_cpu_idle(plan))
        moe_hold(plan);
    add_mtp(g);
    moe_hold(plan);
    /* Only where it costs neither context nor weights. */
    if (plan->quotas.context >= moe_context_up_to(plan, WANTED_CONTEXT))
        moe_attempt(g, set_f16_context, plan->quotas.context);
}

/* Spends what is too little for another layer's experts, or is left once all of them fit. */
static void fill_cards(const moe_growth *g)
{
    moe_allotment *plan = g->plan;
    grow_context(g, WANTED_CONTEXT);
    moe_attempt(g, moe_set_batch, plan->quotas.batch); /* a larger budget may hold more experts */
    moe_hold(plan);
    moe_grow_batch(g, AUTO_BATCH);
    grow_parallel(g);
    moe_hold(plan);
    if (!has_all_layers(plan) || !has_all_experts(plan))
        return;
    moe_start_offload(g, STREAMED_BATCH);
    if (!plan->engines->footprint.cpu.experts && !plan->settings->gpu.cpu_kv &&
        moe_gpu_layers(plan->engines) == plan->weights->shape.layers)
        moe_grow_batch(g, RESIDENT_BATCH);
    grow_context(g, MOE_MAX_CONTEXT);
}

static void save_one_context(const moe_growth *g)
{
    grow_cache(g, g->plan->quotas.context, 2 * USUAL_SNAPSHOTS, 1);
}

/* A conversation that outlives a reload comes before requests that would otherwise only queue. */
static void grow_aside(const moe_growth *g)
{
    const moe_quotas *quotas = &g->plan->quotas;
    save_one_context(g);
    moe_grow_to(g, set_aside_pages, quotas->aside_pages, moe_pages_for(quotas->context), 1);
    moe_grow_to(g, set_aside_states, quotas->aside_states,
                moe_most(quotas->parallel, AUTO_PARALLEL), 1);
    grow_cache(g, (int64_t)CACHED_CONTEXTS * quotas->context, CACHED_SNAPSHOTS, 2);
}

/* What one model did not need of a card goes to the others. */
static void share_leftovers(const moe_draft *draft, uint64_t ram)
{
    for (int i = 0; draft->count > 1 && i < draft->count; i++) {
        const moe_growth g = {draft, draft->plans[i], .ram = ram, .step = UINT64_MAX};
        if (!has_cards(g.plan))
            continue;
        moe_set_budgets(draft, g.plan, MOE_UP_TO_THE_MARGIN);
        fill_cards(&g);
    }
    for (int i = 0; i < draft->count; i++)
        moe_set_budgets(draft, draft->plans[i], MOE_EQUAL_SHARE);
}

void moe_grow(const moe_draft *draft)
{
    /* A quarter stays free, since the machine has other work. Unified memory has left its fifth. */
    uint64_t spare = draft->machine->memory - moe_ram_for_system(draft) - ram_used(draft);
    if (!moe_ram_is_unified(draft))
        spare = spare / 4 * 3;
    const uint64_t limit = ram_used(draft) + spare;

    uint64_t with_cards = 0;
    for (int i = 0; i < draft->count; i++) {
        const moe_growth g = {draft, draft->plans[i],
                              .ram = ram_used(draft) + spare / (uint64_t)draft->count,
                              .step = UINT64_MAX};
        if (has_cards(g.plan)) {
            grow_on_cards(&g);
            fill_cards(&g);
            with_cards++;
        } else {
            grow_on_cpu(&g);
            grow_aside(&g);
        }
    }
    share_leftovers(draft, limit);

    for (int i = 0; with_cards && i < draft->count; i++) {
        if (!has_cards(draft->plans[i]))
            continue;
        const uint64_t share = excess(limit, ram_used(draft)) / with_cards--;
        const moe_growth g = {draft, draft->plans[i], .ram = ram_used(draft) + share,
                              .step = UINT64_MAX};
        save_one_context(&g);
        moe_grow_offload(&g);
        grow_aside(&g);
        moe_fill_with_cache(g.plan);
    }
}
