/* A sequence takes from the tree at its start, and adds to it as it goes. */
#include "engine/cache/tree.h"

static bool is_page(const moe_cache *cache, const moe_node *node)
{
    return node && node != &cache->root;
}

static void move_tip(moe_trail *trail, moe_node *page)
{
    if (trail->tip)
        trail->tip->locks--;
    if (page)
        page->locks++;
    trail->tip = page;
    trail->pages = page ? page->label.depth : 0;
}

static void raise_rank(moe_node *snapshot, moe_rank rank)
{
    if (snapshot->label.rank < (int32_t)rank)
        snapshot->label.rank = (int32_t)rank;
}

/* A trunk stays one, since this request need not know who else starts from it. */
static void restamp(moe_cache *cache, const moe_trail *trail, moe_node *snapshot)
{
    if (snapshot->label.rank != MOE_RANK_TRUNK)
        snapshot->label.rank = (int32_t)moe_rank_at(&trail->itinerary, moe_position_of(snapshot));
    moe_stamp(cache, snapshot, trail->visit);
}

/* Begins a new visit, which takes over all that the trail passes. Returns its last snapshot. */
static moe_node *visit(moe_cache *cache, moe_trail *trail, const int32_t *beyond, int count)
{
    moe_node *last = NULL;
    trail->visit = ++cache->visits;
    for (moe_node *page = trail->tip; is_page(cache, page); page = page->parent) {
        moe_stamp(cache, page, trail->visit);
        MOE_EACH_CHILD (snapshot, page, MOE_SNAPSHOT) {
            const int tail = snapshot->label.count;
            if (tail > count || moe_common_tokens(snapshot->label.tokens, beyond, tail) < tail)
                continue;
            restamp(cache, trail, snapshot);
            if (!last || moe_position_of(snapshot) > moe_position_of(last))
                last = snapshot;
        }
        beyond = page->label.tokens;
        count = MOE_PAGE_TOKENS;
    }
    return last;
}

void moe_trail_enter(moe_cache *cache, moe_trail *trail, const moe_query *query,
                     const moe_match *match, int32_t *pages)
{
    *trail = (moe_trail){.itinerary.query = *query, .saved = match->tokens};
    /* What follows the end of a prompt was sampled, and no other request will have that. */
    const bool in_reply = match->snapshot && match->snapshot->label.rank == MOE_RANK_PROMPT;
    if (match->common < query->count && !moe_serves_for(match->tokens, match->common) && !in_reply)
        moe_note_parting(&trail->itinerary, match->common);
    move_tip(trail, match->page);
    const int start = trail->pages * MOE_PAGE_TOKENS;
    visit(cache, trail, query->tokens + start, match->tokens - start);
    trail->source = match->snapshot;
    if (trail->source) {
        trail->source->locks++;
        raise_rank(trail->source, MOE_RANK_RECENT);
    }
    if (cache->disk.archive && match->page)
        moe_archive_touch(cache->disk.archive,
                          &(match->snapshot ? match->snapshot : match->page)->label.key);

    for (const moe_node *page = trail->tip; is_page(cache, page); page = page->parent) {
        if (page->unit != MOE_NOWHERE)
            moe_store_share(cache->pages, page->unit);
        pages[page->label.depth - 1] =
            page->unit != MOE_NOWHERE ? page->unit : moe_store_take(cache->pages);
    }
}

static void trade(moe_cache *cache, int32_t *unit, const moe_node *page)
{
    moe_store_share(cache->pages, page->unit);
    moe_store_release(cache->pages, *unit);
    *unit = page->unit;
}

void moe_trail_restore(moe_cache *cache, moe_trail *trail, int32_t *pages, int32_t state)
{
    if (trail->restored)
        return;
    trail->restored = true;
    for (moe_node *page = trail->tip; is_page(cache, page); page = page->parent) {
        int32_t *unit = &pages[page->label.depth - 1];
        if (page->unit == MOE_NOWHERE) {
            moe_store_import(cache->pages, *unit, moe_cell_of(cache, page));
            moe_set_unit(cache, page, *unit);
        } else if (page->unit != *unit) { /* another newcomer has brought it in */
            trade(cache, unit, page);
        }
    }

    moe_node *source = trail->source;
    if (!source)
        return;
    const uint8_t *cell = moe_cell_of(cache, source);
    if (source->label.count > 0)
        moe_store_import(cache->pages, pages[trail->pages], cell);
    moe_store_import(cache->states, state, cell + cache->shape.ram.page_bytes);
    source->locks--;
    trail->source = NULL;
}

void moe_trail_fork(moe_trail *to, const moe_trail *from)
{
    *to = *from;
    if (to->tip)
        to->tip->locks++;
}

void moe_trail_extend(moe_cache *cache, moe_trail *trail, const int32_t *tokens, int32_t *unit)
{
    const moe_digest *group = &trail->itinerary.query.group;
    moe_node *page = moe_find_child(cache, trail->tip, group, tokens, MOE_PAGE_TOKENS);
    if (!page)
        page = moe_add_child(cache, trail->tip, group, tokens, MOE_PAGE_TOKENS);
    if (page->unit == MOE_NOWHERE)
        moe_set_unit(cache, page, *unit);
    else
        trade(cache, unit, page);
    moe_age(cache, MOE_PAGE_TOKENS, 0);
    moe_stamp(cache, page, trail->visit);
    move_tip(trail, page);
}

static moe_node *save(moe_cache *cache, moe_trail *trail, const moe_tail *tail, int32_t state)
{
    moe_node *snapshot = moe_find_child(cache, trail->tip, NULL, tail->tokens, tail->count);
    if (!snapshot && cache->unsaved_count == cache->shape.unsaved)
        return NULL;
    if (!snapshot) {
        snapshot = moe_add_child(cache, trail->tip, NULL, tail->tokens, tail->count);
        if (tail->count > 0)
            moe_store_share(cache->pages, snapshot->unit = tail->page);
        moe_store_share(cache->states, snapshot->state = state);
        cache->unsaved[cache->unsaved_count++] = snapshot;
    }
    restamp(cache, trail, snapshot);
    trail->saved = moe_position_of(snapshot);
    return snapshot;
}

void moe_trail_save(moe_cache *cache, moe_trail *trail, const moe_tail *tail, int32_t state)
{
    save(cache, trail, tail, state);
}

void moe_trail_leave(moe_cache *cache, moe_trail *trail, const moe_tail *tail, int32_t state)
{
    const int end = trail->pages * MOE_PAGE_TOKENS + tail->count;
    moe_node *last = visit(cache, trail, tail->tokens, tail->count);
    if (trail->tip) {
        if (!last || !moe_serves_for(moe_position_of(last), end))
            last = save(cache, trail, tail, state);
        if (last) {
            raise_rank(last, MOE_RANK_END);
            moe_note_snapshot(cache, last);
        }
    }
    move_tip(trail, NULL);
}
