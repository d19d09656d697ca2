#include "engine/text/grammar/builder.h"

#include <stdlib.h>
#include <string.h>
#include <utf8proc.h>

#include "engine/base/numbers.h"

#define BLOCK_BYTES ((size_t)32 << 10)
#define LOOKUP_BYTES 96 /* about what a table's slot takes */

struct moe_block {
    struct moe_block *next;
    size_t used, size;
    uint64_t data[];
};

/* Memory */

bool moe_builder_spend(moe_builder *builder, size_t bytes)
{
    builder->stopped |= bytes > builder->budget;
    builder->budget -= builder->stopped ? 0 : bytes;
    return !builder->stopped;
}

void moe_builder_lacks_memory(moe_builder *builder)
{
    builder->stopped = builder->out_of_memory = true;
}

void *moe_builder_take(moe_builder *builder, size_t count, size_t size)
{
    const size_t bytes = (count * size + 7) / 8 * 8;
    if (!moe_builder_spend(builder, bytes))
        return NULL;
    struct moe_block *block = builder->grammar->blocks;
    if (!block || block->size - block->used < bytes) {
        const size_t room = moe_most_size(bytes, BLOCK_BYTES);
        if (!(block = calloc(1, sizeof(*block) + room))) {
            moe_builder_lacks_memory(builder);
            return NULL;
        }
        block->next = builder->grammar->blocks;
        block->size = room;
        builder->grammar->blocks = block;
    }
    block->used += bytes;
    return (char *)block->data + block->used - bytes;
}

void moe_grammar_free(moe_grammar *grammar)
{
    for (struct moe_block *next, *block = grammar ? grammar->blocks : NULL; block; block = next) {
        next = block->next;
        free(block);
    }
    free(grammar);
}

static void enlist(moe_builder *builder, moe_buf *list, const void *item)
{
    moe_buf_add(list, (const void *)&item, sizeof(item));
    if (list->failed)
        moe_builder_lacks_memory(builder);
}

static void *look_up(const json_t *table, const moe_buf *list, moe_str key)
{
    const json_t *index = json_object_getn(table, key.size ? key.data : "", key.size);
    return index ? moe_pointer_at(list, (size_t)json_integer_value(index)) : NULL;
}

/*
 * Makes the list's last item what `key` looks up, even past the budget: a word stays for the next
 * schema, and one that was made twice would have two ranks.
 */
static void remember(moe_builder *builder, json_t *table, const moe_buf *list, moe_str key)
{
    moe_builder_spend(builder, LOOKUP_BYTES + key.size);
    if (list->failed ||
        json_object_setn_new_nocheck(table, key.size ? key.data : "", key.size,
                                     json_integer((json_int_t)moe_pointer_count(list) - 1)))
        moe_builder_lacks_memory(builder);
}

/* Words */

const moe_word *moe_builder_word(moe_builder *builder, moe_str text)
{
    moe_word *word = look_up(builder->known_words, &builder->words, text);
    if (word || !(word = moe_builder_take(builder, 1, sizeof(*word) + 4 * text.size)))
        return word;
    word->is_label = true;
    for (size_t at = 0; at < text.size;) {
        utf8proc_int32_t code;
        const utf8proc_ssize_t size = utf8proc_iterate((const utf8proc_uint8_t *)text.data + at,
                                                       (utf8proc_ssize_t)(text.size - at), &code);
        at += size > 0 ? (size_t)size : 1;
        word->codes[word->length++] = size > 0 ? (uint32_t)code : 0xFFFD;
        word->is_label &= code >= ' ' && code != '>';
    }
    enlist(builder, &builder->words, word);
    remember(builder, builder->known_words, &builder->words, text);
    return word;
}

int moe_word_compare(const moe_word *a, const moe_word *b)
{
    for (uint32_t i = 0; a != b && i < a->length && i < b->length; i++)
        if (a->codes[i] != b->codes[i])
            return a->codes[i] < b->codes[i] ? -1 : 1;
    return (a->length > b->length) - (a->length < b->length);
}

static int by_word(const void *a, const void *b)
{
    return moe_word_compare(((const moe_entry *)a)->word, ((const moe_entry *)b)->word);
}

void moe_entries_sort(moe_shape *shape)
{
    if (shape->count)
        qsort(shape->entries, shape->count, sizeof(*shape->entries), by_word);
}

/* Shapes */

moe_shape *moe_builder_shape(moe_builder *builder, const moe_shape *shape)
{
    uint32_t required = 0;
    for (uint32_t i = 0; i < shape->count; i++)
        required += shape->entries[i].required;
    if (shape->least > shape->most || required > shape->most ||
        (shape->kind == MOE_SHAPE_WORDS && !shape->count))
        return NULL;
    moe_shape *copy = moe_builder_take(builder, 1, sizeof(*copy));
    if (copy) {
        *copy = *shape;
        copy->required = required;
        copy->height = MOE_UNBOUNDED;
        enlist(builder, &builder->shapes, copy);
    }
    return copy;
}

void moe_shapes_add(moe_buf *list, moe_shape *shape)
{
    if (shape)
        moe_buf_add(list, (const void *)&shape, sizeof(void *));
}

moe_shapes moe_builder_keep(moe_builder *builder, moe_buf *list)
{
    if (list->failed)
        moe_builder_lacks_memory(builder);
    builder->stopped |= moe_pointer_count(list) > MOE_MAX_SHAPES;
    void *items = list->size ? moe_builder_take(builder, 1, list->size) : NULL;
    const moe_shapes shapes = {(moe_shape **)items, items ? moe_pointer_count(list) : 0};
    if (items)
        memcpy(items, list->data, list->size);
    moe_buf_free(list);
    return shapes;
}

/* Nodes */

static moe_draft *new_draft(moe_builder *builder, size_t terms)
{
    moe_draft *draft = moe_builder_take(builder, 1, sizeof(*draft) + terms * sizeof(moe_term));
    if (draft) {
        draft->node.height = MOE_UNBOUNDED;
        draft->count = terms;
        enlist(builder, &builder->drafts, draft);
    }
    return draft;
}

static moe_node *node_of(moe_builder *builder, moe_str terms)
{
    moe_draft *draft = look_up(builder->known_drafts, &builder->drafts, terms);
    if (!draft && (draft = new_draft(builder, terms.size / sizeof(moe_term)))) {
        memcpy(draft->terms, terms.data, terms.size);
        remember(builder, builder->known_drafts, &builder->drafts, terms);
    }
    return draft ? &draft->node : builder->none;
}

moe_node *moe_builder_node(moe_builder *builder, const json_t *json, moe_reading reading)
{
    if (reading != MOE_AS_CONSTANT && !json_object_size(json))
        return json_is_false(json) ? builder->none : builder->grammar->any;
    const moe_term term = {json, reading};
    return node_of(builder, (moe_str){(const char *)&term, sizeof(term)});
}

moe_node *moe_builder_both(moe_builder *builder, moe_node *a, moe_node *b)
{
    if (a == b || a == builder->none || b == builder->grammar->any)
        return a;
    if (b == builder->none || a == builder->grammar->any)
        return b;

    const moe_draft *left = (const moe_draft *)a, *right = (const moe_draft *)b;
    moe_buf terms = {0};
    for (size_t i = 0, j = 0; i < left->count || j < right->count;) {
        int order = (i == left->count) - (j == right->count);
        if (!order)
            order = memcmp(&left->terms[i], &right->terms[j], sizeof(moe_term));
        moe_buf_add(&terms, order <= 0 ? &left->terms[i] : &right->terms[j], sizeof(moe_term));
        i += order <= 0;
        j += order >= 0;
    }
    if (terms.failed)
        moe_builder_lacks_memory(builder);
    const bool goes_on = moe_builder_spend(builder, terms.size) && terms.data;
    moe_node *node = goes_on ? node_of(builder, moe_buf_str(&terms)) : builder->none;
    moe_buf_free(&terms);
    return node;
}

moe_node *moe_builder_union(moe_builder *builder, moe_shapes shapes)
{
    moe_draft *draft = new_draft(builder, 0);
    if (!draft)
        return builder->none;
    draft->node.shapes = shapes;
    draft->stage = MOE_DRAFT_DONE;
    return &draft->node;
}

void moe_builder_init(moe_builder *builder)
{
    *builder = (moe_builder){.grammar = calloc(1, sizeof(moe_grammar)),
                             .known_words = json_object(),
                             .known_drafts = json_object(),
                             .budget = SIZE_MAX};
    if (!builder->grammar || !builder->known_words || !builder->known_drafts) {
        moe_builder_lacks_memory(builder);
        return;
    }
    moe_grammar *grammar = builder->grammar;
    builder->none = moe_builder_union(builder, (moe_shapes){0});
    grammar->any = moe_builder_union(builder, (moe_shapes){0});
    moe_buf list = {0};
    for (moe_shape_kind kind = 0; kind < MOE_SHAPE_WORDS; kind++) {
        const moe_shape plain = {
            .kind = kind, .most = MOE_UNBOUNDED, .rest = grammar->any, .range = moe_every_number};
        builder->plain[kind] = moe_builder_shape(builder, &plain);
        moe_shapes_add(&list, builder->plain[kind]);
    }
    const moe_shapes all = moe_builder_keep(builder, &list);
    if (builder->stopped)
        return;
    grammar->any->shapes = all;
    grammar->any_object = moe_builder_union(builder, (moe_shapes){all.items + MOE_SHAPE_OBJECT, 1});
}

void moe_builder_free(moe_builder *builder)
{
    json_decref(builder->known_words);
    json_decref(builder->known_drafts);
    moe_buf_free(&builder->words);
    moe_buf_free(&builder->drafts);
    moe_buf_free(&builder->shapes);
}
