/* Expressions. */
#include "engine/text/jinja/eval.h"

typedef jj_value evaluator(jj_context *ctx, const jj_node *node);

/* Evaluates a part of `node`. What fails next is the node's own doing, on the node's line. */
static jj_value eval_part(jj_context *ctx, const jj_node *node, const jj_node *part)
{
    const jj_value value = jj_eval(ctx, part);
    ctx->line = node->line;
    return value;
}

static jj_value eval_sequence(jj_context *ctx, const jj_node *node)
{
    jj_value list = jj_make((jj_kind)node->op);
    for (const jj_node *element = node->operands; element; element = element->next)
        jj_push(ctx, &list, eval_part(ctx, node, element));
    return list;
}

static jj_value eval_dict(jj_context *ctx, const jj_node *node)
{
    jj_value dict = jj_make(JJ_DICT);
    for (const jj_node *pair = node->operands; pair; pair = pair->next->next) {
        const jj_value key = jj_eval(ctx, pair);
        jj_dict_set(ctx, &dict, key, eval_part(ctx, node, pair->next));
    }
    return dict;
}

static jj_value eval_attribute(jj_context *ctx, const jj_node *node)
{
    return jj_attribute(ctx, eval_part(ctx, node, node->subject), node->value);
}

static jj_value eval_item(jj_context *ctx, const jj_node *node)
{
    const jj_value subject = jj_eval(ctx, node->subject);
    return jj_item(ctx, subject, eval_part(ctx, node, node->operands));
}

static jj_value eval_slice(jj_context *ctx, const jj_node *node)
{
    const jj_value subject = jj_eval(ctx, node->subject);
    const jj_value start = jj_eval(ctx, node->operands);
    const jj_value stop = jj_eval(ctx, node->operands->next);
    return jj_slice(ctx, subject, start, stop, eval_part(ctx, node, node->operands->next->next));
}

static void add_keyword(jj_context *ctx, jj_arguments *arguments, jj_value name, jj_value value)
{
    const size_t before = arguments->keywords.size;
    jj_dict_set(ctx, &arguments->keywords, jj_need_string(ctx, name), value);
    if (arguments->keywords.size == before)
        jj_fail(ctx, "the keyword argument '%.*s' is repeated", JJ_QUOTE(name));
}

static void spread(jj_context *ctx, jj_arguments *arguments, jj_kind as, jj_value values)
{
    if (as == JJ_LIST) {
        jj_extend(ctx, &arguments->positional, jj_iterate(ctx, values));
        return;
    }
    if (values.kind != JJ_DICT)
        jj_fail_type(ctx, "a mapping after **", values);
    for (size_t i = 0; i < values.size; i++)
        add_keyword(ctx, arguments, values.items[2 * i], values.items[2 * i + 1]);
}

static jj_arguments eval_arguments(jj_context *ctx, const jj_node *node)
{
    jj_arguments arguments = jj_no_arguments();
    for (const jj_node *at = node->operands; at; at = at->next) {
        if (at->kind == JJ_NODE_KEYWORD)
            add_keyword(ctx, &arguments, at->value, eval_part(ctx, node, at->subject));
        else if (at->kind == JJ_NODE_SPREAD)
            spread(ctx, &arguments, (jj_kind)at->op, eval_part(ctx, node, at->subject));
        else
            jj_push(ctx, &arguments.positional, eval_part(ctx, node, at));
    }
    return arguments;
}

static jj_value eval_call(jj_context *ctx, const jj_node *node)
{
    const jj_value callee = eval_part(ctx, node, node->subject);
    const jj_arguments arguments = eval_arguments(ctx, node);
    return jj_call_value(ctx, callee, &arguments);
}

static jj_value eval_filter_or_test(jj_context *ctx, const jj_node *node)
{
    const jj_value subject = eval_part(ctx, node, node->subject);
    if (ctx->flow != JJ_PROCEED) /* a `break` left the block that was to be filtered */
        return subject;
    if (!node->builtin)
        jj_fail_unknown(ctx, node->kind == JJ_NODE_TEST ? "test" : "filter", node->value);
    const jj_arguments arguments = eval_arguments(ctx, node);
    return jj_invoke(ctx, node->builtin, subject, &arguments);
}

static jj_value eval_not(jj_context *ctx, const jj_node *node)
{
    return jj_bool(!jj_truth(jj_eval(ctx, node->subject)));
}

static jj_value eval_sign(jj_context *ctx, const jj_node *node)
{
    const jj_value negated = jj_negate(ctx, eval_part(ctx, node, node->subject));
    return node->op == '-' ? negated : jj_negate(ctx, negated);
}

static jj_value eval_binary(jj_context *ctx, const jj_node *node)
{
    const jj_value left = jj_eval(ctx, node->subject);
    return jj_operate(ctx, (jj_operator)node->op, left, eval_part(ctx, node, node->operands));
}

static jj_value eval_logic(jj_context *ctx, const jj_node *node)
{
    const jj_value left = jj_eval(ctx, node->subject);
    return jj_truth(left) == node->op ? left : jj_eval(ctx, node->operands);
}

static jj_value eval_compare(jj_context *ctx, const jj_node *node)
{
    jj_value left = jj_eval(ctx, node->subject);
    for (const jj_node *relation = node->operands; relation; relation = relation->next) {
        const jj_value right = eval_part(ctx, node, relation->subject);
        if (!jj_relate(ctx, (jj_relation)relation->op, left, right))
            return jj_bool(false);
        left = right;
    }
    return jj_bool(true);
}

static jj_value eval_choice(jj_context *ctx, const jj_node *node)
{
    return jj_eval(ctx, jj_truth(jj_eval(ctx, node->test)) ? node->subject : node->otherwise);
}

static jj_value eval_macro(jj_context *ctx, const jj_node *node)
{
    jj_value macro = jj_make(JJ_MACRO);
    macro.node = node;
    macro.object = ctx->frame;
    return macro;
}

static jj_value eval_capture(jj_context *ctx, const jj_node *node)
{
    return jj_capture(ctx, node->body);
}

/* A table, where a switch would merge every case's locals into one large recursive frame. */
static evaluator *const evaluators[] = {
    [JJ_NODE_SEQUENCE] = eval_sequence,
    [JJ_NODE_DICT] = eval_dict,
    [JJ_NODE_ATTRIBUTE] = eval_attribute,
    [JJ_NODE_ITEM] = eval_item,
    [JJ_NODE_SLICE] = eval_slice,
    [JJ_NODE_CALL] = eval_call,
    [JJ_NODE_FILTER] = eval_filter_or_test,
    [JJ_NODE_TEST] = eval_filter_or_test,
    [JJ_NODE_NOT] = eval_not,
    [JJ_NODE_SIGN] = eval_sign,
    [JJ_NODE_BINARY] = eval_binary,
    [JJ_NODE_LOGIC] = eval_logic,
    [JJ_NODE_COMPARE] = eval_compare,
    [JJ_NODE_CHOICE] = eval_choice,
    [JJ_NODE_MACRO] = eval_macro,
    [JJ_NODE_CAPTURE] = eval_capture,
};

jj_value jj_eval(jj_context *ctx, const jj_node *expression)
{
    jj_descend(ctx);
    if (expression->kind == JJ_NODE_CONSTANT)
        return expression->value;
    if (expression->kind == JJ_NODE_LOAD)
        return jj_cells(ctx->frame)[expression->slot];
    return evaluators[expression->kind](ctx, expression);
}
