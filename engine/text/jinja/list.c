/* Lists, tuples and generators. */
#include <string.h>

#include "engine/text/jinja/text.h"

jj_value jj_list(jj_context *ctx, jj_kind kind, size_t capacity)
{
    jj_value list = jj_make(kind);
    if (capacity) {
        list.object = jj_new_values(ctx, capacity);
        list.items = jj_cells(list.object);
    }
    return list;
}

/* Lengthens the list, and returns its new places for the caller to fill. */
static jj_value *lengthen(jj_context *ctx, jj_value *list, size_t more)
{
    jj_object *object = list->object;
    if (!object || list->items + list->size != jj_cells(object) + object->used ||
        more > object->capacity - object->used) {
        object = jj_new_values(ctx, list->size + list->size / 2 + more + 3);
        if (list->size)
            memcpy(object->data, list->items, list->size * sizeof(jj_value));
        object->used = list->size;
        list->object = object;
        list->items = jj_cells(object);
    }
    jj_spend(ctx, more);
    object->used += more;
    list->size += more;
    return list->items + list->size - more;
}

void jj_push(jj_context *ctx, jj_value *list, jj_value item)
{
    *lengthen(ctx, list, 1) = item;
}

void jj_extend(jj_context *ctx, jj_value *list, jj_value more)
{
    if (more.size)
        memcpy(lengthen(ctx, list, more.size), more.items, more.size * sizeof(jj_value));
}

jj_value jj_pair(jj_context *ctx, jj_value first, jj_value second)
{
    jj_value pair = jj_list(ctx, JJ_TUPLE, 2);
    jj_push(ctx, &pair, first);
    jj_push(ctx, &pair, second);
    return pair;
}

jj_value jj_sublist(jj_value list, size_t start, size_t end)
{
    if (start)
        list.items += start;
    list.size = end - start;
    list.group = false;
    return list;
}

jj_value jj_reversed(jj_context *ctx, jj_value list)
{
    jj_value reversed = jj_list(ctx, JJ_LIST, list.size);
    for (size_t i = list.size; i-- > 0;)
        jj_push(ctx, &reversed, list.items[i]);
    return reversed;
}

jj_value jj_generator(jj_context *ctx, jj_value list)
{
    return jj_box(ctx, JJ_GENERATOR, 1, list);
}

static jj_value characters(jj_context *ctx, jj_value text)
{
    jj_value list = jj_list(ctx, JJ_LIST, jj_count_chars(ctx, text));
    text.markup = false;
    for (size_t at = 0; at < text.size;) {
        const size_t start = at;
        jj_next_char(text, &at);
        jj_push(ctx, &list, jj_substring(text, start, at));
    }
    return list;
}

jj_value jj_iterate(jj_context *ctx, jj_value iterable)
{
    jj_value list = iterable;
    if (iterable.kind == JJ_STRING) {
        list = characters(ctx, iterable);
    } else if (iterable.kind == JJ_DICT) {
        list = jj_dict_view(ctx, iterable, JJ_KEYS);
    } else if (iterable.kind == JJ_GENERATOR) {
        list = jj_cells(iterable.object)[0];
        jj_cells(iterable.object)[0] = jj_make(JJ_LIST);
    } else if (iterable.kind == JJ_UNDEFINED) {
        list = jj_make(JJ_LIST);
    } else if (!jj_has_items(iterable)) {
        jj_fail(ctx, "'%s' object is not iterable", jj_type_name(iterable));
    }
    list.kind = JJ_LIST;
    list.group = false;
    return list;
}

typedef struct sorter {
    jj_context *ctx;
    const jj_value *keys;
    jj_relation before;
    size_t *spare;
} sorter;

/* qsort() is neither stable nor safe to unwind through. */
static void merge_sort(const sorter *sort, size_t *order, size_t count)
{
    if (count < 2)
        return;
    const size_t half = count / 2;
    merge_sort(sort, order, half);
    merge_sort(sort, order + half, count - half);

    memcpy(sort->spare, order, half * sizeof(*order));
    for (size_t left = 0, right = half, to = 0; left < half; to++) {
        const bool overtakes =
            right < count && jj_relate(sort->ctx, sort->before, sort->keys[order[right]],
                                       sort->keys[sort->spare[left]]);
        order[to] = overtakes ? order[right++] : sort->spare[left++];
    }
}

jj_value jj_sorted(jj_context *ctx, jj_value items, jj_value keys, bool reverse)
{
    size_t *order = jj_allocate(ctx, 2 * items.size * sizeof(*order));
    for (size_t i = 0; i < items.size; i++)
        order[i] = i;
    const sorter sort = {ctx, keys.items, reverse ? JJ_GT : JJ_LT, order + items.size};
    merge_sort(&sort, order, items.size);

    jj_value sorted = jj_list(ctx, JJ_LIST, items.size);
    for (size_t i = 0; i < items.size; i++)
        jj_push(ctx, &sorted, items.items[order[i]]);
    return sorted;
}
