#include "engine/populate.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/uio.h>
#include <unistd.h>

#ifndef MADV_POPULATE_READ
#define MADV_POPULATE_READ 22
#endif

#define PAGES_A_WRITE 512

/* The kernel does the touching, as it copies a byte of each page, and reports a fault politely. */
static int pass_through(const int ends[2], const char *data, size_t size)
{
    const size_t page = (size_t)sysconf(_SC_PAGESIZE);
    for (size_t at = 0; at < size;) {
        struct iovec bytes[PAGES_A_WRITE];
        char discarded[PAGES_A_WRITE];
        int count = 0;
        for (; count < PAGES_A_WRITE && at < size; at += page)
            bytes[count++] = (struct iovec){(void *)(data + at), 1};
        const ssize_t written = writev(ends[1], bytes, count);
        if (written < count)
            return written < 0 ? errno : EFAULT;
        if (read(ends[0], discarded, sizeof(discarded)) < 0)
            return errno;
    }
    return 0;
}

int moe_populate_by_pipe(const void *data, size_t size)
{
    int ends[2];
    if (pipe2(ends, O_CLOEXEC | O_NONBLOCK) < 0)
        return errno;
    madvise((void *)data, size, MADV_WILLNEED);
    const int result = pass_through(ends, data, size);
    close(ends[0]);
    close(ends[1]);
    return result;
}

int moe_populate(const void *data, size_t size)
{
    while (madvise((void *)data, size, MADV_POPULATE_READ) < 0) {
        if (errno == EINVAL || errno == ENOSYS || errno == EPERM)
            return moe_populate_by_pipe(data, size);
        if (errno != EINTR)
            return errno;
    }
    return 0;
}
