/*
 * Making room. A leaf's score is the logarithm of the tokens that losing it would cost, plus the
 * era of its last use, so its worth halves with each era.
 *
 * Each page belongs to the last request that passed it, and counts only towards that request's
 * snapshots. A repeated or a branched request thus adds no worth: it takes over that of the first.
 */
#include <math.h>

#include "engine/cache/tree.h"

/* An era is this long, or lasts until as many tokens have been computed as the cache holds. */
#define ERA_MS (15 * 60 * 1000.0)

/* A model without states can use any part of a prompt, which so loses only this much at a time. */
#define TRIMMED_PAGES 16

static const double weights[MOE_RANKS] = {
    [MOE_RANK_WAYPOINT] = 1 / 16.0, [MOE_RANK_RECENT] = 1 / 16.0, [MOE_RANK_ANSWER] = 1 / 2.0,
    [MOE_RANK_END] = 1 / 2.0,       [MOE_RANK_PROMPT] = 1,        [MOE_RANK_TRUNK] = 1,
};

void moe_age(moe_cache *cache, int tokens, double ms)
{
    const double pages = (double)cache->shape.places +
                         (double)cache->shape.ram.size / (double)(cache->shape.ram.page_bytes + 1);
    cache->era += tokens / (pages * MOE_PAGE_TOKENS) + ms / ERA_MS;
}

/* The position of an earlier snapshot that takes over from here on; or 0. */
static int fallback_on(const moe_node *page, const moe_node *leaf, moe_rank least)
{
    int found = 0;
    MOE_EACH_CHILD (snapshot, page, MOE_SNAPSHOT) {
        const int at = moe_position_of(snapshot);
        if (snapshot->label.visit == leaf->label.visit && snapshot->label.rank >= (int32_t)least &&
            at < moe_position_of(leaf) && at > found)
            found = at;
    }
    return found;
}

/*
 * A waypoint only shortens the way from the snapshot before it. The others each stand for all back
 * to a trunk, since which of them the next turn will need is not known.
 */
static int tokens_at_stake(const moe_cache *cache, const moe_node *leaf, moe_rank rank)
{
    const moe_rank least = rank == MOE_RANK_WAYPOINT ? MOE_RANK_WAYPOINT : MOE_RANK_TRUNK;
    const moe_node *page = leaf->parent;
    for (; page != &cache->root && page->label.visit == leaf->label.visit; page = page->parent) {
        const int fallback = fallback_on(page, leaf, least);
        if (fallback)
            return moe_position_of(leaf) - fallback;
    }
    return moe_position_of(leaf) - moe_position_of(page);
}

double moe_score_of(const moe_cache *cache, const moe_node *leaf)
{
    const bool is_page = moe_kind_of(leaf) == MOE_PAGE;
    if (is_page && moe_has_states(cache) && leaf != cache->disk.awaited)
        return -INFINITY;
    const moe_rank rank = is_page ? MOE_RANK_PROMPT : (moe_rank)leaf->label.rank;
    return log2(weights[rank] * (1 + tokens_at_stake(cache, leaf, rank))) + leaf->label.era;
}

static bool may_go(const moe_cache *cache, const moe_node *node)
{
    return node != &cache->root && node->parent && !node->locks && node->state == MOE_NOWHERE &&
           moe_is_leaf(node);
}

void moe_evict_leaf(moe_cache *cache, moe_node *leaf)
{
    int pages = TRIMMED_PAGES;
    if (moe_kind_of(leaf) == MOE_SNAPSHOT) {
        cache->evictions++;
        pages = 0;
    }
    do {
        moe_node *parent = leaf->parent;
        moe_remove_leaf(cache, leaf);
        leaf = parent;
    } while (may_go(cache, leaf) && leaf != cache->disk.awaited &&
             (moe_has_states(cache) || --pages > 0));
}

bool moe_evict(moe_cache *cache, double limit, bool with_cell)
{
    moe_node *lowest = NULL;
    MOE_EACH_NODE (node, cache) {
        if (!may_go(cache, node) || (with_cell && node->cell == MOE_NOWHERE))
            continue;
        const double score = moe_score_of(cache, node);
        if (score < limit) {
            lowest = node;
            limit = score;
        }
    }
    if (lowest)
        moe_evict_leaf(cache, lowest);
    return lowest;
}

/* There must be such a page. */
static moe_node *next_page_in_ram(moe_cache *cache, bool with_unit)
{
    for (;; cache->hand = (cache->hand + 1) % cache->extent) {
        moe_node *node = &cache->nodes[cache->hand];
        if (moe_kind_of(node) == MOE_PAGE && node->cell != MOE_NOWHERE &&
            (node->unit != MOE_NOWHERE) == with_unit)
            return node;
    }
}

/* Frees a cell and loses nothing: that of a page which a device has too, or has room for. */
static bool move_out_page(moe_cache *cache)
{
    if (cache->doubled == 0) {
        const int32_t unit = moe_store_take_spare(cache->pages);
        if (unit == MOE_NOWHERE)
            return false;
        moe_node *page = next_page_in_ram(cache, false);
        moe_store_import(cache->pages, unit, moe_cell_of(cache, page));
        moe_set_unit(cache, page, unit);
        moe_store_release(cache->pages, unit);
    }
    moe_set_cell(cache, next_page_in_ram(cache, true), MOE_NOWHERE);
    return true;
}

int32_t moe_take_cell(moe_cache *cache, moe_cell_kind kind, double limit)
{
    const int most = moe_cell_count(&cache->shape.ram, kind);
    int32_t cell = MOE_NOWHERE;
    while (most > 0 && (cell = moe_vault_take(cache->vault, kind)) == MOE_NOWHERE) {
        const bool pages_help =
            moe_vault_cells_used(cache->vault, MOE_PAGE) > 0 &&
            (kind == MOE_PAGE || moe_vault_cells_used(cache->vault, kind) < most);
        if (!(pages_help && move_out_page(cache)) &&
            !(limit > -INFINITY && moe_evict(cache, limit, !pages_help)))
            break;
    }
    return cell;
}

bool moe_copy_to_cell(moe_cache *cache, moe_node *node, int32_t cell)
{
    uint8_t *data = moe_vault_data(cache->vault, moe_kind_of(node), cell);
    if (node->unit != MOE_NOWHERE)
        moe_store_export(cache->pages, node->unit, data);
    if (node->state != MOE_NOWHERE && moe_has_states(cache))
        moe_store_export(cache->states, node->state, data + cache->shape.ram.page_bytes);
    if (moe_forward_is_lost(cache->forward)) {
        moe_vault_free(cache->vault, moe_kind_of(node), cell);
        return false;
    }
    moe_set_cell(cache, node, cell);
    return true;
}

/* No trail passes an idle page, so if all else fails, evicting comes to it in the end. */
void moe_reclaim_page(void *context, void *keeper)
{
    moe_cache *cache = context;
    moe_node *page = keeper;
    if (page->cell == MOE_NOWHERE) {
        const int32_t cell = moe_take_cell(cache, MOE_PAGE, -INFINITY);
        if (cell == MOE_NOWHERE || !moe_copy_to_cell(cache, page, cell)) {
            moe_evict(cache, INFINITY, false);
            return;
        }
    }
    moe_set_unit(cache, page, MOE_NOWHERE);
}
