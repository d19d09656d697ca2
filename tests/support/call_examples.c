#include "tests/support/call_examples.h"

#include <stdlib.h>
#include <string.h>

#include "engine/base/numbers.h"
#include "engine/base/utf8.h"

#define PATH "\"path\":{\"type\":\"string\"}"

static const char typed[] =
    "{\"type\":\"object\",\"$defs\":{\"list\":{\"type\":\"array\",\"items\":{\"type\":\"string\"}}}"
    ","
    "\"properties\":{\"string\":{\"type\":\"string\"},\"number\":{\"type\":\"number\"},"
    "\"boolean\":{\"type\":\"boolean\"},\"object\":{\"type\":\"object\"},\"any\":{},"
    "\"array\":{\"type\":\"array\"},\"maybe\":{\"type\":[\"string\",\"null\"]},"
    "\"paths\":{\"anyOf\":[{\"$ref\":\"#/$defs/list\"},{\"type\":\"null\"}]},"
    "\"either\":{\"anyOf\":[{\"type\":\"string\"},{\"type\":\"integer\",\"minimum\":5},"
    "{\"$ref\":\"#/$defs/list\"}]},\"enum\":{\"enum\":[\"1\",2,\"on\"]}}}";

static moe_str str(const char *text)
{
    return (moe_str){text, text ? strlen(text) : 0};
}

void add_example_tools(moe_toolset *tools)
{
    static const struct {
        const char *space, *name, *schema;
    } examples[] = {
        {NULL, "ls", "{\"type\":\"object\",\"properties\":{" PATH "}}"},
        {NULL, "write",
         "{\"type\":\"object\",\"properties\":{" PATH ",\"content\":{\"type\":\"string\"}},"
         "\"required\":[\"path\",\"content\"]}"},
        {NULL, "ping", "{\"type\":\"object\",\"properties\":{}}"},
        {NULL, "patch", NULL},
        {"mcp__files", "stat", "{\"type\":\"object\",\"properties\":{" PATH "}}"},
        {NULL, "set", typed},
    };
    for (int i = 0; i < MOE_COUNT(examples); i++) {
        json_t *schema = examples[i].schema ? json_loads(examples[i].schema, 0, NULL) : NULL;
        const moe_tool_spec spec = {.space = str(examples[i].space),
                                    .name = str(examples[i].name),
                                    .parameters = schema,
                                    .custom = !examples[i].schema};
        moe_error err;
        if ((!schema && !spec.custom) || moe_toolset_add(tools, &spec, &err))
            abort();
        json_decref(schema);
    }
}

static void expect(event_log *log, bool kept, const char *promise)
{
    if (!kept && !log->fault)
        log->fault = promise;
}

static bool is_prose(moe_event_kind kind)
{
    return kind == MOE_EVENT_REASONING || kind == MOE_EVENT_TEXT;
}

static void begin_call(event_log *log, const moe_reply_call *call)
{
    expect(log, call->index == log->calls++, "calls are counted from 0");
    expect(log, strlen(call->id) == MOE_CALL_ID_SIZE - 1 && strcmp(call->id, log->id) != 0,
           "each call has an id of its own");
    expect(log, call->name.size && moe_utf8_valid(call->name.data, call->name.size),
           "a call has a name");
    memcpy(log->id, call->id, sizeof(log->id));
    moe_buf_add(&log->text, call->space.data, call->space.size);
    moe_buf_puts(&log->text, call->space.size ? "/" : "");
    moe_buf_add(&log->text, call->name.data, call->name.size);
    moe_buf_putc(&log->text, '(');
    log->arguments_start = log->text.size;
    log->in_call = true;
}

static void end_call(event_log *log, const moe_reply_call *call)
{
    const moe_str text = {log->text.data + log->arguments_start,
                          log->text.size - log->arguments_start};
    moe_error err = {0};
    json_t *arguments = moe_json_parse(text.data, text.size, &err);
    /* Valid JSON can still be too large for a double. */
    if (!call->custom && call->complete)
        expect(log, json_is_object(arguments) || strstr(err.message, "overflow"),
               "a complete call's arguments are an object");
    if (!call->custom && !call->complete)
        expect(log, text.size && !arguments, "a cut-off call's arguments do not parse");
    json_decref(arguments);
    moe_buf_putc(&log->text, call->complete ? ')' : '!');
    log->in_call = false;
    log->cut_off = !call->complete;
}

void log_event(void *receiver, const moe_event *event)
{
    event_log *log = receiver;
    const moe_event_kind kind = event->kind;
    const bool has_text = is_prose(kind) || kind == MOE_EVENT_CALL_ARGUMENTS;
    const bool goes_on = log->events && log->last == kind;
    expect(log, !log->cut_off, "a cut-off call is last");
    expect(log, has_text == (event->text.size > 0), "only a call's two ends are empty");
    expect(log, moe_utf8_valid(event->text.data, event->text.size), "text is valid UTF-8");
    expect(log, kind != MOE_EVENT_REASONING || !log->events || goes_on, "reasoning is first");
    expect(log, log->in_call == (kind == MOE_EVENT_CALL_ARGUMENTS || kind == MOE_EVENT_CALL_END),
           "nothing else comes inside a call");

    if (log->events && is_prose(log->last) && !goes_on)
        moe_buf_putc(&log->text, ']');
    if (is_prose(kind) && !goes_on)
        moe_buf_puts(&log->text, kind == MOE_EVENT_TEXT ? "S[" : "T[");
    moe_buf_add(&log->text, event->text.data, event->text.size);
    if (kind == MOE_EVENT_CALL_BEGIN)
        begin_call(log, event->call);
    if (kind == MOE_EVENT_CALL_END)
        end_call(log, event->call);
    log->last = kind;
    log->events++;
}

void close_log(event_log *log)
{
    expect(log, !log->in_call, "every call ends");
    moe_buf_puts(&log->text, log->events && is_prose(log->last) ? "]" : "");
}
