#include "engine/files/vocab.h"

#include <stdlib.h>
#include <string.h>

#include "engine/base/numbers.h"

#define CHAT_PATTERN(letters, digits, not_punctuation)                        \
    "(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\\r\\n\\p{L}\\p{N}]?" letters "+|" digits \
    "| ?[^\\s" not_punctuation "]+[\\r\\n]*|\\s*[\\r\\n]+|\\s+(?!\\S)|\\s+"
#define QWEN2 CHAT_PATTERN("\\p{L}", "\\p{N}", "\\p{L}\\p{N}")
#define QWEN35 CHAT_PATTERN("[\\p{L}\\p{M}]", "\\p{N}", "\\p{L}\\p{M}\\p{N}")
#define LLAMA3 CHAT_PATTERN("\\p{L}", "\\p{N}{1,3}", "\\p{L}\\p{N}")

/* Of two names for the same rules, the first is the one written to files. */
static const moe_splitter_rules splitters[] = {
    {.name = "qwen35", .pattern = QWEN35, .nfc = true},
    {.name = "qwen2", .pattern = QWEN2, .nfc = true},
    {.name = "deepseek-r1-qwen", .pattern = QWEN2, .nfc = true},
    {.name = "llama-bpe", .pattern = LLAMA3, .ignore_merges = true},
    {.name = "llama3", .pattern = LLAMA3, .ignore_merges = true},
    {.name = "smaug-bpe", .pattern = LLAMA3},
    {.name = "smollm", .digits_first = true},
    {.name = "gpt-2"},
};

const moe_splitter_rules *moe_splitter_by_name(const char *name, moe_error *err)
{
    for (int i = 0; i < MOE_COUNT(splitters); i++) {
        if (!strcmp(splitters[i].name, name))
            return &splitters[i];
    }
    moe_buf known = {0};
    for (int i = 0; i < MOE_COUNT(splitters); i++)
        moe_buf_printf(&known, "%s%s", i ? ", " : "", splitters[i].name);
    moe_fail(err, MOE_E_INVALID, "unsupported pre-tokenizer \"%s\" (supported: %s)", name,
             known.failed ? "?" : known.data);
    moe_buf_free(&known);
    return NULL;
}

const moe_splitter_rules *moe_splitter_by_rules(const moe_splitter_rules *wanted)
{
    for (int i = 0; i < MOE_COUNT(splitters); i++) {
        const moe_splitter_rules *s = &splitters[i];
        const bool same_pattern = s->pattern && wanted->pattern
                                      ? !strcmp(s->pattern, wanted->pattern)
                                      : s->pattern == wanted->pattern;
        if (same_pattern && s->digits_first == wanted->digits_first && s->nfc == wanted->nfc &&
            s->ignore_merges == wanted->ignore_merges)
            return s;
    }
    return NULL;
}

/* Visible Latin-1 stands for itself; the other 68 bytes follow each other from U+0100. */
int moe_vocab_next_byte(moe_str text, size_t *at)
{
    int c = (uint8_t)text.data[(*at)++];
    if (c < 0x80)
        return c > ' ' && c < 0x7F ? c : -1;
    if (c < 0xC2 || c > 0xC5 || *at == text.size || (text.data[*at] & 0xC0) != 0x80)
        return -1;

    c = (c & 0x1F) << 6 | (text.data[(*at)++] & 0x3F);
    if (c < 0x100)
        return c > 0xA0 && c != 0xAD ? c : -1;
    if (c <= 0x120)
        return c - 0x100;
    if (c <= 0x142)
        return c - 0x121 + 0x7F;
    return c == 0x143 ? 0xAD : -1;
}

void moe_vocab_add_stop(moe_vocab *vocab, int64_t id)
{
    if (id < 0 || id >= vocab->count || vocab->stop_count == MOE_MAX_STOP_TOKENS)
        return;
    for (int i = 0; i < vocab->stop_count; i++) {
        if (vocab->stops[i] == id)
            return;
    }
    vocab->stops[vocab->stop_count++] = (int32_t)id;
}

void moe_vocab_add_usual_stops(moe_vocab *vocab)
{
    static const char *const usual[] = {"<|im_end|>", "<|endoftext|>",   "<|eot_id|>",
                                        "<|eom_id|>", "<|end_of_text|>", "<|end|>"};
    moe_vocab_add_stop(vocab, vocab->eos);
    for (int id = 0; id < vocab->count; id++) {
        for (int i = 0; vocab->kinds[id] == MOE_TOKEN_CONTROL && i < MOE_COUNT(usual); i++) {
            if (moe_str_is(vocab->tokens[id], usual[i]))
                moe_vocab_add_stop(vocab, id);
        }
    }
}

void moe_vocab_free(moe_vocab *vocab)
{
    free(vocab->tokens);
    free(vocab->kinds);
    free(vocab->merges);
    free(vocab->storage);
    *vocab = (moe_vocab){0};
}
