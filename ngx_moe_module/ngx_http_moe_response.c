/* Whole responses, which an HTTP worker writes by itself. */

#include "ngx_moe_module/ngx_http_moe.h"


/* Seconds, where nothing tells how long the cause will last. */
#define NGX_HTTP_MOE_RETRY_AFTER "5"


ngx_str_t ngx_http_moe_json_type = ngx_string("application/json");


void
ngx_http_moe_set_error(moe_error *err, moe_error_kind kind, const char *fmt,
                       ...)
{
    u_char *message;
    va_list args;

    ngx_memzero(err, sizeof(moe_error));

    err->kind = kind;
    message = (u_char *) err->message;

    va_start(args, fmt);
    (void) ngx_vslprintf(message, message + sizeof(err->message) - 1, fmt,
                         args);
    va_end(args);
}


ngx_int_t
ngx_http_moe_keep_text(ngx_http_request_t *r, moe_text text, ngx_str_t *kept)
{
    if (text.data == NULL) {
        return NGX_ERROR;
    }

    kept->len = text.size;
    kept->data = ngx_pnalloc(r->pool, text.size);

    if (kept->data) {
        ngx_memcpy(kept->data, text.data, text.size);
    }

    free(text.data);

    return kept->data ? NGX_OK : NGX_ERROR;
}


void
ngx_http_moe_set_type(ngx_http_request_t *r, ngx_str_t *type)
{
    r->headers_out.content_type = *type;
    r->headers_out.content_type_len = type->len;
    r->headers_out.content_type_lowcase = NULL;
}


ngx_int_t
ngx_http_moe_add_header(ngx_http_request_t *r, const char *key,
                        const char *value)
{
    ngx_table_elt_t *h;

    h = ngx_list_push(&r->headers_out.headers);
    if (h == NULL) {
        return NGX_ERROR;
    }

    *h = (ngx_table_elt_t){
        .hash = 1,
        .key = { ngx_strlen(key), (u_char *) key },
        .value = { ngx_strlen(value), (u_char *) value },
    };

    return NGX_OK;
}


ngx_table_elt_t *
ngx_http_moe_find_header(ngx_list_t *headers, const char *name)
{
    size_t           len = ngx_strlen(name);
    ngx_uint_t       i;
    ngx_list_part_t *part;
    ngx_table_elt_t *h;

    for (part = &headers->part; part; part = part->next) {
        h = part->elts;

        for (i = 0; i < part->nelts; i++) {
            if (h[i].hash && h[i].key.len == len
                && ngx_strncasecmp(h[i].key.data, (u_char *) name, len) == 0)
            {
                return &h[i];
            }
        }
    }

    return NULL;
}


ngx_int_t
ngx_http_moe_add_retry(ngx_http_request_t *r, ngx_uint_t status)
{
    if ((status != NGX_HTTP_TOO_MANY_REQUESTS
         && status != NGX_HTTP_SERVICE_UNAVAILABLE)
        || ngx_http_moe_find_header(&r->headers_out.headers, "Retry-After"))
    {
        return NGX_OK;
    }

    return ngx_http_moe_add_header(r, "Retry-After", NGX_HTTP_MOE_RETRY_AFTER);
}


ngx_int_t
ngx_http_moe_send_body(ngx_http_request_t *r, ngx_uint_t status,
                       ngx_str_t *type, ngx_str_t *body)
{
    ngx_int_t                rc;
    ngx_http_complex_value_t cv = { .value = *body };

    if (ngx_http_moe_add_retry(r, status) != NGX_OK) {
        return NGX_HTTP_INTERNAL_SERVER_ERROR;
    }

    r->disable_not_modified = 1;

    rc = ngx_http_send_response(r, status, type, &cv);

    /* finalizing the request sends what is still buffered */

    return rc == NGX_AGAIN ? NGX_OK : rc;
}


ngx_int_t
ngx_http_moe_send_text(ngx_http_request_t *r, ngx_uint_t status, moe_text text)
{
    ngx_str_t json;

    if (ngx_http_moe_keep_text(r, text, &json) != NGX_OK) {
        return NGX_HTTP_INTERNAL_SERVER_ERROR;
    }

    return ngx_http_moe_send_body(r, status, &ngx_http_moe_json_type, &json);
}


ngx_int_t
ngx_http_moe_send_error(ngx_http_request_t *r, moe_route route, moe_error *err)
{
    return ngx_http_moe_send_text(r, moe_error_status(err),
                                  moe_write_error(route, err));
}


ngx_int_t
ngx_http_moe_send_not_allowed(ngx_http_request_t *r, moe_route route,
                              const char *allowed)
{
    moe_error err;

    if (ngx_http_moe_add_header(r, "Allow", allowed) != NGX_OK) {
        return NGX_HTTP_INTERNAL_SERVER_ERROR;
    }

    ngx_http_moe_set_error(&err, MOE_E_METHOD,
                           "%V is not allowed here; this path takes %s",
                           &r->method_name, allowed);

    return ngx_http_moe_send_error(r, route, &err);
}
