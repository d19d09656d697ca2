/* Python's str() and repr(). Brackets and quotes take the origin of the value they enclose. */
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "engine/text/jinja/text.h"

enum {
    DOUBLE_QUOTED = 1,
    ASCII_ONLY = 2,
};

typedef struct printer {
    jj_context *ctx;
    jj_value out;
    bool ascii_only;
} printer;

static void print_value(printer *p, jj_value value);

static void put(printer *p, const char *text, jj_value owner)
{
    jj_append_text(p->ctx, &p->out, text, owner.origin);
}

static size_t escape_python(jj_char *c, char *to)
{
    const int32_t code = c->code;
    if (code == '\\' || code == (c->state & DOUBLE_QUOTED ? '"' : '\''))
        return (size_t)snprintf(to, JJ_MAX_REWRITE, "\\%c", code);
    if (code == '\n' || code == '\r' || code == '\t') {
        to[0] = '\\';
        to[1] = code == '\n' ? 'n' : code == '\r' ? 'r' : 't';
        return 2;
    }
    if (code < 0x7F ? code >= ' ' : !(c->state & ASCII_ONLY) && jj_char_is(code, JJ_PRINTABLE))
        return 0;
    const char *format = code < 0x100 ? "\\x%02x" : code < 0x10000 ? "\\u%04x" : "\\U%08x";
    return (size_t)snprintf(to, JJ_MAX_REWRITE, format, code);
}

static void print_string(printer *p, jj_value string)
{
    const bool double_quoted =
        memchr(string.text, '\'', string.size) && !memchr(string.text, '"', string.size);
    put(p, string.markup ? "Markup(" : "", string);
    put(p, double_quoted ? "\"" : "'", string);
    jj_append_rewritten(p->ctx, &p->out, string, escape_python,
                        (double_quoted ? DOUBLE_QUOTED : 0) | (p->ascii_only ? ASCII_ONLY : 0));
    put(p, double_quoted ? "\"" : "'", string);
    put(p, string.markup ? ")" : "", string);
}

static void print_real(printer *p, jj_value number)
{
    moe_buf *digits = &p->ctx->scratch;
    jj_spend(p->ctx, 32);
    moe_buf_truncate(digits, 0);
    moe_json_write_real(digits, number.real);
    if (digits->failed)
        jj_fail_memory(p->ctx);
    put(p, digits->data, number);
}

static void print_integer(printer *p, jj_value number)
{
    char digits[24];
    snprintf(digits, sizeof(digits), "%" PRId64, number.integer);
    put(p, digits, number);
}

static void print_items(printer *p, jj_value list, const char *open, const char *close)
{
    const bool pairs = list.kind == JJ_DICT;
    put(p, open, list);
    for (size_t i = 0; i < (pairs ? 2 * list.size : list.size); i++) {
        if (i)
            put(p, pairs && i % 2 ? ": " : ", ", list);
        print_value(p, list.items[i]);
    }
    put(p, close, list);
}

static void print_container(printer *p, jj_value value)
{
    switch (value.kind) {
    case JJ_LIST:
        print_items(p, value, "[", "]");
        break;
    case JJ_TUPLE:
        print_items(p, value, "(", value.size == 1 ? ",)" : ")");
        break;
    case JJ_DICT:
        print_items(p, value, "{", "}");
        break;
    case JJ_RANGE:
        value.items -= 3;
        value.size = value.items[2].integer == 1 ? 2 : 3;
        print_items(p, value, "range(", ")");
        break;
    default:
        put(p, jj_type_name(value), value);
        print_items(p, value, "([", "])");
    }
}

static void print_value(printer *p, jj_value value)
{
    jj_descend(p->ctx);
    if (value.kind == JJ_STRING) {
        print_string(p, value);
    } else if (value.kind == JJ_INT) {
        print_integer(p, value);
    } else if (value.kind == JJ_BIG) {
        jj_append_bytes(p->ctx, &p->out, value.text, value.size, value.origin);
    } else if (value.kind == JJ_FLOAT) {
        print_real(p, value);
    } else if (value.kind == JJ_BOOL) {
        put(p, value.integer ? "True" : "False", value);
    } else if (value.kind <= JJ_NONE) {
        put(p, value.kind == JJ_NONE ? "None" : "Undefined", value);
    } else if (value.kind <= JJ_DICT) {
        print_container(p, value);
    } else {
        put(p, "<", value);
        put(p, jj_type_name(value), value);
        if (value.kind == JJ_NAMESPACE)
            print_items(p, jj_cells(value.object)[0], " {", "}");
        put(p, ">", value);
    }
}

jj_value jj_repr(jj_context *ctx, jj_value value, bool ascii_only)
{
    printer p = {ctx, jj_empty(), ascii_only};
    print_value(&p, value);
    return p.out;
}

jj_value jj_to_string(jj_context *ctx, jj_value value)
{
    if (value.kind == JJ_STRING)
        return value;
    return value.kind <= JJ_UNDEFINED ? jj_empty() : jj_repr(ctx, value, false);
}

static size_t escape_html(jj_char *c, char *to)
{
    static const char *const entities[] = {
        ['&'] = "&amp;", ['<'] = "&lt;", ['>'] = "&gt;", ['"'] = "&#34;", ['\''] = "&#39;",
    };
    if (c->code > '>' || !entities[c->code])
        return 0;
    return (size_t)(stpcpy(to, entities[c->code]) - to);
}

jj_value jj_escape_html(jj_context *ctx, jj_value value)
{
    if (value.kind == JJ_STRING && value.markup)
        return value;
    jj_value escaped = jj_empty();
    jj_append_rewritten(ctx, &escaped, jj_to_string(ctx, value), escape_html, 0);
    escaped.markup = true;
    return escaped;
}
