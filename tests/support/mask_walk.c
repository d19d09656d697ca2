#include "tests/support/mask_walk.h"

#include <stdlib.h>

#include "kernels/selection.h"
#include "tests/support/random.h"

#define BYTES 256

/* Returns a token that is allowed, or -1. */
static int32_t choose(mask_walk *walk, moe_match *match, uint32_t *mask, int32_t *allowed)
{
    int count = 0, bytes = 0;
    moe_match_mask(match, walk->lexicon, mask);
    for (int32_t token = 0; token < walk->vocab->count; token++) {
        const bool is_set = mask[token / 32] >> token % 32 & 1;
        if (is_set != moe_match_allows(match, walk->lexicon, token))
            walk->fault = "a mask differs from the tokens that are allowed";
        if (is_set)
            allowed[count++] = token;
        bytes += is_set && token < BYTES;
    }
    if (!bytes && (count || !moe_match_complete(match)))
        walk->fault = "no byte can follow";
    if (!count)
        return -1;
    const int first = count > bytes && random_below(&walk->seed, 4) ? bytes : 0;
    return allowed[first + random_below(&walk->seed, count - first)];
}

bool walk_masks(mask_walk *walk, moe_match *match, int most_tokens, moe_buf *text)
{
    uint32_t *mask = calloc((size_t)moe_mask_words(walk->vocab->count), sizeof(*mask));
    int32_t *allowed = calloc((size_t)walk->vocab->count, sizeof(*allowed));
    for (int i = 0; i < most_tokens && !walk->fault; i++) {
        const int32_t token = choose(walk, match, mask, allowed);
        if (token < 0 || (moe_match_complete(match) && !random_below(&walk->seed, 3)))
            break;
        const moe_str piece = moe_token_bytes(walk->tokenizer, token);
        if (moe_match_feed(match, piece) != piece.size)
            walk->fault = "a token that was allowed does not fit";
        moe_buf_add(text, piece.data, piece.size);
    }
    free(mask);
    free(allowed);
    return moe_match_complete(match) && !walk->fault;
}
