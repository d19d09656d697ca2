/*
 * The intake threads: parse, render and tokenize. Keys share them by weight, counted in bytes.
 * Large bodies are opened one at a time, which bounds the memory of their JSON trees, and one
 * thread is always left to small ones. Each new image is then checked in a turn of its own, as if
 * it were a body, since a small file can hold many pixels.
 */
#include <math.h>

#include "engine/engine.h"

#define MEDIUM_BODY (64 << 10)

/* What opening a job costs beside its body, in bytes. */
#define OVERHEAD 1024

#define PIXELS_A_BYTE 8

static bool is_large(const moe_client *client)
{
    return client->intake_cost >= MOE_LARGE_BODY;
}

static bool is_small(const moe_client *client)
{
    return client->intake_cost < MEDIUM_BODY;
}

/* A body is due when it would be done if every key with work had its share all the time. */
static void line_up(moe_client *client, uint64_t cost)
{
    moe_caller *caller = client->caller;
    client->intake_cost = cost;
    caller->intake_due = fmax(caller->intake_due, client->engine->intake_clock) +
                         (double)(cost + OVERHEAD) / caller->weight;
    client->intake_due = caller->intake_due;
    client->stage = MOE_STAGE_READ;
    pthread_cond_signal(&client->engine->intake_work);
}

void moe_intake_add(moe_client *client)
{
    line_up(client, client->job.body_size);
}

static bool may_open(const moe_engine *engine, const moe_client *client)
{
    return client->stage == MOE_STAGE_READ && !(is_large(client) && engine->opening_large) &&
           (is_small(client) || engine->opening_medium < MOE_INTAKE_THREADS - 1);
}

static moe_client *next_job(const moe_engine *engine)
{
    moe_client *found = NULL;
    for (moe_client *client = moe_first(engine); client; client = moe_next(client))
        if (may_open(engine, client) && (!found || client->intake_due < found->intake_due))
            found = client;
    return found;
}

/* Answers with HEAD, and with all the rest if there is nothing to generate. */
static void acknowledge(moe_client *client)
{
    const moe_head head = moe_exchange_head(client->exchange);
    moe_request *request = &client->request;
    moe_error err;
    request->tasks = moe_exchange_tasks(client->exchange, &request->task_count);
    moe_client_frame(client, MOE_FRAME_HEAD, &head, sizeof(head));
    if (moe_client_collect(client, request->task_count == 0, &err) < 0) {
        moe_client_close(client, &err);
    } else if (request->task_count == 0 || client->gone) {
        moe_client_close(client, NULL);
    } else {
        client->stage = MOE_STAGE_OPEN;
        moe_client_flush(client);
        moe_wake_steps(client->engine);
    }
}

/* Holds the lock on entry and on return, but not in between. */
static void open_job(moe_engine *engine, moe_client *client)
{
    client->stage = MOE_STAGE_OPENING;
    engine->intake_clock = fmax(engine->intake_clock, client->intake_due);
    engine->opening_medium += !is_small(client);
    engine->opening_large |= is_large(client);
    pthread_mutex_unlock(&engine->lock);

    moe_error err = {0};
    const moe_str body = moe_buf_str(&client->body);
    if (client->exchange)
        moe_exchange_check_image(client->exchange, &err);
    else
        client->exchange = moe_exchange_open(&engine->model->service, &client->job, body, &err);
    const int pixels = client->exchange ? moe_exchange_next_image(client->exchange) : 0;
    moe_buf_free(&client->body);

    pthread_mutex_lock(&engine->lock);
    if (!is_small(client)) {
        engine->opening_medium--;
        engine->opening_large &= !is_large(client);
        pthread_cond_broadcast(&engine->intake_work);
    }
    if (!client->exchange || err.kind)
        moe_client_close(client, &err);
    else if (engine->failure.kind)
        moe_client_close(client, &engine->failure);
    else if (moe_queue_drop_ousted(client))
        return;
    else if (pixels && !client->gone)
        line_up(client, (uint64_t)pixels / PIXELS_A_BYTE);
    else
        acknowledge(client);
}

void *moe_run_intake(void *argument)
{
    moe_engine *engine = argument;
    pthread_mutex_lock(&engine->lock);
    while (!engine->stopping) {
        moe_client *client = next_job(engine);
        if (client)
            open_job(engine, client);
        else
            pthread_cond_wait(&engine->intake_work, &engine->lock);
    }
    pthread_mutex_unlock(&engine->lock);
    return NULL;
}
