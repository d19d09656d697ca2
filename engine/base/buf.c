#include "engine/base/buf.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

bool moe_buf_reserve(moe_buf *buf, size_t more)
{
    if (buf->failed || more > SIZE_MAX / 4 - buf->size) {
        buf->failed = true;
        return false;
    }
    const size_t needed = buf->size + more + 1;
    if (needed <= buf->capacity)
        return true;

    size_t capacity = buf->capacity ? buf->capacity * 2 : 64;
    if (capacity < needed)
        capacity = needed;
    char *data = realloc(buf->data, capacity);
    if (!data) {
        buf->failed = true;
        return false;
    }
    data[buf->size] = '\0';
    buf->data = data;
    buf->capacity = capacity;
    return true;
}

void moe_buf_add(moe_buf *buf, const void *data, size_t size)
{
    if (!moe_buf_reserve(buf, size))
        return;
    if (size)
        memcpy(buf->data + buf->size, data, size);
    buf->size += size;
    buf->data[buf->size] = '\0';
}

void moe_buf_puts(moe_buf *buf, const char *text)
{
    moe_buf_add(buf, text, strlen(text));
}

void moe_buf_putc(moe_buf *buf, char c)
{
    moe_buf_add(buf, &c, 1);
}

void moe_buf_printf(moe_buf *buf, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    const int size = vsnprintf(NULL, 0, format, args);
    va_end(args);
    if (size < 0)
        buf->failed = true;
    if (size < 0 || !moe_buf_reserve(buf, (size_t)size))
        return;

    va_start(args, format);
    vsnprintf(buf->data + buf->size, (size_t)size + 1, format, args);
    va_end(args);
    buf->size += (size_t)size;
}

void moe_buf_truncate(moe_buf *buf, size_t size)
{
    if (size >= buf->size)
        return;
    buf->size = size;
    buf->data[size] = '\0';
}

void moe_buf_drop_front(moe_buf *buf, size_t count)
{
    if (count >= buf->size) {
        moe_buf_truncate(buf, 0);
        return;
    }
    buf->size -= count;
    memmove(buf->data, buf->data + count, buf->size + 1);
}

void moe_buf_free(moe_buf *buf)
{
    free(buf->data);
    *buf = (moe_buf){0};
}
