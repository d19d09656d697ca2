/* Dicts: pairs in the order of insertion, with a hash index once there are more than a few. */
#include <string.h>

#include "engine/text/jinja/value.h"

enum {
    MAX_UNINDEXED = 8
};

static uint64_t mix(uint64_t hash, uint64_t more)
{
    hash = (hash ^ more) * 0x9E3779B97F4A7C15U;
    return hash ^ (hash >> 32);
}

/* Colliding keys cost steps, so they cannot make a render run past its limit. */
static uint64_t hash_of(jj_context *ctx, jj_value key)
{
    jj_descend(ctx);
    uint64_t hash = 0;
    if (key.kind == JJ_STRING) {
        jj_spend(ctx, key.size / 4);
        for (size_t i = 0; i < key.size; i++)
            hash = mix(hash, (unsigned char)key.text[i]);
    } else if (jj_is_number(key)) {
        const double real = jj_need_real(ctx, key) + 0.0; /* 1, 1.0 and true are one key */
        memcpy(&hash, &real, sizeof(hash));
        hash = mix(0, hash >> 32 | hash << 32);
    } else if (key.kind == JJ_TUPLE) {
        for (size_t i = 0; i < key.size; i++)
            hash = mix(hash, hash_of(ctx, key.items[i]));
    }
    return hash;
}

/* The place in the index that holds the key's position plus one, or 0 if the key is absent. */
static uint32_t *index_slot(jj_context *ctx, jj_value dict, jj_value key)
{
    uint32_t *index = dict.object->side;
    const size_t mask = dict.object->side_capacity - 1;
    size_t at = hash_of(ctx, key) & mask;
    while (index[at] && !jj_equal(ctx, dict.items[2 * (size_t)(index[at] - 1)], key))
        at = (at + 1) & mask;
    return &index[at];
}

static jj_value *find(jj_context *ctx, jj_value dict, jj_value key)
{
    if (key.kind == JJ_LIST || key.kind == JJ_DICT)
        jj_fail(ctx, "unhashable type: '%s'", jj_type_name(key));
    if (dict.object && dict.object->side) {
        const size_t position = *index_slot(ctx, dict, key);
        return position ? &dict.items[2 * position - 1] : NULL;
    }
    for (size_t i = 0; i < dict.size; i++) {
        const jj_value *held = &dict.items[2 * i];
        if ((key.kind != JJ_STRING || held->size == key.size) && jj_equal(ctx, *held, key))
            return &dict.items[2 * i + 1];
    }
    return NULL;
}

jj_value jj_dict(jj_context *ctx, size_t capacity)
{
    jj_value dict = jj_make(JJ_DICT);
    dict.object = jj_new_values(ctx, 2 * capacity);
    dict.items = jj_cells(dict.object);
    if (capacity > MAX_UNINDEXED) {
        size_t slots = MAX_UNINDEXED;
        while (slots < 2 * capacity)
            slots *= 2;
        memset(jj_grow_side(ctx, dict.object, slots, sizeof(uint32_t)), 0,
               slots * sizeof(uint32_t));
    }
    return dict;
}

static void add_pair(jj_context *ctx, jj_value *dict, jj_value key, jj_value value)
{
    jj_object *object = dict->object;
    if (object->side)
        *index_slot(ctx, *dict, key) = (uint32_t)dict->size + 1;
    dict->items[object->used++] = key;
    dict->items[object->used++] = value;
    dict->size++;
}

void jj_dict_set(jj_context *ctx, jj_value *dict, jj_value key, jj_value value)
{
    jj_value *held = find(ctx, *dict, key);
    if (held) {
        *held = value;
        return;
    }
    if (dict->object && dict->object->used < dict->object->capacity) {
        add_pair(ctx, dict, key, value);
        return;
    }
    jj_value larger = jj_dict(ctx, 2 * dict->size + 4);
    for (size_t i = 0; i < dict->size; i++)
        add_pair(ctx, &larger, dict->items[2 * i], dict->items[2 * i + 1]);
    add_pair(ctx, &larger, key, value);
    *dict = jj_derived(larger, *dict);
}

jj_value jj_dict_get(jj_context *ctx, jj_value dict, jj_value key)
{
    const jj_value *held = find(ctx, dict, key);
    return held ? *held : jj_make(JJ_MISSING);
}

jj_value jj_dict_view(jj_context *ctx, jj_value dict, jj_kind kind)
{
    jj_value view = jj_derived(jj_list(ctx, kind, dict.size), dict);
    for (size_t i = 0; i < dict.size; i++) {
        const jj_value *pair = &dict.items[2 * i];
        if (kind == JJ_ITEMS)
            jj_push(ctx, &view, jj_derived(jj_pair(ctx, pair[0], pair[1]), dict));
        else
            jj_push(ctx, &view, pair[kind == JJ_VALUES]);
    }
    return view;
}
