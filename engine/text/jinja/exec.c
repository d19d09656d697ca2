/* Statements, and the frames that hold their variables. */
#include "engine/text/jinja/eval.h"

static jj_value initial_value(const jj_context *ctx, const jj_symbol *symbol, jj_object *frame)
{
    if (symbol->outer) {
        for (int depth = symbol->depth; depth > symbol->outer->depth; depth--)
            frame = jj_cells(frame)[0].object;
        return jj_cells(frame)[symbol->outer->slot];
    }
    return symbol->starts_undefined ? jj_undefined(JJ_MISSING, symbol->name->text)
                                    : jj_cells(ctx->globals)[symbol->name->index];
}

jj_object *jj_enter(jj_context *ctx, const jj_node *scope, jj_object *enclosing)
{
    jj_object *frame = jj_new_record(ctx, scope->slot);
    jj_cells(frame)[0].object = enclosing;
    for (const jj_symbol *symbol = scope->symbols; symbol; symbol = symbol->next) {
        jj_spend(ctx, (size_t)symbol->depth / 8);
        jj_cells(frame)[symbol->slot] = initial_value(ctx, symbol, frame);
    }
    jj_object *before = ctx->frame;
    ctx->frame = frame;
    return before;
}

static void unpack(jj_context *ctx, const jj_node *targets, jj_value value)
{
    const jj_value list = jj_iterate(ctx, value);
    size_t count = 0;
    for (const jj_node *target = targets; target; target = target->next, count++)
        if (count < list.size)
            jj_assign(ctx, target, list.items[count]);
    if (count != list.size)
        jj_fail(ctx, "cannot unpack %zu values into %zu", list.size, count);
}

void jj_assign(jj_context *ctx, const jj_node *target, jj_value value)
{
    jj_descend(ctx);
    if (target->kind == JJ_NODE_STORE)
        jj_cells(ctx->frame)[target->slot] = value;
    else if (target->kind == JJ_NODE_ATTRIBUTE)
        jj_namespace_set(ctx, jj_eval(ctx, target->subject), target->value, value);
    else
        unpack(ctx, target->operands, value);
}

static void exec_output_or_set(jj_context *ctx, const jj_node *node)
{
    const jj_value value = jj_eval(ctx, node->subject);
    ctx->line = node->line;
    if (ctx->flow != JJ_PROCEED) /* a `break` left the block that was being captured */
        return;
    if (node->kind == JJ_NODE_SET)
        jj_assign(ctx, node->target, value);
    else
        jj_append(ctx, ctx->out, jj_to_string(ctx, value));
}

static void exec_if(jj_context *ctx, const jj_node *node)
{
    const jj_node *branch = node->operands;
    while (branch && branch->test && !jj_truth(jj_eval(ctx, branch->test)))
        branch = branch->next;
    if (branch)
        jj_exec(ctx, branch->body);
}

static void exec_jump(jj_context *ctx, const jj_node *node)
{
    ctx->flow = (jj_flow)node->op;
}

static void exec_scope(jj_context *ctx, const jj_node *scope)
{
    jj_object *before = jj_enter(ctx, scope, ctx->frame);
    jj_exec(ctx, scope->body);
    ctx->frame = before;
}

static void exec_with(jj_context *ctx, const jj_node *node)
{
    jj_value values = jj_make(JJ_LIST);
    for (const jj_node *value = node->operands; value; value = value->next)
        jj_push(ctx, &values, jj_eval(ctx, value));
    jj_object *before = jj_enter(ctx, node->body, ctx->frame);
    unpack(ctx, node->body->target, values);
    jj_exec(ctx, node->body->body);
    ctx->frame = before;
}

static void (*const executors[])(jj_context *, const jj_node *) = {
    [JJ_NODE_OUTPUT] = exec_output_or_set,
    [JJ_NODE_SET] = exec_output_or_set,
    [JJ_NODE_IF] = exec_if,
    [JJ_NODE_FOR] = jj_exec_for,
    [JJ_NODE_JUMP] = exec_jump,
    [JJ_NODE_WITH] = exec_with,
    [JJ_NODE_SCOPE] = exec_scope,
};

void jj_exec(jj_context *ctx, const jj_node *statements)
{
    for (const jj_node *node = statements; node && ctx->flow == JJ_PROCEED; node = node->next) {
        ctx->line = node->line;
        jj_descend(ctx);
        executors[node->kind](ctx, node);
    }
}

jj_value jj_capture(jj_context *ctx, const jj_node *statements)
{
    jj_value text = jj_empty();
    jj_value *before = ctx->out;
    ctx->out = &text;
    jj_exec(ctx, statements);
    ctx->out = before;
    return text;
}
