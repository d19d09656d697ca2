/* The stages, as in the `tokenizers` library: cut out added tokens, normalize, split, merge. */
#include "engine/text/tokenizer.h"

#include <stdlib.h>

#include "engine/base/utf8.h"
#include "engine/text/tokenizer/added.h"
#include "engine/text/tokenizer/merge.h"
#include "engine/text/tokenizer/nfc.h"
#include "engine/text/tokenizer/splitter.h"

struct moe_tokenizer {
    const moe_vocab *vocab;
    const moe_splitter_rules *rules;
    moe_splitter splitter;
    moe_added added;
    moe_bpe_tables tables;

    /*
     * [count]: merging this token's bytes is known to give the token, so a word that spells it
     * needs no merging. Learnt during use, since trying every token would slow each start.
     */
    atomic_bool *whole;
};

/* The state of one call. */
typedef struct job {
    const moe_tokenizer *tokenizer;
    pcre2_match_data *match;
    moe_merger merger;
    moe_buf normalized;
    size_t limit;
    moe_tokens *out;
    moe_error *err;
    const moe_stretch *stretches;
    size_t stretch_count, stretches_ended;
} job;

static int init(moe_tokenizer *t, const moe_vocab *vocab, moe_error *err)
{
    t->vocab = vocab;
    t->rules = moe_splitter_by_name(vocab->splitter, err);
    if (!t->rules || moe_splitter_init(&t->splitter, t->rules, err) ||
        moe_bpe_tables_init(&t->tables, vocab, err) || moe_added_init(&t->added, vocab, err))
        return -1;
    t->whole = calloc((size_t)vocab->count, sizeof(*t->whole));
    return t->whole ? 0 : moe_fail_memory(err);
}

moe_tokenizer *moe_tokenizer_new(const moe_vocab *vocab, moe_error *err)
{
    moe_tokenizer *tokenizer = calloc(1, sizeof(*tokenizer));
    if (tokenizer ? init(tokenizer, vocab, err) : moe_fail_memory(err)) {
        moe_tokenizer_free(tokenizer);
        return NULL;
    }
    return tokenizer;
}

void moe_tokenizer_free(moe_tokenizer *tokenizer)
{
    if (!tokenizer)
        return;
    moe_splitter_free(&tokenizer->splitter);
    moe_bpe_tables_free(&tokenizer->tables);
    free(tokenizer->added.tokens);
    free(tokenizer->whole);
    free(tokenizer);
}

static bool encode_word(job *j, moe_str word)
{
    const moe_tokenizer *t = j->tokenizer;
    const int32_t id = moe_bpe_find(&t->tables, word);
    const bool is_token = id >= 0 && t->vocab->kinds[id] == MOE_TOKEN_NORMAL;
    if (is_token &&
        (t->rules->ignore_merges || atomic_load_explicit(&t->whole[id], memory_order_relaxed)))
        return moe_tokens_push(j->out, id);

    const size_t first = j->out->count;
    if (!moe_merge_word(&j->merger, word, j->limit, j->out))
        return false;
    if (is_token && j->out->count > first && j->out->ids[first] == id)
        atomic_store_explicit(&t->whole[id], true, memory_order_relaxed);
    return true;
}

/* Before the tokens of the text that ends at byte `end`. */
static void end_stretches(job *j, size_t end)
{
    while (j->out->stretch_ends && j->stretches_ended < j->stretch_count &&
           j->stretches[j->stretches_ended].end < end)
        j->out->stretch_ends[j->stretches_ended++] = j->out->count;
}

/* Text between added tokens. Where normalizing changes its size, offsets hold only near its end. */
static int encode_plain(job *j, moe_str text, size_t end)
{
    if (j->tokenizer->rules->nfc && moe_utf8_ascii_prefix(text.data, text.size) < text.size) {
        moe_buf_truncate(&j->normalized, 0);
        moe_nfc(&j->normalized, text);
        if (j->normalized.failed)
            return moe_fail_memory(j->err);
        text = moe_buf_str(&j->normalized);
    }
    while (text.size && j->out->count <= j->limit) {
        const size_t size = moe_splitter_word(&j->tokenizer->splitter, text, j->match, j->err);
        if (!size)
            return -1;
        const size_t rest = text.size - size;
        end_stretches(j, end > rest ? end - rest : 0);
        if (!encode_word(j, (moe_str){text.data, size}))
            return moe_fail_memory(j->err);
        text = (moe_str){text.data + size, rest};
    }
    return 0;
}

static int encode(job *j, moe_added_cursor cursor)
{
    while (cursor.at < cursor.text.size && j->out->count <= j->limit) {
        const size_t start = cursor.at;
        const moe_added_token *added = moe_added_next(&j->tokenizer->added, &cursor);
        if (encode_plain(j, (moe_str){cursor.text.data + start, cursor.at - start}, cursor.at))
            return -1;
        if (!added || j->out->count > j->limit)
            break;
        cursor.at += added->text.size;
        end_stretches(j, cursor.at);
        if (!moe_tokens_push(j->out, added->id))
            return moe_fail_memory(j->err);
    }
    end_stretches(j, SIZE_MAX);
    return 0;
}

int moe_tokenize(const moe_tokenizer *tokenizer, moe_str text, const moe_stretch *stretches,
                 size_t stretch_count, size_t limit, moe_tokens *out, moe_error *err)
{
    /* PCRE2 and utf8proc are told to trust the text, so a caller's slip must end here. */
    if (!moe_utf8_valid(text.data, text.size))
        return moe_fail(err, MOE_E_INVALID, "the text is not valid UTF-8");
    if (text.size && (!stretch_count || stretches[stretch_count - 1].end < text.size))
        return moe_fail(err, MOE_E_SYSTEM, "the stretches do not cover the text");

    job j = {.tokenizer = tokenizer,
             .match = pcre2_match_data_create(1, NULL),
             .merger = {.tables = &tokenizer->tables},
             .limit = limit,
             .out = out,
             .err = err,
             .stretches = stretches,
             .stretch_count = stretch_count};
    const int result =
        j.match ? encode(&j, (moe_added_cursor){text, 0, stretches}) : moe_fail_memory(err);
    pcre2_match_data_free(j.match);
    moe_merger_free(&j.merger);
    moe_buf_free(&j.normalized);
    return result;
}

moe_str moe_token_bytes(const moe_tokenizer *tokenizer, int32_t id)
{
    return moe_bpe_bytes(&tokenizer->tables, id);
}

int32_t moe_token_find_added(const moe_tokenizer *tokenizer, const char *text)
{
    return moe_added_find(&tokenizer->added, moe_str_of(text));
}
