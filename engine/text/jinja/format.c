/* One value under one format specification: what `%` and str.format() share. */
#include <ctype.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

#include "engine/text/jinja/text.h"

enum {
    MAX_PRECISION = 1000,
    MAX_DIGITS = MAX_PRECISION + 320, /* a double has up to 309 digits before the point */
};

char jj_take_char(jj_value *rest, const char *choices)
{
    if (!rest->size || !rest->text[0] || !strchr(choices, rest->text[0]))
        return 0;
    const char taken = rest->text[0];
    *rest = jj_substring(*rest, 1, rest->size);
    return taken;
}

int64_t jj_take_count(jj_context *ctx, jj_value *rest)
{
    int64_t count = -1;
    for (char digit; (digit = jj_take_char(rest, "0123456789"));) {
        count = (count < 0 ? 0 : count * 10) + digit - '0';
        if (count > JJ_MAX_STRING)
            jj_fail(ctx, "a number in the format is too large");
    }
    return count;
}

static int64_t shortfall(jj_context *ctx, jj_value string, int64_t width)
{
    const int64_t length = (int64_t)jj_count_chars(ctx, string);
    return width > length ? width - length : 0;
}

static jj_value surround(jj_context *ctx, jj_value string, jj_value fill, int64_t left,
                         int64_t right)
{
    jj_value out = jj_empty();
    jj_append_repeated(ctx, &out, fill, left);
    jj_append(ctx, &out, string);
    jj_append_repeated(ctx, &out, fill, right);
    return out;
}

jj_value jj_pad(jj_context *ctx, jj_value string, int64_t width, jj_value fill, char align)
{
    const int64_t gap = shortfall(ctx, string, width);
    const int64_t left = align == '<' ? 0 : align == '^' ? gap / 2 : gap;
    return surround(ctx, string, fill, left, gap - left);
}

/* Unlike the alignment '^', str.center() puts an odd gap's extra fill left in an odd width. */
jj_value jj_center(jj_context *ctx, jj_value string, int64_t width, jj_value fill)
{
    const int64_t gap = shortfall(ctx, string, width);
    const int64_t left = gap / 2 + (gap & width & 1);
    return surround(ctx, string, fill, left, gap - left);
}

jj_value jj_indentation(jj_context *ctx, jj_value width)
{
    if (width.kind == JJ_STRING)
        return width;
    static const char spaces[] = "                ";
    const int64_t count = jj_need_integer(ctx, width);
    if (count >= 0 && (size_t)count < sizeof(spaces))
        return jj_borrow(spaces, (size_t)count, MOE_FROM_TEMPLATE);
    return jj_operate(ctx, JJ_MULTIPLY, jj_literal(" "), width);
}

static bool has_type(jj_spec spec, const char *types)
{
    return spec.type && strchr(types, spec.type);
}

static jj_value integer_digits(jj_context *ctx, jj_value number, jj_spec spec)
{
    if (number.kind == JJ_BIG && !has_type(spec, "boxX"))
        return jj_substring(jj_to_string(ctx, number), number.text[0] == '-', number.size);

    const int64_t integer = jj_need_integer(ctx, number);
    const unsigned base = spec.type == 'b'       ? 2
                          : spec.type == 'o'     ? 8
                          : has_type(spec, "xX") ? 16
                                                 : 10;
    const char *alphabet = spec.type == 'X' ? "0123456789ABCDEF" : "0123456789abcdef";
    uint64_t magnitude = integer < 0 ? -(uint64_t)integer : (uint64_t)integer;
    char digits[64];
    size_t at = sizeof(digits);
    do
        digits[--at] = alphabet[magnitude % base];
    while (magnitude /= base);
    const jj_value text = jj_copy(ctx, digits + at, sizeof(digits) - at, number.origin);
    return jj_pad(ctx, text, spec.precision, jj_literal("0"), '>');
}

/* A precision with no type is 'g', except that fixed notation keeps a digit after the point. */
static void print_untyped(char *digits, int precision, double magnitude)
{
    precision += !precision;
    snprintf(digits, MAX_DIGITS, "%.*g", precision, magnitude);
    const size_t size = strlen(digits);
    if (strspn(digits, "0123456789") < size)
        return;
    if (size < (size_t)precision) {
        memcpy(digits + size, ".0", 3);
        return;
    }
    int kept = (int)size - 1;
    while (kept > 0 && digits[kept] == '0')
        kept--;
    snprintf(digits, MAX_DIGITS, "%.*e", kept, magnitude);
}

static jj_value real_digits(jj_context *ctx, jj_value number, jj_spec spec)
{
    const double magnitude = fabs(jj_need_real(ctx, number)) * (spec.type == '%' ? 100 : 1);
    if (!spec.type && spec.precision < 0)
        return jj_to_string(ctx, jj_derived(jj_float(magnitude), number));
    if (spec.precision > MAX_PRECISION)
        jj_fail(ctx, "the precision is over the limit of %d", MAX_PRECISION);

    char digits[MAX_DIGITS];
    const int precision = spec.precision < 0 ? 6 : (int)spec.precision;
    const char *suffix = spec.type == '%' ? "%" : "";
    if (spec.type) {
        char format[16];
        snprintf(format, sizeof(format), "%%%s.*%c%%s", spec.alternate ? "#" : "",
                 spec.type == '%' ? 'f' : spec.type);
        snprintf(digits, sizeof(digits), format, precision, magnitude, suffix);
    } else {
        print_untyped(digits, precision, magnitude);
    }
    jj_spend(ctx, 32 + strlen(digits));
    return jj_copy(ctx, digits, strlen(digits), number.origin);
}

static jj_value group_digits(jj_context *ctx, jj_value digits, jj_spec spec, int origin)
{
    const bool decimal = !has_type(spec, "boxX");
    size_t whole = 0;
    while (whole < digits.size && (!decimal || isdigit((unsigned char)digits.text[whole])))
        whole++;

    jj_value out = jj_empty();
    for (size_t i = 0; i < whole; i++) {
        if (i && (whole - i) % (decimal ? 3 : 4) == 0)
            jj_append_bytes(ctx, &out, &spec.grouping, 1, origin);
        jj_append(ctx, &out, jj_substring(digits, i, i + 1));
    }
    jj_append(ctx, &out, jj_substring(digits, whole, digits.size));
    return out;
}

static jj_value sign_and_base(jj_context *ctx, jj_value number, jj_spec spec)
{
    const double real = jj_need_real(ctx, number);
    char prefix[4] = {0};
    size_t size = 0;
    if (signbit(real) && !isnan(real))
        prefix[size++] = '-';
    else if (spec.sign == '+' || spec.sign == ' ')
        prefix[size++] = spec.sign;
    if (spec.alternate && has_type(spec, "boxX")) {
        prefix[size++] = '0';
        prefix[size++] = spec.type;
    }
    return jj_copy(ctx, prefix, size, number.origin);
}

static jj_value format_number(jj_context *ctx, jj_value number, jj_spec spec)
{
    const bool as_real = spec.type ? has_type(spec, "eEfFgG%") : number.kind == JJ_FLOAT;
    if (spec.type && !as_real && !has_type(spec, "bdoxX"))
        jj_fail(ctx, "unknown format code '%c' for a number", spec.type);

    jj_value digits = as_real ? real_digits(ctx, number, spec) : integer_digits(ctx, number, spec);
    if (spec.grouping)
        digits = group_digits(ctx, digits, spec, number.origin);
    jj_value out = sign_and_base(ctx, number, spec);
    if (spec.align == '=')
        digits = jj_pad(ctx, digits, spec.width - (int64_t)out.size, spec.fill, '>');
    jj_append(ctx, &out, digits);
    return jj_pad(ctx, out, spec.width, spec.fill, spec.align);
}

static jj_value character(jj_context *ctx, jj_value value)
{
    if (value.kind == JJ_STRING && jj_count_chars(ctx, value) == 1)
        return value;
    const int64_t code = jj_need_integer(ctx, value);
    if (code < 0 || code > 0x10FFFF)
        jj_fail(ctx, "no character has that number");
    char bytes[4];
    return jj_copy(ctx, bytes, jj_encode_char((int32_t)code, bytes), value.origin);
}

jj_value jj_format_value(jj_context *ctx, jj_value value, jj_spec spec)
{
    if (spec.type == 'c')
        return jj_pad(ctx, character(ctx, value), spec.width, spec.fill, spec.align);
    if (value.kind != JJ_STRING || (spec.type && spec.type != 's'))
        return format_number(ctx, value, spec);
    if (spec.precision >= 0)
        value = jj_substring(value, 0, jj_char_offset(ctx, value, spec.precision));
    return jj_pad(ctx, value, spec.width, spec.fill, spec.align ? spec.align : '<');
}
