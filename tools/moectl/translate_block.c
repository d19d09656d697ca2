#include "tools/moectl/translate_block.h"

#define INDENT "        "

static int write_line(translation *t, moe_buf *out, const char *before, const char *name,
                      const items *args, const char *after)
{
    moe_buf_printf(out, INDENT "%s%s", before, name);
    for (int i = 0; i < args->count; i++) {
        const char *word = quoted(t, args->of[i]);
        if (!word)
            return moe_fail_within(&t->err, "%s", name);
        moe_buf_printf(out, " %s", word);
    }
    moe_buf_printf(out, ";%s\n", after);
    return 0;
}

int write_directive(translation *t, moe_buf *out, const char *name, const items *args)
{
    return args->count ? write_line(t, out, "", name, args, "") : 0;
}

static int check(block *b, const option *cause, const char *name, const items *args)
{
    if (!args->count || moe_settings_set(b->settings, name, args->of, args->count, &b->t->err) == 0)
        return 0;
    return cause ? moe_fail_within(&b->t->err, "%s", cause->name) : -1;
}

int set(block *b, const option *cause, const char *name, const items *args)
{
    return check(b, cause, name, args) < 0 ? -1 : write_directive(b->t, &b->lines, name, args);
}

int place(block *b, const option *cause, const char *name, const items *args)
{
    if (check(b, cause, name, args) < 0)
        return -1;
    const char *before = b->t->keeps_placement ? "" : "# ";
    return args->count ? write_line(b->t, &b->placement, before, name, args, "") : 0;
}

int set_with_cpu(block *b, const option *cause, const char *name, items *args)
{
    const bool stands_alone = b->t->keeps_placement || is(args->of[0], "auto");
    if (!stands_alone && write_directive(b->t, &b->lines, name, args) < 0)
        return -1;
    if (add_item(b->t, args, "cpu") < 0)
        return -1;
    if (stands_alone)
        return place(b, cause, name, args);
    if (check(b, cause, name, args) < 0)
        return -1;
    return write_line(b->t, &b->placement, "# ", name, args, "  # in place of the one above");
}
