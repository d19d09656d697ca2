/* moe_health: the state of every engine, read from shared memory. */

#include "ngx_moe_module/ngx_http_moe.h"


/* A byte takes at most six in a JSON string. */
#define NGX_HTTP_MOE_HEALTH_ENTRY                                              \
    (128 + 6 * (MOE_NAME_SIZE + sizeof(((moe_error *) NULL)->message)))


/* From best to worst; the worst engine speaks for the server. */
typedef enum {
    NGX_HTTP_MOE_HEALTH_OK = 0,
    NGX_HTTP_MOE_HEALTH_LOADING,
    NGX_HTTP_MOE_HEALTH_WAITING,
    NGX_HTTP_MOE_HEALTH_RESTARTING,
    NGX_HTTP_MOE_HEALTH_FAILED
} ngx_http_moe_health_e;


static const char *const ngx_http_moe_health_names[] = {
    "ok", "loading", "waiting", "restarting", "failed",
};


ngx_uint_t
ngx_http_moe_has_failed(ngx_http_moe_model_t *model, moe_error *err)
{
    moe_status *status = &model->shared->status;

    if (atomic_load(&status->state) != MOE_STATE_FAILED) {
        return 0;
    }

    ngx_http_moe_set_error(err, MOE_E_UNAVAILABLE, "%*s",
                           strnlen(status->cause, sizeof(status->cause)),
                           status->cause);

    return 1;
}


static ngx_http_moe_health_e
ngx_http_moe_health_of(ngx_http_moe_model_t *model, moe_error *cause)
{
    ngx_http_moe_shared_t *shared = model->shared;

    cause->message[0] = '\0';

    if (ngx_http_moe_has_failed(model, cause)) {
        return NGX_HTTP_MOE_HEALTH_FAILED;
    }

    switch (atomic_load(&shared->phase)) {

    case NGX_HTTP_MOE_STARTING:
        return NGX_HTTP_MOE_HEALTH_LOADING;

    case NGX_HTTP_MOE_WAITING:
        ngx_http_moe_set_error(cause, MOE_E_UNAVAILABLE,
                               "the previous engine is finishing its requests");
        return NGX_HTTP_MOE_HEALTH_WAITING;

    case NGX_HTTP_MOE_BACKING_OFF:
        ngx_http_moe_set_error(cause, MOE_E_UNAVAILABLE,
                               "the engine crashed %ud times in a row",
                               atomic_load(&shared->crashes));
        return NGX_HTTP_MOE_HEALTH_RESTARTING;

    default:
        break;
    }

    /* a dead engine cannot take back its last word */

    if (!ngx_http_moe_door_attended(model->door)) {
        ngx_http_moe_set_error(cause, MOE_E_UNAVAILABLE,
                               "the engine is not running");
        return NGX_HTTP_MOE_HEALTH_RESTARTING;
    }

    return atomic_load(&shared->status.state) == MOE_STATE_READY
               ? NGX_HTTP_MOE_HEALTH_OK
               : NGX_HTTP_MOE_HEALTH_LOADING;
}


static u_char *
ngx_http_moe_health_string(u_char *p, const char *before, u_char *text,
                           size_t len)
{
    p = ngx_sprintf(p, "%s\"", before);
    p = (u_char *) ngx_escape_json(p, text, len);
    *p++ = '"';

    return p;
}


static u_char *
ngx_http_moe_health_entry(u_char *p, ngx_http_moe_model_t *model,
                          ngx_http_moe_health_e *worst)
{
    moe_error             cause;
    ngx_http_moe_health_e health;

    health = ngx_http_moe_health_of(model, &cause);
    *worst = ngx_max(*worst, health);

    p = ngx_http_moe_health_string(p, "{\"id\":", model->name.data,
                                   model->name.len);

    p = ngx_sprintf(p, ",\"status\":\"%s\"", ngx_http_moe_health_names[health]);

    if (health == NGX_HTTP_MOE_HEALTH_LOADING) {
        p = ngx_sprintf(p, ",\"percent\":%d",
                        atomic_load(&model->shared->status.loaded_percent));
    }

    if (health == NGX_HTTP_MOE_HEALTH_OK) {
        p = ngx_sprintf(p, ",\"running\":%d,\"waiting\":%d",
                        atomic_load(&model->shared->status.running),
                        atomic_load(&model->shared->status.waiting));
    }

    if (cause.message[0]) {
        p = ngx_http_moe_health_string(p,
                                       ",\"cause\":", (u_char *) cause.message,
                                       ngx_strlen(cause.message));
    }

    *p++ = '}';

    return p;
}


ngx_int_t
ngx_http_moe_health_handler(ngx_http_request_t *r)
{
    u_char                   *p;
    ngx_str_t                 json;
    ngx_uint_t                i;
    ngx_http_moe_health_e     worst;
    ngx_http_moe_model_t    **models;
    ngx_http_moe_main_conf_t *mmcf;

    if (!(r->method & (NGX_HTTP_GET | NGX_HTTP_HEAD))) {
        return ngx_http_moe_send_not_allowed(r, MOE_ROUTE_NONE, "GET, HEAD");
    }

    mmcf = ngx_http_get_module_main_conf(r, ngx_http_moe_module);
    models = mmcf->models.elts;

    json.data = ngx_pnalloc(r->pool, (mmcf->models.nelts + 1)
                                         * NGX_HTTP_MOE_HEALTH_ENTRY);

    if (json.data == NULL
        || ngx_http_moe_add_header(r, "Cache-Control", "no-store") != NGX_OK)
    {
        return NGX_HTTP_INTERNAL_SERVER_ERROR;
    }

    worst = NGX_HTTP_MOE_HEALTH_OK;
    p = ngx_sprintf(json.data, "{\"models\":[");

    for (i = 0; i < mmcf->models.nelts; i++) {
        if (i) {
            *p++ = ',';
        }

        p = ngx_http_moe_health_entry(p, models[i], &worst);
    }

    p = ngx_sprintf(p, "],\"status\":\"%s\"}\n",
                    ngx_http_moe_health_names[worst]);

    json.len = p - json.data;

    return ngx_http_moe_send_json(r,
                                  worst == NGX_HTTP_MOE_HEALTH_OK
                                      ? NGX_HTTP_OK
                                      : NGX_HTTP_SERVICE_UNAVAILABLE,
                                  &json);
}
