/* Changing the case of a string, as Python does. */
#include <string.h>
#include <utf8proc.h>

#include "engine/text/jinja/text.h"

enum {
    CAPITAL_DOTTED_I = 0x130,
    CAPITAL_SIGMA = 0x3A3,
    FINAL_SIGMA = 0x3C2,
    MAX_FOLDED = 4,
};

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
            return jj_is_cased(code);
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
    c->state = jj_is_cased(c->code);
    return inside_word ? to_lower(c, to) : to_capital(c, to, true);
}

static size_t to_title_words(jj_char *c, char *to)
{
    const bool inside_word = c->state;
    c->state =
        !jj_char_is(c->code, JJ_SPACE) && !(c->code < 0x80 && c->code && strchr("-({[<", c->code));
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
