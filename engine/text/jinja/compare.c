/* Equality, order and membership. */
#include <string.h>

#include "engine/base/numbers.h"
#include "engine/text/jinja/text.h"

typedef enum {
    LESS = -1,
    SAME,
    GREATER,
    UNORDERED, /* NaN */
} order;

#define ORDER_OF(a, b) ((a) < (b) ? LESS : (a) > (b) ? GREATER : (a) == (b) ? SAME : UNORDERED)

/* UTF-8 sorts bytewise as its code points do. */
static order order_of_text(jj_context *ctx, jj_value a, jj_value b)
{
    const size_t shared = moe_least_size(a.size, b.size);
    jj_spend_bytes(ctx, shared);
    const int difference = memcmp(a.text, b.text, shared);
    return difference ? ORDER_OF(difference, 0) : ORDER_OF(a.size, b.size);
}

/* One or both are past 64 bits. */
static order order_of_big(jj_context *ctx, jj_value a, jj_value b)
{
    const int side_a = a.kind != JJ_BIG ? 0 : a.text[0] == '-' ? -1 : 1;
    const int side_b = b.kind != JJ_BIG ? 0 : b.text[0] == '-' ? -1 : 1;
    if (side_a != side_b)
        return ORDER_OF(side_a, side_b);
    const order magnitude = a.size == b.size ? order_of_text(ctx, a, b) : ORDER_OF(a.size, b.size);
    return (order)(side_a * (int)magnitude);
}

/* A long double holds any 64-bit integer exactly. */
static long double widen(jj_context *ctx, jj_value number)
{
    return jj_is_integer(number) ? (long double)number.integer : jj_need_real(ctx, number);
}

static order order_of_numbers(jj_context *ctx, jj_value a, jj_value b)
{
    if (jj_is_integer(a) && jj_is_integer(b))
        return ORDER_OF(a.integer, b.integer);
    if (a.kind != JJ_FLOAT && b.kind != JJ_FLOAT)
        return order_of_big(ctx, a, b);
    const long double x = widen(ctx, a);
    const long double y = widen(ctx, b);
    return ORDER_OF(x, y);
}

static size_t common_prefix(jj_context *ctx, jj_value a, jj_value b)
{
    size_t i = 0;
    while (i < a.size && i < b.size && jj_equal(ctx, a.items[i], b.items[i]))
        i++;
    return i;
}

static bool contains(jj_context *ctx, jj_value container, jj_value item)
{
    if (container.kind == JJ_STRING)
        return jj_find(ctx, container, jj_need_string(ctx, item), 0) != JJ_NOT_FOUND;
    if (container.kind == JJ_DICT)
        return jj_dict_get(ctx, container, item).kind != JJ_MISSING;

    const jj_value list = jj_iterate(ctx, container);
    for (size_t i = 0; i < list.size; i++) {
        if (!jj_equal(ctx, list.items[i], item))
            continue;
        if (container.kind == JJ_GENERATOR)
            jj_cells(container.object)[0] = jj_sublist(list, i + 1, list.size);
        return true;
    }
    return false;
}

static bool same_pairs(jj_context *ctx, jj_value a, jj_value b)
{
    for (size_t i = 0; i < a.size; i++)
        if (!jj_equal(ctx, a.items[2 * i + 1], jj_dict_get(ctx, b, a.items[2 * i])))
            return false;
    return true;
}

static bool same_members(jj_context *ctx, jj_value a, jj_value b)
{
    for (size_t i = 0; i < a.size; i++)
        if (!contains(ctx, b, a.items[i]))
            return false;
    return true;
}

bool jj_equal(jj_context *ctx, jj_value a, jj_value b)
{
    jj_descend(ctx);
    if (jj_is_number(a) && jj_is_number(b))
        return order_of_numbers(ctx, a, b) == SAME;
    if (a.kind != b.kind)
        return false;

    switch (a.kind) {
    case JJ_UNDEFINED:
    case JJ_NONE:
        return true;
    case JJ_STRING:
        return a.size == b.size && order_of_text(ctx, a, b) == SAME;
    case JJ_LIST:
    case JJ_TUPLE:
    case JJ_RANGE:
        return a.size == b.size && (a.items == b.items || common_prefix(ctx, a, b) == a.size);
    case JJ_KEYS:
    case JJ_ITEMS:
        return a.size == b.size && same_members(ctx, a, b);
    case JJ_DICT:
        return a.size == b.size && (a.items == b.items || same_pairs(ctx, a, b));
    default:
        return a.object == b.object && a.node == b.node;
    }
}

static order order_of(jj_context *ctx, jj_value a, jj_value b)
{
    jj_descend(ctx);
    if (jj_is_number(a) && jj_is_number(b))
        return order_of_numbers(ctx, a, b);
    if (a.kind == b.kind && a.kind == JJ_STRING)
        return order_of_text(ctx, a, b);
    if (a.kind == b.kind && (a.kind == JJ_LIST || a.kind == JJ_TUPLE)) {
        const size_t i = common_prefix(ctx, a, b);
        return i < a.size && i < b.size ? order_of(ctx, a.items[i], b.items[i])
                                        : ORDER_OF(a.size, b.size);
    }
    jj_need_defined(ctx, a);
    jj_need_defined(ctx, b);
    jj_fail(ctx, "cannot order '%s' and '%s'", jj_type_name(a), jj_type_name(b));
}

bool jj_relate(jj_context *ctx, jj_relation relation, jj_value a, jj_value b)
{
    if (relation == JJ_EQ || relation == JJ_NE)
        return jj_equal(ctx, a, b) == (relation == JJ_EQ);
    if (relation == JJ_IN || relation == JJ_NOT_IN)
        return contains(ctx, b, a) == (relation == JJ_IN);

    const order found = order_of(ctx, a, b);
    if (found == SAME)
        return relation == JJ_LE || relation == JJ_GE;
    return found == (relation == JJ_LT || relation == JJ_LE ? LESS : GREATER);
}
