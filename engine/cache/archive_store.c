#include "engine/cache/archive_store.h"

#include <errno.h>

#include "engine/base/numbers.h"

/* The folder is listed again as often as costs a write this many names. */
#define NAMES_A_WRITE 256

static void log_failure(moe_store *store, const char *why)
{
    if (!store->failing)
        moe_store_log(store, MOE_LOG_WARN, "prompts are not being saved in %s: %s",
                      store->folder.path, why);
    store->failing = true;
}

/* Makes the folder again if it was taken away. Returns whether there is one. */
static bool keep_folder(moe_store *store)
{
    bool replaced;
    moe_error err;
    const bool present = moe_folder_restore(&store->folder, &replaced, &err) == 0;
    if (!present)
        log_failure(store, err.message);
    else if (replaced)
        moe_store_log(store, MOE_LOG_NOTICE, "the cache folder %s was gone, and is there again",
                      store->folder.path);
    if (replaced)
        moe_store_rescan(store);
    return present;
}

static bool start_at(const moe_store *store, const moe_digest *key, moe_parcel *parcel)
{
    int skipped = 0;
    while (!moe_digests_equal(&parcel->keys[skipped], key))
        if (++skipped == parcel->count)
            return false;
    if (skipped) {
        const size_t page_bytes = store->format.page_bytes;
        parcel->count -= skipped;
        memmove(parcel->keys, parcel->keys + skipped, parcel->count * sizeof(moe_digest));
        memmove(parcel->data, parcel->data + skipped * page_bytes, parcel->count * page_bytes);
    }
    return true;
}

/* A file that is sound but out of reach for now stays, and a later scan finds it. */
static void give_up_on(moe_store *store, const moe_entry_id *id, int error, const char *fault)
{
    char text[128];
    const moe_entry_name name = moe_entry_name_of(id);
    if (fault)
        moe_folder_remove(&store->folder, name.text);
    if (error != ENOENT)
        moe_store_log_drop(store, name.text, fault ? fault : strerror_r(error, text, sizeof(text)));
    moe_index_lose(store->index, id);
}

void moe_store_read(moe_store *store, const moe_digest *key, moe_parcel *parcel)
{
    keep_folder(store);
    for (moe_entry_id id; moe_index_find(store->index, key, &id);) {
        const char *fault;
        const int error = moe_folder_read(&store->folder, &store->format, &id, parcel, &fault);
        if (!error && start_at(store, key, parcel))
            return;
        give_up_on(store, &id, error, error ? fault : "its keys have changed");
    }
    parcel->count = 0;
}

static bool already_saved(moe_store *store, const moe_entry_id *id)
{
    int64_t used;
    if (!moe_index_mark(store->index, id))
        return false;
    if (moe_folder_date(&store->folder, moe_entry_name_of(id).text, &used)) {
        moe_index_lose(store->index, id);
        return false;
    }
    moe_index_touch(store->index, &id->last_key);
    return true;
}

/* On a disk that is nearly full, new entries take the place of old ones. */
static uint64_t bytes_allowed(moe_store *store)
{
    const int64_t room =
        (int64_t)moe_index_usage(store->index).bytes + moe_folder_spare(&store->folder);
    return room < 0 ? 0 : moe_least_size((uint64_t)room, store->limit.bytes);
}

static void save(moe_store *store, const moe_parcel *parcel)
{
    const uint64_t allowed = bytes_allowed(store);
    int error = moe_store_make_room(store, parcel, allowed);
    if (error == ENOSPC && allowed == store->limit.bytes)
        return; /* a prompt that outgrows max_size keeps its start, and nothing is wrong */
    if (!error)
        error =
            moe_folder_write(&store->folder, &store->format, parcel, moe_index_now(store->index));
    if (error == ENOENT)
        return; /* a process that was starting took it for a leftover, or the folder just went */
    if (error) {
        char text[128];
        log_failure(store, strerror_r(error, text, sizeof(text)));
        return;
    }

    moe_index_add(store->index, parcel, moe_entry_disk_bytes(&store->format, parcel));
    if (store->failing)
        moe_store_log(store, MOE_LOG_NOTICE, "prompts are being saved in %s again",
                      store->folder.path);
    store->failing = false;
}

void moe_store_write(moe_store *store, const moe_parcel *parcel)
{
    if (!moe_entry_in_range(&store->format, parcel)) {
        moe_store_log(store, MOE_LOG_ERROR, "cannot save a parcel of %d with a tail of %d",
                      parcel->count, parcel->tail);
        return;
    }
    if (!keep_folder(store))
        return;
    if (++store->writes_since_scan > moe_index_usage(store->index).entries / NAMES_A_WRITE)
        moe_store_rescan(store);

    const moe_entry_id id = moe_entry_id_of(parcel);
    if (!already_saved(store, &id))
        save(store, parcel);
}

void moe_store_save_dates(moe_store *store)
{
    moe_entry_id id;
    int64_t used;
    for (uint32_t cursor = 0; moe_index_take_unsaved(store->index, &cursor, &id, &used);)
        moe_folder_set_date(&store->folder, &id, used);
}
