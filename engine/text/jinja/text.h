/*
 * Strings, and values as text. A string is always valid UTF-8, and offsets are in bytes unless
 * they are called characters. Text is only ever built by the append functions below, each of which
 * is told or knows where its bytes came from.
 */
#ifndef MOE_TEXT_JINJA_TEXT_H
#define MOE_TEXT_JINJA_TEXT_H

#include "engine/text/jinja/value.h"

#define JJ_NOT_FOUND SIZE_MAX

/* The arguments of "%.*s". */
#define JJ_QUOTE(string) (int)((string).size < 1024 ? (string).size : 1024), (string).text

/* string.c */

/* Borrowed bytes must outlive the render. */
jj_value jj_borrow(const char *text, size_t size, int origin);
jj_value jj_copy(jj_context *ctx, const char *text, size_t size, int origin);
jj_value jj_literal(const char *text);

static inline jj_value jj_empty(void)
{
    return (jj_value){.kind = JJ_STRING, .ascii = true, .origin = MOE_FROM_TEMPLATE, .text = ""};
}

static inline jj_value jj_substring(jj_value string, size_t start, size_t end)
{
    string.text += start;
    string.size = end - start;
    return string;
}

static inline bool jj_string_is(jj_value string, const char *text)
{
    return (!string.size || string.text[0] == text[0]) &&
           moe_str_is((moe_str){string.text, string.size}, text);
}

const char *jj_c_string(jj_context *ctx, jj_value string);

void jj_append(jj_context *ctx, jj_value *out, jj_value string);
void jj_append_bytes(jj_context *ctx, jj_value *out, const char *text, size_t size, int origin);
void jj_append_text(jj_context *ctx, jj_value *out, const char *text, int origin);
void jj_append_repeated(jj_context *ctx, jj_value *out, jj_value string, int64_t times);

/* A walk over a string's stretches of one origin. Each step fills `span`. */
typedef struct jj_spans {
    jj_value string;
    size_t index;
    moe_span span;
} jj_spans;

jj_spans jj_spans_of(jj_value string);
bool jj_next_span(jj_spans *walk);

/* The first origin in the string other than the template, if there is one. */
int jj_foreign_origin(jj_value string);

/* One character of a string that is being rewritten. */
typedef struct jj_char {
    jj_value string;
    size_t start, end;
    int32_t code;
    int state; /* the rewriter's own */
} jj_char;

enum {
    JJ_MAX_REWRITE = 16
};

/* Writes the replacement of a character and returns its size, or returns 0 to keep it. */
typedef size_t jj_rewriter(jj_char *c, char *to);

/* Appends `string` rewritten. A replacement has the origin of the character it replaces. */
void jj_append_rewritten(jj_context *ctx, jj_value *out, jj_value string, jj_rewriter *rewrite,
                         int state);

/* unicode.c */

/* Each returns the character after or before `at`, and moves `at` past it. */
int32_t jj_next_char(jj_value string, size_t *at);
int32_t jj_previous_char(jj_value string, size_t *at);

/* A surrogate becomes U+FFFD. */
size_t jj_encode_char(int32_t code, char *to);

size_t jj_count_chars(jj_context *ctx, jj_value string);

/* The offset of character `index`, which counts from the end if negative. Clamped to the string. */
size_t jj_char_offset(jj_context *ctx, jj_value string, int64_t index);

typedef enum {
    JJ_SPACE,
    JJ_ALPHA,
    JJ_DECIMAL,
    JJ_DIGIT,
    JJ_NUMERIC,
    JJ_ALNUM,
    JJ_PRINTABLE,
    JJ_LOWERCASE,
    JJ_UPPERCASE,
} jj_char_class;

bool jj_char_is(int32_t code, jj_char_class class);
bool jj_is_cased(int32_t code);

/* Python's str.isspace() and its siblings. */
bool jj_string_is_all(jj_context *ctx, jj_value string, jj_char_class class);

/* case.c */

typedef enum {
    JJ_LOWER,
    JJ_UPPER,
    JJ_CASEFOLD,
    JJ_SWAPCASE,
    JJ_CAPITALIZE,
    JJ_TITLE,       /* str.title(): a word starts after anything that has no case */
    JJ_TITLE_WORDS, /* |title: a word starts after a space, a hyphen or an opening bracket */
} jj_case;

jj_value jj_change_case(jj_context *ctx, jj_value string, jj_case change);

/* search.c */

typedef enum {
    JJ_LEFT_END = 1,
    JJ_RIGHT_END,
    JJ_BOTH_ENDS,
} jj_ends;

size_t jj_find(jj_context *ctx, jj_value string, jj_value needle, size_t from);
size_t jj_find_last(jj_context *ctx, jj_value string, jj_value needle);
bool jj_has_affix(jj_context *ctx, jj_value string, jj_value affix, jj_ends end);

/* `chars` and `separator` mean white space where not given. A negative `limit` is no limit. */
jj_value jj_strip(jj_context *ctx, jj_value string, jj_value chars, jj_ends ends);
jj_value jj_split(jj_context *ctx, jj_value string, jj_value separator, int64_t limit,
                  jj_ends from);
jj_value jj_split_lines(jj_context *ctx, jj_value string, bool keep_ends);
jj_value jj_replace(jj_context *ctx, jj_value string, jj_value old, jj_value new, int64_t limit);

/* print.c */

/* Python's str(), repr() and ascii(). */
jj_value jj_to_string(jj_context *ctx, jj_value value);
jj_value jj_repr(jj_context *ctx, jj_value value, bool ascii_only);

jj_value jj_escape_html(jj_context *ctx, jj_value value);

/* tojson.c */

typedef struct jj_json_style {
    jj_value indent; /* JJ_MISSING for one line */
    jj_value item_separator, key_separator;
    bool ascii_only, sort_keys;
} jj_json_style;

jj_value jj_to_json(jj_context *ctx, jj_value value, const jj_json_style *style);

/* format.c, format_percent.c and format_braces.c */

/* A parsed format specification. Absent characters are 0. */
typedef struct jj_spec {
    jj_value fill;
    char align, sign, grouping, type;
    bool alternate;
    int64_t width, precision; /* the precision is negative if absent */
} jj_spec;

/* Consumes one of `choices`, or a run of digits; they return 0 and -1 where there is none. */
char jj_take_char(jj_value *rest, const char *choices);
int64_t jj_take_count(jj_context *ctx, jj_value *rest);

/* A width as that many spaces; a string as it is. */
jj_value jj_indentation(jj_context *ctx, jj_value width);

jj_value jj_pad(jj_context *ctx, jj_value string, int64_t width, jj_value fill, char align);
jj_value jj_center(jj_context *ctx, jj_value string, int64_t width, jj_value fill);
jj_value jj_format_value(jj_context *ctx, jj_value value, jj_spec spec);
jj_value jj_format_percent(jj_context *ctx, jj_value format, jj_value arguments);
jj_value jj_format_braces(jj_context *ctx, jj_value format, jj_value positional, jj_value keywords);

#endif
