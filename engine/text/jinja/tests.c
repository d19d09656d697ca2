/* The tests that follow `is`. */
#include "engine/text/jinja/builtin.h"

#define KIND(kind) (1 << (kind))

enum {
    INTEGERS = KIND(JJ_INT) | KIND(JJ_BIG),
    NUMBERS = INTEGERS | KIND(JJ_BOOL) | KIND(JJ_FLOAT),
    /* Jinja asks for a length and a subscript operator, which dicts and undefined values have. */
    SEQUENCES = KIND(JJ_STRING) | KIND(JJ_LIST) | KIND(JJ_TUPLE) | KIND(JJ_RANGE) | KIND(JJ_DICT) |
                KIND(JJ_UNDEFINED),
    ITERABLES = SEQUENCES | KIND(JJ_KEYS) | KIND(JJ_VALUES) | KIND(JJ_ITEMS) | KIND(JJ_GENERATOR) |
                KIND(JJ_LOOP),
    CALLABLES = KIND(JJ_MACRO) | KIND(JJ_FUNCTION) | KIND(JJ_LOOP) | KIND(JJ_UNDEFINED),
};

static jj_value has_kind(jj_context *ctx, const jj_call *call)
{
    (void)ctx;
    return jj_bool(KIND(call->self.kind) & call->variant);
}

static jj_value is_boolean(jj_context *ctx, const jj_call *call)
{
    (void)ctx;
    return jj_bool(call->self.kind == JJ_BOOL && call->self.integer == call->variant);
}

static jj_value is_escaped(jj_context *ctx, const jj_call *call)
{
    (void)ctx;
    return jj_bool(call->self.kind == JJ_STRING && call->self.markup);
}

static jj_value relates(jj_context *ctx, const jj_call *call)
{
    return jj_bool(jj_relate(ctx, (jj_relation)call->variant, call->self, call->arg[0]));
}

static jj_value leaves_remainder(jj_context *ctx, const jj_call *call)
{
    const jj_value rest = jj_operate(ctx, JJ_MODULO, call->self, jj_or(call->arg[0], jj_int(2)));
    return jj_bool(jj_equal(ctx, rest, jj_int(call->variant)));
}

static jj_value has_case(jj_context *ctx, const jj_call *call)
{
    return jj_bool(
        jj_string_is_all(ctx, jj_to_string(ctx, call->self), (jj_char_class)call->variant));
}

static jj_value is_same(jj_context *ctx, const jj_call *call)
{
    const jj_value a = call->self;
    const jj_value b = call->arg[0];
    if (a.kind != b.kind || a.kind == JJ_UNDEFINED)
        return jj_bool(false);
    if (a.kind <= JJ_STRING)
        return jj_bool(jj_equal(ctx, a, b));
    return jj_bool(a.object && a.object == b.object && a.items == b.items && a.size == b.size);
}

static jj_value names_builtin(jj_context *ctx, const jj_call *call)
{
    (void)ctx;
    const jj_value name = call->self;
    return jj_bool(name.kind == JJ_STRING &&
                   (call->variant == 'f' ? jj_find_filter(name) : jj_find_builtin(jj_tests, name)));
}

const jj_builtin jj_tests[] = {
    {"boolean", has_kind, "", KIND(JJ_BOOL)},
    {"callable", has_kind, "", CALLABLES},
    {"defined", has_kind, "", ~KIND(JJ_UNDEFINED)},
    {"divisibleby", leaves_remainder, "num", 0},
    {"eq", relates, "other", JJ_EQ},
    {"equalto", relates, "other", JJ_EQ},
    {"escaped", is_escaped, "", 0},
    {"even", leaves_remainder, "", 0},
    {"false", is_boolean, "", false},
    {"filter", names_builtin, "", 'f'},
    {"float", has_kind, "", KIND(JJ_FLOAT)},
    {"ge", relates, "other", JJ_GE},
    {"greaterthan", relates, "other", JJ_GT},
    {"gt", relates, "other", JJ_GT},
    {"in", relates, "seq", JJ_IN},
    {"integer", has_kind, "", INTEGERS},
    {"iterable", has_kind, "", ITERABLES},
    {"le", relates, "other", JJ_LE},
    {"lessthan", relates, "other", JJ_LT},
    {"lower", has_case, "", JJ_LOWERCASE},
    {"lt", relates, "other", JJ_LT},
    {"mapping", has_kind, "", KIND(JJ_DICT)},
    {"ne", relates, "other", JJ_NE},
    {"none", has_kind, "", KIND(JJ_NONE)},
    {"number", has_kind, "", NUMBERS},
    {"odd", leaves_remainder, "", 1},
    {"sameas", is_same, "other", 0},
    {"sequence", has_kind, "", SEQUENCES},
    {"string", has_kind, "", KIND(JJ_STRING)},
    {"test", names_builtin, "", 't'},
    {"true", is_boolean, "", true},
    {"undefined", has_kind, "", KIND(JJ_UNDEFINED)},
    {"upper", has_case, "", JJ_UPPERCASE},
    {"==", relates, "other", JJ_EQ},
    {"!=", relates, "other", JJ_NE},
    {"<", relates, "other", JJ_LT},
    {"<=", relates, "other", JJ_LE},
    {">", relates, "other", JJ_GT},
    {">=", relates, "other", JJ_GE},
    {0},
};
