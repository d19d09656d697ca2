#include "engine/api/history.h"

#include <stdlib.h>

#include "engine/base/numbers.h"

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
