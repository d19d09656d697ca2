/* The moe_model block, and the opening of every model in the master. */

#include "ngx_moe_module/ngx_http_moe.h"


#define NGX_HTTP_MOE_DRAIN_TIMEOUT 300000 /* milliseconds */


static ngx_uint_t
ngx_http_moe_is(ngx_str_t *word, const char *name)
{
    return ngx_strcmp(word->data, name) == 0;
}


static void
ngx_http_moe_cleanup_model(void *data)
{
    ngx_http_moe_model_t *model = data;

    moe_model_close(model->model);
    moe_settings_free(model->settings);
}


ngx_http_moe_model_t *
ngx_http_moe_add_model(ngx_conf_t *cf, ngx_http_moe_origin_t *origin)
{
    ngx_pool_cleanup_t       *cln;
    ngx_http_moe_model_t     *model, **slot;
    ngx_http_moe_main_conf_t *mmcf;

    mmcf = ngx_http_conf_get_module_main_conf(cf, ngx_http_moe_module);

    model = ngx_pcalloc(cf->pool, sizeof(ngx_http_moe_model_t));
    slot = ngx_array_push(&mmcf->models);
    cln = ngx_pool_cleanup_add(cf->pool, 0);

    if (model == NULL || slot == NULL || cln == NULL
        || ngx_array_init(&model->aliases, cf->pool, 1, sizeof(ngx_str_t))
               != NGX_OK)
    {
        return NULL;
    }

    model->origin = *origin;
    model->drain_timeout = NGX_CONF_UNSET_MSEC;

    model->settings = moe_settings_new();
    if (model->settings == NULL) {
        ngx_http_moe_reject(cf->log, origin, "out of memory");
        return NULL;
    }

    cln->handler = ngx_http_moe_cleanup_model;
    cln->data = model;

    *slot = model;

    return model;
}


ngx_http_moe_model_t *
ngx_http_moe_find_model(ngx_conf_t *cf, u_char *key, ngx_uint_t by_path)
{
    u_char                   *own;
    ngx_uint_t                i;
    ngx_http_moe_model_t    **models;
    ngx_http_moe_main_conf_t *mmcf;

    mmcf = ngx_http_conf_get_module_main_conf(cf, ngx_http_moe_module);
    models = mmcf->models.elts;

    for (i = 0; i < mmcf->models.nelts; i++) {
        if (by_path != (models[i]->real_path != NULL)) {
            continue;
        }

        own = by_path ? models[i]->real_path : models[i]->name.data;

        if (ngx_strcmp(own, key) == 0) {
            return models[i];
        }
    }

    return NULL;
}


static ngx_int_t
ngx_http_moe_check_id(ngx_conf_t *cf, ngx_str_t *id)
{
    if (id->len == 0 || id->len >= MOE_NAME_SIZE) {
        ngx_conf_log_error(NGX_LOG_EMERG, cf, 0,
                           "a model's name must have 1 to %d bytes",
                           MOE_NAME_SIZE - 1);
        return NGX_ERROR;
    }

    return NGX_OK;
}


static char *
ngx_http_moe_wrong_count(ngx_conf_t *cf)
{
    ngx_conf_log_error(NGX_LOG_EMERG, cf, 0,
                       "invalid number of arguments in \"%V\" directive",
                       cf->args->elts);

    return NGX_CONF_ERROR;
}


static char *
ngx_http_moe_alias(ngx_conf_t *cf, ngx_http_moe_model_t *model)
{
    ngx_str_t *value, *alias;
    ngx_uint_t i;

    value = cf->args->elts;

    if (cf->args->nelts < 2) {
        return ngx_http_moe_wrong_count(cf);
    }

    for (i = 1; i < cf->args->nelts; i++) {
        alias = ngx_array_push(&model->aliases);

        if (alias == NULL || ngx_http_moe_check_id(cf, &value[i]) != NGX_OK) {
            return NGX_CONF_ERROR;
        }

        *alias = value[i];
    }

    return NGX_CONF_OK;
}


static char *
ngx_http_moe_drain_timeout(ngx_conf_t *cf, ngx_http_moe_model_t *model)
{
    ngx_int_t  time;
    ngx_str_t *value;

    value = cf->args->elts;

    if (cf->args->nelts != 2) {
        return ngx_http_moe_wrong_count(cf);
    }

    if (model->drain_timeout != NGX_CONF_UNSET_MSEC) {
        return "\"drain_timeout\" directive is duplicate";
    }

    time = ngx_parse_time(&value[1], 0);

    if (time == NGX_ERROR) {
        ngx_conf_log_error(
            NGX_LOG_EMERG, cf, 0,
            "drain_timeout: \"%V\" is not a time such as 90s or 5m", &value[1]);
        return NGX_CONF_ERROR;
    }

    model->drain_timeout = (ngx_msec_t) time;

    return NGX_CONF_OK;
}


static char *
ngx_http_moe_setting(ngx_conf_t *cf, ngx_http_moe_model_t *model)
{
    moe_error    err;
    ngx_str_t   *value;
    ngx_uint_t   i;
    const char **words;

    value = cf->args->elts;

    words = ngx_palloc(cf->temp_pool, cf->args->nelts * sizeof(char *));
    if (words == NULL) {
        return NGX_CONF_ERROR;
    }

    for (i = 0; i < cf->args->nelts; i++) {
        words[i] = (char *) value[i].data;
    }

    if (moe_settings_set(model->settings, (char *) value[0].data, words + 1,
                         (int) cf->args->nelts - 1, &err)
        != 0)
    {
        ngx_conf_log_error(NGX_LOG_EMERG, cf, 0, "%s", err.message);
        return NGX_CONF_ERROR;
    }

    return NGX_CONF_OK;
}


/* Makes each "file=PATH" absolute, as "file" does its own. */
static ngx_int_t
ngx_http_moe_file_options(ngx_conf_t *cf)
{
    u_char    *word;
    ngx_str_t *value, path;
    ngx_uint_t i;

    value = cf->args->elts;

    for (i = 1; i < cf->args->nelts; i++) {
        if (value[i].len <= 5 || ngx_strncmp(value[i].data, "file=", 5) != 0) {
            continue;
        }

        path = (ngx_str_t){ value[i].len - 5, value[i].data + 5 };

        if (ngx_conf_full_name(cf->cycle, &path, 1) != NGX_OK) {
            return NGX_ERROR;
        }

        word = ngx_pnalloc(cf->pool, 5 + path.len + 1);
        if (word == NULL) {
            return NGX_ERROR;
        }

        ngx_sprintf(word, "file=%V%Z", &path);
        value[i] = (ngx_str_t){ 5 + path.len, word };
    }

    return NGX_OK;
}


static ngx_uint_t
ngx_http_moe_names_tower(ngx_str_t *word)
{
    return word->len && !ngx_http_moe_is(word, "auto")
           && !ngx_http_moe_is(word, "off") && !ngx_http_moe_is(word, "cpu")
           && ngx_strncmp(word->data, "max_tokens=", 11) != 0;
}


static ngx_uint_t
ngx_http_moe_takes_one_path(ngx_str_t *directive)
{
    return ngx_http_moe_is(directive, "include")
           || ngx_http_moe_is(directive, "file")
           || ngx_http_moe_is(directive, "template")
           || ngx_http_moe_is(directive, "backend");
}


/* A word that is no path is left for the engine to read or to report. */
static ngx_int_t
ngx_http_moe_resolve_paths(ngx_conf_t *cf)
{
    ngx_str_t *value = cf->args->elts;

    if (ngx_http_moe_takes_one_path(value)
        || (ngx_http_moe_is(value, "mmproj")
            && ngx_http_moe_names_tower(&value[1])))
    {
        return ngx_conf_full_name(cf->cycle, &value[1], 1);
    }

    /* like proxy_cache_path, from the prefix */

    if (ngx_http_moe_is(value, "cache_path") && value[1].len
        && ngx_strncmp(value[1].data, "max_size=", 9) != 0)
    {
        return ngx_conf_full_name(cf->cycle, &value[1], 0);
    }

    return ngx_http_moe_is(value, "speculate") ? ngx_http_moe_file_options(cf)
                                               : NGX_OK;
}


static char *
ngx_http_moe_model_directive(ngx_conf_t *cf, ngx_command_t *dummy, void *conf)
{
    ngx_http_moe_model_t *model = conf;

    ngx_str_t *value;

    value = cf->args->elts;

    if (ngx_http_moe_takes_one_path(value) && cf->args->nelts != 2) {
        return ngx_http_moe_wrong_count(cf);
    }

    if (ngx_http_moe_is(value, "include")) {
        return ngx_conf_include(cf, dummy, conf);
    }

    if (cf->args->nelts > 1 && ngx_http_moe_resolve_paths(cf) != NGX_OK) {
        return NGX_CONF_ERROR;
    }

    if (ngx_http_moe_is(value, "alias")) {
        return ngx_http_moe_alias(cf, model);
    }

    if (ngx_http_moe_is(value, "drain_timeout")) {
        return ngx_http_moe_drain_timeout(cf, model);
    }

    if (!ngx_http_moe_is(value, "file")) {
        return ngx_http_moe_setting(cf, model);
    }

    if (model->path.data) {
        return "\"file\" directive is duplicate";
    }

    model->path = value[1];

    return NGX_CONF_OK;
}


char *
ngx_http_moe_model_block(ngx_conf_t *cf, ngx_command_t *cmd, void *conf)
{
    char                 *rv;
    ngx_str_t             name;
    ngx_conf_t            inner;
    ngx_http_moe_model_t *model;
    ngx_http_moe_origin_t origin;

    name = ((ngx_str_t *) cf->args->elts)[1];
    origin = ngx_http_moe_origin(cf);

    if (ngx_http_moe_check_id(cf, &name) != NGX_OK) {
        return NGX_CONF_ERROR;
    }

    if (ngx_http_moe_find_model(cf, name.data, 0)) {
        ngx_http_moe_reject(cf->log, &origin, "duplicate moe_model \"%V\"",
                            &name);
        return NGX_CONF_ERROR;
    }

    model = ngx_http_moe_add_model(cf, &origin);

    if (model == NULL) {
        return NGX_CONF_ERROR;
    }

    model->name = name;

    inner = *cf;
    inner.handler = ngx_http_moe_model_directive;
    inner.handler_conf = model;

    rv = ngx_conf_parse(&inner, NULL);

    if (rv == NGX_CONF_OK && model->path.data == NULL) {
        ngx_http_moe_reject(cf->log, &origin,
                            "moe_model \"%V\" has no \"file\"", &name);
        return NGX_CONF_ERROR;
    }

    return rv;
}


/*
 * "nginx -s stop" must work after a model was deleted, while "nginx -s reload"
 * should tell its user about a bad one. nginx does not export which it is.
 */
static ngx_uint_t
ngx_http_moe_needs_models(void)
{
    int i;

    if (ngx_process != NGX_PROCESS_SIGNALLER) {
        return 1;
    }

    for (i = 1; i < ngx_argc; i++) {
        if (ngx_strcmp(ngx_argv[i], "reload") == 0) {
            return 1;
        }
    }

    return 0;
}


ngx_int_t
ngx_http_moe_open_models(ngx_conf_t *cf)
{
    moe_error                 err;
    ngx_uint_t                i;
    ngx_http_moe_model_t     *model, **models;
    ngx_http_moe_main_conf_t *mmcf;

    if (!ngx_http_moe_needs_models()) {
        return NGX_OK;
    }

    mmcf = ngx_http_conf_get_module_main_conf(cf, ngx_http_moe_module);
    models = mmcf->models.elts;

    for (i = 0; i < mmcf->models.nelts; i++) {
        model = models[i];

        ngx_conf_init_msec_value(model->drain_timeout,
                                 NGX_HTTP_MOE_DRAIN_TIMEOUT);

        model->model =
            moe_model_open((char *) model->path.data, model->settings, &err);

        if (model->model == NULL) {
            return ngx_http_moe_reject(cf->log, &model->origin,
                                       "moe model \"%V\": %s", &model->name,
                                       err.message);
        }
    }

    return NGX_OK;
}
