#include "engine/chat/prompt.h"

#include <stdlib.h>
#include <string.h>

#include "engine/base/numbers.h"
#include "engine/base/utf8.h"

/* The variables that only the server sets. */
static const char *const reserved[] = {
    "messages", "tools", "add_generation_prompt", "bos_token", "eos_token", "pad_token",
};

enum {
    RESERVED_COUNT = MOE_COUNT(reserved),
    SWITCH_COUNT = 2, /* enable_thinking and preserve_thinking */
};

typedef struct variables {
    moe_variable items[MOE_MAX_VARIABLES + RESERVED_COUNT + SWITCH_COUNT];
    int count;
} variables;

bool moe_prompt_reserves(const char *variable)
{
    for (int i = 0; i < RESERVED_COUNT; i++) {
        if (!strcmp(variable, reserved[i]))
            return true;
    }
    return false;
}

static void define(variables *list, const char *name, const json_t *value, int origin)
{
    if (value)
        list->items[list->count++] = (moe_variable){name, value, origin};
}

/* A later definition wins, so a client overrides the defaults but not the server's values. */
static void define_choices(variables *list, const moe_conversation *conversation)
{
    if (conversation->preserve_reasoning)
        define(list, "preserve_thinking", json_true(), MOE_FROM_TEMPLATE);

    const char *name;
    json_t *value;
    json_object_foreach ((json_t *)conversation->variables, name, value) {
        if (!json_is_null(value))
            define(list, name, value, MOE_FROM_REQUEST);
    }
    if (conversation->thinking != MOE_THINKING_UNSAID)
        define(list, "enable_thinking", json_boolean(conversation->thinking == MOE_THINKING_ON),
               MOE_FROM_TEMPLATE);
}

static int render_turns(const moe_chat_format *format, const moe_conversation *conversation,
                        const moe_turns *turns, moe_rendered *out, moe_error *err)
{
    variables list = {0};
    define_choices(&list, conversation);
    define(&list, "messages", turns->messages, MOE_FROM_MESSAGES);
    define(&list, "tools", turns->tools ? turns->tools : json_null(), MOE_FROM_REQUEST);
    define(&list, "add_generation_prompt", json_boolean(!conversation->no_generation_prompt),
           MOE_FROM_TEMPLATE);

    const moe_vocab *vocab = format->vocab;
    struct {
        const char *name;
        int32_t id;
        json_t *text;
    } tokens[] = {{"bos_token", vocab->bos, NULL},
                  {"eos_token", vocab->eos, NULL},
                  {"pad_token", vocab->pad, NULL}};
    bool ok = true;
    for (int i = 0; i < MOE_COUNT(tokens); i++) {
        if (tokens[i].id < 0)
            continue;
        const moe_str bytes = moe_token_bytes(format->tokenizer, tokens[i].id);
        if (!bytes.size || !moe_utf8_valid(bytes.data, bytes.size))
            continue;
        tokens[i].text = moe_json_text(bytes);
        ok = ok && tokens[i].text;
        define(&list, tokens[i].name, tokens[i].text, MOE_FROM_TEMPLATE);
    }

    const int status = ok ? moe_template_render(format->template, list.items, list.count, out, err)
                          : moe_fail_memory(err);
    for (int i = 0; i < MOE_COUNT(tokens); i++)
        json_decref(tokens[i].text);
    return status;
}

static unsigned tokens_allowed(const moe_turns *turns, int origin)
{
    if (origin == MOE_FROM_TEMPLATE)
        return MOE_MATCH_ALL;
    return origin >= 0 && turns->kinds[origin] == MOE_TURN_ASSISTANT ? MOE_MATCH_TAGS : 0;
}

static int mark_stretches(moe_prompt *prompt, const moe_turns *turns, moe_error *err)
{
    const moe_rendered *rendered = &prompt->rendered;
    prompt->stretches = calloc(rendered->span_count + 1, sizeof(*prompt->stretches));
    if (!prompt->stretches)
        return moe_fail_memory(err);
    for (size_t i = 0; i < rendered->span_count; i++) {
        const moe_span span = rendered->spans[i];
        prompt->stretches[i] = (moe_stretch){span.end, tokens_allowed(turns, span.origin)};
    }
    return 0;
}

/* Only the template can open the thought: a user's text that ends in the tag does not. */
static bool ends_in_open_thought(const moe_rendered *rendered)
{
    const size_t spans = rendered->span_count;
    if (!spans || rendered->spans[spans - 1].origin != MOE_FROM_TEMPLATE)
        return false;
    const char *text = rendered->text.data;
    const size_t start = spans > 1 ? rendered->spans[spans - 2].end : 0;
    size_t end = rendered->text.size;
    while (end > start && (text[end - 1] == '\n' || text[end - 1] == '\r' || text[end - 1] == ' '))
        end--;
    return moe_str_ends((moe_str){text + start, end - start}, MOE_THINK_OPEN);
}

static moe_thought find_thought(const moe_chat_format *format, const moe_rendered *rendered)
{
    if (ends_in_open_thought(rendered))
        return MOE_THOUGHT_OPEN;
    const bool knows_tag = moe_token_find_added(format->tokenizer, MOE_THINK_CLOSE) >= 0 ||
                           moe_str_holds(format->template_source, MOE_THINK_CLOSE);
    return knows_tag ? MOE_THOUGHT_MAY_OPEN : MOE_THOUGHT_NEVER;
}

/* Writes the start of the reply after the generation prompt, as the model would have. */
static int begin_reply(moe_prompt *prompt, moe_turns *turns, const moe_message *start,
                       moe_error *err)
{
    moe_rendered *rendered = &prompt->rendered;
    moe_buf *text = &rendered->text;
    const size_t size = text->size;
    const bool opens = prompt->thought == MOE_THOUGHT_MAY_OPEN && start->reasoning.size;
    if (opens || prompt->thought == MOE_THOUGHT_OPEN) {
        moe_buf_puts(text, opens ? MOE_THINK_OPEN "\n" : "");
        moe_buf_add(text, start->reasoning.data, start->reasoning.size);
        moe_buf_puts(text, "\n" MOE_THINK_CLOSE "\n\n");
    }
    moe_buf_add(text, start->content.data, start->content.size);
    prompt->thought = MOE_THOUGHT_NEVER;

    moe_span *spans = realloc(rendered->spans, (rendered->span_count + 1) * sizeof(*spans));
    if (spans)
        rendered->spans = spans;
    if (!spans || text->failed)
        return moe_fail_memory(err);
    const size_t origin = json_array_size(turns->messages);
    turns->kinds[origin] = MOE_TURN_ASSISTANT;
    if (text->size > size)
        spans[rendered->span_count++] = (moe_span){text->size, (int)origin};
    return 0;
}

static int render(const moe_chat_format *format, const moe_conversation *conversation,
                  moe_turns *turns, moe_prompt *prompt, moe_error *err)
{
    moe_conversation history = *conversation;
    const moe_message *start =
        history.continues ? &history.messages[--history.message_count] : NULL;
    if (start && !start->content.size && !start->reasoning.size)
        start = NULL;
    if (start)
        history.thinking = start->reasoning.size ? MOE_THINKING_ON : MOE_THINKING_OFF;

    if (moe_turns_build(&history, &format->habits, turns, err) ||
        render_turns(format, &history, turns, &prompt->rendered, err) ||
        moe_turns_unmask(turns, &format->habits, &prompt->rendered, err))
        return -1;
    prompt->thought = find_thought(format, &prompt->rendered);
    if (start && begin_reply(prompt, turns, start, err))
        return -1;
    prompt->turn_count = json_array_size(turns->messages);
    prompt->sources = turns->sources;
    turns->sources = NULL;
    return mark_stretches(prompt, turns, err);
}

int moe_prompt_render(const moe_chat_format *format, const moe_conversation *conversation,
                      moe_prompt *prompt, moe_error *err)
{
    *prompt = (moe_prompt){0};
    if (json_object_size(conversation->variables) > MOE_MAX_VARIABLES)
        return moe_fail(err, MOE_E_INVALID, "more than %d template variables", MOE_MAX_VARIABLES);
    if (moe_conversation_failed(conversation))
        return moe_fail_memory(err);

    moe_turns turns = {0};
    const int status = render(format, conversation, &turns, prompt, err);
    moe_turns_free(&turns);
    if (status)
        moe_prompt_free(prompt);
    return status;
}

void moe_prompt_free(moe_prompt *prompt)
{
    moe_rendered_free(&prompt->rendered);
    free(prompt->stretches);
    free(prompt->sources);
    *prompt = (moe_prompt){0};
}

int moe_prompt_add_bos(const moe_vocab *vocab, moe_tokens *tokens, moe_error *err)
{
    if (!vocab->add_bos || vocab->bos < 0 || (tokens->count && tokens->ids[0] == vocab->bos))
        return 0;
    int32_t *ids = realloc(tokens->ids, (tokens->count + 1) * sizeof(*ids));
    if (!ids)
        return moe_fail_memory(err);
    memmove(ids + 1, ids, tokens->count * sizeof(*ids));
    ids[0] = vocab->bos;
    tokens->ids = ids;
    tokens->capacity = ++tokens->count;
    return 0;
}
