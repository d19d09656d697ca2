/* The directives that shape a reply: template, sampling, reasoning and speculation. */
#include <stdlib.h>

#include "engine/base/json.h"
#include "engine/base/numbers.h"
#include "engine/run/task.h"
#include "tools/moectl/translate_block.h"

static int write_sampling(block *b)
{
    static const struct {
        const char *key;
        flag_topic topic;
        bool negative_is_zero;
    } keys[] = {
        {"temperature", TEMPERATURE, true},
        {"top_k", TOP_K, true},
        {"top_p", TOP_P, false},
        {"min_p", MIN_P, true},
        {"presence_penalty", PRESENCE, false},
        {"frequency_penalty", FREQUENCY, false},
        {"repetition_penalty", REPETITION, false},
    };
    items args = {0};
    for (int i = 0; i < MOE_COUNT(keys); i++) {
        const option *given = last(b->t, keys[i].topic);
        if (!given)
            continue;
        const double value = strtod(given->value, NULL);
        const bool zero = keys[i].negative_is_zero && value < 0;
        args.of[args.count++] = format(b->t, "%s=%s", keys[i].key, zero ? "0" : given->value);
        if (keys[i].topic == REPETITION && value != 1)
            add_note(b->t, DIFFERENT, given->name,
                     "it counts the whole prompt and reply, not only the latest tokens");
    }
    return set(b, NULL, "sampling", &args);
}

/* Each shell has its own way to lose, double or escape JSON's quotes, so they are put in anew. */
static json_t *parse_requoted(translation *t, const char *text)
{
    moe_buf json = {0};
    while (*(text += strspn(text, " \"\\"))) {
        const int size = (int)strcspn(text, "{}[]:,\"\\ ");
        const char *token = format(t, "%.*s", size ? size : 1, text);
        const bool bare =
            !size || listed(token, "true false null") || !token[strspn(token, "-.0123456789")];
        moe_buf_printf(&json, bare ? "%s " : "\"%s\" ", token);
        text += strlen(token);
    }
    json_t *value =
        json.size && !json.failed ? moe_json_parse(json.data, json.size, &t->err) : NULL;
    moe_buf_free(&json);
    return value;
}

static int read_variables(translation *t, const option *given, const char **mode, bool *preserves)
{
    json_t *variables = moe_json_parse(given->value, strlen(given->value), &t->err);
    if (!variables)
        variables = parse_requoted(t, given->value);
    if (!json_is_object(variables)) {
        json_decref(variables);
        return moe_fail(&t->err, MOE_E_INVALID, "%s: \"%.64s\" is not a JSON object", given->name,
                        given->value);
    }
    const char *key;
    json_t *value;
    json_object_foreach (variables, key, value) {
        if (is(key, "enable_thinking") && json_is_boolean(value))
            *mode = json_is_true(value) ? "on" : "off";
        else if (is(key, "preserve_thinking") && json_is_boolean(value))
            *preserves = json_is_true(value);
        else
            add_note(t, UNSUPPORTED, format(t, "%s %s", given->name, key),
                     "a request sets this itself, in chat_template_kwargs");
    }
    json_decref(variables);
    return 0;
}

static int write_reasoning(block *b)
{
    translation *t = b->t;
    const option *given = last(t, REASONING), *limit = last(t, THINKING_BUDGET);
    const char *mode = "auto";
    bool preserves = false;
    int budget = -1;
    for (const option *o = t->options; o < t->options + t->option_count; o++)
        if (o->topic == TEMPLATE_VARIABLES && read_variables(t, o, &mode, &preserves) < 0)
            return -1;
    if (read_number(t, THINKING_BUDGET, &budget) < 0)
        return -1;
    if (given && !is(given->value, "auto"))
        mode = means_on(given->value) ? "on" : means_off(given->value) ? "off" : given->value;
    if (limit && budget < 0)
        add_note(t, UNNEEDED, limit->name, "there is no budget unless one is set");

    items args = {.of = {budget == 0 ? "off" : mode}, .count = 1};
    if (budget > 0)
        args.of[args.count++] = format(t, "budget=%d", budget);
    if (preserves)
        args.of[args.count++] = "preserve";
    return given || args.count > 1 || !is(args.of[0], "auto") ? set(b, NULL, "reasoning", &args)
                                                              : 0;
}

typedef struct drafts {
    bool mtp, ngram, none;
    int depth;
} drafts;

/* llama.cpp takes TYPE,TYPE and ik_llama.cpp TYPE:KEY=VALUE,KEY=VALUE. */
static int read_draft_types(translation *t, const option *given, drafts *d)
{
    items types = {0};
    if (split(t, format(t, "%.*s", (int)strcspn(given->value, ":"), given->value), ",", &types) < 0)
        return -1;
    for (int i = 0; i < types.count; i++) {
        if (listed(types.of[i], "mtp draft-mtp"))
            d->mtp = true;
        else if (moe_starts_with(types.of[i], "ngram") || is(types.of[i], "suffix"))
            d->ngram = true;
        else if (is(types.of[i], "none"))
            d->none = true;
        else
            add_note(t, UNSUPPORTED, format(t, "%s %s", given->name, types.of[i]),
                     "drafts come from the MTP block or from the context");
    }
    const char *most = strstr(given->value, "n_max=");
    const long depth = most ? strtol(most + strlen("n_max="), NULL, 10) : 0;
    if (depth > d->depth)
        d->depth = (int)moe_least_size((size_t)depth, MOE_MAX_DEPTH + 1);
    return 0;
}

static int write_speculation(block *b)
{
    translation *t = b->t;
    const option *file = last(t, DRAFT_MODEL), *depth = last(t, DRAFT_DEPTH);
    drafts d = {0};
    for (const option *o = t->options; o < t->options + t->option_count; o++)
        if (o->topic == SPECULATION && read_draft_types(t, o, &d) < 0)
            return -1;
    if (read_number(t, DRAFT_DEPTH, &d.depth) < 0)
        return -1;
    if (file && !d.mtp)
        add_note(t, UNSUPPORTED, file->name, "a second model cannot draft, only an MTP block");
    if (!d.mtp && !d.ngram) {
        if (depth)
            add_note(t, UNNEEDED, depth->name, "the number of drafts follows what pays");
        return d.none ? set(b, NULL, "speculate", ONE(t, "off")) : 0;
    }

    items args = {.of = {!d.mtp ? "ngram" : d.ngram ? "auto" : "mtp"}, .count = 1};
    if (d.depth > MOE_MAX_DEPTH) {
        d.depth = MOE_MAX_DEPTH;
        add_note(t, DIFFERENT, "speculate", format(t, "a reply has at most %d drafts", d.depth));
    }
    if (d.depth > 0)
        args.of[args.count++] = format(t, "depth=%d", d.depth);
    if (file && d.mtp)
        args.of[args.count++] = format(t, "file=%s", path_of(t, file));
    return set(b, NULL, "speculate", &args);
}

int write_replies(block *b)
{
    const option *file = last(b->t, TEMPLATE);
    if (file && set(b, file, "template", ONE(b->t, "%s", path_of(b->t, file))) < 0)
        return -1;
    return write_sampling(b) < 0 || write_reasoning(b) < 0 ? -1 : write_speculation(b);
}
