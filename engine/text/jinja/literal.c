/* String and number literals. The source ends in a NUL, so looking ahead needs no bound. */
#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "engine/text/jinja/lexer.h"

/* Reads from `fewest` to `most` digits. */
static int32_t read_code(jj_lexer *lexer, int base, size_t fewest, size_t most)
{
    const char *text = lexer->source.text + lexer->at;
    char digits[9] = {0};
    size_t count = 0;
    while (count < most && (base == 8 ? text[count] >= '0' && text[count] <= '7'
                                      : isxdigit((unsigned char)text[count])))
        count++;
    const long long code = strtoll(memcpy(digits, text, count), NULL, base);
    if (count < fewest || code > 0x10FFFF)
        jj_fail(lexer->ctx, "invalid escape in a string");
    lexer->at += count;
    return (int32_t)code;
}

/* After a backslash. Python keeps the backslash of an escape that it does not know. */
static size_t read_escape(jj_lexer *lexer, char *to)
{
    static const char letters[] = "\\'\"abfnrtv";
    static const char meanings[] = "\\'\"\a\b\f\n\r\t\v";
    const char letter = lexer->source.text[lexer->at];
    if (letter >= '0' && letter <= '7')
        return jj_encode_char(read_code(lexer, 8, 1, 3), to);
    if (letter == 'N')
        jj_fail(lexer->ctx, "escapes by character name are not supported");
    if (!letter || (!strchr(letters, letter) && !strchr("xuU\n", letter))) {
        *to = '\\';
        return 1;
    }
    lexer->at++;
    if (letter == '\n')
        return 0;
    if (strchr(letters, letter))
        return jj_encode_char(meanings[strchr(letters, letter) - letters], to);
    const size_t digits = letter == 'x' ? 2 : letter == 'u' ? 4 : 8;
    return jj_encode_char(read_code(lexer, 16, digits, digits), to);
}

jj_value jj_lex_string(jj_lexer *lexer)
{
    const char *source = lexer->source.text;
    const char quote = source[lexer->at++];
    size_t end = lexer->at;
    while (end < lexer->source.size && source[end] != quote)
        end += source[end] == '\\' ? 2 : 1;
    if (end >= lexer->source.size)
        jj_fail(lexer->ctx, "the string has no closing quote");

    /* No escape is shorter than what it stands for. */
    char *text = jj_allocate(lexer->ctx, end - lexer->at + 1);
    size_t size = 0;
    while (lexer->at < end) {
        const char byte = source[lexer->at++];
        if (byte == '\\')
            size += read_escape(lexer, text + size);
        else
            text[size++] = byte;
    }
    lexer->at++;
    return jj_borrow(text, size, MOE_FROM_TEMPLATE);
}

static const char *skip_digits(const char *at, int (*is_digit)(int))
{
    while (is_digit((unsigned char)at[0]) || (at[0] == '_' && is_digit((unsigned char)at[1])))
        at++;
    return at;
}

static const char *skip_fraction_and_exponent(const char *at)
{
    if (at[0] == '.' && isdigit((unsigned char)at[1]))
        at = skip_digits(at + 1, isdigit);
    if (at[0] != 'e' && at[0] != 'E')
        return at;
    const char *exponent = at + 1 + (at[1] == '+' || at[1] == '-');
    return isdigit((unsigned char)*exponent) ? skip_digits(exponent, isdigit) : at;
}

jj_value jj_lex_number(jj_lexer *lexer)
{
    const char *start = lexer->source.text + lexer->at;
    const bool has_base = start[0] == '0' && start[1] && strchr("bBoOxX", start[1]);
    const char *whole_end =
        has_base ? skip_digits(start + 2, isxdigit) : skip_digits(start, isdigit);
    /* In `x.0.1` both numbers are subscripts. */
    const char *end =
        has_base || start[-1] == '.' ? whole_end : skip_fraction_and_exponent(whole_end);
    const jj_value text = jj_borrow(start, (size_t)(end - start), MOE_FROM_TEMPLATE);
    lexer->at += text.size;

    jj_value number = jj_float(0);
    if (end == whole_end ? !jj_parse_integer(lexer->ctx, text, 0, &number)
                         : !jj_parse_real(lexer->ctx, text, &number.real))
        jj_fail(lexer->ctx, "invalid number '%.*s'", JJ_QUOTE(text));
    return number;
}
