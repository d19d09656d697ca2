/*
 * Charges a job's tokens as the engine reports them, and tells the engine how
 * far the job may go. A job that waits for this is not one that nobody reads,
 * so the engine keeps it for as long as it takes.
 */

#include "ngx_moe_module/ngx_http_moe_limit.h"
#include "ngx_moe_module/ngx_http_moe_request.h"


void
ngx_http_moe_charge(ngx_http_moe_ctx_t *ctx)
{
    if (ctx->ticket) {
        ngx_http_moe_ledger_lock(ngx_http_moe_ledger);
        ngx_http_moe_ticket_charge(ctx->ticket, &ctx->usage,
                                   ngx_http_moe_limit_now());
        ngx_http_moe_ledger_unlock(ngx_http_moe_ledger);
    }
}


static uint64_t
ngx_http_moe_allowance(ngx_http_moe_ctx_t *ctx)
{
    uint64_t               now;
    ngx_http_moe_ticket_t *t = ctx->ticket;

    now = ngx_http_moe_limit_now();

    ngx_http_moe_ledger_lock(ngx_http_moe_ledger);
    ngx_http_moe_ticket_allow(t, now);
    ngx_http_moe_ledger_unlock(ngx_http_moe_ledger);

    /* the request's tick comes by every second */

    if (now < t->due && t->due - now <= NGX_HTTP_MOE_TICK
        && !ctx->pacer.due.timer_set)
    {
        ngx_add_timer(&ctx->pacer.due, (ngx_msec_t) (t->due - now));
    }

    return t->allowance;
}


void
ngx_http_moe_pace_start(ngx_http_moe_ctx_t *ctx)
{
    if (ctx->ticket->tokens == NULL) {
        return;
    }

    ctx->pacer.on = 1;

    ctx->pacer.due.handler = ctx->resume.handler;
    ctx->pacer.due.data = ctx;
    ctx->pacer.due.log = ctx->resume.log;

    ctx->job.pace.allowance = ngx_http_moe_allowance(ctx);
}


/* A higher allowance can wait until the job is nearer to the one it has. */
static ngx_uint_t
ngx_http_moe_is_news(uint64_t allowance, uint64_t known, uint64_t used)
{
    if (allowance <= known) {
        return allowance < known;
    }

    return known <= used || (allowance - used) / 2 > known - used;
}


ngx_int_t
ngx_http_moe_pace(ngx_http_moe_ctx_t *ctx)
{
    ssize_t      n;
    uint64_t     allowance;
    moe_pace    *pace = &ctx->job.pace;
    ngx_event_t *wev = ctx->engine->write;

    if (!ctx->pacer.on || !ctx->job_sent) {
        return NGX_AGAIN;
    }

    if (ctx->pacer.unsent == 0) {
        allowance = ngx_http_moe_allowance(ctx);

        if (!ngx_http_moe_is_news(allowance, pace->allowance,
                                  ctx->ticket->used)) {
            return NGX_AGAIN;
        }

        pace->allowance = allowance;
        ctx->pacer.unsent = sizeof(moe_pace);
    }

    n = send(ctx->engine->fd, (u_char *) (pace + 1) - ctx->pacer.unsent,
             ctx->pacer.unsent, MSG_NOSIGNAL);

    if (n >= 0) {
        ctx->pacer.unsent -= n;

    } else if (ngx_socket_errno == NGX_EAGAIN) {
        wev->ready = 0;
    }

    /* after any other error, reading tells what became of the engine */

    return ngx_handle_write_event(wev, 0) == NGX_OK ? NGX_AGAIN : NGX_ERROR;
}
