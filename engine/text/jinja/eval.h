/* The evaluator, which walks the syntax tree. */
#ifndef MOE_TEXT_JINJA_EVAL_H
#define MOE_TEXT_JINJA_EVAL_H

#include "engine/text/jinja/syntax.h"

/* eval.c */

jj_value jj_eval(jj_context *ctx, const jj_node *expression);

/* exec.c */

/* Writes to ctx->out. Stops early, with ctx->flow set, at a `break` or a `continue`. */
void jj_exec(jj_context *ctx, const jj_node *statements);

/* Runs the statements, and returns what they write. */
jj_value jj_capture(jj_context *ctx, const jj_node *statements);

/* Makes a frame for `scope` inside `enclosing` the current one, and returns the one before. */
jj_object *jj_enter(jj_context *ctx, const jj_node *scope, jj_object *enclosing);

void jj_assign(jj_context *ctx, const jj_node *target, jj_value value);

/* macro.c */

jj_value jj_call_value(jj_context *ctx, jj_value callee, const jj_arguments *arguments);

/* loop.c */

void jj_exec_for(jj_context *ctx, const jj_node *statement);

/* `loop(items)` in a recursive loop. */
jj_value jj_call_loop(jj_context *ctx, jj_value loop, const jj_arguments *arguments);

#endif
