#include "engine/files/mapping.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

static int fail_call(moe_error *err, moe_error_kind kind, const char *verb)
{
    return moe_fail(err, kind, "cannot %s it: %s", verb, strerror(errno));
}

static int map_descriptor(moe_mapping *mapping, moe_held_file *file, moe_error *err)
{
    if (fstat(file->descriptor, &file->status))
        return fail_call(err, MOE_E_SYSTEM, "examine");
    if (!S_ISREG(file->status.st_mode))
        return moe_fail(err, MOE_E_INVALID, "not a regular file");
    const size_t size = (size_t)file->status.st_size;
    if (!size)
        return 0;

    const void *data = mmap(NULL, size, PROT_READ, MAP_SHARED, file->descriptor, 0);
    if (data == MAP_FAILED)
        return fail_call(err, MOE_E_SYSTEM, "map");
    *mapping = (moe_mapping){data, size};
    return 0;
}

static bool is_lfs_pointer(const moe_mapping *mapping)
{
    return moe_str_starts((moe_str){mapping->data, mapping->size}, "version https://git-lfs.");
}

int moe_map_and_hold(moe_mapping *mapping, moe_held_file *file, const char *path, moe_error *err)
{
    *mapping = (moe_mapping){0};
    file->descriptor = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY);
    if (file->descriptor < 0)
        return fail_call(err, MOE_E_INVALID, "open");
    const int status = map_descriptor(mapping, file, err);

    if (is_lfs_pointer(mapping)) {
        moe_unmap_file(mapping);
        return moe_fail(err, MOE_E_INVALID,
                        "a Git LFS pointer, not the file itself; run \"git lfs pull\"");
    }
    return status;
}

void moe_release_file(moe_held_file *file)
{
    if (file->descriptor >= 0)
        close(file->descriptor);
    file->descriptor = -1;
}

/* Linux stamps a file before it copies a write's bytes, so what was read until now is sound. */
int moe_check_unchanged(const moe_held_file *file, moe_error *err)
{
    const struct stat *then = &file->status;
    struct stat now;
    if (fstat(file->descriptor, &now))
        return fail_call(err, MOE_E_UNAVAILABLE, "examine");
    if (now.st_size == then->st_size && now.st_mtim.tv_sec == then->st_mtim.tv_sec &&
        now.st_mtim.tv_nsec == then->st_mtim.tv_nsec)
        return 0;
    return moe_fail(err, MOE_E_UNAVAILABLE,
                    "the file was %s while in use; reload once it is whole, and next time rename "
                    "the new file over it",
                    now.st_size < then->st_size ? "truncated" : "rewritten");
}

int moe_map_file(moe_mapping *mapping, const char *path, moe_error *err)
{
    moe_held_file file;
    const int status = moe_map_and_hold(mapping, &file, path, err);
    moe_release_file(&file);
    return status;
}

void moe_unmap_file(moe_mapping *mapping)
{
    if (mapping->data)
        munmap((void *)mapping->data, mapping->size);
    *mapping = (moe_mapping){0};
}

int moe_fail_in_file(moe_error *err, const char *path)
{
    /* A long path must not crowd out the cause. */
    const size_t size = strlen(path), room = sizeof(err->message) / 2;
    const size_t skipped = size > room ? size - room : 0;
    moe_fail_within(err, "%s%s", skipped ? "..." : "", path + skipped);
    for (char *c = err->message; *c; c++)
        if ((unsigned char)*c < ' ' || *c == 0x7f)
            *c = '?';
    return -1;
}
