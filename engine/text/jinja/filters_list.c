/* Filters on sequences. Where Jinja gives a generator so do these, though its items are ready. */
#include "engine/base/numbers.h"
#include "engine/text/jinja/builtin.h"

enum {
    REJECTS = 1,
    BY_ATTRIBUTE = 2,
};

/* An `attribute` argument as the keys to follow: "function.name" has two, none has none. */
static jj_value path_of(jj_context *ctx, jj_value attribute)
{
    jj_value path = jj_make(JJ_LIST);
    if (attribute.kind == JJ_STRING) {
        path = jj_split(ctx, attribute, jj_literal("."), -1, JJ_LEFT_END);
        for (size_t i = 0; i < path.size; i++)
            path.items[i] = jj_path_key(ctx, path.items[i]);
    } else if (jj_given(attribute)) {
        jj_push(ctx, &path, attribute);
    }
    return path;
}

/* The attribute of each item, with `fallback`, if given, for an undefined one. */
static jj_value pluck(jj_context *ctx, jj_value items, jj_value attribute, jj_value fallback)
{
    const jj_value path = path_of(ctx, attribute);
    jj_value plucked = jj_list(ctx, JJ_LIST, items.size);
    for (size_t i = 0; i < items.size; i++) {
        jj_value value = items.items[i];
        jj_spend(ctx, path.size);
        for (size_t step = 0; step < path.size; step++) {
            value = jj_item(ctx, value, path.items[step]);
            if (value.kind == JJ_UNDEFINED && jj_given(fallback))
                value = fallback;
        }
        jj_push(ctx, &plucked, value);
    }
    return plucked;
}

static jj_value column(jj_context *ctx, jj_value items, jj_value attribute)
{
    return pluck(ctx, items, attribute, jj_make(JJ_MISSING));
}

/* Changes `keys`, which must be a list of the caller's own making. */
static jj_value ignoring_case(jj_context *ctx, jj_value keys, jj_value case_sensitive)
{
    for (size_t i = 0; i < keys.size && !jj_truth(case_sensitive); i++)
        if (keys.items[i].kind == JJ_STRING)
            keys.items[i] = jj_change_case(ctx, keys.items[i], JJ_LOWER);
    return keys;
}

static jj_value to_list(jj_context *ctx, const jj_call *call)
{
    return jj_iterate(ctx, call->self);
}

static jj_value first(jj_context *ctx, const jj_call *call)
{
    if (call->self.kind == JJ_STRING)
        return jj_item(ctx, call->self, jj_int(0));
    const jj_value list = jj_iterate(ctx, call->self);
    if (call->self.kind == JJ_GENERATOR && list.size)
        jj_cells(call->self.object)[0] = jj_sublist(list, 1, list.size);
    return jj_item(ctx, list, jj_int(0));
}

static jj_value last(jj_context *ctx, const jj_call *call)
{
    if (call->self.kind == JJ_GENERATOR)
        jj_fail(ctx, "'generator' object is not reversible");
    const bool is_text = call->self.kind == JJ_STRING;
    return jj_item(ctx, is_text ? call->self : jj_iterate(ctx, call->self), jj_int(-1));
}

static jj_value reverse(jj_context *ctx, const jj_call *call)
{
    if (call->self.kind == JJ_STRING)
        return jj_slice(ctx, call->self, jj_make(JJ_NONE), jj_make(JJ_NONE), jj_int(-1));
    const jj_value reversed = jj_reversed(ctx, jj_iterate(ctx, call->self));
    return call->self.kind == JJ_GENERATOR ? reversed : jj_generator(ctx, reversed);
}

static jj_value pairs_of(jj_context *ctx, jj_value mapping)
{
    if (mapping.kind != JJ_DICT)
        jj_fail_type(ctx, "a mapping", mapping);
    return jj_dict_view(ctx, mapping, JJ_ITEMS);
}

static jj_value items(jj_context *ctx, const jj_call *call)
{
    const bool undefined = call->self.kind == JJ_UNDEFINED;
    return jj_generator(ctx, undefined ? jj_make(JJ_LIST) : pairs_of(ctx, call->self));
}

static jj_value join(jj_context *ctx, const jj_call *call)
{
    const jj_value separator = jj_to_string(ctx, call->arg[0]);
    const jj_value pieces = column(ctx, jj_iterate(ctx, call->self), call->arg[1]);
    jj_value out = jj_empty();
    for (size_t i = 0; i < pieces.size; i++) {
        jj_append_repeated(ctx, &out, separator, i > 0);
        jj_append(ctx, &out, jj_to_string(ctx, pieces.items[i]));
    }
    return out;
}

static jj_value sum(jj_context *ctx, const jj_call *call)
{
    const jj_value terms = column(ctx, jj_iterate(ctx, call->self), call->arg[0]);
    jj_value total = jj_or(call->arg[1], jj_int(0));
    if (total.kind == JJ_STRING)
        jj_fail(ctx, "sum() cannot add strings; use join");
    for (size_t i = 0; i < terms.size; i++)
        total = jj_operate(ctx, JJ_ADD, total, terms.items[i]);
    return total;
}

static jj_value extreme(jj_context *ctx, const jj_call *call)
{
    const jj_value list = jj_iterate(ctx, call->self);
    const jj_value keys = ignoring_case(ctx, column(ctx, list, call->arg[1]), call->arg[0]);
    size_t best = 0;
    for (size_t i = 1; i < list.size; i++)
        if (jj_relate(ctx, (jj_relation)call->variant, keys.items[i], keys.items[best]))
            best = i;
    return jj_item(ctx, list, jj_int((int64_t)best));
}

static jj_value unique(jj_context *ctx, const jj_call *call)
{
    const jj_value list = jj_iterate(ctx, call->self);
    const jj_value keys = ignoring_case(ctx, column(ctx, list, call->arg[1]), call->arg[0]);
    jj_value seen = jj_make(JJ_DICT);
    for (size_t i = 0; i < list.size; i++)
        if (!jj_relate(ctx, JJ_IN, keys.items[i], seen))
            jj_dict_set(ctx, &seen, keys.items[i], list.items[i]);
    return jj_generator(ctx, jj_dict_view(ctx, seen, JJ_VALUES));
}

/* The attribute may name several, between commas, so each key is a list. */
static jj_value sort(jj_context *ctx, const jj_call *call)
{
    const jj_value list = jj_iterate(ctx, call->self);
    jj_value attributes = jj_make(JJ_LIST);
    if (call->arg[2].kind == JJ_STRING)
        attributes = jj_split(ctx, call->arg[2], jj_literal(","), -1, JJ_LEFT_END);
    else
        jj_push(ctx, &attributes, call->arg[2]);

    jj_value keys = jj_list(ctx, JJ_LIST, list.size);
    for (size_t i = 0; i < list.size; i++)
        jj_push(ctx, &keys, jj_list(ctx, JJ_LIST, attributes.size));
    for (size_t part = 0; part < attributes.size; part++) {
        const jj_value parts =
            ignoring_case(ctx, column(ctx, list, attributes.items[part]), call->arg[1]);
        for (size_t i = 0; i < list.size; i++)
            jj_push(ctx, &keys.items[i], parts.items[i]);
    }
    return jj_sorted(ctx, list, keys, jj_truth(call->arg[0]));
}

static jj_value sort_dict(jj_context *ctx, const jj_call *call)
{
    const jj_value by = jj_need_string(ctx, jj_or(call->arg[1], jj_literal("key")));
    if (!jj_string_is(by, "key") && !jj_string_is(by, "value"))
        jj_fail(ctx, "dictsort() sorts by 'key' or by 'value'");
    const jj_value pairs = pairs_of(ctx, call->self);
    const jj_value keys = column(ctx, pairs, jj_int(jj_string_is(by, "value")));
    return jj_sorted(ctx, pairs, ignoring_case(ctx, keys, call->arg[0]), jj_truth(call->arg[2]));
}

static jj_value group_by(jj_context *ctx, const jj_call *call)
{
    jj_value list = jj_iterate(ctx, call->self);
    jj_value keys = ignoring_case(ctx, pluck(ctx, list, call->arg[0], call->arg[1]), call->arg[2]);
    list = jj_sorted(ctx, list, keys, false);
    keys = jj_sorted(ctx, keys, keys, false);
    const jj_value names = pluck(ctx, list, call->arg[0], call->arg[1]);

    jj_value groups = jj_make(JJ_LIST);
    for (size_t start = 0, end = 1; start < list.size; start = end++) {
        while (end < list.size && jj_equal(ctx, keys.items[start], keys.items[end]))
            end++;
        jj_value group = jj_pair(ctx, names.items[start], jj_sublist(list, start, end));
        group.group = true;
        jj_push(ctx, &groups, group);
    }
    return groups;
}

static size_t need_positive(jj_context *ctx, jj_value count)
{
    if (jj_need_integer(ctx, count) <= 0)
        jj_fail(ctx, "the count must be positive");
    return (size_t)count.integer;
}

static jj_value batch(jj_context *ctx, const jj_call *call)
{
    const size_t width = need_positive(ctx, call->arg[0]);
    jj_value rows = jj_make(JJ_LIST);
    for (jj_value rest = jj_iterate(ctx, call->self); rest.size;) {
        jj_value row = jj_sublist(rest, 0, moe_least_size(width, rest.size));
        rest = jj_sublist(rest, row.size, rest.size);
        while (row.size < width && jj_given(call->arg[1]))
            jj_push(ctx, &row, call->arg[1]);
        jj_push(ctx, &rows, row);
    }
    return jj_generator(ctx, rows);
}

static jj_value slice_evenly(jj_context *ctx, const jj_call *call)
{
    const size_t count = need_positive(ctx, call->arg[0]);
    const jj_value list = jj_iterate(ctx, call->self);
    jj_value slices = jj_list(ctx, JJ_LIST, count);
    for (size_t i = 0, start = 0; i < count; i++) {
        const bool longer = i < list.size % count;
        jj_value slice = jj_sublist(list, start, start + list.size / count + longer);
        start += slice.size;
        if (!longer && jj_given(call->arg[1]))
            jj_push(ctx, &slice, call->arg[1]);
        jj_push(ctx, &slices, slice);
    }
    return jj_generator(ctx, slices);
}

static jj_value take_argument(jj_context *ctx, jj_arguments *arguments, const char *what)
{
    const jj_value all = arguments->positional;
    if (!all.size)
        jj_fail(ctx, "the name of the %s is missing", what);
    arguments->positional = jj_sublist(all, 1, all.size);
    return all.items[0];
}

/* Applies to each item the filter or the test that the first argument names. */
static jj_value apply_named(jj_context *ctx, jj_value list, jj_arguments arguments, bool is_test)
{
    const char *what = is_test ? "test" : "filter";
    const jj_value name = jj_need_string(ctx, take_argument(ctx, &arguments, what));
    const jj_builtin *builtin = is_test ? jj_find_builtin(jj_tests, name) : jj_find_filter(name);
    if (!builtin)
        jj_fail_unknown(ctx, what, name);
    jj_value results = jj_list(ctx, JJ_LIST, list.size);
    for (size_t i = 0; i < list.size; i++)
        jj_push(ctx, &results, jj_invoke(ctx, builtin, list.items[i], &arguments));
    return results;
}

/* These filters take any false value, none included, for an empty sequence. */
static jj_value items_or_nothing(jj_context *ctx, jj_value value)
{
    return jj_truth(value) ? jj_iterate(ctx, value) : jj_make(JJ_LIST);
}

static jj_value map(jj_context *ctx, const jj_call *call)
{
    const jj_value list = items_or_nothing(ctx, call->self);
    const jj_value keywords = call->given.keywords;
    const jj_value attribute = jj_dict_get(ctx, keywords, jj_literal("attribute"));
    if (!list.size)
        return jj_generator(ctx, list);
    if (call->given.positional.size || attribute.kind == JJ_MISSING)
        return jj_generator(ctx, apply_named(ctx, list, call->given, false));
    const jj_value fallback = jj_dict_get(ctx, keywords, jj_literal("default"));
    return jj_generator(ctx, pluck(ctx, list, attribute, fallback));
}

static jj_value select_items(jj_context *ctx, const jj_call *call)
{
    const jj_value list = items_or_nothing(ctx, call->self);
    jj_arguments arguments = call->given;
    jj_value verdicts = list;
    if (list.size && call->variant & BY_ATTRIBUTE)
        verdicts = column(ctx, list, take_argument(ctx, &arguments, "attribute"));
    if (list.size && arguments.positional.size)
        verdicts = apply_named(ctx, verdicts, arguments, true);

    jj_value kept = jj_make(JJ_LIST);
    jj_spend(ctx, list.size);
    for (size_t i = 0; i < list.size; i++)
        if (jj_truth(verdicts.items[i]) == !(call->variant & REJECTS))
            jj_push(ctx, &kept, list.items[i]);
    return jj_generator(ctx, kept);
}

const jj_builtin jj_list_filters[] = {
    {"batch", batch, "linecount fill_with?", 0},
    {"dictsort", sort_dict, "case_sensitive? by? reverse?", 0},
    {"first", first, "", 0},
    {"groupby", group_by, "attribute default? case_sensitive?", 0},
    {"items", items, "", 0},
    {"join", join, "d? attribute?", 0},
    {"last", last, "", 0},
    {"list", to_list, "", 0},
    {"map", map, "*", 0},
    {"max", extreme, "case_sensitive? attribute?", JJ_GT},
    {"min", extreme, "case_sensitive? attribute?", JJ_LT},
    {"reject", select_items, "*", REJECTS},
    {"rejectattr", select_items, "*", REJECTS | BY_ATTRIBUTE},
    {"reverse", reverse, "", 0},
    {"select", select_items, "*", 0},
    {"selectattr", select_items, "*", BY_ATTRIBUTE},
    {"slice", slice_evenly, "slices fill_with?", 0},
    {"sort", sort, "reverse? case_sensitive? attribute?", 0},
    {"sum", sum, "attribute? start?", 0},
    {"unique", unique, "case_sensitive? attribute?", 0},
    {0},
};
