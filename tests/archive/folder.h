/* An archive in a temporary folder, on a disk that can be made to fail. One file includes this. */
#ifndef TESTS_ARCHIVE_FOLDER_H
#define TESTS_ARCHIVE_FOLDER_H

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdatomic.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "engine/cache/archive.h"
#include "tests/support/checks.h"
#include "tests/support/scratch.h"

#define BLOCK ((uint64_t)4096)
#define ROOT 0 /* a group's, so in no entry */
#define IN_FOLDER(name) cmocka_unit_test_setup_teardown(name, make_place, remove_place)

static struct {
    char path[SCRATCH_PATH_SIZE], folder[300];
    moe_archive_options options;
    moe_archive *archive;
    char log[8192];
    int lines;
    atomic_int done;
} here;

static struct {
    atomic_int write_error, sync_error, unlink_error, other_user;
    atomic_int blocks;        /* its size, if it is to be small */
    atomic_int others_blocks; /* of those, what is not the archive's */
    atomic_int held, waiting; /* files cannot be closed while it is held */
    atomic_int slow;
    atomic_int syncs, dates_set, uncached;
} disk;

static inline const char *in_folder(const char *name)
{
    static char paths[2][600];
    static int turn;
    turn = !turn;
    snprintf(paths[turn], sizeof(paths[turn]), "%s/%s", here.folder, name);
    return paths[turn];
}

typedef struct contents {
    int files;
    uint64_t bytes; /* in whole blocks */
} contents;

static inline contents folder_contents(void)
{
    contents found = {0};
    DIR *folder = opendir(here.folder);
    for (const struct dirent *file; folder && (file = readdir(folder));) {
        struct stat status;
        if (!fstatat(dirfd(folder), file->d_name, &status, AT_SYMLINK_NOFOLLOW) &&
            !S_ISDIR(status.st_mode)) {
            found.files++;
            found.bytes += (status.st_size + BLOCK - 1) / BLOCK * BLOCK;
        }
    }
    if (folder)
        closedir(folder);
    return found;
}

#define WRAP(type, name, ...)                                    \
    type __real_##name(__VA_ARGS__), __wrap_##name(__VA_ARGS__); \
    type __wrap_##name(__VA_ARGS__)

static inline int fail_with(int error)
{
    errno = error;
    return error ? -1 : 0;
}

/* A failing disk still takes the first bytes. */
WRAP(ssize_t, write, int fd, const void *data, size_t size)
{
    if (disk.write_error && lseek(fd, 0, SEEK_CUR) > 0)
        return fail_with(disk.write_error);
    return __real_write(fd, data, disk.write_error ? 10 : size);
}

/* It does not wait for the real disk, which thousands of writes could not afford. */
WRAP(int, fdatasync, int fd)
{
    (void)fd;
    disk.syncs++;
    return fail_with(disk.sync_error);
}

WRAP(int, fstatvfs, int fd, struct statvfs *out)
{
    (void)fd;
    *out = (struct statvfs){.f_frsize = BLOCK, .f_blocks = 1 << 30, .f_bavail = 1 << 30};
    if (disk.blocks) {
        out->f_blocks = disk.blocks;
        out->f_bavail = disk.blocks - disk.others_blocks - folder_contents().bytes / BLOCK;
    }
    return 0;
}

WRAP(int, posix_fadvise, int fd, off_t offset, off_t size, int advice)
{
    if (advice == POSIX_FADV_DONTNEED) {
        disk.uncached++;
        if (disk.slow)
            usleep(200000);
        for (; disk.held; usleep(200))
            disk.waiting = true;
    }
    return __real_posix_fadvise(fd, offset, size, advice);
}

WRAP(uid_t, geteuid, void)
{
    return __real_geteuid() + disk.other_user;
}

WRAP(int, unlinkat, int folder, const char *name, int flags)
{
    return disk.unlink_error ? fail_with(disk.unlink_error) : __real_unlinkat(folder, name, flags);
}

WRAP(int, utimensat, int folder, const char *name, const struct timespec *times, int flags)
{
    disk.dates_set++;
    return __real_utimensat(folder, name, times, flags);
}

static inline void await(const atomic_int *number, int least)
{
    for (int tries = 0; *number < least; usleep(1000))
        assert_true(tries++ < 30000);
}

/* The archive */

static inline void keep_line(void *context, moe_log_level level, const char *line)
{
    (void)context, (void)level;
    const size_t used = strlen(here.log);
    snprintf(here.log + used, sizeof(here.log) - used, "%s\n", line);
    here.lines++;
}

static inline void count_done(void *context)
{
    ++*(atomic_int *)context;
}

/* Checks what was logged since the last check. */
static inline void assert_logged(int lines, const char *part)
{
    if (here.lines != lines)
        fail_msg("%d lines, not %d: %s", here.lines, lines, here.log);
    assert_contains(here.log, part);
    here.lines = 0;
    here.log[0] = '\0';
}

static inline void close_archive(void)
{
    moe_archive_close(here.archive);
    here.archive = NULL;
}

static inline moe_archive *start_archive(void)
{
    moe_error err;
    moe_archive *archive = moe_archive_open(&here.options, &err);
    if (!archive)
        fail_msg("%s", err.message);
    return archive;
}

static inline void reopen(void)
{
    close_archive();
    here.archive = start_archive();
    moe_archive_wait(here.archive);
}

static inline void reopen_with_blocks(uint64_t blocks)
{
    here.options.max_size = blocks * BLOCK;
    reopen();
}

static inline int make_place(void **unused __attribute__((unused)))
{
    memset(&here, 0, sizeof(here));
    memset(&disk, 0, sizeof(disk));
    if (!make_scratch(here.path))
        return -1;
    snprintf(here.folder, sizeof(here.folder), "%s/model", here.path);
    here.options = (moe_archive_options){.path = here.path,
                                         .folder = "model",
                                         .max_size = 1000 * BLOCK,
                                         .identity = {"the model's own"},
                                         .page_bytes = 128,
                                         .snapshot_bytes = 5000,
                                         .context = &here.done,
                                         .log = keep_line,
                                         .done = count_done};
    return 0;
}

static inline int remove_place(void **unused __attribute__((unused)))
{
    disk.held = disk.unlink_error = 0;
    close_archive();
    return remove_tree(here.path);
}

/* Entries. Keys go by numbers, and a key's data follows from its number. */

static inline moe_digest key(uint32_t number)
{
    moe_digest digest = {0};
    const uint64_t spread = number * 0x9E3779B97F4A7C15u;
    memcpy(digest.bytes, &spread, sizeof(spread));
    return digest;
}

static inline uint8_t data_byte(uint32_t number, size_t at)
{
    return (uint8_t)(number * 37 + at * 11 + at / 256);
}

static inline size_t item_bytes(const moe_parcel *parcel)
{
    return parcel->is_snapshot ? here.options.snapshot_bytes : here.options.page_bytes;
}

/* A tail of -1 makes it pages. */
static inline void start_write(moe_archive *archive, uint32_t parent, uint32_t first, int count,
                               int tail)
{
    moe_parcel *parcel = moe_archive_wait(archive);
    parcel->is_snapshot = tail >= 0;
    parcel->tail = tail;
    parcel->count = count;
    parcel->parent = key(parent);
    const size_t size = item_bytes(parcel);
    for (int i = 0; i < count; i++) {
        parcel->keys[i] = key(first + i);
        for (size_t at = 0; at < size; at++)
            parcel->data[i * size + at] = data_byte(first + i, at);
    }
    moe_archive_write(archive);
}

static inline void write_entry(uint32_t parent, uint32_t first, int count, int tail)
{
    start_write(here.archive, parent, first, count, tail);
    moe_archive_wait(here.archive);
}

static inline void write_pages(uint32_t parent, uint32_t first, int count)
{
    write_entry(parent, first, count, -1);
}

static inline bool has(uint32_t number)
{
    return moe_archive_has(here.archive, (moe_digest[]){key(number)});
}

static inline void touch(uint32_t number)
{
    moe_archive_touch(here.archive, (moe_digest[]){key(number)});
}

static inline uint32_t tails(uint32_t number)
{
    return moe_archive_tails(here.archive, (moe_digest[]){key(number)});
}

/* Checks all that comes back, and returns its count. */
static inline int read_back(uint32_t first)
{
    moe_archive_read(here.archive, (moe_digest[]){key(first)});
    const moe_parcel *parcel = moe_archive_wait(here.archive);
    for (int i = 0; i < parcel->count; i++) {
        const size_t size = item_bytes(parcel);
        assert_true(moe_digests_equal(&parcel->keys[i], (moe_digest[]){key(first + i)}));
        for (size_t at = 0; at < size; at++)
            if (parcel->data[i * size + at] != data_byte(first + i, at))
                fail_msg("byte %zu of key %u is wrong", at, first + i);
    }
    return parcel->count;
}

/* Files */

static inline const char *entry_path(uint32_t last, int count)
{
    char name[64];
    for (int i = 0; i < 16; i++)
        snprintf(name + 2 * i, 3, "%02x", key(last).bytes[i]);
    snprintf(name + 32, sizeof(name) - 32, "-%03d.moe", count);
    return in_folder(name);
}

static inline void put_file(const char *path, const void *data, size_t size)
{
    const int fd = open(path, O_WRONLY | O_CREAT | O_TRUNC, 0600);
    assert_int_equal(__real_write(fd, data, size), size);
    close(fd);
}

static inline size_t get_file(const char *path, void *data, size_t room)
{
    const int fd = open(path, O_RDONLY);
    const ssize_t size = pread(fd, data, room, 0);
    assert_true(size >= 0);
    close(fd);
    return size;
}

static inline bool exists(const char *path)
{
    struct stat status;
    return lstat(path, &status) == 0;
}

#endif
