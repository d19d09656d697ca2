/* Learning what the folder holds, and dropping what is of no use. */
#include <errno.h>

#include "engine/cache/archive_store.h"

#define DROPS_LOGGED 5
#define ABANDONED_AFTER ((int64_t)600 * 1000000000)

typedef struct scan {
    moe_store *store;
    bool at_start;
    size_t dropped;
} scan;

static void drop(scan *s, const char *name, const char *why)
{
    if (!moe_folder_remove(&s->store->folder, name) && s->dropped++ < DROPS_LOGGED)
        moe_store_log_drop(s->store, name, why);
}

/* After the start, a recent one is another process's write under way. */
static void visit_temporary(scan *s, const char *name)
{
    int64_t written;
    if (s->at_start || (!moe_folder_date(&s->store->folder, name, &written) &&
                        moe_index_now(s->store->index) - written > ABANDONED_AFTER))
        drop(s, name, "it was left half-written");
}

static bool admit(const scan *s, const moe_parcel *entry, int64_t used)
{
    moe_store *store = s->store;
    const moe_footprint more = {moe_entry_disk_bytes(&store->format, entry), 1, entry->count};
    if (s->at_start) {
        if (!moe_footprint_fits(moe_index_usage(store->found), more, MOE_LARGEST_INDEX))
            return false;
        moe_index_add_dated(store->found, entry, more.bytes, used);
    } else {
        if (moe_store_make_room(store, entry, store->limit.bytes))
            return false;
        moe_index_add(store->index, entry, more.bytes);
    }
    return true;
}

static void visit_entry(scan *s, const char *name, const moe_entry_id *id)
{
    moe_store *store = s->store;
    int64_t used;
    if (moe_index_mark(s->at_start ? store->found : store->index, id) ||
        moe_folder_date(&store->folder, name, &used))
        return;

    moe_parcel entry = {.data = NULL};
    const char *fault;
    if (!moe_folder_read(&store->folder, &store->format, id, &entry, &fault) &&
        !admit(s, &entry, used))
        moe_folder_remove(&store->folder, name);
    if (fault)
        drop(s, name, fault);
}

static bool visit(void *context, const char *name)
{
    scan *s = context;
    moe_entry_id id;
    const moe_name_kind kind = moe_entry_parse_name(name, &id);
    if (kind == MOE_NAME_TEMPORARY)
        visit_temporary(s, name);
    else if (kind == MOE_NAME_ENTRY)
        visit_entry(s, name, &id);
    return !atomic_load(&s->store->closing);
}

static int scan_folder(moe_store *store, bool at_start)
{
    scan s = {store, at_start, 0};
    const int error = moe_folder_list(&store->folder, visit, &s);
    if (s.dropped > DROPS_LOGGED)
        moe_store_log(store, MOE_LOG_WARN, "dropped %zu more cache entries in %s",
                      s.dropped - DROPS_LOGGED, store->folder.path);
    store->writes_since_scan = 0;
    return error;
}

void moe_store_list(moe_store *store)
{
    if (scan_folder(store, true) != ECANCELED) {
        moe_index_sort(store->found);
        if (moe_store_trim_found(store))
            moe_index_move(store->index, store->found);
    }
    moe_index_free(store->found);
    store->found = NULL;
}

void moe_store_rescan(moe_store *store)
{
    moe_index_begin_roll(store->index);
    if (store->folder.fd < 0 || !scan_folder(store, false))
        moe_index_end_roll(store->index);
}
