/*
 * Reads an engine's frames. Nothing is read while the client is behind, which
 * fills the socket and so pauses the job.
 */

#include "ngx_moe_module/ngx_http_moe_request.h"


static ngx_uint_t
ngx_http_moe_frame_valid(ngx_http_moe_ctx_t *ctx)
{
    moe_frame *frame = &ctx->reader.frame;

    switch (frame->kind) {

    case MOE_FRAME_HEAD:
        return !ctx->accepted && frame->size == sizeof(moe_head);

    case MOE_FRAME_DATA:
        return ctx->accepted;

    case MOE_FRAME_USAGE:
        return frame->size == sizeof(moe_usage);

    case MOE_FRAME_ERROR:
        return frame->size == sizeof(moe_error);

    case MOE_FRAME_END:
        return ctx->accepted && frame->size == 0;

    default:
        return 0;
    }
}


static ssize_t
ngx_http_moe_recv(ngx_http_moe_ctx_t *ctx, void *to, size_t size)
{
    ssize_t                n;
    ngx_http_moe_reader_t *reader = &ctx->reader;

    if (reader->ahead_pos == reader->ahead_last) {

        if (size >= sizeof(reader->ahead)) {
            return recv(ctx->engine->fd, to, size, 0);
        }

        n = recv(ctx->engine->fd, reader->ahead, sizeof(reader->ahead), 0);
        if (n <= 0) {
            return n;
        }

        reader->ahead_pos = 0;
        reader->ahead_last = n;
    }

    n = ngx_min(size, reader->ahead_last - reader->ahead_pos);

    ngx_memcpy(to, reader->ahead + reader->ahead_pos, n);
    reader->ahead_pos += n;

    return n;
}


/* Returns a count of bytes, NGX_AGAIN, or NGX_DONE if the engine is gone. */
static ssize_t
ngx_http_moe_receive(ngx_http_moe_ctx_t *ctx, void *to, size_t size)
{
    ssize_t n;

    n = ngx_http_moe_recv(ctx, to, size);

    if (n > 0) {
        ctx->reader.received += n;
        return n;
    }

    if (n == -1 && ngx_socket_errno == NGX_EAGAIN) {
        ctx->engine->read->ready = 0;
        return NGX_AGAIN;
    }

    return NGX_DONE;
}


static ssize_t
ngx_http_moe_receive_data(ngx_http_moe_ctx_t *ctx, size_t rest)
{
    ssize_t    n;
    ngx_buf_t *b;

    b = ngx_http_moe_output_room(ctx);
    if (b == NULL) {
        return NGX_ERROR;
    }

    n = ngx_http_moe_receive(ctx, b->last,
                             ngx_min(rest, (size_t) (b->end - b->last)));

    if (n > 0) {
        b->last += n;
        ctx->length += n;
    }

    return n;
}


static ssize_t
ngx_http_moe_receive_events(ngx_http_moe_ctx_t *ctx, size_t rest)
{
    size_t      size = ctx->reader.frame.size;
    ngx_str_t  *room = &ctx->reader.events;
    ngx_pool_t *pool = ctx->request->pool;

    if (room->len < size) {

        if (room->data) {
            (void) ngx_pfree(pool, room->data);
        }

        room->len = ngx_max(size, 2 * room->len);

        room->data = ngx_pnalloc(pool, room->len);
        if (room->data == NULL) {
            return NGX_ERROR;
        }
    }

    return ngx_http_moe_receive(ctx, room->data + size - rest, rest);
}


static ssize_t
ngx_http_moe_skip_data(ngx_http_moe_ctx_t *ctx, size_t rest)
{
    u_char scrap[4096];

    return ngx_http_moe_receive(ctx, scrap, ngx_min(rest, sizeof(scrap)));
}


/* Returns NGX_OK for a whole frame, NGX_AGAIN for less, or NGX_DONE. */
static ngx_int_t
ngx_http_moe_read_frame(ngx_http_moe_ctx_t *ctx,
                        ssize_t (*take_data)(ngx_http_moe_ctx_t *ctx,
                                             size_t              rest))
{
    ngx_http_moe_reader_t *reader = &ctx->reader;

    size_t  have;
    ssize_t n;

    if (reader->received < sizeof(moe_frame)) {
        n = ngx_http_moe_receive(ctx,
                                 (u_char *) &reader->frame + reader->received,
                                 sizeof(moe_frame) - reader->received);

        if (reader->received < sizeof(moe_frame)) {
            return n < 0 ? n : NGX_AGAIN;
        }

        if (!ngx_http_moe_frame_valid(ctx)) {
            ngx_log_error(NGX_LOG_ALERT, ctx->engine->log, 0,
                          "moe engine sent a bad frame of kind %uD, size %uD",
                          reader->frame.kind, reader->frame.size);
            return NGX_DONE;
        }
    }

    have = reader->received - sizeof(moe_frame);

    if (have < reader->frame.size) {
        n = reader->frame.kind == MOE_FRAME_DATA
                ? take_data(ctx, reader->frame.size - have)
                : ngx_http_moe_receive(ctx, (u_char *) &reader->payload + have,
                                       reader->frame.size - have);
        if (n < 0) {
            return n;
        }

        have += n;
    }

    return have == reader->frame.size ? NGX_OK : NGX_AGAIN;
}


static ngx_int_t
ngx_http_moe_accepted(ngx_http_moe_ctx_t *ctx, moe_head *head)
{
    moe_error err;

    ctx->accepted = 1;
    ctx->events.head = *head;

    if (!ctx->request->header_sent) {
        ctx->stream = head->stream != 0;

        return ctx->stream ? ngx_http_moe_output_open(ctx) : NGX_AGAIN;
    }

    if (head->stream) {
        return NGX_AGAIN;
    }

    ngx_http_moe_set_error(&err, MOE_E_INVALID,
                           "stream: is given both as true and as false");

    return ngx_http_moe_output_error(ctx, &err);
}


static void
ngx_http_moe_take_usage(ngx_http_moe_ctx_t *ctx)
{
    ctx->usage = ctx->reader.payload.usage;

    ngx_http_moe_charge(ctx);
    ngx_http_moe_record_usage(ctx);
}


static ngx_int_t
ngx_http_moe_pass_events(ngx_http_moe_ctx_t *ctx)
{
    moe_text text;

    text = moe_write_relayed(&ctx->events, (char *) ctx->reader.events.data,
                             ctx->reader.frame.size);

    return ngx_http_moe_output_event(ctx, text);
}


static ngx_int_t
ngx_http_moe_process_frame(ngx_http_moe_ctx_t *ctx)
{
    ngx_http_moe_reader_t *reader = &ctx->reader;

    reader->received = 0;

    switch (reader->frame.kind) {

    case MOE_FRAME_HEAD:
        return ngx_http_moe_accepted(ctx, &reader->payload.head);

    case MOE_FRAME_DATA:
        return ctx->stream ? ngx_http_moe_pass_events(ctx) : NGX_AGAIN;

    case MOE_FRAME_USAGE:
        ngx_http_moe_take_usage(ctx);
        return NGX_AGAIN;

    case MOE_FRAME_ERROR:
        return ngx_http_moe_output_error(ctx, &reader->payload.error);

    default: /* MOE_FRAME_END */
        return ngx_http_moe_output_end(ctx);
    }
}


ngx_int_t
ngx_http_moe_relay(ngx_http_moe_ctx_t *ctx)
{
    ngx_int_t    rc;
    ngx_uint_t   i;
    ngx_event_t *rev = ctx->engine->read;

    for (i = 0; rev->ready && !ngx_http_moe_output_blocked(ctx); i++) {

        if (i == NGX_HTTP_MOE_TURN) {
            ngx_post_event(&ctx->resume, &ngx_posted_next_events);
            break;
        }

        rc = ngx_http_moe_read_frame(ctx, ctx->stream
                                              ? ngx_http_moe_receive_events
                                              : ngx_http_moe_receive_data);

        if (rc == NGX_DONE) {
            return ngx_http_moe_output_unavailable(
                ctx, "the engine stopped before it finished this request");
        }

        if (rc == NGX_OK) {
            rc = ngx_http_moe_process_frame(ctx);
        }

        if (rc != NGX_AGAIN) {
            return rc;
        }
    }

    return ngx_handle_read_event(rev, 0) == NGX_OK ? NGX_AGAIN : NGX_ERROR;
}


void
ngx_http_moe_relay_drain(ngx_http_moe_ctx_t *ctx)
{
    ngx_int_t              rc;
    ngx_http_moe_reader_t *reader = &ctx->reader;

    if (ctx->engine == NULL
        || (reader->received >= sizeof(moe_frame)
            && !ngx_http_moe_frame_valid(ctx)))
    {
        return;
    }

    /* the engine can add nothing now, so this ends within a socket's buffer */

    (void) shutdown(ctx->engine->fd, SHUT_RD);
    ctx->engine->read->ready = 1;

    do {
        rc = ngx_http_moe_read_frame(ctx, ngx_http_moe_skip_data);

        if (rc == NGX_OK) {
            reader->received = 0;
            ctx->accepted |= reader->frame.kind == MOE_FRAME_HEAD;

            if (reader->frame.kind == MOE_FRAME_USAGE) {
                ngx_http_moe_take_usage(ctx);
            }
        }

    } while (rc != NGX_DONE && ctx->engine->read->ready);
}
