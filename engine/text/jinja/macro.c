/* Calling macros, and whatever else can be called. */
#include "engine/text/jinja/eval.h"

static bool takes(const jj_node *scope, const char *implicit)
{
    const jj_node *parameter = scope->operands;
    while (parameter && !jj_string_is(parameter->name->text, implicit))
        parameter = parameter->next;
    return parameter;
}

/* Returns the keyword's value, or JJ_MISSING, and leaves the other keywords. */
static jj_value take_keyword(jj_context *ctx, jj_value *keywords, jj_value name)
{
    const jj_value value = jj_dict_get(ctx, *keywords, name);
    if (value.kind == JJ_MISSING)
        return value;
    jj_value others = jj_dict(ctx, keywords->size - 1);
    for (size_t i = 0; i < keywords->size; i++)
        if (!jj_equal(ctx, keywords->items[2 * i], name))
            jj_dict_set(ctx, &others, keywords->items[2 * i], keywords->items[2 * i + 1]);
    *keywords = others;
    return value;
}

/* Sets the declared parameters, and returns the arguments that are left over. */
static jj_arguments bind_declared(jj_context *ctx, const jj_node *scope, jj_arguments rest)
{
    jj_value *slots = jj_cells(ctx->frame);
    jj_value defaulted = jj_make(JJ_LIST);
    for (const jj_node *parameter = scope->target; parameter; parameter = parameter->next) {
        const jj_value name = parameter->name->text;
        jj_value value;
        if (rest.positional.size) {
            value = rest.positional.items[0];
            rest.positional = jj_sublist(rest.positional, 1, rest.positional.size);
        } else {
            value = take_keyword(ctx, &rest.keywords, name);
        }
        jj_spend(ctx, 1);
        slots[parameter->slot] = jj_or(value, jj_undefined(JJ_MISSING, name));
        if (value.kind == JJ_MISSING && parameter->subject)
            jj_push(ctx, &defaulted, (jj_value){.node = parameter});
    }
    /* Defaults come last, since they may read any parameter. */
    for (size_t i = 0; i < defaulted.size; i++)
        slots[defaulted.items[i].node->slot] = jj_eval(ctx, defaulted.items[i].node->subject);
    return rest;
}

static void bind_parameters(jj_context *ctx, const jj_node *macro, const jj_arguments *arguments)
{
    const jj_node *scope = macro->body;
    jj_arguments rest = bind_declared(ctx, scope, *arguments);
    for (const jj_node *implicit = scope->operands; implicit; implicit = implicit->next) {
        const jj_value name = implicit->name->text;
        jj_value value = jj_string_is(name, "varargs") ? rest.positional : rest.keywords;
        if (jj_string_is(name, "caller"))
            value = jj_or(take_keyword(ctx, &rest.keywords, name), jj_undefined(JJ_MISSING, name));
        jj_assign(ctx, implicit, value);
    }
    if (rest.positional.size && !takes(scope, "varargs"))
        jj_fail(ctx, "macro '%.*s' got too many arguments", JJ_QUOTE(macro->value));
    if (rest.keywords.size && !takes(scope, "kwargs"))
        jj_fail(ctx, "macro '%.*s' takes no keyword argument '%.*s'", JJ_QUOTE(macro->value),
                JJ_QUOTE(rest.keywords.items[0]));
}

static jj_value call_macro(jj_context *ctx, jj_value macro, const jj_arguments *arguments)
{
    const jj_node *scope = macro.node->body;
    jj_object *before = jj_enter(ctx, scope, macro.object);
    bind_parameters(ctx, macro.node, arguments);
    const jj_value text = jj_capture(ctx, scope->body);
    ctx->frame = before;
    return text;
}

jj_value jj_call_value(jj_context *ctx, jj_value callee, const jj_arguments *arguments)
{
    if (callee.kind == JJ_FUNCTION)
        return jj_invoke(ctx, callee.builtin, jj_cells(callee.object)[0], arguments);
    if (callee.kind != JJ_MACRO && callee.kind != JJ_LOOP)
        jj_fail_type(ctx, "something to call", callee);
    if (++ctx->calls > JJ_MAX_CALLS)
        jj_fail(ctx, "calls nest deeper than the limit of %d", JJ_MAX_CALLS);
    const jj_value text =
        (callee.kind == JJ_MACRO ? call_macro : jj_call_loop)(ctx, callee, arguments);
    ctx->calls--;
    return text;
}
