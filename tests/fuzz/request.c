/*
 * A request's body through the scanner, the JSON parser and a route, to its prompts and a short
 * reply. The input is a byte that chooses the route, one that chooses the template, and the body.
 */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "engine/base/utf8.h"
#include "tests/fuzz/fuzz.h"
#include "tests/support/tiny_service.h"

enum {
    TEMPLATES = 4,
    MAX_SPLITS = 64,
    REPLY_TOKENS = 6,
};

static const moe_route routes[] = {
    MOE_ROUTE_CHAT,           MOE_ROUTE_COMPLETIONS, MOE_ROUTE_TOKENIZE, MOE_ROUTE_DETOKENIZE,
    MOE_ROUTE_APPLY_TEMPLATE, MOE_ROUTE_RESPONSES,   MOE_ROUTE_MESSAGES, MOE_ROUTE_COUNT_TOKENS};

/* Habits of real templates that tiny_service's own lacks. */
static const char strict[] =
    "{% for m in messages %}"
    "{% if m.role == 'system' and not loop.first %}{{ raise_exception('late ' ~ m.content) }}"
    "{% endif %}<|im_start|>{{ m.role }}\n{{ m.content.split('</think>')[-1] | trim }}"
    "{% for call in m.tool_calls %}{% for name, value in call.function.arguments | items %}"
    "<{{ name }}>{{ value if value is string else value | tojson }}{% endfor %}{% endfor %}"
    "<|im_end|>\n{% endfor %}"
    "{% for tool in tools or [] %}{{ tool | tojson(indent=1) }}{% endfor %}"
    "{% if add_generation_prompt %}{{ bos_token }}<|im_start|>assistant\n<think>\n{% endif %}";

static const moe_service *service_for(uint8_t choice)
{
    static tiny_service *services[TEMPLATES];
    if (!services[0]) {
        for (int i = 0; i < TEMPLATES; i++) {
            services[i] = tiny_new(NULL, 0);
            services[i]->service.gallery =
                moe_gallery_new(&(moe_sizing){32, 1, 4}, &(moe_digest){0});
            services[i]->service.context = i == 2 ? 64 : 2048;
        }
        tiny_set_template(services[1], strict);
        services[1]->vocab.add_bos = true;
        tiny_set_template(services[2], "{{ messages[-1].content }}");
        tiny_set_template(services[3], NULL);
    }
    return &services[choice % TEMPLATES]->service;
}

static moe_scan scan_in_slices(moe_str body, size_t first, size_t later)
{
    moe_scan scan = {0};
    for (size_t at = 0, size = first; at < body.size; at += size, size = later)
        moe_scan_feed(&scan, body.data + at, moe_least_size(size, body.size - at));
    return scan;
}

static void check_slicing(moe_str body, const moe_scan *whole, size_t first, size_t later)
{
    const moe_scan sliced = scan_in_slices(body, first, later);
    REQUIRE(!strcmp(sliced.model, whole->model) && sliced.stream == whole->stream &&
            sliced.model_too_long == whole->model_too_long &&
            sliced.conversation == whole->conversation);
}

/* Otherwise a request could be let in as one model's, and be read as another's. */
static void check_agreement(const moe_scan *scan, const json_t *root)
{
    const json_t *model = json_object_get(root, "model");
    moe_buf name = {0};
    for (size_t i = 0; moe_json_is_text(model) && i < json_string_length(model); i++) {
        const char *byte = json_string_value(model) + i;
        moe_buf_add(&name, *byte ? byte : "\uFFFD", *byte ? 1 : 3);
    }
    REQUIRE(scan->stream == json_is_true(json_object_get(root, "stream")));
    REQUIRE(scan->model_too_long == (name.size >= MOE_NAME_SIZE));
    REQUIRE(scan->model_too_long || moe_str_is(moe_buf_str(&name), scan->model));
    moe_buf_free(&name);
}

/* Neither the order of members nor their spelling may part the turns of a conversation. */
static void check_respelling(const json_t *root)
{
    static const char *const sources[] = {"messages", "input", "prompt", "system", "instructions"};
    static const size_t flags[] = {JSON_COMPACT,
                                   JSON_SORT_KEYS | JSON_ENSURE_ASCII | JSON_INDENT(1)};
    json_t *body = json_object();
    /* A dialect reads one of the first three and one of the last two. */
    for (int i = 0; i < MOE_COUNT(sources); i++) {
        json_t *value = json_object_get(root, sources[i]);
        if (value) {
            json_object_set(body, sources[i], value);
            i = i < 3 ? 2 : MOE_COUNT(sources);
        }
    }
    uint64_t hashes[MOE_COUNT(flags)];
    for (int i = 0; i < MOE_COUNT(flags); i++) {
        char *text = json_dumps(body, flags[i]);
        const size_t size = text ? strlen(text) : 0;
        hashes[i] = scan_in_slices((moe_str){text, size}, size, size).conversation;
        free(text);
    }
    REQUIRE(hashes[0] == hashes[1]);
    json_decref(body);
}

static void check_parser(moe_str body, const moe_scan *scan)
{
    moe_error err = {0};
    json_t *root = moe_json_parse(body.data, body.size, &err);
    if (json_is_object(root)) {
        check_agreement(scan, root);
        check_respelling(root);
    }

    /* What jansson takes by itself reads the same, within our limit on depth. */
    json_t *plain = json_loadb(body.data, body.size, JSON_DECODE_ANY | JSON_ALLOW_NUL, NULL);
    if (plain)
        REQUIRE(root ? json_equal(root, plain) : strstr(err.message, "nested") != NULL);
    json_decref(plain);
    json_decref(root);
}

static void check_json(moe_str text)
{
    json_t *value = json_loadb(text.data, text.size, JSON_ALLOW_NUL, NULL);
    moe_error err;
    /* A token's text may be a key, and jansson refuses a key with NUL. */
    if (!value && memmem(text.data, text.size, "\\u0000", 6))
        value = moe_json_parse(text.data, text.size, &err);
    REQUIRE(json_is_object(value));
    json_decref(value);
}

static void check_refusal(moe_route route, const moe_error *err)
{
    fuzz_check_error(err);
    REQUIRE(moe_error_status(err) / 100 == 4);
    const moe_text reply = moe_write_error(route, err);
    check_json((moe_str){reply.data, reply.size});
    free(reply.data);
}

/* All that task.h promises the scheduler and the sampler. */
static void check_task(const moe_service *service, const moe_task *task)
{
    const int tokens = service->vocab->count;
    REQUIRE(task->prompt_count >= 1 && task->prompt_count < service->context);
    REQUIRE(task->choices >= 1 && task->choices <= MOE_MAX_CHOICES && task->max_tokens >= 1);
    REQUIRE(task->top_logprobs >= -1 && task->top_logprobs <= MOE_MAX_TOP_LOGPROBS);
    for (int i = 0; i < task->prompt_count; i++)
        REQUIRE(task->prompt[i] >= 0 && task->prompt[i] < tokens);
    for (int i = 0; i < task->bias_count; i++)
        REQUIRE(task->biases[i].token >= 0 && task->biases[i].token < tokens &&
                task->biases[i].bias < INFINITY);

    const moe_sampling *s = &task->sampling;
    REQUIRE(s->temperature >= 0 && s->top_k >= 0 && s->repetition_penalty > 0);
    REQUIRE(s->top_p >= 0 && s->top_p <= 1 && s->min_p >= 0 && s->min_p <= 1);
    REQUIRE(isfinite(s->temperature + s->presence_penalty + s->frequency_penalty +
                     s->repetition_penalty));
}

/* The model says the prompt backwards, which breaks its UTF-8 and meets tags and stop strings. */
static void reply(moe_exchange *exchange, const moe_task *task, int task_index, int choice)
{
    bool stopped = false;
    for (int i = 0; i < REPLY_TOKENS && i < task->max_tokens && !stopped; i++) {
        const int32_t token =
            task->prompt[task->prompt_count - 1 - (i + choice) % task->prompt_count];
        moe_sampled sampled = {.chosen = {token, -1}, .top_count = task->top_logprobs > 0};
        sampled.top[0] = sampled.chosen;
        stopped = moe_exchange_token(exchange, task_index, choice, &sampled);
    }
    moe_exchange_finish(exchange, task_index, choice, stopped ? MOE_FINISH_STOP : MOE_FINISH_LENGTH,
                        &(moe_timings){0});
}

/* As the client gets them, after a keep-alive. */
static void check_named_events(const moe_job *job, moe_head head, moe_str events)
{
    moe_stream stream = {.job = job, .head = head};
    free(moe_write_opening(&stream).data);
    free(moe_write_keepalive(&stream).data);
    const moe_text relayed = moe_write_relayed(&stream, events.data, events.size);
    moe_str rest = {relayed.data, relayed.size}, name = {0};
    while (rest.size) {
        moe_str event = fuzz_take(&rest, "\n\n", 2);
        name = fuzz_take(&event, "\ndata: ", 7);
        REQUIRE(!fuzz_take(&name, "event: ", 7).size && !memchr(event.data, '\n', event.size));
        check_json(event);
    }
    REQUIRE(moe_str_is(name, "message_stop") || moe_str_is(name, "response.completed") ||
            moe_str_is(name, "response.incomplete"));
    free(relayed.data);
}

static void check_output(moe_exchange *exchange, const moe_job *job)
{
    const moe_buf *out = moe_exchange_output(exchange);
    moe_str rest = {out->data, out->size};
    REQUIRE(!out->failed && rest.size);
    if (!moe_exchange_streams(exchange)) {
        check_json(rest);
        return;
    }
    if (job->route == MOE_ROUTE_RESPONSES || job->route == MOE_ROUTE_MESSAGES) {
        check_named_events(job, moe_exchange_head(exchange), rest);
        return;
    }
    for (;;) {
        moe_str event = fuzz_take(&rest, "\n\n", 2);
        REQUIRE(!memchr(event.data, '\n', event.size) && !fuzz_take(&event, "data: ", 6).size);
        if (moe_str_is(event, "[DONE]"))
            break;
        check_json(event);
    }
    REQUIRE(!rest.size);
}

static void check_route(const moe_service *service, moe_route route, moe_str body,
                        const moe_scan *scan)
{
    moe_job job;
    moe_job_init(&job, route, "tiny", body.size);
    moe_error err = {0};
    moe_exchange *exchange = moe_exchange_open(service, &job, body, &err);
    if (!exchange) {
        check_refusal(route, &err);
        return;
    }
    fuzz_accepted++;
    int count;
    const moe_task *tasks = moe_exchange_tasks(exchange, &count);
    REQUIRE(moe_exchange_streams(exchange) == (count && scan->stream));
    for (int i = 0; i < count; i++) {
        check_task(service, &tasks[i]);
        for (int choice = 0; choice < tasks[i].choices; choice++)
            reply(exchange, &tasks[i], i, choice);
    }
    check_output(exchange, &job);
    moe_exchange_free(exchange);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    moe_str body = {(const char *)data, size};
    const moe_route route = routes[fuzz_take_byte(&body) % MOE_COUNT(routes)];
    const moe_service *service = service_for(fuzz_take_byte(&body));

    /* A byte at a time is a split at every place; two slices let the scanner skip ahead too. */
    const moe_scan scan = scan_in_slices(body, body.size, body.size);
    check_slicing(body, &scan, 1, 1);
    for (size_t at = 1; at < body.size; at += 1 + body.size * body.size / MAX_SPLITS / MAX_SPLITS)
        check_slicing(body, &scan, at, body.size);
    check_parser(body, &scan);
    check_route(service, route, body, &scan);
    return 0;
}
