#include "engine/chat/turns.h"

#include <stdlib.h>
#include <string.h>

#include "engine/chat/markup.h"
#include "engine/chat/order.h"

typedef struct builder {
    const moe_habits *habits;
    moe_turns *turns;
    const moe_message *messages;
    const moe_entry *entries;
    size_t count;
    size_t leading; /* how many are system messages at the start */
    size_t argument_values;
} builder;

/* A turn, while its messages are being joined. */
typedef struct draft {
    moe_buf content, reasoning;
    json_t *calls;
} draft;

static bool set_if_present(json_t *object, const char *key, moe_str text)
{
    return !text.data || !json_object_set_new(object, key, moe_json_text(text));
}

static void start_paragraph(moe_buf *text)
{
    moe_buf_puts(text, text->size ? "\n\n" : "");
}

static void add_paragraph(moe_buf *text, moe_str more)
{
    if (more.size)
        start_paragraph(text);
    moe_buf_add(text, more.data, more.size);
}

/* Templates take only an object. Anything else is shown as written, as a single argument. */
static json_t *new_arguments(const json_t *arguments)
{
    if (!arguments)
        return json_object();
    if (json_is_object(arguments))
        return json_incref((json_t *)arguments);

    if (moe_json_is_text(arguments)) {
        const moe_str text = {json_string_value(arguments), json_string_length(arguments)};
        if (moe_is_all_space(text) || moe_str_is(text, "null"))
            return json_object();
        moe_error err = {0};
        json_t *parsed = moe_json_parse_to_print(text.data, text.size, &err);
        if (json_is_object(parsed) || err.kind == MOE_E_SYSTEM)
            return parsed;
        json_decref(parsed);
    }
    return json_pack("{sO}", "arguments", arguments);
}

/* The parser has limited the depth. */
static size_t count_values(json_t *value)
{
    size_t count = 1;
    for (size_t i = 0; i < json_array_size(value); i++)
        count += count_values(json_array_get(value, i));
    for (void *at = json_object_iter(value); at; at = json_object_iter_next(value, at))
        count += count_values(json_object_iter_value(at));
    return count;
}

static bool add_call(builder *build, draft *turn, const moe_call *call)
{
    json_t *function = json_pack("{so so}", "name", moe_json_text(call->name), "arguments",
                                 new_arguments(call->arguments));
    build->argument_values += count_values(json_object_get(function, "arguments"));
    bool ok = function && build->argument_values <= MOE_MAX_ARGUMENT_VALUES;
    if (ok && build->habits->loses_tool_history) {
        start_paragraph(&turn->content);
        moe_buf_puts(&turn->content, MOE_CALL_OPEN "\n");
        moe_json_write(&turn->content, function);
        moe_buf_puts(&turn->content, "\n" MOE_CALL_CLOSE);
    } else if (ok) {
        if (!turn->calls)
            turn->calls = json_array();
        json_t *object = json_pack("{ss sO}", "type", "function", "function", function);
        ok = !json_array_append_new(turn->calls, object) && set_if_present(object, "id", call->id);
    }
    json_decref(function);
    return ok;
}

/*
 * Unless they are given a thought, Qwen's templates take one from before the first closing tag and
 * the answer from after the last. That is left to them only where it loses nothing: a thought that
 * was left in the text opens with its tag, or closes at the start of a line.
 */
static void add_speech(draft *turn, const moe_message *message)
{
    moe_str text = moe_buf_str(&message->content), thought = moe_buf_str(&message->reasoning);
    const char *close = thought.data || !text.size ? NULL
                                                   : memmem(text.data, text.size, MOE_THINK_CLOSE,
                                                            strlen(MOE_THINK_CLOSE));
    if (close) {
        const char *start = moe_past_space(text).data, *end = text.data + text.size;
        const char *answer = close + strlen(MOE_THINK_CLOSE);
        const bool opens = moe_starts_with(start, MOE_THINK_OPEN);
        start += opens ? strlen(MOE_THINK_OPEN) : 0;
        const moe_str before = {start, (size_t)(close - start)};
        const moe_str after = {answer, (size_t)(end - answer)};
        if (!opens && before.size && close[-1] != '\n') {
            thought = (moe_str){"", 0};
        } else if (moe_str_holds(before, MOE_THINK_OPEN) || moe_str_holds(after, MOE_THINK_CLOSE)) {
            thought = before;
            text = after;
        }
    }
    add_paragraph(&turn->content, text);
    if (thought.data)
        add_paragraph(&turn->reasoning, thought);
}

static void add_result(const builder *build, moe_buf *content, const moe_entry *entry)
{
    const bool as_user = build->habits->loses_tool_history;
    start_paragraph(content);
    moe_buf_puts(content, as_user ? MOE_RESULT_OPEN "\n" : "");
    if (entry->late_for) {
        moe_buf_puts(content, "[This is the result of an earlier call to ");
        moe_buf_add(content, entry->late_for->name.data, entry->late_for->name.size);
        moe_buf_puts(content, ".]\n");
    }
    if (entry->message)
        moe_buf_add(content, entry->message->content.data, entry->message->content.size);
    else
        moe_buf_puts(content, "[This call has no result.]");
    moe_buf_puts(content, as_user ? "\n" MOE_RESULT_CLOSE : "");
}

static moe_role given_role(const moe_entry *entry)
{
    return entry->message ? entry->message->role : MOE_ROLE_TOOL;
}

static moe_role shown_role(const builder *build, size_t index)
{
    const moe_habits *habits = build->habits;
    const moe_role role = given_role(&build->entries[index]);
    const bool loses_system =
        index < build->leading ? habits->loses_system : habits->loses_late_system;
    const bool lost = (role == MOE_ROLE_SYSTEM && loses_system) ||
                      (role == MOE_ROLE_TOOL && habits->loses_tool_history);
    return lost ? MOE_ROLE_USER : role;
}

static bool add_entry(builder *build, draft *turn, const moe_entry *entry)
{
    const moe_message *message = entry->message;
    if (!message || message->role == MOE_ROLE_TOOL) {
        add_result(build, &turn->content, entry);
    } else if (message->role == MOE_ROLE_ASSISTANT) {
        add_speech(turn, message);
        for (size_t i = 0; i < message->call_count; i++) {
            if (!add_call(build, turn, &message->calls[i]))
                return false;
        }
    } else {
        add_paragraph(&turn->content, moe_buf_str(&message->content));
    }
    return true;
}

static json_t *add_object(moe_turns *turns, moe_role role, moe_str content, moe_turn_kind kind)
{
    static const char *const names[] = {
        [MOE_ROLE_SYSTEM] = "system",
        [MOE_ROLE_USER] = "user",
        [MOE_ROLE_ASSISTANT] = "assistant",
        [MOE_ROLE_TOOL] = "tool",
    };
    json_t *object = json_pack("{ss so}", "role", names[role], "content", moe_json_text(content));
    turns->kinds[json_array_size(turns->messages)] = kind;
    return json_array_append_new(turns->messages, object) ? NULL : object;
}

static moe_turn_kind kind_of(const builder *build, size_t index)
{
    const moe_role role = shown_role(build, index);
    const moe_message *message = build->entries[index].message;
    if (role == MOE_ROLE_ASSISTANT)
        return MOE_TURN_ASSISTANT;
    const bool is_aside = role == MOE_ROLE_USER && index >= build->leading && message &&
                          (message->role == MOE_ROLE_SYSTEM || message->aside);
    return is_aside && build->habits->forgets_at_questions ? MOE_TURN_DISGUISED : MOE_TURN_PLAIN;
}

static bool add_turn(builder *build, size_t start, size_t end)
{
    const moe_turn_kind kind = kind_of(build, start);
    const moe_message *first = build->entries[start].message;
    draft turn = {0};
    bool ok = true;
    if (kind == MOE_TURN_DISGUISED) {
        moe_buf_puts(&turn.content, MOE_RESULT_OPEN);
        moe_buf_add(&turn.content, first->content.data, first->content.size);
        moe_buf_puts(&turn.content, MOE_RESULT_CLOSE);
    } else {
        for (size_t i = start; ok && i < end; i++)
            ok = add_entry(build, &turn, &build->entries[i]);
    }

    build->turns->sources[json_array_size(build->turns->messages)] = (moe_source){
        .message = first ? (int)(first - build->messages) : -1,
        .is_system = end <= build->leading,
        .is_question = first && first->role == MOE_ROLE_USER && !first->aside,
    };
    json_t *object =
        add_object(build->turns, shown_role(build, start), moe_buf_str(&turn.content), kind);
    ok = ok && object && !turn.content.failed && !turn.reasoning.failed &&
         set_if_present(object, "reasoning_content", moe_buf_str(&turn.reasoning)) &&
         (!first || (set_if_present(object, "name", first->name) &&
                     set_if_present(object, "tool_call_id", first->call_id))) &&
         (!turn.calls || !json_object_set(object, "tool_calls", turn.calls));
    moe_buf_free(&turn.content);
    moe_buf_free(&turn.reasoning);
    json_decref(turn.calls);
    return ok;
}

static size_t end_of_turn(const builder *build, size_t start)
{
    const moe_role role = shown_role(build, start);
    const bool joins = build->habits->needs_alternation && role != MOE_ROLE_TOOL;
    size_t end = start < build->leading ? build->leading : start + 1;
    while (joins && end < build->count && shown_role(build, end) == role)
        end++;
    return end;
}

/* In doubt it is none, since a prop does no harm. */
static bool has_question(const builder *build)
{
    for (size_t i = build->leading; i < build->count; i++) {
        const moe_message *message = build->entries[i].message;
        if (message && message->role == MOE_ROLE_USER && !message->aside &&
            !moe_str_holds(moe_buf_str(&message->content), MOE_RESULT_CLOSE))
            return true;
    }
    return false;
}

/* Qwen's templates open the turn of a result only if another turn comes before it. */
static bool needs_prop(const builder *build)
{
    const moe_habits *habits = build->habits;
    if (build->leading && habits->loses_system)
        return false;
    const size_t first = build->leading;
    const moe_role role = first < build->count ? shown_role(build, first) : MOE_ROLE_SYSTEM;
    return (habits->needs_alternation && role != MOE_ROLE_USER) ||
           (role == MOE_ROLE_TOOL && habits->before_user[0]) ||
           (habits->needs_question && !has_question(build)) || !build->count;
}

static bool add_turns(builder *build)
{
    size_t at = build->leading ? end_of_turn(build, 0) : 0;
    if (at && !add_turn(build, 0, at))
        return false;
    const moe_str prop = moe_str_of(MOE_PROP_TEXT);
    build->turns->sources[at > 0].message = -1;
    if (needs_prop(build) && !add_object(build->turns, MOE_ROLE_USER, prop, MOE_TURN_PROP))
        return false;
    for (size_t end; at < build->count; at = end) {
        end = end_of_turn(build, at);
        if (!add_turn(build, at, end))
            return false;
    }
    return true;
}

/* A blank system message in mid-history would only be an empty turn. */
static void select_entries(builder *build, moe_entry *entries, size_t count)
{
    while (build->leading < count && given_role(&entries[build->leading]) == MOE_ROLE_SYSTEM)
        build->leading++;
    for (size_t i = 0; i < count; i++) {
        const moe_message *message = entries[i].message;
        if (i < build->leading || !message || message->role != MOE_ROLE_SYSTEM ||
            !moe_is_all_space(moe_buf_str(&message->content)))
            entries[build->count++] = entries[i];
    }
    build->entries = entries;
}

/* Puts a copy in the member's place, or an empty object if it is none, and returns that. */
static json_t *own_object(json_t *parent, const char *key, size_t key_size)
{
    json_t *member = json_object_getn(parent, key, key_size);
    json_t *copy = json_is_object(member) ? json_copy(member) : json_object();
    return json_object_setn_new_nocheck(parent, key, key_size, copy) ? NULL : copy;
}

#define OWN_OBJECT(parent, key) own_object(parent, key, strlen(key))

static bool add_whole_tool(json_t *tools, json_t *given)
{
    json_t *tool = json_copy(given);
    if (json_array_append_new(tools, tool))
        return false;
    json_t *function = OWN_OBJECT(tool, "function");
    if (!json_is_string(json_object_get(function, "description")) &&
        json_object_set_new(function, "description", json_string("")))
        return false;
    json_t *properties = OWN_OBJECT(OWN_OBJECT(function, "parameters"), "properties");
    for (void *at = json_object_iter(properties); at; at = json_object_iter_next(properties, at)) {
        if (!own_object(properties, json_object_iter_key(at), json_object_iter_key_len(at)))
            return false;
    }
    return properties;
}

static bool set_tools(moe_turns *turns, const moe_habits *habits, json_t *tools)
{
    if (!tools || !habits->needs_whole_tools) {
        turns->tools = json_incref(tools);
        return true;
    }
    turns->tools = json_array();
    bool ok = true;
    for (size_t i = 0; ok && i < json_array_size(tools); i++)
        ok = add_whole_tool(turns->tools, json_array_get(tools, i));
    return ok;
}

static void number_made_up_turns(moe_turns *turns, int reply)
{
    size_t at = json_array_size(turns->messages);
    turns->sources[at].message = reply;
    for (; at > 0; at--)
        if (turns->sources[at - 1].message < 0)
            turns->sources[at - 1].message = turns->sources[at].message;
}

int moe_turns_build(const moe_conversation *conversation, const moe_habits *habits,
                    moe_turns *turns, moe_error *err)
{
    *turns = (moe_turns){0};
    size_t count;
    moe_entry *entries = moe_order_messages(conversation, &count, err);
    if (!entries)
        return -1;
    builder build = {.habits = habits, .turns = turns, .messages = conversation->messages};
    select_entries(&build, entries, count);
    turns->messages = json_array();
    turns->kinds = calloc(count + 2, sizeof(*turns->kinds));
    turns->sources = calloc(count + 2, sizeof(*turns->sources));
    const bool ok = turns->messages && turns->kinds && turns->sources && add_turns(&build) &&
                    set_tools(turns, habits, conversation->tools);
    free(entries);
    if (ok)
        number_made_up_turns(turns, (int)conversation->message_count);

    if (build.argument_values > MOE_MAX_ARGUMENT_VALUES)
        return moe_fail(err, MOE_E_INVALID,
                        "the calls' arguments may hold at most %d values in all",
                        MOE_MAX_ARGUMENT_VALUES);
    return ok ? 0 : moe_fail_memory(err);
}

void moe_turns_free(moe_turns *turns)
{
    json_decref(turns->messages);
    json_decref(turns->tools);
    free(turns->kinds);
    free(turns->sources);
    *turns = (moe_turns){0};
}
