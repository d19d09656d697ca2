/* What guides need to know of a model's tokens. It never changes, so threads may share it. */
#ifndef MOE_CHAT_GUIDE_SIGNS_H
#define MOE_CHAT_GUIDE_SIGNS_H

#include "engine/text/grammar.h"

typedef struct moe_signs {
    const moe_vocab *vocab;
    const moe_tokenizer *tokenizer;
    moe_lexicon *lexicon;
    moe_tokens closing; /* end a thought as templates do */

    /* The few that can be part of a call's tags or of the space around them, or open a thought. */
    int32_t *markup;
    int markup_count;

    size_t words;       /* of a mask */
    uint32_t *no_calls; /* all but those that hold a call's opening tag */
    uint32_t *inked;    /* those that print more than white space, and no think tag */
} moe_signs;

/* The vocabulary and the tokenizer must outlive the result. */
moe_signs *moe_signs_new(const moe_vocab *vocab, const moe_tokenizer *tokenizer, moe_error *err);
void moe_signs_free(moe_signs *signs);

static inline void moe_mask_allow(uint32_t *mask, int32_t token)
{
    mask[token / 32] |= 1U << token % 32;
}

bool moe_opens_thought(moe_str piece);

#endif
