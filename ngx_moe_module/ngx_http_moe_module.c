/* The module's directives and its configuration. */

#include "ngx_moe_module/ngx_http_moe_monitor.h"


static char     *ngx_http_moe_set_handler(ngx_conf_t *cf, ngx_command_t *cmd,
                                          void *conf);
static ngx_int_t ngx_http_moe_init(ngx_conf_t *cf);
static void     *ngx_http_moe_create_main_conf(ngx_conf_t *cf);
static char     *ngx_http_moe_init_main_conf(ngx_conf_t *cf, void *conf);
static void     *ngx_http_moe_create_loc_conf(ngx_conf_t *cf);
static char     *ngx_http_moe_merge_loc_conf(ngx_conf_t *cf, void *parent,
                                             void *child);


static ngx_command_t ngx_http_moe_commands[] = {

    { .name = ngx_string("moe_model"),
      .type = NGX_HTTP_MAIN_CONF | NGX_CONF_BLOCK | NGX_CONF_TAKE1,
      .set = ngx_http_moe_model_block,
      .conf = NGX_HTTP_MAIN_CONF_OFFSET },

    { .name = ngx_string("moe_pass"),
      .type = NGX_HTTP_LOC_CONF | NGX_CONF_1MORE,
      .set = ngx_http_moe_pass,
      .conf = NGX_HTTP_LOC_CONF_OFFSET },

    { .name = ngx_string("moe_keys"),
      .type = NGX_HTTP_MAIN_CONF | NGX_HTTP_SRV_CONF | NGX_HTTP_LOC_CONF
              | NGX_CONF_TAKE1,
      .set = ngx_http_moe_keys,
      .conf = NGX_HTTP_LOC_CONF_OFFSET },

    { .name = ngx_string("moe_health"),
      .type = NGX_HTTP_LOC_CONF | NGX_CONF_NOARGS,
      .set = ngx_http_moe_set_handler,
      .post = ngx_http_moe_health_handler },

    { .name = ngx_string("moe_metrics"),
      .type = NGX_HTTP_LOC_CONF | NGX_CONF_NOARGS,
      .set = ngx_http_moe_set_handler,
      .post = ngx_http_moe_metrics_handler },

    ngx_null_command
};


static ngx_http_module_t ngx_http_moe_module_ctx = {
    .preconfiguration = ngx_http_moe_add_variables,
    .postconfiguration = ngx_http_moe_init,
    .create_main_conf = ngx_http_moe_create_main_conf,
    .init_main_conf = ngx_http_moe_init_main_conf,
    .create_loc_conf = ngx_http_moe_create_loc_conf,
    .merge_loc_conf = ngx_http_moe_merge_loc_conf,
};


ngx_module_t ngx_http_moe_module = {
    NGX_MODULE_V1,
    .ctx = &ngx_http_moe_module_ctx,
    .commands = ngx_http_moe_commands,
    .type = NGX_HTTP_MODULE,
    .init_module = ngx_http_moe_init_module,
    .init_process = ngx_http_moe_init_process,
    .exit_process = ngx_http_moe_exit_process,
};


ngx_http_moe_main_conf_t *
ngx_http_moe_running_conf(void)
{
    ngx_uint_t i;

    for (i = 0; i < ngx_cycle->modules_n; i++) {
        if (ngx_cycle->modules[i] == &ngx_http_moe_module) {
            return ngx_http_cycle_get_module_main_conf(ngx_cycle,
                                                       ngx_http_moe_module);
        }
    }

    return NULL;
}


ngx_http_moe_origin_t
ngx_http_moe_origin(ngx_conf_t *cf)
{
    ngx_http_moe_origin_t origin;

    origin.file = cf->conf_file->file.name.data;
    origin.line = cf->conf_file->line;

    return origin;
}


ngx_int_t
ngx_http_moe_reject(ngx_log_t *log, ngx_http_moe_origin_t *origin,
                    const char *fmt, ...)
{
    u_char  text[NGX_MAX_CONF_ERRSTR], *last;
    va_list args;

    va_start(args, fmt);
    last = ngx_vslprintf(text, text + sizeof(text), fmt, args);
    va_end(args);

    ngx_log_error(NGX_LOG_EMERG, log, 0, "%*s in %s:%ui",
                  (size_t) (last - text), text, origin->file, origin->line);

    return NGX_ERROR;
}


static char *
ngx_http_moe_set_handler(ngx_conf_t *cf, ngx_command_t *cmd, void *conf)
{
    ngx_http_core_loc_conf_t *clcf;

    clcf = ngx_http_conf_get_module_loc_conf(cf, ngx_http_core_module);

    if (clcf->handler) {
        return "needs a location of its own";
    }

    clcf->handler = (ngx_http_handler_pt) cmd->post;

    return NGX_CONF_OK;
}


static ngx_int_t
ngx_http_moe_init(ngx_conf_t *cf)
{
    if (ngx_http_moe_review_keys(cf) != NGX_OK
        || ngx_http_moe_access_init(cf) != NGX_OK)
    {
        return NGX_ERROR;
    }

    return ngx_http_moe_tally_init(cf);
}


static void *
ngx_http_moe_create_main_conf(ngx_conf_t *cf)
{
    ngx_http_moe_main_conf_t *mmcf;

    mmcf = ngx_pcalloc(cf->pool, sizeof(ngx_http_moe_main_conf_t));

    if (mmcf == NULL
        || ngx_array_init(&mmcf->models, cf->pool, 4, sizeof(void *)) != NGX_OK
        || ngx_array_init(&mmcf->keys, cf->pool, 4, sizeof(void *)) != NGX_OK
        || ngx_array_init(&mmcf->passes, cf->pool, 4, sizeof(void *)) != NGX_OK)
    {
        return NULL;
    }

    return mmcf;
}


/*
 * All that can fail is done here or in ngx_http_moe_plan_module, where a
 * failure only rejects a reload. A failure in init_module would end the master.
 */
static char *
ngx_http_moe_init_main_conf(ngx_conf_t *cf, void *conf)
{
    ngx_http_moe_main_conf_t *mmcf = conf;

    ngx_uint_t            i;
    ngx_http_moe_pass_t **passes;

    passes = mmcf->passes.elts;

    for (i = 0; i < mmcf->passes.nelts; i++) {
        if (ngx_http_moe_resolve_pass(cf, passes[i]) != NGX_OK) {
            return NGX_CONF_ERROR;
        }
    }

    if (ngx_http_moe_find_revoked(cf) != NGX_OK
        || ngx_http_moe_open_models(cf) != NGX_OK)
    {
        return NGX_CONF_ERROR;
    }

    return NGX_CONF_OK;
}


static void *
ngx_http_moe_create_loc_conf(ngx_conf_t *cf)
{
    return ngx_pcalloc(cf->pool, sizeof(ngx_http_moe_loc_conf_t));
}


static char *
ngx_http_moe_merge_loc_conf(ngx_conf_t *cf, void *parent, void *child)
{
    ngx_http_moe_loc_conf_t *prev = parent;
    ngx_http_moe_loc_conf_t *conf = child;

    ngx_http_core_loc_conf_t *clcf;

    clcf = ngx_http_conf_get_module_loc_conf(cf, ngx_http_core_module);

    if (conf->keys_stated) {
        ngx_http_moe_review_location(cf, conf);

    } else {
        conf->keys = prev->keys;
        conf->keys_stated = prev->keys_stated;
    }

    /* "if" and "limit_except" blocks belong to the location around them */

    if (clcf->noname && prev->pass) {
        conf->pass = prev->pass;

        if (clcf->lmt_excpt && clcf->handler == NULL) {
            clcf->handler = ngx_http_moe_handler;
        }
    }

    return NGX_CONF_OK;
}
