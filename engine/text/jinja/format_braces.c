/* str.format(). */
#include <string.h>

#include "engine/text/jinja/builtin.h"

typedef struct formatter {
    jj_context *ctx;
    jj_value positional, keywords;
    int64_t automatic; /* how many "{}" there were */
    bool manual;       /* whether there was a "{0}" */
} formatter;

static jj_value expand(formatter *f, jj_value format);

static jj_value take_until(jj_value *rest, const char *stops)
{
    size_t end = 0;
    while (end < rest->size && !(rest->text[end] && strchr(stops, rest->text[end])))
        end++;
    const jj_value taken = jj_substring(*rest, 0, end);
    *rest = jj_substring(*rest, end, rest->size);
    return taken;
}

static jj_value find_argument(formatter *f, jj_value name)
{
    jj_value key = name.size ? jj_path_key(f->ctx, name) : jj_int(f->automatic++);
    f->manual |= name.size && key.kind == JJ_INT;
    if (f->manual && f->automatic)
        jj_fail(f->ctx, "a format cannot mix numbered and automatic fields");
    jj_value argument = jj_dict_get(f->ctx, f->keywords, key);
    if (key.kind == JJ_INT && (size_t)key.integer < f->positional.size)
        argument = f->positional.items[key.integer];
    if (argument.kind == JJ_MISSING)
        jj_fail(f->ctx, "the format field {%.*s} has no argument", JJ_QUOTE(name));
    return argument;
}

/* Reads `name.attribute[key]`. */
static jj_value read_reference(formatter *f, jj_value *rest)
{
    jj_value value = find_argument(f, take_until(rest, ".[!:"));
    for (char step; (step = jj_take_char(rest, ".["));) {
        const jj_value name = take_until(rest, step == '.' ? ".[!:" : "]");
        if (step == '[' && !jj_take_char(rest, "]"))
            jj_fail(f->ctx, "missing ']' in format string");
        value = step == '.' ? jj_attribute(f->ctx, value, name)
                            : jj_item(f->ctx, value, jj_path_key(f->ctx, name));
    }
    return value;
}

static jj_spec read_spec(jj_context *ctx, jj_value rest, bool numeric)
{
    jj_spec spec = {.precision = -1};
    const size_t second = jj_char_offset(ctx, rest, 1);
    jj_value after_fill = jj_substring(rest, second, rest.size);
    spec.align = jj_take_char(&after_fill, "<>^=");
    if (spec.align) {
        spec.fill = jj_substring(rest, 0, second);
        rest = after_fill;
    } else {
        spec.align = jj_take_char(&rest, "<>^=");
    }
    spec.sign = jj_take_char(&rest, "+- ");
    spec.alternate = jj_take_char(&rest, "#");
    const bool zeros = jj_take_char(&rest, "0");
    spec.fill = jj_or(spec.fill, jj_literal(zeros ? "0" : " "));
    if (zeros && numeric && !spec.align)
        spec.align = '=';
    spec.width = jj_take_count(ctx, &rest);
    spec.grouping = jj_take_char(&rest, ",_");
    if (jj_take_char(&rest, "."))
        spec.precision = jj_take_count(ctx, &rest);
    spec.type = jj_take_char(&rest, "sbcdoxXeEfFgG%");
    if (rest.size)
        jj_fail(ctx, "invalid format specifier");
    return spec;
}

/* `field` is what stood between the braces. */
static jj_value expand_field(formatter *f, jj_value field)
{
    jj_context *ctx = f->ctx;
    jj_value value = read_reference(f, &field);
    if (jj_take_char(&field, "!")) {
        const char conversion = jj_take_char(&field, "sra");
        if (!conversion)
            jj_fail(ctx, "unknown conversion after '!'");
        value =
            conversion == 's' ? jj_to_string(ctx, value) : jj_repr(ctx, value, conversion == 'a');
    }
    if (field.size && !jj_take_char(&field, ":"))
        jj_fail(ctx, "expected ':' in format field");
    const jj_value spec = expand(f, field);
    if (!spec.size)
        return jj_to_string(ctx, value);
    return jj_format_value(ctx, value, read_spec(ctx, spec, jj_is_number(value)));
}

/* After "{". Consumes the matching "}". */
static jj_value take_field(jj_context *ctx, jj_value *rest)
{
    size_t open = 1;
    for (size_t at = 0; at < rest->size; at++) {
        open += rest->text[at] == '{';
        if (rest->text[at] == '}' && --open == 0) {
            const jj_value field = jj_substring(*rest, 0, at);
            *rest = jj_substring(*rest, at + 1, rest->size);
            return field;
        }
    }
    jj_fail(ctx, "single '{' in format string");
}

static jj_value expand(formatter *f, jj_value format)
{
    jj_context *ctx = f->ctx;
    jj_descend(ctx);
    jj_spend(ctx, format.size);
    jj_value out = jj_empty();
    for (;;) {
        jj_append(ctx, &out, take_until(&format, "{}"));
        if (!format.size)
            return out;
        const jj_value brace = jj_substring(format, 0, 1);
        const bool opens = jj_take_char(&format, "{}") == '{';
        if (jj_take_char(&format, opens ? "{" : "}"))
            jj_append(ctx, &out, brace);
        else if (opens)
            jj_append(ctx, &out, expand_field(f, take_field(ctx, &format)));
        else
            jj_fail(ctx, "single '}' in format string");
    }
}

jj_value jj_format_braces(jj_context *ctx, jj_value format, jj_value positional, jj_value keywords)
{
    formatter f = {.ctx = ctx, .positional = positional, .keywords = keywords};
    return expand(&f, format);
}
