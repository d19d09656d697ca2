/* What two shapes have in common. The nodes inside them are only paired, and expanded later. */
#include "engine/text/grammar/builder.h"

static uint32_t smaller(uint32_t a, uint32_t b)
{
    return a < b ? a : b;
}

static uint32_t larger(uint32_t a, uint32_t b)
{
    return a > b ? a : b;
}

static void pair_items(moe_builder *builder, moe_shape *out, const moe_shape *a, const moe_shape *b)
{
    for (; out->count < larger(a->count, b->count); out->count++)
        out->entries[out->count].node =
            moe_builder_both(builder, moe_item_node(a, out->count), moe_item_node(b, out->count));
}

static void pair_words(moe_builder *builder, moe_shape *out, const moe_shape *a, const moe_shape *b)
{
    for (uint32_t i = 0, j = 0; i < a->count || j < b->count;) {
        int order = (i == a->count) - (j == b->count);
        if (!order)
            order = moe_word_compare(a->entries[i].word, b->entries[j].word);
        const moe_entry left = order <= 0 ? a->entries[i++] : (moe_entry){.node = a->rest};
        const moe_entry right = order >= 0 ? b->entries[j++] : (moe_entry){.node = b->rest};
        if (out->kind == MOE_SHAPE_OBJECT)
            out->entries[out->count++] = (moe_entry){
                order <= 0 ? left.word : right.word,
                moe_builder_both(builder, left.node, right.node), left.required || right.required};
        else if (!order)
            out->entries[out->count++] = left;
    }
}

static void keep_by_length(moe_shape *out, const moe_shape *words)
{
    for (const moe_entry *entry = words->entries; entry < words->entries + words->count; entry++)
        if (entry->word->length >= out->least && entry->word->length <= out->most)
            out->entries[out->count++] = *entry;
}

static moe_shape *intersect(moe_builder *builder, moe_shape *a, moe_shape *b)
{
    if (a->kind < b->kind)
        return intersect(builder, b, a);
    if (a->kind != b->kind && !(a->kind == MOE_SHAPE_WORDS && b->kind == MOE_SHAPE_STRING))
        return NULL;
    if (a == b || (b->kind < MOE_SHAPE_WORDS && b == builder->plain[b->kind]))
        return a;
    if (a->kind < MOE_SHAPE_WORDS && a == builder->plain[a->kind])
        return b;

    moe_shape out = {.kind = a->kind,
                     .least = larger(a->least, b->least),
                     .most = smaller(a->most, b->most),
                     .range = a->range,
                     .lists_keys = a->lists_keys || b->lists_keys,
                     .invites_keys = a->invites_keys || b->invites_keys};
    if (out.kind == MOE_SHAPE_NUMBER && !moe_range_narrow(&out.range, &b->range))
        return NULL;
    out.entries = moe_builder_take(builder, (size_t)a->count + b->count, sizeof(moe_entry));
    if (!out.entries)
        return NULL;
    if (a->kind != b->kind)
        keep_by_length(&out, a);
    else if (out.kind == MOE_SHAPE_ARRAY)
        pair_items(builder, &out, a, b);
    else
        pair_words(builder, &out, a, b);
    if (out.kind == MOE_SHAPE_ARRAY || out.kind == MOE_SHAPE_OBJECT)
        out.rest = moe_builder_both(builder, a->rest, b->rest);
    builder->stopped |= out.kind == MOE_SHAPE_OBJECT && out.count > MOE_MAX_PROPERTIES;
    return moe_builder_shape(builder, &out);
}

moe_shapes moe_builder_intersect(moe_builder *builder, moe_shapes a, moe_shapes b)
{
    const moe_shapes all = builder->grammar->any->shapes;
    if (a.items == all.items && a.count == all.count)
        return b;
    moe_buf list = {0};
    for (size_t i = 0; i < a.count && moe_builder_spend(builder, b.count * sizeof(void *)); i++)
        for (size_t j = 0; j < b.count; j++)
            moe_shapes_add(&list, intersect(builder, a.items[i], b.items[j]));
    return moe_builder_keep(builder, &list);
}
