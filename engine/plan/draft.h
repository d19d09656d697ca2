/* The inside of the planner: a plan of all models while it is being made. */
#ifndef MOE_PLAN_DRAFT_H
#define MOE_PLAN_DRAFT_H

#include "engine/base/numbers.h"
#include "engine/plan/plan.h"

#define MIB ((uint64_t)1 << 20)

#define LEAST_BATCH 64
#define LEAST_CONTEXT 2048
#define CONTEXT_STEP 256
/* Dense weights that leave room for less than this count as not fitting a card. */
#define USABLE_CONTEXT 16384
/* This much comes before f16 on the CPU, and before layers where not all of them fit a card. */
#define NEEDED_CONTEXT 32768
/* This much comes before experts. */
#define WANTED_CONTEXT 131072

/* Saved states: those that one conversation cannot do without, and those that it keeps in use. */
#define FEWEST_SNAPSHOTS 2
#define USUAL_SNAPSHOTS 6

typedef struct moe_draft {
    const moe_machine *machine;
    moe_allotment *const *plans;
    int count;
} moe_draft;

static inline uint64_t excess(uint64_t a, uint64_t b)
{
    return a > b ? a - b : 0;
}

static inline int card_count(const moe_engine_plan *engine)
{
    return engine->capacity.placement.gpu_count;
}

/* Layers that are on its cards while their experts, if they have any, are not. */
static inline int split_layers(const moe_engine_plan *engine)
{
    return moe_gpu_layers(engine) - moe_gpu_expert_layers(engine);
}

static inline int cpu_expert_layers(const moe_allotment *plan, const moe_engine_plan *engine)
{
    const moe_shape *shape = &plan->weights->shape;
    return shape->experts ? shape->layers - moe_gpu_expert_layers(engine) : 0;
}

/* Either all of a model's engines have cards, or none has. */
static inline bool has_cards(const moe_allotment *plan)
{
    return card_count(plan->engines) > 0;
}

/* For reading. */
#define EACH_ENGINE(engine, plan)                           \
    for (const moe_engine_plan *(engine) = (plan)->engines; \
         (engine) < (plan)->engines + (plan)->engine_count; (engine)++)
#define EACH_LEASE(lease, engine)                     \
    for (const moe_lease *(lease) = (engine)->leases; \
         (lease) < (engine)->leases + card_count(engine); (lease)++)

/* cards.c: which cards a model uses, and how much of each. */

/* Deals the cards to the engines, leaving out those whose bit is set in `dropped`. */
int moe_choose_cards(moe_allotment *plan, unsigned dropped, moe_error *err);

/* Of those that `auto` gave it, the card with the least room if another has twice that; or -1. */
int moe_smallest_card(const moe_allotment *plan);

typedef enum {
    MOE_ALL_THAT_IS_LEFT, /* the margin too, as a minimum may */
    MOE_UP_TO_THE_MARGIN,
    MOE_EQUAL_SHARE, /* of that, among the engines on the card */
} moe_portion;

/* Sets each of its budgets from what all engines take of that card now. */
void moe_set_budgets(const moe_draft *draft, moe_allotment *plan, moe_portion portion);

/* arrange.c */

/*
 * Derives all else from the quotas and the KV types, with as many layers and then as many experts
 * on the cards as their budgets hold. If not even the least fit, that attempt is what it leaves.
 */
bool moe_arrange(moe_allotment *plan);

/* Sets the footprint and the leases' bytes from the placement as it stands. */
void moe_count_cards(moe_engine_plan *engine, const moe_weights *weights);

/* ram.c */

/* Of the first `count` models. Weights that several map count once. */
uint64_t moe_ram_weights(const moe_draft *draft, int count);
uint64_t moe_ram_used(const moe_draft *draft, int count);
uint64_t moe_ram_for_system(const moe_draft *draft);
bool moe_ram_is_unified(const moe_draft *draft);

/* What one engine reserves beside the weights. */
uint64_t moe_engine_ram(const moe_allotment *plan, const moe_engine_plan *engine);

/* Sets `weight_bytes` and `bytes` from the engines' footprints. */
void moe_count_ram(moe_allotment *plan);

/* minimum.c */

#define MOE_SHORT (-2)

/* Gives each model the least that its settings allow. Fails with MOE_SHORT, or -1 for a mistake. */
int moe_fit_minimums(const moe_draft *draft, int *culprit, moe_error *err);

int moe_longest_context(const moe_allotment *plan);
int moe_context_up_to(const moe_allotment *plan, int tokens);
void moe_set_context(moe_allotment *plan, int context);
void moe_set_kv(moe_allotment *plan, moe_type automatic);

/* speculation.c */

/* What `speculate` insists on, which for `auto` is nothing. */
void moe_set_least_speculation(moe_allotment *plan);
int moe_wanted_drafts(const moe_settings *settings);
void moe_set_drafts(moe_allotment *plan, int drafts);
void moe_set_mtp(moe_allotment *plan, int used);
const char *moe_name_sources(const moe_speculation *speculation);

/* vision.c */

bool moe_tower_takes_little(const moe_allotment *plan); /* of the cards */
void moe_count_tower(const moe_allotment *plan, moe_engine_plan *engine);

/* grow.c: spends what the minimums leave. */
void moe_grow(const moe_draft *draft);

/* advice.c: adds to a refusal. The draft is of no use afterwards. */
void moe_advise(const moe_draft *draft, int culprit, moe_error *err);

#endif
