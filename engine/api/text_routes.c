/* llama-server's tokenize, detokenize and apply-template, which generate nothing. */
#include <stdlib.h>

#include "engine/api/chat_tools.h"
#include "engine/api/inputs.h"
#include "engine/api/messages.h"
#include "engine/api/write.h"
#include "engine/base/utf8.h"

static void put_piece(moe_buf *out, const moe_tokenizer *tokenizer, int32_t id)
{
    const moe_str piece = moe_token_bytes(tokenizer, id);
    moe_put_integer(out, "{\"id\":", id);
    if (moe_utf8_valid(piece.data, piece.size))
        moe_put_string(out, ",\"piece\":", piece);
    else
        moe_put_bytes(out, ",\"piece\":", piece);
    moe_buf_putc(out, '}');
}

static void tokenize(moe_exchange *exchange, const moe_field *body)
{
    const moe_service *service = exchange->service;
    const moe_field content = moe_required(moe_member(body, "content"));
    const moe_str text = moe_read_text(content);
    const bool add_special = moe_read_bool(moe_member(body, "add_special"), false);
    const bool parse_special = moe_read_bool(moe_member(body, "parse_special"), true);
    const bool with_pieces = moe_read_bool(moe_member(body, "with_pieces"), false);

    moe_tokens tokens = {0};
    moe_tokenize_plain(service, text, parse_special ? MOE_MATCH_ALL : MOE_MATCH_TAGS, add_special,
                       moe_counting_limit(service), &tokens, content);
    if (tokens.count > moe_counting_limit(service))
        moe_refuse(content, "may make at most %zu tokens", moe_counting_limit(service));

    moe_buf *out = &exchange->out;
    moe_buf_puts(out, "{\"tokens\":[");
    for (size_t i = 0; i < tokens.count && !moe_field_failed(content); i++) {
        moe_buf_puts(out, i ? "," : "");
        if (with_pieces)
            put_piece(out, service->tokenizer, tokens.ids[i]);
        else
            moe_put_integer(out, "", tokens.ids[i]);
    }
    moe_buf_puts(out, "]}");
    free(tokens.ids);
}

static void put_answer(moe_buf *out, const char *before, const moe_buf *text)
{
    moe_put_string(out, before, moe_buf_str(text));
    moe_buf_putc(out, '}');
    out->failed |= text->failed;
}

static void detokenize(moe_exchange *exchange, const moe_field *body)
{
    moe_tokens tokens = {0};
    moe_buf text = {0};
    moe_read_token_ids(exchange->service, moe_required(moe_member(body, "tokens")), &tokens);
    moe_detokenize(exchange->service, &tokens, &text);
    put_answer(&exchange->out, "{\"content\":", &text);
    moe_buf_free(&text);
    free(tokens.ids);
}

static void apply_template(moe_exchange *exchange, const moe_field *body)
{
    moe_conversation conversation = {0};
    moe_prompt prompt;
    moe_read_conversation(body, &conversation);
    moe_read_chat_tools(body, &exchange->rules.tools, &conversation);
    if (moe_render(exchange->service, &conversation, &prompt, moe_member(body, "messages"))) {
        put_answer(&exchange->out, "{\"prompt\":", &prompt.rendered.text);
        moe_prompt_free(&prompt);
    }
    moe_conversation_free(&conversation);
}

const moe_dialect moe_tokenize_dialect = {.read = tokenize};
const moe_dialect moe_detokenize_dialect = {.read = detokenize};
const moe_dialect moe_apply_template_dialect = {.read = apply_template};
