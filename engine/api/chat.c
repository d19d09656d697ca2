/* OpenAI's chat completions. */
#include "engine/api/chat_tools.h"
#include "engine/api/choices.h"
#include "engine/api/chunks.h"
#include "engine/api/inputs.h"
#include "engine/api/messages.h"
#include "engine/api/options.h"

static int read_top_logprobs(const moe_field *body)
{
    const moe_field top = moe_member(body, "top_logprobs");
    const bool wanted = moe_read_bool(moe_member(body, "logprobs"), false);
    const int count = (int)moe_read_integer(top, 0, MOE_MAX_TOP_LOGPROBS, 0);
    if (count && !wanted)
        moe_refuse(top, "needs `logprobs` to be true");
    return wanted ? count : -1;
}

static void refuse_other_modalities(const moe_field *body)
{
    const moe_field modalities = moe_member(body, "modalities");
    const size_t count = moe_read_array(modalities, 8);
    for (size_t i = 0; i < count; i++) {
        const moe_field modality = moe_element(&modalities, i);
        if (!moe_str_is(moe_read_text(modality), "text"))
            moe_refuse(modality, "only \"text\" is supported");
    }
}

static void read_request(moe_exchange *exchange, const moe_field *body)
{
    moe_conversation conversation = {0};
    moe_read_conversation(body, &conversation);
    moe_read_chat_tools(body, &exchange->rules.tools, &conversation);
    moe_read_options(exchange, body, 1);
    exchange->options.top_logprobs = read_top_logprobs(body);
    refuse_other_modalities(body);
    moe_input_conversation(exchange, &conversation, moe_member(body, "messages"));
    moe_conversation_free(&conversation);
}

/* The host has opened choice 0. The SDK's accumulator needs the others opened in order. */
static void begin(moe_api_choice *choice)
{
    moe_exchange *exchange = choice->exchange;
    if (exchange->stream && choice->index > 0)
        moe_put_role_chunk(&exchange->out, &exchange->job, choice->index);
}

/* Leaves the object open. */
static void put_candidate(moe_buf *out, const moe_tokenizer *tokenizer, moe_logprob candidate)
{
    const moe_str bytes = moe_token_bytes(tokenizer, candidate.token);
    moe_put_string(out, "{\"token\":", bytes);
    moe_put_logprob(out, ",\"logprob\":", candidate.logprob);
    moe_put_bytes(out, ",\"bytes\":", bytes);
}

static void gather_logprob(moe_api_choice *choice, const moe_sampled *sampled)
{
    const moe_tokenizer *tokenizer = choice->exchange->service->tokenizer;
    moe_buf *out = moe_choice_next_logprob(choice, 0);
    put_candidate(out, tokenizer, sampled->chosen);
    moe_buf_puts(out, ",\"top_logprobs\":[");
    for (int i = 0; i < sampled->top_count; i++) {
        moe_buf_puts(out, i ? "," : "");
        put_candidate(out, tokenizer, sampled->top[i]);
        moe_buf_putc(out, '}');
    }
    moe_buf_puts(out, "]}");
}

static void put_message(moe_buf *out, const moe_api_choice *choice)
{
    const bool whole = !choice->exchange->stream;
    moe_buf_puts(out, whole ? ",\"message\":{\"role\":\"assistant\"," : ",\"delta\":{");
    const size_t start = out->size;
    if (choice->text.size || (whole && !choice->calls.size))
        moe_put_string(out, "\"content\":", moe_buf_str(&choice->text));
    else if (whole)
        moe_buf_puts(out, "\"content\":null");
    if (choice->reasoning.size) {
        moe_buf_puts(out, out->size > start ? "," : "");
        moe_put_string(out, "\"reasoning_content\":", moe_buf_str(&choice->reasoning));
    }
    if (choice->calls.size) {
        moe_buf_puts(out, out->size > start ? "," : "");
        moe_put_json(out, "\"tool_calls\":[", &choice->calls);
        moe_buf_putc(out, ']');
    }
    moe_buf_putc(out, '}');
}

static void put_logprobs(moe_buf *out, const moe_api_choice *choice)
{
    moe_put_json(out, "{\"content\":[", &choice->logprobs[0]);
    moe_buf_puts(out, "],\"refusal\":null}");
}

static const moe_choice_writer writer = {put_message, put_logprobs};

static void take_event(moe_api_choice *choice, const moe_event *event)
{
    moe_choice_event(choice, event, &writer);
}

static void finish(moe_api_choice *choice)
{
    moe_choice_finish(choice, &writer);
}

const moe_dialect moe_chat_dialect = {.read = read_request,
                                      .begin = begin,
                                      .logprob = gather_logprob,
                                      .event = take_event,
                                      .finish = finish};
