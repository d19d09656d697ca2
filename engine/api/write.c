#include "engine/api/write.h"

#include <stdio.h>
#include <string.h>

void moe_put_integer(moe_buf *out, const char *before, int64_t value)
{
    char digits[24];
    snprintf(digits, sizeof(digits), "%lld", (long long)value);
    moe_buf_puts(out, before);
    moe_buf_puts(out, digits);
}

void moe_put_real(moe_buf *out, const char *before, double value)
{
    char digits[32];
    snprintf(digits, sizeof(digits), "%.7g", value);
    moe_buf_puts(out, before);
    moe_buf_puts(out, digits);
    if (!strpbrk(digits, ".e"))
        moe_buf_puts(out, ".0");
}

void moe_put_string(moe_buf *out, const char *before, moe_str text)
{
    moe_buf_puts(out, before);
    moe_json_write_string(out, text.size ? text.data : "", text.size);
}

void moe_put_chars(moe_buf *out, const char *before, const char *text, size_t room)
{
    moe_put_string(out, before, (moe_str){text, strnlen(text, room)});
}

void moe_put_bytes(moe_buf *out, const char *before, moe_str bytes)
{
    moe_buf_puts(out, before);
    moe_buf_putc(out, '[');
    for (size_t i = 0; i < bytes.size; i++)
        moe_put_integer(out, i ? "," : "", (unsigned char)bytes.data[i]);
    moe_buf_putc(out, ']');
}

void moe_put_json(moe_buf *out, const char *before, const moe_buf *json)
{
    moe_buf_puts(out, before);
    moe_buf_add(out, json->data, json->size);
    out->failed |= json->failed;
}

moe_text moe_take_text(moe_buf *buf)
{
    /* Empty text has memory too, since NULL means that it ran out. */
    if (!moe_buf_reserve(buf, 0))
        moe_buf_free(buf);
    const moe_text text = {buf->data, buf->size};
    *buf = (moe_buf){0};
    return text;
}
