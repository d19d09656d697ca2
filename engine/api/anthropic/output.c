/* A reply's events as content blocks. In a stream, the host gives each block its index. */
#include <string.h>

#include "engine/api/anthropic/anthropic.h"
#include "engine/api/choices.h"
#include "engine/api/seal.h"

static void put_block_start(moe_buf *out, const moe_anthropic_output *output)
{
    moe_buf_puts(out, moe_block_forms[output->kind].start);
    moe_put_json(out, "", &output->identity);
}

/* Clients drop a thought that has no signature, so one that is shown gets an empty seal. */
static void put_signature(moe_buf *out, const moe_anthropic_output *output)
{
    const moe_str hidden = output->omits_thought ? moe_buf_str(&output->text) : (moe_str){0};
    moe_put_sealed(out, ",\"signature\":", hidden);
}

static void put_whole_block(moe_anthropic_output *output)
{
    moe_buf *out = &output->blocks;
    const moe_str text = moe_buf_str(&output->text);
    moe_buf_puts(out, out->size ? "," : "");
    put_block_start(out, output);
    if (output->kind == MOE_BLOCK_THINKING) {
        moe_put_string(out, ",\"thinking\":", output->omits_thought ? (moe_str){"", 0} : text);
        put_signature(out, output);
    } else if (output->kind == MOE_BLOCK_TEXT) {
        moe_put_string(out, ",\"text\":", text);
    } else {
        moe_put_json(out, ",\"input\":", &output->text);
    }
    moe_buf_putc(out, '}');
}

static void send_block_end(moe_buf *out, const moe_anthropic_output *output)
{
    if (output->kind == MOE_BLOCK_THINKING) {
        moe_begin_event(out, "content_block_delta");
        moe_buf_puts(out, ",\"delta\":{\"type\":\"signature_delta\"");
        put_signature(out, output);
        moe_buf_putc(out, '}');
        moe_end_event(out);
    }
    moe_begin_event(out, "content_block_stop");
    moe_end_event(out);
}

static void forget_block(moe_anthropic_output *output)
{
    output->kind = MOE_BLOCK_NONE;
    moe_buf_truncate(&output->identity, 0);
    moe_buf_truncate(&output->text, 0);
}

static void close_block(moe_exchange *exchange)
{
    moe_anthropic_output *output = exchange->own;
    if (output->kind == MOE_BLOCK_NONE)
        return;
    if (exchange->stream)
        send_block_end(&exchange->out, output);
    else
        put_whole_block(output);
    forget_block(output);
}

static void open_block(moe_exchange *exchange, moe_block_kind kind, const moe_reply_call *call)
{
    moe_anthropic_output *output = exchange->own;
    close_block(exchange);
    output->kind = kind;
    if (call) {
        moe_buf_printf(&output->identity, ",\"id\":\"toolu_%s\"",
                       call->id + strlen(MOE_CALL_ID_PREFIX));
        moe_put_string(&output->identity, ",\"name\":", call->name);
    }
    if (!exchange->stream)
        return;
    moe_buf *out = &exchange->out;
    moe_begin_event(out, "content_block_start");
    moe_buf_puts(out, ",\"content_block\":");
    put_block_start(out, output);
    moe_buf_printf(out, "%s}", moe_block_forms[kind].empty);
    moe_end_event(out);
}

static void add_text(moe_exchange *exchange, moe_block_kind kind, moe_str text)
{
    moe_anthropic_output *output = exchange->own;
    moe_buf *out = &exchange->out;
    if (output->kind != kind)
        open_block(exchange, kind, NULL);
    if (!exchange->stream || (kind == MOE_BLOCK_THINKING && output->omits_thought)) {
        moe_buf_add(&output->text, text.data, text.size);
        out->failed |= output->text.failed;
        return;
    }
    moe_begin_event(out, "content_block_delta");
    moe_put_string(out, moe_block_forms[kind].delta, text);
    moe_buf_putc(out, '}');
    moe_end_event(out);
}

/* Claude Code runs a call as soon as its block stops, so one that was cut off never does. */
static void end_call(moe_exchange *exchange, const moe_reply_call *call)
{
    moe_anthropic_output *output = exchange->own;
    output->call_cut = !call->complete;
    if (call->complete)
        close_block(exchange);
    else
        forget_block(output);
}

void moe_anthropic_event(moe_api_choice *choice, const moe_event *event)
{
    moe_exchange *exchange = choice->exchange;
    switch (event->kind) {
    case MOE_EVENT_REASONING:
        add_text(exchange, MOE_BLOCK_THINKING, event->text);
        break;
    case MOE_EVENT_TEXT:
        add_text(exchange, MOE_BLOCK_TEXT, event->text);
        break;
    case MOE_EVENT_CALL_BEGIN:
        open_block(exchange, MOE_BLOCK_TOOL_USE, event->call);
        break;
    case MOE_EVENT_CALL_ARGUMENTS:
        add_text(exchange, MOE_BLOCK_TOOL_USE, event->text);
        break;
    case MOE_EVENT_CALL_END:
        end_call(exchange, event->call);
        break;
    }
}

static const char *stop_reason(const moe_api_choice *choice)
{
    const moe_anthropic_output *output = choice->exchange->own;
    if (choice->finish == MOE_FINISH_STOP_STRING)
        return "stop_sequence";
    if (choice->finish == MOE_FINISH_CONTEXT)
        return "model_context_window_exceeded";
    if (moe_is_cut_off(choice->finish) || output->call_cut)
        return "max_tokens";
    return choice->reply.calls_complete ? "tool_use" : "end_turn";
}

static void put_stop(moe_buf *out, const moe_api_choice *choice)
{
    moe_buf_printf(out, "\"stop_reason\":\"%s\",\"stop_sequence\":", stop_reason(choice));
    if (choice->finish == MOE_FINISH_STOP_STRING)
        moe_put_string(out, "", choice->reply.stop);
    else
        moe_buf_puts(out, "null");
}

/* Clients add up the three counts of input, so a cached token is in only one. */
static void put_usage(moe_buf *out, const moe_api_choice *choice)
{
    const moe_usage *usage = &choice->exchange->usage;
    moe_put_integer(out,
                    ",\"usage\":{\"input_tokens\":", usage->prompt_tokens - usage->cached_tokens);
    moe_put_integer(out, ",\"cache_creation_input_tokens\":0,\"cache_read_input_tokens\":",
                    usage->cached_tokens);
    moe_put_integer(out, ",\"output_tokens\":", usage->completion_tokens);
    moe_put_integer(
        out, ",\"output_tokens_details\":{\"thinking_tokens\":", choice->reply.reasoning_tokens);
    moe_buf_puts(out, "}}");
    moe_put_timings(out, choice->exchange);
}

void moe_anthropic_finish(moe_api_choice *choice)
{
    moe_exchange *exchange = choice->exchange;
    const moe_anthropic_output *output = exchange->own;
    moe_buf *out = &exchange->out;
    close_block(exchange);
    if (exchange->stream) {
        moe_begin_event(out, "message_delta");
        moe_buf_puts(out, ",\"delta\":{");
        put_stop(out, choice);
        moe_buf_putc(out, '}');
        put_usage(out, choice);
        moe_end_event(out);
        moe_begin_event(out, "message_stop");
        moe_end_event(out);
        return;
    }
    moe_put_message_start(out, &exchange->job);
    moe_put_json(out, ",\"content\":[", &output->blocks);
    moe_buf_puts(out, "],");
    put_stop(out, choice);
    put_usage(out, choice);
    moe_buf_putc(out, '}');
}
