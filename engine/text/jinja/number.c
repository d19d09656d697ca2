/* The conversions of Python's int() and float(). */
#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "engine/text/jinja/text.h"

int64_t jj_truncate_real(jj_context *ctx, double real)
{
    if (!(real >= -0x1p63 && real < 0x1p63))
        jj_fail_overflow(ctx);
    return (int64_t)real;
}

/* A copy without outer white space and inner underscores, or NULL if it cannot be a number. */
static char *bare_number(jj_context *ctx, jj_value text, int (*is_digit)(int))
{
    text = jj_strip(ctx, text, jj_make(JJ_NONE), JJ_BOTH_ENDS);
    char *copy = jj_allocate(ctx, text.size + 1);
    size_t size = 0;
    jj_spend(ctx, text.size / 4);
    for (size_t i = 0; i < text.size; i++) {
        const unsigned char c = (unsigned char)text.text[i];
        if (c == '_' && i > 0 && i + 1 < text.size && is_digit((unsigned char)text.text[i - 1]) &&
            is_digit((unsigned char)text.text[i + 1]))
            continue;
        if (!isalnum(c) && c != '+' && c != '-' && c != '.')
            return NULL;
        copy[size++] = (char)tolower(c);
    }
    return size ? copy : NULL;
}

/* Steps over 0b, 0o or 0x if `base` allows it, and returns the base that then applies. */
static int64_t skip_base_prefix(char **digits, int64_t base)
{
    const char *at = *digits;
    const int named = at[0] != '0'   ? 0
                      : at[1] == 'b' ? 2
                      : at[1] == 'o' ? 8
                      : at[1] == 'x' ? 16
                                     : 0;
    if (named && (base == 0 || base == named)) {
        *digits += 2;
        return named;
    }
    return base ? base : 10;
}

static jj_value big_integer(jj_context *ctx, char *digits, bool negative)
{
    digits += strspn(digits, "0");
    if (negative)
        *--digits = '-';
    jj_value big = jj_copy(ctx, digits, strlen(digits), MOE_FROM_TEMPLATE);
    big.kind = JJ_BIG;
    return big;
}

bool jj_parse_integer(jj_context *ctx, jj_value text, int64_t base, jj_value *result)
{
    char *digits = bare_number(ctx, text, isalnum);
    if (!digits)
        return false;
    const bool negative = *digits == '-';
    digits += negative || *digits == '+';
    base = skip_base_prefix(&digits, base);
    if (!*digits || base < 2 || base > 36)
        return false;

    int64_t sum = 0;
    bool overflow = false;
    for (const char *at = digits; *at; at++) {
        const int digit = *at >= 'a' ? *at - 'a' + 10 : *at - '0';
        if (digit < 0 || digit >= base)
            return false;
        overflow |= __builtin_mul_overflow(sum, base, &sum);
        overflow |= __builtin_add_overflow(sum, negative ? -digit : digit, &sum);
    }
    if (overflow && base != 10)
        jj_fail_overflow(ctx);
    *result = jj_derived(overflow ? big_integer(ctx, digits, negative) : jj_int(sum), text);
    return true;
}

bool jj_parse_real(jj_context *ctx, jj_value text, double *result)
{
    const char *bare = bare_number(ctx, text, isdigit);
    if (!bare || strchr(bare, 'x'))
        return false;
    char *end = NULL;
    *result = strtod(bare, &end);
    return !*end;
}
