/*
 * How long an engine stays once it has been told to quit. It finishes its jobs
 * and leaves the door to its heir. After a stop, an upgrade or the removal of
 * its model there is none, so it goes on serving what the HTTP workers still
 * have: connections just accepted, uploads, requests that wait for a limit.
 */

#include "ngx_moe_module/ngx_http_moe.h"


/* All in milliseconds. */
#define NGX_HTTP_MOE_DRAIN_POLL 25
#define NGX_HTTP_MOE_HEIR_WAIT  500  /* it may have been forked only just now */
#define NGX_HTTP_MOE_LINGER     5000 /* other sites can keep a worker for days */
#define NGX_HTTP_MOE_EXIT_LEAST 1000
#define NGX_HTTP_MOE_EXIT_MOST  10000

/* Bytes a millisecond; far less than any bus carries from a card to RAM. */
#define NGX_HTTP_MOE_COPY_RATE 100000


typedef struct {
    ngx_http_moe_engine_t *engine;
    ngx_uint_t (*serve)(void);
    ngx_event_t      poll;  /* a worker stays while it has a timer */
    ngx_connection_t dummy; /* the timer's data, which a debug log reads */
    ngx_msec_t       began;
    ngx_msec_t       last_busy;
    time_t           written; /* of its cache folder, at the last alarm */
} ngx_http_moe_drain_t;


static ngx_http_moe_drain_t ngx_http_moe_drain;


/* Joining the threads would wait for a kernel that hangs. */
void
ngx_http_moe_drain_cut(ngx_http_moe_engine_t *engine, const char *directive)
{
    ngx_http_moe_mailbox_flush();

    ngx_log_error(NGX_LOG_ERR, ngx_cycle->log, 0,
                  "%V: \"%s\" has run out, so the old engine ends with %d "
                  "of its requests unfinished",
                  &engine->label, directive,
                  atomic_load(&engine->shared->jobs));

    engine->shared->started = 0;
    atomic_store(&engine->shared->cut, 1);

    _exit(0);
}


/* Quitting HTTP workers use only the first of a model's doors. */
static ngx_uint_t
ngx_http_moe_drain_is_last(ngx_http_moe_engine_t *engine)
{
    return engine->index == 0
           && !ngx_http_moe_door_has(engine->door, NGX_HTTP_MOE_HEIR)
           && ngx_http_moe_door_has(engine->door, NGX_HTTP_MOE_SENDER);
}


static ngx_uint_t
ngx_http_moe_drain_is_needed(ngx_http_moe_drain_t *d)
{
    ngx_http_moe_engine_t *engine = d->engine;

    ngx_msec_t spent;
    ngx_uint_t last, taken;

    spent = ngx_current_msec - d->began;

    if (spent >= engine->model->drain_timeout) {
        if (atomic_load(&engine->shared->jobs)) {
            ngx_http_moe_drain_cut(engine, "drain_timeout");
        }

        return 0;
    }

    last = ngx_http_moe_drain_is_last(engine);
    taken = last && spent >= NGX_HTTP_MOE_HEIR_WAIT ? d->serve() : 0;

    if (taken || atomic_load(&engine->shared->jobs)) {
        d->last_busy = ngx_current_msec;
        return 1;
    }

    return last ? ngx_current_msec - d->last_busy < NGX_HTTP_MOE_LINGER
                : ngx_http_moe_door_has(engine->door, NGX_HTTP_MOE_PINNER);
}


void
ngx_http_moe_drain_check(void)
{
    ngx_http_moe_drain_t *d = &ngx_http_moe_drain;

    if (d->serve == NULL) {
        return;
    }

    if (!ngx_http_moe_drain_is_needed(d)) {
        if (d->poll.timer_set) {
            ngx_del_timer(&d->poll);
        }

    } else if (!d->poll.timer_set) {
        ngx_add_timer(&d->poll, NGX_HTTP_MOE_DRAIN_POLL);
    }
}


static void
ngx_http_moe_drain_handler(ngx_event_t *ev)
{
    ngx_http_moe_drain_check();
}


void
ngx_http_moe_drain_start(ngx_http_moe_engine_t *engine,
                         ngx_uint_t (*serve)(void))
{
    ngx_http_moe_drain_t *d = &ngx_http_moe_drain;

    d->engine = engine;
    d->serve = serve;
    d->began = ngx_current_msec;
    d->last_busy = ngx_current_msec;

    d->poll.handler = ngx_http_moe_drain_handler;
    d->poll.log = ngx_cycle->log;
    d->poll.data = &d->dummy;

    ngx_http_moe_drain_check();
}


/* Each entry changes the folder's time. stat() is safe in a signal handler. */
static ngx_uint_t
ngx_http_moe_drain_has_written(ngx_http_moe_drain_t *d)
{
    ngx_file_info_t fi;

    if (d->engine->cache_folder == NULL
        || ngx_file_info(d->engine->cache_folder, &fi) == NGX_FILE_ERROR
        || ngx_file_mtime(&fi) == d->written)
    {
        return 0;
    }

    d->written = ngx_file_mtime(&fi);

    return 1;
}


/* Logs as nginx's own signal handler does. */
/* NOLINTBEGIN(bugprone-signal-handler) */
static void
ngx_http_moe_drain_stuck(int signo)
{
    ngx_err_t err = ngx_errno;

    if (ngx_http_moe_drain_has_written(&ngx_http_moe_drain)) {
        ngx_set_errno(err);
        return;
    }

    ngx_time_sigsafe_update();

    ngx_log_error(
        NGX_LOG_ERR, ngx_cycle->log, 0,
        "%V: the old engine does not stop, so its process ends anyway",
        &ngx_http_moe_drain.engine->label);

    _exit(0);
}
/* NOLINTEND(bugprone-signal-handler) */


/* Only an engine that has served has prompts to save. */
static ngx_msec_int_t
ngx_http_moe_drain_time_to_stop(ngx_http_moe_drain_t *d)
{
    moe_status *status = &d->engine->shared->status;

    ngx_msec_int_t left;

    if (atomic_load(&status->state) == MOE_STATE_READY) {
        return NGX_HTTP_MOE_EXIT_MOST
               + (ngx_msec_int_t) (status->memory.kv / NGX_HTTP_MOE_COPY_RATE);
    }

    left = (ngx_msec_int_t) (d->began + d->engine->model->drain_timeout
                             - ngx_current_msec);
    left = d->serve ? ngx_min(left, NGX_HTTP_MOE_EXIT_MOST) : 0;

    return ngx_max(left, NGX_HTTP_MOE_EXIT_LEAST);
}


void
ngx_http_moe_drain_alarm(ngx_http_moe_engine_t *engine)
{
    ngx_http_moe_drain_t *d = &ngx_http_moe_drain;

    ngx_msec_int_t   left;
    struct itimerval alarm = { 0 };

    d->engine = engine;
    (void) ngx_http_moe_drain_has_written(d);

    left = ngx_http_moe_drain_time_to_stop(d);

    alarm.it_value.tv_sec = left / 1000;
    alarm.it_value.tv_usec = left % 1000 * 1000;
    alarm.it_interval.tv_sec = NGX_HTTP_MOE_EXIT_MOST / 1000;

    /* this replaces the periodic timer of "timer_resolution" */

    (void) setitimer(ITIMER_REAL, &alarm, NULL);
    (void) signal(SIGALRM, ngx_http_moe_drain_stuck);
}
