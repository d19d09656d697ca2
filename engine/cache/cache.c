/* A cache's life: its start, its chores between steps, and its end. */
#include <math.h>
#include <stdlib.h>

#include "engine/cache/tree.h"

static size_t book_bytes(const moe_cache_shape *shape)
{
    return sizeof(moe_cache) + (size_t)moe_node_count(shape) * sizeof(moe_node) +
           (size_t)shape->unsaved * sizeof(moe_node *) + MOE_GHOSTS * sizeof(uint64_t);
}

size_t moe_cache_bytes(const moe_cache_shape *shape)
{
    return book_bytes(shape) + moe_vault_bytes(&shape->ram);
}

moe_cache *moe_cache_new(const moe_cache_shape *shape, const moe_cache_home *home,
                         moe_forward *forward, moe_store *pages, moe_store *states)
{
    moe_cache *cache = calloc(1, book_bytes(shape));
    if (!cache)
        return NULL;
    *cache = (moe_cache){.shape = *shape,
                         .forward = forward,
                         .pages = pages,
                         .states = states,
                         .vault = moe_vault_open(&shape->ram, home->file, &home->identity),
                         .nodes = (moe_node *)(cache + 1),
                         .now = NAN};
    cache->unsaved = (moe_node **)(cache->nodes + moe_node_count(shape));
    cache->ghosts = (uint64_t *)(cache->unsaved + shape->unsaved);
    moe_store_set_reclaim(pages, moe_reclaim_page, cache);
    moe_start_persisting(cache, home);
    if (cache->vault && moe_revive(cache))
        return cache;
    moe_cache_free(cache);
    return NULL;
}

void moe_cache_free(moe_cache *cache)
{
    if (cache)
        moe_vault_close(cache->vault);
    free(cache);
}

void moe_save_snapshots(moe_cache *cache)
{
    /* The latest are worth the most, so none is copied only to be evicted by the next. */
    while (cache->unsaved_count > 0) {
        moe_node *snapshot = cache->unsaved[--cache->unsaved_count];
        const int32_t cell = moe_take_cell(cache, MOE_SNAPSHOT, moe_score_of(cache, snapshot));
        const bool saved = cell != MOE_NOWHERE && moe_copy_to_cell(cache, snapshot, cell);
        moe_release_sources(cache, snapshot);
        if (saved)
            moe_note_snapshot(cache, snapshot);
        else
            moe_evict_leaf(cache, snapshot);
    }
}

static void tend_disk(moe_cache *cache)
{
    moe_parcel *parcel = moe_archive_parcel(cache->disk.archive);
    if (!parcel)
        return;
    cache->disk.listed = true;
    moe_finish_write(cache);
    if (!moe_continue_fetch(cache, parcel))
        moe_continue_writing(cache, parcel);
}

void moe_cache_tend(moe_cache *cache, double now_ms)
{
    const double passed = isnan(cache->now) ? 0 : now_ms - cache->now;
    cache->now = now_ms;
    cache->disk.round++;
    moe_age(cache, 0, passed);
    moe_refill_allowance(cache, passed);
    moe_save_snapshots(cache);
    moe_store_tidy(cache->pages);
    if (cache->disk.archive)
        tend_disk(cache);
}

/* While the archive is busy, it is that which calls. */
double moe_cache_deadline(const moe_cache *cache)
{
    const moe_disk *disk = &cache->disk;
    if (!disk->archive || !moe_archive_parcel(disk->archive))
        return INFINITY;
    return disk->fetch || disk->writing || !disk->listed ? cache->now : disk->due;
}

moe_cache_figures moe_cache_count(const moe_cache *cache)
{
    const moe_disk *disk = &cache->disk;
    return (moe_cache_figures){moe_vault_used(cache->vault),
                               disk->archive ? moe_archive_size(disk->archive) : 0,
                               cache->evictions, disk->written};
}

static bool is_sound(const moe_cache *cache, const moe_node *node)
{
    const moe_cell_kind kind = moe_kind_of(node);
    const moe_label *label = &node->label, *before = &node->parent->label;
    const moe_label *kept =
        node->cell != MOE_NOWHERE ? moe_vault_label(cache->vault, kind, node->cell) : NULL;
    const bool lies_somewhere = node->cell != MOE_NOWHERE
                                    ? kept && moe_digests_equal(&kept->key, &label->key)
                                    : (kind == MOE_PAGE ? node->unit : node->state) != MOE_NOWHERE;
    const bool follows = node->parent == &cache->root ||
                         (node->parent->parent && moe_digests_equal(&label->parent, &before->key));
    return lies_somewhere && follows && label->depth == before->depth + (kind == MOE_PAGE) &&
           (kind != MOE_PAGE || node->unit == MOE_NOWHERE ||
            moe_store_keeper(cache->pages, node->unit) == node);
}

bool moe_cache_audit(const moe_cache *cache, moe_cache_books *books)
{
    int cells[MOE_CELL_KINDS] = {0};
    int doubled = 0;
    *books = (moe_cache_books){0};
    MOE_EACH_NODE (node, cache) {
        if (!node->parent)
            continue;
        if (!is_sound(cache, node))
            return false;
        const bool is_page = moe_kind_of(node) == MOE_PAGE, has_unit = node->unit != MOE_NOWHERE;
        cells[moe_kind_of(node)] += node->cell != MOE_NOWHERE;
        doubled += is_page && has_unit && node->cell != MOE_NOWHERE;
        books->kept_pages += is_page && has_unit;
        books->page_references += !is_page && has_unit;
        books->state_references += node->state != MOE_NOWHERE;
        books->trails += node->locks;
    }
    return cells[MOE_PAGE] == moe_vault_cells_used(cache->vault, MOE_PAGE) &&
           cells[MOE_SNAPSHOT] == moe_vault_cells_used(cache->vault, MOE_SNAPSHOT) &&
           doubled == cache->doubled && books->state_references == cache->unsaved_count &&
           moe_vault_used(cache->vault) <= cache->shape.ram.size &&
           cache->extent <= moe_node_count(&cache->shape);
}
