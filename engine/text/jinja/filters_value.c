/* Filters on numbers, and on values of any kind. */
#include <math.h>
#include <stdlib.h>

#include "engine/text/jinja/builtin.h"

enum {
    MAX_DECIMALS = 330 /* no double has a significant digit further from the point */
};

static jj_value default_to(jj_context *ctx, const jj_call *call)
{
    (void)ctx;
    const bool lacking =
        call->self.kind == JJ_UNDEFINED || (jj_truth(call->arg[1]) && !jj_truth(call->self));
    return lacking ? jj_or(call->arg[0], jj_empty()) : call->self;
}

static jj_value length(jj_context *ctx, const jj_call *call)
{
    if (call->self.kind == JJ_LOOP)
        return jj_loop_attribute(ctx, call->self, jj_literal("length"));
    return jj_int((int64_t)jj_length(ctx, call->self));
}

static jj_value attribute(jj_context *ctx, const jj_call *call)
{
    const jj_value name = jj_need_string(ctx, call->arg[0]);
    return jj_or(jj_own_attribute(ctx, call->self, name), jj_undefined(call->self.kind, name));
}

static jj_value absolute(jj_context *ctx, const jj_call *call)
{
    if (signbit(jj_need_real(ctx, call->self)))
        return jj_negate(ctx, call->self);
    return call->self.kind == JJ_BOOL ? jj_int(call->self.integer) : call->self;
}

static bool read_real(jj_context *ctx, jj_value value, double *real)
{
    jj_need_defined(ctx, value);
    if (jj_is_number(value))
        *real = jj_need_real(ctx, value);
    return jj_is_number(value) || (value.kind == JJ_STRING && jj_parse_real(ctx, value, real));
}

static jj_value to_float(jj_context *ctx, const jj_call *call)
{
    double real = 0;
    if (!read_real(ctx, call->self, &real))
        return jj_or(call->arg[0], jj_float(0));
    return jj_derived(jj_float(real), call->self);
}

/* Prints `real` with so many decimals, which rounds its exact value, halves to even. */
static jj_value fixed_notation(jj_context *ctx, double real, int64_t decimals)
{
    const jj_spec spec = {.fill = jj_empty(), .type = 'f', .precision = decimals};
    return jj_format_value(ctx, jj_float(real), spec);
}

static jj_value whole_number(jj_context *ctx, double real)
{
    jj_value integer = jj_int(0);
    if (!jj_parse_integer(ctx, fixed_notation(ctx, real, 0), 10, &integer))
        jj_fail(ctx, "cannot convert infinity or NaN to an integer");
    return integer;
}

static jj_value to_int(jj_context *ctx, const jj_call *call)
{
    jj_value value = call->self;
    if (value.kind == JJ_BIG)
        return value;
    if (jj_is_integer(value))
        return jj_derived(jj_int(value.integer), value);
    if (value.kind == JJ_STRING &&
        jj_parse_integer(ctx, call->self, jj_integer_or(ctx, call->arg[1], 10), &value))
        return value;
    double real = 0;
    if (!read_real(ctx, value, &real) || isnan(real) || (isinf(real) && value.kind == JJ_STRING))
        return jj_or(call->arg[0], jj_int(0));
    return jj_derived(whole_number(ctx, trunc(real)), value);
}

static jj_value round_to_even(jj_context *ctx, jj_value number, int64_t decimals)
{
    const double real = jj_need_real(ctx, number);
    if (decimals >= 0 && number.kind != JJ_FLOAT)
        return number.kind == JJ_BOOL ? jj_int(number.integer) : number;
    if (decimals >= 0)
        return jj_float(strtod(jj_c_string(ctx, fixed_notation(ctx, real, decimals)), NULL));
    const long double unit = powl(10, (long double)-decimals);
    const double rounded = (double)(nearbyintl(real / unit) * unit);
    return number.kind == JJ_FLOAT ? jj_float(rounded) : whole_number(ctx, rounded);
}

static jj_value round_number(jj_context *ctx, const jj_call *call)
{
    int64_t decimals = jj_integer_or(ctx, call->arg[0], 0);
    decimals = decimals > MAX_DECIMALS    ? MAX_DECIMALS
               : decimals < -MAX_DECIMALS ? -MAX_DECIMALS
                                          : decimals;
    const jj_value method = jj_need_string(ctx, jj_or(call->arg[1], jj_literal("common")));
    if (jj_string_is(method, "common"))
        return jj_derived(round_to_even(ctx, call->self, decimals), call->self);
    if (!jj_string_is(method, "ceil") && !jj_string_is(method, "floor"))
        jj_fail(ctx, "round(): the method must be common, ceil or floor");

    const double scale = pow(10, (double)decimals);
    const double scaled = jj_need_real(ctx, call->self) * scale;
    const double whole = jj_string_is(method, "ceil") ? ceil(scaled) : floor(scaled);
    return jj_derived(jj_float((whole + 0.0) / scale), call->self);
}

/* Hugging Face replaces Jinja's filter with one that passes these arguments to json.dumps(). */
static jj_value to_json(jj_context *ctx, const jj_call *call)
{
    const bool indented = jj_given(call->arg[1]);
    jj_json_style style = {
        .indent = indented ? jj_indentation(ctx, call->arg[1]) : jj_make(JJ_MISSING),
        .item_separator = jj_literal(indented ? "," : ", "),
        .key_separator = jj_literal(": "),
        .ascii_only = jj_truth(call->arg[0]),
        .sort_keys = jj_truth(call->arg[3]),
    };
    if (jj_given(call->arg[2])) {
        const jj_value separators = jj_iterate(ctx, call->arg[2]);
        if (separators.size != 2)
            jj_fail(ctx, "tojson(): separators must be a pair");
        style.item_separator = jj_need_string(ctx, separators.items[0]);
        style.key_separator = jj_need_string(ctx, separators.items[1]);
    }
    return jj_to_json(ctx, call->self, &style);
}

const jj_builtin jj_value_filters[] = {
    {"abs", absolute, "", 0},
    {"attr", attribute, "name", 0},
    {"count", length, "", 0},
    {"d", default_to, "default_value? boolean?", 0},
    {"default", default_to, "default_value? boolean?", 0},
    {"float", to_float, "default?", 0},
    {"int", to_int, "default? base?", 0},
    {"length", length, "", 0},
    {"round", round_number, "precision? method?", 0},
    {"tojson", to_json, "ensure_ascii? indent? separators? sort_keys?", 0},
    {0},
};
