/* Whole grammars: every node of each schema, which of them have values, and the dictionary. */
#include <stdlib.h>
#include <string.h>

#include "engine/base/numbers.h"
#include "engine/text/grammar/schema.h"

#define SCHEMA_BUDGET ((size_t)16 << 20)
#define GRAMMAR_BUDGET ((size_t)48 << 20)
#define MOST_LEVEL_BYTES ((size_t)16 << 10)

/* Where the builder's lists stood before a schema. */
typedef struct mark {
    size_t drafts, shapes;
} mark;

static mark mark_now(const moe_builder *builder)
{
    return (mark){moe_pointer_count(&builder->drafts), moe_pointer_count(&builder->shapes)};
}

/* Heights. They fall from "no value" until they settle, so a cycle with no way out keeps it. */

static uint32_t height_of(const moe_shape *shape)
{
    if (shape->kind != MOE_SHAPE_ARRAY && shape->kind != MOE_SHAPE_OBJECT)
        return 0;
    const bool array = shape->kind == MOE_SHAPE_ARRAY;
    uint32_t needed = array && shape->least > shape->count ? shape->rest->height : 0;
    uint32_t lowest = shape->rest->height;
    for (uint32_t i = 0; i < shape->count; i++) {
        const uint32_t height = shape->entries[i].node->height;
        if ((array ? i < shape->least : shape->entries[i].required) && height > needed)
            needed = height;
        lowest = height < lowest ? height : lowest;
    }
    if (!array && shape->least > shape->required)
        needed = lowest;
    return needed < MOE_GRAMMAR_DEPTH ? needed + 1 : MOE_UNBOUNDED;
}

static void measure(moe_builder *builder, mark from)
{
    for (bool fell = true; fell;) {
        fell = false;
        for (size_t i = from.shapes; i < moe_pointer_count(&builder->shapes); i++) {
            moe_shape *shape = moe_pointer_at(&builder->shapes, i);
            shape->height = height_of(shape);
        }
        for (size_t i = from.drafts; i < moe_pointer_count(&builder->drafts); i++) {
            moe_node *node = moe_pointer_at(&builder->drafts, i);
            for (size_t j = 0; j < node->shapes.count; j++) {
                const moe_shape *shape = node->shapes.items[j];
                node->types |= shape->height == MOE_UNBOUNDED ? 0 : moe_shape_type(shape);
                fell |= shape->height < node->height;
                node->height = shape->height < node->height ? shape->height : node->height;
            }
        }
    }
}

/* One schema */

static void close_objects(moe_builder *builder, mark from)
{
    for (size_t i = from.shapes; i < moe_pointer_count(&builder->shapes); i++) {
        moe_shape *shape = moe_pointer_at(&builder->shapes, i);
        if (shape->lists_keys && !shape->invites_keys)
            shape->rest = builder->none;
    }
}

/* Arguments are an object, and at this level `"properties": {}` means that there are none. */
static moe_node *arguments_of(moe_schema *schema, moe_shapes shapes)
{
    moe_builder *builder = schema->builder;
    moe_shape object = *builder->plain[MOE_SHAPE_OBJECT];
    object.lists_keys =
        !schema->root || json_is_object(json_object_get(schema->root, "properties"));
    moe_shape *only = moe_builder_shape(builder, &object);
    moe_buf list = {0};
    moe_shapes_add(&list, only);
    return moe_builder_union(
        builder, moe_builder_intersect(builder, shapes, moe_builder_keep(builder, &list)));
}

/* NULL if the schema takes more than `budget`, which shrinks by what was used. */
static moe_node *compile(moe_schema *schema, size_t *budget)
{
    moe_builder *builder = schema->builder;
    const mark from = mark_now(builder);
    const size_t allowed = moe_least_size(*budget, SCHEMA_BUDGET);
    builder->budget = allowed;
    schema->has_inner_id = moe_schema_has_inner_id(schema->root);

    moe_node *root = moe_builder_node(builder, schema->root, MOE_AS_SCHEMA);
    moe_schema_expand(schema, root);
    if (schema->of_tool)
        root = arguments_of(schema, root->shapes);
    for (size_t i = from.drafts; i < moe_pointer_count(&builder->drafts); i++)
        moe_schema_expand(schema, moe_pointer_at(&builder->drafts, i));

    if (builder->stopped) {
        moe_buf_truncate(&builder->drafts, from.drafts * sizeof(void *));
        moe_buf_truncate(&builder->shapes, from.shapes * sizeof(void *));
        root = NULL;
    } else {
        if (schema->of_tool)
            close_objects(builder, from);
        measure(builder, from);
    }
    *budget -= allowed - builder->budget;
    builder->budget = SIZE_MAX;
    builder->stopped = builder->out_of_memory;
    json_object_clear(builder->known_drafts);
    return root;
}

/* The grammar as a whole */

static int by_codes(const void *a, const void *b)
{
    return moe_word_compare(*(moe_word *const *)a, *(moe_word *const *)b);
}

static void sort_words(moe_builder *builder)
{
    moe_grammar *grammar = builder->grammar;
    const size_t count = moe_pointer_count(&builder->words);
    grammar->words = (moe_word **)moe_builder_take(builder, count, sizeof(void *));
    if (!grammar->words || !count)
        return;
    memcpy((void *)grammar->words, builder->words.data, builder->words.size);
    qsort((void *)grammar->words, count, sizeof(void *), by_codes);
    for (; grammar->word_count < count; grammar->word_count++)
        grammar->words[grammar->word_count]->rank = grammar->word_count;
}

static bool begin(moe_builder *builder)
{
    moe_builder_init(builder);
    if (!builder->stopped)
        measure(builder, (mark){0});
    return !builder->stopped;
}

static moe_grammar *finish(moe_builder *builder, bool failed, moe_error *err)
{
    moe_grammar *grammar = builder->grammar;
    if (!failed && !builder->stopped)
        sort_words(builder);
    size_t bytes = 0;
    for (size_t i = 0; i < moe_pointer_count(&builder->shapes); i++)
        bytes += moe_candidate_size(moe_pointer_at(&builder->shapes, i));
    moe_builder_free(builder);
    if (builder->out_of_memory)
        moe_fail_memory(err);
    if (failed || builder->out_of_memory) {
        moe_grammar_free(grammar);
        return NULL;
    }
    grammar->level_bytes = moe_least_size(bytes, MOST_LEVEL_BYTES);
    return grammar;
}

static int refuse(moe_schema *schema, const moe_node *root, moe_error *err)
{
    if (!root)
        return moe_fail(err, MOE_E_INVALID, "the schema is too large to be enforced");
    if (schema->overlaps.failed)
        return moe_fail_memory(err);
    const moe_overlap *overlaps = (const moe_overlap *)(const void *)schema->overlaps.data;
    for (size_t i = 0; i < schema->overlaps.size / sizeof(*overlaps); i++)
        if (overlaps[i].shared->types)
            moe_schema_skip(schema, overlaps[i].schema, "oneOf");
    if (!schema->skipped)
        return root->types ? 0 : moe_fail(err, MOE_E_INVALID, "no value fits the schema");

    moe_buf path = {0};
    moe_schema_path(&path, schema->root, schema->skipped_in);
    moe_fail(err, MOE_E_INVALID,
             "`%s` cannot be enforced in a strict schema; remove it or turn `strict` off (at %s)",
             schema->skipped, path.failed ? "#" : path.data);
    moe_buf_free(&path);
    return -1;
}

moe_grammar *moe_grammar_for_value(const json_t *json, bool strict, moe_error *err)
{
    moe_builder builder;
    if (!begin(&builder))
        return finish(&builder, true, err);
    moe_schema schema = {.builder = &builder, .root = json, .strict = strict};
    size_t budget = GRAMMAR_BUDGET;
    moe_node *root = json ? compile(&schema, &budget) : builder.grammar->any_object;
    const bool failed = strict && refuse(&schema, root, err);
    builder.grammar->root = root && root->types ? root : builder.grammar->any;
    moe_buf_free(&schema.overlaps);
    return finish(&builder, failed, err);
}

/* Tools */

static bool keys_are_labels(const moe_node *arguments)
{
    for (size_t i = 0; i < arguments->shapes.count; i++)
        for (uint32_t j = 0; j < arguments->shapes.items[i]->count; j++)
            if (!arguments->shapes.items[i]->entries[j].word->is_label)
                return false;
    return true;
}

static void list_names(moe_builder *builder, const moe_grammar_tool *tools, bool xml)
{
    moe_grammar *grammar = builder->grammar;
    moe_shape names = {.kind = MOE_SHAPE_OBJECT,
                       .most = MOE_UNBOUNDED,
                       .entries =
                           moe_builder_take(builder, grammar->tool_count, sizeof(moe_entry))};
    for (size_t i = 0; i < grammar->tool_count && names.entries; i++) {
        const moe_word *word = moe_builder_word(builder, tools[i].name);
        const bool writable = !xml || keys_are_labels(grammar->tools[i]);
        if (word && word->length && (!xml || word->is_label))
            names.entries[names.count++] =
                (moe_entry){word, writable ? grammar->tools[i] : grammar->any_object, false};
    }
    moe_entries_sort(&names);
    for (int free_names = 0; free_names < 2; free_names++) {
        names.rest = free_names || !names.count ? grammar->any_object : builder->none;
        grammar->names[xml][free_names] = moe_builder_shape(builder, &names);
    }
}

moe_grammar *moe_grammar_for_tools(const moe_grammar_tool *tools, size_t count, moe_error *err)
{
    moe_builder builder;
    if (!begin(&builder))
        return finish(&builder, true, err);
    moe_grammar *grammar = builder.grammar;
    grammar->tools = (moe_node **)moe_builder_take(&builder, count, sizeof(void *));
    size_t budget = GRAMMAR_BUDGET;
    for (; grammar->tool_count < count && !builder.stopped; grammar->tool_count++) {
        moe_schema schema = {
            .builder = &builder, .root = tools[grammar->tool_count].parameters, .of_tool = true};
        moe_node *root = compile(&schema, &budget);
        grammar->tools[grammar->tool_count] = root && root->types ? root : grammar->any_object;
    }
    list_names(&builder, tools, false);
    list_names(&builder, tools, true);
    return finish(&builder, false, err);
}
