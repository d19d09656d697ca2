/* How much of a prompt the tree has, and why not more. */
#include "engine/base/numbers.h"
#include "engine/cache/tree.h"

/* Takes the furthest place on this page from which the prompt could go on. */
static void resume_at(const moe_cache *cache, moe_node *page, const moe_query *query,
                      moe_match *match)
{
    const int start = moe_position_of(page);
    if (!moe_has_states(cache) && start < query->count)
        *match = (moe_match){.page = page, .tokens = start};
    MOE_EACH_CHILD (snapshot, page, MOE_SNAPSHOT) {
        const int end = moe_position_of(snapshot), tail = end - start;
        if (end > match->tokens && end < query->count && snapshot->cell != MOE_NOWHERE &&
            moe_common_tokens(snapshot->label.tokens, query->tokens + start, tail) == tail)
            *match = (moe_match){.page = page, .snapshot = snapshot, .tokens = end};
    }
}

/* Counts on past the last page that matches. Returns whether a saved prompt goes another way. */
static bool find_parting(const moe_cache *cache, const moe_node *last, const moe_query *query,
                         int *common)
{
    const int start = moe_end_of(last);
    bool parts = false;
    *common = start;
    for (int kind = 0; kind < MOE_CELL_KINDS; kind++)
        MOE_EACH_CHILD (child, last ? last : &cache->root, kind) {
            if (!moe_digests_equal(&child->label.parent, moe_key_of(last, &query->group)))
                continue;
            const int both = moe_least(child->label.count, query->count - start);
            const int same = moe_common_tokens(child->label.tokens, query->tokens + start, both);
            if (start + same > *common)
                parts = false;
            if (start + same >= *common) {
                *common = start + same;
                parts |= same < both;
            }
        }
    return parts;
}

static bool lost_to_eviction(const moe_cache *cache, const moe_node *last, const moe_query *query,
                             const moe_match *match)
{
    const int start = moe_end_of(last);
    if (start + MOE_PAGE_TOKENS < query->count) {
        const moe_digest next =
            moe_key_after(moe_key_of(last, &query->group), query->tokens + start, MOE_PAGE_TOKENS);
        if (moe_was_evicted(cache, &next, MOE_PAGE))
            return true;
    }
    for (; last && moe_position_of(last) > match->tokens + MOE_SAVE_SPACING; last = last->parent)
        if (moe_was_evicted(cache, &last->label.key, MOE_SNAPSHOT))
            return true;
    return false;
}

static moe_cache_verdict judge(const moe_cache *cache, const moe_node *last, const moe_query *query,
                               moe_match *match)
{
    const bool parts = find_parting(cache, last, query, &match->common);
    if (lost_to_eviction(cache, last, query, match))
        return MOE_CACHE_EVICTED;
    /* Others may have gone on from the same reply; that is no change. */
    const bool follows_reply = match->snapshot && match->snapshot->label.rank == MOE_RANK_END &&
                               moe_serves_for(match->tokens, match->common);
    const bool is_related = match->common >= MOE_PAGE_TOKENS || moe_has_history(query);
    const bool goes_back = match->common - match->tokens > 2 * MOE_SAVE_SPACING;
    if (goes_back ||
        (parts && is_related && !follows_reply && match->common < moe_prompt_end(query)))
        return MOE_CACHE_CHANGED;
    return match->tokens ? MOE_CACHE_HIT : MOE_CACHE_NEW;
}

moe_match moe_cache_match(const moe_cache *cache, const moe_query *query)
{
    moe_match match = {0};
    moe_node *last = NULL;
    for (int at = 0; at + MOE_PAGE_TOKENS <= query->count; at += MOE_PAGE_TOKENS) {
        moe_node *next =
            moe_find_child(cache, last, &query->group, query->tokens + at, MOE_PAGE_TOKENS);
        if (!next)
            break;
        last = next;
        resume_at(cache, last, query, &match);
    }
    match.verdict = judge(cache, last, query, &match);
    return match;
}

int moe_match_pinned(const moe_cache *cache, const moe_match *match)
{
    int pinned = 0;
    for (const moe_node *page = match->page; page && page != &cache->root; page = page->parent)
        pinned += page->unit != MOE_NOWHERE && !moe_store_unpinned(cache->pages, &page->unit, 1);
    return pinned;
}

int moe_match_shared(const moe_match *match, const moe_node *page)
{
    const moe_node *own = match->page;
    if (!own || !page)
        return 0;
    while (own != page) {
        if (own->label.depth > page->label.depth)
            own = own->parent;
        else
            page = page->parent;
    }
    return own->label.depth;
}
