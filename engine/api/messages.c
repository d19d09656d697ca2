#include "engine/api/messages.h"

#include "engine/api/content.h"
#include "engine/api/options.h"
#include "engine/api/template_options.h"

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

void moe_read_conversation(const moe_field *body, moe_conversation *conversation)
{
    read_messages(moe_member(body, "messages"), conversation);
    moe_read_template_options(body, conversation);
    conversation->no_generation_prompt =
        !moe_read_bool(moe_member(body, "add_generation_prompt"), true);
    moe_refuse_unsupported(body, "continue_final_message");
}
