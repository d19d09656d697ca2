/*
 * What an archive has, in the order of use. Every entry is older than one that holds its parent, so
 * the oldest can always go. It has a lock of its own, and does no I/O. One thread
 * adds and removes; others may look and touch.
 *
 * Only the entry that was touched needs its time saved: those on the way to it take theirs from it
 * in moe_index_sort().
 */
#ifndef MOE_CACHE_ARCHIVE_INDEX_H
#define MOE_CACHE_ARCHIVE_INDEX_H

#include "engine/cache/entry.h"

typedef struct moe_index moe_index;

/* What entries take, or may take. */
typedef struct moe_bulk {
    uint64_t bytes;
    uint32_t entries, keys;
} moe_bulk;

static inline bool moe_bulk_fits(moe_bulk used, moe_bulk more, moe_bulk limit)
{
    return used.bytes + more.bytes <= limit.bytes && used.entries + more.entries <= limit.entries &&
           used.keys + more.keys <= limit.keys;
}

size_t moe_index_bytes(moe_bulk limit);
moe_index *moe_index_new(moe_bulk limit);
void moe_index_free(moe_index *index);

moe_bulk moe_index_usage(moe_index *index);
bool moe_index_find(moe_index *index, const moe_digest *key, moe_entry_id *id); /* the newest */
uint32_t moe_index_tails(moe_index *index, const moe_digest *page);

/* Returns whether there is a new time to save. */
bool moe_index_touch(moe_index *index, const moe_digest *key);

/* A time of use, in nanoseconds since 1970, that is later than every other. */
int64_t moe_index_now(moe_index *index);

/* Adds an entry that it lacks and has room for, as the newest but for those on the way to it. */
void moe_index_add(moe_index *index, const moe_parcel *entry, uint64_t bytes);

/* Adds an entry with the time of its file. There is no order until moe_index_sort(). */
void moe_index_add_dated(moe_index *index, const moe_parcel *entry, uint64_t bytes, int64_t used);
void moe_index_sort(moe_index *index);

/* Moves every entry of a sorted index to one that has room for them. */
void moe_index_move(moe_index *to, moe_index *from);

/* The oldest entry that is not on the way to `spared`, which is touched unless it is NULL. */
bool moe_index_oldest(moe_index *index, const moe_digest *spared, moe_entry_id *id);

/* Touches `parent`, and returns what the entries on the way to it take. */
moe_bulk moe_index_touch_way(moe_index *index, const moe_digest *parent);

void moe_index_evict(moe_index *index, const moe_entry_id *id);

/* Removes an entry out of turn. Others that hold its keys take its place, and are touched. */
void moe_index_lose(moe_index *index, const moe_entry_id *id);

/* A roll call: loses the entries that were neither added nor marked since it began. */
void moe_index_begin_roll(moe_index *index);
bool moe_index_mark(moe_index *index, const moe_entry_id *id); /* false if it lacks the entry */
void moe_index_end_roll(moe_index *index);

/* Takes the next time that is still to be saved. `cursor` starts at 0. */
bool moe_index_take_unsaved(moe_index *index, uint32_t *cursor, moe_entry_id *id, int64_t *used);

#endif
