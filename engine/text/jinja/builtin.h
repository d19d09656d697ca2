/* What templates call by name: filters, tests, methods and global functions. */
#ifndef MOE_TEXT_JINJA_BUILTIN_H
#define MOE_TEXT_JINJA_BUILTIN_H

#include "engine/text/jinja/text.h"

enum {
    JJ_MAX_PARAMETERS = 4
};

typedef struct jj_arguments {
    jj_value positional; /* a tuple */
    jj_value keywords;   /* a dict */
} jj_arguments;

static inline jj_arguments jj_no_arguments(void)
{
    return (jj_arguments){jj_make(JJ_TUPLE), jj_make(JJ_DICT)};
}

typedef struct jj_call {
    jj_value self; /* a filter's or a test's operand, or a method's receiver */
    jj_arguments given;
    jj_value arg[JJ_MAX_PARAMETERS]; /* by parameter; JJ_MISSING where left out */
    int variant;
} jj_call;

/* A table of these ends with a NULL name. */
typedef struct jj_builtin {
    const char *name;
    jj_value (*run)(jj_context *ctx, const jj_call *call);
    /* Names between spaces; a last '?' marks an optional one. "*" takes anything, unbound. */
    const char *parameters;
    int variant; /* tells apart the builtins that share a function */
} jj_builtin;

extern const jj_builtin jj_value_filters[], jj_text_filters[], jj_list_filters[], jj_tests[];
extern const jj_builtin jj_string_methods[], jj_list_methods[], jj_dict_methods[];
extern const jj_builtin jj_cycler_methods[], jj_functions[];

/* builtin.c */

/* Both give NULL for an unknown name. */
const jj_builtin *jj_find_builtin(const jj_builtin *table, jj_value name);
const jj_builtin *jj_find_filter(jj_value name);

_Noreturn void jj_fail_unknown(jj_context *ctx, const char *what, jj_value name);

jj_value jj_invoke(jj_context *ctx, const jj_builtin *builtin, jj_value self,
                   const jj_arguments *arguments);

/* A callable value. `self` is JJ_MISSING unless it is a method. */
jj_value jj_function(jj_context *ctx, const jj_builtin *builtin, jj_value self);

int64_t jj_integer_or(jj_context *ctx, jj_value argument, int64_t fallback);

/* access.c */

/* `value.name` tries methods before keys, and `value[key]` keys before methods. */
jj_value jj_attribute(jj_context *ctx, jj_value value, jj_value name);
jj_value jj_item(jj_context *ctx, jj_value value, jj_value key);

/* Only what Python's getattr() finds, or JJ_MISSING. */
jj_value jj_own_attribute(jj_context *ctx, jj_value value, jj_value name);

jj_value jj_slice(jj_context *ctx, jj_value value, jj_value start, jj_value stop, jj_value step);

/* A part of a path such as "tool_calls.0.id": an integer if it is all digits. */
jj_value jj_path_key(jj_context *ctx, jj_value part);

/* functions.c */

void jj_namespace_set(jj_context *ctx, jj_value namespace, jj_value name, jj_value value);

/* loop.c */

/* JJ_MISSING if loops have no such attribute. */
jj_value jj_loop_attribute(jj_context *ctx, jj_value loop, jj_value name);

#endif
