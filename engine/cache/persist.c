/*
 * Chooses what to write to the disk, and when. A page is written once. Snapshots are large and soon
 * outdated, so each waits a moment, and all share an allowance that spares the SSD. When that is
 * short, the one that adds the most tokens to what the disk has goes first.
 */
#include <math.h>

#include "engine/cache/tree.h"

#define DELAY_MS 2000.0
#define MOST_ALLOWANCE ((double)((uint64_t)8 << 30))
#define ALLOWANCE_A_MS ((1 << 20) / 1000.0)

/* A shorter prompt is computed again sooner than a large state is worth writing. */
#define SHORT_PROMPT 256
#define SMALL_STATE_PAGES 16

void moe_start_persisting(moe_cache *cache, const moe_cache_home *home)
{
    cache->disk = (moe_disk){.archive = home->archive,
                             .size = home->disk_size,
                             .allowance = MOST_ALLOWANCE,
                             .due = -INFINITY};
}

void moe_refill_allowance(moe_cache *cache, double ms)
{
    cache->disk.allowance = fmin(MOST_ALLOWANCE, cache->disk.allowance + ms * ALLOWANCE_A_MS);
}

void moe_note_snapshot(moe_cache *cache, moe_node *snapshot)
{
    if (!snapshot->due)
        snapshot->due = cache->now + DELAY_MS;
    cache->disk.due = fmin(cache->disk.due, snapshot->due);
}

static bool is_worth_writing(const moe_cache *cache, const moe_node *node)
{
    const moe_vault_shape *ram = &cache->shape.ram;
    return node->parent && moe_kind_of(node) == MOE_SNAPSHOT && node->cell != MOE_NOWHERE &&
           !node->past_writing && node->label.rank >= MOE_RANK_ANSWER &&
           (moe_position_of(node) >= SHORT_PROMPT ||
            ram->state_bytes <= SMALL_STATE_PAGES * ram->page_bytes * (size_t)node->label.depth);
}

static int gain_of(const moe_cache *cache, const moe_node *snapshot)
{
    const moe_node *page = snapshot->parent;
    while (page != &cache->root && !moe_archive_tails(cache->disk.archive, &page->label.key))
        page = page->parent;
    return moe_position_of(snapshot) - moe_position_of(page);
}

/* Of those that are due by `now`. Notes when the next of the others is. */
static moe_node *choose_target(moe_cache *cache, double now)
{
    moe_node *best = NULL;
    double most = -INFINITY;
    cache->disk.due = INFINITY;
    MOE_EACH_NODE (node, cache) {
        if (!is_worth_writing(cache, node))
            continue;
        node->past_writing = moe_archive_has(cache->disk.archive, &node->label.key);
        if (node->past_writing)
            continue;
        cache->disk.due = fmin(cache->disk.due, node->due);
        if (node->due > now)
            continue;
        const double gain = log2(1 + gain_of(cache, node)) + node->label.era;
        if (gain > most) {
            best = node;
            most = gain;
        }
    }
    return best;
}

/* Of the first run of pages to the target that the disk lacks: the last, or NULL. */
static moe_node *first_run(const moe_cache *cache, int *count)
{
    const moe_vault_shape *ram = &cache->shape.ram;
    const int most = moe_parcel_pages(ram->page_bytes, moe_content_bytes(ram, MOE_SNAPSHOT));
    moe_node *last = NULL;
    bool in_run = false;
    for (moe_node *page = cache->disk.target->parent; page != &cache->root; page = page->parent) {
        const bool lacking = !moe_archive_has(cache->disk.archive, &page->label.key);
        if (lacking && !in_run) {
            last = page;
            *count = 0;
        }
        if (lacking && *count == most)
            last = last->parent;
        else if (lacking)
            ++*count;
        in_run = lacking;
    }
    return last;
}

/* Returns its size in bytes. */
static size_t pack(moe_cache *cache, moe_parcel *parcel)
{
    int count = 1;
    const moe_node *node = first_run(cache, &count);
    if (!node)
        node = cache->disk.target;
    const size_t size = moe_content_bytes(&cache->shape.ram, moe_kind_of(node));
    parcel->is_snapshot = moe_kind_of(node) == MOE_SNAPSHOT;
    parcel->tail = node->label.count % MOE_PAGE_TOKENS;
    parcel->count = count;
    for (int i = count - 1; i >= 0; i--, node = node->parent) {
        parcel->parent = node->label.parent;
        parcel->keys[i] = node->label.key;
        if (node->cell != MOE_NOWHERE)
            memcpy(parcel->data + i * size, moe_cell_of(cache, node), size);
        else
            moe_store_export(cache->pages, node->unit, parcel->data + i * size);
    }
    return count * size;
}

static void end_turn(moe_disk *disk)
{
    if (disk->target)
        disk->target->past_writing = true;
    disk->target = NULL;
}

void moe_finish_write(moe_cache *cache)
{
    moe_disk *disk = &cache->disk;
    if (!disk->writing)
        return;
    const bool written = moe_archive_has(disk->archive, &disk->last_key);
    disk->written += written ? disk->writing : 0;
    disk->writing = 0;
    if (!written || (disk->target && moe_digests_equal(&disk->last_key, &disk->target->label.key)))
        end_turn(disk);
}

static void write_next(moe_cache *cache, moe_parcel *parcel, double now)
{
    moe_disk *disk = &cache->disk;
    if (!disk->target && disk->due <= now && disk->allowance > 0)
        disk->target = choose_target(cache, now);
    if (!disk->target)
        return;
    const size_t size = pack(cache, parcel);
    if (moe_forward_is_lost(cache->forward)) {
        end_turn(disk);
        return;
    }
    disk->writing = size;
    disk->allowance -= (double)size;
    disk->last_key = parcel->keys[parcel->count - 1];
    moe_archive_write(disk->archive);
}

void moe_continue_writing(moe_cache *cache, moe_parcel *parcel)
{
    moe_disk *disk = &cache->disk;
    write_next(cache, parcel, cache->now);
    if (disk->allowance <= 0)
        disk->due = fmax(disk->due, cache->now + 1 - disk->allowance / ALLOWANCE_A_MS);
}

/* It stops at half the folder's size, so that the lesser prompts do not push out the first. */
void moe_cache_flush(moe_cache *cache)
{
    moe_disk *disk = &cache->disk;
    if (!disk->archive)
        return;
    moe_cache_withdraw(cache, disk->fetch);
    disk->allowance = (double)disk->size / 2;
    disk->due = -INFINITY;
    MOE_EACH_NODE (node, cache) /* a write may have failed, or the disk dropped it since */
        node->past_writing = false;
    do {
        moe_parcel *parcel = moe_archive_wait(disk->archive);
        moe_finish_write(cache);
        write_next(cache, parcel, INFINITY);
    } while (disk->writing);
}
