/*
 * The life of a request that an engine serves: scan the body for its model,
 * pass the limits, hand a socket to an engine, write the job, and relay the
 * answer. However it ends, the socket is closed, which cancels the job.
 */

#include "ngx_moe_module/ngx_http_moe_request.h"

#include <ngx_md5.h>


static void
ngx_http_moe_cleanup(void *data)
{
    ngx_http_moe_ctx_t *ctx = data;

    if (ctx->tick.timer_set) {
        ngx_del_timer(&ctx->tick);
    }

    if (ctx->resume.posted) {
        ngx_delete_posted_event(&ctx->resume);
    }

    ngx_http_moe_record_cut(ctx, NGX_HTTP_CLIENT_CLOSED_REQUEST);
    ngx_http_moe_relay_drain(ctx);
    ngx_http_moe_disconnect(ctx);
    ngx_http_moe_admit_end(ctx);
}


static void
ngx_http_moe_settle(ngx_http_moe_ctx_t *ctx, ngx_int_t rc)
{
    if (rc != NGX_AGAIN) {
        ngx_http_moe_record_cut(ctx, rc);
        ngx_http_moe_cleanup(ctx);
        ngx_http_finalize_request(ctx->request, rc);
    }
}


/* The prefixes keep the three kinds apart, whatever a group is called. */
static void
ngx_http_moe_name_group(ngx_http_moe_ctx_t *ctx)
{
    const moe_api_key *key = ngx_http_moe_key(ctx->request);
    u_char            *group = (u_char *) ctx->job.cache_group;

    _Static_assert(sizeof("group:") + MOE_KEY_NAME_SIZE <= MOE_GROUP_SIZE,
                   "a group's name does not fit");

    if (key == NULL) {
        (void) ngx_sprintf(group, "keyless%Z");

    } else if (key->cache[0]) {
        (void) ngx_sprintf(group, "group:%s%Z", key->cache);

    } else {
        (void) ngx_sprintf(group, "key:%016xL%Z", key->fingerprint);
    }
}


static void
ngx_http_moe_name_conversation(ngx_http_moe_ctx_t *ctx)
{
    u_char    digest[16];
    ngx_md5_t md5;

    if (ctx->scan.conversation == 0 || !ngx_http_moe_generates(ctx->route)) {
        return;
    }

    ngx_md5_init(&md5);
    ngx_md5_update(&md5, &ctx->scan.conversation, sizeof(uint64_t));
    ngx_md5_update(&md5, ctx->job.cache_group,
                   ngx_strlen(ctx->job.cache_group));
    ngx_md5_final(digest, &md5);

    ngx_memcpy(&ctx->errand.conversation, digest, sizeof(uint64_t));
}


static ngx_int_t
ngx_http_moe_start_job(ngx_http_moe_ctx_t *ctx)
{
    ngx_str_t          name;
    moe_error          err;
    ngx_http_moe_id_t *id;

    name.data = (u_char *) ctx->scan.model;
    name.len = ngx_strlen(name.data);

    /* only its start was kept; no id has this length */

    if (ctx->scan.model_too_long) {
        name.len = MOE_NAME_SIZE;
    }

    id = ngx_http_moe_select(ctx->request, &name, &err);

    if (id == NULL) {
        return ngx_http_moe_output_error(ctx, &err);
    }

    ctx->model = id->model;
    ctx->stream = ctx->scan.stream && ngx_http_moe_generates(ctx->route);

    moe_job_init(&ctx->job, ctx->route, (char *) id->name.data,
                 ctx->errand.size);
    ctx->job.since_ms -=
        (ngx_msec_int_t) (ngx_current_msec - ctx->errand.started);

    ngx_http_moe_name_group(ctx);
    ngx_http_moe_name_conversation(ctx);

    if (ngx_http_moe_record_start(ctx) != NGX_OK) {
        return NGX_HTTP_INTERNAL_SERVER_ERROR;
    }

    return ngx_http_moe_admit(ctx);
}


static ngx_int_t
ngx_http_moe_scan(ngx_http_moe_ctx_t *ctx)
{
    ngx_int_t  rc;
    ngx_str_t  slice;
    ngx_uint_t i;

    for (i = 0; i < NGX_HTTP_MOE_TURN; i++) {
        rc = ngx_http_moe_body_next(ctx, &slice);

        if (rc == NGX_DONE) {
            return ngx_http_moe_start_job(ctx);
        }

        if (rc != NGX_OK) {
            return NGX_HTTP_INTERNAL_SERVER_ERROR;
        }

        moe_scan_feed(&ctx->scan, (char *) slice.data, slice.len);
        ctx->errand.size += (off_t) slice.len;
    }

    ngx_post_event(&ctx->resume, &ngx_posted_next_events);

    return NGX_AGAIN;
}


static ngx_int_t
ngx_http_moe_send_slice(ngx_http_moe_ctx_t *ctx)
{
    ssize_t   n;
    ngx_int_t rc;

    if (ctx->unsent.len == 0) {
        rc = ngx_http_moe_body_next(ctx, &ctx->unsent);

        if (rc != NGX_OK) {
            ctx->job_sent = 1;
            return rc;
        }
    }

    n = send(ctx->engine->fd, ctx->unsent.data, ctx->unsent.len, MSG_NOSIGNAL);

    if (n >= 0) {
        ctx->unsent.data += n;
        ctx->unsent.len -= n;

    } else if (ngx_socket_errno == NGX_EAGAIN) {
        ctx->engine->write->ready = 0;

    } else {
        /* the engine has refused the job or died; reading tells which */
        ctx->job_sent = 1;
    }

    return NGX_OK;
}


static ngx_int_t
ngx_http_moe_send_job(ngx_http_moe_ctx_t *ctx)
{
    ngx_uint_t   i;
    ngx_event_t *wev = ctx->engine->write;

    for (i = 0; wev->ready && !ctx->job_sent; i++) {

        if (i == NGX_HTTP_MOE_TURN) {
            ngx_post_event(&ctx->resume, &ngx_posted_next_events);
            break;
        }

        if (ngx_http_moe_send_slice(ctx) == NGX_ERROR) {
            return NGX_HTTP_INTERNAL_SERVER_ERROR;
        }
    }

    return ngx_handle_write_event(wev, 0) == NGX_OK ? NGX_AGAIN : NGX_ERROR;
}


/* Does whatever can be done now. */
static ngx_int_t
ngx_http_moe_advance(ngx_http_moe_ctx_t *ctx)
{
    ngx_int_t rc;

    if (ctx->engine == NULL) {
        rc = ctx->waiting ? ngx_http_moe_admit_resume(ctx)
                          : ngx_http_moe_scan(ctx);

        if (rc != NGX_AGAIN || ctx->engine == NULL) {
            return rc;
        }
    }

    if (ctx->engine->close) {
        return ngx_http_moe_output_unavailable(ctx,
                                               "the server is shutting down");
    }

    rc = ngx_http_moe_send_job(ctx);

    if (rc == NGX_AGAIN) {
        rc = ngx_http_moe_relay(ctx);
    }

    return rc == NGX_AGAIN ? ngx_http_moe_pace(ctx) : rc;
}


static ngx_int_t
ngx_http_moe_tick(ngx_http_moe_ctx_t *ctx)
{
    ngx_int_t rc;

    ngx_add_timer(&ctx->tick, NGX_HTTP_MOE_TICK);

    if (ctx->model == NULL) {
        return NGX_AGAIN;
    }

    /* so after a stop those who wait for their limits hear of it too */

    rc = ngx_http_moe_check_engine(ctx);

    if (rc == NGX_AGAIN && ctx->engine) {
        rc = ngx_http_moe_pace(ctx);
    }

    return rc == NGX_AGAIN ? ngx_http_moe_output_keep_alive(ctx) : rc;
}


/* Runs a step for an event that is not the client's own. */
static void
ngx_http_moe_run(ngx_http_moe_ctx_t *ctx,
                 ngx_int_t (*step)(ngx_http_moe_ctx_t *ctx))
{
    ngx_connection_t *c = ctx->request->connection;

    ngx_http_set_log_request(c->log, ctx->request);

    ngx_http_moe_settle(ctx, step(ctx));
    ngx_http_run_posted_requests(c);
}


void
ngx_http_moe_engine_handler(ngx_event_t *ev)
{
    ngx_connection_t *c = ev->data;

    ngx_http_moe_run(c->data, ngx_http_moe_advance);
}


static void
ngx_http_moe_resume_handler(ngx_event_t *ev)
{
    ngx_http_moe_run(ev->data, ngx_http_moe_advance);
}


static void
ngx_http_moe_tick_handler(ngx_event_t *ev)
{
    ngx_http_moe_run(ev->data, ngx_http_moe_tick);
}


static void
ngx_http_moe_client_writable(ngx_http_request_t *r)
{
    ngx_int_t           rc;
    ngx_http_moe_ctx_t *ctx;

    if (!r->header_sent) {
        return;
    }

    ctx = ngx_http_get_module_ctx(r, ngx_http_moe_module);

    rc = ngx_http_moe_output_resume(ctx);

    ngx_http_moe_settle(ctx, rc == NGX_AGAIN ? ngx_http_moe_advance(ctx) : rc);
}


static void
ngx_http_moe_body_handler(ngx_http_request_t *r)
{
    ngx_event_t        *rev = r->connection->read;
    ngx_http_moe_ctx_t *ctx;

    ctx = ngx_http_get_module_ctx(r, ngx_http_moe_module);

    r->read_event_handler = ngx_http_test_reading;
    r->write_event_handler = ngx_http_moe_client_writable;

    /* the client may have left already */

    if (rev->ready) {
        ngx_post_event(rev, &ngx_posted_events);

    } else if (ngx_handle_read_event(rev, 0) != NGX_OK) {
        ngx_http_moe_settle(ctx, NGX_HTTP_INTERNAL_SERVER_ERROR);
        return;
    }

    ctx->errand.started = ngx_current_msec;
    ctx->last_output = ngx_current_msec;
    ngx_add_timer(&ctx->tick, NGX_HTTP_MOE_TICK);

    ngx_http_moe_body_rewind(ctx);
    ngx_http_moe_settle(ctx, ngx_http_moe_advance(ctx));
}


ngx_int_t
ngx_http_moe_submit(ngx_http_request_t *r, moe_route route)
{
    ngx_int_t           rc;
    ngx_http_cleanup_t *cln;
    ngx_http_moe_ctx_t *ctx;

    if (r != r->main) {
        ngx_log_error(NGX_LOG_ERR, r->connection->log, 0,
                      "\"moe_pass\" cannot run a model for a subrequest");
        return NGX_HTTP_INTERNAL_SERVER_ERROR;
    }

    ctx = ngx_pcalloc(r->pool, sizeof(ngx_http_moe_ctx_t));
    cln = ngx_http_cleanup_add(r, 0);

    if (ctx == NULL || cln == NULL) {
        return NGX_HTTP_INTERNAL_SERVER_ERROR;
    }

    ctx->request = r;
    ctx->route = route;
    ctx->far_end = -1;
    ctx->events.job = &ctx->job;

    ctx->resume.handler = ngx_http_moe_resume_handler;
    ctx->resume.data = ctx;
    ctx->resume.log = r->connection->log;

    ctx->tick = ctx->resume;
    ctx->tick.handler = ngx_http_moe_tick_handler;

    cln->handler = ngx_http_moe_cleanup;
    cln->data = ctx;

    ngx_http_set_ctx(r, ctx, ngx_http_moe_module);

    rc = ngx_http_read_client_request_body(r, ngx_http_moe_body_handler);

    return rc >= NGX_HTTP_SPECIAL_RESPONSE ? rc : NGX_DONE;
}
