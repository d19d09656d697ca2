/*
 * Plans the models and gives each engine its door and its shared memory. It is
 * a module apart, of the core type, because the plan depends on "user", "env"
 * and "pid", which are settled only after the http block.
 */

#include "ngx_moe_module/ngx_http_moe.h"


#define NGX_HTTP_MOE_RECORD_EXT ".cards"


static char *ngx_http_moe_plan_init_conf(ngx_cycle_t *cycle, void *conf);


static ngx_core_module_t ngx_http_moe_plan_module_ctx = {
    .name = ngx_string("moe"),
    .init_conf = ngx_http_moe_plan_init_conf,
};


ngx_module_t ngx_http_moe_plan_module = {
    NGX_MODULE_V1,
    .ctx = &ngx_http_moe_plan_module_ctx,
    .type = NGX_CORE_MODULE,
};


/* Tells other processes what the cards had free before this server started. */
static char *
ngx_http_moe_plan_record(ngx_cycle_t *cycle, ngx_core_conf_t *ccf)
{
    u_char *path;

    path = ngx_pnalloc(cycle->pool,
                       ccf->pid.len + sizeof(NGX_HTTP_MOE_RECORD_EXT));

    if (path) {
        (void) ngx_sprintf(path, "%s" NGX_HTTP_MOE_RECORD_EXT "%Z",
                           ccf->pid.data);
    }

    return (char *) path;
}


/* Whether the pid file names a live process; "nginx -t" leaves an empty one. */
static ngx_uint_t
ngx_http_moe_server_runs(ngx_core_conf_t *ccf)
{
    u_char    text[NGX_INT64_LEN + 1];
    ssize_t   n;
    ngx_fd_t  fd;
    ngx_int_t pid;

    fd = ngx_open_file(ccf->pid.data, NGX_FILE_RDONLY, NGX_FILE_OPEN, 0);
    if (fd == NGX_INVALID_FILE) {
        return 0;
    }

    n = ngx_read_fd(fd, text, sizeof(text));
    (void) ngx_close_file(fd);

    pid = n > 1 ? ngx_atoi(text, n - 1) : NGX_ERROR;

    return pid > 0 && pid != ngx_pid
           && (kill((ngx_pid_t) pid, 0) == 0 || ngx_errno == NGX_EPERM);
}


/* Another user, or another CUDA_VISIBLE_DEVICES, may see other cards. */
static uint32_t
ngx_http_moe_viewpoint(moe_site *site)
{
    uint32_t     crc;
    char *const *variable;

    ngx_crc32_init(crc);
    ngx_crc32_update(&crc, (u_char *) &site->uid, sizeof(site->uid));

    for (variable = site->environment; *variable; variable++) {
        ngx_crc32_update(&crc, (u_char *) *variable, ngx_strlen(*variable) + 1);
    }

    return crc;
}


/* Says whether the cards' free memory counts, and what to go by if not. */
static ngx_int_t
ngx_http_moe_plan_cards(ngx_cycle_t *cycle, ngx_core_conf_t *ccf,
                        moe_site *site)
{
    /* the cards as they were when this server last had none of them */
    static moe_survey *survey;
    static uint32_t    viewpoint;

    site->record = ngx_http_moe_plan_record(cycle, ccf);
    if (site->record == NULL) {
        return NGX_ERROR;
    }

    if (ngx_test_config || ngx_process == NGX_PROCESS_SIGNALLER) {
        site->cards_held = true;

        if (!ngx_http_moe_server_runs(ccf)) {
            site->record = NULL;
        }

        return NGX_OK;
    }

    /* a second start, which will find its ports taken, must spoil no record */

    site->cards_held = !ngx_http_moe_cards_reserve()
                       || (ngx_is_init_cycle(cycle->old_cycle)
                           && ngx_http_moe_server_runs(ccf));

    if (survey
        && (!site->cards_held || viewpoint != ngx_http_moe_viewpoint(site))) {
        moe_survey_free(survey);
        survey = NULL;
    }

    if (survey == NULL) {
        survey = moe_survey_new();
        viewpoint = ngx_http_moe_viewpoint(site);
    }

    site->survey = survey;

    return survey ? NGX_OK : NGX_ERROR;
}


static ngx_int_t
ngx_http_moe_plan(ngx_cycle_t *cycle, ngx_http_moe_model_t **models,
                  ngx_uint_t n)
{
    int              culprit;
    char           **environment;
    moe_site         site = { 0 };
    moe_error        err;
    ngx_int_t        rc;
    ngx_uint_t       i, spare;
    moe_model      **opened;
    ngx_core_conf_t *ccf;

    ccf = (ngx_core_conf_t *) ngx_get_conf(cycle->conf_ctx, ngx_core_module);

    opened = ngx_palloc(cycle->pool, n * sizeof(moe_model *));
    if (opened == NULL) {
        return NGX_ERROR;
    }

    for (i = 0; i < n; i++) {
        opened[i] = models[i]->model;
    }

    /* with a count, this only returns what a worker's would be */

    spare = 0;

    environment = ngx_set_environment(cycle, &spare);
    if (environment == NULL) {
        return NGX_ERROR;
    }

    site.environment = environment;

    if (geteuid() == 0) {
        site.user = ccf->username;
        site.uid = ccf->user;
        site.gid = ccf->group;
    }

    culprit = 0;
    rc = ngx_http_moe_plan_cards(cycle, ccf, &site);

    if (rc == NGX_OK && moe_plan(opened, (int) n, &site, &culprit, &err) != 0) {
        rc = ngx_http_moe_reject(cycle->log, &models[culprit]->origin,
                                 "moe model \"%V\": %s", &models[culprit]->name,
                                 err.message);
    }

    ngx_http_moe_cards_unreserve();
    ngx_free(environment);

    return rc;
}


static void
ngx_http_moe_cleanup_engines(void *data)
{
    ngx_http_moe_model_t *model = data;

    ngx_uint_t i;

    for (i = 0; i < model->nengines; i++) {
        ngx_http_moe_door_release(model->engines[i].door);
    }

    ngx_shm_free(&model->shm);
}


/* A running master's stderr is the log, which may get a warning anyway. */
ngx_uint_t
ngx_http_moe_warns_directly(ngx_cycle_t *cycle)
{
    return ngx_is_init_cycle(cycle->old_cycle)
               ? !ngx_quiet_mode
               : cycle->log->log_level < NGX_LOG_WARN;
}


/* A stock nginx logs only errors, so whoever runs it is told directly. */
static void
ngx_http_moe_show_warning(void *data, moe_log_level level, const char *line)
{
    ngx_http_moe_engine_t *engine = data;

    if (level <= MOE_LOG_WARN) {
        ngx_log_stderr(0, "[warn] %V: %s", &engine->label, line);
    }
}


static ngx_int_t
ngx_http_moe_add_engine(ngx_cycle_t *cycle, ngx_http_moe_model_t *model)
{
    u_char                *p;
    ngx_http_moe_engine_t *engine = &model->engines[model->nengines];

    engine->model = model;
    engine->index = (int) model->nengines;
    engine->shared = (ngx_http_moe_shared_t *) model->shm.addr + engine->index;

    p = ngx_pnalloc(cycle->pool, sizeof("moe model \"\" #") + model->name.len
                                     + NGX_INT32_LEN);
    if (p == NULL) {
        return NGX_ERROR;
    }

    engine->label.data = p;

    p = ngx_sprintf(p, "moe model \"%V\"", &model->name);

    if (moe_model_engines(model->model) > 1) {
        p = ngx_sprintf(p, " #%d", engine->index);
    }

    engine->label.len = p - engine->label.data;

    engine->door =
        ngx_http_moe_door_get(model->real_path ? &model->path : &model->name,
                              model->nengines, cycle->log);
    if (engine->door == NULL) {
        return NGX_ERROR;
    }

    model->nengines++;

    if (ngx_http_moe_warns_directly(cycle)) {
        moe_model_describe(model->model, engine->index,
                           ngx_http_moe_show_warning, engine);
    }

    return NGX_OK;
}


static ngx_int_t
ngx_http_moe_add_engines(ngx_cycle_t *cycle, ngx_http_moe_model_t *model)
{
    ngx_uint_t          n;
    ngx_pool_cleanup_t *cln;

    n = moe_model_engines(model->model);

    model->shm.size = n * sizeof(ngx_http_moe_shared_t);
    model->shm.log = cycle->log;

    cln = ngx_pool_cleanup_add(cycle->pool, 0);

    if (cln == NULL || ngx_shm_alloc(&model->shm) != NGX_OK) {
        return NGX_ERROR;
    }

    cln->handler = ngx_http_moe_cleanup_engines;
    cln->data = model;

    while (model->nengines < n) {
        if (ngx_http_moe_add_engine(cycle, model) != NGX_OK) {
            return NGX_ERROR;
        }
    }

    return NGX_OK;
}


static char *
ngx_http_moe_plan_init_conf(ngx_cycle_t *cycle, void *conf)
{
    ngx_uint_t                i;
    ngx_http_moe_model_t    **models;
    ngx_http_moe_main_conf_t *mmcf;

    /* also without models: those of a later binary need both */

    if (ngx_http_moe_keep_cuda_variables(cycle) != NGX_OK
        || ngx_http_moe_cards_init(cycle) != NGX_OK)
    {
        return NGX_CONF_ERROR;
    }

    mmcf = ngx_http_cycle_get_module_main_conf(cycle, ngx_http_moe_module);

    if (mmcf == NULL || mmcf->models.nelts == 0) {
        return NGX_CONF_OK;
    }

    models = mmcf->models.elts;

    /* most signals need no model */

    if (models[0]->model == NULL) {
        return NGX_CONF_OK;
    }

    mmcf->generation = ngx_http_moe_cards_generation();

    if (ngx_http_moe_plan(cycle, models, mmcf->models.nelts) != NGX_OK) {
        return NGX_CONF_ERROR;
    }

    for (i = 0; i < mmcf->models.nelts; i++) {
        if (ngx_http_moe_add_engines(cycle, models[i]) != NGX_OK
            || ngx_http_moe_cache_path_init(cycle, models[i]) != NGX_OK)
        {
            return NGX_CONF_ERROR;
        }
    }

    if (ngx_http_moe_mlock_check(cycle, &mmcf->models) != NGX_OK) {
        return NGX_CONF_ERROR;
    }

    return NGX_CONF_OK;
}
