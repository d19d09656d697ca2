/* Characters: stepping over them, and their classes as Python has them. */
#include <string.h>
#include <utf8proc.h>

#include "engine/text/jinja/text.h"

static bool is_continuation(char byte)
{
    return (byte & 0xC0) == 0x80;
}

int32_t jj_next_char(jj_value string, size_t *at)
{
    const unsigned char lead = (unsigned char)string.text[(*at)++];
    if (lead < 0x80)
        return lead;
    int32_t code = lead & (lead < 0xE0 ? 0x1F : lead < 0xF0 ? 0x0F : 0x07);
    while (*at < string.size && is_continuation(string.text[*at]))
        code = code << 6 | (string.text[(*at)++] & 0x3F);
    return code;
}

int32_t jj_previous_char(jj_value string, size_t *at)
{
    do
        --*at;
    while (*at > 0 && is_continuation(string.text[*at]));
    size_t start = *at;
    return jj_next_char(string, &start);
}

size_t jj_encode_char(int32_t code, char *to)
{
    return (size_t)utf8proc_encode_char(utf8proc_codepoint_valid(code) ? code : 0xFFFD,
                                        (utf8proc_uint8_t *)to);
}

size_t jj_count_chars(jj_context *ctx, jj_value string)
{
    if (string.ascii)
        return string.size;
    jj_spend_bytes(ctx, string.size);

    const uint64_t ones = 0x0101010101010101U;
    size_t count = string.size;
    size_t at = 0;
    for (uint64_t word; at + sizeof(word) <= string.size; at += sizeof(word)) {
        memcpy(&word, string.text + at, sizeof(word));
        const uint64_t continuations = word >> 7 & ~(word >> 6) & ones;
        count -= continuations * ones >> 56;
    }
    for (; at < string.size; at++)
        count -= is_continuation(string.text[at]);
    return count;
}

size_t jj_char_offset(jj_context *ctx, jj_value string, int64_t index)
{
    const int64_t size = (int64_t)string.size;
    if (index >= size || index <= -size)
        return index < 0 ? 0 : string.size;
    if (string.ascii)
        return (size_t)(index < 0 ? size + index : index);

    jj_spend(ctx, (size_t)(index < 0 ? -index : index) / 4);
    size_t at = index < 0 ? string.size : 0;
    for (; index > 0 && at < string.size; index--)
        jj_next_char(string, &at);
    for (; index < 0 && at > 0; index++)
        jj_previous_char(string, &at);
    return at;
}

static bool is_space(int32_t code)
{
    if (code < 0x80)
        return (code >= '\t' && code <= '\r') || (code >= 0x1C && code <= ' ');
    const utf8proc_category_t category = utf8proc_category(code);
    return code == 0x85 || (category >= UTF8PROC_CATEGORY_ZS && category <= UTF8PROC_CATEGORY_ZP);
}

/* Superscript, subscript and circled digits. */
static bool is_styled_digit(int32_t code)
{
    int32_t plain;
    const utf8proc_ssize_t count =
        utf8proc_decompose_char(code, &plain, 1, UTF8PROC_DECOMPOSE | UTF8PROC_COMPAT, NULL);
    return count == 1 && plain >= '0' && plain <= '9';
}

bool jj_char_is(int32_t code, jj_char_class class)
{
    if (class == JJ_SPACE)
        return is_space(code);
    const utf8proc_category_t category = utf8proc_category(code);
    const bool letter = category >= UTF8PROC_CATEGORY_LU && category <= UTF8PROC_CATEGORY_LO;
    const bool number = category >= UTF8PROC_CATEGORY_ND && category <= UTF8PROC_CATEGORY_NO;
    switch (class) {
    case JJ_ALPHA:
        return letter;
    case JJ_DECIMAL:
        return category == UTF8PROC_CATEGORY_ND;
    case JJ_DIGIT:
        return category == UTF8PROC_CATEGORY_ND || (number && is_styled_digit(code));
    case JJ_NUMERIC:
        return number;
    case JJ_ALNUM:
        return letter || number;
    case JJ_LOWERCASE:
        return category == UTF8PROC_CATEGORY_LL ||
               (category != UTF8PROC_CATEGORY_LT && utf8proc_toupper(code) != code);
    case JJ_UPPERCASE:
        return category == UTF8PROC_CATEGORY_LU ||
               (category != UTF8PROC_CATEGORY_LT && utf8proc_tolower(code) != code);
    default:
        return code == ' ' || (category != UTF8PROC_CATEGORY_CN && category < UTF8PROC_CATEGORY_ZS);
    }
}

bool jj_is_cased(int32_t code)
{
    return jj_char_is(code, JJ_LOWERCASE) || jj_char_is(code, JJ_UPPERCASE) ||
           utf8proc_category(code) == UTF8PROC_CATEGORY_LT;
}

bool jj_string_is_all(jj_context *ctx, jj_value string, jj_char_class class)
{
    const bool asks_case = class == JJ_LOWERCASE || class == JJ_UPPERCASE;
    bool any = class == JJ_PRINTABLE;
    for (size_t at = 0; at < string.size;) {
        jj_spend(ctx, 1);
        const int32_t code = jj_next_char(string, &at);
        if (asks_case && !jj_is_cased(code))
            continue;
        if (!jj_char_is(code, class))
            return false;
        any = true;
    }
    return any;
}
