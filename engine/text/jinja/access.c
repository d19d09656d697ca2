/* Attributes, subscripts and slices, under the rules of Jinja's immutable sandbox. */
#include "engine/base/numbers.h"
#include "engine/text/jinja/builtin.h"

static const jj_builtin *methods_of(jj_value value)
{
    switch (value.kind) {
    case JJ_STRING:
        return jj_string_methods;
    case JJ_LIST:
    case JJ_TUPLE:
    case JJ_RANGE:
        return jj_list_methods;
    case JJ_DICT:
        return jj_dict_methods;
    case JJ_CYCLER:
        return jj_cycler_methods;
    default:
        return NULL;
    }
}

static jj_value data_attribute(jj_context *ctx, jj_value value, jj_value name)
{
    if (value.kind == JJ_NAMESPACE)
        return jj_dict_get(ctx, jj_cells(value.object)[0], name);
    if (value.kind == JJ_LOOP)
        return jj_loop_attribute(ctx, value, name);
    if (value.kind == JJ_CYCLER && jj_string_is(name, "current"))
        return jj_cells(value.object)[0].items[jj_cells(value.object)[1].integer];
    if (value.group && (jj_string_is(name, "grouper") || jj_string_is(name, "list")))
        return value.items[name.text[0] == 'l'];
    return jj_make(JJ_MISSING);
}

jj_value jj_own_attribute(jj_context *ctx, jj_value value, jj_value name)
{
    jj_need_defined(ctx, value);
    const jj_builtin *methods = methods_of(value);
    const jj_builtin *method = methods ? jj_find_builtin(methods, name) : NULL;
    if (!method)
        return data_attribute(ctx, value, name);
    return method->run ? jj_function(ctx, method, value) : jj_undefined(value.kind, name);
}

jj_value jj_attribute(jj_context *ctx, jj_value value, jj_value name)
{
    jj_value found = jj_own_attribute(ctx, value, name);
    if (found.kind == JJ_MISSING && value.kind == JJ_DICT)
        found = jj_dict_get(ctx, value, name);
    return found.kind == JJ_MISSING ? jj_undefined(value.kind, name) : found;
}

static jj_value element(jj_context *ctx, jj_value sequence, int64_t index)
{
    if (sequence.kind != JJ_STRING) {
        const int64_t at = index < 0 ? index + (int64_t)sequence.size : index;
        return at >= 0 && (size_t)at < sequence.size ? sequence.items[at] : jj_make(JJ_MISSING);
    }
    const size_t start = jj_char_offset(ctx, sequence, index);
    const size_t end = index == -1          ? sequence.size
                       : index == INT64_MAX ? start
                                            : jj_char_offset(ctx, sequence, index + 1);
    return start < end ? jj_substring(sequence, start, end) : jj_make(JJ_MISSING);
}

jj_value jj_item(jj_context *ctx, jj_value value, jj_value key)
{
    jj_need_defined(ctx, value);
    jj_value found = jj_make(JJ_MISSING);
    if (value.kind == JJ_DICT && key.kind != JJ_LIST && key.kind != JJ_DICT)
        found = jj_dict_get(ctx, value, key);
    else if (jj_is_indexable(value) && jj_is_integer(key))
        found = element(ctx, value, key.integer);
    if (found.kind == JJ_MISSING && key.kind == JJ_STRING)
        found = jj_own_attribute(ctx, value, key);
    return found.kind == JJ_MISSING ? jj_undefined(value.kind, key) : found;
}

/* Going backwards, a slice's ends lie between -1 and the last index. */
static int64_t slice_end(jj_context *ctx, jj_value given, size_t length, bool backwards, bool high)
{
    const int64_t lowest = -(int64_t)backwards;
    const int64_t highest = (int64_t)length + lowest;
    if (!jj_given(given))
        return high ? highest : lowest;
    int64_t index = jj_need_integer(ctx, given);
    index += index < 0 ? (int64_t)length : 0;
    return index < lowest ? lowest : index > highest ? highest : index;
}

static jj_value slice_list(jj_context *ctx, jj_value list, jj_value start, jj_value stop,
                           int64_t step)
{
    const bool backwards = step < 0;
    const int64_t first = slice_end(ctx, start, list.size, backwards, backwards);
    const int64_t end = slice_end(ctx, stop, list.size, backwards, !backwards);
    if (list.kind == JJ_RANGE)
        list.kind = JJ_LIST;
    if (step == 1)
        return jj_sublist(list, (size_t)first, (size_t)(end > first ? end : first));

    step = step > INT32_MAX ? INT32_MAX : step < -INT32_MAX ? -INT32_MAX : step;
    jj_value picked = jj_derived(jj_make(list.kind), list);
    for (int64_t i = first; backwards ? i > end : i < end; i += step)
        jj_push(ctx, &picked, list.items[i]);
    return picked;
}

jj_value jj_slice(jj_context *ctx, jj_value value, jj_value start, jj_value stop, jj_value step)
{
    if (!jj_is_indexable(value))
        jj_fail_type(ctx, "a string or a list to slice", value);
    const int64_t stride = jj_integer_or(ctx, step, 1);
    if (stride == 0)
        jj_fail(ctx, "slice step cannot be zero");
    if (value.kind != JJ_STRING)
        return slice_list(ctx, value, start, stop, stride);

    if (stride == 1) {
        const size_t first = jj_char_offset(ctx, value, jj_integer_or(ctx, start, 0));
        const size_t end = jj_char_offset(ctx, value, jj_integer_or(ctx, stop, INT64_MAX));
        return jj_substring(value, first, moe_most_size(first, end));
    }
    const jj_value picked = slice_list(ctx, jj_iterate(ctx, value), start, stop, stride);
    jj_value text = jj_empty();
    for (size_t i = 0; i < picked.size; i++)
        jj_append(ctx, &text, picked.items[i]);
    text.markup = value.markup;
    return text;
}

jj_value jj_path_key(jj_context *ctx, jj_value part)
{
    jj_value key = part;
    if (jj_string_is_all(ctx, part, JJ_DECIMAL))
        jj_parse_integer(ctx, part, 10, &key);
    return key;
}
