/* Nodes: finding, adding and removing them, and what each holds. */
#include "engine/cache/tree.h"

/* Each has a cell or a unit of its own, or is unsaved, or is the one being added. */
int moe_node_count(const moe_cache_shape *shape)
{
    return moe_cell_count(&shape->ram, MOE_PAGE) + moe_cell_count(&shape->ram, MOE_SNAPSHOT) +
           shape->units + shape->places + shape->unsaved + 1;
}

moe_node *moe_find_child(const moe_cache *cache, const moe_node *page, const moe_digest *group,
                         const int32_t *tokens, int count)
{
    MOE_EACH_CHILD (child, page ? page : &cache->root, moe_kind_with(count)) {
        const moe_label *label = &child->label;
        if (label->count == count && !memcmp(label->tokens, tokens, count * sizeof(*tokens)) &&
            moe_digests_equal(&label->parent, moe_key_of(page, group)))
            return child;
    }
    return NULL;
}

moe_node *moe_add_labelled(moe_cache *cache, moe_node *parent, const moe_label *label)
{
    moe_node *node = LIST_FIRST(&cache->spare);
    if (node)
        LIST_REMOVE(node, link);
    else
        node = &cache->nodes[cache->extent++];
    *node = (moe_node){.label = *label,
                       .parent = parent,
                       .cell = MOE_NOWHERE,
                       .unit = MOE_NOWHERE,
                       .state = MOE_NOWHERE};
    LIST_INSERT_HEAD(&parent->children[moe_kind_of(node)], node, link);
    cache->spilled = false;
    return node;
}

/* A snapshot is looked for before its tail is known, so it is remembered by its page. */
static uint64_t ghost_of(const moe_digest *page, moe_cell_kind kind)
{
    return moe_digest_number(page) + kind;
}

static uint64_t ghost_of_node(const moe_node *node)
{
    const moe_cell_kind kind = moe_kind_of(node);
    return ghost_of(kind == MOE_PAGE ? &node->label.key : &node->label.parent, kind);
}

bool moe_was_evicted(const moe_cache *cache, const moe_digest *page, moe_cell_kind kind)
{
    const uint64_t ghost = ghost_of(page, kind);
    return cache->ghosts[ghost % MOE_GHOSTS] == ghost;
}

moe_node *moe_add_child(moe_cache *cache, moe_node *page, const moe_digest *group,
                        const int32_t *tokens, int count)
{
    moe_node *parent = page ? page : &cache->root;
    moe_label label = {.parent = *moe_key_of(page, group),
                       .count = count,
                       .depth = parent->label.depth + count / MOE_PAGE_TOKENS,
                       .era = cache->era};
    label.key = moe_key_after(&label.parent, tokens, count);
    memcpy(label.tokens, tokens, count * sizeof(*tokens));
    moe_node *node = moe_add_labelled(cache, parent, &label);

    const uint64_t ghost = ghost_of_node(node);
    if (cache->ghosts[ghost % MOE_GHOSTS] == ghost)
        cache->ghosts[ghost % MOE_GHOSTS] = 0;
    return node;
}

static bool is_doubled(const moe_node *node)
{
    return moe_kind_of(node) == MOE_PAGE && node->unit != MOE_NOWHERE && node->cell != MOE_NOWHERE;
}

void moe_set_unit(moe_cache *cache, moe_node *page, int32_t unit)
{
    cache->doubled -= is_doubled(page);
    if (page->unit != MOE_NOWHERE)
        moe_store_forget(cache->pages, page->unit);
    page->unit = unit;
    if (unit != MOE_NOWHERE)
        moe_store_keep(cache->pages, unit, page);
    cache->doubled += is_doubled(page);
}

void moe_set_cell(moe_cache *cache, moe_node *node, int32_t cell)
{
    cache->doubled -= is_doubled(node);
    if (node->cell != MOE_NOWHERE)
        moe_vault_free(cache->vault, moe_kind_of(node), node->cell);
    node->cell = cell;
    if (cell != MOE_NOWHERE)
        moe_vault_set_label(cache->vault, moe_kind_of(node), cell, &node->label);
    cache->doubled += is_doubled(node);
    cache->spilled = false;
}

void moe_release_sources(moe_cache *cache, moe_node *snapshot)
{
    if (snapshot->unit != MOE_NOWHERE)
        moe_store_release(cache->pages, snapshot->unit);
    if (snapshot->state != MOE_NOWHERE)
        moe_store_release(cache->states, snapshot->state);
    snapshot->unit = snapshot->state = MOE_NOWHERE;
}

void moe_remove_leaf(moe_cache *cache, moe_node *node)
{
    const uint64_t ghost = ghost_of_node(node);
    cache->ghosts[ghost % MOE_GHOSTS] = ghost;
    if (moe_kind_of(node) == MOE_PAGE)
        moe_set_unit(cache, node, MOE_NOWHERE);
    moe_set_cell(cache, node, MOE_NOWHERE);
    if (cache->disk.target == node)
        cache->disk.target = NULL;
    if (cache->disk.awaited == node)
        cache->disk.awaited = NULL;
    LIST_REMOVE(node, link);
    node->parent = NULL;
    LIST_INSERT_HEAD(&cache->spare, node, link);
}

void moe_stamp(moe_cache *cache, moe_node *node, uint64_t visit)
{
    node->label.visit = visit;
    node->label.era = cache->era;
    cache->spilled = false;
}
