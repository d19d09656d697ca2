/*
 * Saved prompts on disk: a bounded folder of entries, each a run of consecutive KV pages or one
 * snapshot, known only by their digests. A thread of its own does all reading and writing, through
 * one parcel. One other thread, the owner, calls these functions. Only moe_archive_wait() and
 * moe_archive_close() wait for the disk, and only moe_archive_open() allocates.
 */
#ifndef MOE_CACHE_ARCHIVE_H
#define MOE_CACHE_ARCHIVE_H

#include "engine/cache/digest.h"
#include "engine/moe.h"

typedef struct moe_archive_options {
    const char *path;   /* of `cache_path`; its last part is made if missing */
    const char *folder; /* the name of this archive's own within it, made if missing */
    uint64_t max_size;
    moe_digest identity; /* of the model and the KV types; entries of another are dropped */
    size_t page_bytes, snapshot_bytes;

    /* Called on the archive's thread, with no lock of the archive held. */
    void *context;
    void (*log)(void *context, moe_log_level level, const char *line);
    void (*done)(void *context); /* it is no longer busy */
} moe_archive_options;

#define MOE_PARCEL_PAGES 256

typedef struct moe_parcel {
    bool is_snapshot;
    int tail;          /* a snapshot's tokens beyond `parent`: 0 to 31 */
    int count;         /* of pages, or 1; 0 after a read that failed */
    moe_digest parent; /* the page before the first; not set by a read */
    moe_digest keys[MOE_PARCEL_PAGES];
    uint8_t *data; /* the pages back to back, or the snapshot */
} moe_parcel;

typedef struct moe_archive moe_archive;

/* The most pages in a parcel, and all the RAM that an archive takes, its index included. */
int moe_parcel_pages(size_t page_bytes, size_t snapshot_bytes);
size_t moe_archive_bytes(size_t page_bytes, size_t snapshot_bytes, uint64_t max_size);

/* It starts out busy, listing its folder. Fails if the folder cannot be made, or is not private. */
moe_archive *moe_archive_open(const moe_archive_options *options, moe_error *err);
void moe_archive_close(moe_archive *archive); /* a write under way is finished first */

/* NULL while it is busy. Otherwise the owner may use the parcel until the next read or write. */
moe_parcel *moe_archive_parcel(moe_archive *archive);
moe_parcel *moe_archive_wait(moe_archive *archive);

/*
 * Starts to fetch a snapshot, or a page and those that follow it in its entry. A damaged entry is
 * dropped, so whatever fails to be read is no longer had. A read does not count as a use.
 */
void moe_archive_read(moe_archive *archive, const moe_digest *key);

/*
 * Starts to write the parcel as an entry, making room by dropping the least recently used. If that
 * fails, or would drop an entry that this one depends on, its keys are not had afterwards.
 */
void moe_archive_write(moe_archive *archive);

/* These may be called while it is busy. */

bool moe_archive_has(moe_archive *archive, const moe_digest *key);

/* Bit N is set if it has a snapshot whose parent is this page, with a tail of N. */
uint32_t moe_archive_tails(moe_archive *archive, const moe_digest *page);

/*
 * Marks an entry as used now, and all those on the way to it. Writing one does the same. An entry
 * is never dropped for room before one that depends on it, and the order outlives the process.
 */
void moe_archive_touch(moe_archive *archive, const moe_digest *key);

uint64_t moe_archive_size(moe_archive *archive);

#endif
