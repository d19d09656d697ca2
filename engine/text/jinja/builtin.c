/* Finding a builtin, and matching arguments to its parameters. */
#include "engine/text/jinja/builtin.h"

#include <string.h>

#include "engine/base/numbers.h"

const jj_builtin *jj_find_builtin(const jj_builtin *table, jj_value name)
{
    for (; table->name; table++)
        if (jj_string_is(name, table->name))
            return table;
    return NULL;
}

const jj_builtin *jj_find_filter(jj_value name)
{
    const jj_builtin *const tables[] = {jj_value_filters, jj_text_filters, jj_list_filters};
    const jj_builtin *filter = NULL;
    for (int i = 0; i < MOE_COUNT(tables) && !filter; i++)
        filter = jj_find_builtin(tables[i], name);
    return filter;
}

void jj_fail_unknown(jj_context *ctx, const char *what, jj_value name)
{
    jj_fail(ctx, "no %s named '%.*s'", what, JJ_QUOTE(name));
}

static void bind(jj_context *ctx, const jj_builtin *builtin, jj_call *call)
{
    const jj_arguments *given = &call->given;
    size_t count = 0;
    size_t keywords_used = 0;
    for (const char *rest = builtin->parameters; *rest; rest += strspn(rest, "? "), count++) {
        const jj_value name = jj_borrow(rest, strcspn(rest, "? "), MOE_FROM_TEMPLATE);
        rest += name.size;
        if (count < given->positional.size) {
            call->arg[count] = given->positional.items[count];
            continue;
        }
        call->arg[count] = jj_dict_get(ctx, given->keywords, name);
        if (call->arg[count].kind != JJ_MISSING)
            keywords_used++;
        else if (*rest != '?')
            jj_fail(ctx, "%s() needs the argument '%.*s'", builtin->name, JJ_QUOTE(name));
    }
    if (given->positional.size > count)
        jj_fail(ctx, "%s() takes at most %zu arguments", builtin->name, count);
    if (given->keywords.size > keywords_used)
        jj_fail(ctx, "%s() got an unknown or repeated keyword argument", builtin->name);
}

jj_value jj_invoke(jj_context *ctx, const jj_builtin *builtin, jj_value self,
                   const jj_arguments *arguments)
{
    jj_descend(ctx);
    jj_call call = {.self = self, .given = *arguments, .variant = builtin->variant};
    if (builtin->parameters[0] != '*')
        bind(ctx, builtin, &call);
    return builtin->run(ctx, &call);
}

jj_value jj_function(jj_context *ctx, const jj_builtin *builtin, jj_value self)
{
    jj_value function = jj_box(ctx, JJ_FUNCTION, 1, self);
    function.builtin = builtin;
    return function;
}

int64_t jj_integer_or(jj_context *ctx, jj_value argument, int64_t fallback)
{
    return jj_given(argument) ? jj_need_integer(ctx, argument) : fallback;
}
