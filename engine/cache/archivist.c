#include "engine/cache/archivist.h"

#include <errno.h>

#include "engine/base/numbers.h"

/* The folder is listed again as often as costs a write this many names. */
#define NAMES_A_WRITE 256

static void log_failure(moe_archivist *archivist, const char *why)
{
    if (!archivist->failing)
        moe_archivist_log(archivist, MOE_LOG_WARN, "prompts are not being saved in %s: %s",
                          archivist->folder.path, why);
    archivist->failing = true;
}

/* Makes the folder again if it was taken away. Returns whether there is one. */
static bool keep_folder(moe_archivist *archivist)
{
    bool replaced;
    moe_error err;
    const bool present = moe_folder_restore(&archivist->folder, &replaced, &err) == 0;
    if (!present)
        log_failure(archivist, err.message);
    else if (replaced)
        moe_archivist_log(archivist, MOE_LOG_NOTICE,
                          "the cache folder %s was gone, and is there again",
                          archivist->folder.path);
    if (replaced)
        moe_archivist_rescan(archivist);
    return present;
}

static bool start_at(const moe_archivist *archivist, const moe_digest *key, moe_parcel *parcel)
{
    int skipped = 0;
    while (!moe_digests_equal(&parcel->keys[skipped], key))
        if (++skipped == parcel->count)
            return false;
    if (skipped) {
        const size_t page_bytes = archivist->format.page_bytes;
        parcel->count -= skipped;
        memmove(parcel->keys, parcel->keys + skipped, parcel->count * sizeof(moe_digest));
        memmove(parcel->data, parcel->data + skipped * page_bytes, parcel->count * page_bytes);
    }
    return true;
}

/* A file that is sound but out of reach for now stays, and a later scan finds it. */
static void give_up_on(moe_archivist *archivist, const moe_entry_id *id, int error,
                       const char *fault)
{
    char text[128];
    const moe_entry_name name = moe_entry_name_of(id);
    if (fault)
        moe_folder_remove(&archivist->folder, name.text);
    if (error != ENOENT)
        moe_archivist_log_drop(archivist, name.text,
                               fault ? fault : strerror_r(error, text, sizeof(text)));
    moe_index_lose(archivist->index, id);
}

void moe_archivist_read(moe_archivist *archivist, const moe_digest *key, moe_parcel *parcel)
{
    keep_folder(archivist);
    for (moe_entry_id id; moe_index_find(archivist->index, key, &id);) {
        const char *fault;
        const int error =
            moe_folder_read(&archivist->folder, &archivist->format, &id, parcel, &fault);
        if (!error && start_at(archivist, key, parcel))
            return;
        give_up_on(archivist, &id, error, error ? fault : "its keys have changed");
    }
    parcel->count = 0;
}

static bool already_saved(moe_archivist *archivist, const moe_entry_id *id)
{
    int64_t used;
    if (!moe_index_mark(archivist->index, id))
        return false;
    if (moe_folder_date(&archivist->folder, moe_entry_name_of(id).text, &used)) {
        moe_index_lose(archivist->index, id);
        return false;
    }
    moe_index_touch(archivist->index, &id->last_key);
    return true;
}

/* On a disk that is nearly full, new entries take the place of old ones. */
static uint64_t bytes_allowed(moe_archivist *archivist)
{
    const int64_t room =
        (int64_t)moe_index_usage(archivist->index).bytes + moe_folder_spare(&archivist->folder);
    return room < 0 ? 0 : moe_least_size((uint64_t)room, archivist->limit.bytes);
}

static void save(moe_archivist *archivist, const moe_parcel *parcel)
{
    const uint64_t allowed = bytes_allowed(archivist);
    int error = moe_archivist_make_room(archivist, parcel, allowed);
    if (error == ENOSPC && allowed == archivist->limit.bytes)
        return; /* a prompt that outgrows max_size keeps its start, and nothing is wrong */
    if (!error)
        error = moe_folder_write(&archivist->folder, &archivist->format, parcel,
                                 moe_index_now(archivist->index));
    if (error == ENOENT)
        return; /* a process that was starting took it for a leftover, or the folder just went */
    if (error) {
        char text[128];
        log_failure(archivist, strerror_r(error, text, sizeof(text)));
        return;
    }

    moe_index_add(archivist->index, parcel, moe_entry_disk_bytes(&archivist->format, parcel));
    if (archivist->failing)
        moe_archivist_log(archivist, MOE_LOG_NOTICE, "prompts are being saved in %s again",
                          archivist->folder.path);
    archivist->failing = false;
}

void moe_archivist_write(moe_archivist *archivist, const moe_parcel *parcel)
{
    if (!moe_entry_in_range(&archivist->format, parcel)) {
        moe_archivist_log(archivist, MOE_LOG_ERROR, "cannot save a parcel of %d with a tail of %d",
                          parcel->count, parcel->tail);
        return;
    }
    if (!keep_folder(archivist))
        return;
    if (++archivist->writes_since_scan > moe_index_usage(archivist->index).entries / NAMES_A_WRITE)
        moe_archivist_rescan(archivist);

    const moe_entry_id id = moe_entry_id_of(parcel);
    if (!already_saved(archivist, &id))
        save(archivist, parcel);
}

void moe_archivist_save_dates(moe_archivist *archivist)
{
    moe_entry_id id;
    int64_t used;
    for (uint32_t cursor = 0; moe_index_take_unsaved(archivist->index, &cursor, &id, &used);)
        moe_folder_set_date(&archivist->folder, &id, used);
}
