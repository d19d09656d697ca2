/*
 * A growing byte buffer. A failed allocation sticks, so a writer appends freely and checks
 * `failed` once at the end. A zeroed buffer is empty; a non-NULL `data` always ends in a NUL.
 */
#ifndef MOE_BASE_BUF_H
#define MOE_BASE_BUF_H

#include "engine/base/error.h"
#include "engine/base/str.h"

typedef struct moe_buf {
    char *data;
    size_t size, capacity;
    bool failed;
} moe_buf;

/* Makes room for `more` bytes past `size`. */
bool moe_buf_reserve(moe_buf *buf, size_t more);
void moe_buf_add(moe_buf *buf, const void *data, size_t size);
void moe_buf_puts(moe_buf *buf, const char *text);
void moe_buf_putc(moe_buf *buf, char c);
MOE_PRINTF(2) void moe_buf_printf(moe_buf *buf, const char *format, ...);

/* Both keep the capacity. */
void moe_buf_truncate(moe_buf *buf, size_t size);
void moe_buf_drop_front(moe_buf *buf, size_t count);

void moe_buf_free(moe_buf *buf);

static inline moe_str moe_buf_str(const moe_buf *buf)
{
    return (moe_str){buf->data, buf->size};
}

#endif
