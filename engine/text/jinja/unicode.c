/* Characters: stepping over them, their classes and their case, as Python has them. */
#include <string.h>
#include <utf8proc.h>

#include "engine/text/jinja/text.h"

enum {
    CAPITAL_DOTTED_I = 0x130,
    CAPITAL_SIGMA = 0x3A3,
    FINAL_SIGMA = 0x3C2,
    MAX_FOLDED = 4,
};

static bool is_continuation(char byte)
{
    return (byte & 0xC0) == 0x80;
}

int32_t jj_next_char(jj_value string, size_t *at)
{
    const unsigned char lead = (unsigned char)string.text[(*at)++];
    if (lead < 0x80)
        return lead;
    int32_t code = lead & (lead < 0xE0 ? 0x1F : lead < 0xF0 ? 0x0F : 0x07);
    while (*at < string.size && is_continuation(string.text[*at]))
        code = code << 6 | (string.text[(*at)++] & 0x3F);
    return code;
}

int32_t jj_previous_char(jj_value string, size_t *at)
{
    do
        --*at;
    while (*at > 0 && is_continuation(string.text[*at]));
    size_t start = *at;
    return jj_next_char(string, &start);
}

size_t jj_encode_char(int32_t code, char *to)
{
    return (size_t)utf8proc_encode_char(utf8proc_codepoint_valid(code) ? code : 0xFFFD,
                                        (utf8proc_uint8_t *)to);
}

size_t jj_count_chars(jj_context *ctx, jj_value string)
{
    if (string.ascii)
        return string.size;
    jj_spend_bytes(ctx, string.size);

    const uint64_t ones = 0x0101010101010101U;
    size_t count = string.size;
    size_t at = 0;
    for (uint64_t word; at + sizeof(word) <= string.size; at += sizeof(word)) {
        memcpy(&word, string.text + at, sizeof(word));
        const uint64_t continuations = word >> 7 & ~(word >> 6) & ones;
        count -= continuations * ones >> 56;
    }
    for (; at < string.size; at++)
        count -= is_continuation(string.text[at]);
    return count;
}

size_t jj_char_offset(jj_context *ctx, jj_value string, int64_t index)
{
    const int64_t size = (int64_t)string.size;
    if (index >= size || index <= -size)
        return index < 0 ? 0 : string.size;
    if (string.ascii)
        return (size_t)(index < 0 ? size + index : index);

    jj_spend(ctx, (size_t)(index < 0 ? -index : index) / 4);
    size_t at = index < 0 ? string.size : 0;
    for (; index > 0 && at < string.size; index--)
        jj_next_char(string, &at);
    for (; index < 0 && at > 0; index++)
        jj_previous_char(string, &at);
    return at;
}

static bool is_space(int32_t code)
{
    if (code < 0x80)
        return (code >= '\t' && code <= '\r') || (code >= 0x1C && code <= ' ');
    const utf8proc_category_t category = utf8proc_category(code);
    return code == 0x85 || (category >= UTF8PROC_CATEGORY_ZS && category <= UTF8PROC_CATEGORY_ZP);
}

/* Superscript, subscript and circled digits. */
static bool is_styled_digit(int32_t code)
{
    int32_t plain[MAX_FOLDED];
    const utf8proc_ssize_t count = utf8proc_decompose_char(
        code, plain, MAX_FOLDED, UTF8PROC_DECOMPOSE | UTF8PROC_COMPAT, NULL);
    return count == 1 && plain[0] >= '0' && plain[0] <= '9';
}

bool jj_char_is(int32_t code, jj_char_class class)
{
    if (class == JJ_SPACE)
        return is_space(code);
    const utf8proc_category_t category = utf8proc_category(code);
    const bool letter = category >= UTF8PROC_CATEGORY_LU && category <= UTF8PROC_CATEGORY_LO;
    const bool number = category >= UTF8PROC_CATEGORY_ND && category <= UTF8PROC_CATEGORY_NO;
    switch (class) {
    case JJ_ALPHA:
        return letter;
    case JJ_DECIMAL:
        return category == UTF8PROC_CATEGORY_ND;
    case JJ_DIGIT:
        return category == UTF8PROC_CATEGORY_ND || (number && is_styled_digit(code));
    case JJ_NUMERIC:
        return number;
    case JJ_ALNUM:
        return letter || number;
    case JJ_LOWERCASE:
        return category == UTF8PROC_CATEGORY_LL ||
               (category != UTF8PROC_CATEGORY_LT && utf8proc_toupper(code) != code);
    case JJ_UPPERCASE:
        return category == UTF8PROC_CATEGORY_LU ||
               (category != UTF8PROC_CATEGORY_LT && utf8proc_tolower(code) != code);
    default:
        return code == ' ' || (category != UTF8PROC_CATEGORY_CN && category < UTF8PROC_CATEGORY_ZS);
    }
}

static bool is_cased(int32_t code)
{
    return jj_char_is(code, JJ_LOWERCASE) || jj_char_is(code, JJ_UPPERCASE) ||
           utf8proc_category(code) == UTF8PROC_CATEGORY_LT;
}

bool jj_string_is_all(jj_context *ctx, jj_value string, jj_char_class class)
{
    const bool asks_case = class == JJ_LOWERCASE || class == JJ_UPPERCASE;
    bool any = class == JJ_PRINTABLE;
    for (size_t at = 0; at < string.size;) {
        jj_spend(ctx, 1);
        const int32_t code = jj_next_char(string, &at);
        if (asks_case && !is_cased(code))
            continue;
        if (!jj_char_is(code, class))
            return false;
        any = true;
    }
    return any;
}

static bool is_case_ignorable(int32_t code)
{
    const utf8proc_category_t category = utf8proc_category(code);
    return code == '\'' || code == '.' || code == ':' || code == 0xB7 || code == 0x2019 ||
           category == UTF8PROC_CATEGORY_MN || category == UTF8PROC_CATEGORY_ME ||
           category == UTF8PROC_CATEGORY_CF || category == UTF8PROC_CATEGORY_LM ||
           category == UTF8PROC_CATEGORY_SK;
}

/* Whether a letter with case comes next, going by `step` from `at` to `end`. */
static bool letter_adjoins(jj_value string, size_t at, size_t end,
                           int32_t (*step)(jj_value, size_t *))
{
    while (at != end) {
        const int32_t code = step(string, &at);
        if (!is_case_ignorable(code))
            return is_cased(code);
    }
    return false;
}

static size_t to_lower(jj_char *c, char *to)
{
    if (c->code < 0x80) {
        *to = (char)(c->code >= 'A' && c->code <= 'Z' ? c->code + 'a' - 'A' : c->code);
        return 1;
    }
    if (c->code == CAPITAL_DOTTED_I) {
        *to = 'i';
        return 1 + jj_encode_char(0x307, to + 1);
    }
    if (c->code == CAPITAL_SIGMA && letter_adjoins(c->string, c->start, 0, jj_previous_char) &&
        !letter_adjoins(c->string, c->end, c->string.size, jj_next_char))
        return jj_encode_char(FINAL_SIGMA, to);
    return jj_encode_char(utf8proc_tolower(c->code), to);
}

static size_t fold(int32_t code, int32_t *folded)
{
    return (size_t)utf8proc_decompose_char(code, folded, MAX_FOLDED, UTF8PROC_CASEFOLD, NULL);
}

/* utf8proc maps one character to one. Those that become several, as ß does, also fold that way. */
static size_t to_capital(const jj_char *c, char *to, bool title)
{
    if (utf8proc_category(c->code) == UTF8PROC_CATEGORY_LU && !title)
        return 0;
    int32_t folded[MAX_FOLDED];
    const size_t count = fold(c->code, folded);
    const int32_t single = title ? utf8proc_totitle(c->code) : utf8proc_toupper(c->code);
    if (count == 1 || jj_char_is(c->code, JJ_UPPERCASE) ||
        (title && utf8proc_category(single) == UTF8PROC_CATEGORY_LT))
        return jj_encode_char(single, to);

    size_t size = 0;
    for (size_t i = 0; i < count; i++) {
        const bool raised = !title || i == 0;
        size += jj_encode_char(raised ? utf8proc_toupper(folded[i]) : folded[i], to + size);
    }
    return size;
}

static size_t to_upper(jj_char *c, char *to)
{
    return to_capital(c, to, false);
}

static size_t to_folded(jj_char *c, char *to)
{
    int32_t folded[MAX_FOLDED];
    size_t size = 0;
    for (size_t i = 0, count = fold(c->code, folded); i < count; i++)
        size += jj_encode_char(folded[i], to + size);
    return size;
}

static size_t to_swapped(jj_char *c, char *to)
{
    if (jj_char_is(c->code, JJ_UPPERCASE))
        return to_lower(c, to);
    return jj_char_is(c->code, JJ_LOWERCASE) ? to_upper(c, to) : 0;
}

static size_t to_capitalized(jj_char *c, char *to)
{
    return c->start ? to_lower(c, to) : to_capital(c, to, true);
}

static size_t to_title(jj_char *c, char *to)
{
    const bool inside_word = c->state;
    c->state = is_cased(c->code);
    return inside_word ? to_lower(c, to) : to_capital(c, to, true);
}

static size_t to_title_words(jj_char *c, char *to)
{
    const bool inside_word = c->state;
    c->state = !is_space(c->code) && !(c->code < 0x80 && c->code && strchr("-({[<", c->code));
    return inside_word ? to_lower(c, to) : to_upper(c, to);
}

jj_value jj_change_case(jj_context *ctx, jj_value string, jj_case change)
{
    static jj_rewriter *const rewriters[] = {
        [JJ_LOWER] = to_lower,
        [JJ_UPPER] = to_upper,
        [JJ_CASEFOLD] = to_folded,
        [JJ_SWAPCASE] = to_swapped,
        [JJ_CAPITALIZE] = to_capitalized,
        [JJ_TITLE] = to_title,
        [JJ_TITLE_WORDS] = to_title_words,
    };
    jj_value changed = jj_empty();
    jj_append_rewritten(ctx, &changed, string, rewriters[change], 0);
    changed.markup = string.markup && change != JJ_TITLE_WORDS;
    return changed;
}
