/*
 * Keeps in RAM the weights that the CPU reads. A lock does not survive fork(),
 * and by init_process a worker has lost the right to take one, so each child
 * locks them at the moment it is forked. MLOCK_ONFAULT makes that instant:
 * pages become locked as the engine touches them.
 */

#include "ngx_moe_module/ngx_http_moe.h"

#include <pthread.h>


#define NGX_HTTP_MOE_MLOCK_ADVICE                                              \
    "To permit it, under systemd add \"[Service] LimitMEMLOCK=infinity\" "     \
    "with \"systemctl edit nginx\"; for a shell, add "                         \
    "\"USER - memlock unlimited\" to /etc/security/limits.conf and log in "    \
    "again; for a container, pass \"--cap-add IPC_LOCK\" or "                  \
    "\"--ulimit memlock=-1\". Then restart nginx. Or set \"mlock off\""


void
ngx_http_moe_mlock_drop(ngx_http_moe_model_t *model)
{
    int                i, n;
    const moe_mapping *ranges;

    ranges = moe_model_resident(model->model, &n);

    for (i = 0; i < n; i++) {
        (void) munlock(ranges[i].data, ranges[i].size);
    }
}


static ngx_err_t
ngx_http_moe_mlock(ngx_http_moe_model_t *model)
{
    int                i, n;
    ngx_err_t          err;
    struct rlimit      limit;
    const moe_mapping *ranges;

    if (!moe_model_wants_lock(model->model)) {
        return 0;
    }

    if (getrlimit(RLIMIT_MEMLOCK, &limit) == 0) {
        limit.rlim_cur = limit.rlim_max;
        (void) setrlimit(RLIMIT_MEMLOCK, &limit);
    }

    ranges = moe_model_resident(model->model, &n);

    for (i = 0; i < n; i++) {
        if (mlock2(ranges[i].data, ranges[i].size, MLOCK_ONFAULT) == -1) {
            err = ngx_errno;
            ngx_http_moe_mlock_drop(model);
            return err;
        }
    }

    return 0;
}


static u_char *
ngx_http_moe_mlock_explain(u_char *p, u_char *last, ngx_http_moe_model_t *model)
{
    int                i, n;
    size_t             size;
    struct rlimit      limit;
    const moe_mapping *ranges;

    ranges = moe_model_resident(model->model, &n);

    for (i = 0, size = 0; i < n; i++) {
        size += ranges[i].size;
    }

    p = ngx_slprintf(p, last, "cannot lock %uz KiB of weights in memory (%s",
                     size / 1024, strerror(model->mlock_error));

    if (getrlimit(RLIMIT_MEMLOCK, &limit) == 0
        && limit.rlim_cur != RLIM_INFINITY) {
        p = ngx_slprintf(p, last, "; the limit for all models is %uL KiB",
                         (uint64_t) limit.rlim_cur / 1024);
    }

    return ngx_slprintf(p, last, "). " NGX_HTTP_MOE_MLOCK_ADVICE);
}


static ngx_array_t *
ngx_http_moe_mlock_models(void)
{
    ngx_http_moe_main_conf_t *mmcf = ngx_http_moe_running_conf();

    return mmcf ? &mmcf->models : NULL;
}


/* Only then does locking early take no more RAM, and read nothing. */
static ngx_uint_t
ngx_http_moe_mlock_inherits(ngx_http_moe_model_t *model)
{
    moe_error              err;
    ngx_uint_t             i;
    ngx_array_t           *running;
    ngx_http_moe_model_t **old;

    running = ngx_http_moe_mlock_models();

    if (running == NULL || !moe_model_wants_lock(model->model)) {
        return 0;
    }

    old = running->elts;

    for (i = 0; i < running->nelts; i++) {
        if (moe_model_same_files(old[i]->model, model->model)
            && moe_model_wants_lock(old[i]->model)
            && ngx_http_moe_health_of(&old[i]->engines[0], &err)
                   != NGX_HTTP_MOE_HEALTH_FAILED
            && (old[i]->inherits
                || atomic_load(&old[i]->engines[0].shared->status.state)
                       == MOE_STATE_READY))
        {
            return 1;
        }
    }

    return 0;
}


/* A stock nginx logs only errors, so whoever runs it is told directly. */
static ngx_int_t
ngx_http_moe_mlock_refused(ngx_cycle_t *cycle, ngx_http_moe_model_t *model)
{
    u_char    text[NGX_MAX_CONF_ERRSTR];
    ngx_str_t why = { 0, text };

    why.len =
        ngx_http_moe_mlock_explain(text, text + sizeof(text), model) - text;

    if (moe_settings_mlock(model->settings) == MOE_MLOCK_ON) {
        return ngx_http_moe_reject(cycle->log, &model->origin,
                                   "moe model \"%V\": %V", &model->name, &why);
    }

    if (ngx_http_moe_warns_directly(cycle)) {
        ngx_log_stderr(0, "[warn] moe model \"%V\": %V", &model->name, &why);
    }

    return NGX_OK;
}


static void
ngx_http_moe_mlock_drop_all(ngx_array_t *models)
{
    ngx_uint_t i;

    for (i = 0; models && i < models->nelts; i++) {
        ngx_http_moe_mlock_drop(((ngx_http_moe_model_t **) models->elts)[i]);
    }
}


/* The master has the rights that a child will have, and locks as it will. */
ngx_int_t
ngx_http_moe_mlock_check(ngx_cycle_t *cycle, ngx_array_t *models)
{
    ngx_int_t              rc;
    ngx_uint_t             i;
    ngx_http_moe_model_t **model = models->elts;

    /* a daemon was forked too, and its own lock counts against the limit */

    ngx_http_moe_mlock_drop_all(ngx_http_moe_mlock_models());

    rc = NGX_OK;

    for (i = 0; i < models->nelts && rc == NGX_OK; i++) {
        model[i]->inherits = ngx_http_moe_mlock_inherits(model[i]);
        model[i]->mlock_error = ngx_http_moe_mlock(model[i]);

        if (model[i]->mlock_error) {
            rc = ngx_http_moe_mlock_refused(cycle, model[i]);
        }
    }

    ngx_http_moe_mlock_drop_all(models);

    return rc;
}


/* The child does not know yet which worker it will be, so it locks all. */
static void
ngx_http_moe_mlock_child(void)
{
    ngx_uint_t             i;
    ngx_array_t           *array;
    ngx_http_moe_model_t **models;

    array = ngx_http_moe_mlock_models();

    if (array == NULL || ngx_process != NGX_PROCESS_MASTER) {
        return;
    }

    models = array->elts;

    for (i = 0; i < array->nelts; i++) {
        models[i]->mlock_error = ngx_http_moe_mlock(models[i]);
    }
}


void
ngx_http_moe_mlock_on_fork(ngx_cycle_t *cycle)
{
    static ngx_uint_t registered;

    ngx_err_t err;

    if (registered) {
        return;
    }

    err = pthread_atfork(NULL, NULL, ngx_http_moe_mlock_child);

    if (err) {
        ngx_log_error(NGX_LOG_ALERT, cycle->log, err,
                      "pthread_atfork() failed, so no model will be locked");
        return;
    }

    registered = 1;
}


void
ngx_http_moe_mlock_report(ngx_http_moe_model_t *model, ngx_log_t *log)
{
    u_char text[NGX_MAX_CONF_ERRSTR], *last;

    if (model->mlock_error) {
        last = ngx_http_moe_mlock_explain(text, text + sizeof(text), model);

        ngx_log_error(NGX_LOG_WARN, log, 0, "moe model \"%V\": %*s",
                      &model->name, (size_t) (last - text), text);
    }
}
