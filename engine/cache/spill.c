/* Leaves saved prompts in RAM, for the engine that comes after this one. */
#include <stdlib.h>

#include "engine/cache/tree.h"

bool moe_cache_is_lasting(const moe_cache *cache)
{
    return moe_vault_is_lasting(cache->vault);
}

static bool copy_page(moe_cache *cache, moe_node *page)
{
    const int32_t cell = moe_vault_take(cache->vault, MOE_PAGE);
    return cell != MOE_NOWHERE && moe_copy_to_cell(cache, page, cell);
}

bool moe_cache_spill(moe_cache *cache)
{
    if (!moe_cache_is_lasting(cache))
        return false;
    moe_save_snapshots(cache);
    if (cache->spilled)
        return true;
    bool whole = true;
    MOE_EACH_NODE (node, cache) {
        if (node->parent && node->cell != MOE_NOWHERE)
            moe_vault_set_label(cache->vault, moe_kind_of(node), node->cell, &node->label);
        else if (node->parent && whole)
            whole = copy_page(cache, node);
    }
    cache->spilled = whole;
    return whole;
}

typedef struct candidate {
    moe_node *leaf;
    double score;
} candidate;

static int best_first(const void *one, const void *other)
{
    const candidate *a = one, *b = other;
    return (a->score < b->score) - (a->score > b->score);
}

static bool is_left_out(const moe_cache *cache, const moe_node *node)
{
    return node != &cache->root && !node->chosen;
}

/* With the pages before it, if all fit. Without states, as much of their start as fits. */
static void choose(moe_cache *cache, moe_node *leaf, uint64_t *room)
{
    const moe_vault_shape *ram = &cache->shape.ram;
    uint64_t bytes = 0;
    for (const moe_node *node = leaf; is_left_out(cache, node); node = node->parent)
        bytes += moe_cell_bytes(ram, moe_kind_of(node));
    if (bytes > *room && moe_has_states(cache))
        return;
    for (; bytes > *room; leaf = leaf->parent)
        bytes -= moe_cell_bytes(ram, moe_kind_of(leaf));
    *room -= bytes;
    for (; is_left_out(cache, leaf); leaf = leaf->parent)
        leaf->chosen = true;
}

/* Evicting from the worst up could drop all that fits for the sake of a prompt that does not. */
static bool choose_all(moe_cache *cache)
{
    candidate *candidates = malloc(((size_t)cache->extent + 1) * sizeof(*candidates));
    if (!candidates)
        return false;
    size_t count = 0;
    MOE_EACH_NODE (node, cache) {
        node->chosen = false;
        if (node->parent && moe_is_leaf(node) &&
            (moe_kind_of(node) == MOE_SNAPSHOT || !moe_has_states(cache)))
            candidates[count++] = (candidate){node, moe_score_of(cache, node)};
    }
    qsort(candidates, count, sizeof(*candidates), best_first);
    uint64_t room = cache->shape.ram.size;
    for (size_t i = 0; i < count; i++)
        choose(cache, candidates[i].leaf, &room);
    free(candidates);
    return true;
}

static void drop_branch(moe_cache *cache, moe_node *node)
{
    while (is_left_out(cache, node) && moe_is_leaf(node) && !node->locks) {
        moe_node *parent = node->parent;
        cache->evictions += moe_kind_of(node) == MOE_SNAPSHOT;
        moe_remove_leaf(cache, node);
        node = parent;
    }
}

void moe_cache_bequeath(moe_cache *cache)
{
    if (!moe_cache_is_lasting(cache) || moe_cache_spill(cache) || !choose_all(cache))
        return;
    MOE_EACH_NODE (node, cache) {
        if (node->parent && !node->chosen && node->unit != MOE_NOWHERE)
            moe_set_cell(cache, node, MOE_NOWHERE);
        if (node->parent)
            drop_branch(cache, node);
    }
    MOE_EACH_NODE (node, cache)
        if (node->parent && node->chosen && node->cell == MOE_NOWHERE && !copy_page(cache, node))
            return;
}
