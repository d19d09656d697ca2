/* Python's json.dumps(). Punctuation takes the origin of the value it belongs to. */
#include <math.h>
#include <string.h>

#include "engine/text/jinja/text.h"

typedef struct writer {
    jj_context *ctx;
    const jj_json_style *style;
    jj_value out;
    int64_t depth;
} writer;

static void write_value(writer *w, jj_value value);

static size_t write_utf16_unit(int32_t unit, char *to)
{
    to[0] = '\\';
    to[1] = 'u';
    for (int i = 0; i < 4; i++)
        to[2 + i] = "0123456789abcdef"[unit >> (12 - 4 * i) & 15];
    return 6;
}

static size_t escape_json(jj_char *c, char *to)
{
    static const char letters[] = {['\b'] = 'b', ['\t'] = 't', ['\n'] = 'n', ['\f'] = 'f',
                                   ['\r'] = 'r', ['"'] = '"',  ['\\'] = '\\'};
    const bool ascii_only = c->state;
    const int32_t code = c->code;
    if (code <= '\\' && letters[code]) {
        to[0] = '\\';
        to[1] = letters[code];
        return 2;
    }
    if (code >= ' ' && (code < 0x7F || !ascii_only))
        return 0;
    if (code < 0x10000)
        return write_utf16_unit(code, to);
    const size_t size = write_utf16_unit(0xD800 + ((code - 0x10000) >> 10), to);
    return size + write_utf16_unit(0xDC00 + (code & 0x3FF), to + size);
}

static void write_string(writer *w, jj_value string)
{
    jj_append_text(w->ctx, &w->out, "\"", string.origin);
    jj_append_rewritten(w->ctx, &w->out, string, escape_json, w->style->ascii_only);
    jj_append_text(w->ctx, &w->out, "\"", string.origin);
}

static jj_value scalar_text(jj_context *ctx, jj_value value)
{
    const char *word = NULL;
    if (value.kind == JJ_NONE)
        word = "null";
    else if (value.kind == JJ_BOOL)
        word = value.integer ? "true" : "false";
    else if (value.kind == JJ_FLOAT && !isfinite(value.real))
        word = isnan(value.real) ? "NaN" : value.real < 0 ? "-Infinity" : "Infinity";
    else if (!jj_is_number(value))
        jj_fail_type(ctx, "a value that JSON can hold", value);
    return word ? jj_borrow(word, strlen(word), value.origin) : jj_to_string(ctx, value);
}

/* Separators and indents that the template chose become part of the container's text. */
static void write_layout(writer *w, jj_value layout, jj_value container, int64_t times)
{
    if (!layout.object)
        layout = jj_derived(layout, container);
    jj_append_repeated(w->ctx, &w->out, layout, times);
}

static void break_line(writer *w, jj_value container)
{
    if (w->style->indent.kind == JJ_MISSING)
        return;
    jj_append_text(w->ctx, &w->out, "\n", container.origin);
    write_layout(w, w->style->indent, container, w->depth);
}

static void write_member(writer *w, jj_value dict, const jj_value *pair)
{
    write_string(w, pair[0].kind == JJ_STRING ? pair[0] : scalar_text(w->ctx, pair[0]));
    write_layout(w, w->style->key_separator, dict, 1);
    write_value(w, pair[1]);
}

static void write_container(writer *w, jj_value container)
{
    jj_context *ctx = w->ctx;
    const bool is_dict = container.kind == JJ_DICT;
    jj_value sorted = jj_make(JJ_MISSING);
    if (is_dict && w->style->sort_keys)
        sorted = jj_sorted(ctx, jj_dict_view(ctx, container, JJ_ITEMS),
                           jj_dict_view(ctx, container, JJ_KEYS), false);

    jj_append_text(ctx, &w->out, is_dict ? "{" : "[", container.origin);
    w->depth++;
    for (size_t i = 0; i < container.size; i++) {
        write_layout(w, w->style->item_separator, container, i > 0);
        break_line(w, container);
        if (is_dict)
            write_member(w, container,
                         sorted.size ? sorted.items[i].items : &container.items[2 * i]);
        else
            write_value(w, container.items[i]);
    }
    w->depth--;
    if (container.size)
        break_line(w, container);
    jj_append_text(ctx, &w->out, is_dict ? "}" : "]", container.origin);
}

static void write_value(writer *w, jj_value value)
{
    jj_descend(w->ctx);
    if (value.kind == JJ_STRING)
        write_string(w, value);
    else if (value.kind == JJ_LIST || value.kind == JJ_TUPLE || value.kind == JJ_DICT)
        write_container(w, value);
    else
        jj_append(w->ctx, &w->out, scalar_text(w->ctx, value));
}

jj_value jj_to_json(jj_context *ctx, jj_value value, const jj_json_style *style)
{
    writer w = {ctx, style, jj_empty(), 0};
    write_value(&w, value);
    return w.out;
}
