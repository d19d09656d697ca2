/* Takes over what an earlier engine left in the vault. */
#include <math.h>
#include <stdlib.h>

#include "engine/cache/tree.h"

typedef struct find {
    const moe_label *label;
    moe_cell_kind kind;
    int32_t cell;
    moe_node *node; /* once it is in the tree */
} find;

/* Parents come before their children. */
static int compare(const void *one, const void *other)
{
    const find *a = one, *b = other;
    if (a->label->depth != b->label->depth)
        return a->label->depth < b->label->depth ? -1 : 1;
    if (a->kind != b->kind)
        return a->kind == MOE_PAGE ? -1 : 1;
    return memcmp(&a->label->key, &b->label->key, sizeof(moe_digest));
}

static bool is_sound(const find *found)
{
    const moe_label *label = found->label;
    if (label->count < 0 || label->count > MOE_PAGE_TOKENS || label->depth < 1 ||
        moe_kind_with(label->count) != found->kind || label->rank < 0 || label->rank >= MOE_RANKS ||
        !isfinite(label->era))
        return false;
    const moe_digest key = moe_key_after(&label->parent, label->tokens, label->count);
    return moe_digests_equal(&key, &label->key);
}

static moe_node *parent_of(moe_cache *cache, const find *all, const find *child)
{
    const moe_label sought = {.key = child->label->parent,
                              .depth = child->label->depth - (child->kind == MOE_PAGE)};
    if (sought.depth == 0)
        return &cache->root;
    const find *parent = bsearch(&(find){.label = &sought, .kind = MOE_PAGE}, all,
                                 (size_t)(child - all), sizeof(*all), compare);
    return parent ? parent->node : NULL;
}

static void adopt(moe_cache *cache, const find *all, find *found)
{
    moe_node *parent = is_sound(found) ? parent_of(cache, all, found) : NULL;
    if (!parent) {
        moe_vault_free(cache->vault, found->kind, found->cell);
        return;
    }
    found->node = moe_add_labelled(cache, parent, found->label);
    found->node->cell = found->cell;
    cache->era = fmax(cache->era, found->label->era);
    if (found->label->visit > cache->visits)
        cache->visits = found->label->visit;
}

bool moe_revive(moe_cache *cache)
{
    const moe_vault *vault = cache->vault;
    const size_t most = (size_t)moe_vault_cells_used(vault, MOE_PAGE) +
                        (size_t)moe_vault_cells_used(vault, MOE_SNAPSHOT);
    find *all = calloc(most + 1, sizeof(*all));
    if (!all)
        return false;
    size_t count = 0;
    for (moe_cell_kind kind = 0; kind < MOE_CELL_KINDS; kind++)
        for (int32_t cell = 0; cell < moe_vault_extent(vault, kind); cell++) {
            const moe_label *label = moe_vault_label(vault, kind, cell);
            if (label)
                all[count++] = (find){label, kind, cell, NULL};
        }
    qsort(all, count, sizeof(*all), compare);
    for (size_t i = 0; i < count; i++)
        adopt(cache, all, &all[i]);
    free(all);

    while (moe_vault_used(vault) > cache->shape.ram.size && moe_evict(cache, INFINITY, true))
        continue;
    moe_vault_cool(cache->vault);
    return true;
}
