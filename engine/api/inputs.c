#include "engine/api/inputs.h"

#include <stdio.h>
#include <stdlib.h>

#include "engine/base/numbers.h"
#include "engine/base/utf8.h"
#include "engine/chat/calls/form.h"
#include "engine/chat/starts.h"

/* The most tokens that one text is counted to, unless the context is larger. */
#define MAX_COUNTED_TOKENS (1 << 20)

/* The exact excess tells an agent how much to drop, but a longer prompt is not worth counting. */
#define MAX_COUNTED_BYTES (2 << 20)

size_t moe_counting_limit(const moe_service *service)
{
    return (size_t)moe_most(service->context, MAX_COUNTED_TOKENS);
}

size_t moe_prompt_limit(const moe_service *service, size_t bytes)
{
    return bytes > MAX_COUNTED_BYTES ? (size_t)service->context : moe_counting_limit(service);
}

bool moe_make_inputs(moe_exchange *exchange, size_t count, moe_field blame)
{
    if (moe_field_failed(blame))
        return false;
    exchange->inputs = moe_field_allocate(blame, count, sizeof(*exchange->inputs));
    exchange->input_count = exchange->inputs ? (int)count : 0;
    return exchange->inputs;
}

bool moe_render(const moe_service *service, moe_conversation *conversation, moe_prompt *prompt,
                moe_field blame)
{
    if (!service->template)
        moe_refuse(blame, "this model has no chat template; use /completions, or give it one "
                          "with the `template` directive");
    if (moe_field_failed(blame))
        return false;

    if (conversation->thinking == MOE_THINKING_UNSAID && service->reasoning != MOE_REASONING_AUTO)
        conversation->thinking =
            service->reasoning == MOE_REASONING_ON ? MOE_THINKING_ON : MOE_THINKING_OFF;
    conversation->preserve_reasoning = service->preserve_reasoning;

    const moe_chat_format format = moe_service_format(service);
    moe_error cause;
    if (moe_prompt_render(&format, conversation, prompt, &cause)) {
        moe_refuse_because(blame, &cause);
        return false;
    }
    moe_album_unmark(blame.album, prompt,
                     json_is_true(json_object_get(conversation->variables, "add_vision_id")),
                     blame);
    if (moe_field_failed(blame))
        moe_prompt_free(prompt);
    return !moe_field_failed(blame);
}

static void tokenize(const moe_service *service, moe_str text, const moe_stretch *stretches,
                     size_t stretch_count, bool add_bos, size_t limit, moe_tokens *tokens,
                     moe_field blame)
{
    moe_error cause;
    if (moe_field_failed(blame))
        return;
    if ((text.size &&
         moe_tokenize(service->tokenizer, text, stretches, stretch_count, limit, tokens, &cause)) ||
        (add_bos && moe_prompt_add_bos(service->vocab, tokens, &cause)))
        moe_refuse_because(blame, &cause);
}

void moe_tokenize_plain(const moe_service *service, moe_str text, unsigned match, bool add_bos,
                        size_t limit, moe_tokens *tokens, moe_field blame)
{
    tokenize(service, text, &(moe_stretch){text.size, match}, 1, add_bos, limit, tokens, blame);
}

void moe_input_conversation(moe_exchange *exchange, moe_conversation *conversation, moe_field blame)
{
    const moe_service *service = exchange->service;
    moe_prompt prompt;
    if (!moe_make_inputs(exchange, 1, blame) || !moe_render(service, conversation, &prompt, blame))
        return;
    const moe_rendered *rendered = &prompt.rendered;
    moe_input *input = &exchange->inputs[0];
    moe_tokens *tokens = &input->tokens;
    tokens->stretch_ends = moe_field_allocate(blame, rendered->span_count + 1, sizeof(size_t));
    tokenize(service, moe_buf_str(&rendered->text), prompt.stretches, rendered->span_count, true,
             moe_prompt_limit(service, rendered->text.size), tokens, blame);
    moe_check_prompt_size(service, tokens->count + moe_album_tokens(blame.album), blame);
    if (!moe_field_failed(blame) &&
        !(input->marks = moe_find_starts(&prompt, service->vocab, tokens, &input->mark_count)))
        moe_fail_memory(blame.err);
    free(tokens->stretch_ends);
    tokens->stretch_ends = NULL;
    if (service->gallery)
        moe_album_expand(blame.album, moe_token_find_added(service->tokenizer, MOE_IMAGE_PAD),
                         tokens, input->marks, input->mark_count, blame);
    exchange->rules.thought = prompt.thought;
    if (!moe_field_failed(blame))
        moe_toolset_prepare(&exchange->rules.tools,
                            moe_find_call_form(rendered, service->template_source), blame.err);
    moe_prompt_free(&prompt);
}

size_t moe_count_conversation(const moe_service *service, moe_conversation *conversation,
                              moe_field blame)
{
    moe_prompt prompt;
    if (!moe_render(service, conversation, &prompt, blame))
        return 0;
    moe_tokens tokens = {0};
    const size_t limit = moe_counting_limit(service);
    tokenize(service, moe_buf_str(&prompt.rendered.text), prompt.stretches,
             prompt.rendered.span_count, true, limit, &tokens, blame);
    if (tokens.count > limit)
        moe_refuse(blame, "may make at most %zu tokens", limit);
    moe_prompt_free(&prompt);
    free(tokens.ids);
    return tokens.count + moe_album_tokens(blame.album);
}

void moe_read_token_ids(const moe_service *service, moe_field array, moe_tokens *tokens)
{
    const size_t count = moe_read_array(array, moe_counting_limit(service));
    int32_t *ids = moe_field_allocate(array, count, sizeof(*ids));
    if (!ids)
        return;
    for (size_t i = 0; i < count && !moe_field_failed(array); i++) {
        const moe_field id = moe_required(moe_element(&array, i));
        ids[i] = (int32_t)moe_read_integer(id, 0, service->vocab->count - 1, 0);
    }
    *tokens = (moe_tokens){.ids = ids, .count = count, .capacity = count};
}

void moe_detokenize(const moe_service *service, const moe_tokens *tokens, moe_buf *out)
{
    moe_buf bytes = {0};
    for (size_t i = 0; i < tokens->count; i++) {
        const moe_str piece = moe_token_bytes(service->tokenizer, tokens->ids[i]);
        moe_buf_add(&bytes, piece.data, piece.size);
    }
    if (bytes.size)
        moe_utf8_repair(out, bytes.data, bytes.size);
    out->failed |= bytes.failed;
    moe_buf_free(&bytes);
}

/*
 * Agents compact their history when they see these words, and adopt the number after `>` as the
 * window. No other error may use them, nor their kin that docs/api.md lists.
 */
void moe_check_prompt_size(const moe_service *service, size_t count, moe_field blame)
{
    const size_t context = (size_t)service->context;
    if (!count)
        moe_refuse(blame, "must not be empty");
    if (count < context || moe_field_failed(blame))
        return;

    moe_refuse(blame, "overflows"); /* for the field's path */
    moe_error *err = blame.err;
    err->kind = MOE_E_CONTEXT;
    snprintf(err->message, sizeof(err->message), "prompt is too long: %zu tokens > %zu maximum",
             count, count > context ? context : context - 1);
}
