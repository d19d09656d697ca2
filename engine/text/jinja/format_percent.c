/* `format % arguments`. */
#include <string.h>

#include "engine/text/jinja/text.h"

typedef struct formatter {
    jj_context *ctx;
    jj_value rest;      /* of the format */
    jj_value arguments; /* as given */
    jj_value unused;    /* a list */
} formatter;

static jj_value next_argument(formatter *f)
{
    if (!f->unused.size)
        jj_fail(f->ctx, "not enough arguments for format string");
    const jj_value argument = f->unused.items[0];
    f->unused = jj_sublist(f->unused, 1, f->unused.size);
    return argument;
}

/* After "%(". */
static jj_value named_argument(formatter *f)
{
    const size_t end = jj_find(f->ctx, f->rest, jj_literal(")"), 0);
    if (end == JJ_NOT_FOUND || f->arguments.kind != JJ_DICT)
        jj_fail(f->ctx, "a format key needs a closing parenthesis and a mapping");
    const jj_value key = jj_substring(f->rest, 0, end);
    f->rest = jj_substring(f->rest, end + 1, f->rest.size);
    const jj_value argument = jj_dict_get(f->ctx, f->arguments, key);
    if (argument.kind == JJ_MISSING)
        jj_fail(f->ctx, "the format key '%.*s' has no value", JJ_QUOTE(key));
    return argument;
}

static int64_t read_count(formatter *f)
{
    if (jj_take_char(&f->rest, "*"))
        return jj_need_integer(f->ctx, next_argument(f)) % INT32_MAX;
    const int64_t count = jj_take_count(f->ctx, &f->rest);
    return count < 0 ? 0 : count;
}

static jj_spec read_spec(formatter *f)
{
    jj_spec spec = {.fill = jj_literal(" "), .align = '>', .precision = -1};
    bool zeros = false;
    for (char flag; (flag = jj_take_char(&f->rest, "-+ #0"));) {
        zeros |= flag == '0';
        spec.alternate |= flag == '#';
        if (flag == '-')
            spec.align = '<';
        if (flag == '+' || (flag == ' ' && !spec.sign))
            spec.sign = flag;
    }
    spec.width = read_count(f);
    if (spec.width < 0) {
        spec.width = -spec.width;
        spec.align = '<';
    }
    if (jj_take_char(&f->rest, "."))
        spec.precision = read_count(f);
    jj_take_char(&f->rest, "hlL");
    spec.type = jj_take_char(&f->rest, "sracdiuoxXeEfFgG");
    if (!spec.type)
        jj_fail(f->ctx, "unsupported format character after '%%'");
    if (zeros && spec.align == '>' && !strchr("srac", spec.type)) {
        spec.fill = jj_literal("0");
        spec.align = '=';
    }
    return spec;
}

/* After "%". */
static jj_value convert(formatter *f)
{
    jj_context *ctx = f->ctx;
    jj_value value = jj_take_char(&f->rest, "(") ? named_argument(f) : jj_make(JJ_MISSING);
    jj_spec spec = read_spec(f);
    if (value.kind == JJ_MISSING)
        value = next_argument(f);

    if (strchr("sra", spec.type)) {
        value = spec.type == 's' ? jj_to_string(ctx, value) : jj_repr(ctx, value, spec.type == 'a');
        if (f->rest.markup)
            value = jj_escape_html(ctx, value);
        spec.type = 's';
    } else if (strchr("diu", spec.type)) {
        if (value.kind == JJ_FLOAT)
            value = jj_derived(jj_int(jj_truncate_real(ctx, value.real)), value);
        spec.type = 'd';
    }
    return jj_format_value(ctx, value, spec);
}

jj_value jj_format_percent(jj_context *ctx, jj_value format, jj_value arguments)
{
    formatter f = {ctx, format, arguments, arguments};
    if (arguments.kind != JJ_TUPLE) {
        f.unused = jj_make(JJ_LIST);
        jj_push(ctx, &f.unused, arguments);
    }
    jj_spend(ctx, format.size / 4);

    jj_value out = jj_empty();
    for (size_t at; (at = jj_find(ctx, f.rest, jj_literal("%"), 0)) != JJ_NOT_FOUND;) {
        const jj_value through_percent = jj_substring(f.rest, 0, at + 1);
        f.rest = jj_substring(f.rest, at + 1, f.rest.size);
        const bool doubled = jj_take_char(&f.rest, "%");
        jj_append(ctx, &out, jj_substring(through_percent, 0, at + doubled));
        if (!doubled)
            jj_append(ctx, &out, convert(&f));
    }
    jj_append(ctx, &out, f.rest);

    /* Python lets whatever can be subscripted go unused. */
    if (f.unused.size && arguments.kind != JJ_DICT && arguments.kind != JJ_LIST &&
        arguments.kind != JJ_UNDEFINED)
        jj_fail(ctx, "not all arguments converted during string formatting");
    out.markup = format.markup;
    return out;
}
