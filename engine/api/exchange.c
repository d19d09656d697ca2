/* What all dialects share: a request's tasks, the state of each choice, and the counts. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "engine/api/choices.h"
#include "engine/api/fresh.h"
#include "engine/api/steering.h"
#include "engine/base/numbers.h"

static const moe_dialect *dialect_of(uint32_t route)
{
    switch (route) {
    case MOE_ROUTE_CHAT:
        return &moe_chat_dialect;
    case MOE_ROUTE_COMPLETIONS:
        return &moe_completions_dialect;
    case MOE_ROUTE_RESPONSES:
        return &moe_responses_dialect;
    case MOE_ROUTE_MESSAGES:
        return &moe_anthropic_dialect;
    case MOE_ROUTE_COUNT_TOKENS:
        return &moe_count_tokens_dialect;
    case MOE_ROUTE_TOKENIZE:
        return &moe_tokenize_dialect;
    case MOE_ROUTE_DETOKENIZE:
        return &moe_detokenize_dialect;
    case MOE_ROUTE_APPLY_TEMPLATE:
        return &moe_apply_template_dialect;
    default:
        return NULL;
    }
}

static int read_body(moe_exchange *exchange, moe_str body, moe_error *err)
{
    json_t *root = moe_json_parse(body.data, body.size, err);
    if (!root)
        return err->kind == MOE_E_INVALID ? moe_fail_within(err, "the request body") : -1;

    *err = (moe_error){0};
    if (json_is_object(root))
        exchange->dialect->read(exchange,
                                &(moe_field){.value = root, .err = err, .album = &exchange->album});
    else
        moe_fail(err, MOE_E_INVALID, "the request body must be a JSON object");
    json_decref(root);
    return err->kind ? -1 : 0;
}

static void receive(void *receiver, const moe_event *event)
{
    moe_api_choice *choice = receiver;
    moe_guide_event(&choice->guide, event);
    choice->exchange->dialect->event(choice, event);
}

static moe_task task_for(const moe_exchange *exchange, const moe_input *input)
{
    moe_task task = exchange->options;
    task.prompt = input->tokens.ids;
    task.prompt_count = (int)input->tokens.count;
    task.marks = input->marks;
    task.mark_count = input->mark_count;
    task.images = exchange->album.spans;
    task.image_count = exchange->album.shown_count;
    task.max_tokens = moe_least(task.max_tokens, exchange->service->context - task.prompt_count);
    /* A task cannot ask for nothing, so moe_exchange_token() discards this one token. */
    if (!task.max_tokens)
        task.max_tokens = 1;
    if (!exchange->seeded)
        task.seed = moe_fresh_number();
    return task;
}

static int begin_replies(moe_exchange *exchange, moe_error *err)
{
    const int count = exchange->input_count * exchange->options.choices;
    if (!count)
        return 0;
    exchange->tasks = calloc((size_t)exchange->input_count, sizeof(*exchange->tasks));
    exchange->choices = calloc((size_t)count, sizeof(*exchange->choices));
    if (!exchange->tasks || !exchange->choices)
        return moe_fail_memory(err);

    for (int i = 0; i < exchange->input_count; i++) {
        exchange->tasks[i] = task_for(exchange, &exchange->inputs[i]);
        exchange->usage.prompt_tokens += (uint32_t)exchange->tasks[i].prompt_count;
    }
    if (moe_prepare_steering(exchange, err))
        return -1;
    exchange->unfinished = count;
    for (int i = 0; i < count; i++) {
        moe_api_choice *choice = &exchange->choices[exchange->choice_count++];
        *choice = (moe_api_choice){.exchange = exchange, .index = i};
        moe_reply_init(&choice->reply, &exchange->rules, choice);
        if (moe_guide_init(&choice->guide, &exchange->guidance, &choice->reply, err))
            return -1;
        if (exchange->dialect->begin)
            exchange->dialect->begin(choice);
    }
    return 0;
}

moe_exchange *moe_exchange_open(const moe_service *service, const moe_job *job, moe_str body,
                                moe_error *err)
{
    const moe_dialect *dialect = dialect_of(job->route);
    if (!dialect) {
        moe_fail(err, MOE_E_NO_ROUTE, "an engine does not serve this path");
        return NULL;
    }
    moe_exchange *exchange = malloc(sizeof(*exchange));
    if (!exchange) {
        moe_fail_memory(err);
        return NULL;
    }
    *exchange = (moe_exchange){
        .service = service,
        .dialect = dialect,
        .job = *job,
        .rules = {.vocab = service->vocab, .tokenizer = service->tokenizer, .receive = receive},
    };
    const char *group = exchange->job.cache_group;
    exchange->album = (moe_album){.gallery = service->gallery,
                                  .group = {group, strnlen(group, sizeof(job->cache_group))}};
    if (read_body(exchange, body, err) || begin_replies(exchange, err) ||
        (exchange->out.failed && moe_fail_memory(err))) {
        moe_exchange_free(exchange);
        return NULL;
    }
    return exchange;
}

static void free_choice(moe_api_choice *choice)
{
    moe_guide_free(&choice->guide);
    moe_reply_free(&choice->reply);
    moe_buf_free(&choice->reasoning);
    moe_buf_free(&choice->text);
    moe_buf_free(&choice->calls);
    for (int i = 0; i < MOE_LOGPROB_LISTS; i++)
        moe_buf_free(&choice->logprobs[i]);
}

void moe_exchange_free(moe_exchange *exchange)
{
    if (!exchange)
        return;
    for (int i = 0; i < exchange->choice_count; i++)
        free_choice(&exchange->choices[i]);
    for (int i = 0; i < exchange->input_count; i++) {
        free(exchange->inputs[i].tokens.ids);
        free(exchange->inputs[i].marks);
        moe_buf_free(&exchange->inputs[i].echo);
    }
    moe_album_free(&exchange->album);
    if (exchange->own)
        exchange->dialect->release(exchange->own);
    free(exchange->choices);
    free(exchange->inputs);
    free(exchange->tasks);
    free((void *)exchange->options.biases);
    moe_stops_free(&exchange->rules.stops);
    moe_guide_rules_free(&exchange->guidance);
    moe_toolset_free(&exchange->rules.tools);
    moe_buf_free(&exchange->out);
    free(exchange);
}

int moe_exchange_next_image(moe_exchange *exchange)
{
    return exchange->input_count ? moe_album_next_check(&exchange->album) : 0;
}

int moe_exchange_check_image(moe_exchange *exchange, moe_error *err)
{
    return moe_album_check(&exchange->album, err);
}

bool moe_exchange_streams(const moe_exchange *exchange)
{
    return exchange->stream;
}

moe_head moe_exchange_head(const moe_exchange *exchange)
{
    return (moe_head){exchange->stream, exchange->usage.prompt_tokens,
                      exchange->rules.thought == MOE_THOUGHT_OPEN};
}

const moe_task *moe_exchange_tasks(const moe_exchange *exchange, int *count)
{
    *count = exchange->input_count;
    return exchange->tasks;
}

moe_picture *moe_exchange_picture(const moe_exchange *exchange, int image)
{
    return moe_album_picture(&exchange->album, image);
}

static moe_api_choice *choice_at(moe_exchange *exchange, int task, int choice)
{
    return &exchange->choices[task * exchange->options.choices + choice];
}

void moe_exchange_constrain(moe_exchange *exchange, int task, int choice,
                            moe_constraint *constraint)
{
    moe_guide_constrain(&choice_at(exchange, task, choice)->guide, constraint);
}

/* Also passes on any failure to gather, since the caller watches only the output. */
static size_t gathered_bytes(moe_api_choice *choice)
{
    size_t size = choice->reasoning.size + choice->text.size + choice->calls.size;
    bool failed = choice->reasoning.failed || choice->text.failed || choice->calls.failed;
    for (int i = 0; i < MOE_LOGPROB_LISTS; i++) {
        size += choice->logprobs[i].size;
        failed |= choice->logprobs[i].failed;
    }
    choice->exchange->out.failed |= failed || moe_reply_failed(&choice->reply);
    return size;
}

bool moe_exchange_token(moe_exchange *exchange, int task, int choice_of_task,
                        const moe_sampled *sampled)
{
    moe_api_choice *choice = choice_at(exchange, task, choice_of_task);
    if (!exchange->options.max_tokens) {
        choice->cut_short = true;
        return true;
    }
    choice->generated++;
    exchange->usage.completion_tokens++;
    exchange->usage.overruled_tokens += sampled->overruled;
    if (sampled->is_stop)
        return false;

    if (exchange->options.top_logprobs >= 0)
        exchange->dialect->logprob(choice, sampled);
    const moe_guide_verdict verdict = moe_guide_token(&choice->guide, sampled);
    const size_t share = MOE_MAX_GATHERED_BYTES / (size_t)exchange->choice_count;
    const bool is_full = gathered_bytes(choice) > share;
    choice->cut_short = verdict == MOE_GUIDE_CUTS || (is_full && verdict != MOE_GUIDE_ENDS);
    return verdict == MOE_GUIDE_ENDS || choice->cut_short;
}

static moe_finish end_reply(moe_api_choice *choice, moe_finish finish)
{
    moe_reply *reply = &choice->reply;
    if (finish == MOE_FINISH_LENGTH && choice->generated < choice->exchange->options.max_tokens)
        finish = MOE_FINISH_CONTEXT;
    else if (choice->cut_short)
        finish = MOE_FINISH_LENGTH;
    if (moe_reply_end(reply, finish == MOE_FINISH_STOP))
        return MOE_FINISH_STOP_STRING;
    if (finish != MOE_FINISH_STOP || !reply->calls_begun)
        return finish;
    return reply->calls_complete == reply->calls_begun ? MOE_FINISH_CALLS : MOE_FINISH_LENGTH;
}

void moe_exchange_finish(moe_exchange *exchange, int task, int choice_of_task, moe_finish finish,
                         const moe_timings *timings)
{
    moe_api_choice *choice = choice_at(exchange, task, choice_of_task);
    choice->finish = end_reply(choice, finish);
    choice->finished = true;
    gathered_bytes(choice);

    /* A prompt is computed once, however many replies it has. */
    if (!choice_of_task)
        exchange->usage.cached_tokens += (uint32_t)timings->cached_tokens;
    exchange->prompt_ms = fmax(exchange->prompt_ms, timings->prompt_ms);
    exchange->predicted_ms = fmax(exchange->predicted_ms, timings->predicted_ms);
    exchange->drafted += timings->drafted;
    exchange->accepted += timings->accepted;
    if (--exchange->unfinished == 0)
        snprintf(exchange->usage.finish_reason, sizeof(exchange->usage.finish_reason), "%s",
                 moe_finish_reason(&exchange->choices[0]));
    exchange->dialect->finish(choice);
}

moe_buf *moe_exchange_output(moe_exchange *exchange)
{
    return &exchange->out;
}

moe_usage moe_exchange_usage(const moe_exchange *exchange)
{
    return exchange->usage;
}
