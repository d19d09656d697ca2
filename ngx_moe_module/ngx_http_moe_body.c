/* Walks a request body in slices, wherever nginx has put it. */

#include "ngx_moe_module/ngx_http_moe_request.h"


#define NGX_HTTP_MOE_SLICE 32768


void
ngx_http_moe_body_rewind(ngx_http_moe_ctx_t *ctx)
{
    ngx_http_request_body_t *rb = ctx->request->request_body;

    ctx->body.link = rb ? rb->bufs : NULL;
    ctx->body.offset = 0;
}


static ngx_int_t
ngx_http_moe_body_read(ngx_http_moe_ctx_t *ctx, ngx_buf_t *b, size_t size)
{
    ssize_t                n;
    ngx_http_moe_cursor_t *body = &ctx->body;

    if (body->buffer == NULL) {
        body->buffer = ngx_pnalloc(ctx->request->pool, NGX_HTTP_MOE_SLICE);
        if (body->buffer == NULL) {
            return NGX_ERROR;
        }
    }

    n = ngx_read_file(b->file, body->buffer, size, b->file_pos + body->offset);

    if (n != NGX_ERROR && (size_t) n != size) {
        ngx_log_error(NGX_LOG_CRIT, ctx->request->connection->log, 0,
                      "\"%V\" is shorter than the request body",
                      &b->file->name);
    }

    return (size_t) n == size ? NGX_OK : NGX_ERROR;
}


ngx_int_t
ngx_http_moe_body_next(ngx_http_moe_ctx_t *ctx, ngx_str_t *slice)
{
    off_t                  rest;
    ngx_buf_t             *b;
    ngx_http_moe_cursor_t *body = &ctx->body;

    while (body->link && body->offset == ngx_buf_size(body->link->buf)) {
        body->link = body->link->next;
        body->offset = 0;
    }

    if (body->link == NULL) {
        return NGX_DONE;
    }

    b = body->link->buf;
    rest = ngx_buf_size(b) - body->offset;

    slice->len = (size_t) ngx_min(rest, NGX_HTTP_MOE_SLICE);

    if (ngx_buf_in_memory(b)) {
        slice->data = b->pos + body->offset;

    } else if (ngx_http_moe_body_read(ctx, b, slice->len) == NGX_OK) {
        slice->data = body->buffer;

    } else {
        return NGX_ERROR;
    }

    body->offset += (off_t) slice->len;

    return NGX_OK;
}
