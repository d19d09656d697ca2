/* The parser's tokens, names and nodes. */
#include "engine/text/jinja/parser.h"

#include <stdio.h>
#include <string.h>

jj_token jj_advance(jj_parser *p)
{
    const jj_token passed = p->token;
    p->token = p->next;
    p->next = jj_lex(&p->lexer);
    p->ctx->line = p->token.line;
    return passed;
}

bool jj_token_is(const jj_token *token, const char *text)
{
    return (token->kind == JJ_TOKEN_NAME || token->kind == JJ_TOKEN_SYMBOL) &&
           jj_string_is(token->value, text);
}

bool jj_accept(jj_parser *p, const char *text)
{
    const bool found = jj_token_is(&p->token, text);
    if (found)
        jj_advance(p);
    return found;
}

void jj_fail_expected(jj_parser *p, const char *expected)
{
    if (p->token.kind == JJ_TOKEN_END)
        jj_fail(p->ctx, "expected %s, but the template ends", expected);
    const jj_value found = jj_to_string(p->ctx, p->token.value);
    jj_fail(p->ctx, "expected %s, not '%.*s'", expected, JJ_QUOTE(found));
}

void jj_expect(jj_parser *p, const char *text)
{
    if (jj_accept(p, text))
        return;
    char quoted[32];
    snprintf(quoted, sizeof(quoted), "'%s'", text);
    jj_fail_expected(p, quoted);
}

jj_value jj_expect_name(jj_parser *p)
{
    if (p->token.kind != JJ_TOKEN_NAME)
        jj_fail_expected(p, "a name");
    return jj_advance(p).value;
}

void jj_nest(jj_parser *p)
{
    jj_descend(p->ctx);
    if (++p->nesting > JJ_MAX_NESTING)
        jj_fail(p->ctx, "nests deeper than the limit of %d levels", JJ_MAX_NESTING);
}

jj_name *jj_intern(jj_parser *p, jj_value text)
{
    /* The index maps a spelling to the bytes of a pointer. */
    jj_program *program = p->program;
    const json_t *known = json_object_getn(program->name_index, text.text, text.size);
    jj_name *name = NULL;
    if (known) {
        memcpy((void *)&name, json_string_value(known), sizeof(void *));
        return name;
    }
    name = jj_allocate(p->ctx, sizeof(*name));
    *name = (jj_name){.text = text, .index = program->name_count++, .next = program->names};
    program->names = name;
    if (json_object_setn_new(program->name_index, text.text, text.size,
                             json_stringn_nocheck((const char *)&name, sizeof(void *))))
        jj_fail_memory(p->ctx);
    return name;
}

jj_node *jj_node_new(jj_parser *p, jj_node_kind kind, jj_node *subject)
{
    jj_node *node = jj_allocate(p->ctx, sizeof(*node));
    node->kind = kind;
    node->line = p->token.line;
    node->subject = subject;
    return node;
}

jj_node *jj_node_constant(jj_parser *p, jj_value value)
{
    jj_node *node = jj_node_new(p, JJ_NODE_CONSTANT, NULL);
    node->value = value;
    node->value.object = NULL; /* renders must find nothing to mark or to grow */
    return node;
}

jj_node *jj_node_name(jj_parser *p, jj_node_kind kind, jj_value text)
{
    jj_node *node = jj_node_new(p, kind, NULL);
    node->name = jj_intern(p, text);
    node->name->loads += kind == JJ_NODE_LOAD;
    return node;
}
