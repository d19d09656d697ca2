/* An engine's life: starting its threads, taking sockets, and stopping. */
#include "engine/engine.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/socket.h>
#include <time.h>
#include <unistd.h>

/* Templates and JSON recurse, and the default follows `ulimit -s`. */
#define STACK_BYTES ((size_t)8 << 20)

void moe_log_line(void *context, moe_log_level level, const char *line)
{
    const moe_engine *engine = context;
    if (engine->host.log)
        engine->host.log(engine->host.context, level, line);
}

void moe_log(moe_engine *engine, moe_log_level level, const char *format, ...)
{
    char line[1024];
    va_list args;
    va_start(args, format);
    vsnprintf(line, sizeof(line), format, args);
    va_end(args);
    moe_log_line(engine, level, line);
}

void moe_notify_host(moe_engine *engine)
{
    if (engine->host.changed)
        engine->host.changed(engine->host.context);
}

void moe_wake_sockets(moe_engine *engine)
{
    eventfd_write(engine->wake, 1);
}

void moe_wake_steps(moe_engine *engine)
{
    engine->news = true;
    pthread_cond_signal(&engine->step_work);
}

void moe_rouse_steps(void *context)
{
    moe_engine *engine = context;
    pthread_mutex_lock(&engine->lock);
    moe_wake_steps(engine);
    pthread_mutex_unlock(&engine->lock);
}

static int fail_call(moe_error *err, const char *what, int number)
{
    char text[128];
    return moe_fail(err, MOE_E_SYSTEM, "cannot %s: %s", what,
                    strerror_r(number, text, sizeof(text)));
}

int moe_start_thread(void *argument, moe_thread *thread, void *(*run)(void *), const char *name,
                     moe_error *err)
{
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, STACK_BYTES);
    const int number = pthread_create(&thread->id, &attributes, run, argument);
    pthread_attr_destroy(&attributes);
    if (number)
        return fail_call(err, "start a thread", number);
    thread->running = true;
    pthread_setname_np(thread->id, name);
    return 0;
}

void moe_join_thread(const moe_thread *thread)
{
    if (thread->running)
        pthread_join(thread->id, NULL);
}

static int start_threads(moe_engine *engine, moe_error *err)
{
    engine->epoll = epoll_create1(EPOLL_CLOEXEC);
    engine->wake = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    struct epoll_event wake = {.events = EPOLLIN};
    if (engine->epoll < 0 || engine->wake < 0 ||
        epoll_ctl(engine->epoll, EPOLL_CTL_ADD, engine->wake, &wake) < 0)
        return fail_call(err, "watch sockets", errno);

    for (int i = 0; i < MOE_INTAKE_THREADS; i++)
        if (moe_start_thread(engine, &engine->intake_threads[i], moe_run_intake, "moe intake",
                             err) < 0)
            return -1;
    if (moe_start_thread(engine, &engine->socket_thread, moe_run_sockets, "moe sockets", err) < 0)
        return -1;
    return moe_start_thread(engine, &engine->step_thread, moe_run_steps, "moe steps", err);
}

static void init_locks(moe_engine *engine)
{
    pthread_condattr_t monotonic;
    pthread_condattr_init(&monotonic);
    pthread_condattr_setclock(&monotonic, CLOCK_MONOTONIC);
    pthread_cond_init(&engine->step_work, &monotonic);
    pthread_condattr_destroy(&monotonic);
    pthread_cond_init(&engine->intake_work, NULL);
    pthread_mutex_init(&engine->lock, NULL);
}

moe_engine *moe_engine_start(const moe_model *model, int index, const moe_host *host,
                             moe_error *err)
{
    if (index < 0 || index >= moe_model_engines(model)) {
        moe_fail(err, MOE_E_SYSTEM, "engine %d has not been planned", index);
        return NULL;
    }
    moe_engine *engine = calloc(1, sizeof(*engine));
    if (!engine) {
        moe_fail_memory(err);
        return NULL;
    }
    engine->model = model;
    engine->index = index;
    engine->host = *host;
    if (!host->totals)
        engine->host.totals = &engine->own_totals;
    TAILQ_INIT(&engine->clients);
    init_locks(engine);

    /* An engine that died may have left its own figures. */
    host->status->state = MOE_STATE_LOADING;
    host->status->loaded_percent = 0;
    moe_publish_plan(engine);
    moe_publish_load(engine);
    if (start_threads(engine, err) == 0)
        return engine;
    moe_engine_stop(engine);
    return NULL;
}

static void turn_away(int socket, int number)
{
    struct {
        moe_frame frame;
        moe_error err;
    } answer = {.frame = {MOE_FRAME_ERROR, sizeof(moe_error)}};
    fail_call(&answer.err, "take the request", number);
    send(socket, &answer, sizeof(answer), MSG_DONTWAIT | MSG_NOSIGNAL);
    close(socket);
}

void moe_engine_submit(moe_engine *engine, int socket)
{
    moe_client *client = malloc(sizeof(*client));
    if (!client) {
        turn_away(socket, ENOMEM);
        return;
    }
    pthread_mutex_lock(&engine->lock);
    *client = (moe_client){
        .engine = engine, .socket = socket, .unread = sizeof(moe_job), .events = EPOLLIN};
    struct epoll_event event = {EPOLLIN, {.ptr = client}};
    if (epoll_ctl(engine->epoll, EPOLL_CTL_ADD, socket, &event) == 0) {
        TAILQ_INSERT_TAIL(&engine->clients, client, link);
        engine->client_count++;
    } else {
        turn_away(socket, errno);
        free(client);
    }
    pthread_mutex_unlock(&engine->lock);
}

void moe_engine_lift_paces(moe_engine *engine)
{
    pthread_mutex_lock(&engine->lock);
    engine->paces_lifted = true;
    moe_wake_steps(engine);
    pthread_mutex_unlock(&engine->lock);
}

void moe_engine_spill(moe_engine *engine)
{
    engine->spilling = true;
    moe_rouse_steps(engine);
}

void moe_engine_expect_heir(moe_engine *engine)
{
    engine->has_heir = true;
}

int moe_engine_jobs(moe_engine *engine)
{
    return engine->client_count;
}

/* The step thread may be far from the end of a step, and the jobs need not wait for that. */
static void announce_stop(moe_engine *engine)
{
    moe_error err;
    moe_fail(&err, MOE_E_UNAVAILABLE, "the engine is stopping");
    pthread_mutex_lock(&engine->lock);
    for (moe_client *client = moe_first(engine); client; client = moe_next(client)) {
        if (client->stage != MOE_STAGE_CLOSING)
            moe_client_frame(client, MOE_FRAME_ERROR, &err, sizeof(err));
        moe_client_flush(client);
        moe_client_hang_up(client);
        shutdown(client->socket, SHUT_RDWR);
    }
    pthread_mutex_unlock(&engine->lock);
}

void moe_engine_stop(moe_engine *engine)
{
    pthread_mutex_lock(&engine->lock);
    engine->stopping = true;
    pthread_cond_broadcast(&engine->intake_work);
    moe_wake_steps(engine);
    moe_wake_sockets(engine);
    pthread_mutex_unlock(&engine->lock);

    moe_join_thread(&engine->socket_thread);
    announce_stop(engine);
    for (int i = 0; i < MOE_INTAKE_THREADS; i++)
        moe_join_thread(&engine->intake_threads[i]);
    moe_join_thread(&engine->step_thread);

    for (moe_client *client = TAILQ_FIRST(&engine->clients); client;) {
        moe_client *next = TAILQ_NEXT(client, link);
        moe_queue_leave(client);
        moe_client_free(client);
        client = next;
    }
    close(engine->wake);
    close(engine->epoll);
    pthread_cond_destroy(&engine->step_work);
    pthread_cond_destroy(&engine->intake_work);
    pthread_mutex_destroy(&engine->lock);
    free(engine);
}
