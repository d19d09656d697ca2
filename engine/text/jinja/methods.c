/*
 * Methods of lists and dicts. The sandbox hides those that would change their receiver: they are
 * listed without a function, and are undefined even where a dict has a key of that name.
 */
#include "engine/text/jinja/builtin.h"

static jj_value copy(jj_context *ctx, const jj_call *call)
{
    (void)ctx;
    return call->self;
}

static jj_value count(jj_context *ctx, const jj_call *call)
{
    int64_t found = 0;
    for (size_t i = 0; i < call->self.size; i++)
        found += jj_equal(ctx, call->self.items[i], call->arg[0]);
    return jj_int(found);
}

static jj_value index_of(jj_context *ctx, const jj_call *call)
{
    const jj_value window = jj_slice(ctx, call->self, call->arg[1], call->arg[2], jj_int(1));
    for (size_t i = 0; i < window.size; i++)
        if (jj_equal(ctx, window.items[i], call->arg[0]))
            return jj_int(window.items + i - call->self.items);
    jj_fail(ctx, "index(): the value is not in the list");
}

static jj_value get(jj_context *ctx, const jj_call *call)
{
    return jj_or(jj_dict_get(ctx, call->self, call->arg[0]), jj_or(call->arg[1], jj_make(JJ_NONE)));
}

static jj_value view(jj_context *ctx, const jj_call *call)
{
    return jj_dict_view(ctx, call->self, (jj_kind)call->variant);
}

const jj_builtin jj_list_methods[] = {
    {"copy", copy, "", 0},
    {"count", count, "value", 0},
    {"index", index_of, "value start? stop?", 0},
    {0},
};

const jj_builtin jj_dict_methods[] = {
    {"copy", copy, "", 0},
    {"get", get, "key default?", 0},
    {"items", view, "", JJ_ITEMS},
    {"keys", view, "", JJ_KEYS},
    {"values", view, "", JJ_VALUES},
    {.name = "clear"},
    {.name = "pop"},
    {.name = "popitem"},
    {.name = "setdefault"},
    {.name = "update"},
    {0},
};
