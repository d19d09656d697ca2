/* An archive's thread, and how its owner hands it work. */
#include "engine/cache/archive.h"

#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <time.h>

#include "engine/base/numbers.h"
#include "engine/cache/archivist.h"

/* Times of use wait this long for the disk, so that a prompt's many touches make one write. */
#define DATES_DELAY_SECONDS 2

typedef enum {
    IDLE,
    LISTING,
    READING,
    WRITING,
} archive_job;

struct moe_archive {
    moe_archivist archivist;
    moe_parcel parcel;
    void (*done)(void *context);
    pthread_t thread;

    pthread_mutex_t lock; /* over what follows */
    pthread_cond_t changed;
    archive_job job;
    moe_digest wanted;
    bool dates_unsaved;
    struct timespec dates_due;
};

static size_t parcel_bytes(size_t page_bytes, size_t snapshot_bytes)
{
    return moe_most_size(moe_parcel_pages(page_bytes, snapshot_bytes) * page_bytes, snapshot_bytes);
}

/* As many entries and keys as could fit, up to the largest index. */
static moe_bulk limit_for(size_t page_bytes, size_t snapshot_bytes, uint64_t max_size)
{
    const size_t least_entry =
        moe_most_size(moe_least_size(page_bytes, snapshot_bytes), MOE_DISK_BLOCK);
    const uint32_t entries = moe_least_size(max_size / least_entry, MOE_LARGEST_INDEX.entries);
    const uint64_t pages =
        moe_least_size(max_size / moe_most_size(page_bytes, 1), MOE_LARGEST_INDEX.keys);
    return (moe_bulk){max_size, entries, moe_least_size(pages + entries, MOE_LARGEST_INDEX.keys)};
}

/* The index of the first listing is freed before the parcel is first used. */
size_t moe_archive_bytes(size_t page_bytes, size_t snapshot_bytes, uint64_t max_size)
{
    return sizeof(moe_archive) + moe_index_bytes(limit_for(page_bytes, snapshot_bytes, max_size)) +
           moe_most_size(parcel_bytes(page_bytes, snapshot_bytes),
                         moe_index_bytes(MOE_LARGEST_INDEX));
}

/* With the lock held. */
static void plan_to_save_dates(moe_archive *archive)
{
    if (archive->dates_unsaved)
        return;
    archive->dates_unsaved = true;
    clock_gettime(CLOCK_MONOTONIC, &archive->dates_due);
    archive->dates_due.tv_sec += DATES_DELAY_SECONDS;
    pthread_cond_broadcast(&archive->changed);
}

/* Returns IDLE when the archive closes. */
static archive_job next_job(moe_archive *archive)
{
    pthread_mutex_lock(&archive->lock);
    while (archive->job == IDLE && !atomic_load(&archive->archivist.closing)) {
        if (!archive->dates_unsaved) {
            pthread_cond_wait(&archive->changed, &archive->lock);
        } else if (pthread_cond_timedwait(&archive->changed, &archive->lock, &archive->dates_due)) {
            archive->dates_unsaved = false;
            pthread_mutex_unlock(&archive->lock);
            moe_archivist_save_dates(&archive->archivist);
            pthread_mutex_lock(&archive->lock);
        }
    }
    const archive_job job = archive->job;
    pthread_mutex_unlock(&archive->lock);
    return job;
}

static void set_job(moe_archive *archive, archive_job job)
{
    pthread_mutex_lock(&archive->lock);
    archive->job = job;
    if (job == IDLE)
        plan_to_save_dates(archive); /* the job may have touched entries */
    pthread_cond_broadcast(&archive->changed);
    pthread_mutex_unlock(&archive->lock);
}

static void *work(void *argument)
{
    moe_archive *archive = argument;
    moe_archivist *archivist = &archive->archivist;
    pthread_setname_np(pthread_self(), "moe archive");

    /* A write beyond RLIMIT_FSIZE then fails, and does not end the process. */
    sigset_t too_large;
    sigemptyset(&too_large);
    sigaddset(&too_large, SIGXFSZ);
    pthread_sigmask(SIG_BLOCK, &too_large, NULL);

    for (archive_job job; (job = next_job(archive)) != IDLE;) {
        if (job == LISTING)
            moe_archivist_list(archivist);
        else if (job == READING)
            moe_archivist_read(archivist, &archive->wanted, &archive->parcel);
        else
            moe_archivist_write(archivist, &archive->parcel);
        set_job(archive, IDLE);
        archive->done(archivist->context);
    }
    moe_archivist_save_dates(archivist);
    return NULL;
}

static void free_archive(moe_archive *archive)
{
    moe_folder_close(&archive->archivist.folder);
    moe_summer_free(archive->archivist.format.summer);
    moe_index_free(archive->archivist.index);
    moe_index_free(archive->archivist.found);
    pthread_cond_destroy(&archive->changed);
    pthread_mutex_destroy(&archive->lock);
    free(archive->parcel.data);
    free(archive);
}

static int start(moe_archive *archive, const moe_archive_options *options, moe_error *err)
{
    const size_t page_bytes = options->page_bytes, snapshot_bytes = options->snapshot_bytes;
    moe_archivist *archivist = &archive->archivist;
    if (moe_folder_open(&archivist->folder, options->path, options->folder, err) < 0)
        return -1;
    archivist->format =
        (moe_entry_format){options->identity, page_bytes, snapshot_bytes, moe_summer_new()};
    if (!archivist->format.summer)
        return moe_fail(err, MOE_E_SYSTEM, "OpenSSL does not offer AES-GCM, for checksums");

    archivist->context = options->context;
    archivist->log = options->log;
    archivist->limit = limit_for(page_bytes, snapshot_bytes, options->max_size);
    archivist->index = moe_index_new(archivist->limit);
    archivist->found = moe_index_new(MOE_LARGEST_INDEX);
    archive->parcel.data = malloc(moe_most_size(parcel_bytes(page_bytes, snapshot_bytes), 1));
    if (!archivist->index || !archivist->found || !archive->parcel.data)
        return moe_fail_memory(err);

    archive->done = options->done;
    archive->job = LISTING;
    if (pthread_create(&archive->thread, NULL, work, archive))
        return moe_fail(err, MOE_E_SYSTEM, "cannot start the thread of the cache on disk");
    return 0;
}

moe_archive *moe_archive_open(const moe_archive_options *options, moe_error *err)
{
    moe_archive *archive = calloc(1, sizeof(*archive));
    if (!archive) {
        moe_fail_memory(err);
        return NULL;
    }
    pthread_condattr_t monotonic;
    pthread_condattr_init(&monotonic);
    pthread_condattr_setclock(&monotonic, CLOCK_MONOTONIC);
    pthread_cond_init(&archive->changed, &monotonic);
    pthread_condattr_destroy(&monotonic);
    pthread_mutex_init(&archive->lock, NULL);

    if (start(archive, options, err) == 0)
        return archive;
    free_archive(archive);
    return NULL;
}

void moe_archive_close(moe_archive *archive)
{
    if (!archive)
        return;
    pthread_mutex_lock(&archive->lock);
    atomic_store(&archive->archivist.closing, true);
    pthread_cond_broadcast(&archive->changed);
    pthread_mutex_unlock(&archive->lock);
    pthread_join(archive->thread, NULL);
    free_archive(archive);
}

moe_parcel *moe_archive_parcel(moe_archive *archive)
{
    pthread_mutex_lock(&archive->lock);
    const bool idle = archive->job == IDLE;
    pthread_mutex_unlock(&archive->lock);
    return idle ? &archive->parcel : NULL;
}

moe_parcel *moe_archive_wait(moe_archive *archive)
{
    pthread_mutex_lock(&archive->lock);
    while (archive->job != IDLE)
        pthread_cond_wait(&archive->changed, &archive->lock);
    pthread_mutex_unlock(&archive->lock);
    return &archive->parcel;
}

void moe_archive_read(moe_archive *archive, const moe_digest *key)
{
    archive->wanted = *key;
    set_job(archive, READING);
}

void moe_archive_write(moe_archive *archive)
{
    set_job(archive, WRITING);
}

bool moe_archive_has(moe_archive *archive, const moe_digest *key)
{
    moe_entry_id id;
    return moe_index_find(archive->archivist.index, key, &id);
}

uint32_t moe_archive_tails(moe_archive *archive, const moe_digest *page)
{
    return moe_index_tails(archive->archivist.index, page);
}

void moe_archive_touch(moe_archive *archive, const moe_digest *key)
{
    if (!moe_index_touch(archive->archivist.index, key))
        return;
    pthread_mutex_lock(&archive->lock);
    plan_to_save_dates(archive);
    pthread_mutex_unlock(&archive->lock);
}

uint64_t moe_archive_size(moe_archive *archive)
{
    return moe_index_usage(archive->archivist.index).bytes;
}
