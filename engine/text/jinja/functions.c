/* The global functions: Jinja's, and the two that Hugging Face adds. */
#include <time.h>

#include "engine/base/utf8.h"
#include "engine/text/jinja/builtin.h"

enum {
    MAX_TIME_FORMAT = 256
};

static jj_value new_range(jj_context *ctx, int64_t start, int64_t stop, int64_t step)
{
    if (step == 0)
        jj_fail(ctx, "range() step cannot be zero");
    const bool upwards = step > 0;
    const uint64_t distance = upwards ? (uint64_t)stop - start : (uint64_t)start - stop;
    const uint64_t stride = upwards ? (uint64_t)step : -(uint64_t)step;
    const uint64_t count =
        (upwards ? start < stop : start > stop) ? (distance - 1) / stride + 1 : 0;
    if (count > JJ_MAX_RANGE)
        jj_fail(ctx, "range() is longer than the limit of %d", JJ_MAX_RANGE);

    jj_value range = jj_list(ctx, JJ_RANGE, 3 + count);
    jj_push(ctx, &range, jj_int(start));
    jj_push(ctx, &range, jj_int(stop));
    jj_push(ctx, &range, jj_int(step));
    for (uint64_t i = 0; i < count; i++)
        jj_push(ctx, &range, jj_int((int64_t)((uint64_t)start + i * (uint64_t)step)));
    return jj_sublist(range, 3, range.size);
}

static jj_value make_range(jj_context *ctx, const jj_call *call)
{
    const bool counts_from_zero = call->arg[1].kind == JJ_MISSING;
    const jj_value range = new_range(ctx, counts_from_zero ? 0 : jj_need_integer(ctx, call->arg[0]),
                                     jj_need_integer(ctx, call->arg[!counts_from_zero]),
                                     jj_need_integer(ctx, jj_or(call->arg[2], jj_int(1))));
    for (size_t i = 0; i < range.size && !counts_from_zero; i++)
        range.items[i] = jj_derived(range.items[i], call->arg[0]);
    return range;
}

static void add_pairs(jj_context *ctx, jj_value *dict, jj_value source)
{
    if (source.kind == JJ_DICT) {
        for (size_t i = 0; i < source.size; i++)
            jj_dict_set(ctx, dict, source.items[2 * i], source.items[2 * i + 1]);
        return;
    }
    jj_need_defined(ctx, source);
    const jj_value pairs = jj_iterate(ctx, source);
    for (size_t i = 0; i < pairs.size; i++) {
        const jj_value pair = jj_iterate(ctx, pairs.items[i]);
        if (pair.size != 2)
            jj_fail(ctx, "dict() needs a mapping or a sequence of pairs");
        jj_dict_set(ctx, dict, pair.items[0], pair.items[1]);
    }
}

static jj_value make_dict(jj_context *ctx, const jj_call *call)
{
    jj_value dict = jj_make(JJ_DICT);
    if (call->given.positional.size > 1)
        jj_fail(ctx, "dict() and namespace() take at most one positional argument");
    if (call->given.positional.size)
        add_pairs(ctx, &dict, call->given.positional.items[0]);
    add_pairs(ctx, &dict, call->given.keywords);
    return dict;
}

void jj_namespace_set(jj_context *ctx, jj_value namespace, jj_value name, jj_value value)
{
    if (namespace.kind != JJ_NAMESPACE)
        jj_fail(ctx, "cannot assign attribute on non-namespace object");
    jj_dict_set(ctx, jj_cells(namespace.object), name, value);
}

static jj_value make_namespace(jj_context *ctx, const jj_call *call)
{
    return jj_box(ctx, JJ_NAMESPACE, 1, make_dict(ctx, call));
}

static jj_value make_cycler(jj_context *ctx, const jj_call *call)
{
    if (!call->given.positional.size)
        jj_fail(ctx, "cycler() needs at least one item");
    const jj_value cycler = jj_box(ctx, JJ_CYCLER, 2, call->given.positional);
    jj_cells(cycler.object)[1] = jj_int(0);
    return cycler;
}

static jj_value cycler_next(jj_context *ctx, const jj_call *call)
{
    (void)ctx;
    jj_value *cells = jj_cells(call->self.object);
    const size_t position = (size_t)cells[1].integer;
    const bool resets = call->variant;
    cells[1].integer = resets ? 0 : (int64_t)((position + 1) % cells[0].size);
    return resets ? jj_make(JJ_NONE) : cells[0].items[position];
}

/* The receiver's cells are what to return now, and the separator. */
static jj_value joiner_next(jj_context *ctx, const jj_call *call)
{
    (void)ctx;
    jj_value *cells = jj_cells(call->self.object);
    const jj_value now = cells[0];
    cells[0] = cells[1];
    return now;
}

static jj_value make_joiner(jj_context *ctx, const jj_call *call)
{
    static const jj_builtin next = {"joiner", joiner_next, "", 0};
    return jj_function(ctx, &next, jj_pair(ctx, jj_empty(), jj_or(call->arg[0], jj_literal(", "))));
}

static jj_value raise_exception(jj_context *ctx, const jj_call *call)
{
    const jj_value message = jj_to_string(ctx, call->arg[0]);
    jj_fail(ctx, "%.*s", JJ_QUOTE(message));
}

/* Python fills in microseconds itself, and its now() has no time zone to print. */
static const char *c_time_format(jj_context *ctx, jj_value format, long nanoseconds)
{
    moe_buf *out = &ctx->scratch;
    moe_buf_truncate(out, 0);
    moe_buf_putc(out, ' '); /* so that only a failure gives an empty result */
    for (size_t i = 0; i < format.size; i++) {
        const bool directive = format.text[i] == '%' && i + 1 < format.size;
        const char *letter = &format.text[i + directive];
        if (directive && *letter == 'f')
            moe_buf_printf(out, "%06ld", nanoseconds / 1000);
        else if (!directive || (*letter != 'z' && *letter != 'Z'))
            moe_buf_add(out, &format.text[i], 1 + (size_t)directive);
        i += directive;
    }
    if (out->failed)
        jj_fail_memory(ctx);
    return out->data;
}

static jj_value strftime_now(jj_context *ctx, const jj_call *call)
{
    const jj_value format = jj_need_string(ctx, call->arg[0]);
    struct timespec now;
    struct tm local;
    char text[8 * MAX_TIME_FORMAT];
    size_t size = 0;
    jj_spend(ctx, MAX_TIME_FORMAT);
    if (format.size <= MAX_TIME_FORMAT && !clock_gettime(CLOCK_REALTIME, &now) &&
        localtime_r(&now.tv_sec, &local))
        size = strftime(text, sizeof(text), c_time_format(ctx, format, now.tv_nsec), &local);
    if (!size || !moe_utf8_valid(text, size))
        jj_fail(ctx, "strftime_now() needs a valid format of at most %d bytes", MAX_TIME_FORMAT);
    return jj_copy(ctx, text + 1, size - 1, jj_foreign_origin(format));
}

const jj_builtin jj_cycler_methods[] = {
    {"next", cycler_next, "", false},
    {"reset", cycler_next, "", true},
    {0},
};

const jj_builtin jj_functions[] = {
    {"cycler", make_cycler, "*", 0},
    {"dict", make_dict, "*", 0},
    {"joiner", make_joiner, "sep?", 0},
    {"namespace", make_namespace, "*", 0},
    {"raise_exception", raise_exception, "message", 0},
    {"range", make_range, "start stop? step?", 0},
    {"strftime_now", strftime_now, "format", 0},
    {0},
};
