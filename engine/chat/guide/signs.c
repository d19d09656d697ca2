#include "engine/chat/guide/signs.h"

#include <stdlib.h>
#include <string.h>

#include "kernels/selection.h"

#include "engine/base/numbers.h"
#include "engine/chat/markup.h"

bool moe_opens_thought(moe_str piece)
{
    return moe_str_starts(moe_past_space(piece), MOE_THINK_OPEN);
}

/* Whether the text can be written from some place in the tag on. */
static bool continues(moe_str text, const char *tag)
{
    for (; (tag = strchr(tag, *text.data)) && *tag; tag++)
        if (!memcmp(text.data, tag, moe_least_size(text.size, strlen(tag))))
            return true;
    return false;
}

static bool is_markup(moe_str piece)
{
    const moe_str ink = moe_past_space(piece);
    return !ink.size || continues(ink, MOE_CALL_OPEN) || continues(ink, MOE_CALL_CLOSE) ||
           moe_opens_thought(ink);
}

/* As the reply's parser sees it: of the control tokens, only tags are read. */
static moe_str printed(const moe_signs *signs, int32_t token)
{
    const moe_str piece = moe_token_bytes(signs->tokenizer, token);
    bool silent = signs->vocab->kinds[token] == MOE_TOKEN_CONTROL &&
                  !moe_str_is(piece, MOE_CALL_OPEN) && !moe_str_is(piece, MOE_CALL_CLOSE) &&
                  !moe_str_is(piece, MOE_THINK_OPEN);
    for (int i = 0; i < signs->vocab->stop_count; i++)
        silent |= signs->vocab->stops[i] == token;
    return silent ? (moe_str){"", 0} : piece;
}

static void sort_tokens(moe_signs *signs)
{
    for (int32_t token = 0; token < signs->vocab->count; token++) {
        const moe_str piece = printed(signs, token);
        if (!moe_str_holds(piece, MOE_CALL_OPEN))
            moe_mask_allow(signs->no_calls, token);
        if (!moe_is_all_space(piece) && !moe_str_holds(piece, MOE_THINK_OPEN) &&
            !moe_str_holds(piece, MOE_THINK_CLOSE))
            moe_mask_allow(signs->inked, token);
        if (piece.size && is_markup(piece))
            signs->markup[signs->markup_count++] = token;
    }
}

moe_signs *moe_signs_new(const moe_vocab *vocab, const moe_tokenizer *tokenizer, moe_error *err)
{
    static const char closing[] = "\n" MOE_THINK_CLOSE "\n\n";
    const size_t words = (size_t)moe_mask_words(vocab->count);
    moe_signs *signs = calloc(1, sizeof(*signs) + (2 * words + vocab->count) * sizeof(uint32_t));
    if (!signs) {
        moe_fail_memory(err);
        return NULL;
    }
    uint32_t *room = (uint32_t *)(signs + 1);
    *signs = (moe_signs){.vocab = vocab,
                         .tokenizer = tokenizer,
                         .lexicon = moe_lexicon_new(vocab, tokenizer, err),
                         .words = words,
                         .no_calls = room,
                         .inked = room + words,
                         .markup = (int32_t *)(room + 2 * words)};
    const moe_stretch all = {strlen(closing), MOE_MATCH_ALL};
    if (!signs->lexicon || moe_tokenize(tokenizer, (moe_str){closing, all.end}, &all, 1, all.end,
                                        &signs->closing, err)) {
        moe_signs_free(signs);
        return NULL;
    }
    sort_tokens(signs);
    return signs;
}

void moe_signs_free(moe_signs *signs)
{
    if (!signs)
        return;
    moe_lexicon_free(signs->lexicon);
    free(signs->closing.ids);
    free(signs);
}
