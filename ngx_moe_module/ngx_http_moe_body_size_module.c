/*
 * Gives moe_pass locations their own default for client_max_body_size. It is
 * a module apart because it has to run before the core module's merge, after
 * which a configured "1m" cannot be told from the default.
 */

#include "ngx_moe_module/ngx_http_moe.h"


#define NGX_HTTP_MOE_MAX_BODY_SIZE ((off_t) 32 * 1024 * 1024)


static char *ngx_http_moe_body_size_init(ngx_conf_t *cf, void *conf);


static ngx_http_module_t ngx_http_moe_body_size_module_ctx = {
    .init_main_conf = ngx_http_moe_body_size_init,
};


ngx_module_t ngx_http_moe_body_size_module = {
    NGX_MODULE_V1,
    .ctx = &ngx_http_moe_body_size_module_ctx,
    .type = NGX_HTTP_MODULE,
};


static void
ngx_http_moe_body_size_visit(void **loc_conf)
{
    ngx_queue_t               *q;
    ngx_http_moe_loc_conf_t   *mlcf;
    ngx_http_core_loc_conf_t  *clcf;
    ngx_http_location_queue_t *lq;

    clcf = loc_conf[ngx_http_core_module.ctx_index];
    mlcf = loc_conf[ngx_http_moe_module.ctx_index];

    if (clcf->client_max_body_size != NGX_CONF_UNSET) {
        return;
    }

    if (mlcf->pass) {
        clcf->client_max_body_size = NGX_HTTP_MOE_MAX_BODY_SIZE;
        return;
    }

    if (clcf->locations == NULL) {
        return;
    }

    for (q = ngx_queue_head(clcf->locations);
         q != ngx_queue_sentinel(clcf->locations); q = ngx_queue_next(q))
    {
        lq = (ngx_http_location_queue_t *) q;

        ngx_http_moe_body_size_visit(lq->exact ? lq->exact->loc_conf
                                               : lq->inclusive->loc_conf);
    }
}


static char *
ngx_http_moe_body_size_init(ngx_conf_t *cf, void *conf)
{
    ngx_uint_t                 i;
    ngx_http_core_loc_conf_t  *clcf;
    ngx_http_core_srv_conf_t **servers;
    ngx_http_core_main_conf_t *cmcf;

    cmcf = ngx_http_conf_get_module_main_conf(cf, ngx_http_core_module);
    clcf = ngx_http_conf_get_module_loc_conf(cf, ngx_http_core_module);

    if (clcf->client_max_body_size != NGX_CONF_UNSET) {
        return NGX_CONF_OK;
    }

    servers = cmcf->servers.elts;

    for (i = 0; i < cmcf->servers.nelts; i++) {
        ngx_http_moe_body_size_visit(servers[i]->ctx->loc_conf);
    }

    return NGX_CONF_OK;
}
