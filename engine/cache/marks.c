#include "engine/cache/marks.h"

#include <limits.h>

static int marks_before(const moe_query *query, int at)
{
    int low = 0, high = query->mark_count;
    while (low < high) {
        const int middle = (low + high) / 2;
        if (query->marks[middle].at < at)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

/* One token at least is computed, for its logits. */
int moe_prompt_end(const moe_query *query)
{
    const int last = query->count - 1;
    const moe_mark *mark = moe_mark_of(query, last);
    return mark && mark->rank >= MOE_RANK_PROMPT && moe_serves_for(mark->at, last) ? mark->at
                                                                                   : last;
}

const moe_mark *moe_mark_of(const moe_query *query, int token)
{
    const int begun = marks_before(query, token + 1);
    return query->mark_count ? &query->marks[begun ? begun - 1 : 0] : NULL;
}

/* The index of the mark of the first reply, be it the one that is asked for. */
static int first_reply(const moe_query *query)
{
    int trunk = 0;
    while (trunk < query->mark_count && query->marks[trunk].rank != MOE_RANK_TRUNK)
        trunk++;
    return trunk + 1;
}

bool moe_has_history(const moe_query *query)
{
    return first_reply(query) + 1 < query->mark_count;
}

/*
 * Many conversations may share an opening. A later change is one conversation's own, and a trunk at
 * each would split its worth into pieces that side requests outweigh.
 */
void moe_note_parting(moe_itinerary *itinerary, int at)
{
    const moe_query *query = &itinerary->query;
    if (moe_has_history(query) && at >= query->marks[first_reply(query)].at)
        itinerary->changed = moe_mark_of(query, at)->at;
    else
        moe_add_branch(itinerary, at);
}

bool moe_add_branch(moe_itinerary *itinerary, int at)
{
    for (int before = at - MOE_SAVE_SPACING + 1; (before = moe_next_stop(itinerary, before)) <= at;
         before++)
        if (moe_rank_at(itinerary, before) >= MOE_RANK_PROMPT)
            return true;
    if (itinerary->branch_count == MOE_MAX_BRANCHES)
        return false;
    itinerary->branches[itinerary->branch_count++] = at;
    return true;
}

int moe_next_stop(const moe_itinerary *itinerary, int least)
{
    const moe_query *query = &itinerary->query;
    const int next = marks_before(query, least), end = moe_prompt_end(query);
    int found = next < query->mark_count ? query->marks[next].at : INT_MAX;
    if (end >= least && end < found)
        found = end;
    for (int i = 0; i < itinerary->branch_count; i++)
        if (itinerary->branches[i] >= least && itinerary->branches[i] < found)
            found = itinerary->branches[i];
    return found;
}

moe_rank moe_rank_at(const moe_itinerary *itinerary, int at)
{
    const moe_query *query = &itinerary->query;
    for (int i = 0; i < itinerary->branch_count; i++)
        if (moe_serves_for(at, itinerary->branches[i]))
            return MOE_RANK_TRUNK;
    moe_rank rank = moe_serves_for(at, moe_prompt_end(query)) ? MOE_RANK_PROMPT : MOE_RANK_WAYPOINT;
    if (rank < MOE_RANK_RECENT && moe_serves_for(at, itinerary->changed))
        rank = MOE_RANK_RECENT;
    for (int i = marks_before(query, at);
         i < query->mark_count && moe_serves_for(at, query->marks[i].at); i++)
        if (query->marks[i].rank > rank)
            rank = query->marks[i].rank;
    return rank;
}
