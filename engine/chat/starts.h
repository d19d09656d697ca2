/* Where a prompt's messages start, in tokens. */
#ifndef MOE_CHAT_STARTS_H
#define MOE_CHAT_STARTS_H

#include "engine/cache/marks.h"
#include "engine/chat/prompt.h"

/*
 * `tokens` is the whole prompt, with the `stretch_ends` of its spans. Returns an array from
 * malloc(), or NULL.
 */
moe_mark *moe_find_starts(const moe_prompt *prompt, const moe_vocab *vocab,
                          const moe_tokens *tokens, int *count);

#endif
