/*
 * Jinja's scoping, settled before the first render. A scope has a slot for each name that it
 * mentions, filled from the enclosing scopes on entry, so an assignment never leaks outward.
 */
#include "engine/text/jinja/syntax.h"

typedef struct resolver {
    jj_context *ctx;
    jj_node *scope;
    int depth;
    bool conditional; /* inside an `if` of this scope */
} resolver;

typedef void visitor(resolver r, jj_node *chain);

static void resolve_scope(resolver r, jj_node *scope);

/* In the order of evaluation, but for a scope, whose parameters come first. */
static void visit_children(resolver r, jj_node *node, visitor *visit)
{
    r.ctx->line = node->line;
    jj_descend(r.ctx);
    if (node->kind == JJ_NODE_SCOPE)
        visit(r, node->target);
    visit(r, node->subject);
    visit(r, node->test);
    visit(r, node->operands);
    visit(r, node->body);
    visit(r, node->otherwise);
    if (node->kind != JJ_NODE_SCOPE)
        visit(r, node->target);
}

static size_t slot_for(resolver r, jj_name *name, bool assigned)
{
    if (name->innermost && name->innermost->depth == r.depth)
        return name->innermost->slot;
    jj_symbol *symbol = jj_allocate(r.ctx, sizeof(*symbol));
    *symbol = (jj_symbol){
        .name = name,
        .slot = r.scope->slot++,
        .depth = r.depth,
        .outer = name->innermost,
        /* A name that a scope sets before it reads it hides the global from the scope's start. */
        .starts_undefined = assigned && !r.conditional,
        .next = r.scope->symbols,
    };
    r.scope->symbols = symbol;
    name->innermost = symbol;
    return symbol->slot;
}

static void declare_names(resolver r, jj_node *chain)
{
    for (jj_node *node = chain; node; node = node->next) {
        if (node->kind == JJ_NODE_LOAD || node->kind == JJ_NODE_STORE)
            node->slot = slot_for(r, node->name, node->kind == JJ_NODE_STORE);
        resolver inner = r;
        inner.conditional |= node->kind == JJ_NODE_IF;
        if (node->kind != JJ_NODE_SCOPE)
            visit_children(inner, node, declare_names);
    }
}

static void resolve_inner_scopes(resolver r, jj_node *chain)
{
    for (jj_node *node = chain; node; node = node->next) {
        if (node->kind == JJ_NODE_SCOPE)
            resolve_scope(r, node);
        else
            visit_children(r, node, resolve_inner_scopes);
    }
}

static void resolve_scope(resolver r, jj_node *scope)
{
    const resolver inner = {r.ctx, scope, r.depth + 1, false};
    scope->slot = 1; /* slot 0 holds the enclosing frame */
    visit_children(inner, scope, declare_names);
    visit_children(inner, scope, resolve_inner_scopes);
    for (const jj_symbol *symbol = scope->symbols; symbol; symbol = symbol->next)
        symbol->name->innermost = symbol->outer;
}

void jj_resolve(jj_context *ctx, jj_node *root)
{
    resolve_scope((resolver){.ctx = ctx}, root);
}
