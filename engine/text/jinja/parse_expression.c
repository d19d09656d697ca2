/* Expressions, from the tightest binding to the loosest. */
#include "engine/text/jinja/parser.h"

static bool at_end_of_tuple(const jj_parser *p)
{
    return p->token.kind == JJ_TOKEN_CLOSE || jj_token_is(&p->token, ")") ||
           jj_token_is(&p->token, "]") || jj_token_is(&p->token, "in");
}

static jj_node *new_sequence(jj_parser *p, jj_kind kind, jj_node *elements)
{
    jj_node *node = jj_node_new(p, JJ_NODE_SEQUENCE, NULL);
    node->op = kind;
    node->operands = elements;
    return node;
}

jj_node *jj_parse_tuple(jj_parser *p, jj_rule *element)
{
    jj_node *first = element(p);
    if (!jj_token_is(&p->token, ","))
        return first;
    for (jj_node **end = &first->next; jj_accept(p, ",") && !at_end_of_tuple(p);)
        end = jj_link(end, element(p));
    return new_sequence(p, JJ_TUPLE, first);
}

/* Elements between commas, up to and with `closer`. An element may be a chain of nodes. */
static jj_node *parse_enclosed(jj_parser *p, jj_rule *element, const char *closer)
{
    jj_node *first = NULL;
    jj_node **end = &first;
    while (!jj_token_is(&p->token, closer)) {
        for (*end = element(p); *end;)
            end = &(*end)->next;
        if (!jj_accept(p, ","))
            break;
    }
    jj_expect(p, closer);
    return first;
}

static jj_node *parse_pair(jj_parser *p)
{
    jj_node *key = jj_parse_expression(p);
    jj_expect(p, ":");
    key->next = jj_parse_expression(p);
    return key;
}

static jj_node *parse_word(jj_parser *p)
{
    const jj_value word = jj_advance(p).value;
    if (jj_string_is(word, "true") || jj_string_is(word, "True"))
        return jj_node_constant(p, jj_bool(true));
    if (jj_string_is(word, "false") || jj_string_is(word, "False"))
        return jj_node_constant(p, jj_bool(false));
    if (jj_string_is(word, "none") || jj_string_is(word, "None"))
        return jj_node_constant(p, jj_make(JJ_NONE));
    return jj_node_name(p, JJ_NODE_LOAD, word);
}

static jj_node *parse_primary(jj_parser *p)
{
    if (p->token.kind == JJ_TOKEN_NAME)
        return parse_word(p);
    if (p->token.kind == JJ_TOKEN_NUMBER)
        return jj_node_constant(p, jj_advance(p).value);
    if (p->token.kind == JJ_TOKEN_STRING) {
        jj_value text = jj_empty();
        while (p->token.kind == JJ_TOKEN_STRING)
            jj_append(p->ctx, &text, jj_advance(p).value);
        return jj_node_constant(p, text);
    }
    if (jj_accept(p, "["))
        return new_sequence(p, JJ_LIST, parse_enclosed(p, jj_parse_expression, "]"));
    if (jj_accept(p, "{")) {
        jj_node *dict = jj_node_new(p, JJ_NODE_DICT, NULL);
        dict->operands = parse_enclosed(p, parse_pair, "}");
        return dict;
    }
    if (!jj_accept(p, "("))
        jj_fail_expected(p, "an expression");
    jj_node *inner = jj_token_is(&p->token, ")") ? new_sequence(p, JJ_TUPLE, NULL)
                                                 : jj_parse_tuple(p, jj_parse_expression);
    jj_expect(p, ")");
    return inner;
}

static jj_node *parse_argument(jj_parser *p)
{
    jj_node *node = NULL;
    if (jj_token_is(&p->token, "*") || jj_token_is(&p->token, "**")) {
        node = jj_node_new(p, JJ_NODE_SPREAD, NULL);
        node->op = jj_advance(p).value.size == 2 ? JJ_DICT : JJ_LIST;
    } else if (p->token.kind == JJ_TOKEN_NAME && jj_token_is(&p->next, "=")) {
        node = jj_node_new(p, JJ_NODE_KEYWORD, NULL);
        node->value = jj_advance(p).value;
        jj_advance(p);
    } else {
        return jj_parse_expression(p);
    }
    node->subject = jj_parse_expression(p);
    return node;
}

/* After "(". */
static jj_node *parse_arguments(jj_parser *p)
{
    jj_node *arguments = parse_enclosed(p, parse_argument, ")");
    for (const jj_node *at = arguments; at && at->next; at = at->next)
        if (at->kind == JJ_NODE_KEYWORD && at->next->kind < JJ_NODE_KEYWORD)
            jj_fail(p->ctx, "a positional argument follows a keyword argument");
    return arguments;
}

static jj_node *parse_call(jj_parser *p, jj_node *callee)
{
    jj_node *call = jj_node_new(p, JJ_NODE_CALL, callee);
    call->operands = parse_arguments(p);
    return call;
}

static jj_node *parse_slice_bound(jj_parser *p)
{
    if (jj_token_is(&p->token, ":") || jj_token_is(&p->token, "]"))
        return jj_node_constant(p, jj_make(JJ_NONE));
    return jj_parse_expression(p);
}

/* After "[". */
static jj_node *parse_subscript(jj_parser *p, jj_node *subject)
{
    jj_node *node = jj_node_new(p, JJ_NODE_ITEM, subject);
    node->operands =
        jj_token_is(&p->token, ":") ? parse_slice_bound(p) : jj_parse_tuple(p, jj_parse_expression);
    if (jj_accept(p, ":")) {
        node->kind = JJ_NODE_SLICE;
        jj_node *stop = node->operands->next = parse_slice_bound(p);
        stop->next = jj_accept(p, ":") ? parse_slice_bound(p) : jj_node_constant(p, jj_int(1));
    }
    jj_expect(p, "]");
    return node;
}

/* After ".". */
static jj_node *parse_attribute(jj_parser *p, jj_node *subject)
{
    const bool is_index = p->token.kind == JJ_TOKEN_NUMBER && p->token.value.kind == JJ_INT;
    jj_node *node = jj_node_new(p, is_index ? JJ_NODE_ITEM : JJ_NODE_ATTRIBUTE, subject);
    if (is_index)
        node->operands = parse_primary(p);
    else
        node->value = jj_expect_name(p);
    return node;
}

static jj_node *parse_postfixes(jj_parser *p, jj_node *node)
{
    for (;;) {
        if (jj_accept(p, "."))
            node = parse_attribute(p, node);
        else if (jj_accept(p, "["))
            node = parse_subscript(p, node);
        else if (jj_accept(p, "("))
            node = parse_call(p, node);
        else
            return node;
    }
}

jj_node *jj_parse_filter(jj_parser *p, jj_node *subject)
{
    jj_node *filter = jj_node_new(p, JJ_NODE_FILTER, subject);
    filter->value = jj_expect_name(p);
    filter->builtin = jj_find_filter(filter->value);
    if (jj_accept(p, "("))
        filter->operands = parse_arguments(p);
    return filter;
}

/* A test may take one argument without parentheses, as in `n is divisibleby 3`. */
static bool at_bare_argument(const jj_token *token)
{
    if (token->kind == JJ_TOKEN_NAME)
        return !jj_token_is(token, "else") && !jj_token_is(token, "or") &&
               !jj_token_is(token, "and");
    return token->kind == JJ_TOKEN_STRING || token->kind == JJ_TOKEN_NUMBER ||
           jj_token_is(token, "[") || jj_token_is(token, "{");
}

/* After "is". */
static jj_node *parse_test(jj_parser *p, jj_node *subject)
{
    const bool negated = jj_accept(p, "not");
    jj_node *test = jj_node_new(p, JJ_NODE_TEST, subject);
    test->value = jj_expect_name(p);
    test->builtin = jj_find_builtin(jj_tests, test->value);
    if (jj_accept(p, "("))
        test->operands = parse_arguments(p);
    else if (at_bare_argument(&p->token))
        test->operands = parse_postfixes(p, parse_primary(p));
    return negated ? jj_node_new(p, JJ_NODE_NOT, test) : test;
}

static jj_node *parse_signed(jj_parser *p)
{
    if (!jj_token_is(&p->token, "-") && !jj_token_is(&p->token, "+"))
        return parse_postfixes(p, parse_primary(p));
    jj_node *node = jj_node_new(p, JJ_NODE_SIGN, NULL);
    node->op = jj_token_is(&p->token, "-") ? '-' : '+';
    jj_advance(p);
    jj_nest(p);
    node->subject = parse_signed(p);
    p->nesting--;
    return node;
}

static jj_node *parse_filtered(jj_parser *p)
{
    for (jj_node *node = parse_signed(p);;) {
        if (jj_accept(p, "|"))
            node = jj_parse_filter(p, node);
        else if (jj_accept(p, "is"))
            node = parse_test(p, node);
        else if (jj_accept(p, "("))
            node = parse_call(p, node);
        else
            return node;
    }
}

/* In Jinja all of these group to the left, even "**". */
static jj_node *parse_binary(jj_parser *p, int loosest)
{
    static const struct {
        const char *symbol;
        int precedence;
    } operators[] = {
        [JJ_ADD] = {"+", 0},           [JJ_SUBTRACT] = {"-", 0}, [JJ_CONCATENATE] = {"~", 1},
        [JJ_MULTIPLY] = {"*", 2},      [JJ_DIVIDE] = {"/", 2},   [JJ_MODULO] = {"%", 2},
        [JJ_FLOOR_DIVIDE] = {"//", 2}, [JJ_POWER] = {"**", 3},
    };
    for (jj_node *node = parse_filtered(p);;) {
        int op = 0;
        while (op <= JJ_CONCATENATE && !jj_token_is(&p->token, operators[op].symbol))
            op++;
        if (op > JJ_CONCATENATE || operators[op].precedence < loosest)
            return node;
        node = jj_node_new(p, JJ_NODE_BINARY, node);
        node->op = op;
        jj_advance(p);
        node->operands = parse_binary(p, operators[op].precedence + 1);
    }
}

/* A jj_relation, or -1. */
static int accept_relation(jj_parser *p)
{
    static const char *const symbols[] = {
        [JJ_EQ] = "==", [JJ_NE] = "!=", [JJ_LT] = "<",  [JJ_LE] = "<=",
        [JJ_GT] = ">",  [JJ_GE] = ">=", [JJ_IN] = "in",
    };
    for (int relation = 0; relation <= JJ_IN; relation++)
        if (jj_accept(p, symbols[relation]))
            return relation;
    if (!jj_token_is(&p->next, "in") || !jj_accept(p, "not"))
        return -1;
    jj_advance(p);
    return JJ_NOT_IN;
}

static jj_node *parse_comparison(jj_parser *p)
{
    jj_node *first = parse_binary(p, 0);
    jj_node *relations = NULL;
    jj_node **end = &relations;
    for (int op; (op = accept_relation(p)) >= 0;) {
        jj_node *relation = jj_node_new(p, JJ_NODE_RELATION, parse_binary(p, 0));
        relation->op = op;
        end = jj_link(end, relation);
    }
    if (!relations)
        return first;
    jj_node *node = jj_node_new(p, JJ_NODE_COMPARE, first);
    node->operands = relations;
    return node;
}

static jj_node *parse_not(jj_parser *p)
{
    if (!jj_accept(p, "not"))
        return parse_comparison(p);
    jj_nest(p);
    jj_node *node = jj_node_new(p, JJ_NODE_NOT, parse_not(p));
    p->nesting--;
    return node;
}

static jj_node *parse_logic(jj_parser *p, bool is_or)
{
    jj_node *node = is_or ? parse_logic(p, false) : parse_not(p);
    while (jj_accept(p, is_or ? "or" : "and")) {
        node = jj_node_new(p, JJ_NODE_LOGIC, node);
        node->op = is_or;
        node->operands = is_or ? parse_logic(p, false) : parse_not(p);
    }
    return node;
}

jj_node *jj_parse_condition(jj_parser *p)
{
    return parse_logic(p, true);
}

jj_node *jj_parse_expression(jj_parser *p)
{
    jj_nest(p);
    jj_node *node = jj_parse_condition(p);
    while (jj_accept(p, "if")) {
        node = jj_node_new(p, JJ_NODE_CHOICE, node);
        node->test = jj_parse_condition(p);
        node->otherwise = jj_accept(p, "else")
                              ? jj_parse_expression(p)
                              : jj_node_constant(p, jj_undefined(JJ_MISSING, jj_empty()));
    }
    p->nesting--;
    return node;
}
