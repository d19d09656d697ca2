/* From messages of blocks to turns. Messages of one role in a row make one turn. */
#include <string.h>

#include "engine/api/anthropic/anthropic.h"
#include "engine/api/content.h"
#include "engine/api/history.h"
#include "engine/api/opening.h"
#include "engine/api/seal.h"

/* Content is an array of blocks, or one block or string by itself. */
static size_t count_blocks(moe_field content)
{
    if (json_is_array(content.value))
        return moe_read_array(content, MOE_MAX_PARTS);
    if (content.value && !json_is_object(content.value) && !moe_json_is_text(content.value))
        moe_refuse(content, "must be a string, an array of blocks, or null");
    return content.value ? 1 : 0;
}

static moe_field block_at(const moe_field *content, size_t index)
{
    return json_is_array(content->value) ? moe_element(content, index) : *content;
}

static void add_member(const moe_field *block, const char *key, moe_buf *text)
{
    moe_append_text(text, MOE_BETWEEN_BLOCKS, moe_read_text(moe_member(block, key)));
}

static void read_shown_block(moe_field block, moe_anthropic_input *input, moe_buf *text);

/* The parser has limited the depth. */
static void read_shown_blocks(moe_field content, moe_anthropic_input *input, moe_buf *text)
{
    const size_t count = count_blocks(content);
    for (size_t i = 0; i < count && !moe_field_failed(content); i++)
        read_shown_block(block_at(&content, i), input, text);
}

/* Appends what the model is to read of a block that is neither a thought, a call nor a result. */
static void read_shown_block(moe_field block, moe_anthropic_input *input, moe_buf *text)
{
    const moe_field source = moe_member(&block, "source");
    if (moe_has_type(&block, "document") &&
        (moe_has_type(&source, "text") || moe_has_type(&source, "content"))) {
        add_member(&block, "title", text);
        add_member(&block, "context", text);
        read_shown_blocks(moe_either_member(&source, "data", "content"), input, text);
    } else if (moe_has_type(&block, "search_result")) {
        add_member(&block, "title", text);
        add_member(&block, "source", text);
        read_shown_blocks(moe_member(&block, "content"), input, text);
    } else if (moe_has_type(&block, "compaction")) {
        add_member(&block, "content", text);
    } else if (!moe_anthropic_read_tool_news(&block, input, text)) {
        moe_read_part(block, MOE_BETWEEN_BLOCKS, text);
    }
}

static bool is_own_kind(const json_t *block)
{
    const moe_str name = moe_peek_text(json_object_get(block, "type"));
    return moe_str_is(name, "tool_reference") || moe_str_is(name, "search_result");
}

/* Programs often pass a function's value as it is, not as text. */
static bool holds_blocks(const json_t *content)
{
    for (size_t i = 0; i < json_array_size(content); i++) {
        if (is_own_kind(json_array_get(content, i)))
            return true;
    }
    return is_own_kind(content) || moe_is_content(content);
}

static void read_result(const moe_field *block, moe_anthropic_input *input)
{
    moe_message *message = moe_add_message(&input->conversation, MOE_ROLE_TOOL, *block);
    if (!message)
        return;
    message->call_id = moe_read_text(moe_either_member(block, "tool_use_id", "tool_call_id"));
    if (moe_read_bool(moe_member(block, "is_error"), false) ||
        moe_str_is(moe_read_text(moe_member(block, "status")), "failed"))
        moe_buf_puts(&message->content, "[The call failed.]");
    moe_field content = moe_member(block, "content");
    content.in_result = true;
    if (holds_blocks(content.value))
        read_shown_blocks(content, input, &message->content);
    else
        moe_read_result(content, MOE_BETWEEN_BLOCKS, &message->content);
}

static moe_str without_attribution(moe_str text)
{
    if (!moe_str_starts(text, MOE_ATTRIBUTION))
        return text;
    const char *end = text.data + text.size, *rest = memchr(text.data, '\n', text.size);
    while (rest && rest < end && (*rest == '\n' || *rest == '\r'))
        rest++;
    return rest ? (moe_str){rest, (size_t)(end - rest)} : (moe_str){0};
}

/* An empty system turn would displace a template's default one. */
static void read_system(moe_field content, moe_anthropic_input *input)
{
    moe_buf text = {0};
    const size_t count = count_blocks(content);
    for (size_t i = 0; i < count && !moe_field_failed(content); i++) {
        const moe_field block = block_at(&content, i);
        const moe_field words = json_is_object(block.value) ? moe_member(&block, "text") : block;
        if (moe_json_is_text(words.value))
            moe_append_text(&text, MOE_BETWEEN_BLOCKS, without_attribution(moe_read_text(words)));
        else
            read_shown_block(block, input, &text);
    }
    moe_message *message = text.size || text.failed
                               ? moe_add_message(&input->conversation, MOE_ROLE_SYSTEM, content)
                               : NULL;
    if (message)
        message->content = text;
    else
        moe_buf_free(&text);
}

static bool ends_in_result(const moe_conversation *conversation)
{
    const size_t count = conversation->message_count;
    return count && conversation->messages[count - 1].role == MOE_ROLE_TOOL;
}

/* Results come first. The text that comes with them is mostly a client's reminders. */
static void read_user(moe_field content, moe_anthropic_input *input)
{
    const size_t count = count_blocks(content);
    size_t results = 0;
    for (size_t i = 0; i < count; i++) {
        const moe_field block = block_at(&content, i);
        if (moe_has_type(&block, "tool_result")) {
            read_result(&block, input);
            results++;
        }
    }
    moe_conversation *conversation = &input->conversation;
    const bool aside = ends_in_result(conversation);
    if (aside && results == count)
        return;
    moe_message *message = moe_continue_message(conversation, MOE_ROLE_USER, content);
    for (size_t i = 0; message && i < count; i++) {
        const moe_field block = block_at(&content, i);
        if (!moe_has_type(&block, "tool_result"))
            read_shown_block(block, input, &message->content);
    }
    if (!message || !aside)
        return;
    message->aside = true;
    if (!message->content.size && !message->content.failed)
        moe_buf_free(&conversation->messages[--conversation->message_count].content);
}

static void read_thought(const moe_field *block, moe_message *message)
{
    moe_buf unsealed = {0};
    moe_str thought = moe_read_text(moe_member(block, "thinking"));
    if (!thought.size) {
        moe_unseal(&unsealed, moe_read_text(moe_member(block, "signature")));
        thought = moe_buf_str(&unsealed);
    }
    if (thought.size)
        moe_append_text(&message->reasoning, MOE_BETWEEN_BLOCKS, thought);
    message->reasoning.failed |= unsealed.failed;
    moe_buf_free(&unsealed);
}

static void read_call(const moe_field *block, moe_message *message)
{
    moe_call *call = moe_add_call(message, *block);
    if (call)
        *call =
            (moe_call){moe_read_text(moe_member(block, "id")),
                       moe_read_text(moe_member(block, "name")), moe_member(block, "input").value};
}

/* Other kinds tell of hosted tools or of another server's state. */
static bool is_speech(const moe_field *block)
{
    return !moe_member(block, "type").value || moe_has_type(block, "text") ||
           moe_has_type(block, "compaction") || moe_member(block, "text").value;
}

static void read_assistant(moe_field content, moe_anthropic_input *input)
{
    const size_t count = count_blocks(content);
    if (!count)
        moe_continue_message(&input->conversation, MOE_ROLE_ASSISTANT, content);
    for (size_t i = 0; i < count; i++) {
        const moe_field block = block_at(&content, i);
        if (moe_has_type(&block, "tool_result")) {
            read_result(&block, input);
            continue;
        }
        moe_message *message =
            moe_continue_message(&input->conversation, MOE_ROLE_ASSISTANT, block);
        if (!message)
            return;
        if (moe_has_type(&block, "thinking"))
            read_thought(&block, message);
        else if (moe_has_type(&block, "tool_use"))
            read_call(&block, message);
        else if (is_speech(&block))
            read_shown_block(block, input, &message->content);
    }
}

static void read_message(const moe_field *message, moe_anthropic_input *input)
{
    moe_read_object(moe_required(*message));
    const moe_role role = moe_read_role(moe_member(message, "role"));
    const moe_field content = moe_member(message, "content");
    /* Text under a misspelt key would be lost. */
    if (role == MOE_ROLE_USER && !json_object_get(message->value, "content") &&
        json_object_size(message->value) > 1)
        moe_required(content);
    switch (role) {
    case MOE_ROLE_SYSTEM:
        read_system(content, input);
        break;
    case MOE_ROLE_USER:
        read_user(content, input);
        break;
    case MOE_ROLE_ASSISTANT:
        read_assistant(content, input);
        break;
    case MOE_ROLE_TOOL:
        read_result(message, input);
        break;
    }
}

void moe_anthropic_read_history(const moe_field *body, moe_anthropic_input *input)
{
    read_system(moe_member(body, "system"), input);
    const moe_field list = moe_required(moe_member(body, "messages"));
    const size_t count = moe_read_array(list, MOE_MAX_MESSAGES);
    if (!count)
        moe_refuse(list, "must not be empty");
    for (size_t i = 0; i < count && !moe_field_failed(list); i++) {
        const moe_field message = moe_element(&list, i);
        read_message(&message, input);
    }
}
