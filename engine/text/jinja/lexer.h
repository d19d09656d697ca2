/* Source to tokens. Comments, raw blocks and the control of white space end here. */
#ifndef MOE_TEXT_JINJA_LEXER_H
#define MOE_TEXT_JINJA_LEXER_H

#include "engine/text/jinja/text.h"

typedef enum {
    JJ_TOKEN_END,
    JJ_TOKEN_TEXT,
    JJ_TOKEN_OPEN_OUTPUT,
    JJ_TOKEN_OPEN_TAG,
    JJ_TOKEN_CLOSE,
    JJ_TOKEN_NAME,
    JJ_TOKEN_SYMBOL,
    JJ_TOKEN_STRING,
    JJ_TOKEN_NUMBER,
} jj_token_kind;

typedef struct jj_token {
    jj_token_kind kind;
    int line;
    jj_value value; /* a literal's value, or any other token's text */
} jj_token;

typedef struct jj_lexer {
    jj_context *ctx;
    jj_value source;
    size_t at;
    size_t counted; /* `line` is the line of this offset */
    int line;
    const char *closer; /* of the tag that is open, or NULL */
    int open_brackets;
} jj_lexer;

/* Keeps a copy of `source` in the context. */
jj_lexer jj_lexer_start(jj_context *ctx, moe_str source);
jj_token jj_lex(jj_lexer *lexer);

/* literal.c: each reads at lexer->at. */
jj_value jj_lex_string(jj_lexer *lexer);
jj_value jj_lex_number(jj_lexer *lexer);

#endif
