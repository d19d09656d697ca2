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

static int map_descriptor(moe_mapping *mapping, int fd, moe_error *err)
{
    struct stat status;
    if (fstat(fd, &status))
        return fail_call(err, MOE_E_SYSTEM, "examine");
    if (!S_ISREG(status.st_mode))
        return moe_fail(err, MOE_E_INVALID, "not a regular file");
    if (!status.st_size)
        return 0;

    const void *data = mmap(NULL, (size_t)status.st_size, PROT_READ, MAP_SHARED, fd, 0);
    if (data == MAP_FAILED)
        return fail_call(err, MOE_E_SYSTEM, "map");
    *mapping = (moe_mapping){data, (size_t)status.st_size};
    return 0;
}

static bool is_lfs_pointer(const moe_mapping *mapping)
{
    static const char opening[] = "version https://git-lfs.";
    return mapping->size >= sizeof(opening) && !memcmp(mapping->data, opening, sizeof(opening) - 1);
}

int moe_map_file(moe_mapping *mapping, const char *path, moe_error *err)
{
    *mapping = (moe_mapping){0};
    const int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY);
    if (fd < 0)
        return fail_call(err, MOE_E_INVALID, "open");
    const int status = map_descriptor(mapping, fd, err);
    close(fd);

    if (is_lfs_pointer(mapping)) {
        moe_unmap_file(mapping);
        return moe_fail(err, MOE_E_INVALID,
                        "a Git LFS pointer, not the file itself; run \"git lfs pull\"");
    }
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
