/* What the two halves of the recursive-descent parser share. */
#ifndef MOE_TEXT_JINJA_PARSER_H
#define MOE_TEXT_JINJA_PARSER_H

#include "engine/text/jinja/lexer.h"
#include "engine/text/jinja/syntax.h"

typedef struct jj_parser {
    jj_context *ctx;
    jj_program *program;
    jj_lexer lexer;
    jj_token token, next;
    int nesting;
    bool in_loop;
} jj_parser;

/* parser.c */

jj_token jj_advance(jj_parser *p);

/* `text` is a name or a symbol. */
bool jj_token_is(const jj_token *token, const char *text);
bool jj_accept(jj_parser *p, const char *text);
void jj_expect(jj_parser *p, const char *text);
jj_value jj_expect_name(jj_parser *p);
_Noreturn void jj_fail_expected(jj_parser *p, const char *expected);

/* Counts one more level against the limit. The caller takes it off p->nesting again. */
void jj_nest(jj_parser *p);

jj_name *jj_intern(jj_parser *p, jj_value text);
jj_node *jj_node_new(jj_parser *p, jj_node_kind kind, jj_node *subject);
jj_node *jj_node_constant(jj_parser *p, jj_value value);
jj_node *jj_node_name(jj_parser *p, jj_node_kind kind, jj_value text);

/* Adds to a chain, and returns its new end. */
static inline jj_node **jj_link(jj_node **end, jj_node *node)
{
    *end = node;
    return &node->next;
}

/* parse_expression.c */

typedef jj_node *jj_rule(jj_parser *p);

jj_node *jj_parse_expression(jj_parser *p);

/* An expression that leaves a following `if` alone. */
jj_node *jj_parse_condition(jj_parser *p);

/* One `element`, or a tuple of them if there is a comma. */
jj_node *jj_parse_tuple(jj_parser *p, jj_rule *element);

/* After a "|". */
jj_node *jj_parse_filter(jj_parser *p, jj_node *subject);

#endif
