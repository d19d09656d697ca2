/* Finding things in strings, and cutting strings there. The pieces are views, and keep origins. */
#include <string.h>

#include "engine/text/jinja/text.h"

size_t jj_find(jj_context *ctx, jj_value string, jj_value needle, size_t from)
{
    const char *found = memmem(string.text + from, string.size - from, needle.text, needle.size);
    const size_t at = found ? (size_t)(found - string.text) : JJ_NOT_FOUND;
    jj_spend_bytes(ctx, (found ? at + needle.size : string.size) - from);
    return at;
}

size_t jj_find_last(jj_context *ctx, jj_value string, jj_value needle)
{
    if (!needle.size)
        return string.size;
    if (needle.size > string.size)
        return JJ_NOT_FOUND;
    for (size_t starts = string.size - needle.size + 1; starts;) {
        const char *found = memrchr(string.text, needle.text[0], starts);
        const size_t at = found ? (size_t)(found - string.text) : 0;
        jj_spend_bytes(ctx, starts - at + needle.size);
        if (found && !memcmp(found, needle.text, needle.size))
            return at;
        starts = at;
    }
    return JJ_NOT_FOUND;
}

bool jj_has_affix(jj_context *ctx, jj_value string, jj_value affix, jj_ends end)
{
    if (jj_need_string(ctx, affix).size > string.size)
        return false;
    jj_spend_bytes(ctx, affix.size);
    const size_t start = end == JJ_LEFT_END ? 0 : string.size - affix.size;
    return !memcmp(string.text + start, affix.text, affix.size);
}

/* Drops characters from one end for as long as they are, or are not, among `chars`. */
static jj_value drop_while(jj_context *ctx, jj_value string, jj_value chars, bool among,
                           jj_ends end)
{
    while (string.size) {
        jj_spend(ctx, 1);
        const bool left = end == JJ_LEFT_END;
        size_t cut = left ? 0 : string.size;
        const int32_t code = left ? jj_next_char(string, &cut) : jj_previous_char(string, &cut);
        const jj_value before = jj_substring(string, 0, cut);
        const jj_value after = jj_substring(string, cut, string.size);
        const bool found = jj_given(chars)
                               ? jj_find(ctx, chars, left ? before : after, 0) != JJ_NOT_FOUND
                               : jj_char_is(code, JJ_SPACE);
        if (found != among)
            break;
        string = left ? after : before;
    }
    return string;
}

jj_value jj_strip(jj_context *ctx, jj_value string, jj_value chars, jj_ends ends)
{
    if (jj_given(chars))
        jj_need_string(ctx, chars);
    if (ends & JJ_LEFT_END)
        string = drop_while(ctx, string, chars, true, JJ_LEFT_END);
    if (ends & JJ_RIGHT_END)
        string = drop_while(ctx, string, chars, true, JJ_RIGHT_END);
    return string;
}

static jj_value split_words(jj_context *ctx, jj_value rest, int64_t limit, jj_ends from)
{
    const jj_value spaces = jj_make(JJ_NONE);
    jj_value words = jj_make(JJ_LIST);
    while ((rest = drop_while(ctx, rest, spaces, true, from)).size) {
        const bool last = (int64_t)words.size == limit;
        const jj_value beyond =
            last ? jj_substring(rest, 0, 0) : drop_while(ctx, rest, spaces, false, from);
        const size_t start = from == JJ_LEFT_END ? 0 : beyond.size;
        jj_push(ctx, &words, jj_substring(rest, start, start + rest.size - beyond.size));
        rest = beyond;
    }
    return words;
}

static jj_value split_at(jj_context *ctx, jj_value rest, jj_value separator, int64_t limit,
                         jj_ends from)
{
    if (!jj_need_string(ctx, separator).size)
        jj_fail(ctx, "empty separator");
    const bool left = from == JJ_LEFT_END;
    jj_value pieces = jj_make(JJ_LIST);
    while ((int64_t)pieces.size != limit) {
        const size_t at =
            left ? jj_find(ctx, rest, separator, 0) : jj_find_last(ctx, rest, separator);
        if (at == JJ_NOT_FOUND)
            break;
        const jj_value before = jj_substring(rest, 0, at);
        const jj_value after = jj_substring(rest, at + separator.size, rest.size);
        jj_push(ctx, &pieces, left ? before : after);
        rest = left ? after : before;
    }
    jj_push(ctx, &pieces, rest);
    return pieces;
}

jj_value jj_split(jj_context *ctx, jj_value string, jj_value separator, int64_t limit, jj_ends from)
{
    const jj_value pieces = jj_given(separator) ? split_at(ctx, string, separator, limit, from)
                                                : split_words(ctx, string, limit, from);
    return from == JJ_LEFT_END ? pieces : jj_reversed(ctx, pieces);
}

static bool ends_line(int32_t code)
{
    return (code >= '\n' && code <= '\r') || (code >= 0x1C && code <= 0x1E) || code == 0x85 ||
           code == 0x2028 || code == 0x2029;
}

jj_value jj_split_lines(jj_context *ctx, jj_value string, bool keep_ends)
{
    jj_spend(ctx, string.size / 4);
    jj_value lines = jj_make(JJ_LIST);
    size_t start = 0;
    for (size_t at = 0; at < string.size;) {
        const size_t end = at;
        const int32_t code = jj_next_char(string, &at);
        if (!ends_line(code))
            continue;
        at += code == '\r' && at < string.size && string.text[at] == '\n';
        jj_push(ctx, &lines, jj_substring(string, start, keep_ends ? at : end));
        start = at;
    }
    if (start < string.size)
        jj_push(ctx, &lines, jj_substring(string, start, string.size));
    return lines;
}

jj_value jj_replace(jj_context *ctx, jj_value string, jj_value old, jj_value new, int64_t limit)
{
    jj_value out = jj_empty();
    size_t copied = 0;
    size_t from = 0;
    for (int64_t done = 0; done != limit; done++) {
        const size_t at = jj_find(ctx, string, old, from);
        if (at == JJ_NOT_FOUND)
            break;
        jj_append(ctx, &out, jj_substring(string, copied, at));
        jj_append(ctx, &out, new);
        from = copied = at + old.size;
        if (from == string.size && !old.size)
            break;
        if (!old.size) /* the empty string is found between all characters */
            jj_next_char(string, &from);
    }
    jj_append(ctx, &out, jj_substring(string, copied, string.size));
    return out;
}
