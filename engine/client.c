/* The frames that answer a job, and their way out. */
#include <errno.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/socket.h>
#include <unistd.h>

#include "engine/base/numbers.h"
#include "engine/engine.h"

#define BODY_PIECE (64 << 10)

/* A reply that is not streamed reports its usage only this often, to spare the host's wake-ups. */
#define USAGE_TOKENS 16

/* A frame is added whole or not at all, so the stream stays readable when memory runs out. */
void moe_client_frame(moe_client *client, moe_frame_kind kind, const void *payload, size_t size)
{
    const moe_frame frame = {kind, (uint32_t)size};
    if (!moe_buf_reserve(&client->outbox, sizeof(frame) + size))
        return;
    moe_buf_add(&client->outbox, &frame, sizeof(frame));
    moe_buf_add(&client->outbox, payload, size);
}

static int32_t ms_until(const moe_client *client, double moment)
{
    return moment > 0 ? (int32_t)fmin(moment - (double)client->job.since_ms, INT32_MAX) : -1;
}

static moe_usage usage_of(const moe_client *client)
{
    moe_usage usage = moe_exchange_usage(client->exchange);
    usage.computed_tokens = (uint32_t)client->request.computed;
    usage.cached_tokens = (uint32_t)client->request.cached;
    if (client->started_at > 0)
        moe_write_cache_status(usage.cache_status, sizeof(usage.cache_status),
                               &client->request.outcome);
    usage.queue_ms = ms_until(client, client->started_at);
    usage.first_token_ms = ms_until(client, client->first_token_at);
    return usage;
}

static bool is_due(const moe_client *client, const moe_usage *usage)
{
    const moe_usage *before = &client->reported;
    return usage->prompt_tokens != before->prompt_tokens ||
           usage->computed_tokens != before->computed_tokens ||
           usage->completion_tokens - before->completion_tokens >= USAGE_TOKENS ||
           usage->first_token_ms != before->first_token_ms ||
           client->pace.allowance != MOE_UNLIMITED;
}

int moe_client_collect(moe_client *client, bool last, moe_error *err)
{
    moe_buf *output = moe_exchange_output(client->exchange);
    if (output->failed)
        return moe_fail_memory(err);

    const moe_usage usage = usage_of(client);
    const bool due = last || output->size > 0 || is_due(client, &usage);
    if (due && memcmp(&usage, &client->reported, sizeof(usage)) != 0) {
        moe_client_frame(client, MOE_FRAME_USAGE, &usage, sizeof(usage));
        client->reported = usage;
    }

    const size_t piece = moe_exchange_streams(client->exchange) ? output->size : BODY_PIECE;
    for (size_t at = 0; at < output->size; at += piece)
        moe_client_frame(client, MOE_FRAME_DATA, output->data + at,
                         moe_least_size(output->size - at, piece));
    moe_buf_truncate(output, 0);
    return client->outbox.failed ? moe_fail_memory(err) : 0;
}

static void watch(moe_client *client)
{
    const bool reads = client->unread || client->listening;
    const uint32_t events = (reads ? EPOLLIN : 0) | (client->outbox.size ? EPOLLOUT : 0);
    if (events == client->events)
        return;
    client->events = events;
    epoll_ctl(client->engine->epoll, EPOLL_CTL_MOD, client->socket,
              &(struct epoll_event){events, {.ptr = client}});
}

void moe_client_flush(moe_client *client)
{
    moe_buf *outbox = &client->outbox;
    while (!client->gone && client->sent < outbox->size) {
        const ssize_t count = send(client->socket, outbox->data + client->sent,
                                   outbox->size - client->sent, MSG_DONTWAIT | MSG_NOSIGNAL);
        if (count >= 0)
            client->sent += (size_t)count;
        else if (errno == EAGAIN)
            break;
        else if (errno != EINTR)
            moe_client_hang_up(client);
    }
    if (client->sent >= outbox->size - client->sent) {
        moe_buf_drop_front(outbox, client->sent);
        client->sent = 0;
    }
    if (!client->gone)
        watch(client);
}

void moe_client_close(moe_client *client, const moe_error *err)
{
    moe_buf_free(&client->body);
    client->outbox.failed = false;
    moe_client_frame(client, err ? MOE_FRAME_ERROR : MOE_FRAME_END, err, err ? sizeof(*err) : 0);
    client->stage = MOE_STAGE_CLOSING;
    moe_publish_load(client->engine);
    moe_client_flush(client);
    moe_wake_sockets(client->engine);
}

static bool is_in_use(const moe_client *client)
{
    return client->stage == MOE_STAGE_OPENING || client->stage == MOE_STAGE_RUNNING;
}

void moe_client_dismiss(moe_client *client, const moe_error *err)
{
    if (!is_in_use(client) && client->stage != MOE_STAGE_CLOSING)
        moe_client_close(client, err);
}

void moe_client_hang_up(moe_client *client)
{
    moe_engine *engine = client->engine;
    if (client->gone)
        return;
    client->gone = true;
    epoll_ctl(engine->epoll, EPOLL_CTL_DEL, client->socket, NULL);
    if (client->stage == MOE_STAGE_RUNNING)
        moe_wake_steps(engine);
    if (is_in_use(client))
        return;
    client->stage = MOE_STAGE_CLOSING;
    moe_publish_load(engine);
    moe_wake_sockets(engine);
}

void moe_client_free(moe_client *client)
{
    /* Closing would not end the watch if a forked child still had the descriptor. */
    epoll_ctl(client->engine->epoll, EPOLL_CTL_DEL, client->socket, NULL);
    close(client->socket);
    moe_exchange_free(client->exchange);
    moe_buf_free(&client->body);
    moe_buf_free(&client->outbox);
    free(client);
}
