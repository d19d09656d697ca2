/* The for statement and its `loop` variable. */
#include "engine/text/jinja/eval.h"

/* The cells of a loop. */
enum {
    UNTESTED, /* items that the loop's `if` has yet to see */
    ACCEPTED,
    INDEX,
    DEPTH,
    ENCLOSING, /* the frame around the loop */
    LAST_CHANGED,
    CELL_COUNT,
};

static bool passes_test(jj_context *ctx, jj_value loop, jj_value item)
{
    const jj_node *scope = loop.node->test;
    jj_object *before = jj_enter(ctx, scope, jj_cells(loop.object)[ENCLOSING].object);
    jj_assign(ctx, scope->target, item);
    const bool passes = jj_truth(jj_eval(ctx, scope->body));
    ctx->frame = before;
    return passes;
}

/* Items are tested no sooner than needed, because the test may read what the body has set. */
static bool has_item(jj_context *ctx, jj_value loop, size_t index)
{
    jj_value *cells = jj_cells(loop.object);
    while (cells[ACCEPTED].size <= index && cells[UNTESTED].size) {
        const jj_value item = cells[UNTESTED].items[0];
        cells[UNTESTED] = jj_sublist(cells[UNTESTED], 1, cells[UNTESTED].size);
        if (passes_test(ctx, loop, item))
            jj_push(ctx, &cells[ACCEPTED], item);
    }
    return index < cells[ACCEPTED].size;
}

static jj_value new_loop(jj_context *ctx, const jj_node *node, jj_value items, int64_t depth)
{
    jj_value loop = jj_box(ctx, JJ_LOOP, CELL_COUNT, jj_make(JJ_LIST));
    loop.node = node;
    jj_value *cells = jj_cells(loop.object);
    cells[ACCEPTED] = jj_make(JJ_LIST);
    cells[node->test ? UNTESTED : ACCEPTED] = items;
    cells[DEPTH] = jj_int(depth);
    cells[ENCLOSING].object = ctx->frame;
    return loop;
}

static void run_loop(jj_context *ctx, const jj_node *node, jj_value iterable, int64_t depth)
{
    const jj_value loop = new_loop(ctx, node, jj_iterate(ctx, iterable), depth);
    jj_value *cells = jj_cells(loop.object);
    const jj_node *scope = node->body;
    jj_region region = jj_region_begin(ctx);

    /* As in Jinja, `else` runs unless some turn reaches the end of the body. */
    bool completed_a_turn = false;
    jj_flow flow = JJ_PROCEED;
    for (size_t i = 0; flow != JJ_BREAK && has_item(ctx, loop, i); i++) {
        ctx->line = node->line;
        cells[INDEX] = jj_int((int64_t)i);
        jj_object *before = jj_enter(ctx, scope, ctx->frame);
        jj_assign(ctx, scope->target, cells[ACCEPTED].items[i]);
        jj_assign(ctx, scope->operands, loop);
        jj_exec(ctx, scope->body);
        ctx->frame = before;

        flow = ctx->flow;
        ctx->flow = JJ_PROCEED;
        completed_a_turn |= flow == JJ_PROCEED;
        jj_region_collect(ctx, &region);
    }
    if (!completed_a_turn)
        jj_exec(ctx, node->otherwise);
}

void jj_exec_for(jj_context *ctx, const jj_node *statement)
{
    const jj_value iterable = jj_eval(ctx, statement->subject);
    ctx->line = statement->line;
    run_loop(ctx, statement, iterable, 0);
}

jj_value jj_call_loop(jj_context *ctx, jj_value loop, const jj_arguments *arguments)
{
    if (!loop.node->op || arguments->positional.size != 1 || arguments->keywords.size)
        jj_fail(ctx, "loop() takes one argument, in a loop that is marked 'recursive'");
    const jj_value *cells = jj_cells(loop.object);
    jj_object *frame = ctx->frame;
    jj_value *out = ctx->out;
    jj_value text = jj_empty();
    ctx->frame = cells[ENCLOSING].object;
    ctx->out = &text;
    run_loop(ctx, loop.node, arguments->positional.items[0], cells[DEPTH].integer + 1);
    ctx->frame = frame;
    ctx->out = out;
    return text;
}

static jj_value cycle(jj_context *ctx, const jj_call *call)
{
    const jj_value choices = call->given.positional;
    if (!choices.size)
        jj_fail(ctx, "loop.cycle() needs at least one item");
    return choices.items[(size_t)jj_cells(call->self.object)[INDEX].integer % choices.size];
}

static jj_value changed(jj_context *ctx, const jj_call *call)
{
    jj_value *last = &jj_cells(call->self.object)[LAST_CHANGED];
    const bool differs = !jj_equal(ctx, *last, call->given.positional);
    *last = call->given.positional;
    return jj_bool(differs);
}

static const jj_builtin loop_methods[] = {
    {"changed", changed, "*", 0},
    {"cycle", cycle, "*", 0},
    {0},
};

static int64_t loop_length(jj_context *ctx, jj_value loop)
{
    has_item(ctx, loop, SIZE_MAX);
    return (int64_t)jj_cells(loop.object)[ACCEPTED].size;
}

jj_value jj_loop_attribute(jj_context *ctx, jj_value loop, jj_value name)
{
    const jj_value *cells = jj_cells(loop.object);
    const int64_t index = cells[INDEX].integer;
    const bool from_one = name.size && name.text[name.size - 1] != '0';
    if (jj_string_is(name, "index0") || jj_string_is(name, "index"))
        return jj_int(index + from_one);
    if (jj_string_is(name, "first"))
        return jj_bool(index == 0);
    if (jj_string_is(name, "last"))
        return jj_bool(!has_item(ctx, loop, (size_t)index + 1));
    if (jj_string_is(name, "previtem") && index > 0)
        return cells[ACCEPTED].items[index - 1];
    if (jj_string_is(name, "nextitem") && has_item(ctx, loop, (size_t)index + 1))
        return cells[ACCEPTED].items[index + 1];
    if (jj_string_is(name, "length"))
        return jj_int(loop_length(ctx, loop));
    if (jj_string_is(name, "revindex0") || jj_string_is(name, "revindex"))
        return jj_int(loop_length(ctx, loop) - index - 1 + from_one);
    if (jj_string_is(name, "depth0") || jj_string_is(name, "depth"))
        return jj_int(cells[DEPTH].integer + from_one);
    const jj_builtin *method = jj_find_builtin(loop_methods, name);
    return method ? jj_function(ctx, method, loop) : jj_make(JJ_MISSING);
}
