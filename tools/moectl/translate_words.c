/*
 * Splits a pasted command into words. It may come from sh, cmd or PowerShell, by way of a blog
 * that has changed its dashes, quotes and spaces, so this is more lenient than any of those shells.
 * Nothing is ever run.
 */
#include <ctype.h>
#include <stdlib.h>
#include <strings.h>
#include <unistd.h>

#include "engine/base/utf8.h"
#include "tools/moectl/translate.h"

#define LONGEST_WORD 65536
#define LONGEST_FLAG 64
#define BLANKS " \t\r\n"
#define NAME_LETTERS "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz_0123456789"

static const char *const dashes[] = {"-",      "\u2010", "\u2011", "\u2012", "\u2013",
                                     "\u2014", "\u2015", "\u2212", NULL};
static const char *const odd_blanks[] = {"\u00a0", "\u2002", "\u2003", "\u2007", "\u2009",
                                         "\u200b", "\u202f", "\u3000", "\ufeff", NULL};
static const char *const curly_singles[] = {"\u2018", "\u2019", "\u2032", NULL};
static const char *const curly_doubles[] = {"\u201c", "\u201d", "\u201e", "\u2033", NULL};

typedef struct reader {
    translation *t;
    const char *at;
    moe_buf word;
    bool splits; /* an unquoted variable has put several words into it */
} reader;

/* The size of the one of `marks` that `text` starts with, or 0. */
static size_t mark_at(const char *text, const char *const *marks)
{
    for (; *marks; marks++)
        if (moe_starts_with(text, *marks))
            return strlen(*marks);
    return 0;
}

static bool has_mark(const char *text, const char *const *marks)
{
    while (*text && !mark_at(text, marks))
        text++;
    return *text;
}

static size_t curly_at(const char *text)
{
    return mark_at(text, curly_singles) + mark_at(text, curly_doubles);
}

size_t dashes_at(const char *text)
{
    size_t size = 0;
    while (mark_at(text + size, dashes))
        size += mark_at(text + size, dashes);
    return size;
}

bool looks_like_flag(const char *word)
{
    return dashes_at(word) && isalpha((unsigned char)word[dashes_at(word)]);
}

size_t assigned_name(const char *word)
{
    const size_t size = strspn(word, NAME_LETTERS);
    return word[size] == '=' && !isdigit((unsigned char)*word) ? size : 0;
}

/* The size of cmd's %NAME%, or 0. */
static size_t cmd_variable_at(const char *at)
{
    const size_t size = *at == '%' ? strspn(at + 1, NAME_LETTERS) : 0;
    return size && at[1 + size] == '%' ? size + 2 : 0;
}

bool needs_shell(const char *word)
{
    for (const char *at = word; *at; at++)
        if ((*at == '$' && at[1] && strchr("({@*" NAME_LETTERS, at[1])) || cmd_variable_at(at))
            return true;
    return *word == '`';
}

static const char *skip_blanks(const char *at)
{
    while ((*at && strchr(" \t\r", *at)) || mark_at(at, odd_blanks))
        at += mark_at(at, odd_blanks) ? mark_at(at, odd_blanks) : 1;
    return at;
}

static bool is_gap(const char *at)
{
    return !*at || *at == '\n' || skip_blanks(at) > at;
}

/* Where the command goes on after a mark that continues its line, or NULL. */
static const char *continuation(const char *at)
{
    if (!*at || !strchr("\\^`", *at))
        return NULL;
    const char *next = skip_blanks(at + 1);
    return !*next ? next : *next == '\n' ? next + 1 : NULL;
}

static bool known_flag_at(translation *t, const char *at)
{
    if (!looks_like_flag(at))
        return false;
    char *word = format(t, "%.*s", LONGEST_FLAG, at);
    word[strcspn(word, BLANKS "\\")] = '\0';
    return is_known_flag(t, word);
}

static int add_word(translation *t, const char *word)
{
    if (t->word_count == MAX_WORDS)
        return moe_fail(&t->err, MOE_E_INVALID, "the command has over %d words", MAX_WORDS);
    t->words[t->word_count++] = word;
    return 0;
}

/* Of the caller's environment, only what says where relative paths start is taken. */
static const char *look_up(const translation *t, const char *name, bool any_case)
{
    for (int i = t->word_count - 1; i >= 0; i--)
        if (t->words[i] && assigned_name(t->words[i]) == strlen(name) &&
            (any_case ? strncasecmp(t->words[i], name, strlen(name)) == 0
                      : moe_starts_with(t->words[i], name)))
            return t->words[i] + strlen(name) + 1;
    return is(name, "HOME") ? getenv(name) : is(name, "PWD") ? "." : NULL;
}

static bool expand_cmd(reader *r)
{
    const int size = (int)cmd_variable_at(r->at);
    const char *value =
        size ? look_up(r->t, format(r->t, "%.*s", size - 2, r->at + 1), true) : NULL;
    if (!value)
        return false;
    moe_buf_puts(&r->word, value);
    r->at += size;
    return true;
}

/* $(...) is never run, but its blanks and operators must not end the word. */
static void copy_substitution(reader *r)
{
    moe_buf_putc(&r->word, *r->at++);
    int depth = 0;
    do {
        depth += (*r->at == '(') - (*r->at == ')');
        moe_buf_putc(&r->word, *r->at++);
    } while (depth && *r->at && *r->at != '\n');
}

/* $NAME, ${NAME}, ${NAME:-DEFAULT}, $(pwd) or %NAME%. One without a known value stays as it is. */
static bool expand(reader *r)
{
    if (*r->at != '$')
        return expand_cmd(r);
    const bool braced = r->at[1] == '{';
    const char *name = r->at + 1 + braced, *end = name + strspn(name, NAME_LETTERS);
    const char *value =
        end > name ? look_up(r->t, format(r->t, "%.*s", (int)(end - name), name), false) : NULL;
    if (moe_starts_with(r->at, "$(pwd)")) {
        value = ".";
        end = r->at + strlen("$(pwd)");
    } else if (moe_starts_with(r->at, "$(")) {
        copy_substitution(r);
        return true;
    }
    if (braced && moe_starts_with(end, ":-")) {
        const int size = (int)strcspn(end + 2, "}\n");
        value = value ? value : format(r->t, "%.*s", size, end + 2);
        end += 2 + size;
    }
    if (!value || (braced && *end != '}'))
        return false;
    moe_buf_puts(&r->word, value);
    r->at = end + braced;
    return true;
}

static size_t closing_at(const char *at, char quote, bool curly)
{
    const size_t size = mark_at(at, quote == '"' ? curly_doubles : curly_singles);
    /* Inside a word, a curly quote is an apostrophe or belongs to JSON. */
    return curly && size && is_gap(at + size) ? size : *at == quote;
}

static int read_quoted(reader *r)
{
    const size_t curly = curly_at(r->at);
    const char quote = *r->at == '"' || mark_at(r->at, curly_doubles) ? '"' : '\'';
    r->at += curly ? curly : 1;
    while (r->word.size <= LONGEST_WORD && !closing_at(r->at, quote, curly)) {
        if (!*r->at)
            return moe_fail(&r->t->err, MOE_E_INVALID, "a quote (%c) is never closed", quote);
        const bool escape = quote == '"' && *r->at == '\\' && r->at[1];
        if (curly && mark_at(r->at, curly_doubles)) {
            moe_buf_putc(&r->word, '"');
            r->at += curly_at(r->at);
        } else if (escape && continuation(r->at)) {
            r->at = continuation(r->at);
        } else if (quote != '"' || !expand(r)) {
            r->at += escape && strchr("\"\\$`", r->at[1]);
            moe_buf_putc(&r->word, *r->at++);
        }
    }
    r->at += closing_at(r->at, quote, curly);
    return 0;
}

static const char *word_so_far(const reader *r)
{
    return r->word.size && !r->word.failed ? r->word.data : "";
}

/* Unquoted patterns, addresses and <placeholders> have these marks too, and are meant whole. */
static bool is_operator(const char *word, const char *at)
{
    if (*at == '>')
        return !strchr(word, '<');
    if (!strchr(";&|", *at))
        return false;
    return is_gap(at + 1) || strchr("&>", at[1]) || !word[strspn(word, "0123456789.")];
}

static bool ends_word(const reader *r)
{
    const char *at = r->at, *word = word_so_far(r);
    if (*at == ' ' && *word == '{' && strchr(":,", word[r->word.size - 1]))
        return false; /* JSON without quotes around it */
    return is_gap(at) || continuation(at) || is_operator(word, at) ||
           (*at == '\\' && known_flag_at(r->t, skip_blanks(at + 1)));
}

/* Only a value with flags in it is split: any other is more likely a path with spaces. */
static bool expand_unquoted(reader *r)
{
    const size_t start = r->word.size;
    const bool assigns = assigned_name(word_so_far(r)), runs = moe_starts_with(r->at, "$(");
    if (!expand(r))
        return false;
    if (assigns || runs || r->word.failed)
        return true;
    r->splits |= !r->word.size;
    for (const char *at = word_so_far(r) + start; *at; at += strspn(at, BLANKS)) {
        r->splits |= looks_like_flag(at);
        at += strcspn(at, BLANKS);
    }
    return true;
}

static int add_split(translation *t, const char *text)
{
    while (*(text += strspn(text, BLANKS))) {
        const int size = (int)strcspn(text, BLANKS);
        if (add_word(t, format(t, "%.*s", size, text)) < 0)
            return -1;
        text += size;
    }
    return 0;
}

static bool follows_set(const translation *t)
{
    const char *previous = t->word_count ? t->words[t->word_count - 1] : NULL;
    return previous && strcasecmp(previous, "set") == 0;
}

/* cmd's `set NAME=VALUE` takes the rest of the line, and has no escapes. */
static void read_setting(reader *r)
{
    while (r->word.size <= LONGEST_WORD && !strchr("\n&;", *skip_blanks(r->at))) {
        if (*r->at == '^' && continuation(r->at))
            r->at = continuation(r->at);
        else if (*r->at == '"')
            r->at++;
        else if (!expand_cmd(r))
            moe_buf_putc(&r->word, *r->at++);
    }
}

static int read_word(reader *r)
{
    moe_buf_truncate(&r->word, 0);
    r->splits = false;
    if (follows_set(r->t) && assigned_name(r->at))
        read_setting(r);
    else if (moe_starts_with(r->at, "$env:"))
        r->at += strlen("$env:");
    while (r->word.size <= LONGEST_WORD && !ends_word(r)) {
        const bool at_start = !r->word.size || r->word.data[r->word.size - 1] == '=';
        if (*r->at == '"' || *r->at == '\'' || (at_start && curly_at(r->at))) {
            if (read_quoted(r) < 0)
                return -1;
        } else if (!expand_unquoted(r)) {
            /* Before a letter, a backslash is part of a Windows path or of a pattern. */
            r->at += *r->at == '\\' && strchr(" \"'\\$;&|#()", r->at[1]);
            moe_buf_putc(&r->word, *r->at++);
        }
    }
    if (r->word.failed)
        return moe_fail_memory(&r->t->err);
    if (r->word.size > LONGEST_WORD)
        return moe_fail(&r->t->err, MOE_E_INVALID, "a word has over %d bytes", LONGEST_WORD);
    if (r->splits)
        return add_split(r->t, word_so_far(r));
    return add_word(r->t, format(r->t, "%s", word_so_far(r)));
}

/* Passes blanks, comments, Markdown's fences, continuations and the prompts that follow those. */
static const char *skip_filler(const char *at)
{
    for (;;) {
        at = skip_blanks(at);
        if (*at == '#' || moe_starts_with(at, "```")) {
            at += strcspn(at, "\n");
        } else if (moe_starts_with(at, "`#")) {
            at += 1 + strcspn(at + 1, "`\n");
            at += *at == '`';
        } else if (continuation(at)) {
            at = skip_blanks(continuation(at));
            if (*at == '>' && looks_like_flag(skip_blanks(at + strspn(at, ">"))))
                at += strspn(at, ">");
        } else if (*at && strchr("\\^`", *at) && (is_gap(at + 1) || looks_like_flag(at + 1))) {
            at++; /* the lines were joined, and their marks left in */
        } else {
            return at;
        }
    }
}

/* The size of what ends a command here: a new line, an operator or a redirection. */
static size_t separator_at(const char *at)
{
    if (moe_starts_with(at, "2>") || moe_starts_with(at, "1>"))
        return 2;
    return *at == '\n' ? 1 : strspn(at, ";&|>");
}

int read_text(translation *t, const char *text)
{
    if (!moe_utf8_valid(text, strlen(text)))
        return moe_fail(&t->err, MOE_E_INVALID, "the command is not UTF-8 text");
    reader r = {.t = t, .at = text};
    int status = 0;
    for (bool ended = false; status == 0 && *(r.at = skip_filler(r.at));) {
        if (separator_at(r.at)) {
            r.at += separator_at(r.at);
            ended = true;
            continue;
        }
        /* No command starts with a flag, so that line has only lost its continuation. */
        status = ended && !looks_like_flag(r.at) ? add_word(t, NULL) : 0;
        status = status < 0 ? status : read_word(&r);
        ended = false;
    }
    moe_buf_free(&r.word);
    return status;
}

static bool opens_curly(const char *word)
{
    const char *equals = strchr(word, '=');
    return curly_at(word) || (equals && curly_at(equals + 1));
}

static bool closes_curly(const char *word)
{
    const size_t size = strlen(word), mark = strlen(curly_doubles[0]);
    return size >= mark && curly_at(word + size - mark);
}

/* What a shell makes of "8192\ --port". */
static bool is_joined(translation *t, const char *word)
{
    const char *space = strchr(word, ' ');
    return space && !strchr(space + 1, ' ') && known_flag_at(t, space + 1) &&
           access(word, F_OK) != 0;
}

/* The caller's shell has split these already, but knew nothing of typography or of cmd. */
int read_arguments(translation *t, int count, char **arguments)
{
    for (int i = 0; i < count; i++) {
        char *word = format(t, "%s", arguments[i]);
        const bool curly = opens_curly(word);
        while (curly && !closes_curly(word) && i + 1 < count && strlen(word) < LONGEST_WORD)
            word = format(t, "%s %s", word, arguments[++i]);
        if (moe_ends_with(word, "\r"))
            word[strlen(word) - 1] = '\0';
        if (!moe_utf8_valid(word, strlen(word)))
            return moe_fail(&t->err, MOE_E_INVALID, "argument %d is not UTF-8 text", i + 1);

        const char *bare = skip_blanks(word);
        if (*arguments[i] && (!*bare || (continuation(bare) && !*continuation(bare))))
            continue;
        if (!curly && is_joined(t, word)) {
            if (add_split(t, word) < 0)
                return -1;
            continue;
        }
        const bool unsplit = curly || (has_mark(word, odd_blanks) && access(word, F_OK) != 0);
        if ((unsplit ? read_text(t, word) : add_word(t, looks_like_flag(bare) ? bare : word)) < 0)
            return -1;
    }
    return 0;
}
