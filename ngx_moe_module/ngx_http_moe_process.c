/* Adds a worker process for each engine, and tells the workers apart. */

#include "ngx_moe_module/ngx_http_moe.h"


static cpu_set_t ngx_http_moe_master_cpus;


ngx_connection_t *
ngx_http_moe_watch(ngx_socket_t fd, ngx_event_handler_pt handler,
                   ngx_log_t *log)
{
    ngx_connection_t *c;

    c = ngx_get_connection(fd, log);

    if (c == NULL) {
        (void) ngx_close_socket(fd);
        return NULL;
    }

    c->read->handler = handler;
    c->read->log = log;
    c->write->handler = handler;
    c->write->log = log;

    if (ngx_handle_read_event(c->read, 0) != NGX_OK) {
        ngx_close_connection(c);
        return NULL;
    }

    return c;
}


/* Undoes what nginx has set up for an HTTP worker. */
static void
ngx_http_moe_leave_http(ngx_cycle_t *cycle)
{
    struct rlimit    limit;
    ngx_core_conf_t *ccf;

#if (nginx_version >= 1025000)
    ngx_uint_t       i;
    ngx_listening_t *ls = cycle->listening.elts;

    /* QUIC sockets would be left open */

    for (i = 0; i < cycle->listening.nelts; i++) {
        ls[i].quic = 0;
    }
#endif

    ngx_close_listening_sockets(cycle);

    ccf = (ngx_core_conf_t *) ngx_get_conf(cycle->conf_ctx, ngx_core_module);

    if (ccf->cpu_affinity
        && sched_setaffinity(0, sizeof(cpu_set_t), &ngx_http_moe_master_cpus)
               == -1)
    {
        ngx_log_error(NGX_LOG_ALERT, cycle->log, ngx_errno,
                      "sched_setaffinity() failed");
    }

    /* this one process has a socket for the requests of all others */

    if (getrlimit(RLIMIT_NOFILE, &limit) == 0) {
        limit.rlim_cur = limit.rlim_max;
        (void) setrlimit(RLIMIT_NOFILE, &limit);
    }
}


/*
 * The extra workers are added only now, after "reuseport" has made a socket
 * for each HTTP worker.
 */
ngx_int_t
ngx_http_moe_init_module(ngx_cycle_t *cycle)
{
    ngx_uint_t                i;
    ngx_core_conf_t          *ccf;
    ngx_http_moe_model_t    **models;
    ngx_http_moe_main_conf_t *mmcf;

    ccf = (ngx_core_conf_t *) ngx_get_conf(cycle->conf_ctx, ngx_core_module);
    mmcf = ngx_http_cycle_get_module_main_conf(cycle, ngx_http_moe_module);

    if (mmcf == NULL) {
        return NGX_OK;
    }

    ngx_http_moe_publish_revoked(mmcf);

    if (mmcf->models.nelts == 0) {
        return NGX_OK;
    }

    /* a running master ignores the directive, and must not fail here */

    if (ngx_process != NGX_PROCESS_MASTER
        && (!ccf->master || !ngx_is_init_cycle(cycle->old_cycle)))
    {
        ngx_log_error(NGX_LOG_EMERG, cycle->log, 0,
                      "a moe model needs a worker process of its own, "
                      "so \"master_process\" must be on");
        return NGX_ERROR;
    }

    mmcf->http_workers = ccf->worker_processes;
    models = mmcf->models.elts;

    for (i = 0; i < mmcf->models.nelts; i++) {
        ccf->worker_processes += (ngx_int_t) models[i]->nengines;
    }

    (void) sched_getaffinity(0, sizeof(cpu_set_t), &ngx_http_moe_master_cpus);

    ngx_http_moe_mlock_on_fork(cycle);

    return NGX_OK;
}


ngx_int_t
ngx_http_moe_init_process(ngx_cycle_t *cycle)
{
    ngx_uint_t                i, first;
    ngx_http_moe_model_t    **models;
    ngx_http_moe_engine_t    *own;
    ngx_http_moe_main_conf_t *mmcf;

    mmcf = ngx_http_cycle_get_module_main_conf(cycle, ngx_http_moe_module);

    if (mmcf == NULL) {
        return NGX_OK;
    }

    models = mmcf->models.elts;
    first = mmcf->http_workers;
    own = NULL;

    for (i = 0; i < mmcf->models.nelts; i++) {

        if (ngx_process == NGX_PROCESS_WORKER && ngx_worker >= first
            && ngx_worker < first + models[i]->nengines)
        {
            own = &models[i]->engines[ngx_worker - first];

        } else {
            ngx_http_moe_mlock_drop(models[i]);
        }

        if (ngx_process == NGX_PROCESS_WORKER
            && ngx_worker < mmcf->http_workers) {
            ngx_http_moe_door_join(models[i]->engines[0].door,
                                   NGX_HTTP_MOE_SENDER);
        }

        first += models[i]->nengines;
    }

    ngx_http_moe_door_drop_caches(own ? own->door : NULL);

    if (own == NULL) {
        return NGX_OK;
    }

    ngx_http_moe_leave_http(cycle);
    ngx_http_moe_mlock_report(own->model, cycle->log);

    return ngx_http_moe_become_engine(cycle, own);
}
