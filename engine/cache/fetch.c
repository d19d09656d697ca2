/* Brings a prompt from the disk into RAM, a parcel at a time and one prompt after another. */
#include <math.h>

#include "engine/base/numbers.h"
#include "engine/cache/tree.h"

/* An entry may be damaged, and what was brought may be evicted before its prompt gets a seat. */
#define MOST_TRIES 8

/* The furthest snapshot on this page that the disk has and the prompt passes; or -1. */
static int longest_tail(const moe_cache *cache, const moe_digest *page, const int32_t *tokens,
                        int most)
{
    const uint32_t tails = moe_archive_tails(cache->disk.archive, page);
    for (int tail = moe_least(most, MOE_PAGE_TOKENS - 1); tail >= 0; tail--) {
        if (!(tails >> tail & 1))
            continue;
        const moe_digest key = moe_key_after(page, tokens, tail);
        if (moe_archive_has(cache->disk.archive, &key))
            return tail;
    }
    return -1;
}

/* All that is brought has to be held at once: in RAM, or in the context that no sequence has. */
static int pages_that_fit(const moe_cache *cache)
{
    const moe_vault_shape *ram = &cache->shape.ram;
    const int unused = cache->shape.places - moe_store_used(cache->pages);
    const size_t snapshot = moe_cell_bytes(ram, MOE_SNAPSHOT);
    const moe_vault_shape rest = {ram->size > snapshot ? ram->size - snapshot : 0, ram->page_bytes,
                                  ram->state_bytes};
    return moe_cell_count(&rest, MOE_PAGE) + moe_most(unused, 0);
}

/* Sets the target, and returns whether that is well beyond what the tree has. */
static bool aim(const moe_cache *cache, moe_fetch *fetch)
{
    const moe_query *query = &fetch->query;
    const moe_match match = moe_cache_match(cache, query);
    const int last = query->count - 1;
    moe_digest key = *moe_key_of(match.page, &query->group);
    int room = pages_that_fit(cache);
    fetch->target = 0;
    for (int at = moe_end_of(match.page); at + MOE_PAGE_TOKENS <= last;) {
        key = moe_key_after(&key, query->tokens + at, MOE_PAGE_TOKENS);
        at += MOE_PAGE_TOKENS;
        if (at > match.common && (room-- == 0 || !moe_archive_has(cache->disk.archive, &key)))
            break;
        const int tail = longest_tail(cache, &key, query->tokens + at, last - at);
        if (tail >= 0 || !moe_has_states(cache)) {
            fetch->has_snapshot = tail >= 0;
            fetch->target = tail >= 0 ? at + tail : at;
        }
    }
    return fetch->target >= match.tokens + MOE_SAVE_SPACING;
}

bool moe_cache_fetches(moe_cache *cache, moe_fetch *fetch, const moe_query *query)
{
    moe_disk *disk = &cache->disk;
    if (!disk->archive || query->count <= MOE_PAGE_TOKENS)
        return false;
    if (!disk->listed || fetch->stage == MOE_FETCH_READING ||
        (fetch->stage == MOE_FETCH_WAITING && disk->fetch))
        return true;
    fetch->query = *query;
    fetch->stage = MOE_FETCH_UNASKED;
    if (fetch->done_in == disk->round || fetch->tries == MOST_TRIES || !aim(cache, fetch))
        return false;
    fetch->stage = disk->fetch ? MOE_FETCH_WAITING : MOE_FETCH_READING;
    if (!disk->fetch)
        disk->fetch = fetch;
    return true;
}

bool moe_cache_is_fetching(const moe_cache *cache)
{
    return cache->disk.fetch;
}

void moe_cache_withdraw(moe_cache *cache, moe_fetch *fetch)
{
    moe_disk *disk = &cache->disk;
    if (disk->fetch != fetch)
        return;
    disk->fetch = NULL;
    disk->awaited = NULL;
    disk->reading = false;
}

/* What a fetch lacks next. */
typedef struct want {
    moe_node *page; /* the last that the tree has, or NULL */
    const int32_t *tokens;
    int count; /* -1 once nothing is lacking */
    moe_digest key;
} want;

/* Goes on from next->page, and claims all that it passes. */
static void find_want(moe_cache *cache, const moe_fetch *fetch, uint64_t visit, want *next)
{
    const moe_digest *group = &fetch->query.group;
    for (;;) {
        const int at = moe_end_of(next->page), left = fetch->target - at;
        next->tokens = fetch->query.tokens + at;
        next->count = moe_least(left, MOE_PAGE_TOKENS);
        moe_node *node = moe_find_child(cache, next->page, group, next->tokens, next->count);
        if (node)
            moe_stamp(cache, node, visit);
        if (left < MOE_PAGE_TOKENS && (node || !fetch->has_snapshot))
            next->count = -1;
        if (!node || next->count < 0)
            break;
        next->page = node;
    }
    if (next->count >= 0)
        next->key = moe_key_after(moe_key_of(next->page, group), next->tokens, next->count);
    cache->disk.awaited = next->page;
}

static bool bring_in(moe_cache *cache, const moe_fetch *fetch, const want *next,
                     const uint8_t *data)
{
    const moe_cell_kind kind = moe_kind_with(next->count);
    moe_node *held = next->page ? next->page : &cache->root;
    held->locks++;
    const int32_t cell = moe_take_cell(cache, kind, INFINITY);
    held->locks--;
    if (cell == MOE_NOWHERE)
        return false;
    memcpy(moe_vault_data(cache->vault, kind, cell), data,
           moe_content_bytes(&cache->shape.ram, kind));
    moe_node *node =
        moe_add_child(cache, next->page, &fetch->query.group, next->tokens, next->count);
    node->label.rank = MOE_RANK_PROMPT;
    moe_set_cell(cache, node, cell);
    return true;
}

/* Returns false if the parcel has brought nothing. */
static bool unpack(moe_cache *cache, moe_fetch *fetch, const moe_parcel *parcel, uint64_t visit,
                   want *next)
{
    bool brought = false;
    for (int i = 0; i < parcel->count && next->count >= 0; i++) {
        if (!moe_digests_equal(&parcel->keys[i], &next->key))
            continue;
        if (!bring_in(cache, fetch, next, parcel->data + i * cache->shape.ram.page_bytes))
            break;
        brought = fetch->brought = true;
        find_want(cache, fetch, visit, next);
    }
    return brought;
}

bool moe_continue_fetch(moe_cache *cache, moe_parcel *parcel)
{
    moe_disk *disk = &cache->disk;
    moe_fetch *fetch = disk->fetch;
    if (!fetch)
        return false;
    const uint64_t visit = ++cache->visits;
    const int reached = disk->reading ? disk->reached : 0;
    want next = {0};
    find_want(cache, fetch, visit, &next);
    const bool stuck = disk->reading && next.count >= 0 &&
                       (!unpack(cache, fetch, parcel, visit, &next) ||
                        (next.count >= 0 && moe_end_of(next.page) <= reached));
    if (next.count >= 0 && !stuck) {
        disk->reading = true;
        disk->reached = moe_end_of(next.page);
        moe_archive_read(disk->archive, &next.key);
        return true;
    }
    moe_cache_withdraw(cache, fetch);
    fetch->stage = MOE_FETCH_UNASKED;
    fetch->tries++;
    fetch->done_in = stuck ? 0 : disk->round;
    return false;
}
