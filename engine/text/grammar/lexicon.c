#include "engine/text/grammar/lexicon.h"

#include <stdlib.h>
#include <string.h>

#include "engine/base/numbers.h"
#include "kernels/selection.h"

typedef struct piece {
    moe_str text;
    int32_t token;
} piece;

static bool has_any(moe_str text, const char *bytes)
{
    for (; *bytes; bytes++)
        if (memchr(text.data, *bytes, text.size))
            return true;
    return false;
}

static bool reaches_into_mark(moe_str text)
{
    static const char tags[] = "/parameter/function";
    size_t blanks = 0;
    while (blanks < text.size && moe_is_blank((uint8_t)text.data[blanks]))
        blanks++;
    return blanks == text.size || has_any(text, "<=>\n") ||
           memmem(tags, sizeof(tags) - 1, text.data, text.size);
}

static void add_text_token(moe_lexicon *lexicon, piece item)
{
    moe_spelling spelling = {0};
    for (size_t i = 0; i < item.text.size; i++)
        if (!moe_spelling_put(&spelling, NULL, (uint8_t)item.text.data[i], false))
            return;
    const uint32_t length = spelling.length + (spelling.phase != 0);
    moe_bit_set(lexicon->text, item.token);
    for (uint32_t most = length; most <= MOE_SHORT_LENGTH; most++)
        moe_bit_set(lexicon->short_text[most], item.token);
    if (length > MOE_SHORT_LENGTH)
        moe_bit_set(lexicon->tries[MOE_TOKENS_LONG].members, item.token);
}

static void classify(moe_lexicon *lexicon, piece item)
{
    const bool is_member[MOE_TOKEN_CLASSES] = {
        [MOE_TOKENS_ALL] = true,
        [MOE_TOKENS_QUOTE] = has_any(item.text, "\"\\"),
        [MOE_TOKENS_BRACKET] = has_any(item.text, ">"),
        [MOE_TOKENS_MARK] = reaches_into_mark(item.text),
        [MOE_TOKENS_TAG] = moe_str_holds(item.text, MOE_PARAMETER_END),
        [MOE_TOKENS_END_TAG] = moe_str_holds(item.text, "</"),
    };
    for (int i = 0; i < MOE_TOKEN_CLASSES; i++)
        if (is_member[i])
            moe_bit_set(lexicon->tries[i].members, item.token);
    for (size_t i = 0; i < item.text.size; i++)
        if ((uint8_t)item.text.data[i] < ' ')
            moe_bit_set(lexicon->controls, item.token);
    add_text_token(lexicon, item);
}

static size_t shared_start(moe_str a, moe_str b)
{
    size_t size = 0;
    while (size < a.size && size < b.size && a.data[size] == b.data[size])
        size++;
    return size;
}

static int by_bytes(const void *left, const void *right)
{
    const piece *a = left, *b = right;
    const int order =
        memcmp(a->text.data, b->text.data, moe_least_size(a->text.size, b->text.size));
    return order ? order : (a->text.size > b->text.size) - (a->text.size < b->text.size);
}

/* Without room for the branches, it only counts them. */
static void grow_trie(moe_lexicon *lexicon, moe_trie *trie, const piece *sorted, size_t count)
{
    uint32_t open[MOE_LONGEST_TOKEN];
    moe_str last = {0};
    trie->count = 0;
    for (const piece *item = sorted; item < sorted + count; item++) {
        if (!moe_bit_is_set(trie->members, item->token))
            continue;
        const size_t shared = shared_start(last, item->text);
        last = item->text;
        for (size_t depth = shared; depth < last.size; depth++) {
            open[depth] = trie->count++;
            if (trie->branches)
                trie->branches[open[depth]] =
                    (moe_branch){0, -1, (uint16_t)depth, (uint8_t)last.data[depth]};
        }
        for (size_t depth = 0; trie->branches && depth < last.size; depth++)
            trie->branches[open[depth]].end = trie->count;
        if (trie->branches) {
            lexicon->twins[item->token] = trie->branches[trie->count - 1].token;
            trie->branches[trie->count - 1].token = item->token;
        }
    }
}

static size_t list_pieces(piece *pieces, const moe_vocab *vocab, const moe_tokenizer *tokenizer)
{
    size_t count = 0;
    for (int32_t token = 0; token < vocab->count; token++) {
        const moe_str text = moe_token_bytes(tokenizer, token);
        bool usable =
            text.size && text.size <= MOE_LONGEST_TOKEN && vocab->kinds[token] != MOE_TOKEN_CONTROL;
        for (int i = 0; i < vocab->stop_count; i++)
            usable &= vocab->stops[i] != token;
        if (usable)
            pieces[count++] = (piece){text, token};
    }
    return count;
}

static bool take_masks(moe_lexicon *lexicon)
{
    uint32_t *next =
        calloc((3 + MOE_SHORT_LENGTH + MOE_TOKEN_CLASSES) * lexicon->words, sizeof(*next));
    if (!(lexicon->text = next))
        return false;
    lexicon->controls = next += lexicon->words;
    for (int i = 0; i <= MOE_SHORT_LENGTH; i++)
        lexicon->short_text[i] = next += lexicon->words;
    for (int i = 0; i < MOE_TOKEN_CLASSES; i++)
        lexicon->tries[i].members = next += lexicon->words;
    return true;
}

static bool fill(moe_lexicon *lexicon, piece *pieces, const moe_vocab *vocab)
{
    const size_t count = list_pieces(pieces, vocab, lexicon->tokenizer);
    lexicon->twins = calloc((size_t)vocab->count, sizeof(*lexicon->twins));
    if (!lexicon->twins || !take_masks(lexicon))
        return false;
    for (size_t i = 0; i < count; i++)
        classify(lexicon, pieces[i]);
    qsort(pieces, count, sizeof(*pieces), by_bytes);
    for (moe_trie *trie = lexicon->tries; trie < lexicon->tries + MOE_TOKEN_CLASSES; trie++) {
        grow_trie(lexicon, trie, pieces, count);
        if (!(trie->branches = calloc((size_t)trie->count + 1, sizeof(*trie->branches))))
            return false;
        grow_trie(lexicon, trie, pieces, count);
    }
    return true;
}

moe_lexicon *moe_lexicon_new(const moe_vocab *vocab, const moe_tokenizer *tokenizer, moe_error *err)
{
    moe_lexicon *lexicon = calloc(1, sizeof(*lexicon));
    piece *pieces = calloc((size_t)vocab->count, sizeof(*pieces));
    if (lexicon) {
        lexicon->tokenizer = tokenizer;
        lexicon->words = (size_t)moe_mask_words(vocab->count);
    }
    if (!lexicon || !pieces || !fill(lexicon, pieces, vocab)) {
        moe_fail_memory(err);
        moe_lexicon_free(lexicon);
        lexicon = NULL;
    }
    free(pieces);
    return lexicon;
}

void moe_lexicon_free(moe_lexicon *lexicon)
{
    if (!lexicon)
        return;
    for (int i = 0; i < MOE_TOKEN_CLASSES; i++)
        free(lexicon->tries[i].branches);
    free(lexicon->twins);
    free(lexicon->text);
    free(lexicon);
}
