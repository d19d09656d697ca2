/* The socket thread: reads jobs, sends what a socket would not take at once, and sees hang-ups. */
#include <errno.h>
#include <math.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/socket.h>

#include "engine/base/clock.h"
#include "engine/base/numbers.h"
#include "engine/engine.h"

#define EVENTS 64
#define SLICE (64 << 10)

static void set_pace(moe_client *client, moe_pace pace)
{
    client->pace =
        (moe_pace){pace.allowance, isfinite(pace.per_second) ? fmax(pace.per_second, 0) : 0};
    client->paced_at = moe_now_ms();
}

/* A refused job's body is still read, and dropped, so that the sender can get to the answer. */
static int accept_job(moe_client *client, moe_error *err)
{
    moe_job *job = &client->job;
    if (job->version != MOE_JOB_VERSION)
        return moe_fail(err, MOE_E_SYSTEM, "a job has version %u, not %d; restart the server",
                        job->version, MOE_JOB_VERSION);
    job->id[sizeof(job->id) - 1] = job->model[sizeof(job->model) - 1] = '\0';
    client->unread = job->body_size;

    if (client->engine->failure.kind) {
        *err = client->engine->failure;
        return -1;
    }
    if (job->body_size > MOE_QUEUE_BYTES)
        return moe_fail(err, MOE_E_TOO_LARGE, "a request body may have at most %s",
                        moe_format_size(MOE_QUEUE_BYTES).text);
    if (!moe_weight_is_valid(job->weight))
        return moe_fail(err, MOE_E_SYSTEM, "a job has a weight of %g", job->weight);
    if (moe_queue_enter(client, err) < 0)
        return -1;
    if (!moe_buf_reserve(&client->body, job->body_size))
        return moe_fail_memory(err);
    client->stage = MOE_STAGE_BODY;
    set_pace(client, job->pace);
    moe_publish_load(client->engine);
    return 0;
}

static void take_input(moe_client *client, const char *data, size_t size)
{
    moe_error err;
    if (client->stage == MOE_STAGE_HEADER)
        memcpy((char *)(&client->job + 1) - client->unread, data, size);
    else if (client->stage == MOE_STAGE_BODY)
        moe_buf_add(&client->body, data, size);
    client->unread -= size;

    if (client->stage == MOE_STAGE_HEADER && !client->unread && accept_job(client, &err) < 0)
        moe_client_close(client, &err);
    if (client->stage == MOE_STAGE_BODY && !client->unread) {
        client->listening = true;
        moe_intake_add(client);
    }
}

/* One slice, so that a large body takes turns with the other sockets. */
static void receive(moe_client *client)
{
    char slice[SLICE];
    const size_t wanted = moe_least_size(client->unread, SLICE);
    const ssize_t size = recv(client->socket, slice, wanted, MSG_DONTWAIT);
    if (size > 0) {
        take_input(client, slice, (size_t)size);
    } else if (size == 0) {
        moe_error err;
        moe_fail(&err, MOE_E_INVALID, "the request ended before all of it had arrived");
        client->unread = 0;
        moe_client_dismiss(client, &err);
    } else if (errno != EAGAIN && errno != EINTR) {
        moe_client_hang_up(client);
    }
}

static void receive_pace(moe_client *client)
{
    const size_t have = client->next_pace_size;
    const ssize_t size = recv(client->socket, (char *)&client->next_pace + have,
                              sizeof(moe_pace) - have, MSG_DONTWAIT);
    if (size == 0)
        client->listening = false;
    else if (size < 0 && errno != EAGAIN && errno != EINTR)
        moe_client_hang_up(client);
    if (size <= 0)
        return;
    client->next_pace_size = (have + (size_t)size) % sizeof(moe_pace);
    if (client->next_pace_size == 0) {
        set_pace(client, client->next_pace);
        moe_wake_steps(client->engine);
    }
}

static void serve(moe_client *client, uint32_t events)
{
    if (events & (EPOLLHUP | EPOLLERR))
        moe_client_hang_up(client);
    if (client->gone)
        return;
    if (events & EPOLLIN && client->unread)
        receive(client);
    else if (events & EPOLLIN && client->listening)
        receive_pace(client);
    moe_client_flush(client);
    if (client->stage == MOE_STAGE_RUNNING && !client->outbox.size)
        moe_wake_steps(client->engine); /* it may be paused */
}

static moe_client *remove_finished(moe_engine *engine)
{
    for (moe_client *client = moe_first(engine); client; client = moe_next(client)) {
        const bool quiet = client->gone || (!client->outbox.size && !client->unread);
        if (client->stage == MOE_STAGE_CLOSING && quiet) {
            TAILQ_REMOVE(&engine->clients, client, link);
            moe_queue_leave(client);
            return client;
        }
    }
    return NULL;
}

/* Only this thread frees jobs, and only between waits, so no event names a freed one. */
static void free_finished(moe_engine *engine)
{
    for (;;) {
        pthread_mutex_lock(&engine->lock);
        moe_client *client = remove_finished(engine);
        pthread_mutex_unlock(&engine->lock);
        if (!client)
            return;
        engine->client_count--;
        moe_client_free(client);
        moe_notify_host(engine);
    }
}

void *moe_run_sockets(void *argument)
{
    moe_engine *engine = argument;
    while (!engine->stopping) {
        struct epoll_event events[EVENTS];
        const int count = epoll_wait(engine->epoll, events, EVENTS, -1);
        for (int i = 0; i < count; i++) {
            eventfd_t wakes;
            pthread_mutex_lock(&engine->lock);
            if (events[i].data.ptr)
                serve(events[i].data.ptr, events[i].events);
            else
                eventfd_read(engine->wake, &wakes);
            pthread_mutex_unlock(&engine->lock);
        }
        free_finished(engine);
    }
    return NULL;
}
