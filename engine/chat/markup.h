/* The tags that models and their templates write, and the white space around them. */
#ifndef MOE_CHAT_MARKUP_H
#define MOE_CHAT_MARKUP_H

#include "engine/base/str.h"

#define MOE_THINK_OPEN "<think>"
#define MOE_THINK_CLOSE "</think>"
#define MOE_CALL_OPEN "<tool_call>"
#define MOE_CALL_CLOSE "</tool_call>"
#define MOE_RESULT_OPEN "<tool_response>"
#define MOE_RESULT_CLOSE "</tool_response>"

static inline bool moe_is_space(char c)
{
    return c == ' ' || c == '\n' || c == '\t' || c == '\r';
}

/* The text from its first byte that is not white space. */
static inline moe_str moe_past_space(moe_str text)
{
    while (text.size && moe_is_space(*text.data))
        text = (moe_str){text.data + 1, text.size - 1};
    return text;
}

static inline bool moe_is_all_space(moe_str text)
{
    return !moe_past_space(text).size;
}

#endif
