/* OpenAI's completions: prompts that no template touches. */
#include "engine/api/choices.h"
#include "engine/api/inputs.h"
#include "engine/api/options.h"
#include "engine/api/write.h"
#include "engine/base/utf8.h"

/* Of one request: its prompts times `n`. */
#define MAX_REPLIES 256

/* Echoed text, over all the choices of a request. */
#define MAX_ECHO_BYTES (MOE_MAX_GATHERED_BYTES / 4)

enum {
    TOKENS,
    TOKEN_LOGPROBS,
    TOP_LOGPROBS,
    TEXT_OFFSETS,
};

static void read_prompt(const moe_service *service, moe_field field, bool echo, moe_input *input)
{
    if (moe_json_is_text(field.value)) {
        const moe_str text = moe_read_text(field);
        moe_tokenize_plain(service, text, MOE_MATCH_ALL, true, moe_prompt_limit(service, text.size),
                           &input->tokens, field);
        moe_check_prompt_size(service, input->tokens.count, field);
        if (echo)
            moe_buf_add(&input->echo, text.data, text.size);
    } else if (json_is_array(field.value)) {
        moe_check_prompt_size(service, json_array_size(field.value), field);
        moe_read_token_ids(service, field, &input->tokens);
        if (echo && !moe_field_failed(field))
            moe_detokenize(service, &input->tokens, &input->echo);
    } else {
        moe_refuse(field, "must be a string, an array of token ids, or an array of either");
    }
}

static void read_prompts(moe_exchange *exchange, moe_field field, moe_field echo_field)
{
    const json_t *first = json_array_get(field.value, 0);
    const bool is_list = moe_json_is_text(first) || json_is_array(first);
    const size_t count = is_list ? json_array_size(field.value) : 1;
    const size_t choices = (size_t)exchange->options.choices;
    if (count * choices > MAX_REPLIES)
        moe_refuse(field, "the number of prompts times `n` may be at most %d", MAX_REPLIES);
    const bool echo = moe_read_bool(echo_field, false);
    if (echo && exchange->options.top_logprobs >= 0)
        moe_refuse(echo_field, "is not supported together with `logprobs`");
    if (!moe_make_inputs(exchange, count, field))
        return;

    for (size_t i = 0; i < count && !moe_field_failed(field); i++) {
        moe_input *input = &exchange->inputs[i];
        read_prompt(exchange->service, is_list ? moe_element(&field, i) : field, echo, input);
        exchange->out.failed |= input->echo.failed;
        if (input->echo.size > MAX_ECHO_BYTES / (count * choices))
            moe_refuse(echo_field, "may repeat at most %zu bytes, shared equally by the choices",
                       MAX_ECHO_BYTES);
    }
}

static void read_request(moe_exchange *exchange, const moe_field *body)
{
    const moe_field prompt = moe_required(moe_member(body, "prompt"));
    moe_read_options(exchange, body, 0);
    moe_task *options = &exchange->options;

    const moe_field logprobs = moe_member(body, "logprobs");
    if (json_is_boolean(logprobs.value))
        options->top_logprobs = json_is_true(logprobs.value) ? 0 : -1;
    else
        options->top_logprobs = (int)moe_read_integer(logprobs, 0, MOE_MAX_TOP_LOGPROBS, -1);

    moe_refuse_unsupported(body, "suffix");
    const moe_field best_of = moe_member(body, "best_of");
    if (moe_read_integer(best_of, 1, INT64_MAX, 1) > options->choices)
        moe_refuse(best_of, "more than `n` is not supported");
    read_prompts(exchange, prompt, moe_member(body, "echo"));
}

/* OpenAI's spelling of a token that is no text by itself, which keeps such keys distinct. */
static void put_token(moe_buf *out, const moe_tokenizer *tokenizer, int32_t token)
{
    const moe_str bytes = moe_token_bytes(tokenizer, token);
    if (moe_utf8_valid(bytes.data, bytes.size)) {
        moe_put_string(out, "", bytes);
        return;
    }
    moe_buf_puts(out, "\"bytes:");
    for (size_t i = 0; i < bytes.size; i++)
        moe_buf_printf(out, "\\\\x%02x", (unsigned char)bytes.data[i]);
    moe_buf_putc(out, '"');
}

/* The best candidates, and the chosen token if it is not among them. */
static void put_candidates(moe_buf *out, const moe_tokenizer *tokenizer, const moe_sampled *sampled)
{
    bool listed = false;
    moe_buf_putc(out, '{');
    for (int i = 0; i < sampled->top_count + !listed; i++) {
        const moe_logprob candidate = i < sampled->top_count ? sampled->top[i] : sampled->chosen;
        listed |= candidate.token == sampled->chosen.token;
        moe_buf_puts(out, i ? "," : "");
        put_token(out, tokenizer, candidate.token);
        moe_put_logprob(out, ":", candidate.logprob);
    }
    moe_buf_putc(out, '}');
}

static void gather_logprob(moe_api_choice *choice, const moe_sampled *sampled)
{
    const moe_tokenizer *tokenizer = choice->exchange->service->tokenizer;
    put_token(moe_choice_next_logprob(choice, TOKENS), tokenizer, sampled->chosen.token);
    moe_put_logprob(moe_choice_next_logprob(choice, TOKEN_LOGPROBS), "", sampled->chosen.logprob);
    put_candidates(moe_choice_next_logprob(choice, TOP_LOGPROBS), tokenizer, sampled);
    moe_put_integer(moe_choice_next_logprob(choice, TEXT_OFFSETS), "",
                    (int64_t)choice->reply.characters);
}

static void put_text(moe_buf *out, const moe_api_choice *choice)
{
    moe_put_string(out, ",\"text\":", moe_buf_str(&choice->text));
}

static void put_logprobs(moe_buf *out, const moe_api_choice *choice)
{
    moe_put_json(out, "{\"tokens\":[", &choice->logprobs[TOKENS]);
    moe_put_json(out, "],\"token_logprobs\":[", &choice->logprobs[TOKEN_LOGPROBS]);
    moe_put_json(out, "],\"top_logprobs\":[", &choice->logprobs[TOP_LOGPROBS]);
    moe_put_json(out, "],\"text_offset\":[", &choice->logprobs[TEXT_OFFSETS]);
    moe_buf_puts(out, "]}");
}

static const moe_choice_writer writer = {put_text, put_logprobs};

static void take_event(moe_api_choice *choice, const moe_event *event)
{
    moe_choice_event(choice, event, &writer);
}

static void begin(moe_api_choice *choice)
{
    const moe_exchange *exchange = choice->exchange;
    const moe_buf *echo = &exchange->inputs[choice->index / exchange->options.choices].echo;
    if (echo->size)
        take_event(choice, &(moe_event){MOE_EVENT_TEXT, moe_buf_str(echo), NULL});
}

static void finish(moe_api_choice *choice)
{
    moe_choice_finish(choice, &writer);
}

const moe_dialect moe_completions_dialect = {.read = read_request,
                                             .begin = begin,
                                             .logprob = gather_logprob,
                                             .event = take_event,
                                             .finish = finish};
