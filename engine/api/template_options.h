/* What a request tells the template in any dialect: its variables, and the thinking switches. */
#ifndef MOE_API_TEMPLATE_OPTIONS_H
#define MOE_API_TEMPLATE_OPTIONS_H

#include "engine/api/fields.h"
#include "engine/chat/conversation.h"

void moe_read_template_options(const moe_field *body, moe_conversation *conversation);

#endif
