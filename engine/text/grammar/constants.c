/* `const` and `enum`. */
#include <string.h>

#include "engine/text/grammar/schema.h"

/* A raw XML value cannot hold what would end it: the closing tag, and another after it. */
static bool is_writable(const moe_schema *schema, moe_str text)
{
    static const char tag[] = MOE_PARAMETER_END;
    const char *at = text.data, *end = text.data + text.size;
    while (schema->of_tool && (at = memmem(at, (size_t)(end - at), tag, sizeof(tag) - 1))) {
        at += sizeof(tag) - 1;
        if (at[strspn(at, " \t\r\n")] == '<')
            return false;
    }
    return true;
}

static moe_shape *number_shape(moe_schema *schema, const json_t *in, const json_t *value)
{
    moe_shape shape = {.kind = MOE_SHAPE_NUMBER, .most = MOE_UNBOUNDED};
    if (!moe_decimal_read(&shape.range.low, value, 0)) {
        moe_schema_skip(schema, in, in == value ? "const" : "enum");
        return schema->builder->plain[MOE_SHAPE_NUMBER];
    }
    shape.range.high = shape.range.low;
    shape.range.integer = !json_is_real(value);
    return moe_builder_shape(schema->builder, &shape);
}

static moe_shape *container_shape(moe_builder *builder, const json_t *value)
{
    const size_t count = json_array_size(value) + json_object_size(value);
    builder->stopped |= json_object_size(value) > MOE_MAX_PROPERTIES;
    moe_shape shape = {.kind = json_is_array(value) ? MOE_SHAPE_ARRAY : MOE_SHAPE_OBJECT,
                       .least = (uint32_t)json_array_size(value),
                       .most = (uint32_t)count,
                       .entries = moe_builder_take(builder, count, sizeof(moe_entry)),
                       .rest = builder->none};
    if (!shape.entries)
        return NULL;
    const char *key;
    size_t size;
    json_t *inner;
    json_array_foreach (value, size, inner)
        shape.entries[shape.count++].node = moe_builder_node(builder, inner, MOE_AS_CONSTANT);
    json_object_keylen_foreach ((json_t *)value, key, size, inner)
        shape.entries[shape.count++] =
            (moe_entry){moe_builder_word(builder, (moe_str){key, size}),
                        moe_builder_node(builder, inner, MOE_AS_CONSTANT), true};
    if (builder->stopped)
        return NULL;
    if (shape.kind == MOE_SHAPE_OBJECT)
        moe_entries_sort(&shape);
    return moe_builder_shape(builder, &shape);
}

/* Strings are gathered in `words`, to be one shape. */
static moe_shape *shape_of(moe_schema *schema, const json_t *in, const json_t *value,
                           moe_shape *words)
{
    moe_builder *builder = schema->builder;
    if (json_is_null(value))
        return builder->plain[MOE_SHAPE_NULL];
    if (json_is_boolean(value))
        return builder->plain[json_is_true(value) ? MOE_SHAPE_TRUE : MOE_SHAPE_FALSE];
    if (json_is_array(value) || json_is_object(value))
        return container_shape(builder, value);
    if (!moe_json_is_text(value))
        return number_shape(schema, in, value);
    if (!is_writable(schema, moe_schema_text(value)))
        return builder->plain[MOE_SHAPE_STRING];
    words->entries[words->count++].word = moe_builder_word(builder, moe_schema_text(value));
    return NULL;
}

static moe_shapes shapes_of(moe_schema *schema, const json_t *json, bool is_list)
{
    moe_builder *builder = schema->builder;
    const size_t count = is_list ? json_array_size(json) : 1;
    moe_shape words = {.kind = MOE_SHAPE_WORDS,
                       .most = MOE_UNBOUNDED,
                       .entries = moe_builder_take(builder, count, sizeof(moe_entry))};
    moe_buf list = {0};
    for (size_t i = 0; i < count && words.entries && !builder->stopped; i++)
        moe_shapes_add(&list,
                       shape_of(schema, json, is_list ? json_array_get(json, i) : json, &words));
    if (!builder->stopped) {
        moe_entries_sort(&words);
        moe_shapes_add(&list, moe_builder_shape(builder, &words));
    }
    return moe_builder_keep(builder, &list);
}

moe_shapes moe_schema_constant(moe_schema *schema, const json_t *value)
{
    return shapes_of(schema, value, false);
}

moe_shapes moe_schema_enum(moe_schema *schema, const json_t *values)
{
    return shapes_of(schema, values, true);
}
