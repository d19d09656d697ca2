/* The work of an archive's thread, which keeps the folder and the index in step. */
#ifndef MOE_CACHE_ARCHIVIST_H
#define MOE_CACHE_ARCHIVIST_H

#include <stdatomic.h>

#include "engine/base/error.h"
#include "engine/cache/archive_folder.h"
#include "engine/cache/archive_index.h"

/* 16 million tokens, in an index of 21 MB. */
#define MOE_LARGEST_INDEX ((moe_bulk){UINT64_MAX, 1 << 16, 1 << 19})

typedef struct moe_archivist {
    moe_folder folder;
    moe_entry_format format;
    moe_bulk limit;
    moe_index *index;
    moe_index *found; /* at the start only: the folder may hold more than the limit now allows */
    void *context;
    void (*log)(void *context, moe_log_level level, const char *line);
    atomic_bool closing;
    bool failing; /* no write has succeeded since a failure was logged */
    uint32_t writes_since_scan;
} moe_archivist;

void moe_archivist_read(moe_archivist *archivist, const moe_digest *key, moe_parcel *parcel);
void moe_archivist_write(moe_archivist *archivist, const moe_parcel *parcel);
void moe_archivist_save_dates(moe_archivist *archivist);

/* archive_scan.c. Both give up when the archive is closing. */

/* Fills the index from the folder, and frees `found`. */
void moe_archivist_list(moe_archivist *archivist);

/* Catches up with the files that another process has added or removed. */
void moe_archivist_rescan(moe_archivist *archivist);

/* archive_drop.c */

MOE_PRINTF(3)
void moe_archivist_log(moe_archivist *archivist, moe_log_level level, const char *format, ...);
void moe_archivist_log_drop(moe_archivist *archivist, const char *name, const char *why);

/* Drops the oldest of `found` until the rest are within the limit, or the archive is closing. */
bool moe_archivist_trim_found(moe_archivist *archivist);

/*
 * Makes room for an entry within so many bytes. Returns 0 or an errno: ENOSPC, with nothing
 * dropped, if it cannot be had together with those on the way to it.
 */
int moe_archivist_make_room(moe_archivist *archivist, const moe_parcel *entry, uint64_t most_bytes);

#endif
