/*
 * What became of a request to a model: it is added to the model's tally as it
 * happens, and the log variables read it.
 */

#include "ngx_moe_module/ngx_http_moe_monitor.h"
#include "ngx_moe_module/ngx_http_moe_request.h"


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


ngx_http_moe_record_t *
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
