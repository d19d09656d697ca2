#include "engine/api/template_options.h"

#include <string.h>

#include "engine/chat/prompt.h"

static const json_t *read_variables(moe_field field)
{
    if (!moe_read_object(field))
        return NULL;
    if (json_object_size(field.value) > MOE_MAX_VARIABLES)
        moe_refuse(field, "may have at most %d members", MOE_MAX_VARIABLES);

    const char *name;
    size_t size;
    json_t *value;
    json_object_keylen_foreach ((json_t *)field.value, name, size, value) {
        if (strlen(name) != size)
            moe_refuse(field, "a name may not hold a NUL");
        else if (moe_prompt_reserves(name) && !json_is_null(value))
            moe_refuse(moe_member(&field, name), "is set by the server and cannot be replaced");
    }
    return field.value;
}

/* In these two, a switch that is present overrules what came before. */

static void read_switch(moe_field field, moe_thinking *thinking)
{
    if (field.value)
        *thinking = moe_read_bool(field, false) ? MOE_THINKING_ON : MOE_THINKING_OFF;
}

/* Clients keep adding levels and modes, and all but one of them mean that the model thinks. */
static void read_level(moe_field field, const char *off, moe_thinking *thinking)
{
    const moe_str level = moe_read_text(field);
    if (level.size)
        *thinking = moe_str_is(level, off) ? MOE_THINKING_OFF : MOE_THINKING_ON;
}

/* From the weakest switch to the strongest. */
static moe_thinking read_thinking(const moe_field *body, const moe_field *variables)
{
    moe_thinking thinking = MOE_THINKING_UNSAID;
    read_level(moe_member(body, "reasoning_effort"), "none", &thinking);

    const moe_field reasoning = moe_member(body, "reasoning");
    if (json_is_boolean(reasoning.value)) {
        read_switch(reasoning, &thinking);
    } else if (moe_read_object(reasoning)) {
        read_level(moe_member(&reasoning, "effort"), "none", &thinking);
        read_switch(moe_member(&reasoning, "enabled"), &thinking);
    }

    const moe_field mode = moe_member(body, "thinking");
    if (json_is_boolean(mode.value))
        read_switch(mode, &thinking);
    else if (moe_read_object(mode))
        read_level(moe_member(&mode, "type"), "disabled", &thinking);

    read_switch(moe_member(body, "enable_thinking"), &thinking);
    read_switch(moe_member(variables, "enable_thinking"), &thinking);
    return thinking;
}

void moe_read_template_options(const moe_field *body, moe_conversation *conversation)
{
    const moe_field variables = moe_member(body, "chat_template_kwargs");
    conversation->variables = read_variables(variables);
    conversation->thinking = read_thinking(body, &variables);
}
