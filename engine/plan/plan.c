/* The planner's order: every model's minimum, then growth, and last whether to lock. */
#include <stdio.h>

#include "engine/plan/draft.h"

moe_size_text moe_format_size(uint64_t bytes)
{
    moe_size_text size;
    const unsigned long long mib = bytes / MIB + (bytes % MIB != 0);
    if (mib < 1024)
        snprintf(size.text, sizeof(size.text), "%llu MiB", mib);
    else
        snprintf(size.text, sizeof(size.text), "%.2f GiB", (double)mib / 1024);
    return size;
}

static int choose_lock(moe_allotment *plan, uint64_t unlocked, moe_error *err)
{
    const moe_mlock wish = plan->settings->mlock;
    plan->unlocked = unlocked;
    plan->lock = wish != MOE_MLOCK_OFF && unlocked >= MOE_UNLOCKED_BYTES;
    if (wish != MOE_MLOCK_ON || plan->lock)
        return 0;
    return moe_fail(
        err, MOE_E_INVALID,
        "\"mlock on\" would leave %s of RAM unlocked, which is %s short of %s. It would "
        "fit with \"mlock auto\"",
        moe_format_size(unlocked).text, moe_format_size(MOE_UNLOCKED_BYTES - unlocked).text,
        moe_format_size(MOE_UNLOCKED_BYTES).text);
}

/* What a draft achieves, in the planner's order and summed over its engines. */
enum {
    LAYERS,
    CONTEXT,
    EXPERTS,
    KV_BYTES,
    AIMS
};

typedef struct merit {
    uint64_t of[AIMS];
} merit;

static merit merit_of(const moe_draft *draft)
{
    merit sum = {0};
    for (int i = 0; i < draft->count; i++) {
        const moe_quotas *quotas = &draft->plans[i]->quotas;
        EACH_ENGINE (engine, draft->plans[i]) {
            sum.of[LAYERS] += (uint64_t)moe_gpu_layers(engine);
            sum.of[CONTEXT] += (uint64_t)moe_least(quotas->context, WANTED_CONTEXT);
            sum.of[EXPERTS] += (uint64_t)engine->expert_room;
            sum.of[KV_BYTES] += (uint64_t)moe_pages_for(quotas->context) * quotas->page_bytes;
        }
    }
    return sum;
}

static bool exceeds(merit a, merit b)
{
    for (int aim = 0; aim < AIMS; aim++)
        if (a.of[aim] != b.of[aim])
            return a.of[aim] > b.of[aim];
    return false;
}

static bool plan_again(const moe_draft *draft)
{
    int culprit;
    moe_error unused;
    if (moe_fit_minimums(draft, &culprit, &unused) < 0)
        return false;
    moe_grow(draft);
    return true;
}

/* Each card holds a layer's KV, and the last the head, so a small one can hold the others back. */
static void leave_out_small_cards(const moe_draft *draft, moe_allotment *plan)
{
    merit best = merit_of(draft);
    unsigned best_without = 0;
    for (int card; (card = moe_smallest_card(plan)) >= 0;) {
        plan->left_out |= 1U << card;
        if (!plan_again(draft))
            break;
        if (exceeds(merit_of(draft), best)) {
            best = merit_of(draft);
            best_without = plan->left_out;
        }
    }
    if (plan->left_out != best_without) {
        plan->left_out = best_without;
        plan_again(draft);
    }
}

int moe_allot(const moe_machine *machine, moe_allotment *const *allotments, int count, int *culprit,
              moe_error *err)
{
    const moe_draft draft = {machine, allotments, count};
    for (int i = 0; i < count; i++)
        allotments[i]->left_out = 0;
    const int result = moe_fit_minimums(&draft, culprit, err);
    if (result == MOE_SHORT)
        moe_advise(&draft, *culprit, err);
    if (result < 0)
        return -1;

    moe_grow(&draft);
    for (int i = 0; i < count; i++)
        leave_out_small_cards(&draft, allotments[i]);
    const uint64_t unlocked = machine->memory - moe_ram_weights(&draft, count);
    for (int i = 0; i < count; i++) {
        *culprit = i;
        if (choose_lock(allotments[i], unlocked, err) < 0)
            return -1;
    }
    return 0;
}
