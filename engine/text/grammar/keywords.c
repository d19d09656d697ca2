/* The keywords that bear on one type of value. One that is malformed is not enforced. */
#include <math.h>

#include "engine/base/numbers.h"
#include "engine/text/grammar/schema.h"

#define INTEGER 64 /* beside the MOE_JSON_ bits */

moe_node *moe_schema_inner(moe_schema *schema, const json_t *in, const char *keyword,
                           const json_t *inner)
{
    if (inner && !json_is_object(inner) && !json_is_boolean(inner))
        moe_schema_skip(schema, in, keyword);
    return moe_builder_node(schema->builder, inner, MOE_AS_SCHEMA);
}

moe_shapes moe_schema_unknown(moe_schema *schema)
{
    moe_builder *builder = schema->builder;
    moe_shape object = *builder->plain[MOE_SHAPE_OBJECT];
    object.invites_keys = true;
    moe_buf list = {0};
    for (int kind = 0; kind < MOE_SHAPE_OBJECT; kind++)
        moe_shapes_add(&list, builder->plain[kind]);
    moe_shapes_add(&list, moe_builder_shape(builder, &object));
    return moe_builder_keep(builder, &list);
}

static bool is_one_of(moe_str text, const char *const *names)
{
    while (*names && !moe_str_is(text, *names))
        names++;
    return *names;
}

/* Returns whether the schema has any of them. */
static bool skip_all(moe_schema *schema, const json_t *json, const char *const *keywords)
{
    bool found = false;
    for (; *keywords; keywords++) {
        if (json_object_get(json, *keywords)) {
            moe_schema_skip(schema, json, *keywords);
            found = true;
        }
    }
    return found;
}

static unsigned type_named(const json_t *name)
{
    static const char *const names[] = {"null",  "boolean", "number", "string",
                                        "array", "object",  "integer"};
    for (int i = 0; i < MOE_COUNT(names); i++)
        if (moe_str_is(moe_schema_text(name), names[i]))
            return 1U << i;
    return 0;
}

static unsigned read_types(moe_schema *schema, const json_t *json)
{
    const json_t *type = json_object_get(json, "type");
    unsigned types = type_named(type);
    bool known = types || json_array_size(type);
    for (size_t i = 0; i < json_array_size(type); i++) {
        types |= type_named(json_array_get(type, i));
        known &= type_named(json_array_get(type, i)) != 0;
    }
    if (type && !known)
        moe_schema_skip(schema, json, "type");
    return known ? types : MOE_JSON_ANY;
}

static uint32_t read_count(moe_schema *schema, const json_t *json, const char *keyword,
                           uint32_t otherwise)
{
    const json_t *value = json_object_get(json, keyword);
    const double count = json_number_value(value);
    if (json_is_number(value) && count >= 0 && count == floor(count))
        return count < MOE_UNBOUNDED ? (uint32_t)count : MOE_UNBOUNDED;
    if (value)
        moe_schema_skip(schema, json, keyword);
    return otherwise;
}

/* Returns false if the range is left empty. */
static bool read_bound(moe_schema *schema, const json_t *json, const char *keyword, int inward,
                       bool exclusive, moe_range *range)
{
    const json_t *value = json_object_get(json, keyword);
    moe_range bound = moe_every_number;
    if (!value || json_is_boolean(value))
        return true;
    if (moe_decimal_read(inward > 0 ? &bound.low : &bound.high, value, exclusive ? inward : 0))
        return moe_range_narrow(range, &bound);
    moe_schema_skip(schema, json, keyword);
    return true;
}

static moe_shape *number_shape(moe_schema *schema, const json_t *json, bool integer)
{
    static const char *const keywords[][2] = {{"minimum", "exclusiveMinimum"},
                                              {"maximum", "exclusiveMaximum"}};
    moe_shape shape = *schema->builder->plain[MOE_SHAPE_NUMBER];
    const json_t *step = json_object_get(json, "multipleOf");
    shape.range.integer = integer || json_number_value(step) == 1;
    if (step && json_number_value(step) != 1)
        moe_schema_skip(schema, json, "multipleOf");
    for (int end = 0; end < 2; end++) {
        /* In draft 4 and OpenAPI 3.0 the second keyword is a flag on the first. */
        const bool flagged = json_is_true(json_object_get(json, keywords[end][1]));
        if (!read_bound(schema, json, keywords[end][0], end ? -1 : 1, flagged, &shape.range) ||
            !read_bound(schema, json, keywords[end][1], end ? -1 : 1, true, &shape.range))
            return NULL;
    }
    return moe_builder_shape(schema->builder, &shape);
}

static moe_shape *string_shape(moe_schema *schema, const json_t *json)
{
    static const char *const formats[] = {"date-time",
                                          "date",
                                          "time",
                                          "duration",
                                          "email",
                                          "idn-email",
                                          "hostname",
                                          "idn-hostname",
                                          "ipv4",
                                          "ipv6",
                                          "uri",
                                          "uri-reference",
                                          "iri",
                                          "iri-reference",
                                          "uuid",
                                          "regex",
                                          "json-pointer",
                                          "uri-template",
                                          "relative-json-pointer",
                                          NULL};
    skip_all(schema, json, (const char *const[]){"pattern", NULL});
    if (is_one_of(moe_schema_text(json_object_get(json, "format")), formats))
        moe_schema_skip(schema, json, "format");
    moe_shape *plain = schema->builder->plain[MOE_SHAPE_STRING], shape = *plain;
    shape.least = read_count(schema, json, "minLength", 0);
    shape.most = read_count(schema, json, "maxLength", MOE_UNBOUNDED);
    return !shape.least && shape.most == MOE_UNBOUNDED ? plain
                                                       : moe_builder_shape(schema->builder, &shape);
}

/* A plain shape leaves what it is intersected with as it is, so references share their target's. */
static moe_shape *keep_container(moe_builder *builder, const moe_shape *shape)
{
    const bool is_plain = !shape->count && !shape->least && shape->most == MOE_UNBOUNDED &&
                          shape->rest == builder->grammar->any && !shape->invites_keys;
    return is_plain ? builder->plain[shape->kind] : moe_builder_shape(builder, shape);
}

static moe_shape *array_shape(moe_schema *schema, const json_t *json)
{
    skip_all(schema, json, (const char *const[]){"contains", "unevaluatedItems", NULL});
    if (json_is_true(json_object_get(json, "uniqueItems")))
        moe_schema_skip(schema, json, "uniqueItems");

    /* Before draft 2020-12 the two had other names. */
    const bool old = json_is_array(json_object_get(json, "items"));
    const char *first = old ? "items" : "prefixItems", *rest = old ? "additionalItems" : "items";
    const json_t *items = json_object_get(json, first);
    if (items && !json_is_array(items))
        moe_schema_skip(schema, json, first);
    moe_shape shape = {
        .kind = MOE_SHAPE_ARRAY,
        .least = read_count(schema, json, "minItems", 0),
        .most = read_count(schema, json, "maxItems", MOE_UNBOUNDED),
        .entries = moe_builder_take(schema->builder, json_array_size(items), sizeof(moe_entry)),
        .rest = moe_schema_inner(schema, json, rest, json_object_get(json, rest)),
    };
    for (; shape.entries && shape.count < json_array_size(items); shape.count++)
        shape.entries[shape.count].node =
            moe_schema_inner(schema, json, first, json_array_get(items, shape.count));
    return keep_container(schema->builder, &shape);
}

/* A key may come up more than once: as a property, and for each time that it is required. */
static void merge_entries(moe_shape *shape)
{
    moe_entries_sort(shape);
    uint32_t kept = 0;
    for (uint32_t i = 0; i < shape->count; i++) {
        const moe_entry entry = shape->entries[i];
        if (!kept || shape->entries[kept - 1].word != entry.word)
            shape->entries[kept++] = entry;
        else if (entry.required)
            shape->entries[kept - 1].required = true;
        else
            shape->entries[kept - 1].node = entry.node;
    }
    shape->count = kept;
}

static void read_entries(moe_schema *schema, const json_t *json, moe_shape *shape)
{
    moe_builder *builder = schema->builder;
    const json_t *properties = json_object_get(json, "properties");
    const json_t *required = json_object_get(json, "required");
    if (properties && !json_is_object(properties))
        moe_schema_skip(schema, json, "properties");
    if (required && !json_is_array(required))
        moe_schema_skip(schema, json, "required");
    shape->lists_keys = json_object_size(properties);
    shape->entries = moe_builder_take(
        builder, json_object_size(properties) + json_array_size(required), sizeof(moe_entry));
    if (!shape->entries)
        return;

    const char *key;
    size_t size;
    json_t *inner;
    json_object_keylen_foreach ((json_t *)properties, key, size, inner)
        shape->entries[shape->count++] =
            (moe_entry){moe_builder_word(builder, (moe_str){key, size}),
                        moe_schema_inner(schema, json, "properties", inner), false};
    json_array_foreach (required, size, inner) {
        if (moe_json_is_text(inner))
            shape->entries[shape->count++] =
                (moe_entry){moe_builder_word(builder, moe_schema_text(inner)), shape->rest, true};
        else
            moe_schema_skip(schema, json, "required");
    }
    if (!builder->stopped)
        merge_entries(shape);
    builder->stopped |= shape->count > MOE_MAX_PROPERTIES;
}

/* Zod says so of every record. */
static bool only_says_string(const json_t *names)
{
    return json_object_size(names) == 1 &&
           type_named(json_object_get(names, "type")) == MOE_JSON_STRING;
}

static moe_shape *object_shape(moe_schema *schema, const json_t *json)
{
    static const char *const conditions[] = {"dependencies", "dependentRequired",
                                             "dependentSchemas", "unevaluatedProperties", NULL};
    const json_t *names = json_object_get(json, "propertyNames");
    if (names && !only_says_string(names))
        moe_schema_skip(schema, json, "propertyNames");

    /* Which keys are additional is not known where patterns claim some. */
    const bool patterned = skip_all(schema, json, (const char *const[]){"patternProperties", NULL});
    const json_t *others = patterned ? json_true() : json_object_get(json, "additionalProperties");
    moe_shape shape = {
        .kind = MOE_SHAPE_OBJECT,
        .least = read_count(schema, json, "minProperties", 0),
        .most = read_count(schema, json, "maxProperties", MOE_UNBOUNDED),
        .rest = moe_schema_inner(schema, json, "additionalProperties", others),
        .invites_keys = skip_all(schema, json, conditions) || others,
    };
    /* Keys that are not listed are not remembered, so they could not be told from repeats. */
    if (shape.least > 1) {
        moe_schema_skip(schema, json, "minProperties");
        shape.least = 1;
    }
    read_entries(schema, json, &shape);
    return keep_container(schema->builder, &shape);
}

static moe_shapes typed_shapes(moe_schema *schema, const json_t *json)
{
    moe_builder *builder = schema->builder;
    const unsigned types = read_types(schema, json);
    moe_buf list = {0};
    for (int kind = 0; kind < MOE_SHAPE_NUMBER; kind++)
        if (types & moe_shape_type(builder->plain[kind]))
            moe_shapes_add(&list, builder->plain[kind]);
    if (types & (MOE_JSON_NUMBER | INTEGER))
        moe_shapes_add(&list, number_shape(schema, json, !(types & MOE_JSON_NUMBER)));
    if (types & MOE_JSON_STRING)
        moe_shapes_add(&list, string_shape(schema, json));
    if (types & MOE_JSON_ARRAY)
        moe_shapes_add(&list, array_shape(schema, json));
    if (types & MOE_JSON_OBJECT)
        moe_shapes_add(&list, object_shape(schema, json));
    return moe_builder_keep(builder, &list);
}

moe_shapes moe_schema_own_shapes(moe_schema *schema, const json_t *json)
{
    moe_builder *builder = schema->builder;
    /* Zod's `never` and `undefined`, the second of which is a branch of many optional values. */
    const json_t *banned = json_object_get(json, "not");
    if (json_is_true(banned) || (json_is_object(banned) && !json_object_size(banned)))
        return (moe_shapes){0};

    moe_shapes shapes = typed_shapes(schema, json);
    const json_t *values = json_object_get(json, "enum"), *value = json_object_get(json, "const");
    if (json_is_array(values))
        shapes = moe_builder_intersect(builder, shapes, moe_schema_enum(schema, values));
    else if (values)
        moe_schema_skip(schema, json, "enum");
    if (value)
        shapes = moe_builder_intersect(builder, shapes, moe_schema_constant(schema, value));

    skip_all(schema, json, (const char *const[]){"not", NULL});
    if (skip_all(schema, json, (const char *const[]){"if", "$dynamicRef", "$recursiveRef", NULL}))
        shapes = moe_builder_intersect(builder, shapes, moe_schema_unknown(schema));
    return shapes;
}
