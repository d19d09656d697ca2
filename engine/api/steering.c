#include "engine/api/steering.h"

#include "engine/base/numbers.h"

#define USUAL_THOUGHT 32768 /* tokens, where nothing else would end one */
#define LEAST_SHARED_LIMIT 512
#define MOST_KEPT_FOR_ANSWER 4096

static void compile_answer(moe_exchange *exchange, moe_field schema, bool strict)
{
    if (schema.value && !json_is_boolean(schema.value))
        moe_read_object(schema);
    if (moe_field_failed(schema))
        return;
    moe_error cause;
    moe_grammar_free(exchange->guidance.answer);
    exchange->guidance.answer = moe_grammar_for_value(schema.value, strict, &cause);
    if (!exchange->guidance.answer)
        moe_refuse_because(schema, &cause);
}

void moe_read_format(moe_exchange *exchange, moe_field format, bool strict)
{
    if (!moe_read_object(format) || !json_object_size(format.value))
        return;
    const moe_field type = moe_member(&format, "type"), inner = moe_member(&format, "json_schema");
    const moe_str name = moe_read_text(moe_required(type));
    const moe_field *details = moe_read_object(inner) ? &inner : &format;
    const moe_field schema = moe_member(details, "schema");
    strict = moe_read_bool(moe_member(details, "strict"), strict);

    /* llama.cpp's clients give `json_object` a schema too. */
    if (moe_str_is(name, "json_schema") || moe_str_is(name, "json_object"))
        compile_answer(exchange, moe_str_is(name, "json_schema") ? moe_required(schema) : schema,
                       strict);
    else if (!moe_str_is(name, "text"))
        moe_refuse(type, "must be \"text\", \"json_object\" or \"json_schema\"");
}

/* Clients keep adding levels, so one that is not listed is no error, and sets no bound. */
void moe_read_effort(moe_exchange *exchange, moe_field effort)
{
    static const struct {
        const char *name;
        int tokens;
    } levels[] = {{"minimal", 512}, {"low", 2048}, {"medium", 8192}, {"high", 32768}};

    const moe_str level = moe_read_text(effort);
    if (!level.size)
        return;
    exchange->steering.effort = INT_MAX;
    for (int i = 0; i < MOE_COUNT(levels); i++)
        if (moe_str_is(level, levels[i].name))
            exchange->steering.effort = levels[i].tokens;
}

static void read_budget(moe_exchange *exchange, moe_field budget)
{
    const int tokens = moe_read_token_limit(budget, 0, -1);
    if (tokens < 0)
        return;
    exchange->steering.has_budget = true;
    exchange->steering.budget = tokens;
}

void moe_read_steering(moe_exchange *exchange, const moe_field *body)
{
    const moe_field reasoning = moe_member(body, "reasoning"),
                    thinking = moe_member(body, "thinking");
    moe_read_format(exchange, moe_member(body, "response_format"), false);
    moe_read_effort(exchange, moe_member(body, "reasoning_effort"));
    moe_read_effort(exchange, moe_member(&reasoning, "effort"));
    read_budget(exchange, moe_member(body, "thinking_budget"));
    read_budget(exchange, moe_member(&reasoning, "max_tokens"));
    read_budget(exchange, moe_member(&thinking, "budget_tokens"));
}

static int wanted_thought(const moe_exchange *exchange)
{
    const moe_steering *asked = &exchange->steering;
    const int directive = exchange->service->thinking_budget;
    if (asked->has_budget)
        return asked->budget;
    if (asked->effort || directive)
        return moe_least(asked->effort ? asked->effort : INT_MAX, directive ? directive : INT_MAX);
    return exchange->options.max_tokens == INT_MAX ? USUAL_THOUGHT : INT_MAX;
}

static int thought_tokens(const moe_exchange *exchange)
{
    const int wanted = wanted_thought(exchange), limit = exchange->tasks[0].max_tokens;
    if (limit < LEAST_SHARED_LIMIT || (exchange->steering.has_budget && wanted < limit))
        return wanted;
    return moe_least(wanted, limit - moe_least(limit / 4, MOST_KEPT_FOR_ANSWER));
}

int moe_prepare_steering(moe_exchange *exchange, moe_error *err)
{
    const moe_service *service = exchange->service;
    exchange->guidance.signs = service->signs;
    exchange->guidance.thought_tokens = thought_tokens(exchange);
    return moe_guide_rules_prepare(&exchange->guidance, &exchange->rules.tools,
                                   service->tool_grammar, err);
}
