/* JSON text, byte for byte as Python's json.dumps(ensure_ascii=False) writes it. */
#include "engine/base/json.h"

#include <float.h>
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "engine/base/utf8.h"

static void write_escape(moe_buf *out, uint8_t c)
{
    static const char letters[] = {['"'] = '"',  ['\\'] = '\\', ['\b'] = 'b', ['\f'] = 'f',
                                   ['\n'] = 'n', ['\r'] = 'r',  ['\t'] = 't'};
    if (letters[c])
        moe_buf_add(out, (char[]){'\\', letters[c]}, 2);
    else
        moe_buf_add(out, (char[]){'\\', 'u', '0', '0', "01"[c >> 4], "0123456789abcdef"[c & 15]},
                    6);
}

static bool needs_escape(uint8_t c)
{
    return c < ' ' || c == '"' || c == '\\';
}

void moe_json_write_byte(moe_buf *out, char c)
{
    if (needs_escape((uint8_t)c))
        write_escape(out, (uint8_t)c);
    else
        moe_buf_putc(out, c);
}

void moe_json_write_string(moe_buf *out, const char *text, size_t size)
{
    moe_buf_putc(out, '"');
    size_t start = 0;
    for (size_t i = 0; i < size; i++) {
        const uint8_t c = (uint8_t)text[i];
        if (!needs_escape(c))
            continue;
        moe_utf8_repair(out, text + start, i - start);
        write_escape(out, c);
        start = i + 1;
    }
    if (start < size)
        moe_utf8_repair(out, text + start, size - start);
    moe_buf_putc(out, '"');
}

/* digits * 10^exponent */
typedef struct decimal {
    uint64_t digits;
    int exponent;
} decimal;

static decimal round_to_digits(double value, int count)
{
    char text[40];
    snprintf(text, sizeof(text), "%.*e", count - 1, value);

    decimal d = {0};
    const char *c = text;
    for (; *c != 'e'; c++) {
        if (*c >= '0' && *c <= '9')
            d.digits = d.digits * 10 + (uint64_t)(*c - '0');
    }
    d.exponent = (int)strtol(c + 1, NULL, 10) - (count - 1);
    return d;
}

static double read_back(decimal d)
{
    char text[40];
    snprintf(text, sizeof(text), "%" PRIu64 "e%d", d.digits, d.exponent);
    return strtod(text, NULL);
}

static decimal shortest(double value)
{
    decimal d = {0};
    /* In a normal double, any shorter form shows as trailing zeros among DBL_DIG digits. */
    for (int count = value < DBL_MIN ? 1 : DBL_DIG; count <= DBL_DECIMAL_DIG; count++) {
        d = round_to_digits(value, count);
        const double read = read_back(d);
        if (read == value)
            break;
        /* Above a power of two the gap is twice as wide, so the farther neighbour may do. */
        d.digits++;
        if (read < value && read_back(d) == value)
            break;
    }
    for (; d.digits && d.digits % 10 == 0; d.digits /= 10)
        d.exponent++;
    return d;
}

void moe_json_write_real(moe_buf *out, double value)
{
    if (signbit(value) && !isnan(value))
        moe_buf_putc(out, '-');
    if (!isfinite(value)) {
        moe_buf_puts(out, isnan(value) ? "nan" : "inf");
        return;
    }
    static const char zeros[] = "0000000000000000";
    const decimal d = shortest(fabs(value));
    char digits[24];
    const int count = snprintf(digits, sizeof(digits), "%" PRIu64, d.digits);
    const int whole = count + d.exponent; /* digits before the point */

    if (whole > 16 || whole < -3)
        moe_buf_printf(out, "%c%s%se%+03d", digits[0], count > 1 ? "." : "", digits + 1, whole - 1);
    else if (whole <= 0)
        moe_buf_printf(out, "0.%.*s%s", -whole, zeros, digits);
    else if (whole >= count)
        moe_buf_printf(out, "%s%.*s.0", digits, whole - count, zeros);
    else
        moe_buf_printf(out, "%.*s.%s", whole, digits, digits + whole);
}

static void write_array(moe_buf *out, const json_t *array)
{
    moe_buf_putc(out, '[');
    for (size_t i = 0; i < json_array_size(array); i++) {
        moe_buf_puts(out, i ? ", " : "");
        moe_json_write(out, json_array_get(array, i));
    }
    moe_buf_putc(out, ']');
}

static void write_object(moe_buf *out, json_t *object)
{
    const char *separator = "";
    moe_buf_putc(out, '{');
    for (void *at = json_object_iter(object); at; at = json_object_iter_next(object, at)) {
        moe_buf_puts(out, separator);
        moe_json_write_string(out, json_object_iter_key(at), json_object_iter_key_len(at));
        moe_buf_puts(out, ": ");
        moe_json_write(out, json_object_iter_value(at));
        separator = ", ";
    }
    moe_buf_putc(out, '}');
}

/* The parser has limited the depth. */
void moe_json_write(moe_buf *out, const json_t *value)
{
    moe_str digits;
    if (moe_json_big_integer(value, &digits))
        moe_buf_add(out, digits.data, digits.size);
    else if (json_is_string(value))
        moe_json_write_string(out, json_string_value(value), json_string_length(value));
    else if (json_is_integer(value))
        moe_buf_printf(out, "%" JSON_INTEGER_FORMAT, json_integer_value(value));
    else if (json_is_real(value))
        moe_json_write_real(out, json_real_value(value));
    else if (json_is_array(value))
        write_array(out, value);
    else if (json_is_object(value))
        write_object(out, (json_t *)value);
    else
        moe_buf_puts(out, json_is_true(value) ? "true" : json_is_false(value) ? "false" : "null");
}
