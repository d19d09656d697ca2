/*
 * One scan checks the limits and looks for what jansson would refuse. Almost always there is
 * none, and jansson reads the caller's bytes. Otherwise it reads a copy in which U+0001 is an
 * escape character, and the tree is unescaped afterwards:
 *
 *     \u0000 -> \u00010      \u0001 -> \u00011      a big integer -> "\u0001#DIGITS"
 */
#include "engine/base/json.h"

#include <string.h>

#define ESCAPE '\x01'
#define BIG_INTEGER_MARK '\xFF' /* never part of UTF-8 */

typedef struct scan {
    const char *text;
    size_t size, at;
    moe_buf copy; /* text[0..copied) with the replacements */
    size_t copied;
    size_t copy_limit; /* the scan stops before a replacement that starts past this */
    bool keep_digits;  /* of every number that would be printed otherwise */
    bool escaped;      /* the tree needs unescaping */
} scan;

static bool stopped(const scan *s)
{
    return s->copy.size + (s->at - s->copied) > s->copy_limit;
}

/* Drops `count` bytes at the cursor in favour of `with`. */
static void replace(scan *s, size_t count, const char *with)
{
    moe_buf_add(&s->copy, s->text + s->copied, s->at - s->copied);
    moe_buf_puts(&s->copy, with);
    s->at += count;
    s->copied = s->at;
}

static bool is_digit(char c)
{
    return c >= '0' && c <= '9';
}

static bool is_one_of(char c, const char *set)
{
    return c && strchr(set, c);
}

/* The value of the \uXXXX at `at`, or -1. */
static int code_unit(const scan *s, size_t at)
{
    if (s->size - at < 6 || s->text[at] != '\\' || s->text[at + 1] != 'u')
        return -1;
    int value = 0;
    for (size_t i = at + 2; i < at + 6; i++) {
        const char c = s->text[i];
        if (!is_digit(c) && !is_one_of(c, "abcdefABCDEF"))
            return -1;
        value = value * 16 + (is_digit(c) ? c - '0' : (c | 0x20) - 'a' + 10);
    }
    return value;
}

static void scan_escape(scan *s)
{
    const int unit = code_unit(s, s->at);
    if (unit == 0 || unit == ESCAPE) {
        replace(s, 6, unit ? "\\u00011" : "\\u00010");
        s->escaped = true;
    } else if (unit < 0xD800 || unit > 0xDFFF) {
        s->at += s->size - s->at > 1 ? 2 : 1;
    } else if (unit < 0xDC00 && (code_unit(s, s->at + 6) & ~0x3FF) == 0xDC00) {
        s->at += 12;
    } else {
        replace(s, 6, "\\uFFFD");
    }
}

static void scan_string(scan *s)
{
    for (s->at++; s->at < s->size;) {
        const char c = s->text[s->at];
        if (c == '\\' && !stopped(s)) {
            scan_escape(s);
            continue;
        }
        s->at++;
        if (c == '"')
            return;
    }
}

static bool is_big_integer(const char *text, size_t size)
{
    const bool negative = text[0] == '-';
    const char *largest = negative ? "9223372036854775808" : "9223372036854775807";
    text += negative;
    size -= negative;
    if (size < strlen(largest) || text[0] == '0')
        return false;
    for (size_t i = 0; i < size; i++) {
        if (!is_digit(text[i]))
            return false;
    }
    return size > strlen(largest) || memcmp(text, largest, size) > 0;
}

static bool may_change_digits(const char *text, size_t size)
{
    const bool plain = !memchr(text, '.', size) && !memchr(text, 'e', size) &&
                       !memchr(text, 'E', size) && !moe_str_is((moe_str){text, size}, "-0");
    json_t *number = plain ? NULL : json_loadb(text, size, JSON_DECODE_ANY, NULL);
    const bool valid = number;
    json_decref(number);
    return valid;
}

static void scan_number(scan *s)
{
    size_t end = s->at + 1;
    while (end < s->size && (is_digit(s->text[end]) || is_one_of(s->text[end], ".eE+-")))
        end++;
    size_t next = end;
    while (next < s->size && is_one_of(s->text[next], " \t\r\n"))
        next++;

    /* Quotes would turn a number before a colon into a valid key. */
    const bool is_key = next < s->size && s->text[next] == ':';
    const char *number = s->text + s->at;
    const size_t size = end - s->at;
    if (!is_key &&
        (is_big_integer(number, size) || (s->keep_digits && may_change_digits(number, size)))) {
        replace(s, 0, "\"\\u0001#");
        s->at = end;
        replace(s, 0, "\"");
        s->escaped = true;
    }
    s->at = end;
}

/* Puts the line and column of byte `at` before the message in `err`. */
static int locate(const scan *s, size_t at, moe_error *err)
{
    size_t line = 1, column = 0;
    for (size_t i = 0; i <= at && i < s->size; i++) {
        if (i && s->text[i - 1] == '\n') {
            line++;
            column = 0;
        }
        column += (s->text[i] & 0xC0) != 0x80;
    }
    return moe_fail_within(err, "invalid JSON at line %zu, column %zu", line, column ? column : 1);
}

static int scan_text(scan *s, moe_error *err)
{
    int depth = 0, values = 1;
    while (s->at < s->size && !stopped(s)) {
        const char c = s->text[s->at];
        if (c == '"') {
            scan_string(s);
            continue;
        }
        if (c == '-' || is_digit(c)) {
            scan_number(s);
            continue;
        }
        const bool opens = c == '[' || c == '{';
        depth += opens - (depth && (c == ']' || c == '}'));
        values += opens || c == ',';
        if (depth > MOE_JSON_MAX_DEPTH) {
            moe_fail(err, MOE_E_INVALID, "nested more than %d deep", MOE_JSON_MAX_DEPTH);
            return locate(s, s->at, err);
        }
        if (values > MOE_JSON_MAX_VALUES) {
            moe_fail(err, MOE_E_INVALID, "more than %d values", MOE_JSON_MAX_VALUES);
            return locate(s, s->at, err);
        }
        s->at++;
    }
    return 0;
}

/* Where byte `at` of the copy came from. */
static size_t original_offset(const scan *s, size_t at, moe_error *err)
{
    scan again = {
        .text = s->text, .size = s->size, .copy_limit = at, .keep_digits = s->keep_digits};
    scan_text(&again, err);
    const size_t offset =
        at >= again.copy.size ? again.copied + (at - again.copy.size) : again.copied - 1;
    moe_buf_free(&again.copy);
    return offset;
}

static void fail_syntax(const scan *s, const json_error_t *cause, moe_error *err)
{
    /* jansson leaves the text empty on most failed allocations. */
    if (!cause->text[0] || json_error_code(cause) == json_error_out_of_memory) {
        moe_fail_memory(err);
        return;
    }
    /* It stops just past the offending token, but before a byte that is not UTF-8. */
    size_t at = (size_t)cause->position;
    if (at && json_error_code(cause) != json_error_invalid_utf8)
        at--;
    if (s->copied)
        at = original_offset(s, at, err);

    /* Its quotation of the token would show our escapes. */
    const char *quotation = strstr(cause->text, " near '");
    const bool hide = quotation && strstr(quotation, "\\u0001");
    const size_t size = hide ? (size_t)(quotation - cause->text) : strlen(cause->text);
    moe_fail(err, MOE_E_INVALID, "%.*s", (int)size, cause->text);
    locate(s, at, err);
}

static bool unescape_text(moe_buf *out, const char *text, size_t size)
{
    moe_buf_truncate(out, 0);
    if (!moe_buf_reserve(out, size))
        return false;
    for (size_t i = 0; i < size; i++) {
        char c = text[i];
        if (c == ESCAPE) {
            i++;
            c = (char)(text[i] == '#' ? BIG_INTEGER_MARK : text[i] - '0');
        }
        out->data[out->size++] = c;
    }
    out->data[out->size] = '\0';
    return true;
}

/* A key cannot be changed in place, so the object is refilled in the same order. */
static bool unescape_keys(json_t *object, moe_buf *scratch)
{
    json_t *plain = json_object();
    bool ok = plain;
    for (void *it = json_object_iter(object); ok && it; it = json_object_iter_next(object, it)) {
        ok = unescape_text(scratch, json_object_iter_key(it), json_object_iter_key_len(it)) &&
             !json_object_setn_nocheck(plain, scratch->data, scratch->size,
                                       json_object_iter_value(it));
    }
    json_object_clear(object);
    for (void *it = json_object_iter(plain); ok && it; it = json_object_iter_next(plain, it)) {
        ok = !json_object_setn_nocheck(object, json_object_iter_key(it),
                                       json_object_iter_key_len(it), json_object_iter_value(it));
    }
    json_decref(plain);
    return ok;
}

static bool unescape_tree(json_t *value, moe_buf *scratch)
{
    if (json_is_string(value)) {
        const char *text = json_string_value(value);
        return !strchr(text, ESCAPE) ||
               (unescape_text(scratch, text, json_string_length(value)) &&
                !json_string_setn_nocheck(value, scratch->data, scratch->size));
    }
    for (size_t i = 0; i < json_array_size(value); i++) {
        if (!unescape_tree(json_array_get(value, i), scratch))
            return false;
    }
    bool escaped_key = false;
    for (void *it = json_object_iter(value); it; it = json_object_iter_next(value, it)) {
        escaped_key = escaped_key || strchr(json_object_iter_key(it), ESCAPE);
        if (!unescape_tree(json_object_iter_value(it), scratch))
            return false;
    }
    return !escaped_key || unescape_keys(value, scratch);
}

static json_t *parse_scanned(scan *s, moe_error *err)
{
    moe_str source = {s->text, s->size};
    if (s->copied) {
        moe_buf_add(&s->copy, s->text + s->copied, s->size - s->copied);
        source = moe_buf_str(&s->copy);
    }
    if (s->copy.failed) {
        moe_fail_memory(err);
        return NULL;
    }
    json_error_t cause;
    json_t *value = json_loadb(source.data, source.size, JSON_DECODE_ANY, &cause);
    if (!value) {
        fail_syntax(s, &cause, err);
        return NULL;
    }
    if (s->escaped && !unescape_tree(value, &s->copy)) {
        json_decref(value);
        moe_fail_memory(err);
        return NULL;
    }
    return value;
}

static json_t *parse(const char *text, size_t size, bool keep_digits, moe_error *err)
{
    const size_t bom = moe_bom_size((moe_str){text, size});
    scan s = {.text = size ? text + bom : "",
              .size = size - bom,
              .copy_limit = SIZE_MAX,
              .keep_digits = keep_digits};

    json_t *value = scan_text(&s, err) ? NULL : parse_scanned(&s, err);
    moe_buf_free(&s.copy);
    return value;
}

json_t *moe_json_parse(const char *text, size_t size, moe_error *err)
{
    return parse(text, size, false, err);
}

json_t *moe_json_parse_to_print(const char *text, size_t size, moe_error *err)
{
    return parse(text, size, true, err);
}

bool moe_json_big_integer(const json_t *value, moe_str *digits)
{
    const char *text = json_string_value(value);
    if (!text || text[0] != BIG_INTEGER_MARK)
        return false;
    if (digits)
        *digits = (moe_str){text + 1, json_string_length(value) - 1};
    return true;
}

bool moe_json_is_text(const json_t *value)
{
    return json_is_string(value) && !moe_json_big_integer(value, NULL);
}
