/* Putting layers and experts on an engine's cards, once everything else has been chosen. */
#include "engine/plan/draft.h"

static int sum(const int *numbers, int count)
{
    int total = 0;
    for (int i = 0; i < count; i++)
        total += numbers[i];
    return total;
}

int moe_gpu_layers(const moe_engine_plan *engine)
{
    return sum(engine->capacity.placement.layers, card_count(engine));
}

int moe_gpu_expert_layers(const moe_engine_plan *engine)
{
    return sum(engine->capacity.placement.expert_layers, card_count(engine));
}

typedef struct strain {
    uint64_t over; /* the budgets, summed */
    int64_t worst; /* bytes less budget, on the tightest card */
    int tightest;
} strain;

void moe_count_cards(moe_engine_plan *engine, const moe_weights *weights)
{
    engine->footprint = moe_forward_footprint(weights, &engine->capacity);
    for (int i = 0; i < card_count(engine); i++) {
        moe_lease *lease = &engine->leases[i];
        const size_t arena = moe_holding_total(&engine->footprint.gpus[i]);
        lease->bytes = (arena + MOE_GPU_PAGE - 1) / MOE_GPU_PAGE * MOE_GPU_PAGE +
                       moe_gpu_context_bytes(lease->card) + MOE_GPU_CODE_BYTES +
                       (i ? 0 : engine->tower_card);
    }
}

static strain measure(moe_engine_plan *engine, const moe_weights *weights)
{
    moe_count_cards(engine, weights);
    strain found = {.worst = INT64_MIN};
    for (int i = 0; i < card_count(engine); i++) {
        const moe_lease *lease = &engine->leases[i];
        const int64_t over = (int64_t)lease->bytes - (int64_t)lease->budget;
        found.over += excess(lease->bytes, lease->budget);
        if (over > found.worst) {
            found.worst = over;
            found.tightest = i;
        }
    }
    return found;
}

static bool easier(strain a, strain b)
{
    return a.over != b.over ? a.over < b.over : a.worst < b.worst;
}

static double share_of(const moe_lease *lease)
{
    return lease->share > 0 ? lease->share : (double)lease->budget + 1;
}

/* Adds to `counts`, one at a time, where the most is owed. None passes its ceiling, if given. */
static void apportion(int *counts, int total, const moe_engine_plan *engine, const int *ceilings)
{
    for (int given = sum(counts, card_count(engine)); given < total; given++) {
        int best = 0;
        double most_owed = -1;
        for (int i = 0; i < card_count(engine); i++) {
            const double owed = share_of(&engine->leases[i]) / (counts[i] + 0.5);
            if (owed > most_owed && (!ceilings || counts[i] < ceilings[i])) {
                most_owed = owed;
                best = i;
            }
        }
        counts[best]++;
    }
}

/* What can pass between two cards: a layer's experts, a layer without them, or both. */
static const struct move {
    int layers, experts;
} moves[] = {{0, 1}, {1, 0}, {1, 1}};

static bool apply(moe_placement *placement, struct move move, int from, int to)
{
    placement->layers[from] -= move.layers;
    placement->layers[to] += move.layers;
    placement->expert_layers[from] -= move.experts;
    placement->expert_layers[to] += move.experts;
    return placement->layers[from] >= 1 && placement->expert_layers[from] >= 0 &&
           placement->expert_layers[from] <= placement->layers[from] &&
           placement->expert_layers[to] <= placement->layers[to];
}

/* Makes the move that helps the tightest card most. Returns false if none helps. */
static bool relieve(moe_engine_plan *engine, const moe_weights *weights, strain *now)
{
    moe_placement *placement = &engine->capacity.placement;
    const moe_placement before = *placement;
    moe_placement best = before;
    const strain was = *now;
    /* `tensor_split` fixes the layers. */
    const int kinds = engine->leases[0].share > 0 ? 1 : MOE_COUNT(moves);
    for (int to = 0; to < before.gpu_count; to++)
        for (int kind = 0; to != was.tightest && kind < kinds; kind++) {
            *placement = before;
            if (!apply(placement, moves[kind], was.tightest, to))
                continue;
            const strain after = measure(engine, weights);
            if (easier(after, *now)) {
                *now = after;
                best = *placement;
            }
        }
    *placement = best;
    return easier(*now, was);
}

static bool place(moe_engine_plan *engine, const moe_weights *weights, int layers, int experts)
{
    moe_placement *placement = &engine->capacity.placement;
    for (int i = 0; i < placement->gpu_count; i++) {
        placement->layers[i] = 1;
        placement->expert_layers[i] = 0;
    }
    apportion(placement->layers, layers, engine, NULL);
    apportion(placement->expert_layers, experts, engine, placement->layers);

    strain now = measure(engine, weights);
    if (!now.over || placement->gpu_count == 1)
        return !now.over;
    while (now.over && relieve(engine, weights, &now))
        ;
    return !measure(engine, weights).over;
}

static bool arrange_engine(moe_engine_plan *engine, const moe_weights *weights)
{
    moe_bounds layers = engine->layers;
    moe_bounds experts = engine->experts;
    if (!place(engine, weights, layers.least, experts.least))
        return false;
    /* Each search tries the most first, since that often fits. */
    for (int count = layers.most; layers.least < layers.most;
         count = (layers.least + layers.most + 1) / 2) {
        if (place(engine, weights, count, experts.least))
            layers.least = count;
        else
            layers.most = count - 1;
    }
    experts.most = moe_least(experts.most, layers.least);
    for (int count = experts.most; experts.least < experts.most;
         count = (experts.least + experts.most + 1) / 2) {
        if (place(engine, weights, layers.least, count))
            experts.least = count;
        else
            experts.most = count - 1;
    }
    return place(engine, weights, layers.least, experts.least);
}

bool moe_arrange(moe_allotment *plan)
{
    moe_quotas *quotas = &plan->quotas;
    quotas->logits = plan->weights->shape.vocab;
    quotas->page_bytes = moe_page_bytes(plan->weights, plan->key_type, plan->value_type);
    quotas->state_bytes = moe_state_bytes(plan->weights);

    bool fits = true;
    quotas->streams = false;
    for (int i = 0; i < plan->engine_count; i++) {
        moe_engine_plan *engine = &plan->engines[i];
        moe_capacity *capacity = &engine->capacity;
        capacity->tokens = quotas->batch;
        capacity->runs = capacity->slots = quotas->parallel;
        capacity->drafts = quotas->speculation.drafts;
        capacity->outputs = moe_least(quotas->parallel + capacity->drafts, quotas->batch);
        capacity->pages = moe_pages_for(quotas->context);
        capacity->key_type = plan->key_type;
        capacity->value_type = plan->value_type;
        moe_count_tower(plan, engine);
        fits &= arrange_engine(engine, plan->weights);
        quotas->streams |= capacity->placement.streams && split_layers(engine) > 0;
    }
    moe_count_ram(plan);
    return fits;
}
