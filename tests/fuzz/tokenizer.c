/*
 * The tokenizer against the plainest way to do its work. The input is four bytes (the splitter, a
 * limit, how often the text repeats, and what each quarter of it may match), merges as
 * "LEFT\xFERIGHT\xFE", then "\xFF" and the text.
 */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <utf8proc.h>

#include "engine/base/numbers.h"
#include "engine/base/utf8.h"
#include "engine/text/tokenizer.h"
#include "engine/text/tokenizer/merge.h"
#include "engine/text/tokenizer/splitter.h"
#include "tests/fuzz/fuzz.h"

enum {
    FIRST_TAG = 259,
    FIRST_MERGED = 263,
    MAX_MERGES = 64,
    MAX_TOKENS = FIRST_MERGED + 3 * MAX_MERGES,
    MAX_PIECE = 16,
    MAX_REPEATED = 3000, /* bytes: several of the merger's windows */
    STRETCHES = 4,
};

static const char *const splitters[] = {"qwen2", "qwen35", "llama-bpe", "smollm", "gpt-2"};
static const char *const added[FIRST_MERGED - 256] = {
    "<|im_end|>", "<|im_start|>", "<think>>", "<think>", "<|im_end|>\n", "<<", "<é",
};

typedef struct vocabulary {
    moe_vocab vocab;
    moe_splitter splitter;
    const moe_splitter_rules *rules;
    char bytes[MAX_TOKENS][2 * MAX_PIECE], spellings[MAX_TOKENS][4 * MAX_PIECE];
    char merge_text[MAX_MERGES][4 * MAX_PIECE + 1];
    moe_str plain[MAX_TOKENS], tokens[MAX_TOKENS], merges[MAX_MERGES];
    uint8_t kinds[MAX_TOKENS];
    int32_t merged[MAX_MERGES];
    uint8_t strength[MAX_TOKENS][MAX_TOKENS]; /* of a pair: MAX_MERGES less its rank, or 0 */
} vocabulary;

/* GPT-2's byte alphabet. */
static size_t spell(char *out, moe_str bytes)
{
    size_t size = 0;
    for (size_t i = 0; i < bytes.size; i++) {
        const int b = (uint8_t)bytes.data[i];
        const int code = b <= 32 ? 256 + b : b >= 127 && b <= 160 ? 162 + b : b == 173 ? 323 : b;
        size += (size_t)utf8proc_encode_char(code, (uint8_t *)out + size);
    }
    return size;
}

static int32_t add_token(vocabulary *v, moe_str bytes, moe_token_kind kind)
{
    const int32_t id = v->vocab.count++;
    v->plain[id] = v->tokens[id] =
        (moe_str){memcpy(v->bytes[id], bytes.data, bytes.size), bytes.size};
    v->kinds[id] = (uint8_t)kind;
    if (kind == MOE_TOKEN_NORMAL)
        v->tokens[id] = (moe_str){v->spellings[id], spell(v->spellings[id], bytes)};
    return id;
}

static int32_t find_token(const vocabulary *v, moe_str bytes)
{
    if (bytes.size == 1)
        return (uint8_t)bytes.data[0];
    for (int32_t id = FIRST_MERGED; id < v->vocab.count; id++)
        if (fuzz_same(v->plain[id], bytes))
            return id;
    return -1;
}

static int32_t token_for(vocabulary *v, moe_str bytes)
{
    const int32_t id = find_token(v, bytes);
    return id >= 0 ? id : add_token(v, bytes, MOE_TOKEN_NORMAL);
}

static bool is_piece(moe_str text)
{
    return text.size && text.size <= MAX_PIECE && !memchr(text.data, '<', text.size);
}

static void add_merge(vocabulary *v, moe_str left, moe_str right)
{
    const int32_t first = token_for(v, left), second = token_for(v, right);
    if (v->strength[first][second])
        return;
    const int rank = v->vocab.merge_count++;
    char both[2 * MAX_PIECE], *text = v->merge_text[rank];
    memcpy(mempcpy(both, left.data, left.size), right.data, right.size);
    v->merged[rank] = token_for(v, (moe_str){both, left.size + right.size});
    v->strength[first][second] = (uint8_t)(MAX_MERGES - rank);

    size_t size = spell(text, left);
    text[size++] = ' ';
    v->merges[rank] = (moe_str){text, size + spell(text + size, right)};
}

static vocabulary *make_vocabulary(const char *splitter, moe_str merges)
{
    vocabulary *v = calloc(1, sizeof(*v));
    REQUIRE(v);
    v->vocab = (moe_vocab){.tokens = v->tokens, .kinds = v->kinds, .merges = v->merges};
    snprintf(v->vocab.splitter, sizeof(v->vocab.splitter), "%s", splitter);
    for (int byte = 0; byte < 256; byte++)
        add_token(v, (moe_str){&(char){(char)byte}, 1}, MOE_TOKEN_NORMAL);
    for (int id = 256; id < FIRST_MERGED; id++)
        add_token(v, moe_str_of(added[id - 256]),
                  id < FIRST_TAG ? MOE_TOKEN_CONTROL : MOE_TOKEN_TAG);
    while (merges.size && v->vocab.merge_count < MAX_MERGES) {
        const moe_str left = fuzz_take(&merges, "\xFE", 1), right = fuzz_take(&merges, "\xFE", 1);
        if (is_piece(left) && is_piece(right))
            add_merge(v, left, right);
    }
    moe_error err;
    v->rules = moe_splitter_by_name(splitter, &err);
    REQUIRE(v->rules && !moe_splitter_init(&v->splitter, v->rules, &err));
    return v;
}

/* Makes the leftmost of the best merges, until there is none. */
static void expect_word(const vocabulary *v, moe_str word, moe_tokens *out)
{
    if (v->rules->ignore_merges && find_token(v, word) >= 0) {
        REQUIRE(moe_tokens_push(out, find_token(v, word)));
        return;
    }
    for (size_t i = 0; i < word.size; i++)
        REQUIRE(moe_tokens_push(out, (uint8_t)word.data[i]));
    int32_t *ids = out->ids + out->count - word.size;
    uint8_t *strengths = calloc(word.size, 1); /* of each token with the next */
    REQUIRE(strengths);
    for (size_t i = 0; i + 1 < word.size; i++)
        strengths[i] = v->strength[ids[i]][ids[i + 1]];

    for (size_t count = word.size;; out->count--) {
        int rank = 0;
        const uint8_t *found = NULL;
        for (; !found && rank < v->vocab.merge_count; rank++)
            found = memchr(strengths, MAX_MERGES - rank, count - 1);
        if (!found)
            break;
        const size_t at = (size_t)(found - strengths), after = --count - at - 1;
        ids[at] = v->merged[rank - 1];
        memmove(ids + at + 1, ids + at + 2, after * sizeof(*ids));
        memmove(strengths + at + 1, strengths + at + 2, after);
        if (at)
            strengths[at - 1] = v->strength[ids[at - 1]][ids[at]];
        if (after)
            strengths[at] = v->strength[ids[at]][ids[at + 1]];
    }
    free(strengths);
}

static void expect_plain(const vocabulary *v, moe_str text, moe_tokens *out)
{
    uint8_t *normal = NULL;
    if (v->rules->nfc && text.size) {
        text.size = (size_t)utf8proc_map((const uint8_t *)text.data, (ssize_t)text.size, &normal,
                                         UTF8PROC_STABLE | UTF8PROC_COMPOSE);
        text.data = (const char *)normal;
    }
    pcre2_match_data *match = pcre2_match_data_create(1, NULL);
    while (text.size) {
        moe_error err;
        const size_t size = moe_splitter_word(&v->splitter, text, match, &err);
        REQUIRE(size > 0 && size <= text.size && moe_utf8_valid(text.data, size));
        expect_word(v, (moe_str){text.data, size}, out);
        text = (moe_str){text.data + size, text.size - size};
    }
    pcre2_match_data_free(match);
    free(normal);
}

static int32_t longest_added(const vocabulary *v, moe_str text, size_t at,
                             const moe_stretch *stretches)
{
    int32_t longest = -1;
    for (int32_t id = 256; id < FIRST_MERGED && text.data[at] == '<'; id++) {
        const size_t size = v->plain[id].size;
        bool fits = size <= text.size - at && !memcmp(text.data + at, v->bytes[id], size);
        for (size_t i = 0, start = 0; i < STRETCHES; start = stretches[i++].end)
            if (start < stretches[i].end && start < at + size && at < stretches[i].end)
                fits &=
                    !!(stretches[i].match & (id < FIRST_TAG ? MOE_MATCH_CONTROL : MOE_MATCH_TAGS));
        if (fits && (longest < 0 || size > v->plain[longest].size))
            longest = id;
    }
    return longest;
}

static moe_tokens expect(const vocabulary *v, moe_str text, const moe_stretch *stretches)
{
    moe_tokens out = {0};
    size_t start = 0;
    for (size_t at = 0; at < text.size; at++) {
        const int32_t id = at < start ? -1 : longest_added(v, text, at, stretches);
        if (id < 0)
            continue;
        expect_plain(v, (moe_str){text.data + start, at - start}, &out);
        REQUIRE(moe_tokens_push(&out, id));
        start = at + v->plain[id].size;
    }
    expect_plain(v, (moe_str){text.data + start, text.size - start}, &out);
    return out;
}

static moe_str ids_of(const moe_tokens *tokens)
{
    return (moe_str){(const char *)tokens->ids, tokens->count * sizeof(*tokens->ids)};
}

static void check_text(const vocabulary *v, const moe_tokenizer *tokenizer, moe_str text,
                       const moe_stretch *stretches, size_t limit)
{
    moe_tokens all = {0}, limited = {0};
    moe_error err = {0};
    if (moe_tokenize(tokenizer, text, stretches, STRETCHES, SIZE_MAX, &all, &err)) {
        fuzz_check_error(&err);
        REQUIRE(!moe_utf8_valid(text.data, text.size));
        return;
    }
    fuzz_accepted++;
    moe_buf decoded = {0};
    for (size_t i = 0; i < all.count; i++) {
        const moe_str bytes = moe_token_bytes(tokenizer, all.ids[i]);
        moe_buf_add(&decoded, bytes.data, bytes.size);
    }
    REQUIRE(v->rules->nfc || fuzz_same(moe_buf_str(&decoded), text));

    /* utf8proc up to 2.9 loses U+11A7 after a Hangul syllable. */
    if (!memmem(text.data, text.size, "\u11A7", 3)) {
        moe_tokens expected = expect(v, text, stretches);
        REQUIRE(fuzz_same(ids_of(&all), ids_of(&expected)));
        free(expected.ids);
    }
    /* This also uses the whole words that the first call learnt. */
    REQUIRE(!moe_tokenize(tokenizer, text, stretches, STRETCHES, limit, &limited, &err));
    REQUIRE(all.count > limit ? limited.count > limit : fuzz_same(ids_of(&all), ids_of(&limited)));
    moe_buf_free(&decoded);
    free(limited.ids);
    free(all.ids);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    moe_str rest = {(const char *)data, size};
    const size_t splitter = fuzz_take_byte(&rest) % MOE_COUNT(splitters);
    const size_t limit = fuzz_take_byte(&rest), repeats = fuzz_take_byte(&rest);
    const unsigned matches = fuzz_take_byte(&rest);
    vocabulary *v = make_vocabulary(splitters[splitter], fuzz_take(&rest, "\xFF", 1));

    moe_buf text = {0};
    moe_buf_add(&text, rest.data, rest.size);
    for (size_t i = 0; i < repeats * repeats && text.size + rest.size <= MAX_REPEATED; i++)
        moe_buf_add(&text, rest.data, rest.size);
    moe_stretch stretches[STRETCHES];
    for (size_t i = 0; i < STRETCHES; i++)
        stretches[i] = (moe_stretch){text.size * (i + 1) / STRETCHES, matches >> 2 * i & 3};

    moe_error err;
    moe_tokenizer *tokenizer = moe_tokenizer_new(&v->vocab, &err);
    REQUIRE(tokenizer);
    char *exact = fuzz_copy(moe_buf_str(&text));
    check_text(v, tokenizer, (moe_str){exact, text.size}, stretches, limit * limit / 16);
    free(exact);
    moe_tokenizer_free(tokenizer);
    moe_buf_free(&text);
    moe_splitter_free(&v->splitter);
    free(v);
    return 0;
}
