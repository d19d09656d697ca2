#include "engine/api/image_parts.h"

#include <strings.h>

#include "engine/api/album.h"

#define LONGEST_PREFIX 256

static bool starts_with(moe_str text, const char *start)
{
    return text.size >= strlen(start) && !strncasecmp(text.data, start, strlen(start));
}

static bool has_word(moe_str type, const char *word)
{
    return type.data && memmem(type.data, type.size, word, strlen(word));
}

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
        if (digit < 0 && c != '=' && c != ' ' && c != '\n' && c != '\r' && c != '\t')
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
    while (text.size && strchr(" \t\r\n", text.data[0]))
        text = (moe_str){text.data + 1, text.size - 1};
    const size_t prefix = text.size < LONGEST_PREFIX ? text.size : LONGEST_PREFIX;
    if (starts_with(text, "data:")) {
        const char *comma = memchr(text.data, ',', prefix);
        if (!comma || !has_word((moe_str){text.data, (size_t)(comma - text.data)}, "base64"))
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
    for (size_t i = 0; !found.value && i < sizeof(keys) / sizeof(*keys); i++)
        found = moe_member(part, keys[i]);
    if (!holder || !json_is_object(found.value))
        return found;
    *holder = found;
    return find_text(holder, NULL);
}

/* By its kind, and not for damage. */
static bool is_unreadable(const moe_buf *file)
{
    moe_image_header header;
    moe_error unused;
    return !file->failed &&
           (!moe_is_image_file(moe_buf_str(file)) ||
            (!moe_image_inspect(moe_buf_str(file), &header, &unused) && moe_is_too_thin(&header)));
}

bool moe_read_image(moe_field part, moe_str type, moe_buf *content)
{
    moe_field holder;
    const moe_field field = find_text(&part, &holder);
    const moe_str text = {json_string_value(field.value), json_string_length(field.value)};
    const bool is_image = has_word(type, "image") || has_word(type, "screenshot");
    if (!is_image && !has_word(type, "file"))
        return false;

    moe_buf file = {0};
    const char *fault =
        text.data ? read_file(&file, text) : "holds no image data, and this server stores no files";
    if ((part.in_result || !is_image) && (fault || is_unreadable(&file))) {
        moe_buf_free(&file);
        return false;
    }
    if (fault)
        moe_refuse(text.data ? field : part, "%s", fault);
    moe_album_add(field, &file, content);
    return true;
}
