/* Gets a request's socket to an engine, and to another if that one is down. */

#include "ngx_moe_module/ngx_http_moe_request.h"


/* One engine follows another within a moment, unless none is coming. */
#define NGX_HTTP_MOE_UNATTENDED_TICKS 5


void
ngx_http_moe_disconnect(ngx_http_moe_ctx_t *ctx)
{
    if (ctx->far_end != -1) {
        (void) ngx_close_socket(ctx->far_end);
        ctx->far_end = -1;
    }

    if (ctx->engine) {
        ngx_close_connection(ctx->engine);
        ctx->engine = NULL;
    }

    ctx->target = NULL;
}


/* With no engine chosen yet, or a full door, the next tick tries again. */
static ngx_int_t
ngx_http_moe_knock(ngx_http_moe_ctx_t *ctx)
{
    moe_error              err;
    ngx_int_t              rc;
    ngx_http_moe_engine_t *engine;

    if (ngx_http_moe_has_failed(ctx->model, &err)) {
        return ngx_http_moe_output_error(ctx, &err);
    }

    engine = ngx_http_moe_choose(ctx->model, &ctx->errand);

    if (engine == NULL) {
        return NGX_AGAIN;
    }

    rc = ngx_http_moe_door_send(engine->door, ctx->far_end,
                                ctx->request->connection->log);

    if (rc == NGX_ERROR) {
        return ngx_http_moe_output_unavailable(ctx, "cannot reach the engine");
    }

    if (rc == NGX_OK) {
        (void) ngx_close_socket(ctx->far_end);
        ctx->far_end = -1;
        ctx->target = engine;

        /* a quitting worker had no choice */

        if (!ngx_exiting) {
            ngx_http_moe_set_home(engine, ctx->errand.conversation);
        }
    }

    return NGX_AGAIN;
}


ngx_int_t
ngx_http_moe_connect(ngx_http_moe_ctx_t *ctx)
{
    ngx_log_t   *log = ctx->request->connection->log;
    ngx_socket_t pair[2];

    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0, pair)
        == -1)
    {
        ngx_log_error(NGX_LOG_ALERT, log, ngx_errno, "socketpair() failed");

    } else {
        ctx->far_end = pair[1];
        ctx->engine =
            ngx_http_moe_watch(pair[0], ngx_http_moe_engine_handler, log);
    }

    if (ctx->engine == NULL) {
        return ngx_http_moe_output_unavailable(
            ctx, "the server has too many connections");
    }

    ctx->engine->data = ctx;
    ctx->engine->write->ready = 1;

    ctx->unsent.data = (u_char *) &ctx->job;
    ctx->unsent.len = sizeof(moe_job);
    ctx->job_sent = 0;
    ctx->pacer.unsent = 0;
    ctx->reader.received = 0;
    ctx->reader.ahead_pos = ctx->reader.ahead_last;

    ngx_http_moe_body_rewind(ctx);

    return ngx_http_moe_knock(ctx);
}


/* Whether the job waits for an engine that is down, while another serves. */
static ngx_uint_t
ngx_http_moe_is_stranded(ngx_http_moe_ctx_t *ctx)
{
    moe_error              cause;
    ngx_http_moe_engine_t *other;

    if (ctx->accepted || ctx->target == NULL
        || ngx_http_moe_health_of(ctx->target, &cause)
               == NGX_HTTP_MOE_HEALTH_OK)
    {
        return 0;
    }

    other = ngx_http_moe_choose(ctx->model, &ctx->errand);

    return other && other != ctx->target
           && (ngx_exiting
               || ngx_http_moe_health_of(other, &cause)
                      == NGX_HTTP_MOE_HEALTH_OK);
}


ngx_int_t
ngx_http_moe_check_engine(ngx_http_moe_ctx_t *ctx)
{
    if (ngx_http_moe_is_stranded(ctx)) {
        ngx_http_moe_disconnect(ctx);
        ngx_post_event(&ctx->resume, &ngx_posted_events);

        return ngx_http_moe_connect(ctx);
    }

    if (ctx->accepted
        || (ctx->target ? ngx_http_moe_door_attended(ctx->target->door)
                        : ngx_http_moe_attended(ctx->model)))
    {
        ctx->unattended = 0;

    } else if (++ctx->unattended == NGX_HTTP_MOE_UNATTENDED_TICKS) {
        return ngx_http_moe_output_unavailable(ctx,
                                               "the engine is not running");
    }

    return ctx->far_end == -1 ? NGX_AGAIN : ngx_http_moe_knock(ctx);
}
