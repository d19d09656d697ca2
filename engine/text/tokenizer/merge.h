/* BPE proper: the bytes of one word become tokens, the lowest-ranked and leftmost merge first. */
#ifndef MOE_TEXT_TOKENIZER_MERGE_H
#define MOE_TEXT_TOKENIZER_MERGE_H

#include "engine/text/tokenizer.h"
#include "engine/text/tokenizer/tables.h"

/* One thread's working memory. Set `tables` and zero the rest. */
typedef struct moe_merger {
    const moe_bpe_tables *tables;
    moe_buf symbols, tree, known_bytes;
} moe_merger;

void moe_merger_free(moe_merger *merger);

/* Appends the word's tokens; it may stop once they exceed `limit`. False if memory ran out. */
bool moe_merge_word(moe_merger *merger, moe_str word, size_t limit, moe_tokens *out);

bool moe_tokens_push(moe_tokens *tokens, int32_t id);

#endif
