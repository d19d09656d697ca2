/* Anthropic's Messages, and the count of a request's tokens. */
#include <stdlib.h>

#include "engine/api/anthropic/anthropic.h"
#include "engine/api/inputs.h"
#include "engine/api/options.h"
#include "engine/api/steering.h"
#include "engine/api/template_options.h"
#include "engine/api/write.h"

/* Beta clients give the format a field of its own. */
static moe_field format_in(const moe_field *body, const moe_field *config)
{
    const moe_field format = moe_member(config, "format");
    return format.value ? format : moe_member(body, "output_format");
}

/* A forced call or format has to start at the start, so it takes a turn of its own. */
static bool may_continue(const moe_anthropic_input *input, moe_field format)
{
    const moe_conversation *conversation = &input->conversation;
    if (!conversation->message_count || format.value || input->tools->choice == MOE_CHOOSE_REQUIRED)
        return false;
    const moe_message *last = &conversation->messages[conversation->message_count - 1];
    return last->role == MOE_ROLE_ASSISTANT && !last->call_count;
}

/* All that decides the prompt. The caller frees the conversation. */
static moe_conversation read_conversation(moe_exchange *exchange, const moe_field *body)
{
    moe_anthropic_input input = {.tools = &exchange->rules.tools};
    moe_conversation *conversation = &input.conversation;
    moe_anthropic_read_tools(body, &input);
    moe_anthropic_read_history(body, &input);
    json_decref(input.unseen);
    conversation->tools = json_incref(input.tools->shown);

    const moe_field config = moe_member(body, "output_config");
    moe_read_object(config);
    conversation->continues = may_continue(&input, format_in(body, &config));

    const moe_field effort = moe_member(&config, "effort");
    moe_read_effort(exchange, effort);
    moe_read_template_options(body, conversation);
    /* In this API, thinking has to be asked for. Agents' side requests count on that. */
    const bool unasked = conversation->thinking == MOE_THINKING_UNSAID &&
                         exchange->service->reasoning != MOE_REASONING_ON;
    if (unasked || moe_str_is(moe_read_text(effort), "none"))
        conversation->thinking = MOE_THINKING_OFF;
    return *conversation;
}

static void read_generation(moe_exchange *exchange, const moe_field *body,
                            moe_anthropic_output *output)
{
    moe_read_options(exchange, body, 0);
    exchange->options.top_logprobs = -1;
    if (exchange->options.choices > 1)
        moe_refuse(moe_member(body, "n"), "must be 1: a message has no choices");
    moe_read_stops(&exchange->rules.stops, moe_member(body, "stop_sequences"));

    const moe_field config = moe_member(body, "output_config");
    moe_read_format(exchange, format_in(body, &config), true);

    const moe_field thinking = moe_member(body, "thinking");
    output->omits_thought = moe_str_is(moe_read_text(moe_member(&thinking, "display")), "omitted");
}

static void read_request(moe_exchange *exchange, const moe_field *body)
{
    exchange->own = moe_field_allocate(*body, 1, sizeof(moe_anthropic_output));
    if (!exchange->own)
        return;
    moe_conversation conversation = read_conversation(exchange, body);
    read_generation(exchange, body, exchange->own);
    moe_input_conversation(exchange, &conversation, moe_member(body, "messages"));
    moe_conversation_free(&conversation);
}

static void release(void *own)
{
    moe_anthropic_output *output = own;
    moe_buf_free(&output->identity);
    moe_buf_free(&output->text);
    moe_buf_free(&output->blocks);
    free(output);
}

static void count_tokens(moe_exchange *exchange, const moe_field *body)
{
    moe_conversation conversation = read_conversation(exchange, body);
    const size_t count =
        moe_count_conversation(exchange->service, &conversation, moe_member(body, "messages"));
    moe_conversation_free(&conversation);
    moe_put_integer(&exchange->out, "{\"input_tokens\":", (int64_t)count);
    moe_buf_putc(&exchange->out, '}');
}

const moe_dialect moe_anthropic_dialect = {
    .read = read_request,
    .event = moe_anthropic_event,
    .finish = moe_anthropic_finish,
    .release = release,
};

const moe_dialect moe_count_tokens_dialect = {.read = count_tokens};
