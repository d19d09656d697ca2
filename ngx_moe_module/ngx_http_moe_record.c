/*
 * What became of a request to a model: it is added to the model's tally as it
 * happens, and the log variables read it.
 */

#include "ngx_moe_module/ngx_http_moe_monitor.h"
#include "ngx_moe_module/ngx_http_moe_request.h"


struct ngx_http_moe_record_s {
    ngx_http_moe_model_t  *model;
    moe_usage              usage;
    ngx_http_moe_outcome_e outcome;

    unsigned generates : 1;
    unsigned counted : 1; /* `usage` has come from an engine */
    unsigned ended : 1;
};


const char *const ngx_http_moe_outcome_names[] = {
    "finished",
    "refused",
    "failed",
    "abandoned",
};


/* An internal redirect clears a module's context, but not a pool's cleanups. */
static void
ngx_http_moe_record_mark(void *data)
{
}


static ngx_http_moe_record_t *
ngx_http_moe_record_find(ngx_http_request_t *r)
{
    ngx_pool_cleanup_t *cln;

    for (cln = r->pool->cleanup; cln; cln = cln->next) {
        if (cln->handler == ngx_http_moe_record_mark) {
            return cln->data;
        }
    }

    return NULL;
}


static void
ngx_http_moe_record_close(ngx_http_moe_record_t *record,
                          ngx_http_moe_outcome_e outcome)
{
    if (record == NULL || record->ended) {
        return;
    }

    record->ended = 1;
    record->outcome = outcome;

    if (record->generates) {
        record->model->tally->requests[outcome]++;
    }
}


ngx_int_t
ngx_http_moe_record_start(ngx_http_moe_ctx_t *ctx)
{
    ngx_pool_cleanup_t *mark;

    mark =
        ngx_pool_cleanup_add(ctx->request->pool, sizeof(ngx_http_moe_record_t));

    if (mark == NULL) {
        return NGX_ERROR;
    }

    ctx->record = mark->data;

    *ctx->record = (ngx_http_moe_record_t){
        .model = ctx->model,
        .usage = { .queue_ms = -1, .first_token_ms = -1 },
        .generates = ngx_http_moe_generates(ctx->route),
    };

    mark->handler = ngx_http_moe_record_mark;

    return NGX_OK;
}


static uint32_t
ngx_http_moe_growth(uint32_t before, uint32_t now)
{
    return now > before ? now - before : 0;
}


void
ngx_http_moe_record_usage(ngx_http_moe_ctx_t *ctx)
{
    moe_usage            *now = &ctx->usage;
    moe_usage            *before = &ctx->record->usage;
    ngx_http_moe_tally_t *tally = ctx->model->tally;

    uint64_t cached;

    if (!ctx->record->generates) {
        return;
    }

    cached = ngx_http_moe_growth(before->cached_tokens, now->cached_tokens);

    tally->prompt_tokens +=
        cached
        + ngx_http_moe_growth(before->computed_tokens, now->computed_tokens);
    tally->cached_tokens += cached;
    tally->completion_tokens +=
        ngx_http_moe_growth(before->completion_tokens, now->completion_tokens);
    tally->overruled_tokens +=
        ngx_http_moe_growth(before->overruled_tokens, now->overruled_tokens);

    if (before->queue_ms < 0 && now->queue_ms >= 0) {
        ngx_http_moe_observe(&tally->queue, now->queue_ms);
    }

    if (before->first_token_ms < 0 && now->first_token_ms >= 0) {
        ngx_http_moe_observe(&tally->first_token, now->first_token_ms);
    }

    *before = *now;
    ctx->record->counted = 1;
}


void
ngx_http_moe_record_end(ngx_http_moe_ctx_t *ctx, moe_error *err)
{
    ngx_http_moe_outcome_e outcome = NGX_HTTP_MOE_FINISHED;

    if (err) {
        outcome = moe_error_status(err) < NGX_HTTP_INTERNAL_SERVER_ERROR
                          || err->kind == MOE_E_BUSY
                      ? NGX_HTTP_MOE_REFUSED
                      : NGX_HTTP_MOE_FAILED;
    }

    ngx_http_moe_record_close(ctx->record, outcome);
}


void
ngx_http_moe_record_cut(ngx_http_moe_ctx_t *ctx, ngx_int_t rc)
{
    ngx_http_moe_outcome_e outcome = NGX_HTTP_MOE_ABANDONED;

    if (rc >= NGX_HTTP_INTERNAL_SERVER_ERROR) {
        outcome = NGX_HTTP_MOE_FAILED;

    } else if (ctx->stream && ctx->usage.finish_reason[0]
               && !ngx_http_moe_output_blocked(ctx))
    {
        /* clients hang up on the last event, which precedes the last frame */
        outcome = NGX_HTTP_MOE_FINISHED;
    }

    ngx_http_moe_record_close(ctx->record, outcome);
}


/* An empty text is no value. */
static ngx_int_t
ngx_http_moe_variable_set(ngx_http_variable_value_t *v, const void *text,
                          size_t len)
{
    *v = (ngx_http_variable_value_t){
        .len = len,
        .valid = len != 0,
        .not_found = len == 0,
        .no_cacheable = 1,
        .data = (u_char *) text,
    };

    return NGX_OK;
}


static ngx_int_t
ngx_http_moe_variable_number(ngx_http_request_t        *r,
                             ngx_http_variable_value_t *v, const char *fmt, ...)
{
    u_char *p, *last;
    va_list args;

    p = ngx_pnalloc(r->pool, NGX_INT64_LEN);
    if (p == NULL) {
        return NGX_ERROR;
    }

    va_start(args, fmt);
    last = ngx_vslprintf(p, p + NGX_INT64_LEN, fmt, args);
    va_end(args);

    return ngx_http_moe_variable_set(v, p, last - p);
}


static ngx_int_t
ngx_http_moe_variable_model(ngx_http_request_t *r, ngx_http_variable_value_t *v,
                            uintptr_t data)
{
    ngx_http_moe_record_t *record = ngx_http_moe_record_find(r);

    if (record == NULL) {
        return ngx_http_moe_variable_set(v, NULL, 0);
    }

    return ngx_http_moe_variable_set(v, record->model->name.data,
                                     record->model->name.len);
}


static ngx_int_t
ngx_http_moe_variable_tokens(ngx_http_request_t        *r,
                             ngx_http_variable_value_t *v, uintptr_t offset)
{
    ngx_http_moe_record_t *record = ngx_http_moe_record_find(r);

    if (record == NULL || !record->counted) {
        return ngx_http_moe_variable_set(v, NULL, 0);
    }

    return ngx_http_moe_variable_number(
        r, v, "%uD", *(uint32_t *) ((char *) &record->usage + offset));
}


static ngx_int_t
ngx_http_moe_variable_time(ngx_http_request_t *r, ngx_http_variable_value_t *v,
                           uintptr_t offset)
{
    ngx_http_moe_record_t *record = ngx_http_moe_record_find(r);

    int32_t ms = record ? *(int32_t *) ((char *) &record->usage + offset) : -1;

    if (ms < 0) {
        return ngx_http_moe_variable_set(v, NULL, 0);
    }

    return ngx_http_moe_variable_number(r, v, "%D.%03D", ms / 1000, ms % 1000);
}


static ngx_int_t
ngx_http_moe_variable_reason(ngx_http_request_t        *r,
                             ngx_http_variable_value_t *v, uintptr_t data)
{
    ngx_http_moe_record_t *record = ngx_http_moe_record_find(r);

    const char *reason;

    if (record == NULL || !record->ended) {
        return ngx_http_moe_variable_set(v, NULL, 0);
    }

    reason = record->outcome == NGX_HTTP_MOE_FINISHED
                 ? record->usage.finish_reason
                 : ngx_http_moe_outcome_names[record->outcome];

    return ngx_http_moe_variable_set(
        v, reason, strnlen(reason, sizeof(record->usage.finish_reason)));
}


static ngx_int_t
ngx_http_moe_variable_cache(ngx_http_request_t *r, ngx_http_variable_value_t *v,
                            uintptr_t data)
{
    ngx_http_moe_record_t *record = ngx_http_moe_record_find(r);

    if (record == NULL) {
        return ngx_http_moe_variable_set(v, NULL, 0);
    }

    return ngx_http_moe_variable_set(
        v, record->usage.cache_status,
        strnlen(record->usage.cache_status,
                sizeof(record->usage.cache_status)));
}


static ngx_http_variable_t ngx_http_moe_variables[] = {

    { .name = ngx_string("moe_model"),
      .get_handler = ngx_http_moe_variable_model },

    { .name = ngx_string("moe_prompt_tokens"),
      .get_handler = ngx_http_moe_variable_tokens,
      .data = offsetof(moe_usage, prompt_tokens) },

    { .name = ngx_string("moe_cached_tokens"),
      .get_handler = ngx_http_moe_variable_tokens,
      .data = offsetof(moe_usage, cached_tokens) },

    { .name = ngx_string("moe_cache_status"),
      .get_handler = ngx_http_moe_variable_cache },

    { .name = ngx_string("moe_completion_tokens"),
      .get_handler = ngx_http_moe_variable_tokens,
      .data = offsetof(moe_usage, completion_tokens) },

    { .name = ngx_string("moe_queue_time"),
      .get_handler = ngx_http_moe_variable_time,
      .data = offsetof(moe_usage, queue_ms) },

    { .name = ngx_string("moe_first_token_time"),
      .get_handler = ngx_http_moe_variable_time,
      .data = offsetof(moe_usage, first_token_ms) },

    { .name = ngx_string("moe_finish_reason"),
      .get_handler = ngx_http_moe_variable_reason },

    ngx_http_null_variable
};


ngx_int_t
ngx_http_moe_record_variables(ngx_conf_t *cf)
{
    ngx_http_variable_t *v, *added;

    for (v = ngx_http_moe_variables; v->name.len; v++) {
        added = ngx_http_add_variable(cf, &v->name, NGX_HTTP_VAR_NOCACHEABLE);
        if (added == NULL) {
            return NGX_ERROR;
        }

        added->get_handler = v->get_handler;
        added->data = v->data;
    }

    return NGX_OK;
}


/* Looks the key up before any check can redirect to an error page. */
static ngx_int_t
ngx_http_moe_record_key(ngx_http_request_t *r)
{
    ngx_http_moe_loc_conf_t *mlcf;

    mlcf = ngx_http_get_module_loc_conf(r, ngx_http_moe_module);

    if (mlcf->pass) {
        (void) ngx_http_moe_key(r);
    }

    return NGX_DECLINED;
}


ngx_int_t
ngx_http_moe_record_init(ngx_conf_t *cf)
{
    ngx_http_handler_pt       *h;
    ngx_http_core_main_conf_t *cmcf;

    cmcf = ngx_http_conf_get_module_main_conf(cf, ngx_http_core_module);

    h = ngx_array_push(&cmcf->phases[NGX_HTTP_REWRITE_PHASE].handlers);
    if (h == NULL) {
        return NGX_ERROR;
    }

    *h = ngx_http_moe_record_key;

    return ngx_http_moe_tally_init(cf);
}
