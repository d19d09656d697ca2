/*
 * A reply's events as output items. Items are gathered in the same way for a stream and for a whole
 * body, so the two end in the same response. The host numbers the events.
 */
#include "engine/api/choices.h"
#include "engine/api/fresh.h"
#include "engine/api/responses/responses.h"
#include "engine/api/responses/wire.h"
#include "engine/api/seal.h"

typedef struct part_form {
    const char *start; /* up to its text */
    const char *added, *done;
} part_form;

static const part_form text_part = {
    "{\"type\":\"output_text\",\"annotations\":[],\"logprobs\":[],\"text\":",
    "response.content_part.added", "response.content_part.done"};
static const part_form reasoning_part = {
    "{\"type\":\"reasoning_text\",\"text\":", "response.content_part.added",
    "response.content_part.done"};
static const part_form summary_part = {
    "{\"type\":\"summary_text\",\"text\":", "response.reasoning_summary_part.added",
    "response.reasoning_summary_part.done"};

typedef struct moe_item_form {
    const char *type, *id_prefix;
    const part_form *part; /* NULL in a call, which holds its text itself */
    const char *place;     /* members of all events about the text */
    const char *delta, *done;
    const char *text_member; /* in `done`, and in a call */
} item_form;

static const item_form reasoning = {
    .type = "reasoning",
    .id_prefix = "rs_",
    .part = &reasoning_part,
    .place = ",\"content_index\":0",
    .delta = "response.reasoning_text.delta",
    .done = "response.reasoning_text.done",
    .text_member = ",\"text\":",
};
static const item_form summarized_reasoning = {
    .type = "reasoning",
    .id_prefix = "rs_",
    .part = &summary_part,
    .place = ",\"summary_index\":0",
    .delta = "response.reasoning_summary_text.delta",
    .done = "response.reasoning_summary_text.done",
    .text_member = ",\"text\":",
};
static const item_form message = {
    .type = "message",
    .id_prefix = "msg_",
    .part = &text_part,
    .place = ",\"content_index\":0",
    .delta = "response.output_text.delta",
    .done = "response.output_text.done",
    .text_member = ",\"text\":",
};
static const item_form function_call = {
    .type = "function_call",
    .id_prefix = "fc_",
    .place = "",
    .delta = "response.function_call_arguments.delta",
    .done = "response.function_call_arguments.done",
    .text_member = ",\"arguments\":",
};
static const item_form custom_call = {
    .type = "custom_tool_call",
    .id_prefix = "ctc_",
    .place = "",
    .delta = "response.custom_tool_call_input.delta",
    .done = "response.custom_tool_call_input.done",
    .text_member = ",\"input\":",
};

static void put_part(moe_buf *out, const part_form *part, moe_str text)
{
    moe_put_string(out, part->start, text);
    moe_buf_putc(out, '}');
}

/* A list of one part, or of none if `part` is NULL. */
static void put_parts(moe_buf *out, const char *key, const part_form *part, moe_str text)
{
    moe_buf_printf(out, ",\"%s\":[", key);
    if (part)
        put_part(out, part, text);
    moe_buf_putc(out, ']');
}

/* With a NULL `status` the item is new, and has no parts yet. */
static void put_item(moe_buf *out, const moe_response *response, const char *status)
{
    const moe_response_item *item = &response->item;
    const item_form *form = item->form;
    const moe_str text = moe_buf_str(&item->text);
    moe_buf_printf(out, "{\"id\":\"%s\",\"type\":\"%s\",\"status\":\"%s\"", item->id, form->type,
                   status ? status : "in_progress");
    moe_put_json(out, "", &item->identity);
    if (!form->part) {
        moe_put_string(out, form->text_member, text);
    } else if (form == &message) {
        moe_buf_puts(out, ",\"role\":\"assistant\"");
        put_parts(out, "content", status ? &text_part : NULL, text);
    } else {
        put_parts(out, "summary", status && response->summarized ? &summary_part : NULL, text);
        put_parts(out, "content", status ? &reasoning_part : NULL, text);
        if (status && response->sealed)
            moe_put_sealed(out, ",\"encrypted_content\":", text);
    }
    moe_buf_putc(out, '}');
}

static void send_item(moe_exchange *exchange, const char *name, const char *status)
{
    const moe_response *response = exchange->own;
    moe_buf *out = &exchange->out;
    moe_begin_event(out, name);
    moe_put_integer(out, ",\"output_index\":", response->output_count);
    moe_buf_puts(out, ",\"item\":");
    put_item(out, response, status);
    moe_end_event(out);
}

static void begin_item_event(moe_exchange *exchange, const char *name)
{
    const moe_response *response = exchange->own;
    moe_begin_event(&exchange->out, name);
    moe_buf_printf(&exchange->out, ",\"item_id\":\"%s\",\"output_index\":%d%s", response->item.id,
                   response->output_count, response->item.form->place);
}

static void send_part(moe_exchange *exchange, const char *name)
{
    const moe_response_item *item = &((const moe_response *)exchange->own)->item;
    begin_item_event(exchange, name);
    moe_buf_puts(&exchange->out, ",\"part\":");
    put_part(&exchange->out, item->form->part, moe_buf_str(&item->text));
    moe_end_event(&exchange->out);
}

static void send_text(moe_exchange *exchange, const char *name, const char *member, moe_str text)
{
    const moe_response_item *item = &((const moe_response *)exchange->own)->item;
    moe_buf *out = &exchange->out;
    begin_item_event(exchange, name);
    moe_put_string(out, member, text);
    if (item->form == &message)
        moe_buf_puts(out, ",\"logprobs\":[]");
    if (name == item->form->done) /* some SDKs demand a call's name here */
        moe_put_json(out, "", &item->identity);
    moe_end_event(out);
}

static void forget_item(moe_response_item *item)
{
    item->form = NULL;
    moe_buf_truncate(&item->identity, 0);
    moe_buf_truncate(&item->text, 0);
}

static void close_item(moe_exchange *exchange, const char *status)
{
    moe_response *response = exchange->own;
    const item_form *form = response->item.form;
    if (!form)
        return;
    if (exchange->stream) {
        send_text(exchange, form->done, form->text_member, moe_buf_str(&response->item.text));
        if (form->part)
            send_part(exchange, form->part->done);
        send_item(exchange, "response.output_item.done", status);
    }
    moe_buf_puts(&response->output, response->output_count++ ? "," : "");
    put_item(&response->output, response, status);
    forget_item(&response->item);
}

static void open_item(moe_exchange *exchange, const item_form *form, const moe_reply_call *call)
{
    moe_response *response = exchange->own;
    moe_response_item *item = &response->item;
    close_item(exchange, "completed");
    item->form = form;
    moe_fresh_id(item->id, sizeof(item->id), form->id_prefix);
    response->answered |= call || form == &message;
    if (call) {
        moe_put_chars(&item->identity, ",\"call_id\":", call->id, sizeof(call->id));
        moe_put_string(&item->identity, ",\"name\":", call->name);
        if (call->space.size)
            moe_put_string(&item->identity, ",\"namespace\":", call->space);
    }
    if (!exchange->stream)
        return;
    send_item(exchange, "response.output_item.added", NULL);
    if (form->part)
        send_part(exchange, form->part->added);
}

static void add_text(moe_exchange *exchange, const item_form *form, moe_str text)
{
    moe_response_item *item = &((moe_response *)exchange->own)->item;
    if (item->form != form)
        open_item(exchange, form, NULL);
    moe_buf_add(&item->text, text.data, text.size);
    exchange->out.failed |= item->text.failed;
    if (exchange->stream)
        send_text(exchange, form->delta, ",\"delta\":", text);
}

/* Codex runs every call that is `done`, whatever its status, so one that was cut off never is. */
static void end_call(moe_exchange *exchange, const moe_reply_call *call)
{
    moe_response *response = exchange->own;
    response->call_cut = !call->complete;
    if (call->complete)
        close_item(exchange, "completed");
    else
        forget_item(&response->item);
}

void moe_responses_event(moe_api_choice *choice, const moe_event *event)
{
    moe_exchange *exchange = choice->exchange;
    const moe_response *response = exchange->own;
    switch (event->kind) {
    case MOE_EVENT_REASONING:
        add_text(exchange, response->summarized ? &summarized_reasoning : &reasoning, event->text);
        break;
    case MOE_EVENT_TEXT:
        add_text(exchange, &message, event->text);
        break;
    case MOE_EVENT_CALL_BEGIN:
        open_item(exchange, event->call->custom ? &custom_call : &function_call, event->call);
        break;
    case MOE_EVENT_CALL_ARGUMENTS:
        add_text(exchange, response->item.form, event->text);
        break;
    case MOE_EVENT_CALL_END:
        end_call(exchange, event->call);
        break;
    }
}

static void put_usage(moe_buf *out, const moe_api_choice *choice)
{
    const moe_usage *usage = &choice->exchange->usage;
    moe_put_integer(out, ",\"usage\":{\"input_tokens\":", usage->prompt_tokens);
    moe_put_integer(out, ",\"input_tokens_details\":{\"cached_tokens\":", usage->cached_tokens);
    moe_put_integer(out, ",\"cache_write_tokens\":0},\"output_tokens\":", usage->completion_tokens);
    moe_put_integer(
        out, ",\"output_tokens_details\":{\"reasoning_tokens\":", choice->reply.reasoning_tokens);
    moe_put_integer(
        out, "},\"total_tokens\":", (int64_t)usage->prompt_tokens + usage->completion_tokens);
    moe_buf_putc(out, '}');
}

void moe_responses_finish(moe_api_choice *choice)
{
    moe_exchange *exchange = choice->exchange;
    const moe_response *response = exchange->own;
    const bool cut = response->call_cut || moe_is_cut_off(choice->finish);
    const char *status = cut ? "incomplete" : "completed";

    /* Clients take a turn's answer from its last message, even if the model said nothing. */
    if (!cut && !response->answered)
        open_item(exchange, &message, NULL);
    close_item(exchange, status);

    moe_buf *out = &exchange->out;
    if (exchange->stream) {
        moe_begin_event(out, cut ? "response.incomplete" : "response.completed");
        moe_buf_puts(out, ",\"response\":");
    }
    moe_put_response_start(out, &exchange->job, status);
    moe_buf_printf(out, ",\"error\":null,\"incomplete_details\":%s",
                   cut ? "{\"reason\":\"max_output_tokens\"}" : "null");
    moe_put_json(out, ",\"output\":[", &response->output);
    moe_buf_putc(out, ']');
    put_usage(out, choice);
    moe_put_json(out, "", &response->settings);
    moe_put_timings(out, exchange);
    moe_buf_putc(out, '}');
    if (exchange->stream)
        moe_end_event(out);
}
