/* The tools that a request of OpenAI's chat completions offers, and its choice among them. */
#ifndef MOE_API_CHAT_TOOLS_H
#define MOE_API_CHAT_TOOLS_H

#include "engine/api/fields.h"
#include "engine/chat/conversation.h"
#include "engine/chat/toolset.h"

/* Fills the toolset, and shows it in the conversation. */
void moe_read_chat_tools(const moe_field *body, moe_toolset *tools, moe_conversation *conversation);

#endif
