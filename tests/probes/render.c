/*
 * Renders templates for the Python tests. Each line of input is a job:
 *
 *     {"template": SOURCE, "variables": [[NAME, VALUE, ORIGIN], ...]}
 *
 * and each line of output is {"text": TEXT, "spans": [[END, ORIGIN], ...]}, or
 * {"stage": "parse" or "render", "error": MESSAGE}. It all runs on the smallest stack that the
 * interpreter claims to need.
 */
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "engine/base/utf8.h"
#include "engine/text/template.h"

enum {
    STACK_SIZE = 1 << 20
};

static void require(bool holds, const char *what)
{
    if (holds)
        return;
    fprintf(stderr, "render: %s\n", what);
    abort();
}

static void write_text(moe_buf *reply, const char *text, size_t size)
{
    require(moe_utf8_valid(text, size), "the interpreter wrote invalid UTF-8");
    moe_json_write_string(reply, text, size);
}

static void write_error(moe_buf *reply, const char *stage, const moe_error *err)
{
    require(err->kind == MOE_E_INVALID, err->message);
    moe_buf_printf(reply, "{\"stage\": \"%s\", \"error\": ", stage);
    write_text(reply, err->message, strlen(err->message));
    moe_buf_puts(reply, "}");
}

static void write_rendered(moe_buf *reply, const moe_rendered *rendered)
{
    moe_buf_puts(reply, "{\"text\": ");
    write_text(reply, rendered->text.data, rendered->text.size);
    moe_buf_puts(reply, ", \"spans\": [");
    for (size_t i = 0; i < rendered->span_count; i++)
        moe_buf_printf(reply, "%s[%zu, %d]", i ? ", " : "", rendered->spans[i].end,
                       rendered->spans[i].origin);
    moe_buf_puts(reply, "]}");
}

static void render(const moe_template *template, const json_t *triples, moe_buf *reply)
{
    const size_t count = json_array_size(triples);
    moe_variable *variables = calloc(count + 1, sizeof(*variables));
    require(variables, "out of memory");
    for (size_t i = 0; i < count; i++) {
        const json_t *triple = json_array_get(triples, i);
        variables[i] =
            (moe_variable){json_string_value(json_array_get(triple, 0)), json_array_get(triple, 1),
                           (int)json_integer_value(json_array_get(triple, 2))};
    }
    moe_rendered rendered;
    moe_error err;
    if (moe_template_render(template, variables, (int)count, &rendered, &err))
        write_error(reply, "render", &err);
    else
        write_rendered(reply, &rendered);
    moe_rendered_free(&rendered);
    free(variables);
}

static void answer(const char *line, size_t size)
{
    moe_error err;
    json_t *job = moe_json_parse(line, size, &err);
    require(job, err.message);

    const json_t *source = json_object_get(job, "template");
    moe_template *template =
        moe_template_parse((moe_str){json_string_value(source), json_string_length(source)}, &err);
    json_object_del(job, "template"); /* a template must not need its source */

    moe_buf reply = {0};
    if (template)
        render(template, json_object_get(job, "variables"), &reply);
    else
        write_error(&reply, "parse", &err);
    require(!reply.failed && puts(reply.data) >= 0 && !fflush(stdout), "cannot reply");
    moe_buf_free(&reply);
    moe_template_free(template);
    json_decref(job);
}

static void *serve(void *unused)
{
    char *line = NULL;
    size_t capacity = 0;
    for (ssize_t size; (size = getline(&line, &capacity, stdin)) > 0;)
        answer(line, (size_t)size);
    free(line);
    return unused;
}

int main(void)
{
    pthread_attr_t attributes;
    pthread_t thread;
    require(!pthread_attr_init(&attributes) &&
                !pthread_attr_setstacksize(&attributes, STACK_SIZE) &&
                !pthread_create(&thread, &attributes, serve, NULL) && !pthread_join(thread, NULL),
            "cannot run a thread");
    pthread_attr_destroy(&attributes);
    return 0;
}
