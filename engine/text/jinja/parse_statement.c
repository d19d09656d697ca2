/* Statements. Several are sugar: a macro is a `set`, and call and filter blocks are outputs. */
#include "engine/base/numbers.h"
#include "engine/text/jinja/parser.h"

static jj_node *parse_statements(jj_parser *p);

static void expect_close(jj_parser *p)
{
    if (p->token.kind != JJ_TOKEN_CLOSE)
        jj_fail_expected(p, "the end of the tag");
    jj_advance(p);
}

/* From the end of the opening tag to the name of the tag that ends or divides the block. */
static jj_node *parse_block(jj_parser *p)
{
    jj_accept(p, ":");
    expect_close(p);
    jj_nest(p);
    jj_node *statements = parse_statements(p);
    p->nesting--;
    return statements;
}

static jj_node *new_scope(jj_parser *p, jj_node *targets, jj_node *body)
{
    jj_node *scope = jj_node_new(p, JJ_NODE_SCOPE, NULL);
    scope->target = targets;
    scope->body = body;
    return scope;
}

static jj_node *parse_scope(jj_parser *p, jj_node *targets, const char *end_tag)
{
    jj_node *scope = new_scope(p, targets, parse_block(p));
    jj_expect(p, end_tag);
    return scope;
}

/* `break` and `continue` reach into a loop's body, but not into a macro inside it. */
static jj_node *parse_body(jj_parser *p, jj_node *targets, bool is_loop)
{
    const bool was_in_loop = p->in_loop;
    p->in_loop = is_loop;
    jj_node *scope = new_scope(p, targets, parse_block(p));
    p->in_loop = was_in_loop;
    return scope;
}

static jj_node *parse_variable(jj_parser *p)
{
    static const char *const constants[] = {"true", "True", "false", "False", "none", "None"};
    for (int i = 0; i < MOE_COUNT(constants); i++)
        if (jj_token_is(&p->token, constants[i]))
            jj_fail_expected(p, "a variable");
    return jj_node_name(p, JJ_NODE_STORE, jj_expect_name(p));
}

static jj_node *parse_target(jj_parser *p)
{
    if (!jj_accept(p, "("))
        return parse_variable(p);
    jj_nest(p);
    jj_node *target = jj_parse_tuple(p, parse_target);
    p->nesting--;
    jj_expect(p, ")");
    return target;
}

static jj_node *parse_set_target(jj_parser *p)
{
    if (!jj_token_is(&p->next, "."))
        return parse_target(p);
    jj_node *namespace = jj_node_name(p, JJ_NODE_LOAD, jj_expect_name(p));
    jj_node *target = jj_node_new(p, JJ_NODE_ATTRIBUTE, namespace);
    jj_advance(p);
    target->value = jj_expect_name(p);
    return target;
}

/* A block's text, through the filters that follow, the first of which may have no "|". */
static jj_node *parse_capture(jj_parser *p, bool bare_filter, const char *end_tag)
{
    jj_node *capture = jj_node_new(p, JJ_NODE_CAPTURE, NULL);
    jj_node *filtered = bare_filter ? jj_parse_filter(p, capture) : capture;
    while (jj_accept(p, "|"))
        filtered = jj_parse_filter(p, filtered);
    capture->body = parse_scope(p, NULL, end_tag);
    return filtered;
}

static jj_node *parse_set(jj_parser *p)
{
    jj_node *node = jj_node_new(p, JJ_NODE_SET, NULL);
    node->target = jj_parse_tuple(p, parse_set_target);
    node->subject = jj_accept(p, "=") ? jj_parse_tuple(p, jj_parse_expression)
                                      : parse_capture(p, false, "endset");
    return node;
}

static jj_node *parse_filter_block(jj_parser *p)
{
    return jj_node_new(p, JJ_NODE_OUTPUT, parse_capture(p, true, "endfilter"));
}

static jj_node *parse_print(jj_parser *p)
{
    return jj_node_new(p, JJ_NODE_OUTPUT, jj_parse_expression(p));
}

static jj_node *parse_branch(jj_parser *p, bool has_test)
{
    jj_node *branch = jj_node_new(p, JJ_NODE_BRANCH, NULL);
    branch->test = has_test ? jj_parse_tuple(p, jj_parse_condition) : NULL;
    branch->body = parse_block(p);
    return branch;
}

static jj_node *parse_if(jj_parser *p)
{
    jj_node *node = jj_node_new(p, JJ_NODE_IF, NULL);
    jj_node **end = &node->operands;
    do
        end = jj_link(end, parse_branch(p, true));
    while (jj_accept(p, "elif"));
    if (jj_accept(p, "else"))
        jj_link(end, parse_branch(p, false));
    jj_expect(p, "endif");
    return node;
}

/* The test and the body share their target. It comes first in both, so it gets the same slots. */
static jj_node *parse_for(jj_parser *p)
{
    jj_node *node = jj_node_new(p, JJ_NODE_FOR, NULL);
    jj_node *target = jj_parse_tuple(p, parse_target);
    jj_expect(p, "in");
    node->subject = jj_parse_tuple(p, jj_parse_condition);
    if (jj_accept(p, "if"))
        node->test = new_scope(p, target, jj_parse_expression(p));
    node->op = jj_accept(p, "recursive");
    node->body = parse_body(p, target, true);
    node->body->operands = jj_node_name(p, JJ_NODE_STORE, jj_literal("loop"));
    if (jj_accept(p, "else"))
        node->otherwise = parse_body(p, NULL, p->in_loop && !node->op);
    jj_expect(p, "endfor");
    return node;
}

static jj_node *parse_jump(jj_parser *p, jj_flow flow)
{
    if (!p->in_loop)
        jj_fail(p->ctx, "'break' or 'continue' outside a loop");
    jj_node *node = jj_node_new(p, JJ_NODE_JUMP, NULL);
    node->op = flow;
    return node;
}

static jj_node *parse_break(jj_parser *p)
{
    return parse_jump(p, JJ_BREAK);
}

static jj_node *parse_continue(jj_parser *p)
{
    return parse_jump(p, JJ_CONTINUE);
}

static jj_node *parse_with(jj_parser *p)
{
    jj_node *node = jj_node_new(p, JJ_NODE_WITH, NULL);
    jj_node *targets = NULL;
    jj_node **targets_end = &targets;
    jj_node **values_end = &node->operands;
    while (p->token.kind != JJ_TOKEN_CLOSE) {
        if (targets_end != &targets)
            jj_expect(p, ",");
        targets_end = jj_link(targets_end, jj_parse_tuple(p, parse_target));
        jj_expect(p, "=");
        values_end = jj_link(values_end, jj_parse_expression(p));
    }
    node->body = parse_scope(p, targets, "endwith");
    return node;
}

/* Hugging Face's mark on the assistant's text, which matters only for training. */
static jj_node *parse_generation(jj_parser *p)
{
    jj_node *scope = parse_body(p, NULL, false);
    jj_expect(p, "endgeneration");
    return scope;
}

/* After "(". */
static jj_node *parse_parameters(jj_parser *p)
{
    jj_node *first = NULL;
    bool has_default = false;
    for (jj_node **end = &first; !jj_accept(p, ")");) {
        if (end != &first)
            jj_expect(p, ",");
        jj_node *parameter = parse_variable(p);
        if (has_default || jj_token_is(&p->token, "=")) {
            jj_expect(p, "=");
            parameter->subject = jj_parse_expression(p);
            has_default = true;
        }
        end = jj_link(end, parameter);
    }
    return first;
}

static bool declares(const jj_node *parameters, const jj_name *name)
{
    while (parameters && parameters->name != name)
        parameters = parameters->next;
    return parameters;
}

/* A macro takes `caller`, `varargs` and `kwargs` only if its body reads them. */
static jj_node *parse_macro_body(jj_parser *p, jj_value name, jj_node *parameters,
                                 const char *end_tag)
{
    static const char *const implicit[] = {"caller", "varargs", "kwargs"};
    size_t loads_before[MOE_COUNT(implicit)];
    for (int i = 0; i < MOE_COUNT(implicit); i++)
        loads_before[i] = jj_intern(p, jj_literal(implicit[i]))->loads;

    jj_node *macro = jj_node_new(p, JJ_NODE_MACRO, NULL);
    macro->value = name;
    macro->body = parse_body(p, parameters, false);
    jj_expect(p, end_tag);

    jj_node **end = &macro->body->operands;
    for (int i = 0; i < MOE_COUNT(implicit); i++) {
        const jj_name *special = jj_intern(p, jj_literal(implicit[i]));
        if (special->loads > loads_before[i] && !declares(parameters, special))
            end = jj_link(end, jj_node_name(p, JJ_NODE_STORE, special->text));
    }
    return macro;
}

static jj_node *parse_macro(jj_parser *p)
{
    jj_node *node = jj_node_new(p, JJ_NODE_SET, NULL);
    node->target = parse_variable(p);
    jj_expect(p, "(");
    node->subject = parse_macro_body(p, node->target->name->text, parse_parameters(p), "endmacro");
    return node;
}

static jj_node *parse_call_block(jj_parser *p)
{
    jj_node *parameters = jj_accept(p, "(") ? parse_parameters(p) : NULL;
    jj_node *call = jj_parse_expression(p);
    if (call->kind != JJ_NODE_CALL)
        jj_fail(p->ctx, "a call block needs a call");
    jj_node *caller = jj_node_new(p, JJ_NODE_KEYWORD, NULL);
    caller->value = jj_literal("caller");
    caller->subject = parse_macro_body(p, caller->value, parameters, "endcall");
    caller->next = call->operands;
    call->operands = caller;
    return jj_node_new(p, JJ_NODE_OUTPUT, call);
}

static jj_rule *rule_for(const jj_token *tag)
{
    static const struct {
        const char *tag;
        jj_rule *rule;
    } rules[] = {
        {"if", parse_if},
        {"for", parse_for},
        {"set", parse_set},
        {"macro", parse_macro},
        {"call", parse_call_block},
        {"filter", parse_filter_block},
        {"with", parse_with},
        {"break", parse_break},
        {"continue", parse_continue},
        {"print", parse_print},
        {"generation", parse_generation},
    };
    for (int i = 0; i < MOE_COUNT(rules); i++)
        if (jj_token_is(tag, rules[i].tag))
            return rules[i].rule;
    return NULL;
}

static bool ends_block(const jj_parser *p)
{
    return p->nesting && p->token.kind == JJ_TOKEN_NAME &&
           (jj_has_affix(p->ctx, p->token.value, jj_literal("end"), JJ_LEFT_END) ||
            jj_token_is(&p->token, "else") || jj_token_is(&p->token, "elif"));
}

static jj_node *parse_statements(jj_parser *p)
{
    jj_node *first = NULL;
    for (jj_node **end = &first; p->token.kind != JJ_TOKEN_END;) {
        const jj_token token = jj_advance(p);
        jj_node *statement = NULL;
        if (token.kind == JJ_TOKEN_TEXT) {
            statement = jj_node_new(p, JJ_NODE_OUTPUT, jj_node_constant(p, token.value));
        } else if (token.kind == JJ_TOKEN_OPEN_OUTPUT) {
            statement = jj_node_new(p, JJ_NODE_OUTPUT, jj_parse_tuple(p, jj_parse_expression));
        } else if (ends_block(p)) {
            break;
        } else {
            jj_rule *rule = rule_for(&p->token);
            if (!rule)
                jj_fail_expected(p, "a tag that is supported here");
            jj_advance(p);
            statement = rule(p);
        }
        if (token.kind != JJ_TOKEN_TEXT)
            expect_close(p);
        statement->line = token.line;
        end = jj_link(end, statement);
    }
    return first;
}

void jj_parse(jj_context *ctx, moe_str source, jj_program *program)
{
    program->name_index = json_object();
    if (!program->name_index)
        jj_fail_memory(ctx);
    jj_parser p = {.ctx = ctx, .program = program, .lexer = jj_lexer_start(ctx, source)};
    jj_advance(&p);
    jj_advance(&p);
    program->root = new_scope(&p, NULL, parse_statements(&p));
    jj_resolve(ctx, program->root);
}
