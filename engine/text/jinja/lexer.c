#include "engine/text/jinja/lexer.h"

#include <ctype.h>
#include <string.h>

#include "engine/base/numbers.h"
#include "engine/base/utf8.h"

/* Like Jinja, makes every line end "\n" and drops the last one. The copy ends in a NUL. */
static jj_value normalize(jj_context *ctx, moe_str source)
{
    char *copy = jj_allocate(ctx, source.size + 1);
    size_t size = 0;
    for (size_t i = moe_bom_size(source); i < source.size; i++) {
        const bool is_return = source.data[i] == '\r';
        copy[size++] = is_return ? '\n' : source.data[i];
        i += is_return && i + 1 < source.size && source.data[i + 1] == '\n';
    }
    if (size && copy[size - 1] == '\n')
        copy[--size] = '\0';
    return jj_borrow(copy, size, MOE_FROM_TEMPLATE);
}

jj_lexer jj_lexer_start(jj_context *ctx, moe_str source)
{
    if (source.size > JJ_MAX_SOURCE)
        jj_fail(ctx, "the template is larger than the limit of %d MiB", JJ_MAX_SOURCE >> 20);
    const jj_value text = normalize(ctx, source);
    for (const char *line = text.text, *end = line + text.size; line < end; ctx->line++) {
        const char *newline = memchr(line, '\n', (size_t)(end - line));
        const char *next = newline ? newline + 1 : end;
        if (!moe_utf8_valid(line, (size_t)(next - line)))
            jj_fail(ctx, "the template is not UTF-8");
        line = next;
    }
    return (jj_lexer){.ctx = ctx, .source = text, .line = 1};
}

static void note_line(jj_lexer *lexer)
{
    for (; lexer->counted < lexer->at; lexer->counted++)
        lexer->line += lexer->source.text[lexer->counted] == '\n';
    lexer->ctx->line = lexer->line;
}

static jj_value text_between(const jj_lexer *lexer, size_t start, size_t end)
{
    return jj_borrow(lexer->source.text + start, end - start, MOE_FROM_TEMPLATE);
}

static bool skip(jj_lexer *lexer, const char *text)
{
    const bool found = moe_starts_with(lexer->source.text + lexer->at, text);
    lexer->at += found ? strlen(text) : 0;
    return found;
}

static void skip_spaces(jj_lexer *lexer)
{
    const jj_value rest = jj_substring(lexer->source, lexer->at, lexer->source.size);
    lexer->at += rest.size - jj_strip(lexer->ctx, rest, jj_make(JJ_NONE), JJ_LEFT_END).size;
}

/* Skips the end of a tag, with the white space that its sign or trim_blocks removes. */
static bool skip_closer(jj_lexer *lexer, const char *closer)
{
    const size_t start = lexer->at;
    const bool is_output = closer[0] == '}';
    const bool strips = skip(lexer, "-");
    const bool keeps = is_output || (!strips && skip(lexer, "+"));
    if (!skip(lexer, closer)) {
        lexer->at = start;
        return false;
    }
    if (strips)
        skip_spaces(lexer);
    else if (!keeps)
        skip(lexer, "\n");
    return true;
}

/* The text from `start` to the tag at `tag`, less what the tag's sign or lstrip_blocks removes. */
static jj_value text_before_tag(const jj_lexer *lexer, size_t start, size_t tag)
{
    const char *source = lexer->source.text;
    const jj_value text = text_between(lexer, start, tag);
    if (source[tag + 2] == '+')
        return text;
    const jj_value stripped = jj_strip(lexer->ctx, text, jj_make(JJ_NONE), JJ_RIGHT_END);
    if (source[tag + 2] == '-')
        return stripped;
    if (source[tag + 1] == '{')
        return text;
    for (size_t end = tag + 1; end-- > start + stripped.size;)
        if (end == 0 || source[end - 1] == '\n')
            return jj_substring(text, 0, end - start);
    return text;
}

static size_t find_tag(const jj_lexer *lexer, size_t from)
{
    const char *source = lexer->source.text;
    for (size_t at = from; at + 1 < lexer->source.size; at++)
        if (source[at] == '{' && source[at + 1] && strchr("{%#", source[at + 1]))
            return at;
    return lexer->source.size;
}

static void skip_opener(jj_lexer *lexer)
{
    lexer->at += 2;
    if (!skip(lexer, "-"))
        skip(lexer, "+");
}

/* Skips a whole tag that holds only `word`, or nothing at all. */
static bool skip_bare_tag(jj_lexer *lexer, const char *word)
{
    const size_t start = lexer->at;
    if (moe_starts_with(lexer->source.text + start, "{%")) {
        skip_opener(lexer);
        skip_spaces(lexer);
        const bool named = skip(lexer, word);
        skip_spaces(lexer);
        /* trim_blocks does not apply to the start of a raw block. */
        if (named && ((!strcmp(word, "raw") && skip(lexer, "%}")) || skip_closer(lexer, "%}")))
            return true;
    }
    lexer->at = start;
    return false;
}

static jj_value read_raw(jj_lexer *lexer)
{
    const size_t start = lexer->at;
    for (size_t tag = start; (tag = find_tag(lexer, tag)) < lexer->source.size; tag++) {
        lexer->at = tag;
        if (skip_bare_tag(lexer, "endraw"))
            return text_before_tag(lexer, start, tag);
    }
    jj_fail(lexer->ctx, "the raw block has no end");
}

static void skip_comment(jj_lexer *lexer)
{
    for (skip_opener(lexer); !skip_closer(lexer, "#}"); lexer->at++)
        if (lexer->at == lexer->source.size)
            jj_fail(lexer->ctx, "the comment has no end");
}

/* Gives an empty text for whatever yields no token. */
static jj_token_kind lex_outside(jj_lexer *lexer, jj_value *value)
{
    const size_t start = lexer->at;
    const size_t tag = find_tag(lexer, start);
    if (start == lexer->source.size)
        return JJ_TOKEN_END;
    if (tag > start) {
        lexer->at = tag;
        *value = tag == lexer->source.size ? text_between(lexer, start, tag)
                                           : text_before_tag(lexer, start, tag);
        return JJ_TOKEN_TEXT;
    }
    const char type = lexer->source.text[tag + 1];
    if (type == '#') {
        skip_comment(lexer);
        return JJ_TOKEN_TEXT;
    }
    if (skip_bare_tag(lexer, "raw")) {
        *value = read_raw(lexer);
        return JJ_TOKEN_TEXT;
    }
    skip_opener(lexer);
    lexer->closer = type == '{' ? "}}" : "%}";
    return type == '{' ? JJ_TOKEN_OPEN_OUTPUT : JJ_TOKEN_OPEN_TAG;
}

static bool skip_name(jj_lexer *lexer)
{
    const size_t start = lexer->at;
    for (size_t next = start; next < lexer->source.size; lexer->at = next) {
        const int32_t code = jj_next_char(lexer->source, &next);
        if (code != '_' && !jj_char_is(code, JJ_ALNUM))
            break;
    }
    return lexer->at > start;
}

static void skip_symbol(jj_lexer *lexer)
{
    static const char *const pairs[] = {"//", "**", "==", "!=", "<=", ">="};
    for (int i = 0; i < MOE_COUNT(pairs); i++)
        if (skip(lexer, pairs[i]))
            return;
    const int32_t code = jj_next_char(lexer->source, &lexer->at);
    if (code <= ' ' || code > '~' || !strchr("+-/*%~[](){}<>=.:|,;", code))
        jj_fail(lexer->ctx, "unexpected character U+%04X", (unsigned)code);
    if (strchr("([{", code))
        lexer->open_brackets++;
    else if (strchr(")]}", code))
        lexer->open_brackets--;
}

static jj_token_kind lex_inside(jj_lexer *lexer, jj_value *value)
{
    const size_t start = lexer->at;
    const char first = lexer->source.text[start];
    if (start == lexer->source.size)
        return JJ_TOKEN_END;
    if (!lexer->open_brackets && skip_closer(lexer, lexer->closer)) {
        *value = jj_literal(lexer->closer);
        lexer->closer = NULL;
        return JJ_TOKEN_CLOSE;
    }
    if (first == '\'' || first == '"') {
        *value = jj_lex_string(lexer);
        return JJ_TOKEN_STRING;
    }
    if (isdigit((unsigned char)first)) {
        *value = jj_lex_number(lexer);
        return JJ_TOKEN_NUMBER;
    }
    const bool is_name = skip_name(lexer);
    if (!is_name)
        skip_symbol(lexer);
    *value = text_between(lexer, start, lexer->at);
    return is_name ? JJ_TOKEN_NAME : JJ_TOKEN_SYMBOL;
}

jj_token jj_lex(jj_lexer *lexer)
{
    jj_token token;
    do {
        if (lexer->closer)
            skip_spaces(lexer);
        note_line(lexer);
        token = (jj_token){.line = lexer->line, .value = jj_empty()};
        token.kind = (lexer->closer ? lex_inside : lex_outside)(lexer, &token.value);
    } while (token.kind == JJ_TOKEN_TEXT && !token.value.size);
    return token;
}
