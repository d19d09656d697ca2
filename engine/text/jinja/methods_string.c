/* Methods of strings. */
#include "engine/base/numbers.h"
#include "engine/text/jinja/builtin.h"

enum {
    MUST_FIND = 4 /* beside a jj_ends */
};

static jj_value change_case(jj_context *ctx, const jj_call *call)
{
    return jj_change_case(ctx, call->self, (jj_case)call->variant);
}

static jj_value is_all(jj_context *ctx, const jj_call *call)
{
    return jj_bool(jj_string_is_all(ctx, call->self, (jj_char_class)call->variant));
}

static jj_value is_ascii(jj_context *ctx, const jj_call *call)
{
    return jj_bool(jj_count_chars(ctx, call->self) == call->self.size);
}

static jj_value strip(jj_context *ctx, const jj_call *call)
{
    return jj_strip(ctx, call->self, call->arg[0], (jj_ends)call->variant);
}

static jj_value split(jj_context *ctx, const jj_call *call)
{
    return jj_split(ctx, call->self, call->arg[0], jj_integer_or(ctx, call->arg[1], -1),
                    (jj_ends)call->variant);
}

static jj_value split_lines(jj_context *ctx, const jj_call *call)
{
    return jj_split_lines(ctx, call->self, jj_truth(call->arg[0]));
}

static jj_value replace(jj_context *ctx, const jj_call *call)
{
    const jj_value new = jj_need_string(ctx, call->arg[1]);
    const bool markup = call->self.markup;
    jj_value out =
        jj_replace(ctx, call->self, jj_need_string(ctx, call->arg[0]),
                   markup ? jj_escape_html(ctx, new) : new, jj_integer_or(ctx, call->arg[2], -1));
    out.markup = markup;
    return out;
}

/* The part between the arguments `start` and `end`. Crossed bounds hold not even "". */
static bool window_of(jj_context *ctx, const jj_call *call, jj_value *window)
{
    const int64_t start = jj_integer_or(ctx, call->arg[1], 0);
    const size_t first = jj_char_offset(ctx, call->self, start);
    const size_t end = jj_char_offset(ctx, call->self, jj_integer_or(ctx, call->arg[2], INT64_MAX));
    *window = jj_substring(call->self, first, moe_most_size(first, end));
    return first <= end &&
           (first < call->self.size || start <= (int64_t)jj_count_chars(ctx, call->self));
}

static size_t find_from(jj_context *ctx, jj_value string, jj_value needle, int end)
{
    return end & JJ_LEFT_END ? jj_find(ctx, string, needle, 0) : jj_find_last(ctx, string, needle);
}

static jj_value find(jj_context *ctx, const jj_call *call)
{
    const jj_value needle = jj_need_string(ctx, call->arg[0]);
    jj_value window;
    const size_t at = window_of(ctx, call, &window) ? find_from(ctx, window, needle, call->variant)
                                                    : JJ_NOT_FOUND;
    if (at == JJ_NOT_FOUND && call->variant & MUST_FIND)
        jj_fail(ctx, "substring not found");
    if (at == JJ_NOT_FOUND)
        return jj_int(-1);
    const size_t offset = (size_t)(window.text - call->self.text) + at;
    return jj_int((int64_t)jj_count_chars(ctx, jj_substring(call->self, 0, offset)));
}

static jj_value count(jj_context *ctx, const jj_call *call)
{
    const jj_value needle = jj_need_string(ctx, call->arg[0]);
    jj_value window;
    if (!window_of(ctx, call, &window))
        return jj_int(0);
    if (!needle.size)
        return jj_int((int64_t)jj_count_chars(ctx, window) + 1);
    int64_t found = 0;
    for (size_t at = 0; (at = jj_find(ctx, window, needle, at)) != JJ_NOT_FOUND; at += needle.size)
        found++;
    return jj_int(found);
}

static jj_value has_affix(jj_context *ctx, const jj_call *call)
{
    const bool several = call->arg[0].kind == JJ_TUPLE;
    const jj_value *choices = several ? call->arg[0].items : &call->arg[0];
    jj_value window;
    const bool exists = window_of(ctx, call, &window);
    for (size_t i = 0; i < (several ? call->arg[0].size : 1); i++) {
        jj_spend(ctx, 1);
        if (jj_has_affix(ctx, window, choices[i], (jj_ends)call->variant))
            return jj_bool(exists);
    }
    return jj_bool(false);
}

static jj_value remove_affix(jj_context *ctx, const jj_call *call)
{
    const jj_value string = call->self;
    if (!jj_has_affix(ctx, string, call->arg[0], (jj_ends)call->variant))
        return string;
    const size_t start = call->variant == JJ_LEFT_END ? call->arg[0].size : 0;
    return jj_substring(string, start, start + string.size - call->arg[0].size);
}

static jj_value partition(jj_context *ctx, const jj_call *call)
{
    const jj_value string = call->self;
    const jj_value separator = jj_need_string(ctx, call->arg[0]);
    if (!separator.size)
        jj_fail(ctx, "empty separator");
    size_t start = find_from(ctx, string, separator, call->variant);
    size_t end = start + separator.size;
    if (start == JJ_NOT_FOUND)
        start = end = call->variant == JJ_LEFT_END ? string.size : 0;
    jj_value parts = jj_pair(ctx, jj_substring(string, 0, start), jj_substring(string, start, end));
    jj_push(ctx, &parts, jj_substring(string, end, string.size));
    return parts;
}

static jj_value join(jj_context *ctx, const jj_call *call)
{
    const jj_value pieces = jj_iterate(ctx, call->arg[0]);
    const bool markup = call->self.markup;
    jj_value out = jj_empty();
    jj_spend(ctx, pieces.size);
    for (size_t i = 0; i < pieces.size; i++) {
        if (i)
            jj_append(ctx, &out, call->self);
        jj_append(ctx, &out, (markup ? jj_escape_html : jj_need_string)(ctx, pieces.items[i]));
    }
    out.markup = markup;
    return out;
}

static jj_value justify(jj_context *ctx, const jj_call *call)
{
    const int64_t width = jj_need_integer(ctx, call->arg[0]);
    const jj_value fill = jj_need_string(ctx, jj_or(call->arg[1], jj_literal(" ")));
    if (jj_count_chars(ctx, fill) != 1)
        jj_fail(ctx, "the fill must be exactly one character");
    return call->variant == '^' ? jj_center(ctx, call->self, width, fill)
                                : jj_pad(ctx, call->self, width, fill, (char)call->variant);
}

static jj_value zero_fill(jj_context *ctx, const jj_call *call)
{
    const int64_t width = jj_need_integer(ctx, call->arg[0]);
    jj_value digits = call->self;
    const bool has_sign = jj_take_char(&digits, "+-");
    jj_value out = jj_substring(call->self, 0, has_sign);
    jj_append(ctx, &out,
              jj_pad(ctx, digits, width > 0 ? width - has_sign : 0, jj_literal("0"), '>'));
    return out;
}

static jj_value format(jj_context *ctx, const jj_call *call)
{
    return jj_format_braces(ctx, call->self, call->given.positional, call->given.keywords);
}

static jj_value format_map(jj_context *ctx, const jj_call *call)
{
    if (call->arg[0].kind != JJ_DICT)
        jj_fail_type(ctx, "a mapping", call->arg[0]);
    return jj_format_braces(ctx, call->self, jj_make(JJ_TUPLE), call->arg[0]);
}

const jj_builtin jj_string_methods[] = {
    {"capitalize", change_case, "", JJ_CAPITALIZE},
    {"casefold", change_case, "", JJ_CASEFOLD},
    {"center", justify, "width fillchar?", '^'},
    {"count", count, "sub start? end?", 0},
    {"endswith", has_affix, "suffix start? end?", JJ_RIGHT_END},
    {"find", find, "sub start? end?", JJ_LEFT_END},
    {"format", format, "*", 0},
    {"format_map", format_map, "mapping", 0},
    {"index", find, "sub start? end?", JJ_LEFT_END | MUST_FIND},
    {"isalnum", is_all, "", JJ_ALNUM},
    {"isalpha", is_all, "", JJ_ALPHA},
    {"isascii", is_ascii, "", 0},
    {"isdecimal", is_all, "", JJ_DECIMAL},
    {"isdigit", is_all, "", JJ_DIGIT},
    {"islower", is_all, "", JJ_LOWERCASE},
    {"isnumeric", is_all, "", JJ_NUMERIC},
    {"isprintable", is_all, "", JJ_PRINTABLE},
    {"isspace", is_all, "", JJ_SPACE},
    {"isupper", is_all, "", JJ_UPPERCASE},
    {"join", join, "iterable", 0},
    {"ljust", justify, "width fillchar?", '<'},
    {"lower", change_case, "", JJ_LOWER},
    {"lstrip", strip, "chars?", JJ_LEFT_END},
    {"partition", partition, "sep", JJ_LEFT_END},
    {"removeprefix", remove_affix, "prefix", JJ_LEFT_END},
    {"removesuffix", remove_affix, "suffix", JJ_RIGHT_END},
    {"replace", replace, "old new count?", 0},
    {"rfind", find, "sub start? end?", JJ_RIGHT_END},
    {"rindex", find, "sub start? end?", JJ_RIGHT_END | MUST_FIND},
    {"rjust", justify, "width fillchar?", '>'},
    {"rpartition", partition, "sep", JJ_RIGHT_END},
    {"rsplit", split, "sep? maxsplit?", JJ_RIGHT_END},
    {"rstrip", strip, "chars?", JJ_RIGHT_END},
    {"split", split, "sep? maxsplit?", JJ_LEFT_END},
    {"splitlines", split_lines, "keepends?", 0},
    {"startswith", has_affix, "prefix start? end?", JJ_LEFT_END},
    {"strip", strip, "chars?", JJ_BOTH_ENDS},
    {"swapcase", change_case, "", JJ_SWAPCASE},
    {"title", change_case, "", JJ_TITLE},
    {"upper", change_case, "", JJ_UPPER},
    {"zfill", zero_fill, "width", 0},
    {0},
};
