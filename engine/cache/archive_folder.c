#include "engine/cache/archive_folder.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "engine/base/error.h"
#include "engine/base/numbers.h"

#define SECOND ((int64_t)1000000000)
#define LATEST_SECOND (INT64_MAX / 2 / SECOND) /* so that the index's clock cannot overflow */
#define RESERVE_BYTES ((uint64_t)256 << 20)
#define RESERVE_SHARE 20 /* of a small disk */

static int error_of(long result)
{
    return result < 0 ? errno : 0;
}

/* The folder */

static int fail_folder(moe_error *err, const char *verb, const char *path)
{
    char text[128];
    return moe_fail(err, MOE_E_SYSTEM, "cannot %s %s: %s", verb, path,
                    strerror_r(errno, text, sizeof(text)));
}

static int make_if_missing(const char *path, moe_error *err)
{
    if (mkdir(path, 0700) < 0)
        return errno == EEXIST ? 0 : fail_folder(err, "make", path);
    fchmodat(AT_FDCWD, path, 0700, AT_SYMLINK_NOFOLLOW); /* whatever the umask took */
    return 0;
}

static int make_private(int fd, const char *path, moe_error *err)
{
    struct stat status;
    if (fstat(fd, &status) < 0)
        return fail_folder(err, "examine", path);
    if (status.st_uid != geteuid())
        return moe_fail(err, MOE_E_INVALID, "%s belongs to another user", path);
    if ((status.st_mode & 0777) != 0700 && fchmod(fd, 0700) < 0)
        return fail_folder(err, "restrict", path);
    return 0;
}

static int attach(moe_folder *folder, moe_error *err)
{
    char parent[PATH_MAX];
    snprintf(parent, sizeof(parent), "%.*s", (int)folder->parent_length, folder->path);
    if (make_if_missing(parent, err) < 0 || make_if_missing(folder->path, err) < 0)
        return -1;

    folder->fd = open(folder->path, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    if (folder->fd < 0 && (errno == ENOTDIR || errno == ELOOP))
        return moe_fail(err, MOE_E_INVALID, "%s is a link or a file, not a folder", folder->path);
    if (folder->fd < 0)
        return fail_folder(err, "open", folder->path);
    if (make_private(folder->fd, folder->path, err) < 0) {
        moe_folder_close(folder);
        return -1;
    }
    fcntl(folder->fd, F_SETFL, O_NOATIME);
    return 0;
}

int moe_folder_open(moe_folder *folder, const char *parent, const char *name, moe_error *err)
{
    folder->fd = -1;
    folder->parent_length = strlen(parent);
    if (snprintf(folder->path, sizeof(folder->path), "%s/%s", parent, name) >= PATH_MAX)
        return moe_fail(err, MOE_E_INVALID, "the path of the cache is too long");
    return attach(folder, err);
}

int moe_folder_restore(moe_folder *folder, bool *replaced, moe_error *err)
{
    struct stat held, named;
    *replaced = fstat(folder->fd, &held) < 0 || lstat(folder->path, &named) < 0 ||
                held.st_dev != named.st_dev || held.st_ino != named.st_ino;
    if (!*replaced)
        return 0;
    moe_folder_close(folder);
    return attach(folder, err);
}

void moe_folder_close(moe_folder *folder)
{
    if (folder->fd >= 0)
        close(folder->fd);
    folder->fd = -1;
}

/* Not by opendir(), which allocates. */
int moe_folder_list(const moe_folder *folder, bool (*visit)(void *context, const char *name),
                    void *context)
{
    _Alignas(struct dirent64) char records[16384];
    if (lseek(folder->fd, 0, SEEK_SET) < 0)
        return errno;
    ssize_t size;
    while ((size = getdents64(folder->fd, records, sizeof(records) - sizeof(struct dirent64))) > 0)
        for (ssize_t at = 0; at < size;) {
            const struct dirent64 *record = (const struct dirent64 *)(records + at);
            if (record->d_type != DT_DIR && !visit(context, record->d_name))
                return ECANCELED;
            at += record->d_reclen;
        }
    return error_of(size);
}

int64_t moe_folder_spare(const moe_folder *folder)
{
    struct statvfs disk;
    if (fstatvfs(folder->fd, &disk) < 0 || !disk.f_blocks)
        return INT64_MAX / 2; /* it does not say, so the write will */
    const uint64_t share = (uint64_t)disk.f_blocks / RESERVE_SHARE * disk.f_frsize;
    const uint64_t available = (uint64_t)disk.f_bavail * disk.f_frsize;
    return (int64_t)moe_least_size(available, INT64_MAX / 2) -
           (int64_t)moe_least_size(share, RESERVE_BYTES);
}

/* Its files */

int moe_folder_date(const moe_folder *folder, const char *name, int64_t *used)
{
    struct stat status;
    if (fstatat(folder->fd, name, &status, AT_SYMLINK_NOFOLLOW) < 0)
        return errno;
    const struct timespec time = status.st_mtim;
    *used =
        time.tv_sec < 0 || time.tv_sec > LATEST_SECOND ? 0 : time.tv_sec * SECOND + time.tv_nsec;
    return 0;
}

static int set_date(const moe_folder *folder, const char *name, int64_t used)
{
    const struct timespec times[] = {{.tv_nsec = UTIME_OMIT}, {used / SECOND, used % SECOND}};
    return error_of(utimensat(folder->fd, name, times, AT_SYMLINK_NOFOLLOW));
}

int moe_folder_set_date(const moe_folder *folder, const moe_entry_id *id, int64_t used)
{
    return set_date(folder, moe_entry_name_of(id).text, used);
}

int moe_folder_remove(const moe_folder *folder, const char *name)
{
    return error_of(unlinkat(folder->fd, name, 0));
}

static int write_all(int fd, const uint8_t *data, size_t size)
{
    for (size_t at = 0; at < size;) {
        const ssize_t written = TEMP_FAILURE_RETRY(write(fd, data + at, size - at));
        if (written <= 0)
            return written ? errno : ENOSPC;
        at += written;
    }
    return 0;
}

/* The kernel would keep an entry's pages in place of the weights'. It drops only clean ones. */
static int close_uncached(int fd)
{
    posix_fadvise(fd, 0, 0, POSIX_FADV_DONTNEED);
    return error_of(close(fd));
}

static int fill(int fd, const moe_entry_format *format, const moe_parcel *entry)
{
    uint8_t header[MOE_ENTRY_MAX_HEADER];
    int error = error_of(fchmod(fd, 0600));
    if (!error)
        error = write_all(fd, header, moe_entry_encode(format, entry, header));
    if (!error)
        error = write_all(fd, entry->data, moe_entry_data_bytes(format, entry));
    return error ? error : error_of(fdatasync(fd));
}

int moe_folder_write(const moe_folder *folder, const moe_entry_format *format,
                     const moe_parcel *entry, int64_t used)
{
    const moe_entry_id id = moe_entry_id_of(entry);
    const moe_entry_name temporary = moe_entry_temporary_name(&id, getpid());
    const int fd =
        openat(folder->fd, temporary.text, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (fd < 0)
        return errno;

    const int filling = fill(fd, format, entry), closing = close_uncached(fd);
    int error = filling ? filling : closing;
    if (!error) {
        set_date(folder, temporary.text, used);
        error =
            error_of(renameat(folder->fd, temporary.text, folder->fd, moe_entry_name_of(&id).text));
    }
    if (error)
        moe_folder_remove(folder, temporary.text);
    return error;
}

/* Returns how much there was, or -1. */
static ssize_t read_at(int fd, uint8_t *data, size_t size, size_t offset)
{
    size_t at = 0;
    for (ssize_t got = 1; at < size && got; at += got)
        if ((got = TEMP_FAILURE_RETRY(pread(fd, data + at, size - at, (off_t)(offset + at)))) < 0)
            return -1;
    return (ssize_t)at;
}

static int read_open(int fd, const moe_entry_format *format, const moe_entry_id *id,
                     moe_parcel *entry, const char **fault)
{
    struct stat status;
    if (fstat(fd, &status) < 0)
        return errno;
    if (!S_ISREG(status.st_mode) || status.st_uid != geteuid()) {
        *fault = "it is not a plain file of this user's";
        return EINVAL;
    }
    fcntl(fd, F_SETFL, O_NOATIME);
    posix_fadvise(fd, 0, 0, entry->data ? POSIX_FADV_SEQUENTIAL : POSIX_FADV_RANDOM);

    uint8_t header[MOE_ENTRY_MAX_HEADER];
    ssize_t got = read_at(fd, header, sizeof(header), 0);
    if (got < 0)
        return errno;
    if ((*fault = moe_entry_decode(format, id, status.st_size, header, got, entry)))
        return EINVAL;
    if (!entry->data)
        return 0;

    const size_t size = moe_entry_data_bytes(format, entry);
    if ((got = read_at(fd, entry->data, size, moe_entry_header_bytes(entry->count))) < 0)
        return errno;
    if ((size_t)got < size || !moe_entry_data_intact(format, header, entry))
        *fault = "its data is damaged";
    return *fault ? EINVAL : 0;
}

int moe_folder_read(const moe_folder *folder, const moe_entry_format *format,
                    const moe_entry_id *id, moe_parcel *entry, const char **fault)
{
    *fault = NULL;
    /* Opening a FIFO would wait for a writer. */
    const int fd = openat(folder->fd, moe_entry_name_of(id).text,
                          O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
    const int error = fd < 0 ? errno : read_open(fd, format, id, entry, fault);
    if (fd >= 0)
        close_uncached(fd);
    if (error == ELOOP)
        *fault = "it is a link";
    else if (error == EIO || error == EACCES || error == EBADMSG)
        *fault = "it cannot be read";
    return error;
}
