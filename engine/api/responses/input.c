/* From a flat list of items to turns: an assistant's items in a row make one turn. */
#include "engine/api/content.h"
#include "engine/api/history.h"
#include "engine/api/responses/responses.h"
#include "engine/api/seal.h"
#include "engine/base/numbers.h"

#define MAX_ITEMS (4 * MOE_MAX_MESSAGES)
#define BETWEEN_PARTS "\n\n"

static void read_message(const moe_field *item, moe_conversation *conversation)
{
    const moe_role role = moe_read_role(moe_member(item, "role"));
    moe_message *message = role == MOE_ROLE_ASSISTANT
                               ? moe_continue_message(conversation, role, *item)
                               : moe_add_message(conversation, role, *item);
    if (!message)
        return;
    const moe_field content = moe_member(item, "content");
    /* Text under a misspelt key would be lost. */
    if (role != MOE_ROLE_ASSISTANT && !json_object_get(item->value, "content"))
        moe_required(content);
    moe_read_content(content, BETWEEN_PARTS, &message->content);
}

/* Each of the three holds all of one of our thoughts, and clients differ in which they keep. */
static void read_reasoning(const moe_field *item, moe_conversation *conversation)
{
    moe_buf thought = {0};
    moe_read_content(moe_member(item, "content"), BETWEEN_PARTS, &thought);
    if (!thought.size)
        moe_unseal(&thought, moe_read_text(moe_member(item, "encrypted_content")));
    if (!thought.size)
        moe_read_content(moe_member(item, "summary"), BETWEEN_PARTS, &thought);

    moe_message *message = thought.size || thought.failed
                               ? moe_continue_message(conversation, MOE_ROLE_ASSISTANT, *item)
                               : NULL;
    if (message) {
        moe_append_text(&message->reasoning, BETWEEN_PARTS, moe_buf_str(&thought));
        message->reasoning.failed |= thought.failed;
    }
    moe_buf_free(&thought);
}

static moe_str read_call_name(const moe_field *item, moe_conversation *conversation)
{
    const moe_str name = moe_read_text(moe_required(moe_member(item, "name")));
    const moe_str space = moe_read_text(moe_member(item, "namespace"));
    if (!space.size)
        return name;
    moe_buf joined = {0};
    moe_tool_join_name(&joined, space, name);
    const json_t *kept =
        moe_keep(conversation, joined.failed ? NULL : moe_json_text(moe_buf_str(&joined)), *item);
    moe_buf_free(&joined);
    return moe_peek_text(kept);
}

static void add_call(const moe_field *item, const json_t *arguments, moe_conversation *conversation)
{
    const moe_str id = moe_read_text(moe_either_member(item, "call_id", "id"));
    const moe_str name = read_call_name(item, conversation);
    moe_message *message = moe_continue_message(conversation, MOE_ROLE_ASSISTANT, *item);
    moe_call *call = message ? moe_add_call(message, *item) : NULL;
    if (call)
        *call = (moe_call){id, name, arguments};
}

static void read_function_call(const moe_field *item, moe_conversation *conversation)
{
    add_call(item, moe_member(item, "arguments").value, conversation);
}

static void read_custom_call(const moe_field *item, moe_conversation *conversation)
{
    const moe_str input = moe_read_text(moe_member(item, "input"));
    add_call(item, moe_keep(conversation, moe_custom_arguments(input), *item), conversation);
}

static void read_result(const moe_field *item, moe_conversation *conversation)
{
    moe_message *message = moe_add_message(conversation, MOE_ROLE_TOOL, *item);
    if (!message)
        return;
    message->call_id = moe_read_text(moe_member(item, "call_id"));
    moe_read_result(moe_member(item, "output"), BETWEEN_PARTS, &message->content);
}

static void refuse_reference(const moe_field *item, moe_conversation *conversation)
{
    (void)conversation;
    moe_refuse(*item, "refers to a stored item, but this server stores none; set `store` to false "
                      "in the client, so that it sends the item itself");
}

/* Other kinds tell of hosted tools or of another server's state, and are skipped. */
static void read_item(const moe_field *item, moe_conversation *conversation, moe_toolset *tools)
{
    static const struct {
        const char *type;
        void (*read)(const moe_field *item, moe_conversation *conversation);
    } kinds[] = {
        {"message", read_message},
        {"reasoning", read_reasoning},
        {"function_call", read_function_call},
        {"custom_tool_call", read_custom_call},
        {"function_call_output", read_result},
        {"custom_tool_call_output", read_result},
        {"item_reference", refuse_reference},
    };
    const moe_str type = moe_read_text(moe_member(item, "type"));
    if (!type.data)
        read_message(item, conversation);
    if (moe_str_is(type, "additional_tools") || moe_str_is(type, "tool_search_output"))
        moe_responses_read_tools(moe_member(item, "tools"), tools, NULL);
    for (int i = 0; i < MOE_COUNT(kinds); i++) {
        if (moe_str_is(type, kinds[i].type))
            kinds[i].read(item, conversation);
    }
}

static void add_text(moe_field field, moe_role role, moe_conversation *conversation)
{
    const moe_str text = moe_read_text(field);
    moe_message *message = moe_add_message(conversation, role, field);
    if (message)
        moe_append_text(&message->content, "", text);
}

void moe_responses_read_input(const moe_field *body, moe_conversation *conversation,
                              moe_toolset *tools)
{
    const moe_field instructions = moe_member(body, "instructions");
    if (moe_read_text(instructions).size)
        add_text(instructions, MOE_ROLE_SYSTEM, conversation);

    const moe_field input = moe_required(moe_member(body, "input"));
    if (moe_json_is_text(input.value)) {
        add_text(input, MOE_ROLE_USER, conversation);
        return;
    }
    if (!json_is_array(input.value))
        moe_refuse(input, "must be a string or an array of items");
    const size_t count = moe_read_array(input, (size_t)MAX_ITEMS);
    for (size_t i = 0; i < count && !moe_field_failed(input); i++) {
        const moe_field item = moe_required(moe_element(&input, i));
        if (moe_read_object(item))
            read_item(&item, conversation, tools);
    }
    if (!conversation->message_count)
        moe_refuse(input, "must hold a message");
}
