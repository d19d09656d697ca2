/* The way into the Jinja interpreter, and out of it. */
#include "engine/text/template.h"

#include <stdlib.h>

#include "engine/text/jinja/eval.h"

struct moe_template {
    jj_context storage; /* owns the tree */
    jj_program program;
};

typedef struct parse_job {
    moe_str source;
    jj_program *program;
} parse_job;

static void parse(jj_context *ctx, void *argument)
{
    const parse_job *job = argument;
    jj_parse(ctx, job->source, job->program);
}

moe_template *moe_template_parse(moe_str source, moe_error *err)
{
    moe_template *template = calloc(1, sizeof(*template));
    if (!template) {
        moe_fail_memory(err);
        return NULL;
    }
    parse_job job = {source, &template->program};
    const int status = jj_protect(&template->storage, parse, &job, err);
    json_decref(template->program.name_index);
    template->program.name_index = NULL;
    if (status) {
        moe_template_free(template);
        return NULL;
    }
    return template;
}

void moe_template_free(moe_template *template)
{
    if (!template)
        return;
    jj_release(&template->storage);
    free(template);
}

typedef struct render_job {
    const jj_program *program;
    const moe_variable *variables;
    int count;
    moe_rendered *out;
} render_job;

/* Only the variables that the template names are converted. */
static void bind_globals(jj_context *ctx, const render_job *job)
{
    jj_value positions = jj_dict(ctx, (size_t)job->count);
    for (int i = 0; i < job->count; i++)
        jj_dict_set(ctx, &positions, jj_literal(job->variables[i].name), jj_int(i));

    ctx->globals = jj_new_record(ctx, job->program->name_count);
    for (const jj_name *name = job->program->names; name; name = name->next) {
        const jj_value position = jj_dict_get(ctx, positions, name->text);
        const jj_builtin *function = jj_find_builtin(jj_functions, name->text);
        jj_value *global = &jj_cells(ctx->globals)[name->index];
        if (position.kind == JJ_INT)
            *global = jj_import(ctx, &job->variables[position.integer]);
        else if (function)
            *global = jj_function(ctx, function, jj_make(JJ_MISSING));
        else
            *global = jj_undefined(JJ_MISSING, name->text);
    }
}

static void export_text(jj_context *ctx, jj_value text, moe_rendered *out)
{
    size_t count = 0;
    for (jj_spans walk = jj_spans_of(text); jj_next_span(&walk);)
        count++;
    moe_buf_add(&out->text, text.text, text.size);
    out->spans = calloc(count + 1, sizeof(moe_span));
    if (out->text.failed || !out->spans)
        jj_fail_memory(ctx);
    for (jj_spans walk = jj_spans_of(text); jj_next_span(&walk);)
        out->spans[out->span_count++] = walk.span;
}

static void render(jj_context *ctx, void *argument)
{
    const render_job *job = argument;
    bind_globals(ctx, job);
    export_text(ctx, jj_capture(ctx, job->program->root), job->out);
}

int moe_template_render(const moe_template *template, const moe_variable *variables, int count,
                        moe_rendered *out, moe_error *err)
{
    *out = (moe_rendered){0};
    jj_context ctx = {0};
    render_job job = {&template->program, variables, count, out};
    const int status = jj_protect(&ctx, render, &job, err);
    jj_release(&ctx);
    if (status)
        moe_rendered_free(out);
    return status;
}

void moe_rendered_free(moe_rendered *rendered)
{
    moe_buf_free(&rendered->text);
    free(rendered->spans);
    *rendered = (moe_rendered){0};
}
