/*
 * The intake threads: parse, render and tokenize. Large bodies are opened one at a time, which
 * bounds the memory of their JSON trees and leaves the other threads to small ones.
 */
#include "engine/engine.h"

static bool is_large(const moe_client *client)
{
    return client->job.body_size >= MOE_LARGE_BODY;
}

static moe_client *next_job(const moe_engine *engine)
{
    for (moe_client *client = moe_first(engine); client; client = moe_next(client))
        if (client->stage == MOE_STAGE_READ && !(is_large(client) && engine->opening_large))
            return client;
    return NULL;
}

/* Answers with HEAD, and with all the rest if there is nothing to generate. */
static void acknowledge(moe_client *client)
{
    const moe_head head = {moe_exchange_streams(client->exchange)};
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
    engine->opening_large |= is_large(client);
    pthread_mutex_unlock(&engine->lock);

    moe_error err = {0};
    const moe_str body = {client->body.data, client->body.size};
    client->exchange = moe_exchange_open(&engine->model->service, &client->job, body, &err);
    moe_buf_free(&client->body);

    pthread_mutex_lock(&engine->lock);
    if (is_large(client)) {
        engine->opening_large = false;
        pthread_cond_signal(&engine->intake_work);
    }
    if (!client->exchange)
        moe_client_close(client, &err);
    else if (engine->failure.kind)
        moe_client_close(client, &engine->failure);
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
