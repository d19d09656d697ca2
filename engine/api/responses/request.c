/* OpenAI's Responses API, without its stored state: every request brings its whole history. */
#include <stdlib.h>

#include "engine/api/inputs.h"
#include "engine/api/options.h"
#include "engine/api/responses/responses.h"
#include "engine/api/steering.h"
#include "engine/api/template_options.h"
#include "engine/api/write.h"
#include "engine/base/numbers.h"

#define MAX_INCLUDES 64

static void refuse_stored(moe_field field, const char *what, const char *instead)
{
    if (field.value && !(json_is_string(field.value) && !json_string_length(field.value)))
        moe_refuse(field, "this server stores no %s; send %s", what, instead);
}

static void refuse_state(const moe_field *body)
{
    static const char history[] = "the earlier items in `input`";
    refuse_stored(moe_member(body, "previous_response_id"), "responses", history);
    refuse_stored(moe_member(body, "conversation"), "conversations", history);
    refuse_stored(moe_member(body, "prompt"), "prompts", "the text in `instructions` or `input`");
    const moe_field background = moe_member(body, "background");
    if (moe_read_bool(background, false))
        moe_refuse(background, "this server stores no responses to fetch later; use `stream`");
}

static void refuse_logprobs(moe_field field)
{
    moe_refuse(field, "log-probabilities are given by /chat/completions only");
}

static void read_includes(const moe_field *body, moe_response *response)
{
    const moe_field list = moe_member(body, "include"), top = moe_member(body, "top_logprobs");
    const size_t count = moe_read_array(list, MAX_INCLUDES);
    for (size_t i = 0; i < count; i++) {
        const moe_field element = moe_element(&list, i);
        const moe_str name = moe_read_text(element);
        response->sealed |= moe_str_is(name, "reasoning.encrypted_content");
        if (moe_str_is(name, "message.output_text.logprobs"))
            refuse_logprobs(element);
    }
    if (moe_read_integer(top, 0, INT64_MAX, 0))
        refuse_logprobs(top);
}

static void read_reasoning(moe_field reasoning, moe_response *response)
{
    if (!moe_read_object(reasoning))
        return;
    const moe_str summary =
        moe_read_text(moe_either_member(&reasoning, "summary", "generate_summary"));
    response->summarized = summary.size && !moe_str_is(summary, "none");
}

static void read_generation(moe_exchange *exchange, const moe_field *body)
{
    moe_task *options = &exchange->options;
    moe_read_options(exchange, body, 1);
    options->top_logprobs = -1;
    if (options->choices > 1)
        moe_refuse(moe_member(body, "n"), "must be 1: a response has no choices");
    options->max_tokens =
        moe_read_count(moe_member(body, "max_output_tokens"), 1, options->max_tokens);

    const moe_field text = moe_member(body, "text");
    if (moe_read_object(text))
        moe_read_format(exchange, moe_member(&text, "format"), false);
}

static void echo_settings(moe_buf *out, const moe_field *body, const moe_sampling *sampling)
{
    static const struct {
        const char *key, *fallback;
    } repeated[] = {
        {"instructions", "null"},
        {"max_output_tokens", "null"},
        {"metadata", "{}"},
        {"parallel_tool_calls", "true"},
        {"prompt_cache_key", "null"},
        {"reasoning", "{\"effort\":null,\"summary\":null}"},
        {"text", "{\"format\":{\"type\":\"text\"}}"},
    };
    for (int i = 0; i < MOE_COUNT(repeated); i++) {
        const json_t *value = moe_member(body, repeated[i].key).value;
        moe_buf_printf(out, ",\"%s\":%s", repeated[i].key, value ? "" : repeated[i].fallback);
        if (value)
            moe_json_write(out, value);
    }
    moe_put_real(out, ",\"temperature\":", sampling->temperature);
    moe_put_real(out, ",\"top_p\":", sampling->top_p);
    moe_buf_puts(out, ",\"previous_response_id\":null,\"store\":false,\"truncation\":\"disabled\"");
}

static void read_conversation(moe_exchange *exchange, const moe_field *body,
                              moe_conversation *conversation, moe_buf *settings)
{
    moe_toolset *tools = &exchange->rules.tools;
    moe_buf_puts(settings, ",\"tools\":[");
    moe_responses_read_tools(moe_member(body, "tools"), tools, settings);
    moe_responses_read_input(body, conversation, tools);
    tools->one_call = !moe_read_bool(moe_member(body, "parallel_tool_calls"), true);
    moe_buf_puts(settings, "],\"tool_choice\":");
    moe_responses_read_choice(moe_member(body, "tool_choice"), tools, settings);
    conversation->tools = json_incref(tools->shown);
    moe_read_template_options(body, conversation);
}

static void read_request(moe_exchange *exchange, const moe_field *body)
{
    moe_response *response = moe_field_allocate(*body, 1, sizeof(*response));
    if (!response)
        return;
    exchange->own = response;

    moe_conversation conversation = {0};
    refuse_state(body);
    read_conversation(exchange, body, &conversation, &response->settings);
    read_generation(exchange, body);
    read_reasoning(moe_member(body, "reasoning"), response);
    read_includes(body, response);
    echo_settings(&response->settings, body, &exchange->options.sampling);
    exchange->out.failed |= response->settings.failed;
    moe_input_conversation(exchange, &conversation, moe_member(body, "input"));
    moe_conversation_free(&conversation);
}

static void release(void *own)
{
    moe_response *response = own;
    moe_buf_free(&response->settings);
    moe_buf_free(&response->item.identity);
    moe_buf_free(&response->item.text);
    moe_buf_free(&response->output);
    free(response);
}

const moe_dialect moe_responses_dialect = {
    .read = read_request,
    .event = moe_responses_event,
    .finish = moe_responses_finish,
    .release = release,
};
