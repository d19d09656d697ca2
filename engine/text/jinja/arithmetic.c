/* The binary operators, on numbers, strings and lists. */
#include <math.h>

#include "engine/text/jinja/text.h"

static int64_t integer_power(jj_context *ctx, int64_t base, int64_t exponent)
{
    int64_t result = 1;
    for (; exponent; exponent /= 2) {
        if (exponent % 2 && __builtin_mul_overflow(result, base, &result))
            jj_fail_overflow(ctx);
        if (exponent > 1 && __builtin_mul_overflow(base, base, &base))
            jj_fail_overflow(ctx);
    }
    return result;
}

/* Python rounds a quotient down, so a remainder has the divisor's sign. */
static int64_t divide_integers(jj_context *ctx, jj_operator op, int64_t a, int64_t b)
{
    if (b == 0)
        jj_fail(ctx, "division by zero");
    if (b == -1 && op == JJ_MODULO)
        return 0;
    if (b == -1 && a == INT64_MIN)
        jj_fail_overflow(ctx);
    const bool rounded_up = a % b != 0 && (a < 0) != (b < 0);
    return op == JJ_MODULO ? a % b + (rounded_up ? b : 0) : a / b - rounded_up;
}

static int64_t on_integers(jj_context *ctx, jj_operator op, int64_t a, int64_t b)
{
    if (op == JJ_POWER)
        return integer_power(ctx, a, b);
    if (op == JJ_FLOOR_DIVIDE || op == JJ_MODULO)
        return divide_integers(ctx, op, a, b);

    int64_t result = 0;
    const bool overflow = op == JJ_ADD        ? __builtin_add_overflow(a, b, &result)
                          : op == JJ_SUBTRACT ? __builtin_sub_overflow(a, b, &result)
                                              : __builtin_mul_overflow(a, b, &result);
    if (overflow)
        jj_fail_overflow(ctx);
    return result;
}

static double divide_reals(jj_context *ctx, jj_operator op, double a, double b)
{
    if (b == 0)
        jj_fail(ctx, "division by zero");
    if (op == JJ_DIVIDE)
        return a / b;
    const double rest = fmod(a, b);
    const bool rounded_up = rest != 0 && (rest < 0) != (b < 0);
    if (op == JJ_MODULO)
        return rounded_up ? rest + b : copysign(rest, b);
    return copysign(round((a - rest) / b) - rounded_up, a / b);
}

static double on_reals(jj_context *ctx, jj_operator op, double a, double b)
{
    switch (op) {
    case JJ_ADD:
        return a + b;
    case JJ_SUBTRACT:
        return a - b;
    case JJ_MULTIPLY:
        return a * b;
    case JJ_POWER:
        if (isfinite(a) && isfinite(b) && !isfinite(pow(a, b)))
            jj_fail(ctx, "the power is not a finite real number");
        return pow(a, b);
    default:
        return divide_reals(ctx, op, a, b);
    }
}

static jj_value on_numbers(jj_context *ctx, jj_operator op, jj_value a, jj_value b)
{
    if (a.kind == JJ_FLOAT || b.kind == JJ_FLOAT || op == JJ_DIVIDE ||
        (op == JJ_POWER && jj_need_integer(ctx, b) < 0))
        return jj_float(on_reals(ctx, op, jj_need_real(ctx, a), jj_need_real(ctx, b)));
    return jj_int(on_integers(ctx, op, jj_need_integer(ctx, a), jj_need_integer(ctx, b)));
}

static jj_value join_strings(jj_context *ctx, jj_value a, jj_value b, bool markup)
{
    jj_append(ctx, &a, b);
    a.markup = markup;
    return a;
}

static jj_value repeat(jj_context *ctx, jj_value sequence, int64_t times)
{
    if (sequence.kind == JJ_STRING) {
        jj_value text = jj_empty();
        jj_append_repeated(ctx, &text, sequence, times);
        text.markup = sequence.markup;
        return text;
    }
    jj_value list = jj_make(sequence.kind);
    for (int64_t i = 0; i < times && sequence.size; i++)
        jj_extend(ctx, &list, sequence);
    return list;
}

static bool is_sequence(jj_value value)
{
    return value.kind == JJ_STRING || value.kind == JJ_LIST || value.kind == JJ_TUPLE;
}

static jj_value add_sequences(jj_context *ctx, jj_value a, jj_value b)
{
    if (a.kind != JJ_STRING) {
        jj_extend(ctx, &a, b);
        return a;
    }
    /* Even without autoescape, adding to a string marked safe escapes the other one. */
    if (a.markup || b.markup)
        return join_strings(ctx, jj_escape_html(ctx, a), jj_escape_html(ctx, b), true);
    return join_strings(ctx, a, b, false);
}

jj_value jj_operate(jj_context *ctx, jj_operator op, jj_value a, jj_value b)
{
    if (op == JJ_CONCATENATE)
        return join_strings(ctx, jj_to_string(ctx, a), jj_to_string(ctx, b), false);
    if (jj_is_number(a) && jj_is_number(b))
        return jj_derived(jj_derived(on_numbers(ctx, op, a, b), a), b);
    if (op == JJ_ADD && a.kind == b.kind && is_sequence(a))
        return add_sequences(ctx, a, b);
    if (op == JJ_MULTIPLY && is_sequence(a) && jj_is_integer(b))
        return repeat(ctx, a, b.integer);
    if (op == JJ_MULTIPLY && is_sequence(b) && jj_is_integer(a))
        return repeat(ctx, b, a.integer);
    if (op == JJ_MODULO && a.kind == JJ_STRING)
        return jj_format_percent(ctx, a, b);

    static const char *const symbols[] = {"+", "-", "*", "/", "//", "%", "**"};
    jj_need_defined(ctx, a);
    jj_need_defined(ctx, b);
    jj_fail(ctx, "unsupported operand types for %s: '%s' and '%s'", symbols[op], jj_type_name(a),
            jj_type_name(b));
}

jj_value jj_negate(jj_context *ctx, jj_value number)
{
    jj_value result = number;
    if (number.kind == JJ_FLOAT) {
        result.real = -number.real;
    } else if (number.kind == JJ_BIG) {
        const bool negative = number.text[0] == '-';
        jj_value digits = jj_literal(negative ? "" : "-");
        jj_append(ctx, &digits, jj_substring(jj_to_string(ctx, number), negative, number.size));
        jj_parse_integer(ctx, digits, 10, &result);
    } else {
        result = jj_int(on_integers(ctx, JJ_SUBTRACT, 0, jj_need_integer(ctx, number)));
    }
    return jj_derived(result, number);
}
