#include "engine/chat/calls/literal.h"

#include <ctype.h>
#include <string.h>

#include "engine/base/numbers.h"
#include "engine/chat/markup.h"

static bool put_letter(moe_literal *literal, char c, moe_buf *out)
{
    static const char *const words[][2] = {{"true", "true"},   {"True", "true"}, {"false", "false"},
                                           {"False", "false"}, {"null", "null"}, {"None", "null"}};
    literal->partial[literal->partial_size++] = c;
    for (int i = 0; c && i < MOE_COUNT(words); i++) {
        if (strncmp(words[i][0], literal->partial, literal->partial_size) != 0)
            continue;
        if (!literal->first)
            literal->first = words[i][1][0];
        if (!words[i][0][literal->partial_size]) {
            moe_buf_puts(out, words[i][1]);
            literal->partial_size = 0;
            literal->state = MOE_LITERAL_AFTER;
        }
        return true;
    }
    return false;
}

/* Returns false if `c` shows that the backslash was meant as itself. */
static bool put_escape(moe_literal *literal, char c, moe_buf *out)
{
    char *escape = literal->partial;
    size_t size = literal->partial_size;
    const bool pythonic = literal->quote == '\'';
    literal->partial_size = 0;
    if (size > 1 ? !isxdigit((unsigned char)c)
                 : !c || !strchr(pythonic ? "\"\\/bfnrtu'x" : "\"\\/bfnrtu'", c)) {
        moe_buf_putc(out, '\\');
        moe_buf_add(out, escape, size);
        return false;
    }
    escape[size++] = c;
    if ((escape[1] == 'u' && size < 6) || (escape[1] == 'x' && size < 4))
        literal->partial_size = (uint8_t)size;
    else if (escape[1] == 'x')
        moe_buf_printf(out, "\\u00%.2s", escape + 2);
    else if (c == '\'')
        moe_buf_putc(out, c);
    else
        moe_buf_add(out, escape, size);
    return true;
}

static void put_in_string(moe_literal *literal, char c, moe_buf *out)
{
    if (literal->partial_size && put_escape(literal, c, out))
        return;
    if (c == '\\') {
        literal->partial[literal->partial_size++] = c;
    } else if (c == literal->quote) {
        moe_buf_putc(out, '"');
        literal->state = literal->in_key ? MOE_LITERAL_COLON : MOE_LITERAL_AFTER;
    } else {
        moe_json_write_byte(out, c);
    }
}

static void expect_member(moe_literal *literal)
{
    const bool in_object = literal->closers[literal->depth - 1] == '}';
    literal->state = in_object ? MOE_LITERAL_KEY : MOE_LITERAL_VALUE;
    literal->may_close = true;
}

static bool begin(moe_literal *literal, char c, moe_buf *out)
{
    if (literal->owes_comma)
        moe_buf_puts(out, ", ");
    literal->owes_comma = literal->may_close = false;
    literal->number = (moe_numeral){0};
    literal->in_key = literal->state == MOE_LITERAL_KEY;

    if (c == '"' || c == '\'') {
        literal->quote = c;
        literal->state = MOE_LITERAL_STRING;
        c = '"';
    } else if (literal->in_key) {
        return false;
    } else if (c == '[' || c == '{') {
        if (literal->depth == MOE_LITERAL_MAX_DEPTH)
            return false;
        literal->closers[literal->depth++] = c == '[' ? ']' : '}';
        expect_member(literal);
    } else if (moe_numeral_put(&literal->number, (uint8_t)c)) {
        literal->state = MOE_LITERAL_NUMBER;
    } else {
        literal->state = MOE_LITERAL_WORD;
        return put_letter(literal, c, out);
    }
    if (!literal->first)
        literal->first = c;
    moe_buf_putc(out, c);
    return true;
}

static bool put_between(moe_literal *literal, char c, moe_buf *out)
{
    const bool after = literal->state == MOE_LITERAL_AFTER;
    if (moe_is_space(c))
        return true;
    if (literal->state == MOE_LITERAL_COLON) {
        moe_buf_puts(out, ": ");
        literal->state = MOE_LITERAL_VALUE;
        return c == ':';
    }
    if (literal->depth && c == literal->closers[literal->depth - 1] &&
        (after || literal->may_close)) {
        moe_buf_putc(out, c);
        literal->depth--;
        literal->owes_comma = literal->may_close = false;
        literal->state = MOE_LITERAL_AFTER;
        return true;
    }
    if (!after)
        return begin(literal, c, out);
    if (c != ',' || !literal->depth)
        return false;
    literal->owes_comma = true;
    expect_member(literal);
    return true;
}

static bool put(moe_literal *literal, char c, moe_buf *out)
{
    switch (literal->state) {
    case MOE_LITERAL_BROKEN:
        return false;
    case MOE_LITERAL_STRING:
        put_in_string(literal, c, out);
        return true;
    case MOE_LITERAL_WORD:
        return put_letter(literal, c, out);
    case MOE_LITERAL_NUMBER:
        if (moe_numeral_put(&literal->number, (uint8_t)c)) {
            moe_buf_putc(out, c);
            return true;
        }
        literal->state = MOE_LITERAL_AFTER;
        return moe_numeral_is_whole(&literal->number) && put_between(literal, c, out);
    default:
        return put_between(literal, c, out);
    }
}

bool moe_literal_put(moe_literal *literal, char c, moe_buf *out)
{
    if (!put(literal, c, out))
        literal->state = MOE_LITERAL_BROKEN;
    return literal->state != MOE_LITERAL_BROKEN;
}

bool moe_literal_whole(const moe_literal *literal)
{
    return !literal->depth &&
           (literal->state == MOE_LITERAL_AFTER ||
            (literal->state == MOE_LITERAL_NUMBER && moe_numeral_is_whole(&literal->number)));
}
