/* The $moe_ variables. None is cached, as each can change during a request. */

#include "ngx_moe_module/ngx_http_moe_monitor.h"


/* An empty text is no value. */
static ngx_int_t
ngx_http_moe_variable_set(ngx_http_variable_value_t *v, const void *text,
                          size_t len)
{
    *v = (ngx_http_variable_value_t){
        .len = len,
        .valid = len != 0,
        .not_found = len == 0,
        .no_cacheable = 1,
        .data = (u_char *) text,
    };

    return NGX_OK;
}


static ngx_int_t
ngx_http_moe_variable_number(ngx_http_request_t        *r,
                             ngx_http_variable_value_t *v, const char *fmt, ...)
{
    u_char *p, *last;
    va_list args;

    p = ngx_pnalloc(r->pool, NGX_INT64_LEN);
    if (p == NULL) {
        return NGX_ERROR;
    }

    va_start(args, fmt);
    last = ngx_vslprintf(p, p + NGX_INT64_LEN, fmt, args);
    va_end(args);

    return ngx_http_moe_variable_set(v, p, last - p);
}


static ngx_int_t
ngx_http_moe_variable_key(ngx_http_request_t *r, ngx_http_variable_value_t *v,
                          uintptr_t data)
{
    const moe_api_key *key = ngx_http_moe_logged_key(r);

    if (key == NULL) {
        return ngx_http_moe_variable_set(v, NULL, 0);
    }

    return ngx_http_moe_variable_set(v, key->name, ngx_strlen(key->name));
}


static ngx_int_t
ngx_http_moe_variable_model(ngx_http_request_t *r, ngx_http_variable_value_t *v,
                            uintptr_t data)
{
    ngx_http_moe_record_t *record = ngx_http_moe_record_find(r);

    if (record == NULL) {
        return ngx_http_moe_variable_set(v, NULL, 0);
    }

    return ngx_http_moe_variable_set(v, record->model->name.data,
                                     record->model->name.len);
}


static ngx_int_t
ngx_http_moe_variable_tokens(ngx_http_request_t        *r,
                             ngx_http_variable_value_t *v, uintptr_t offset)
{
    ngx_http_moe_record_t *record = ngx_http_moe_record_find(r);

    if (record == NULL || !record->counted) {
        return ngx_http_moe_variable_set(v, NULL, 0);
    }

    return ngx_http_moe_variable_number(
        r, v, "%uD", *(uint32_t *) ((char *) &record->usage + offset));
}


static ngx_int_t
ngx_http_moe_variable_time(ngx_http_request_t *r, ngx_http_variable_value_t *v,
                           uintptr_t offset)
{
    ngx_http_moe_record_t *record = ngx_http_moe_record_find(r);

    int32_t ms = record ? *(int32_t *) ((char *) &record->usage + offset) : -1;

    if (ms < 0) {
        return ngx_http_moe_variable_set(v, NULL, 0);
    }

    return ngx_http_moe_variable_number(r, v, "%D.%03D", ms / 1000, ms % 1000);
}


static ngx_int_t
ngx_http_moe_variable_reason(ngx_http_request_t        *r,
                             ngx_http_variable_value_t *v, uintptr_t data)
{
    ngx_http_moe_record_t *record = ngx_http_moe_record_find(r);

    const char *reason;

    if (record == NULL || !record->ended) {
        return ngx_http_moe_variable_set(v, NULL, 0);
    }

    reason = record->outcome == NGX_HTTP_MOE_FINISHED
                 ? record->usage.finish_reason
                 : ngx_http_moe_outcome_names[record->outcome];

    return ngx_http_moe_variable_set(
        v, reason, strnlen(reason, sizeof(record->usage.finish_reason)));
}


static ngx_int_t
ngx_http_moe_variable_cache(ngx_http_request_t *r, ngx_http_variable_value_t *v,
                            uintptr_t data)
{
    ngx_http_moe_record_t *record = ngx_http_moe_record_find(r);

    if (record == NULL) {
        return ngx_http_moe_variable_set(v, NULL, 0);
    }

    return ngx_http_moe_variable_set(
        v, record->usage.cache_status,
        strnlen(record->usage.cache_status,
                sizeof(record->usage.cache_status)));
}


static ngx_http_variable_t ngx_http_moe_variables[] = {

    { .name = ngx_string("moe_key"), .get_handler = ngx_http_moe_variable_key },

    { .name = ngx_string("moe_model"),
      .get_handler = ngx_http_moe_variable_model },

    { .name = ngx_string("moe_prompt_tokens"),
      .get_handler = ngx_http_moe_variable_tokens,
      .data = offsetof(moe_usage, prompt_tokens) },

    { .name = ngx_string("moe_cached_tokens"),
      .get_handler = ngx_http_moe_variable_tokens,
      .data = offsetof(moe_usage, cached_tokens) },

    { .name = ngx_string("moe_cache_status"),
      .get_handler = ngx_http_moe_variable_cache },

    { .name = ngx_string("moe_completion_tokens"),
      .get_handler = ngx_http_moe_variable_tokens,
      .data = offsetof(moe_usage, completion_tokens) },

    { .name = ngx_string("moe_queue_time"),
      .get_handler = ngx_http_moe_variable_time,
      .data = offsetof(moe_usage, queue_ms) },

    { .name = ngx_string("moe_first_token_time"),
      .get_handler = ngx_http_moe_variable_time,
      .data = offsetof(moe_usage, first_token_ms) },

    { .name = ngx_string("moe_finish_reason"),
      .get_handler = ngx_http_moe_variable_reason },

    ngx_http_null_variable
};


ngx_int_t
ngx_http_moe_add_variables(ngx_conf_t *cf)
{
    ngx_http_variable_t *v, *added;

    for (v = ngx_http_moe_variables; v->name.len; v++) {
        added = ngx_http_add_variable(cf, &v->name, NGX_HTTP_VAR_NOCACHEABLE);
        if (added == NULL) {
            return NGX_ERROR;
        }

        added->get_handler = v->get_handler;
        added->data = v->data;
    }

    return NGX_OK;
}
