/*
 * Shows the prompt that a request of any dialect becomes. Each line of input is a job:
 *
 *     {"template": SOURCE, "path": PATH, "body": JSON TEXT}
 *
 * and each line of output is {"prompt": TEXT} or {"error": MESSAGE}. A job without a template keeps
 * the last. So that it can be told from its spelling, a control token is put between « and ».
 * Beside a prompt, "starts" has the [bytes before it, message, rank] of each of its marks.
 */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "engine/api/write.h"
#include "tests/support/tiny_service.h"

static void put_prompt(moe_buf *out, const tiny_service *tiny, const moe_exchange *exchange)
{
    int count;
    const moe_task *task = moe_exchange_tasks(exchange, &count);
    moe_buf text = {0};
    const moe_mark *mark = task->marks;
    moe_buf_puts(out, "{\"starts\":[");
    for (int i = 0; i < task->prompt_count; i++) {
        for (; mark - task->marks < task->mark_count && mark->at == i; mark++)
            moe_buf_printf(out, "%s[%zu,%d,%d]", mark == task->marks ? "" : ",", text.size,
                           mark->message, (int)mark->rank);
        const bool control = tiny->vocab.kinds[task->prompt[i]] == MOE_TOKEN_CONTROL;
        const moe_str piece = moe_token_bytes(tiny->service.tokenizer, task->prompt[i]);
        moe_buf_puts(&text, control ? "«" : "");
        moe_buf_add(&text, piece.data, piece.size);
        moe_buf_puts(&text, control ? "»" : "");
    }
    moe_put_string(out, "],\"prompt\":", moe_buf_str(&text));
    moe_buf_free(&text);
}

static void answer(const tiny_service *tiny, const json_t *request)
{
    const json_t *path = json_object_get(request, "path"), *body = json_object_get(request, "body");
    size_t unused;
    const moe_job job = {
        .route = moe_route_find(json_string_value(path), json_string_length(path), &unused)};
    moe_error err;
    moe_exchange *exchange = moe_exchange_open(
        &tiny->service, &job, (moe_str){json_string_value(body), json_string_length(body)}, &err);
    moe_buf out = {0};
    if (exchange)
        put_prompt(&out, tiny, exchange);
    else
        moe_put_chars(&out, "{\"error\":", err.message, sizeof(err.message));
    printf("%s}\n", out.data);
    moe_buf_free(&out);
    moe_exchange_free(exchange);
}

int main(void)
{
    tiny_service *tiny = tiny_new(NULL, 0);
    tiny->service.context = 1 << 20;
    json_t *source = NULL;
    char *line = NULL;
    size_t capacity = 0;
    for (ssize_t size; (size = getline(&line, &capacity, stdin)) > 0;) {
        json_t *request = tiny_parse(line, (size_t)size);
        if (json_object_get(request, "template")) {
            json_decref(source);
            source = json_incref(json_object_get(request, "template"));
            tiny_set_template(tiny, json_string_value(source));
        }
        answer(tiny, request);
        json_decref(request);
    }
    free(line);
    tiny_free(tiny);
    json_decref(source);
    return 0;
}
