/* The syntax tree. Once parsed it never changes, so renders on many threads can share it. */
#ifndef MOE_TEXT_JINJA_SYNTAX_H
#define MOE_TEXT_JINJA_SYNTAX_H

#include "engine/text/jinja/builtin.h"

/* Each comment names the fields of jj_node that the kind uses. */
typedef enum {
    /* Expressions */
    JJ_NODE_CONSTANT,  /* value */
    JJ_NODE_LOAD,      /* name, slot */
    JJ_NODE_SEQUENCE,  /* operands; op is JJ_LIST or JJ_TUPLE. As a target it unpacks. */
    JJ_NODE_DICT,      /* operands, keys and values in turn */
    JJ_NODE_ATTRIBUTE, /* subject.value. As a target it sets a namespace's attribute. */
    JJ_NODE_ITEM,      /* subject[operands] */
    JJ_NODE_SLICE,     /* subject[three operands] */
    JJ_NODE_CALL,      /* subject(operands) */
    JJ_NODE_FILTER,    /* subject | value(operands); builtin, or NULL if unknown */
    JJ_NODE_TEST,      /* subject is value(operands); builtin, or NULL if unknown */
    JJ_NODE_NOT,       /* subject */
    JJ_NODE_SIGN,      /* subject; op is '-' or '+' */
    JJ_NODE_BINARY,    /* subject, operands; op is a jj_operator */
    JJ_NODE_LOGIC,     /* subject, operands; op is the truth that settles it: true for `or` */
    JJ_NODE_COMPARE,   /* subject, then a JJ_NODE_RELATION for each of operands */
    JJ_NODE_CHOICE,    /* subject if test else otherwise */
    JJ_NODE_MACRO,     /* value is its name, body a scope whose targets are its parameters */
    JJ_NODE_CAPTURE,   /* what body writes */

    /* Parts of other nodes */
    JJ_NODE_STORE,    /* name, slot. A macro's parameter has its default as subject. */
    JJ_NODE_RELATION, /* subject; op is a jj_relation */
    JJ_NODE_KEYWORD,  /* the argument value=subject */
    JJ_NODE_SPREAD,   /* the argument *subject, or **subject if op is JJ_DICT */
    JJ_NODE_BRANCH,   /* test, or none for `else`; body */

    /* Statements */
    JJ_NODE_OUTPUT, /* subject */
    JJ_NODE_SET,    /* target = subject */
    JJ_NODE_IF,     /* operands are the branches */
    JJ_NODE_FOR,    /* subject; the scopes test, body and otherwise; op if it is recursive */
    JJ_NODE_JUMP,   /* op is a jj_flow */
    JJ_NODE_WITH,   /* operands are the values for the targets of the scope body */
    /*
     * Statements with variables of their own: body, symbols. Its parameters are target, and
     * operands for those that Jinja adds: `loop`, `caller`, `varargs` and `kwargs`.
     */
    JJ_NODE_SCOPE,
} jj_node_kind;

/* An identifier. The template has one of these for each spelling. */
typedef struct jj_name {
    jj_value text;
    size_t index;
    struct jj_name *next;
    size_t loads;                      /* while parsing */
    const struct jj_symbol *innermost; /* while resolving */
} jj_name;

/* A name in one scope, and where its value comes from when the scope is entered. */
typedef struct jj_symbol {
    jj_name *name;
    size_t slot;
    int depth;
    const struct jj_symbol *outer; /* the nearest enclosing scope's, if any has the name */
    bool starts_undefined;         /* otherwise, without `outer`, it starts as the global */
    struct jj_symbol *next;
} jj_symbol;

typedef struct jj_node {
    jj_node_kind kind;
    int op, line;
    struct jj_node *next; /* operands, targets and statements are chains */
    struct jj_node *subject, *test, *operands, *body, *otherwise, *target;
    jj_value value;
    union {
        jj_name *name;
        const jj_builtin *builtin;
        jj_symbol *symbols;
    };
    size_t slot; /* in a scope: the size of its frame */
} jj_node;

typedef struct jj_program {
    jj_node *root; /* a scope */
    jj_name *names;
    size_t name_count;
    json_t *name_index; /* while parsing; the caller releases it, also after a failure */
} jj_program;

/* parse_statement.c */
void jj_parse(jj_context *ctx, moe_str source, jj_program *program);

/* resolve.c: gives every name its slot. */
void jj_resolve(jj_context *ctx, jj_node *root);

#endif
