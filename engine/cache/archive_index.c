#include "engine/cache/archive_index.h"

#include <pthread.h>
#include <stdlib.h>
#include <time.h>

/* Links are places in the arrays. Place 0 is none; among entries it also closes the ring. */
typedef struct key_slot {
    moe_digest key;
    uint32_t entry;
    uint32_t next;    /* in its bucket, or among the free */
    uint32_t earlier; /* in its entry */
} key_slot;

typedef struct entry_slot {
    moe_digest parent;
    uint64_t bytes;
    int64_t used;
    uint32_t older, newer;
    uint32_t next; /* among the snapshots of its bucket, or among the free */
    uint32_t last_key;
    uint16_t count; /* 0 while it is free */
    uint8_t tail;
    bool is_snapshot, unsaved, marked;
} entry_slot;

#define NO_WAY INT64_MAX

struct moe_index {
    pthread_mutex_t lock;
    moe_bulk limit, usage;
    entry_slot *entries;
    key_slot *keys;
    uint32_t *key_buckets, *snapshot_buckets; /* snapshots go by their parent */
    uint32_t *sorted;
    uint32_t entries_made, keys_made, free_entry, free_key;
    int64_t clock;
    int64_t way_start; /* entries used since are the last one touched and those on the way to it */
};

size_t moe_index_bytes(moe_bulk limit)
{
    return sizeof(moe_index) + (limit.entries + 1) * (sizeof(entry_slot) + 2 * sizeof(uint32_t)) +
           (limit.keys + 1) * (sizeof(key_slot) + sizeof(uint32_t));
}

moe_index *moe_index_new(moe_bulk limit)
{
    moe_index *index = calloc(1, moe_index_bytes(limit));
    if (!index)
        return NULL;
    pthread_mutex_init(&index->lock, NULL);
    index->limit = limit;
    index->way_start = NO_WAY;
    index->entries = (entry_slot *)(index + 1);
    index->keys = (key_slot *)(index->entries + limit.entries + 1);
    index->key_buckets = (uint32_t *)(index->keys + limit.keys + 1);
    index->snapshot_buckets = index->key_buckets + limit.keys + 1;
    index->sorted = index->snapshot_buckets + limit.entries + 1;
    return index;
}

void moe_index_free(moe_index *index)
{
    if (index)
        pthread_mutex_destroy(&index->lock);
    free(index);
}

/* Finding */

static uint32_t *key_bucket(const moe_index *index, const moe_digest *key)
{
    return &index->key_buckets[moe_digest_number(key) % (index->limit.keys + 1)];
}

static uint32_t *snapshot_bucket(const moe_index *index, const moe_digest *parent)
{
    return &index->snapshot_buckets[moe_digest_number(parent) % (index->limit.entries + 1)];
}

static uint32_t newest_holder(const moe_index *index, const moe_digest *key)
{
    uint32_t newest = 0;
    for (uint32_t k = *key_bucket(index, key); k; k = index->keys[k].next) {
        const uint32_t e = index->keys[k].entry;
        if (moe_digests_equal(&index->keys[k].key, key) &&
            (!newest || index->entries[e].used > index->entries[newest].used))
            newest = e;
    }
    return newest;
}

static uint32_t entry_with_id(const moe_index *index, const moe_entry_id *id)
{
    for (uint32_t k = *key_bucket(index, &id->last_key); k; k = index->keys[k].next) {
        const entry_slot *entry = &index->entries[index->keys[k].entry];
        if (entry->last_key == k && entry->count == id->count &&
            moe_digests_equal(&index->keys[k].key, &id->last_key))
            return index->keys[k].entry;
    }
    return 0;
}

static bool identify(const moe_index *index, uint32_t e, moe_entry_id *id)
{
    *id = (moe_entry_id){index->keys[index->entries[e].last_key].key, index->entries[e].count};
    return e != 0;
}

static void describe(const moe_index *index, uint32_t e, moe_parcel *out)
{
    const entry_slot *entry = &index->entries[e];
    out->is_snapshot = entry->is_snapshot;
    out->tail = entry->tail;
    out->count = entry->count;
    out->parent = entry->parent;
    uint32_t k = entry->last_key;
    for (int i = entry->count - 1; i >= 0; i--, k = index->keys[k].earlier)
        out->keys[i] = index->keys[k].key;
}

moe_bulk moe_index_usage(moe_index *index)
{
    pthread_mutex_lock(&index->lock);
    const moe_bulk usage = index->usage;
    pthread_mutex_unlock(&index->lock);
    return usage;
}

bool moe_index_find(moe_index *index, const moe_digest *key, moe_entry_id *id)
{
    pthread_mutex_lock(&index->lock);
    const bool found = identify(index, newest_holder(index, key), id);
    pthread_mutex_unlock(&index->lock);
    return found;
}

uint32_t moe_index_tails(moe_index *index, const moe_digest *page)
{
    uint32_t tails = 0;
    pthread_mutex_lock(&index->lock);
    for (uint32_t e = *snapshot_bucket(index, page); e; e = index->entries[e].next)
        if (moe_digests_equal(&index->entries[e].parent, page))
            tails |= (uint32_t)1 << index->entries[e].tail;
    pthread_mutex_unlock(&index->lock);
    return tails;
}

/* The order of use */

static void leave_ring(entry_slot *entries, uint32_t e)
{
    entries[entries[e].older].newer = entries[e].newer;
    entries[entries[e].newer].older = entries[e].older;
}

/* Puts it just behind `newer`, which is 0 to make it the newest. */
static void join_ring(entry_slot *entries, uint32_t e, uint32_t newer)
{
    entries[e].newer = newer;
    entries[e].older = entries[newer].older;
    entries[entries[e].older].newer = e;
    entries[newer].older = e;
}

static int64_t advance_clock(moe_index *index)
{
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    const int64_t real = now.tv_sec * (int64_t)1000000000 + now.tv_nsec;
    return index->clock = real > index->clock ? real : index->clock + 1;
}

int64_t moe_index_now(moe_index *index)
{
    pthread_mutex_lock(&index->lock);
    const int64_t now = advance_clock(index);
    pthread_mutex_unlock(&index->lock);
    return now;
}

/* Stops at an entry that it has passed, since files could name each other as parents. */
static void renew_way(moe_index *index, uint32_t e)
{
    index->way_start = advance_clock(index);
    while (e && index->entries[e].used < index->way_start) {
        entry_slot *entry = &index->entries[e];
        leave_ring(index->entries, e);
        join_ring(index->entries, e, 0);
        entry->used = ++index->clock;
        entry->unsaved = false;
        e = newest_holder(index, &entry->parent);
    }
}

/* A prompt touches each entry many times over, and only the first changes the order. */
static bool touch(moe_index *index, uint32_t e)
{
    if (!e || index->entries[e].used >= index->way_start)
        return false;
    renew_way(index, e);
    index->entries[e].unsaved = true;
    return true;
}

bool moe_index_touch(moe_index *index, const moe_digest *key)
{
    pthread_mutex_lock(&index->lock);
    const bool changed = touch(index, newest_holder(index, key));
    pthread_mutex_unlock(&index->lock);
    return changed;
}

bool moe_index_oldest(moe_index *index, const moe_digest *spared, moe_entry_id *id)
{
    pthread_mutex_lock(&index->lock);
    const uint32_t holder = spared ? newest_holder(index, spared) : 0;
    touch(index, holder);
    const uint32_t oldest = index->entries[0].newer;
    const bool found = oldest != holder && identify(index, oldest, id);
    pthread_mutex_unlock(&index->lock);
    return found;
}

static void count_in(moe_bulk *usage, const entry_slot *entry)
{
    usage->bytes += entry->bytes;
    usage->entries++;
    usage->keys += entry->count;
}

moe_bulk moe_index_touch_way(moe_index *index, const moe_digest *parent)
{
    moe_bulk way = {0};
    pthread_mutex_lock(&index->lock);
    uint32_t e = newest_holder(index, parent);
    for (touch(index, e); e; e = index->entries[e].newer)
        count_in(&way, &index->entries[e]);
    pthread_mutex_unlock(&index->lock);
    return way;
}

bool moe_index_take_unsaved(moe_index *index, uint32_t *cursor, moe_entry_id *id, int64_t *used)
{
    bool found = false;
    pthread_mutex_lock(&index->lock);
    while (!found && *cursor < index->entries_made) {
        entry_slot *entry = &index->entries[++*cursor];
        if (!entry->unsaved)
            continue;
        entry->unsaved = false;
        *used = entry->used;
        found = identify(index, *cursor, id);
    }
    pthread_mutex_unlock(&index->lock);
    return found;
}

static int newest_first(const void *a, const void *b, void *slots)
{
    const entry_slot *entries = slots;
    const int64_t first = entries[*(const uint32_t *)a].used;
    const int64_t second = entries[*(const uint32_t *)b].used;
    return (first < second) - (first > second);
}

void moe_index_sort(moe_index *index)
{
    pthread_mutex_lock(&index->lock);
    entry_slot *entries = index->entries;
    uint32_t count = 0;
    for (uint32_t e = entries[0].newer; e; e = entries[e].newer)
        index->sorted[count++] = e;
    qsort_r(index->sorted, count, sizeof(uint32_t), newest_first, entries);

    /* Each goes behind those placed so far, after any on the way to it that are not yet placed. */
    const int64_t placed = ++index->clock;
    entries[0].older = entries[0].newer = 0;
    for (uint32_t i = 0; i < count; i++) {
        const uint32_t oldest = entries[0].newer;
        for (uint32_t e = index->sorted[i]; e && entries[e].used != placed;
             e = newest_holder(index, &entries[e].parent)) {
            join_ring(entries, e, oldest);
            entries[e].used = placed;
        }
    }
    pthread_mutex_unlock(&index->lock);
}

/* Adding and removing */

static uint32_t insert(moe_index *index, const moe_parcel *added, uint64_t bytes, int64_t used)
{
    const uint32_t e = index->free_entry ? index->free_entry : ++index->entries_made;
    entry_slot *entry = &index->entries[e];
    index->free_entry = entry->next;
    *entry = (entry_slot){.parent = added->parent,
                          .bytes = bytes,
                          .used = used,
                          .count = added->count,
                          .tail = added->tail,
                          .is_snapshot = added->is_snapshot,
                          .marked = true};
    for (int i = 0; i < added->count; i++) {
        const uint32_t k = index->free_key ? index->free_key : ++index->keys_made;
        uint32_t *bucket = key_bucket(index, &added->keys[i]);
        index->free_key = index->keys[k].next;
        index->keys[k] = (key_slot){added->keys[i], e, *bucket, entry->last_key};
        *bucket = entry->last_key = k;
    }
    if (entry->is_snapshot) {
        uint32_t *bucket = snapshot_bucket(index, &entry->parent);
        entry->next = *bucket;
        *bucket = e;
    }
    join_ring(index->entries, e, 0);
    count_in(&index->usage, entry);
    return e;
}

static void release_key(moe_index *index, uint32_t k)
{
    uint32_t *link = key_bucket(index, &index->keys[k].key);
    while (*link != k)
        link = &index->keys[*link].next;
    *link = index->keys[k].next;
    index->keys[k].next = index->free_key;
    index->free_key = k;
}

static void release(moe_index *index, uint32_t e)
{
    entry_slot *entry = &index->entries[e];
    for (uint32_t k = entry->last_key; k; k = index->keys[k].earlier)
        release_key(index, k);
    if (entry->is_snapshot) {
        uint32_t *link = snapshot_bucket(index, &entry->parent);
        while (*link != e)
            link = &index->entries[*link].next;
        *link = entry->next;
    }
    if (entry->used >= index->way_start)
        index->way_start = NO_WAY;
    leave_ring(index->entries, e);
    index->usage.bytes -= entry->bytes;
    index->usage.entries--;
    index->usage.keys -= entry->count;
    *entry = (entry_slot){.next = index->free_entry};
    index->free_entry = e;
}

static void lose(moe_index *index, uint32_t e)
{
    moe_parcel lost;
    describe(index, e, &lost);
    release(index, e);
    for (int i = 0; i < lost.count; i++)
        touch(index, newest_holder(index, &lost.keys[i]));
}

void moe_index_add(moe_index *index, const moe_parcel *entry, uint64_t bytes)
{
    pthread_mutex_lock(&index->lock);
    renew_way(index, insert(index, entry, bytes, 0));
    pthread_mutex_unlock(&index->lock);
}

void moe_index_add_dated(moe_index *index, const moe_parcel *entry, uint64_t bytes, int64_t used)
{
    pthread_mutex_lock(&index->lock);
    if (used > index->clock)
        index->clock = used;
    insert(index, entry, bytes, used);
    index->way_start = NO_WAY;
    pthread_mutex_unlock(&index->lock);
}

void moe_index_move(moe_index *to, moe_index *from)
{
    pthread_mutex_lock(&from->lock);
    for (uint32_t e; (e = from->entries[0].newer); release(from, e)) {
        moe_parcel moved;
        describe(from, e, &moved);
        const int64_t now = moe_index_now(to);
        moe_index_add_dated(to, &moved, from->entries[e].bytes,
                            now > from->clock ? now : from->clock);
    }
    pthread_mutex_unlock(&from->lock);
}

static void remove_by_id(moe_index *index, const moe_entry_id *id,
                         void (*how)(moe_index *, uint32_t))
{
    pthread_mutex_lock(&index->lock);
    const uint32_t e = entry_with_id(index, id);
    if (e)
        how(index, e);
    pthread_mutex_unlock(&index->lock);
}

void moe_index_evict(moe_index *index, const moe_entry_id *id)
{
    remove_by_id(index, id, release);
}

void moe_index_lose(moe_index *index, const moe_entry_id *id)
{
    remove_by_id(index, id, lose);
}

/* The roll call. No other thread reads the marks or changes which slots are in use. */

void moe_index_begin_roll(moe_index *index)
{
    for (uint32_t e = 1; e <= index->entries_made; e++)
        index->entries[e].marked = false;
}

bool moe_index_mark(moe_index *index, const moe_entry_id *id)
{
    const uint32_t e = entry_with_id(index, id);
    index->entries[e].marked = true;
    return e != 0;
}

void moe_index_end_roll(moe_index *index)
{
    for (uint32_t e = 1; e <= index->entries_made; e++) {
        if (!index->entries[e].count || index->entries[e].marked)
            continue;
        pthread_mutex_lock(&index->lock);
        lose(index, e);
        pthread_mutex_unlock(&index->lock);
    }
}
