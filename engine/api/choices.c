#include "engine/api/choices.h"

#include <math.h>

#include "engine/api/chunks.h"

moe_buf *moe_choice_next_logprob(moe_api_choice *choice, int list)
{
    moe_buf *elements = &choice->logprobs[list];
    if (elements->size)
        moe_buf_putc(elements, ',');
    return elements;
}

void moe_put_logprob(moe_buf *out, const char *before, float logprob)
{
    /* JSON has no infinity; this is OpenAI's stand-in. */
    moe_put_real(out, before, isfinite(logprob) ? logprob : -9999);
}

static void put_usage(moe_buf *out, const moe_exchange *exchange)
{
    const moe_usage *usage = &exchange->usage;
    int64_t reasoning = 0;
    for (int i = 0; i < exchange->choice_count; i++)
        reasoning += exchange->choices[i].reply.reasoning_tokens;

    moe_put_integer(out, ",\"usage\":{\"prompt_tokens\":", usage->prompt_tokens);
    moe_put_integer(out, ",\"completion_tokens\":", usage->completion_tokens);
    moe_put_integer(out,
                    ",\"total_tokens\":", (int64_t)usage->prompt_tokens + usage->completion_tokens);
    moe_put_integer(out, ",\"prompt_tokens_details\":{\"cached_tokens\":", usage->cached_tokens);
    moe_put_integer(out, "},\"completion_tokens_details\":{\"reasoning_tokens\":", reasoning);
    moe_buf_puts(out, "}}");
}

/* `timed` of the stage's `count` tokens were made in those `ms`. */
static void put_stage(moe_buf *out, const char *stage, uint32_t count, uint32_t timed, double ms)
{
    const bool measured = timed && ms > 0;
    moe_buf_printf(out, ",\"%s_n\":%u,\"%s_ms\"", stage, count, stage);
    moe_put_real(out, ":", ms);
    moe_buf_printf(out, ",\"%s_per_token_ms\"", stage);
    moe_put_real(out, ":", measured ? ms / timed : 0);
    moe_buf_printf(out, ",\"%s_per_second\"", stage);
    moe_put_real(out, ":", measured ? 1000.0 * timed / ms : 0);
}

void moe_put_timings(moe_buf *out, const moe_exchange *exchange)
{
    const moe_usage *usage = &exchange->usage;
    const uint32_t computed = usage->prompt_tokens - usage->cached_tokens;
    /* Each choice's first token comes out of the prompt's time. */
    uint32_t decoded = usage->completion_tokens;
    for (int i = 0; i < exchange->choice_count; i++)
        decoded -= exchange->choices[i].generated > 0;

    moe_put_integer(out, ",\"timings\":{\"cache_n\":", usage->cached_tokens);
    put_stage(out, "prompt", computed, computed, exchange->prompt_ms);
    put_stage(out, "predicted", usage->completion_tokens, decoded, exchange->predicted_ms);
    moe_put_integer(out, ",\"overruled_n\":", usage->overruled_tokens);
    moe_put_integer(out, ",\"draft_n\":", exchange->drafted);
    moe_put_integer(out, ",\"draft_n_accepted\":", exchange->accepted);
    moe_buf_putc(out, '}');
}

const char *moe_finish_reason(const moe_api_choice *choice)
{
    if (choice->finish == MOE_FINISH_CALLS)
        return "tool_calls";
    return moe_is_cut_off(choice->finish) ? "length" : "stop";
}

/* Writes all that the choice has gathered, and forgets it. */
static void put_choice(moe_buf *out, moe_api_choice *choice, const moe_choice_writer *writer)
{
    const moe_exchange *exchange = choice->exchange;
    moe_put_integer(out, "{\"index\":", choice->index);
    writer->text(out, choice);

    moe_buf_puts(out, ",\"logprobs\":");
    if (exchange->options.top_logprobs >= 0 && (choice->logprobs[0].size || !exchange->stream))
        writer->logprobs(out, choice);
    else
        moe_buf_puts(out, "null");

    if (choice->finished)
        moe_buf_printf(out, ",\"finish_reason\":\"%s\"}", moe_finish_reason(choice));
    else
        moe_buf_puts(out, ",\"finish_reason\":null}");

    moe_buf_truncate(&choice->reasoning, 0);
    moe_buf_truncate(&choice->text, 0);
    moe_buf_truncate(&choice->calls, 0);
    for (int i = 0; i < MOE_LOGPROB_LISTS; i++)
        moe_buf_truncate(&choice->logprobs[i], 0);
}

static void send_chunk(moe_api_choice *choice, const moe_choice_writer *writer, bool with_timings)
{
    moe_exchange *exchange = choice->exchange;
    moe_buf *out = &exchange->out;
    moe_put_envelope(out, &exchange->job, true);
    put_choice(out, choice, writer);
    moe_buf_putc(out, ']');
    if (with_timings)
        moe_put_timings(out, exchange);
    moe_buf_puts(out, "}\n\n");
}

/* Leaves the string of the arguments open. */
static void open_call(moe_buf *out, const moe_event *event, bool stream)
{
    const moe_reply_call *call = event->call;
    const char *kind = call->custom ? "custom" : "function";
    const bool first = event->kind == MOE_EVENT_CALL_BEGIN;
    moe_buf_puts(out, out->size ? ",{" : "{");
    if (stream)
        moe_buf_printf(out, "\"index\":%d,", call->index);
    if (first)
        moe_buf_printf(out, "\"id\":\"%s\",\"type\":\"%s\",", call->id, kind);
    moe_buf_printf(out, "\"%s\":{", kind);
    if (first) {
        moe_put_string(out, "\"name\":", call->name);
        moe_buf_putc(out, ',');
    }
    moe_buf_puts(out, call->custom ? "\"input\":\"" : "\"arguments\":\"");
}

/* Appends to the elements of `tool_calls`: one delta in a stream, or else part of a call. */
static void put_call_event(moe_buf *calls, const moe_event *event, bool stream)
{
    const bool last = event->kind == MOE_EVENT_CALL_END;
    if (stream ? !last : event->kind == MOE_EVENT_CALL_BEGIN)
        open_call(calls, event, stream);
    for (size_t i = 0; i < event->text.size; i++)
        moe_json_write_byte(calls, event->text.data[i]);
    if (stream != last)
        moe_buf_puts(calls, "\"}}");
}

void moe_choice_event(moe_api_choice *choice, const moe_event *event,
                      const moe_choice_writer *writer)
{
    const bool stream = choice->exchange->stream;
    moe_buf *gathered = event->kind == MOE_EVENT_REASONING ? &choice->reasoning : &choice->text;
    if (event->call)
        put_call_event(&choice->calls, event, stream);
    else
        moe_buf_add(gathered, event->text.data, event->text.size);
    if (stream && event->kind != MOE_EVENT_CALL_END)
        send_chunk(choice, writer, false);
}

/* A whole body, or with no choices the chunk that reports a stream's usage. */
static void put_summary(moe_exchange *exchange, const moe_choice_writer *writer)
{
    moe_buf *out = &exchange->out;
    moe_put_envelope(out, &exchange->job, exchange->stream);
    for (int i = 0; !exchange->stream && i < exchange->choice_count; i++) {
        moe_buf_puts(out, i ? "," : "");
        put_choice(out, &exchange->choices[i], writer);
    }
    moe_buf_putc(out, ']');
    put_usage(out, exchange);
    moe_put_timings(out, exchange);
    moe_buf_puts(out, exchange->stream ? "}\n\n" : "}");
}

void moe_choice_finish(moe_api_choice *choice, const moe_choice_writer *writer)
{
    moe_exchange *exchange = choice->exchange;
    const bool last = !exchange->unfinished;
    const bool has_summary = !exchange->stream || exchange->include_usage;
    if (exchange->stream)
        send_chunk(choice, writer, last && !has_summary);
    if (last && has_summary)
        put_summary(exchange, writer);
    if (last && exchange->stream)
        moe_buf_puts(&exchange->out, "data: [DONE]\n\n");
}
