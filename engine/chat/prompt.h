/* From a conversation, or from plain text, to the tokens of a prompt. */
#ifndef MOE_CHAT_PROMPT_H
#define MOE_CHAT_PROMPT_H

#include "engine/chat/conversation.h"
#include "engine/chat/habits.h"
#include "engine/chat/reply.h"
#include "engine/chat/turns.h"

/* How a model spells a conversation. */
typedef struct moe_chat_format {
    const moe_vocab *vocab;
    const moe_tokenizer *tokenizer;
    const moe_template *template;
    moe_str template_source;
    moe_habits habits;
} moe_chat_format;

typedef struct moe_prompt {
    moe_rendered rendered;
    moe_stretch *stretches; /* one a span: the added tokens that its origin may write */
    moe_thought thought;    /* where the reply begins */
    moe_source *sources;    /* of each origin, and then of the reply */
    size_t turn_count;
} moe_prompt;

/* Whether the server supplies this variable, so that a client may not. */
bool moe_prompt_reserves(const char *variable);

/* On failure `prompt` is left empty. */
int moe_prompt_render(const moe_chat_format *format, const moe_conversation *conversation,
                      moe_prompt *prompt, moe_error *err);
void moe_prompt_free(moe_prompt *prompt);

/* Puts BOS first if the model wants it and the text has not already done so. */
int moe_prompt_add_bos(const moe_vocab *vocab, moe_tokens *tokens, moe_error *err);

#endif
