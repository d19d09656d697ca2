/*
 * The host's side of Anthropic's Messages. Some clients count only a block's deltas as signs of
 * life, so a keep-alive may have to open a block. That is why blocks get their index here.
 */
#include "engine/api/anthropic/wire.h"

const moe_block_form moe_block_forms[MOE_BLOCK_KINDS] = {
    [MOE_BLOCK_THINKING] = {"{\"type\":\"thinking\"", ",\"thinking\":\"\",\"signature\":\"\"",
                            ",\"delta\":{\"type\":\"thinking_delta\",\"thinking\":"},
    [MOE_BLOCK_TEXT] = {"{\"type\":\"text\"", ",\"text\":\"\"",
                        ",\"delta\":{\"type\":\"text_delta\",\"text\":"},
    [MOE_BLOCK_TOOL_USE] = {"{\"type\":\"tool_use\"", ",\"input\":{}",
                            ",\"delta\":{\"type\":\"input_json_delta\",\"partial_json\":"},
};

void moe_put_message_start(moe_buf *out, const moe_job *job)
{
    moe_put_chars(out, "{\"id\":", job->id, sizeof(job->id));
    moe_put_chars(out, ",\"type\":\"message\",\"role\":\"assistant\",\"model\":", job->model,
                  sizeof(job->model));
}

static const char *type_of(const moe_error *err)
{
    switch (moe_error_status(err)) {
    case 401:
        return "authentication_error";
    case 403:
        return "permission_error";
    case 404:
        return "not_found_error";
    case 413:
        return "request_too_large";
    case 429:
        return "rate_limit_error";
    case 500:
        return "api_error";
    case 503:
        return "overloaded_error";
    default:
        return "invalid_request_error";
    }
}

static void put_error_member(moe_buf *out, const moe_error *err)
{
    moe_buf_printf(out, ",\"error\":{\"type\":\"%s\"", type_of(err));
    moe_put_chars(out, ",\"message\":", err->message, sizeof(err->message));
    moe_buf_putc(out, '}');
}

static void put_error(moe_buf *out, const moe_error *err)
{
    moe_buf_puts(out, "{\"type\":\"error\"");
    put_error_member(out, err);
    moe_buf_putc(out, '}');
}

static void put_error_event(moe_buf *out, moe_stream *stream, const moe_error *err)
{
    (void)stream;
    moe_begin_event(out, "error");
    put_error_member(out, err);
    moe_end_event(out);
}

/* The engine's message_delta replaces these counts. */
static void put_opening(moe_buf *out, moe_stream *stream)
{
    moe_begin_event(out, "message_start");
    moe_buf_puts(out, ",\"message\":");
    moe_put_message_start(out, stream->job);
    moe_buf_puts(out, ",\"content\":[],\"stop_reason\":null,\"stop_sequence\":null");
    moe_put_integer(out, ",\"usage\":{\"input_tokens\":", stream->head.prompt_tokens);
    moe_buf_puts(out, ",\"cache_creation_input_tokens\":0,\"cache_read_input_tokens\":0,"
                      "\"output_tokens\":0}}");
    moe_end_event(out);
}

static void end_in_block(moe_buf *out, const moe_stream *stream)
{
    moe_put_integer(out, ",\"index\":", stream->count - 1);
    moe_end_event(out);
}

static void open_own_block(moe_buf *out, moe_stream *stream)
{
    stream->block = stream->head.thinking && !stream->count ? MOE_BLOCK_THINKING : MOE_BLOCK_TEXT;
    stream->own_block = true;
    stream->count++;
    moe_begin_event(out, "content_block_start");
    const moe_block_form *form = &moe_block_forms[stream->block];
    moe_buf_printf(out, ",\"content_block\":%s%s}", form->start, form->empty);
    end_in_block(out, stream);
}

static void put_keepalive(moe_buf *out, moe_stream *stream)
{
    moe_begin_event(out, "ping");
    moe_end_event(out);
    if (stream->block == MOE_BLOCK_NONE)
        open_own_block(out, stream);
    moe_begin_event(out, "content_block_delta");
    moe_buf_printf(out, "%s\"\"}", moe_block_forms[stream->block].delta);
    end_in_block(out, stream);
}

static int block_begun_by(moe_str event)
{
    if (!moe_event_is_named(event, "content_block_start"))
        return MOE_BLOCK_NONE;
    for (int kind = MOE_BLOCK_THINKING; kind < MOE_BLOCK_KINDS; kind++) {
        if (moe_str_holds(event, moe_block_forms[kind].start))
            return kind;
    }
    return MOE_BLOCK_NONE;
}

static void relay(moe_buf *out, moe_stream *stream, moe_str event)
{
    const int begun = block_begun_by(event);
    if (stream->own_block) {
        stream->own_block = false;
        if (begun == stream->block)
            return; /* the engine goes on in it */
        moe_begin_event(out, "content_block_stop");
        end_in_block(out, stream);
        stream->block = MOE_BLOCK_NONE;
    }
    if (begun != MOE_BLOCK_NONE) {
        stream->block = begun;
        stream->count++;
    }
    if (moe_event_is_named(event, "message_delta"))
        stream->block = MOE_BLOCK_NONE; /* that of a call that was cut off has no stop */
    moe_buf_add(out, event.data, event.size);
    if (stream->block == MOE_BLOCK_NONE)
        moe_end_event(out);
    else
        end_in_block(out, stream);
    if (moe_event_is_named(event, "content_block_stop"))
        stream->block = MOE_BLOCK_NONE;
}

const moe_wire moe_anthropic_wire = {
    .id_prefix = "msg_",
    .error = put_error,
    .opening = put_opening,
    .keepalive = put_keepalive,
    .error_event = put_error_event,
    .relay = relay,
};
