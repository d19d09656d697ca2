/* The sorted list serves as a trie: each byte of the text narrows a range of it. */
#include "engine/text/tokenizer/added.h"

#include <stdlib.h>
#include <string.h>

#include "engine/base/numbers.h"
#include "engine/base/utf8.h"

/* Bounds the work at each position of a text. */
#define MAX_TOKEN_SIZE 256

static unsigned match_bit(uint8_t kind)
{
    return kind == MOE_TOKEN_CONTROL ? MOE_MATCH_CONTROL
                                     : (kind == MOE_TOKEN_TAG ? MOE_MATCH_TAGS : 0);
}

static int compare(const void *left, const void *right)
{
    const moe_added_token *a = left, *b = right;
    const int order =
        memcmp(a->text.data, b->text.data, moe_least_size(a->text.size, b->text.size));
    if (order)
        return order;
    return a->text.size != b->text.size ? (int)a->text.size - (int)b->text.size : a->id - b->id;
}

int moe_added_init(moe_added *added, const moe_vocab *vocab, moe_error *err)
{
    size_t most = 1;
    for (int32_t id = 0; id < vocab->count; id++)
        most += match_bit(vocab->kinds[id]) != 0;
    added->tokens = calloc(most, sizeof(*added->tokens));
    if (!added->tokens)
        return moe_fail_memory(err);

    for (int32_t id = 0; id < vocab->count; id++) {
        const moe_added_token token = {vocab->tokens[id], id, match_bit(vocab->kinds[id])};
        if (!token.match || !token.text.size)
            continue;
        if (token.text.size > MAX_TOKEN_SIZE || !moe_utf8_valid(token.text.data, token.text.size)) {
            return moe_fail(err, MOE_E_INVALID,
                            "added token %d is not UTF-8 text of at most %d bytes", id,
                            MAX_TOKEN_SIZE);
        }
        added->tokens[added->count++] = token;
        added->starts[(uint8_t)token.text.data[0]] |= (uint8_t)token.match;
    }
    qsort(added->tokens, added->count, sizeof(*added->tokens), compare);
    return 0;
}

/* Tokens that share their first `depth` bytes. */
typedef struct range {
    const moe_added_token *first, *end;
    size_t depth;
} range;

static const moe_added_token *first_from(range r, int byte)
{
    while (r.first < r.end) {
        const moe_added_token *middle = r.first + (r.end - r.first) / 2;
        if (middle->text.size == r.depth || (uint8_t)middle->text.data[r.depth] < byte)
            r.first = middle + 1;
        else
            r.end = middle;
    }
    return r.first;
}

static bool narrow(range *r, char byte)
{
    r->first = first_from(*r, (uint8_t)byte);
    r->end = first_from(*r, (uint8_t)byte + 1);
    r->depth++;
    return r->first < r->end;
}

int32_t moe_added_find(const moe_added *added, moe_str text)
{
    range r = {added->tokens, added->tokens + added->count, 0};
    for (size_t i = 0; i < text.size && narrow(&r, text.data[i]); i++) {
        if (r.depth == text.size && r.first->text.size == text.size)
            return r.first->id;
    }
    return -1;
}

static const moe_added_token *longest_at(const moe_added *added, moe_added_cursor c)
{
    const moe_added_token *longest = NULL;
    range r = {added->tokens, added->tokens + added->count, 0};
    unsigned allowed = MOE_MATCH_ALL;
    for (; c.at < c.text.size && narrow(&r, c.text.data[c.at]); c.at++) {
        while (c.stretch->end <= c.at)
            c.stretch++;
        allowed &= c.stretch->match;
        if (r.first->text.size == r.depth && (r.first->match & allowed))
            longest = r.first;
    }
    return longest;
}

const moe_added_token *moe_added_next(const moe_added *added, moe_added_cursor *cursor)
{
    for (; cursor->at < cursor->text.size; cursor->at++) {
        while (cursor->stretch->end <= cursor->at)
            cursor->stretch++;
        if (!(added->starts[(uint8_t)cursor->text.data[cursor->at]] & cursor->stretch->match))
            continue;
        const moe_added_token *token = longest_at(added, *cursor);
        if (token)
            return token;
    }
    return NULL;
}
