/* Filters on text. Most take any value, as its str(). */
#include "engine/text/jinja/builtin.h"

static jj_value text_of(jj_context *ctx, const jj_call *call)
{
    return jj_to_string(ctx, call->self);
}

static jj_value mark_safe(jj_context *ctx, const jj_call *call)
{
    jj_value text = text_of(ctx, call);
    text.markup = true;
    return text;
}

static jj_value escape(jj_context *ctx, const jj_call *call)
{
    const bool forced = call->variant;
    jj_value text = text_of(ctx, call);
    text.markup = text.markup && !forced;
    return jj_escape_html(ctx, text);
}

static jj_value recase(jj_context *ctx, const jj_call *call)
{
    return jj_change_case(ctx, text_of(ctx, call), (jj_case)call->variant);
}

static jj_value trim(jj_context *ctx, const jj_call *call)
{
    return jj_strip(ctx, text_of(ctx, call), call->arg[0], JJ_BOTH_ENDS);
}

static jj_value center(jj_context *ctx, const jj_call *call)
{
    return jj_center(ctx, text_of(ctx, call), jj_integer_or(ctx, call->arg[0], 80),
                     jj_literal(" "));
}

static jj_value replace(jj_context *ctx, const jj_call *call)
{
    return jj_replace(ctx, text_of(ctx, call), jj_to_string(ctx, call->arg[0]),
                      jj_to_string(ctx, call->arg[1]), jj_integer_or(ctx, call->arg[2], -1));
}

static jj_value format(jj_context *ctx, const jj_call *call)
{
    const jj_arguments *given = &call->given;
    if (given->positional.size && given->keywords.size)
        jj_fail(ctx, "format() takes positional or keyword arguments, not both");
    return jj_format_percent(ctx, text_of(ctx, call),
                             given->keywords.size ? given->keywords : given->positional);
}

static jj_value indent(jj_context *ctx, const jj_call *call)
{
    const jj_value margin = jj_indentation(ctx, jj_or(call->arg[0], jj_int(4)));
    jj_value text = jj_need_string(ctx, call->self);
    jj_append(ctx, &text, jj_literal("\n"));
    const jj_value lines = jj_split_lines(ctx, text, false);

    jj_value out = jj_empty();
    for (size_t i = 0; i < lines.size; i++) {
        if (i)
            jj_append(ctx, &out, jj_literal("\n"));
        if (i ? lines.items[i].size || jj_truth(call->arg[2]) : jj_truth(call->arg[1]))
            jj_append(ctx, &out, margin);
        jj_append(ctx, &out, lines.items[i]);
    }
    out.markup = call->self.markup;
    return out;
}

static jj_value truncate_text(jj_context *ctx, const jj_call *call)
{
    const int64_t limit = jj_integer_or(ctx, call->arg[0], 255);
    const jj_value ellipsis = jj_need_string(ctx, jj_or(call->arg[2], jj_literal("...")));
    const int64_t ellipsis_length = (int64_t)jj_count_chars(ctx, ellipsis);
    const int64_t leeway = jj_integer_or(ctx, call->arg[3], 5);
    if (limit < ellipsis_length || leeway < 0)
        jj_fail(ctx, "truncate(): the length or the leeway is too small");
    if ((int64_t)jj_length(ctx, call->self) - limit <= leeway)
        return call->self;

    jj_value kept = jj_need_string(ctx, call->self);
    kept = jj_substring(kept, 0, jj_char_offset(ctx, kept, limit - ellipsis_length));
    if (!jj_truth(call->arg[1]))
        kept = jj_split(ctx, kept, jj_literal(" "), 1, JJ_RIGHT_END).items[0];
    return jj_operate(ctx, JJ_ADD, kept, ellipsis);
}

static jj_value count_words(jj_context *ctx, const jj_call *call)
{
    const jj_value text = text_of(ctx, call);
    jj_spend(ctx, text.size);
    int64_t words = 0;
    bool inside = false;
    for (size_t at = 0; at < text.size;) {
        const int32_t code = jj_next_char(text, &at);
        const bool in_word = code == '_' || jj_char_is(code, JJ_ALNUM);
        words += in_word && !inside;
        inside = in_word;
    }
    return jj_int(words);
}

const jj_builtin jj_text_filters[] = {
    {"capitalize", recase, "", JJ_CAPITALIZE},
    {"center", center, "width?", 0},
    {"e", escape, "", false},
    {"escape", escape, "", false},
    {"forceescape", escape, "", true},
    {"format", format, "*", 0},
    {"indent", indent, "width? first? blank?", 0},
    {"lower", recase, "", JJ_LOWER},
    {"replace", replace, "old new count?", 0},
    {"safe", mark_safe, "", 0},
    {"string", text_of, "", 0},
    {"title", recase, "", JJ_TITLE_WORDS},
    {"trim", trim, "chars?", 0},
    {"truncate", truncate_text, "length? killwords? end? leeway?", 0},
    {"upper", recase, "", JJ_UPPER},
    {"wordcount", count_words, "", 0},
    {0},
};
