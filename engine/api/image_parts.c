#include "engine/api/image_parts.h"

#include <strings.h>

#include "engine/api/album.h"
#include "engine/base/numbers.h"
#include "engine/chat/markup.h"

#define LONGEST_PREFIX 256

/* Of either alphabet, or -1. */
static int digit_of(char c)
{
    if (c >= 'A' && c <= 'Z')
        return c - 'A';
    if (c >= 'a' && c <= 'z')
        return c - 'a' + 26;
    if (c >= '0' && c <= '9')
        return c - '0' + 52;
    return c == '+' || c == '-' ? 62 : c == '/' || c == '_' ? 63 : -1;
}

/* OpenSSL's decoder would refuse what people send: no padding, the URL alphabet, odd lines. */
static bool decode_base64(moe_buf *out, moe_str coded)
{
    if (!moe_buf_reserve(out, coded.size / 4 * 3 + 3))
        return true;
    uint32_t bits = 0;
    int held = 0;
    for (size_t i = 0; i < coded.size; i++) {
        const char c = coded.data[i];
        const int digit = digit_of(c);
        if (digit < 0 && c != '=' && !moe_is_space(c))
            return false;
        if (c == '=')
            held = 0;
        if (digit < 0)
            continue;
        bits = bits << 6 | (uint32_t)digit;
        if ((held += 6) >= 8)
            out->data[out->size++] = (char)(bits >> (held -= 8));
    }
    out->data[out->size] = '\0';
    return true;
}

/* Returns NULL, or why the text holds no file. */
static const char *read_file(moe_buf *file, moe_str text)
{
    static const char scheme[] = "data:";
    text = moe_past_space(text);
    const size_t prefix = moe_least_size(text.size, LONGEST_PREFIX);
    if (prefix >= strlen(scheme) && !strncasecmp(text.data, scheme, strlen(scheme))) {
        const char *comma = memchr(text.data, ',', prefix);
        if (!comma || !moe_str_holds((moe_str){text.data, (size_t)(comma - text.data)}, "base64"))
            return "is a data URL, but not in base64";
        text = (moe_str){comma + 1, text.size - (size_t)(comma + 1 - text.data)};
    } else if (text.size && memchr(text.data, ':', prefix)) {
        return "is a link, but this server fetches nothing; send the image itself, in base64";
    }
    if (!text.size)
        return "is empty";
    return decode_base64(file, text) ? NULL : "is not valid base64";
}

/* The field may be an object that holds the text, whose name then goes to `holder`. */
static moe_field find_text(const moe_field *part, moe_field *holder)
{
    static const char *const keys[] = {"image_url", "source", "file",     "image",
                                       "data",      "url",    "file_data"};
    moe_field found = {0};
    for (int i = 0; !found.value && i < MOE_COUNT(keys); i++)
        found = moe_member(part, keys[i]);
    if (!holder || !json_is_object(found.value))
        return found;
    *holder = found;
    return find_text(holder, NULL);
}

bool moe_read_image(moe_field part, bool optional, moe_buf *content)
{
    moe_field holder;
    const moe_field field = find_text(&part, &holder);
    const moe_str text = moe_peek_text(field.value);
    moe_buf file = {0};
    const char *fault =
        text.data ? read_file(&file, text) : "holds no image data, and this server stores no files";
    if (fault) {
        moe_buf_free(&file);
        if (!optional)
            moe_refuse(text.data ? field : part, "%s", fault);
        return !optional;
    }

    bool unsuited;
    moe_error cause;
    moe_picture *picture =
        moe_picture_new(part.album->gallery, part.album->group, &file, &unsuited, &cause);
    if (picture)
        moe_album_add(field, picture, content);
    else if (optional && unsuited)
        return false;
    else
        moe_refuse_because(field, &cause);
    return true;
}
