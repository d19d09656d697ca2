#include "engine/run/deadlock.h"

#include "engine/base/numbers.h"

/* Two sequences share only pages from their start on. */
static int shared_pages(const moe_sequence *a, const moe_sequence *b)
{
    int low = 0, high = moe_least(a->page_count, b->page_count);
    while (low < high) {
        const int middle = (low + high) / 2;
        if (a->pages[middle] == b->pages[middle])
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

/* The choices that come next will each be first in turn, so their common prompt is not counted. */
int moe_held_behind(const moe_roster *roster, const moe_sequence *front)
{
    int lent = 0, lent_to_choices = 0;
    bool comes_next = true;
    const moe_sequence *other = TAILQ_FIRST(&roster->live);
    for (; other; other = TAILQ_NEXT(other, link)) {
        comes_next &= other->admission == front->admission;
        int *longest = comes_next ? &lent_to_choices : &lent;
        if (other != front)
            *longest = moe_most(*longest, shared_pages(front, other));
    }
    const int inherited = moe_most(lent, front->task->prompt_count / MOE_PAGE_TOKENS);
    return moe_store_used(roster->pages) - front->page_count + lent +
           moe_most(0, lent_to_choices - inherited);
}

moe_grant moe_may_take(const moe_roster *roster, const moe_sequence *sequence,
                       moe_standing standing, int pages, int states)
{
    const moe_quotas *quotas = &roster->quotas;
    const moe_sequence *first = TAILQ_FIRST(&roster->live);
    if (sequence == first)
        return MOE_GRANTED;

    const int others = moe_store_used(roster->states) - 1 + states;
    const bool few_states = states == 0 || standing.states + states <= quotas->guest_states;
    const bool states_fit =
        others <= moe_others_states(quotas) + (few_states ? quotas->guest_states : 0);
    if (states > 0 && !states_fit)
        return MOE_REFUSED;

    const bool few_pages = standing.pages + pages <= quotas->guest_pages;
    const int limit = quotas->aside_pages + (few_pages ? quotas->guest_pages : 0);
    if (pages == 0 || moe_held_behind(roster, first) + pages <= limit)
        return MOE_GRANTED;

    const int behind =
        sequence ? moe_held_behind(roster, sequence) + pages : moe_store_used(roster->pages);
    const bool leads = standing.may_lead && states_fit && behind <= quotas->aside_pages;
    return leads ? MOE_GRANTED_IN_FRONT : MOE_REFUSED;
}

/* Whether its pages are the tree's, and count among the others' whichever sequence has them too. */
static bool may_lend(const moe_roster *roster, const moe_sequence *other, const moe_request *to)
{
    return other->admission != TAILQ_FIRST(&roster->live)->admission && other->trail.restored &&
           moe_digests_equal(&other->request->group, &to->group);
}

/* The pages of a prompt that the others hold already. */
static int pages_lent(const moe_roster *roster, const moe_request *request)
{
    const moe_query query = moe_next_query(request);
    moe_match match = {0};
    int lent = 0;
    const moe_sequence *other = TAILQ_FIRST(&roster->live);
    for (; other; other = TAILQ_NEXT(other, link)) {
        if (!may_lend(roster, other, request))
            continue;
        if (match.verdict == MOE_CACHE_OFF)
            match = moe_cache_match(roster->cache, &query);
        lent = moe_most(lent, moe_match_shared(&match, other->trail.tip));
    }
    return lent;
}

/* At least as many, and quicker to tell for each request of a long queue. */
static int pages_alike(const moe_roster *roster, const moe_request *request)
{
    const moe_task *task = moe_next_task(request);
    int tokens = 0;
    const moe_sequence *other = TAILQ_FIRST(&roster->live);
    for (; other; other = TAILQ_NEXT(other, link)) {
        const int theirs = other->task->prompt_count, own = task->prompt_count - 1;
        if (!may_lend(roster, other, request))
            continue;
        const int common =
            moe_common_tokens(other->task->prompt, task->prompt, moe_least(theirs, own));
        tokens = moe_most(tokens, common == theirs ? own : common);
    }
    return tokens / MOE_PAGE_TOKENS;
}

moe_grant moe_may_enter(const moe_roster *roster, const moe_request *request, moe_standing standing)
{
    const moe_task *task = moe_next_task(request);
    const int kept = standing.states > 0 ? roster->quotas.guest_states : 0;
    if (roster->spare_count < task->choices + kept)
        return MOE_REFUSED;
    const int pages = moe_pages_for(task->prompt_count);
    const moe_grant answer = moe_may_take(roster, NULL, standing, pages, 1);
    if (answer != MOE_REFUSED ||
        moe_may_take(roster, NULL, standing, pages - pages_alike(roster, request), 1) ==
            MOE_REFUSED)
        return answer;
    return moe_may_take(roster, NULL, standing, pages - pages_lent(roster, request), 1);
}
