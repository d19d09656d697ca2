/* The least that each model's settings allow, and what is short if that does not fit. */
#include <stdio.h>

#include "engine/plan/draft.h"

int moe_longest_context(const moe_allotment *plan)
{
    const int trained =
        moe_most(2, moe_least(plan->weights->shape.trained_context, MOE_MAX_CONTEXT));
    return plan->settings->context ? plan->settings->context : trained;
}

int moe_context_up_to(const moe_allotment *plan, int tokens)
{
    return moe_least(tokens, moe_longest_context(plan));
}

/* A short chat, which finds room however much another key holds. */
#define GUEST_TOKENS 2048

void moe_set_context(moe_allotment *plan, int context)
{
    /* A context that the user chose may spend more of the memory on itself. */
    const int divisor = plan->settings->context ? 4 : 2;
    plan->quotas.context = context;
    plan->quotas.aside_pages = (moe_pages_for(context) + divisor - 1) / divisor;
    plan->quotas.guest_pages = moe_pages_for(moe_least(context / 4, GUEST_TOKENS));
}

void moe_set_kv(moe_allotment *plan, moe_type automatic)
{
    const moe_settings *settings = plan->settings;
    plan->key_type = settings->kv_chosen ? settings->key_type : automatic;
    plan->value_type = settings->kv_chosen ? settings->value_type : automatic;
}

static int start_small(moe_allotment *plan, moe_error *err)
{
    const moe_settings *settings = plan->settings;
    if (settings->batch && settings->batch < settings->parallel)
        return moe_fail(err, MOE_E_INVALID,
                        "batch %d is less than parallel %d: each running request needs a token in "
                        "every step",
                        settings->batch, settings->parallel);
    *plan = (moe_allotment){
        .settings = settings,
        .weights = plan->weights,
        .with_mtp = plan->with_mtp,
        .mtp_file = plan->mtp_file,
        .mtp_fault = plan->mtp_fault,
        .tower = plan->tower,
        .tower_fault = plan->tower_fault,
        .tower_place = plan->tower && settings->vision.path[0] ? MOE_TOWER_ON_CPU : MOE_NO_TOWER,
        .cards = plan->cards,
        .files = plan->files,
        .left_out = plan->left_out,
        .engine_count = settings->engines};
    const int parallel = moe_most(settings->parallel, 1);
    plan->quotas = (moe_quotas){
        .parallel = parallel,
        .batch = settings->batch ? settings->batch : moe_most(parallel, LEAST_BATCH),
        .aside_states = 1,
        .guest_states = 1,
        .cache_bytes = settings->cache_size / (uint64_t)settings->engines,
    };
    moe_set_context(plan,
                    settings->context ? settings->context : moe_context_up_to(plan, LEAST_CONTEXT));
    moe_set_kv(plan, MOE_Q8_0);
    moe_set_least_speculation(plan);
    return 0;
}

static int take_share(int *cores, int takers)
{
    const int share = moe_most(1, (*cores + takers - 1) / moe_most(takers, 1));
    *cores -= share;
    return share;
}

static void share_cores(const moe_draft *draft)
{
    int chosen = 0, automatic = 0;
    for (int i = 0; i < draft->count; i++) {
        const moe_settings *settings = draft->plans[i]->settings;
        chosen += settings->threads * settings->engines;
        automatic += settings->threads ? 0 : settings->engines;
    }
    int all = draft->machine->cores - chosen;
    int decoding = moe_least(moe_decoding_cores(draft->machine), all);
    for (int i = 0; i < draft->count; i++)
        for (int engine = 0; engine < draft->plans[i]->engine_count; engine++) {
            const moe_settings *settings = draft->plans[i]->settings;
            moe_cpu_options cpu = {moe_cpu_best_tier(), settings->threads, settings->threads};
            if (!cpu.threads) {
                cpu.threads = take_share(&decoding, automatic);
                cpu.batch_threads = take_share(&all, automatic--);
            }
            if (settings->batch_threads)
                cpu.batch_threads = settings->batch_threads;
            draft->plans[i]->engines[engine].capacity.cpu = cpu;
        }
}

/* With only what must be on the cards: every layer if `all_layers`, and no more experts. */
static bool arrange_least(moe_allotment *plan, bool all_layers)
{
    moe_bounds layers[MOE_MAX_ENGINES] = {0}, experts[MOE_MAX_ENGINES] = {0};
    for (int i = 0; i < plan->engine_count; i++) {
        moe_engine_plan *engine = &plan->engines[i];
        layers[i] = engine->layers;
        experts[i] = engine->experts;
        const int count = all_layers ? layers[i].most : layers[i].least;
        engine->layers = (moe_bounds){count, count};
        engine->experts.most = experts[i].least;
    }
    const bool fits = moe_arrange(plan);
    for (int i = 0; i < plan->engine_count; i++) {
        plan->engines[i].layers.most = layers[i].most;
        plan->engines[i].experts = experts[i];
    }
    return fits;
}

typedef struct shortage {
    const moe_engine_plan *engine;
    const moe_lease *lease; /* the card that is most over its budget */
    uint64_t bytes;         /* over all cards */
    int cards;              /* that the model has */
} shortage;

static shortage find_shortage(const moe_allotment *plan)
{
    shortage found = {plan->engines, plan->engines->leases, 0, 0};
    EACH_ENGINE (engine, plan)
        EACH_LEASE (lease, engine) {
            const uint64_t over = excess(lease->bytes, lease->budget);
            if (over > excess(found.lease->bytes, found.lease->budget)) {
                found.engine = engine;
                found.lease = lease;
            }
            found.bytes += over;
            found.cards++;
        }
    return found;
}

static void describe_card_shortage(const moe_allotment *plan, const shortage *lack, moe_error *err)
{
    const moe_lease *lease = lack->lease;
    const moe_holding *held = &lack->engine->footprint.gpus[lease - lack->engine->leases];
    const uint64_t over = lease->bytes - lease->budget;
    const moe_gpu_settings *gpu = &plan->settings->gpu;
    char others[64] = "";
    if (lack->bytes > over)
        snprintf(others, sizeof(others), ", and all cards together by %s",
                 moe_format_size(lack->bytes).text);
    moe_fail(err, MOE_E_INVALID,
             "GPU %d (%s) is short by %s%s: it needs %s for dense weights, %s for experts, %s for "
             "the KV of context %d, and %s for parallel %d, batch %d and CUDA itself; %s %s",
             lease->number, lease->card->name, moe_format_size(over).text, others,
             moe_format_size(held->dense).text, moe_format_size(held->experts).text,
             moe_format_size(held->kv).text, plan->quotas.context,
             moe_format_size(lease->bytes - held->dense - held->experts - held->kv).text,
             plan->quotas.parallel, plan->quotas.batch,
             moe_caps_gpu_memory(gpu) ? "what is free and within \"gpu_memory\" is"
                                      : "what is free for this model is",
             moe_format_size(lease->budget).text);
}

/* Whether its settings ask for a GPU in so many words. */
static bool insists(const moe_allotment *plan)
{
    const moe_gpu_settings *gpu = &plan->settings->gpu;
    const moe_shape *shape = &plan->weights->shape;
    return gpu->name_count || gpu->share_count || gpu->layers > 0 || moe_caps_gpu_memory(gpu) ||
           (shape->experts && gpu->cpu_experts >= 0 && gpu->cpu_experts < shape->layers);
}

/* With `devices auto`, a card that cannot take even the least is left out. */
static int seat(const moe_draft *draft, moe_allotment *plan, moe_error *err)
{
    const moe_gpu_settings *gpu = &plan->settings->gpu;
    for (unsigned dropped = plan->left_out;;) {
        if (moe_choose_cards(plan, dropped, err) < 0)
            return -1;
        moe_set_budgets(draft, plan, MOE_ALL_THAT_IS_LEFT);
        if (arrange_least(plan, false))
            return 0;

        const shortage lack = find_shortage(plan);
        if (dropped == plan->left_out)
            describe_card_shortage(plan, &lack, err);
        const bool last_resort = lack.cards == plan->engine_count;
        if (gpu->name_count || gpu->share_count ||
            (last_resort && (insists(plan) || plan->engine_count > 1)))
            return MOE_SHORT;
        dropped |= 1U << lack.lease->number;
    }
}

static bool layers_leave_usable_context(const moe_draft *draft, moe_allotment *plan)
{
    const moe_allotment before = *plan;
    moe_set_budgets(draft, plan, MOE_UP_TO_THE_MARGIN);
    moe_set_context(plan, moe_context_up_to(plan, USABLE_CONTEXT));
    const bool fits = arrange_least(plan, true);
    *plan = before;
    return fits;
}

/* The dense weights come before all that is left to `auto`. With `context` set, the margin too. */
static void seat_all_layers(const moe_draft *draft, moe_allotment *plan)
{
    if (!plan->settings->context && !layers_leave_usable_context(draft, plan))
        return;
    const moe_allotment before = *plan;
    moe_set_budgets(draft, plan, MOE_ALL_THAT_IS_LEFT);
    if (!arrange_least(plan, true))
        *plan = before;
}

static void describe_ram_shortage(const moe_draft *draft, int index, moe_error *err)
{
    const moe_allotment *plan = draft->plans[index];
    const uint64_t memory = draft->machine->memory;
    const uint64_t others = moe_ram_used(draft, index);
    const uint64_t own = moe_ram_used(draft, index + 1) - others;
    const uint64_t taken = others + moe_ram_for_system(draft);
    uint64_t weights = moe_ram_weights(draft, index + 1) - moe_ram_weights(draft, index);
    EACH_ENGINE (engine, plan)
        for (int i = 0; i < card_count(engine); i++)
            if (engine->leases[i].card->unified)
                weights += engine->footprint.gpus[i].dense + engine->footprint.gpus[i].experts;

    const moe_quotas *quotas = &plan->quotas;
    const char *unused = has_cards(plan) ? "; not every card is used: " : "; no GPU takes a part: ";
    char cache[64] = "";
    if (plan->settings->cache_size)
        snprintf(cache, sizeof(cache), ", cache_size %s",
                 moe_format_size(plan->settings->cache_size).text);
    moe_fail(err, MOE_E_INVALID,
             "memory is short by %s: the weights need %s, and context %d with parallel %d%s "
             "and batch %d needs %s; of %s of RAM, %s is kept for the system%s%s%s",
             moe_format_size(taken + own - memory).text, moe_format_size(weights).text,
             quotas->context, quotas->parallel, cache, quotas->batch,
             moe_format_size(own - weights).text, moe_format_size(memory).text,
             moe_format_size(taken).text, index ? " and for other models" : "",
             plan->passed_over[0] ? unused : "", plan->passed_over);
}

static void fill_budgets(moe_allotment *plan)
{
    const moe_allotment before = *plan;
    if (!moe_arrange(plan))
        *plan = before;
}

static void share_cards(const moe_draft *draft)
{
    for (int i = 0; i < draft->count; i++)
        moe_set_budgets(draft, draft->plans[i], MOE_EQUAL_SHARE);
}

static bool ram_holds(const moe_draft *draft, int count)
{
    return moe_ram_used(draft, count) + moe_ram_for_system(draft) <= draft->machine->memory;
}

/* RAM is counted once the cards hold all the experts that they can. */
static int fit_ram(const moe_draft *draft, int *culprit, moe_error *err)
{
    share_cards(draft);
    for (int i = 0; i < draft->count; i++)
        fill_budgets(draft->plans[i]);
    if (ram_holds(draft, draft->count))
        return 0;

    /* Fitting at all comes before equal shares. */
    for (int i = 0; i < draft->count; i++) {
        moe_set_budgets(draft, draft->plans[i], MOE_UP_TO_THE_MARGIN);
        fill_budgets(draft->plans[i]);
    }
    share_cards(draft);
    for (int i = 0; i < draft->count; i++) {
        *culprit = i;
        if (!ram_holds(draft, i + 1)) {
            describe_ram_shortage(draft, i, err);
            return MOE_SHORT;
        }
    }
    return 0;
}

int moe_fit_minimums(const moe_draft *draft, int *culprit, moe_error *err)
{
    for (int i = 0; i < draft->count; i++) {
        *culprit = i;
        if (start_small(draft->plans[i], err) < 0)
            return -1;
    }
    share_cores(draft);

    for (int insistent = 1; insistent >= 0; insistent--)
        for (int i = 0; i < draft->count; i++) {
            *culprit = i;
            const int result =
                insists(draft->plans[i]) == insistent ? seat(draft, draft->plans[i], err) : 0;
            if (result < 0)
                return result;
        }
    for (int i = 0; i < draft->count; i++)
        seat_all_layers(draft, draft->plans[i]);
    return fit_ram(draft, culprit, err);
}
