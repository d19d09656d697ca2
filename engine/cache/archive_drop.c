/* Dropping entries: for room, and with a line in the log. */
#include <errno.h>
#include <stdarg.h>
#include <stdio.h>

#include "engine/cache/archivist.h"

void moe_archivist_log(moe_archivist *archivist, moe_log_level level, const char *format, ...)
{
    char line[1024];
    va_list args;
    va_start(args, format);
    vsnprintf(line, sizeof(line), format, args);
    va_end(args);
    archivist->log(archivist->context, level, line);
}

void moe_archivist_log_drop(moe_archivist *archivist, const char *name, const char *why)
{
    moe_archivist_log(archivist, MOE_LOG_WARN, "dropped the cache entry %s/%s: %s",
                      archivist->folder.path, name, why);
}

static int remove_file(moe_archivist *archivist, const moe_entry_id *id)
{
    const int error = moe_folder_remove(&archivist->folder, moe_entry_name_of(id).text);
    return error == ENOENT ? 0 : error;
}

bool moe_archivist_trim_found(moe_archivist *archivist)
{
    while (!moe_bulk_fits(moe_index_usage(archivist->found), (moe_bulk){0}, archivist->limit)) {
        if (atomic_load(&archivist->closing))
            return false;
        moe_entry_id id;
        moe_index_oldest(archivist->found, NULL, &id);
        remove_file(archivist, &id);
        moe_index_evict(archivist->found, &id);
    }
    return true;
}

int moe_archivist_make_room(moe_archivist *archivist, const moe_parcel *entry, uint64_t most_bytes)
{
    const moe_bulk more = {moe_entry_disk_bytes(&archivist->format, entry), 1, entry->count};
    const moe_bulk limit = {most_bytes, archivist->limit.entries, archivist->limit.keys};
    if (!moe_bulk_fits(moe_index_touch_way(archivist->index, &entry->parent), more, limit))
        return ENOSPC;

    while (!moe_bulk_fits(moe_index_usage(archivist->index), more, limit)) {
        moe_entry_id id;
        if (!moe_index_oldest(archivist->index, &entry->parent, &id))
            return ENOSPC;
        const int error = remove_file(archivist, &id);
        if (error)
            return error;
        moe_index_evict(archivist->index, &id);
    }
    return 0;
}
