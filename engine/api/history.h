/*
 * What every dialect builds a conversation with. Errors go to `blame` or to the field that is read.
 * A message or call that is returned is valid until the next is added, and is NULL after an error.
 */
#ifndef MOE_API_HISTORY_H
#define MOE_API_HISTORY_H

#include "engine/api/fields.h"
#include "engine/chat/conversation.h"

#define MOE_MAX_MESSAGES 65536

moe_role moe_read_role(moe_field field);

moe_message *moe_add_message(moe_conversation *conversation, moe_role role, moe_field blame);

/* The last message if it has this role, or else a new one: for turns that come in pieces. */
moe_message *moe_continue_message(moe_conversation *conversation, moe_role role, moe_field blame);

moe_call *moe_add_call(moe_message *message, moe_field blame);

/*
 * Gives the conversation a value that the request does not hold, such as a joined name, so that
 * messages may borrow from it. Takes the reference, and returns it; NULL counts as lack of memory.
 */
const json_t *moe_keep(moe_conversation *conversation, json_t *value, moe_field blame);

#endif
