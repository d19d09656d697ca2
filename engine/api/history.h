/*
 * What every dialect builds a conversation with. Errors go to `blame` or to the field that is read.
 * A message or call that is returned is valid until the next is added, and is NULL after an error.
 */
#ifndef MOE_API_HISTORY_H
#define MOE_API_HISTORY_H

#include "engine/api/fields.h"
#include "engine/chat/conversation.h"

#define MOE_MAX_MESSAGES 65536
#define MOE_MAX_PARTS 65536 /* of one message's content */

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

/* Puts `separator` first, unless either text is empty. */
void moe_append_text(moe_buf *content, const char *separator, moe_str text);

/*
 * Appends one part of any dialect, or a bare string. An image goes to the album. Whatever else is
 * not text leaves a short note in a paragraph of its own: its bytes never reach the prompt.
 */
void moe_read_part(moe_field part, const char *separator, moe_buf *content);

/* Appends a string, an array of parts, one part, or nothing. */
void moe_read_content(moe_field field, const char *separator, moe_buf *content);

/* Whether a tool's result is such content, and not data of its own. */
bool moe_is_content(const json_t *value);

/* Appends content, but a tool may also have returned any other JSON, which is shown as such. */
void moe_read_result(moe_field field, const char *separator, moe_buf *content);

#endif
