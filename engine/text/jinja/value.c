/* What every kind of value can be asked. */
#include "engine/text/jinja/value.h"

#include <stdlib.h>

#include "engine/text/jinja/text.h"

static const char *const type_names[] = {
    [JJ_MISSING] = "nothing",
    [JJ_UNDEFINED] = "Undefined",
    [JJ_NONE] = "NoneType",
    [JJ_BOOL] = "bool",
    [JJ_INT] = "int",
    [JJ_BIG] = "int",
    [JJ_FLOAT] = "float",
    [JJ_STRING] = "str",
    [JJ_LIST] = "list",
    [JJ_TUPLE] = "tuple",
    [JJ_RANGE] = "range",
    [JJ_KEYS] = "dict_keys",
    [JJ_VALUES] = "dict_values",
    [JJ_ITEMS] = "dict_items",
    [JJ_DICT] = "dict",
    [JJ_GENERATOR] = "generator",
    [JJ_NAMESPACE] = "Namespace",
    [JJ_CYCLER] = "Cycler",
    [JJ_LOOP] = "LoopContext",
    [JJ_MACRO] = "Macro",
    [JJ_FUNCTION] = "function",
};

const char *jj_type_name(jj_value value)
{
    return type_names[value.kind];
}

jj_value jj_box(jj_context *ctx, jj_kind kind, size_t count, jj_value first)
{
    jj_value box = jj_make(kind);
    box.object = jj_new_record(ctx, count);
    jj_cells(box.object)[0] = first;
    return box;
}

jj_value jj_undefined(jj_kind holder, jj_value name)
{
    jj_value value = name.kind == JJ_STRING ? name : jj_empty();
    value.kind = JJ_UNDEFINED;
    value.holder = (uint8_t)holder;
    return value;
}

bool jj_truth(jj_value value)
{
    if (value.kind <= JJ_NONE)
        return false;
    if (jj_is_integer(value))
        return value.integer != 0;
    if (value.kind == JJ_FLOAT)
        return value.real != 0;
    return value.kind > JJ_DICT || value.size > 0;
}

size_t jj_length(jj_context *ctx, jj_value value)
{
    if (value.kind == JJ_STRING)
        return jj_count_chars(ctx, value);
    if (value.kind == JJ_UNDEFINED)
        return 0;
    if (!jj_has_items(value) && value.kind != JJ_DICT)
        jj_fail(ctx, "object of type '%s' has no length", jj_type_name(value));
    return value.size;
}

void jj_need_defined(jj_context *ctx, jj_value value)
{
    if (value.kind != JJ_UNDEFINED)
        return;
    if (value.holder == JJ_MISSING && value.size)
        jj_fail(ctx, "'%.*s' is undefined", JJ_QUOTE(value));
    if (value.holder == JJ_MISSING)
        jj_fail(ctx, "the value is undefined");
    if (!value.size)
        jj_fail(ctx, "'%s object' has no such element", type_names[value.holder]);
    jj_fail(ctx, "'%s object' has no attribute '%.*s'", type_names[value.holder], JJ_QUOTE(value));
}

void jj_fail_type(jj_context *ctx, const char *expected, jj_value found)
{
    jj_need_defined(ctx, found);
    jj_fail(ctx, "expected %s, not '%s'", expected, jj_type_name(found));
}

void jj_fail_overflow(jj_context *ctx)
{
    jj_fail(ctx, "integer arithmetic is limited to 64 bits");
}

jj_value jj_need_string(jj_context *ctx, jj_value value)
{
    if (value.kind != JJ_STRING)
        jj_fail_type(ctx, "a string", value);
    return value;
}

int64_t jj_need_integer(jj_context *ctx, jj_value value)
{
    if (value.kind == JJ_BIG)
        jj_fail_overflow(ctx);
    if (!jj_is_integer(value))
        jj_fail_type(ctx, "an integer", value);
    return value.integer;
}

double jj_need_real(jj_context *ctx, jj_value value)
{
    if (!jj_is_number(value))
        jj_fail_type(ctx, "a number", value);
    if (value.kind == JJ_BIG)
        return strtod(jj_c_string(ctx, value), NULL);
    return value.kind == JJ_FLOAT ? value.real : (double)value.integer;
}

jj_value jj_derived(jj_value result, jj_value source)
{
    if (result.origin == MOE_FROM_TEMPLATE)
        result.origin = source.kind == JJ_STRING ? jj_foreign_origin(source) : source.origin;
    return result;
}
