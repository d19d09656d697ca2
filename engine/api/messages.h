/* The conversation in a body of OpenAI's chat completions. */
#ifndef MOE_API_MESSAGES_H
#define MOE_API_MESSAGES_H

#include "engine/api/history.h"

/* Fills a zeroed conversation, which the caller frees on failure too. */
void moe_read_conversation(const moe_field *body, moe_conversation *conversation);

#endif
