/* What a served model says of itself: model objects in both OpenAI's and Anthropic's terms, and
 * llama-server's props. */
#include <time.h>

#include "engine/api/service.h"
#include "engine/api/write.h"
#include "engine/base/numbers.h"

static void put_anthropic_members(moe_buf *out, const moe_listing *listing, time_t opened)
{
    struct tm moment = {0};
    char date[32] = "";
    gmtime_r(&opened, &moment);
    strftime(date, sizeof(date), "%Y-%m-%dT%H:%M:%SZ", &moment);
    moe_put_string(out, ",\"type\":\"model\",\"display_name\":", moe_str_of(listing->id));
    moe_buf_printf(out, ",\"created_at\":\"%s\",\"lifecycle\":\"active\"", date);
}

static void put_model(moe_buf *out, const moe_listing *listing)
{
    /* Each client reads another of these, and some prefer the trained length where they find
     * one. All get the served window, which is the only one that they can use. */
    static const char *const windows[] = {"context_length", "context_window", "context_size",
                                          "max_model_len",  "n_ctx",          "max_input_tokens"};
    const moe_service *service = moe_model_service(listing->model);

    moe_put_string(out, "{\"id\":", moe_str_of(listing->id));
    moe_put_integer(out, ",\"object\":\"model\",\"created\":", service->opened);
    moe_buf_puts(out, ",\"owned_by\":\"ngx_moe\"");
    put_anthropic_members(out, listing, (time_t)service->opened);
    for (int i = 0; i < MOE_COUNT(windows); i++)
        moe_buf_printf(out, ",\"%s\":%d", windows[i], service->context);
    moe_put_integer(out, ",\"meta\":{\"n_ctx\":", service->context);
    moe_put_integer(out, ",\"n_ctx_train\":", service->context);
    moe_put_integer(out, ",\"n_vocab\":", service->vocab->count);
    moe_put_integer(out, ",\"size\":", (int64_t)service->weight_bytes);
    moe_put_string(out, ",\"architecture\":", moe_str_of(service->architecture));
    moe_buf_puts(out, "}}");
}

moe_text moe_write_models(const moe_listing *listings, int count)
{
    moe_buf out = {0};
    moe_buf_puts(&out, "{\"object\":\"list\",\"data\":[");
    for (int i = 0; i < count; i++) {
        moe_buf_puts(&out, i ? "," : "");
        put_model(&out, &listings[i]);
    }
    moe_buf_puts(&out, "],\"has_more\":false");
    if (count) {
        moe_put_string(&out, ",\"first_id\":", moe_str_of(listings[0].id));
        moe_put_string(&out, ",\"last_id\":", moe_str_of(listings[count - 1].id));
    }
    moe_buf_putc(&out, '}');
    return moe_take_text(&out);
}

moe_text moe_write_model(const moe_listing *listing)
{
    moe_buf out = {0};
    put_model(&out, listing);
    return moe_take_text(&out);
}

static void put_sampling(moe_buf *out, const moe_sampling *sampling)
{
    moe_put_real(out, "{\"temperature\":", sampling->temperature);
    moe_put_integer(out, ",\"top_k\":", sampling->top_k);
    moe_put_real(out, ",\"top_p\":", sampling->top_p);
    moe_put_real(out, ",\"min_p\":", sampling->min_p);
    moe_put_real(out, ",\"presence_penalty\":", sampling->presence_penalty);
    moe_put_real(out, ",\"frequency_penalty\":", sampling->frequency_penalty);
    moe_put_real(out, ",\"repeat_penalty\":", sampling->repetition_penalty);
    moe_buf_puts(out, ",\"n_predict\":-1,\"max_tokens\":-1}");
}

static moe_str text_of(const moe_service *service, int32_t token)
{
    return token < 0 ? (moe_str){"", 0} : moe_token_bytes(service->tokenizer, token);
}

moe_text moe_write_props(const moe_listing *listing)
{
    const moe_service *service = moe_model_service(listing->model);
    moe_buf out = {0};
    moe_put_integer(&out, "{\"default_generation_settings\":{\"n_ctx\":", service->context);
    moe_buf_puts(&out, ",\"params\":");
    put_sampling(&out, &service->sampling);
    moe_put_integer(&out, "},\"n_ctx\":", service->context);
    moe_put_integer(&out, ",\"total_slots\":", service->parallel);
    moe_put_string(&out, ",\"model_alias\":", moe_str_of(listing->id));
    moe_buf_printf(&out, ",\"modalities\":{\"vision\":%s,\"audio\":false}",
                   service->gallery ? "true" : "false");
    moe_put_string(&out, ",\"chat_template\":", service->template_source);
    moe_put_string(&out, ",\"bos_token\":", text_of(service, service->vocab->bos));
    moe_put_string(&out, ",\"eos_token\":", text_of(service, service->vocab->eos));
    moe_buf_puts(&out, ",\"build_info\":\"ngx_moe " MOE_VERSION "\"}");
    return moe_take_text(&out);
}
