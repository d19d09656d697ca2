/* Building strings. An object's side array says where each of its bytes came from. */
#include <string.h>

#include "engine/base/numbers.h"
#include "engine/base/utf8.h"
#include "engine/text/jinja/text.h"

jj_value jj_borrow(const char *text, size_t size, int origin)
{
    return (jj_value){.kind = JJ_STRING,
                      .ascii = moe_utf8_ascii_prefix(text, size) == size,
                      .origin = origin,
                      .text = text,
                      .size = size};
}

jj_value jj_literal(const char *text)
{
    return jj_borrow(text, strlen(text), MOE_FROM_TEMPLATE);
}

jj_value jj_copy(jj_context *ctx, const char *text, size_t size, int origin)
{
    jj_value copy = jj_empty();
    jj_append_bytes(ctx, &copy, text, size, origin);
    return copy;
}

const char *jj_c_string(jj_context *ctx, jj_value string)
{
    return memcpy(jj_allocate(ctx, string.size + 1), string.text, string.size);
}

jj_spans jj_spans_of(jj_value string)
{
    jj_spans walk = {.string = string};
    if (!string.object)
        return walk;
    const moe_span *spans = string.object->side;
    const size_t base = (size_t)(string.text - string.object->data);
    for (size_t high = string.object->side_used - 1; walk.index < high;) {
        const size_t middle = (walk.index + high) / 2;
        if (spans[middle].end > base)
            high = middle;
        else
            walk.index = middle + 1;
    }
    return walk;
}

bool jj_next_span(jj_spans *walk)
{
    const jj_value *string = &walk->string;
    if (walk->span.end == string->size)
        return false;
    walk->span = (moe_span){string->size, string->origin};
    if (string->object) {
        const moe_span *stored = (const moe_span *)string->object->side + walk->index++;
        const size_t end = stored->end - (size_t)(string->text - string->object->data);
        walk->span = (moe_span){moe_least_size(end, string->size), stored->origin};
    }
    return true;
}

int jj_foreign_origin(jj_value string)
{
    for (jj_spans walk = jj_spans_of(string); jj_next_span(&walk);)
        if (walk.span.origin != MOE_FROM_TEMPLATE)
            return walk.span.origin;
    return MOE_FROM_TEMPLATE;
}

static void mark_until(jj_context *ctx, jj_object *object, size_t end, int origin)
{
    moe_span *spans = object->side;
    if (spans && spans[object->side_used - 1].origin == origin) {
        spans[object->side_used - 1].end = end;
        return;
    }
    if (!spans || object->side_used == object->side_capacity)
        spans = jj_grow_side(ctx, object, 2 * (size_t)object->side_used + 4, sizeof(moe_span));
    spans[object->side_used++] = (moe_span){end, origin};
}

/* The object has room. It may be the string's own. */
static void store(jj_context *ctx, jj_object *object, jj_value string)
{
    jj_spend_bytes(ctx, string.size);
    memcpy(object->data + object->used, string.text, string.size);
    for (jj_spans walk = jj_spans_of(string); jj_next_span(&walk);) {
        jj_spend(ctx, 1);
        mark_until(ctx, object, object->used + walk.span.end, walk.span.origin);
    }
    object->used += string.size;
}

static void check_size(jj_context *ctx, size_t size)
{
    if (size > JJ_MAX_STRING)
        jj_fail(ctx, "makes a text longer than the limit of %d MiB", JJ_MAX_STRING >> 20);
}

static void append_copy(jj_context *ctx, jj_value *out, jj_value string)
{
    const size_t size = out->size + string.size;
    check_size(ctx, size);
    jj_object *object = out->object;
    if (!object || out->text + out->size != object->data + object->used ||
        string.size > object->capacity - object->used) {
        object = jj_new_bytes(ctx, size + size / 2 + 32);
        store(ctx, object, *out);
        out->object = object;
        out->text = object->data;
        out->origin = MOE_FROM_TEMPLATE;
    }
    store(ctx, object, string);
    out->size = size;
    out->ascii = out->ascii && string.ascii;
}

void jj_append(jj_context *ctx, jj_value *out, jj_value string)
{
    if (!string.size)
        return;
    if (out->size) {
        append_copy(ctx, out, string);
    } else {
        check_size(ctx, string.size);
        *out = string;
        out->markup = false;
    }
}

void jj_append_bytes(jj_context *ctx, jj_value *out, const char *text, size_t size, int origin)
{
    if (size)
        append_copy(ctx, out, jj_borrow(text, size, origin));
}

void jj_append_text(jj_context *ctx, jj_value *out, const char *text, int origin)
{
    jj_append_bytes(ctx, out, text, strlen(text), origin);
}

void jj_append_repeated(jj_context *ctx, jj_value *out, jj_value string, int64_t times)
{
    if (times <= 0 || !string.size)
        return;
    check_size(ctx, times > JJ_MAX_STRING ? SIZE_MAX : (size_t)times * string.size);
    for (; times; times /= 2) {
        if (times % 2)
            jj_append(ctx, out, string);
        if (times > 1)
            jj_append(ctx, &string, string);
    }
}

static void rewrite_span(jj_context *ctx, jj_value *out, jj_char *c, moe_span span,
                         jj_rewriter *rewrite)
{
    char chunk[1024];
    size_t size = 0;
    const char *text = c->string.text;
    while (c->end < span.end) {
        c->start = c->end;
        c->code = (unsigned char)text[c->start] < 0x80 ? (unsigned char)text[c->end++]
                                                       : jj_next_char(c->string, &c->end);
        const size_t written = rewrite(c, chunk + size);
        size += written;
        for (size_t at = c->start; !written && at < c->end; at++)
            chunk[size++] = text[at];
        if (size > sizeof(chunk) - JJ_MAX_REWRITE || c->end >= span.end) {
            jj_spend(ctx, size / 2);
            jj_append_bytes(ctx, out, chunk, size, span.origin);
            size = 0;
        }
    }
}

void jj_append_rewritten(jj_context *ctx, jj_value *out, jj_value string, jj_rewriter *rewrite,
                         int state)
{
    jj_char c = {.string = string, .state = state};
    for (jj_spans walk = jj_spans_of(string); jj_next_span(&walk);)
        rewrite_span(ctx, out, &c, walk.span, rewrite);
}
