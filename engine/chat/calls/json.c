/*
 * {"name": NAME, "arguments": {...}}, in either order.
 *
 * The arguments stream if a mask ensures that they are JSON. Otherwise they are held, since what
 * has been sent cannot be mended. Their last brace always waits for the end of the call.
 */
#include "engine/chat/calls/call.h"

enum {
    BEFORE_KEY,
    KEY,
    COLON,
    NAME,
    ARGUMENTS,
    OTHER,
    UNREAD, /* it is not JSON, and runs to the closing tag */
    RUINED, /* nor is what was sent */
};

static moe_call_status begin_literal(moe_call_reader *call, int state)
{
    call->literal = (moe_literal){0};
    call->state = state;
    return MOE_CALL_GOES_ON;
}

static moe_call_status give_up(moe_call_reader *call)
{
    if (!call->named || call->doubted)
        return MOE_CALL_IS_PROSE;
    call->state = call->streaming ? RUINED : UNREAD;
    moe_marks_seek(call->marks, call->marks->from);
    return MOE_CALL_GOES_ON;
}

/* Replaces a JSON string, or the string `member` of an object, by its text. */
static bool decode(moe_buf *json, const char *member)
{
    moe_error err = {0};
    json_t *value = moe_json_parse(json->data, json->size, &err);
    const json_t *text = member && json_is_object(value) ? json_object_get(value, member) : value;
    const bool found = moe_json_is_text(text) && json_object_size(value) <= 1;
    if (found) {
        moe_buf_truncate(json, 0);
        moe_buf_add(json, json_string_value(text), json_string_length(text));
    }
    json->failed |= err.kind == MOE_E_SYSTEM;
    json_decref(value);
    return found;
}

static moe_call_status end_name(moe_call_reader *call)
{
    if (!decode(&call->name, NULL) || !call->name.size)
        return MOE_CALL_IS_PROSE;
    call->named = true;
    call->tool = moe_toolset_find(call->tools, moe_buf_str(&call->name));
    if (!moe_call_is_raw(call))
        moe_buf_putc(&call->out, '{');
    call->value_start = call->has_arguments ? call->value_start : call->marks->to;
    return begin_literal(call, BEFORE_KEY);
}

static moe_call_status begin_member(moe_call_reader *call)
{
    const moe_str key = moe_buf_str(&call->key);
    if (!call->named && moe_str_is(key, "\"name\""))
        return begin_literal(call, NAME);
    if (!call->has_arguments &&
        (moe_str_is(key, "\"arguments\"") || moe_str_is(key, "\"parameters\""))) {
        call->has_arguments = true;
        call->value_start = call->marks->to;
        return begin_literal(call, ARGUMENTS);
    }
    moe_buf_puts(&call->others, call->others.size ? ", " : "{");
    moe_buf_add(&call->others, key.data, key.size);
    moe_buf_puts(&call->others, ": ");
    return begin_literal(call, OTHER);
}

/* Of an object in `json`, whose opening brace has been sent with the name and stays there. */
static void settle_members(moe_call_reader *call, bool closed)
{
    moe_buf_add(&call->out, call->json.data + 1, call->json.size - 1 - closed);
    moe_buf_truncate(&call->json, 1);
    moe_buf_puts(&call->json, closed ? "}" : "");
}

static moe_call_status read_in_literal(moe_call_reader *call, char c)
{
    moe_literal *literal = &call->literal;
    moe_buf *const targets[] = {[KEY] = &call->key,
                                [NAME] = &call->name,
                                [ARGUMENTS] = &call->json,
                                [OTHER] = &call->others};
    /* Only the byte after a number shows that it has ended. */
    if (moe_literal_whole(literal) && (c == ',' || c == '}'))
        moe_marks_seek(call->marks, call->marks->from);
    else if (!moe_literal_put(literal, c, targets[call->state]))
        return give_up(call);
    else if (literal->state == MOE_LITERAL_NUMBER && !literal->depth)
        return MOE_CALL_GOES_ON;

    const bool whole = moe_literal_whole(literal);
    if (call->state == ARGUMENTS && literal->first == '{' && call->named && call->guided &&
        !moe_call_is_raw(call) && !call->json.failed) {
        call->streaming = true;
        settle_members(call, whole);
    }
    if (!whole)
        return MOE_CALL_GOES_ON;
    if (call->state == NAME)
        return end_name(call);
    return begin_literal(call, call->state == KEY ? COLON : BEFORE_KEY);
}

/* Some models quote the arguments, as OpenAI's API does. */
static void unquote_object(moe_buf *json)
{
    moe_buf text = {0}, object = {0};
    moe_literal literal = {0};
    moe_buf_add(&text, json->data, json->size);
    const bool quoted = !text.failed && decode(&text, NULL);
    for (size_t i = 0; quoted && i < text.size; i++)
        moe_literal_put(&literal, text.data[i], &object);
    if (literal.first == '{' && moe_literal_whole(&literal)) {
        moe_buf_truncate(json, 0);
        moe_buf_add(json, object.data, object.size);
    }
    json->failed |= text.failed || object.failed;
    moe_buf_free(&text);
    moe_buf_free(&object);
}

static moe_call_status end_call(moe_call_reader *call)
{
    moe_buf *json = &call->json;
    if (!call->named)
        return MOE_CALL_IS_PROSE;
    /* Some leave out the object around the arguments. */
    if (!json->size || moe_str_is(moe_buf_str(json), "null")) {
        moe_buf_truncate(json, 0);
        moe_buf_puts(json, call->others.size ? call->others.data : "{");
        moe_buf_putc(json, '}');
    }
    if (!json->failed && json->data[0] == '"')
        unquote_object(json);
    if (json->failed)
        return MOE_CALL_DONE;

    if (moe_call_is_raw(call)) {
        if (!moe_str_is(moe_buf_str(json), "{}")) {
            decode(json, MOE_CUSTOM_PARAMETER);
            moe_buf_add(&call->out, json->data, json->size);
        }
    } else if (json->data[0] == '{') {
        settle_members(call, false);
    } else {
        moe_buf_printf(&call->out, "\"%s\": %s}", MOE_UNREAD_ARGUMENTS, json->data);
    }
    return MOE_CALL_DONE;
}

static void quote_unread(moe_call_reader *call, size_t end)
{
    moe_str text = moe_past_space(moe_marks_between(call->marks, call->value_start, end));
    while (text.size && moe_is_space(text.data[text.size - 1]))
        text.size--;
    moe_buf_truncate(&call->json, 0);
    moe_json_write_string(&call->json, text.data, text.size);
}

static moe_call_status read_byte(moe_call_reader *call, char c)
{
    switch (call->state) {
    case BEFORE_KEY:
        if (moe_is_space(c) || c == ',')
            return MOE_CALL_GOES_ON;
        if (c == '}')
            return end_call(call);
        if (c != '"' && c != '\'')
            return give_up(call);
        moe_buf_truncate(&call->key, 0);
        begin_literal(call, KEY);
        return read_in_literal(call, c);
    case COLON:
        if (moe_is_space(c))
            return MOE_CALL_GOES_ON;
        return c == ':' ? begin_member(call) : give_up(call);
    case UNREAD:
    case RUINED:
        return MOE_CALL_GOES_ON;
    default:
        return read_in_literal(call, c);
    }
}

moe_call_status moe_read_json_call(moe_call_reader *call)
{
    static const char *const closers[] = {MOE_CALL_CLOSE, NULL};
    /* Between members it stands in for a forgotten brace. */
    const bool may_close = call->state == BEFORE_KEY || call->state == UNREAD;
    const int mark = moe_marks_next(call->marks, closers + !may_close);
    if (mark == MOE_MARK_WAIT)
        return MOE_CALL_WAITS;
    if (mark == MOE_MARK_BYTE)
        return read_byte(call, moe_marks_byte(call->marks));
    if (call->state == UNREAD)
        quote_unread(call, call->marks->from);
    return end_call(call);
}

void moe_cut_json_call(moe_call_reader *call)
{
    moe_buf *json = &call->json;
    if (call->state == UNREAD)
        quote_unread(call, call->marks->to);
    if (!json->size || json->failed || call->streaming)
        return;
    if (moe_call_is_raw(call))
        moe_buf_add(&call->out, json->data, json->size);
    else if (json->data[0] == '{')
        settle_members(call, call->state != ARGUMENTS);
    else
        moe_buf_printf(&call->out, "\"%s\": %s", MOE_UNREAD_ARGUMENTS, json->data);
}
