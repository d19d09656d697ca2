/* Dropping entries: for room, and with a line in the log. */
#include <errno.h>
#include <stdarg.h>
#include <stdio.h>

#include "engine/cache/archive_store.h"

void moe_store_log(moe_store *store, moe_log_level level, const char *format, ...)
{
    char line[1024];
    va_list args;
    va_start(args, format);
    vsnprintf(line, sizeof(line), format, args);
    va_end(args);
    store->log(store->context, level, line);
}

void moe_store_log_drop(moe_store *store, const char *name, const char *why)
{
    moe_store_log(store, MOE_LOG_WARN, "dropped the cache entry %s/%s: %s", store->folder.path,
                  name, why);
}

static int remove_file(moe_store *store, const moe_entry_id *id)
{
    const int error = moe_folder_remove(&store->folder, moe_entry_name_of(id).text);
    return error == ENOENT ? 0 : error;
}

bool moe_store_trim_found(moe_store *store)
{
    while (!moe_footprint_fits(moe_index_usage(store->found), (moe_footprint){0}, store->limit)) {
        if (atomic_load(&store->closing))
            return false;
        moe_entry_id id;
        moe_index_oldest(store->found, NULL, &id);
        remove_file(store, &id);
        moe_index_evict(store->found, &id);
    }
    return true;
}

int moe_store_make_room(moe_store *store, const moe_parcel *entry, uint64_t most_bytes)
{
    const moe_footprint more = {moe_entry_disk_bytes(&store->format, entry), 1, entry->count};
    const moe_footprint limit = {most_bytes, store->limit.entries, store->limit.keys};
    if (!moe_footprint_fits(moe_index_touch_way(store->index, &entry->parent), more, limit))
        return ENOSPC;

    while (!moe_footprint_fits(moe_index_usage(store->index), more, limit)) {
        moe_entry_id id;
        if (!moe_index_oldest(store->index, &entry->parent, &id))
            return ENOSPC;
        const int error = remove_file(store, &id);
        if (error)
            return error;
        moe_index_evict(store->index, &id);
    }
    return 0;
}
