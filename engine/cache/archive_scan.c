/* Learning what the folder holds, and dropping what is of no use. */
#include <errno.h>

#include "engine/cache/archivist.h"

#define DROPS_LOGGED 5
#define ABANDONED_AFTER ((int64_t)600 * 1000000000)

typedef struct scan {
    moe_archivist *archivist;
    bool at_start;
    size_t dropped;
} scan;

static void drop(scan *s, const char *name, const char *why)
{
    if (!moe_folder_remove(&s->archivist->folder, name) && s->dropped++ < DROPS_LOGGED)
        moe_archivist_log_drop(s->archivist, name, why);
}

/* After the start, a recent one is another process's write under way. */
static void visit_temporary(scan *s, const char *name)
{
    int64_t written;
    if (s->at_start || (!moe_folder_date(&s->archivist->folder, name, &written) &&
                        moe_index_now(s->archivist->index) - written > ABANDONED_AFTER))
        drop(s, name, "it was left half-written");
}

static bool admit(const scan *s, const moe_parcel *entry, int64_t used)
{
    moe_archivist *archivist = s->archivist;
    const moe_bulk more = {moe_entry_disk_bytes(&archivist->format, entry), 1, entry->count};
    if (s->at_start) {
        if (!moe_bulk_fits(moe_index_usage(archivist->found), more, MOE_LARGEST_INDEX))
            return false;
        moe_index_add_dated(archivist->found, entry, more.bytes, used);
    } else {
        if (moe_archivist_make_room(archivist, entry, archivist->limit.bytes))
            return false;
        moe_index_add(archivist->index, entry, more.bytes);
    }
    return true;
}

static void visit_entry(scan *s, const char *name, const moe_entry_id *id)
{
    moe_archivist *archivist = s->archivist;
    int64_t used;
    if (moe_index_mark(s->at_start ? archivist->found : archivist->index, id) ||
        moe_folder_date(&archivist->folder, name, &used))
        return;

    moe_parcel entry = {.data = NULL};
    const char *fault;
    if (!moe_folder_read(&archivist->folder, &archivist->format, id, &entry, &fault) &&
        !admit(s, &entry, used))
        moe_folder_remove(&archivist->folder, name);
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
    return !atomic_load(&s->archivist->closing);
}

static int scan_folder(moe_archivist *archivist, bool at_start)
{
    scan s = {archivist, at_start, 0};
    const int error = moe_folder_list(&archivist->folder, visit, &s);
    if (s.dropped > DROPS_LOGGED)
        moe_archivist_log(archivist, MOE_LOG_WARN, "dropped %zu more cache entries in %s",
                          s.dropped - DROPS_LOGGED, archivist->folder.path);
    archivist->writes_since_scan = 0;
    return error;
}

void moe_archivist_list(moe_archivist *archivist)
{
    if (scan_folder(archivist, true) != ECANCELED) {
        moe_index_sort(archivist->found);
        if (moe_archivist_trim_found(archivist))
            moe_index_move(archivist->index, archivist->found);
    }
    moe_index_free(archivist->found);
    archivist->found = NULL;
}

void moe_archivist_rescan(moe_archivist *archivist)
{
    moe_index_begin_roll(archivist->index);
    if (archivist->folder.fd < 0 || !scan_folder(archivist, false))
        moe_index_end_roll(archivist->index);
}
