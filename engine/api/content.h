/* A message's content, from its parts in any dialect to one text. Errors go to the field. */
#ifndef MOE_API_CONTENT_H
#define MOE_API_CONTENT_H

#include "engine/api/fields.h"

#define MOE_MAX_PARTS 65536 /* of one message */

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
