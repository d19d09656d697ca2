/*
 * Each pattern matches at any position, so words are found by anchored matches in a row. Each
 * repeats single characters only, for which PCRE2 needs no stack, however long the run.
 */
#include "engine/text/tokenizer/splitter.h"

#define CONTRACTIONS "'s|'t|'re|'ve|'m|'ll|'d"
#define BYTE_LEVEL CONTRACTIONS "| ?\\p{L}+| ?\\p{N}+| ?[^\\s\\p{L}\\p{N}]+|\\s+(?!\\S)|\\s+"

/* The same on text already cut around each digit: to white space, a digit looks like the end. */
#define BYTE_LEVEL_AFTER_DIGITS \
    CONTRACTIONS "| ?\\p{L}+|\\p{N}| ?[^\\s\\p{L}\\p{N}]+|\\s+(?![^\\s\\p{N}])|\\s+"

/* Unicode's White_Space, which is the `tokenizers` library's \s. PCRE2's adds U+180E. */
#define WHITE_SPACE "\\t-\\r\\x{85}\\p{Z}"

static void spell_out_white_space(moe_buf *out, const char *pattern)
{
    bool in_class = false;
    for (const char *c = pattern; *c; c++) {
        if (c[0] == '\\' && c[1] == 's') {
            moe_buf_puts(out, in_class ? WHITE_SPACE : "[" WHITE_SPACE "]");
            c++;
        } else if (c[0] == '\\' && c[1] == 'S') {
            moe_buf_puts(out, "[^" WHITE_SPACE "]");
            c++;
        } else {
            in_class = *c == '[' || (in_class && *c != ']');
            moe_buf_putc(out, *c);
        }
    }
}

static int fail_pcre2(int code, moe_error *err)
{
    PCRE2_UCHAR message[128];
    pcre2_get_error_message(code, message, sizeof(message));
    return moe_fail(err, MOE_E_SYSTEM, "pre-tokenizer: %s", (const char *)message);
}

int moe_splitter_init(moe_splitter *splitter, const moe_splitter_rules *rules, moe_error *err)
{
    const char *built_in = rules->digits_first ? BYTE_LEVEL_AFTER_DIGITS : BYTE_LEVEL;
    moe_buf pattern = {0};
    spell_out_white_space(&pattern, rules->pattern ? rules->pattern : built_in);

    int code = PCRE2_ERROR_NOMEMORY;
    PCRE2_SIZE offset;
    if (!pattern.failed) {
        splitter->code = pcre2_compile((PCRE2_SPTR)pattern.data, pattern.size,
                                       PCRE2_UTF | PCRE2_ANCHORED, &code, &offset, NULL);
    }
    moe_buf_free(&pattern);
    if (!splitter->code)
        return fail_pcre2(code, err);

    /* Stepping back over a long run of spaces is linear, but counts against this limit. */
    splitter->limits = pcre2_match_context_create(NULL);
    if (!splitter->limits)
        return moe_fail_memory(err);
    pcre2_set_match_limit(splitter->limits, UINT32_MAX);

    /* Where executable memory is forbidden, the interpreter gives the same words. */
    splitter->jit = !pcre2_jit_compile(splitter->code, PCRE2_JIT_COMPLETE);
    return 0;
}

void moe_splitter_free(moe_splitter *splitter)
{
    pcre2_code_free(splitter->code);
    pcre2_match_context_free(splitter->limits);
}

size_t moe_splitter_word(const moe_splitter *splitter, moe_str text, pcre2_match_data *match,
                         moe_error *err)
{
    const int code = (splitter->jit ? pcre2_jit_match
                                    : pcre2_match)(splitter->code, (PCRE2_SPTR)text.data, text.size,
                                                   0, PCRE2_NO_UTF_CHECK, match, splitter->limits);
    if (code < 0) {
        fail_pcre2(code, err);
        return 0;
    }
    return pcre2_get_ovector_pointer(match)[1];
}
