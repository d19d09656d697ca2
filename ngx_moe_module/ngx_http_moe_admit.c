/* Lets a request through its limits, makes it wait for them, or refuses it. */

#include "ngx_moe_module/ngx_http_moe_limit.h"
#include "ngx_moe_module/ngx_http_moe_request.h"


/*
 * Whichever worker frees a place gives it to the next in line. That request's
 * own worker looks this often, and only while it has some waiting.
 */
#define NGX_HTTP_MOE_POLL 10 /* milliseconds */

#define NGX_HTTP_MOE_DURATION_LEN (NGX_INT64_LEN + sizeof("h59m59.999s"))


typedef struct {
    const char *limit, *remaining, *reset;
} ngx_http_moe_gauge_names_t;


static const ngx_http_moe_gauge_names_t ngx_http_moe_gauge_names[] = {
    [NGX_HTTP_MOE_FOR_REQUESTS] = { "x-ratelimit-limit-requests",
                                    "x-ratelimit-remaining-requests",
                                    "x-ratelimit-reset-requests" },
    [NGX_HTTP_MOE_FOR_TOKENS] = { "x-ratelimit-limit-tokens",
                                  "x-ratelimit-remaining-tokens",
                                  "x-ratelimit-reset-tokens" },
};

static int         ngx_http_moe_owner = -1;
static ngx_queue_t ngx_http_moe_waiters;
static ngx_event_t ngx_http_moe_poll;
static uint64_t    ngx_http_moe_revocations_seen;


static void
ngx_http_moe_poll_handler(ngx_event_t *ev)
{
    uint64_t            now = ngx_http_moe_limit_now();
    uint64_t            revocations = ngx_http_moe_revocations();
    ngx_queue_t        *q;
    ngx_http_moe_ctx_t *ctx;

    if (ngx_queue_empty(&ngx_http_moe_waiters)) {
        return;
    }

    ngx_http_moe_ledger_lock(ngx_http_moe_ledger);

    for (q = ngx_queue_head(&ngx_http_moe_waiters);
         q != ngx_queue_sentinel(&ngx_http_moe_waiters); q = ngx_queue_next(q))
    {
        ctx = ngx_queue_data(q, ngx_http_moe_ctx_t, waiter);

        ngx_http_moe_ticket_poll(ngx_http_moe_ledger, ctx->ticket, now);

        if (!ngx_http_moe_is_waiting(ctx->ticket->state)
            || revocations != ngx_http_moe_revocations_seen)
        {
            ngx_post_event(&ctx->resume, &ngx_posted_events);
        }
    }

    ngx_http_moe_ledger_unlock(ngx_http_moe_ledger);

    ngx_http_moe_revocations_seen = revocations;

    ngx_add_timer(ev, NGX_HTTP_MOE_POLL);
}


static void
ngx_http_moe_start_waiting(ngx_http_moe_ctx_t *ctx)
{
    if (ngx_http_moe_poll.handler == NULL) {
        ngx_queue_init(&ngx_http_moe_waiters);

        ngx_http_moe_poll.handler = ngx_http_moe_poll_handler;
        ngx_http_moe_poll.data = &ngx_http_moe_poll; /* for the debug log */
        ngx_http_moe_poll.log = ngx_cycle->log;
        ngx_http_moe_poll.cancelable = 1;
    }

    ngx_queue_insert_tail(&ngx_http_moe_waiters, &ctx->waiter);
    ctx->waiting = 1;

    if (!ngx_http_moe_poll.timer_set) {
        ngx_add_timer(&ngx_http_moe_poll, NGX_HTTP_MOE_POLL);
    }
}


static void
ngx_http_moe_stop_waiting(ngx_http_moe_ctx_t *ctx)
{
    if (ctx->waiting) {
        ngx_queue_remove(&ctx->waiter);
        ctx->waiting = 0;
    }
}


/* As OpenAI writes them: 0s, 20ms, 1.5s, 6m0s, 1h2m3.004s. */
static char *
ngx_http_moe_duration(u_char text[NGX_HTTP_MOE_DURATION_LEN], uint64_t ms)
{
    u_char *p = text;

    if (ms > 0 && ms < 1000) {
        (void) ngx_sprintf(p, "%uLms%Z", ms);
        return (char *) text;
    }

    if (ms >= 3600000) {
        p = ngx_sprintf(p, "%uLh", ms / 3600000);
    }

    if (ms >= 60000) {
        p = ngx_sprintf(p, "%uLm", ms / 60000 % 60);
    }

    p = ngx_sprintf(p, "%uL", ms / 1000 % 60);

    if (ms % 1000) {
        p = ngx_sprintf(p, ".%03uL", ms % 1000);

        while (p[-1] == '0') {
            p--;
        }
    }

    (void) ngx_sprintf(p, "s%Z");

    return (char *) text;
}


static ngx_int_t
ngx_http_moe_add_number(ngx_http_request_t *r, const char *name, uint64_t n)
{
    u_char *text;

    text = ngx_pnalloc(r->pool, NGX_INT64_LEN + 1);
    if (text == NULL) {
        return NGX_ERROR;
    }

    (void) ngx_sprintf(text, "%uL%Z", n);

    return ngx_http_moe_add_header(r, name, (char *) text);
}


static ngx_int_t
ngx_http_moe_add_gauge(ngx_http_request_t *r, ngx_http_moe_refusal_e which,
                       ngx_http_moe_gauge_t *gauge)
{
    u_char                           *reset;
    const ngx_http_moe_gauge_names_t *names = &ngx_http_moe_gauge_names[which];

    if (gauge->limit == 0) {
        return NGX_OK;
    }

    reset = ngx_pnalloc(r->pool, NGX_HTTP_MOE_DURATION_LEN);

    if (reset == NULL
        || ngx_http_moe_add_number(r, names->limit, gauge->limit) != NGX_OK
        || ngx_http_moe_add_number(r, names->remaining,
                                   ngx_max(gauge->remaining, 0))
               != NGX_OK)
    {
        return NGX_ERROR;
    }

    return ngx_http_moe_add_header(
        r, names->reset, ngx_http_moe_duration(reset, gauge->reset_ms));
}


static const char *
ngx_http_moe_period_name(uint64_t ms)
{
    return ms == 1000      ? "second"
           : ms == 60000   ? "minute"
           : ms == 3600000 ? "hour"
                           : "day";
}


static ngx_int_t
ngx_http_moe_refuse(ngx_http_moe_ctx_t *ctx, ngx_http_moe_gauge_t *gauges)
{
    u_char                 retry[NGX_HTTP_MOE_DURATION_LEN];
    moe_error              err;
    ngx_http_request_t    *r = ctx->request;
    ngx_http_moe_ticket_t *t = ctx->ticket;

    ngx_uint_t tokens = t->refusal == NGX_HTTP_MOE_FOR_TOKENS;

    if (t->refusal == NGX_HTTP_MOE_FOR_LINE) {
        ngx_http_moe_set_error(&err, MOE_E_REQUEST_LIMIT,
                               "%d of your requests are already waiting for "
                               "your limits; try again when some have ended",
                               NGX_HTTP_MOE_LINE);

    } else {
        ngx_http_moe_set_error(
            &err, tokens ? MOE_E_TOKEN_LIMIT : MOE_E_REQUEST_LIMIT,
            "rate limit reached for %s: %uL per %s; try again in %s",
            tokens ? "tokens" : "requests", gauges[t->refusal].limit,
            ngx_http_moe_period_name(gauges[t->refusal].period_ms),
            ngx_http_moe_duration(retry, t->retry));
    }

    ngx_log_error(NGX_LOG_INFO, r->connection->log, 0, "moe: %s", err.message);

    if (!r->header_sent
        && (ngx_http_moe_add_number(r, "Retry-After", (t->retry + 999) / 1000)
                != NGX_OK
            || ngx_http_moe_add_number(r, "retry-after-ms", t->retry)
                   != NGX_OK))
    {
        return NGX_ERROR;
    }

    return ngx_http_moe_output_error(ctx, &err);
}


static ngx_int_t
ngx_http_moe_refuse_revoked(ngx_http_moe_ctx_t *ctx)
{
    moe_error err;

    if (ngx_http_moe_challenge(ctx->request, &err) != NGX_OK) {
        return NGX_ERROR;
    }

    return ngx_http_moe_output_error(ctx, &err);
}


/* No other worker changes a ticket that is past its waiting. */
ngx_int_t
ngx_http_moe_admit_resume(ngx_http_moe_ctx_t *ctx)
{
    uint64_t               now;
    ngx_uint_t             i;
    ngx_http_moe_gauge_t   gauges[2];
    ngx_http_moe_ticket_t *t = ctx->ticket;

    if (ngx_http_moe_is_revoked(ngx_http_moe_key(ctx->request))) {
        return ngx_http_moe_refuse_revoked(ctx);
    }

    if (ngx_http_moe_is_waiting(t->state)) {
        return NGX_AGAIN;
    }

    ngx_http_moe_stop_waiting(ctx);

    now = ngx_http_moe_limit_now();

    ngx_http_moe_ledger_lock(ngx_http_moe_ledger);
    gauges[NGX_HTTP_MOE_FOR_REQUESTS] =
        ngx_http_moe_limit_gauge(t->requests, now);
    gauges[NGX_HTTP_MOE_FOR_TOKENS] = ngx_http_moe_limit_gauge(t->tokens, now);
    ngx_http_moe_ledger_unlock(ngx_http_moe_ledger);

    for (i = 0; i < 2 && !ctx->request->header_sent; i++) {
        if (ngx_http_moe_add_gauge(ctx->request, i, &gauges[i]) != NGX_OK) {
            return NGX_ERROR;
        }
    }

    if (t->state == NGX_HTTP_MOE_TICKET_REFUSED) {
        return ngx_http_moe_refuse(ctx, gauges);
    }

    ngx_http_moe_pace_start(ctx);

    return ngx_http_moe_connect(ctx);
}


ngx_int_t
ngx_http_moe_admit(ngx_http_moe_ctx_t *ctx)
{
    const moe_api_key   *key = ngx_http_moe_key(ctx->request);
    ngx_http_moe_terms_t terms;

    /* while the body was on its way */

    if (ngx_http_moe_is_revoked(key)) {
        return ngx_http_moe_refuse_revoked(ctx);
    }

    ctx->job.key = ngx_http_moe_limit_terms(ctx->request, &terms);
    ctx->job.weight = key ? key->weight : 1;

    if (!ngx_http_moe_generates(ctx->route)) {
        return ngx_http_moe_connect(ctx);
    }

    ngx_http_moe_ledger_lock(ngx_http_moe_ledger);

    if (ngx_http_moe_owner == -1) {
        ngx_http_moe_owner = ngx_http_moe_ledger_join(ngx_http_moe_ledger);
    }

    if (ngx_http_moe_owner != -1) {
        ctx->ticket =
            ngx_http_moe_ticket_enter(ngx_http_moe_ledger, ngx_http_moe_owner,
                                      &terms, ngx_http_moe_limit_now());
    }

    ngx_http_moe_ledger_unlock(ngx_http_moe_ledger);

    if (ctx->ticket == NULL) {
        return ngx_http_moe_output_unavailable(
            ctx, "the server has too many requests");
    }

    if (ngx_http_moe_is_waiting(ctx->ticket->state)) {
        ngx_http_moe_start_waiting(ctx);
    }

    return ngx_http_moe_admit_resume(ctx);
}


void
ngx_http_moe_admit_end(ngx_http_moe_ctx_t *ctx)
{
    if (ctx->ticket == NULL) {
        return;
    }

    ngx_http_moe_stop_waiting(ctx);

    if (ctx->pacer.due.timer_set) {
        ngx_del_timer(&ctx->pacer.due);
    }

    ngx_http_moe_ledger_lock(ngx_http_moe_ledger);
    ngx_http_moe_ticket_leave(ngx_http_moe_ledger, ctx->ticket,
                              ngx_http_moe_limit_now());
    ngx_http_moe_ledger_unlock(ngx_http_moe_ledger);

    ctx->ticket = NULL;
}
