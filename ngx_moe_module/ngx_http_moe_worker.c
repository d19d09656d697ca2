/*
 * The engine's worker: an extra nginx worker that takes no connections. The
 * master supervises it like any other. It waits for its turn, starts the
 * engine and feeds it from the door; when told to quit it drains. It exits on
 * its own when it has lost its GPU, which only a new process can use again.
 */

#include "ngx_moe_module/ngx_http_moe.h"

#include <pthread.h>


/* All in milliseconds. */
#define NGX_HTTP_MOE_TURN_POLL    25
#define NGX_HTTP_MOE_STABLE       60000 /* a later crash is a first crash */
#define NGX_HTTP_MOE_BACK_OFF     1000
#define NGX_HTTP_MOE_MAX_BACK_OFF 32000
#define NGX_HTTP_MOE_LAST_FRAMES  1000 /* a stalled job never takes its own */


typedef struct {
    ngx_http_moe_engine_t *self;
    moe_host               host;
    moe_engine            *engine;
    ngx_uint_t             pinning;
    ngx_uint_t             has_turn;
    ngx_connection_t      *door;
    ngx_event_t            start;
    ngx_event_t            retire;
    ngx_connection_t       timers; /* their data, which a debug log reads */
} ngx_http_moe_worker_t;


static ngx_http_moe_worker_t ngx_http_moe_worker;


static void
ngx_http_moe_leave_door(ngx_http_moe_worker_t *w)
{
    if (w->door == NULL) {
        return;
    }

    /* the socket stays open elsewhere, so epoll would not forget it */

    if (w->door->read->active) {
        (void) ngx_del_event(w->door->read, NGX_READ_EVENT, 0);
    }

    ngx_close_connection(w->door);
    w->door = NULL;
}


static ngx_uint_t
ngx_http_moe_is_lost(ngx_http_moe_worker_t *w)
{
    return atomic_load(&w->self->shared->status.state) == MOE_STATE_LOST;
}


static void
ngx_http_moe_publish_jobs(ngx_http_moe_worker_t *w, int arriving)
{
    atomic_store(&w->self->shared->jobs,
                 w->engine ? moe_engine_jobs(w->engine) + arriving : 0);
}


static void
ngx_http_moe_retire(ngx_event_t *ev)
{
    ngx_http_moe_mailbox_flush();

    ngx_log_error(NGX_LOG_ERR, ev->log, 0,
                  "%V: the engine exits, as only a new process can use the GPU",
                  &ngx_http_moe_worker.self->label);

    /* CUDA's exit handlers could hang; code 2 would prevent the respawn */

    _exit(1);
}


static void
ngx_http_moe_changed_handler(ngx_event_t *rev)
{
    ngx_http_moe_worker_t *w = &ngx_http_moe_worker;
    ngx_connection_t      *c = rev->data;

    if (w->engine && ngx_http_moe_is_lost(w)) {
        ngx_http_moe_leave_door(w);

        if (moe_engine_jobs(w->engine) == 0) {
            ngx_http_moe_retire(&w->retire);
        }

        if (!w->retire.timer_set) {
            ngx_add_timer(&w->retire, NGX_HTTP_MOE_LAST_FRAMES);
        }

        return;
    }

    ngx_http_moe_publish_jobs(w, 0);

    /* set when worker_shutdown_timeout runs out */

    if (c->close && w->engine) {
        ngx_http_moe_drain_cut(w->self, "worker_shutdown_timeout");
    }

    ngx_http_moe_drain_check();
}


static ngx_uint_t
ngx_http_moe_take_jobs(void)
{
    ngx_http_moe_worker_t *w = &ngx_http_moe_worker;

    ngx_int_t    rc;
    ngx_uint_t   taken;
    ngx_socket_t s;

    for (taken = 0; !ngx_http_moe_is_lost(w); taken++) {

        /* a job must count somewhere also on its way out of the door */

        ngx_http_moe_publish_jobs(w, 1);

        rc = ngx_http_moe_door_receive(w->self->door, &s, ngx_cycle->log);

        if (rc == NGX_OK && w->engine) {
            moe_engine_submit(w->engine, s);

        } else if (rc == NGX_OK) {
            (void) ngx_close_socket(s);

        } else if (rc != NGX_DECLINED) {
            break;
        }
    }

    ngx_http_moe_publish_jobs(w, 0);

    return taken;
}


static void
ngx_http_moe_door_handler(ngx_event_t *rev)
{
    ngx_http_moe_worker_t *w = &ngx_http_moe_worker;

    if (!w->door->close) {
        (void) ngx_http_moe_take_jobs();
        return;
    }

    atomic_store(&w->self->shared->staying, 0);
    ngx_http_moe_leave_door(w);

    /* all new requests wait for this engine to finish; debts still count */

    if (w->engine) {
        moe_engine_lift_paces(w->engine);
        moe_engine_spill(w->engine);
    }

    ngx_http_moe_drain_start(w->self, ngx_http_moe_take_jobs);
}


static void
ngx_http_moe_give_up(ngx_http_moe_worker_t *w, const char *cause)
{
    moe_status *status = &w->self->shared->status;

    ngx_log_error(NGX_LOG_ERR, ngx_cycle->log, 0, "%V: %s", &w->self->label,
                  cause);

    ngx_cpystrn((u_char *) status->cause, (u_char *) cause,
                sizeof(status->cause));

    atomic_store(&status->state, MOE_STATE_FAILED);
}


static void
ngx_http_moe_start_engine(ngx_http_moe_worker_t *w)
{
    sigset_t  blocked, saved;
    moe_error err;

    w->self->shared->started = ngx_max(ngx_current_msec, 1);
    atomic_store(&w->self->shared->phase, NGX_HTTP_MOE_RUNNING);

    /* a signal that woke an engine thread would not wake the event loop */

    sigfillset(&blocked);
    sigdelset(&blocked, SIGSEGV);
    sigdelset(&blocked, SIGBUS);
    sigdelset(&blocked, SIGFPE);
    sigdelset(&blocked, SIGILL);

    pthread_sigmask(SIG_BLOCK, &blocked, &saved);
    w->engine =
        moe_engine_start(w->self->model->model, w->self->index, &w->host, &err);
    pthread_sigmask(SIG_SETMASK, &saved, NULL);

    if (w->engine == NULL) {
        ngx_http_moe_give_up(w, err.message);
    }

    w->door = ngx_http_moe_watch(w->self->door->inside,
                                 ngx_http_moe_door_handler, ngx_cycle->log);

    if (w->door == NULL) {
        ngx_http_moe_give_up(w, "cannot wait for requests");
        return;
    }

    /* a quitting worker closes its idle connections: that is the signal */

    w->door->idle = 1;
    w->door->shared = 1;
}


static void
ngx_http_moe_wait_for_cards(ngx_event_t *ev)
{
    ngx_http_moe_worker_t *w = &ngx_http_moe_worker;

    if (ngx_exiting) {
        return;
    }

    switch (ngx_http_moe_cards_take(w->self, (ngx_cycle_t *) ngx_cycle)) {

    case NGX_OK:
        ngx_http_moe_start_engine(w);
        break;

    case NGX_AGAIN:
        atomic_store(&w->self->shared->phase, NGX_HTTP_MOE_WAITING_FOR_CARD);
        ngx_add_timer(ev, NGX_HTTP_MOE_TURN_POLL);
        break;

    default:
        ngx_http_moe_give_up(w, "cannot take the lock of its GPU");
    }
}


/* nginx respawns at once, so the pause between crashes is taken here. */
static ngx_msec_t
ngx_http_moe_back_off(ngx_http_moe_shared_t *shared)
{
    ngx_msec_t delay;
    ngx_uint_t crashes;

    crashes = atomic_load(&shared->crashes);

    if (shared->started) {
        if (ngx_current_msec - shared->started >= NGX_HTTP_MOE_STABLE) {
            crashes = 0;
        }

        atomic_store(&shared->crashes, ++crashes);
        shared->started = 0;
    }

    if (crashes < 2) {
        return 0;
    }

    delay = NGX_HTTP_MOE_BACK_OFF;

    while (--crashes > 1 && delay < NGX_HTTP_MOE_MAX_BACK_OFF) {
        delay *= 2;
    }

    return delay;
}


/* A crashed engine has left its last state behind. */
static void
ngx_http_moe_take_over(ngx_http_moe_worker_t *w)
{
    ngx_http_moe_shared_t *shared = w->self->shared;

    w->has_turn = 1;

    atomic_store(&shared->staying, 1);
    atomic_store(&shared->phase, NGX_HTTP_MOE_STARTING);
    atomic_store(&shared->jobs, 0);
    atomic_store(&shared->cut, 0);

    ngx_memzero(shared->loss, sizeof(shared->loss));

    if (ngx_http_moe_is_lost(w)) {
        ngx_memcpy(shared->loss, shared->status.cause, sizeof(shared->loss));
    }

    ngx_memzero(&shared->status, sizeof(moe_status));
}


static void
ngx_http_moe_wait_for_turn(ngx_event_t *ev)
{
    ngx_http_moe_worker_t *w = &ngx_http_moe_worker;
    ngx_http_moe_shared_t *shared = w->self->shared;

    ngx_int_t  rc;
    ngx_msec_t delay;

    rc = ngx_http_moe_door_take(w->self->door, ev->log);

    if (rc == NGX_AGAIN) {
        if (!atomic_load(&shared->staying)) {
            atomic_store(&shared->phase, NGX_HTTP_MOE_WAITING);
        }

        ngx_add_timer(ev, NGX_HTTP_MOE_TURN_POLL);
        return;
    }

    if (rc != NGX_OK) {
        ngx_http_moe_give_up(w, "cannot take the engine's lock");
        return;
    }

    ngx_http_moe_take_over(w);
    ngx_http_moe_homes_load(w->self);

    delay = ngx_http_moe_back_off(shared);

    if (delay) {
        ngx_log_error(NGX_LOG_ERR, ev->log, 0,
                      "%V: the engine crashed %ud times in a row, "
                      "starting it again in %M s",
                      &w->self->label, atomic_load(&shared->crashes),
                      delay / 1000);

        atomic_store(&shared->phase, NGX_HTTP_MOE_BACKING_OFF);
    }

    ev->handler = ngx_http_moe_wait_for_cards;
    ngx_add_timer(ev, delay);
}


/* Runs from the event loop, as nginx sets its own title after init_process. */
static void
ngx_http_moe_begin(ngx_event_t *ev)
{
    ngx_http_moe_engine_t *self = ngx_http_moe_worker.self;

    u_char title[sizeof("moe engine  #") + MOE_NAME_SIZE + NGX_INT32_LEN],
        *last;

    last = ngx_sprintf(title, "moe engine %*s",
                       ngx_min(self->model->name.len, MOE_NAME_SIZE),
                       self->model->name.data);

    if (self->model->nengines > 1) {
        last = ngx_sprintf(last, " #%d", self->index);
    }

    *last = '\0';

    ngx_setproctitle((char *) title);

    if (ngx_http_moe_worker.pinning) {
        moe_model_touch(self->model->model);
        ngx_http_moe_door_part(self->door, NGX_HTTP_MOE_PINNER);
    }

    ev->handler = ngx_http_moe_wait_for_turn;
    ev->handler(ev);
}


ngx_int_t
ngx_http_moe_become_engine(ngx_cycle_t *cycle, ngx_http_moe_engine_t *engine)
{
    ngx_http_moe_worker_t *w = &ngx_http_moe_worker;

    w->self = engine;
    w->host.cache_file = engine->door->cache;

    if (engine->cache_folder) {
        w->host.cache_folder = strrchr(engine->cache_folder, '/') + 1;
    }

    /* the old engine stays until this one has locked their shared pages */

    w->pinning = engine->model->inherits && engine->model->mlock_error == 0
                 && ngx_http_moe_door_attended(engine->door);

    if (w->pinning) {
        ngx_http_moe_door_join(engine->door, NGX_HTTP_MOE_PINNER);
    }

    /* only now: the old engine leaves on seeing an heir and no pinner */

    ngx_http_moe_door_join(engine->door, NGX_HTTP_MOE_HEIR);

    w->retire.handler = ngx_http_moe_retire;
    w->retire.log = cycle->log;
    w->retire.data = &w->timers;

    w->start = w->retire;
    w->start.handler = ngx_http_moe_begin;
    w->start.cancelable = 1;

    ngx_add_timer(&w->start, 0);

    return ngx_http_moe_mailbox_open(engine, &w->host,
                                     ngx_http_moe_changed_handler);
}


static void
ngx_http_moe_stop_engine(ngx_http_moe_worker_t *w)
{
    ngx_http_moe_drain_alarm(w->self);

    /* after a fast stop an heir is about to leave too */

    if (!ngx_terminate
        && ngx_http_moe_door_has(w->self->door, NGX_HTTP_MOE_HEIR)) {
        moe_engine_expect_heir(w->engine);

    } else {
        ngx_http_moe_homes_save(w->self);
    }

    moe_engine_stop(w->engine);
}


void
ngx_http_moe_exit_process(ngx_cycle_t *cycle)
{
    ngx_http_moe_worker_t *w = &ngx_http_moe_worker;

    if (w->self == NULL) {
        return;
    }

    ngx_http_moe_leave_door(w);

    if (w->has_turn) {
        w->self->shared->started = 0;
        atomic_store(&w->self->shared->crashes, 0);
    }

    if (w->engine) {
        ngx_http_moe_stop_engine(w);
    }

    ngx_http_moe_mailbox_close();
}
