#include "engine/api/messages.h"

#include <string.h>

#include "engine/api/content.h"
#include "engine/api/options.h"

/* A client may have kept a call that never got its name. */
static void read_call(moe_field function, moe_str id, moe_message *message)
{
    moe_call *call = moe_read_object(function) ? moe_add_call(message, function) : NULL;
    if (call)
        *call = (moe_call){id, moe_read_text(moe_member(&function, "name")),
                           moe_member(&function, "arguments").value};
}

static void read_custom_call(moe_field custom, moe_str id, moe_conversation *conversation,
                             moe_message *message)
{
    read_call(custom, id, message);
    json_t *input = moe_custom_arguments(moe_read_text(moe_member(&custom, "input")));
    const json_t *arguments = moe_keep(conversation, input, custom);
    if (!moe_field_failed(custom))
        message->calls[message->call_count - 1].arguments = arguments;
}

static void read_calls(const moe_field *turn, moe_conversation *conversation, moe_message *message)
{
    read_call(moe_member(turn, "function_call"), (moe_str){0}, message);
    const moe_field calls = moe_member(turn, "tool_calls");
    const size_t count = moe_read_array(calls, MOE_MAX_CALLS);
    for (size_t i = 0; i < count; i++) {
        const moe_field call = moe_element(&calls, i);
        const moe_field function = moe_member(&call, "function");
        const moe_field custom = moe_member(&call, "custom");
        const moe_str id = moe_read_text(moe_member(&call, "id"));
        if (custom.value && !function.value)
            read_custom_call(custom, id, conversation, message);
        else
            read_call(function.value ? function : call, id, message);
    }
}

static void read_message(moe_field field, moe_conversation *conversation)
{
    moe_read_object(moe_required(field));
    moe_message *message =
        moe_add_message(conversation, moe_read_role(moe_member(&field, "role")), field);
    if (!message)
        return;
    const moe_field content = moe_member(&field, "content");
    /* Text under a misspelt key would be lost. Calls and their results may well have none. */
    if ((message->role == MOE_ROLE_USER || message->role == MOE_ROLE_SYSTEM) &&
        !json_object_get(field.value, "content") &&
        json_object_size(field.value) > 1U + !!json_object_get(field.value, "name"))
        moe_required(content);
    /* Parts are joined with nothing between, as Qwen's templates join them. */
    (message->role == MOE_ROLE_TOOL ? moe_read_result : moe_read_content)(content, "",
                                                                          &message->content);
    message->name = moe_read_text(moe_member(&field, "name"));
    if (message->role == MOE_ROLE_TOOL)
        message->call_id = moe_read_text(moe_member(&field, "tool_call_id"));
    if (message->role == MOE_ROLE_ASSISTANT) {
        moe_read_content(moe_either_member(&field, "reasoning_content", "reasoning"), "",
                         &message->reasoning);
        read_calls(&field, conversation, message);
    }
}

static void read_messages(moe_field field, moe_conversation *conversation)
{
    const size_t count = moe_read_array(moe_required(field), MOE_MAX_MESSAGES);
    if (!count)
        moe_refuse(field, "must not be empty");
    for (size_t i = 0; i < count && !moe_field_failed(field); i++)
        read_message(moe_element(&field, i), conversation);
}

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

void moe_read_conversation(const moe_field *body, moe_conversation *conversation)
{
    read_messages(moe_member(body, "messages"), conversation);
    moe_read_template_options(body, conversation);
    conversation->no_generation_prompt =
        !moe_read_bool(moe_member(body, "add_generation_prompt"), true);
    moe_refuse_unsupported(body, "continue_final_message");
}
