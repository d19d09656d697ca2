#include "engine/api/history.h"

#include <stdlib.h>
#include <string.h>

#include "engine/api/album.h"
#include "engine/api/image_parts.h"
#include "engine/base/numbers.h"

#define NOTE_END " was left out here: this model reads only text.]"
#define SEEING_NOTE_END \
    " was left out here: this model reads only text, and PNG, JPEG or WebP data.]"

moe_role moe_read_role(moe_field field)
{
    static const struct {
        const char *name;
        moe_role role;
    } roles[] = {
        {"system", MOE_ROLE_SYSTEM}, {"developer", MOE_ROLE_SYSTEM},
        {"user", MOE_ROLE_USER},     {"assistant", MOE_ROLE_ASSISTANT},
        {"tool", MOE_ROLE_TOOL},     {"function", MOE_ROLE_TOOL},
    };
    const moe_str name = moe_read_text(moe_required(field));
    for (int i = 0; i < MOE_COUNT(roles); i++) {
        if (moe_str_is(name, roles[i].name))
            return roles[i].role;
    }
    moe_refuse(field, "must be system, developer, user, assistant or tool");
    return MOE_ROLE_USER;
}

/* An array's room is the next power of two, so it needs no count of its own. */
static void *make_room(void *items, size_t count, size_t size, moe_field blame)
{
    if (moe_field_failed(blame))
        return NULL;
    void *grown = count & (count - 1) ? items : realloc(items, (count ? 2 * count : 1) * size);
    if (!grown)
        moe_field_fail_memory(blame);
    return grown;
}

moe_message *moe_add_message(moe_conversation *conversation, moe_role role, moe_field blame)
{
    const size_t count = conversation->message_count;
    if (count == MOE_MAX_MESSAGES)
        moe_refuse(blame, "a conversation may have at most %d messages", MOE_MAX_MESSAGES);
    moe_message *messages = make_room(conversation->messages, count, sizeof(*messages), blame);
    if (!messages)
        return NULL;
    conversation->messages = messages;
    messages[conversation->message_count++] = (moe_message){.role = role};
    return &messages[count];
}

moe_message *moe_continue_message(moe_conversation *conversation, moe_role role, moe_field blame)
{
    const size_t count = conversation->message_count;
    if (count && conversation->messages[count - 1].role == role && !moe_field_failed(blame))
        return &conversation->messages[count - 1];
    return moe_add_message(conversation, role, blame);
}

moe_call *moe_add_call(moe_message *message, moe_field blame)
{
    const size_t count = message->call_count;
    if (count == MOE_MAX_CALLS)
        moe_refuse(blame, "a conversation may have at most %d calls", MOE_MAX_CALLS);
    moe_call *calls = make_room(message->calls, count, sizeof(*calls), blame);
    if (!calls)
        return NULL;
    message->calls = calls;
    calls[message->call_count++] = (moe_call){0};
    return &calls[count];
}

const json_t *moe_keep(moe_conversation *conversation, json_t *value, moe_field blame)
{
    if (!conversation->kept)
        conversation->kept = json_array();
    if (!json_array_append_new(conversation->kept, value))
        return value;
    moe_field_fail_memory(blame);
    return NULL;
}

static bool ends_in(const moe_buf *content, const char *end)
{
    const size_t size = strlen(end);
    return content->size >= size && !memcmp(content->data + content->size - size, end, size);
}

void moe_append_text(moe_buf *content, const char *separator, moe_str text)
{
    const bool after_note = ends_in(content, NOTE_END) || ends_in(content, SEEING_NOTE_END);
    if (content->size && text.size && !ends_in(content, MOE_IMAGE_MARK_END))
        moe_buf_puts(content, after_note ? "\n\n" : separator);
    moe_buf_add(content, text.data, text.size);
}

/* The dialects' names vary around these words: image, image_url, input_image and so on. */
static const char *media_name(moe_str type)
{
    static const struct {
        const char *word, *name;
    } kinds[] = {
        {"image", "An image"}, {"screenshot", "An image"}, {"audio", "A recording"},
        {"video", "A video"},  {"file", "A file"},         {"document", "A file"},
    };
    for (size_t i = 0; i < sizeof(kinds) / sizeof(*kinds); i++) {
        if (type.data && memmem(type.data, type.size, kinds[i].word, strlen(kinds[i].word)))
            return kinds[i].name;
    }
    return NULL;
}

static void read_media(moe_field part, moe_str type, moe_buf *content)
{
    const bool sees = part.album && part.album->gallery;
    if (sees && moe_read_image(part, type, content))
        return;
    moe_buf_printf(content, "%s[%s%s", content->size ? "\n\n" : "",
                   media_name(type) ? media_name(type) : "An attachment",
                   sees ? SEEING_NOTE_END : NOTE_END);
}

static bool is_text_type(moe_str type)
{
    const size_t size = strlen("text");
    return type.size >= size && !memcmp(type.data + type.size - size, "text", size);
}

void moe_read_part(moe_field part, const char *separator, moe_buf *content)
{
    if (!json_is_object(part.value)) {
        if (part.value && !moe_json_is_text(part.value))
            moe_refuse(part, "must be a string or an object");
        moe_append_text(content, separator, moe_read_text(part));
        return;
    }
    const moe_str type = moe_read_text(moe_member(&part, "type"));
    const moe_field text = moe_either_member(&part, "text", "refusal");
    /* Text under a misspelt key would be lost. */
    if ((!type.data || is_text_type(type)) && !json_object_get(part.value, text.key))
        moe_required(text);
    /* Some clients write every kind of part with all members. */
    const bool is_media = media_name(type) && !json_string_length(text.value);
    if (!is_media && (text.value || json_object_get(part.value, "text")))
        moe_append_text(content, separator, moe_read_text(text));
    else
        read_media(part, type, content);
}

void moe_read_content(moe_field field, const char *separator, moe_buf *content)
{
    if (json_is_array(field.value)) {
        const size_t count = moe_read_array(field, MOE_MAX_PARTS);
        for (size_t i = 0; i < count; i++)
            moe_read_part(moe_element(&field, i), separator, content);
    } else if (json_is_object(field.value) || moe_json_is_text(field.value)) {
        moe_read_part(field, separator, content);
    } else if (field.value) {
        moe_refuse(field, "must be a string, an array of parts, or null");
    }
}

static bool is_part(const json_t *value)
{
    const json_t *type = json_object_get(value, "type");
    const moe_str name = {json_string_value(type), json_string_length(type)};
    return media_name(name) ||
           (is_text_type(name) && moe_json_is_text(json_object_get(value, "text")));
}

bool moe_is_content(const json_t *value)
{
    bool has_parts = is_part(value), all_text = json_is_array(value);
    for (size_t i = 0; i < json_array_size(value); i++) {
        const json_t *element = json_array_get(value, i);
        has_parts |= is_part(element);
        all_text &= moe_json_is_text(element);
    }
    return !value || moe_json_is_text(value) || has_parts || all_text;
}

void moe_read_result(moe_field field, const char *separator, moe_buf *content)
{
    field.in_result = true;
    if (moe_is_content(field.value)) {
        moe_read_content(field, separator, content);
        return;
    }
    moe_buf_puts(content, content->size ? separator : "");
    moe_json_write(content, field.value);
}
