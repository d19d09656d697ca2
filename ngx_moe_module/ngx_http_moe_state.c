/* The state and the load of engines, as any process reads them. */

#include "ngx_moe_module/ngx_http_moe_monitor.h"


static void
ngx_http_moe_read_cause(moe_status *status, moe_error *err)
{
    ngx_http_moe_set_error(err, MOE_E_UNAVAILABLE, "%*s",
                           strnlen(status->cause, sizeof(status->cause)),
                           status->cause);
}


ngx_uint_t
ngx_http_moe_last_word(ngx_http_moe_engine_t *engine, moe_error *err)
{
    int state = atomic_load(&engine->shared->status.state);

    if (atomic_load(&engine->shared->cut)) {
        ngx_http_moe_set_error(err, MOE_E_UNAVAILABLE,
                               "the server was reloaded or stopped, and this "
                               "request did not finish in the time left to it");
        return 1;
    }

    if (state != MOE_STATE_FAILED && state != MOE_STATE_LOST) {
        return moe_model_check(engine->model->model, err) != 0;
    }

    ngx_http_moe_read_cause(&engine->shared->status, err);

    return 1;
}


ngx_uint_t
ngx_http_moe_has_failed(ngx_http_moe_model_t *model, moe_error *err)
{
    ngx_uint_t i;

    /* the reload may have mended it; if not, the engine says so itself */

    if (ngx_exiting) {
        return 0;
    }

    if (moe_model_check(model->model, err) != 0) {
        return 1;
    }

    for (i = 0; i < model->nengines; i++) {
        if (atomic_load(&model->engines[i].shared->status.state)
            != MOE_STATE_FAILED) {
            return 0;
        }
    }

    ngx_http_moe_read_cause(&model->engines[0].shared->status, err);

    return 1;
}


ngx_http_moe_health_e
ngx_http_moe_health_of(ngx_http_moe_engine_t *engine, moe_error *cause)
{
    ngx_http_moe_shared_t *shared = engine->shared;

    int    state;
    size_t len;

    cause->message[0] = '\0';
    state = atomic_load(&shared->status.state);

    if (state == MOE_STATE_FAILED || state == MOE_STATE_LOST) {
        ngx_http_moe_read_cause(&shared->status, cause);

        return state == MOE_STATE_FAILED ? NGX_HTTP_MOE_HEALTH_FAILED
                                         : NGX_HTTP_MOE_HEALTH_RESTARTING;
    }

    /* an idle engine sleeps, and has not noticed */

    if (moe_model_check(engine->model->model, cause) != 0) {
        return NGX_HTTP_MOE_HEALTH_FAILED;
    }

    switch (atomic_load(&shared->phase)) {

    case NGX_HTTP_MOE_STARTING:
        return NGX_HTTP_MOE_HEALTH_LOADING;

    case NGX_HTTP_MOE_WAITING:
        ngx_http_moe_set_error(cause, MOE_E_UNAVAILABLE,
                               "the previous engine is finishing its requests");
        return NGX_HTTP_MOE_HEALTH_WAITING;

    case NGX_HTTP_MOE_WAITING_FOR_CARD:
        ngx_http_moe_set_error(
            cause, MOE_E_UNAVAILABLE,
            "an engine of another configuration still has the GPU");
        return NGX_HTTP_MOE_HEALTH_WAITING;

    case NGX_HTTP_MOE_BACKING_OFF:
        len = strnlen(shared->loss, sizeof(shared->loss));

        ngx_http_moe_set_error(cause, MOE_E_UNAVAILABLE,
                               "the engine crashed %ud times in a row%s%*s",
                               atomic_load(&shared->crashes), len ? ": " : "",
                               len, shared->loss);
        return NGX_HTTP_MOE_HEALTH_RESTARTING;

    default:
        break;
    }

    /* a dead engine cannot take back its last word */

    if (!ngx_http_moe_door_attended(engine->door)) {
        ngx_http_moe_set_error(cause, MOE_E_UNAVAILABLE,
                               "the engine is not running");
        return NGX_HTTP_MOE_HEALTH_RESTARTING;
    }

    return state == MOE_STATE_READY ? NGX_HTTP_MOE_HEALTH_OK
                                    : NGX_HTTP_MOE_HEALTH_LOADING;
}


void
ngx_http_moe_read_state(ngx_http_moe_engine_t *engine,
                        ngx_http_moe_state_t  *state)
{
    state->health = ngx_http_moe_health_of(engine, &state->cause);
    state->unloaded = 100 - atomic_load(&engine->shared->status.loaded_percent);
}


void
ngx_http_moe_merge_state(ngx_http_moe_state_t *all, ngx_http_moe_state_t *one)
{
    if (one->health > all->health) {
        all->health = one->health;
        all->cause = one->cause;
    }

    all->unloaded = ngx_max(all->unloaded, one->unloaded);
}


static void
ngx_http_moe_add_status(ngx_http_moe_load_t *load, moe_status *status)
{
    uint64_t page = status->kv_page_tokens;

    load->ready++;
    load->running += status->running;
    load->waiting += status->waiting;
    load->queue_limit += status->queue_limit;

    load->kv_tokens += page * status->kv_pages;
    load->kv_tokens_used += page * status->kv_pages_used;
    load->kv_tokens_aside += page * status->kv_pages_aside;

    load->ram_bytes += status->memory.ram;
    load->gpu_bytes += status->memory.gpu;
    load->kv_bytes += status->memory.kv;

    load->cache_bytes += status->memory.cache;
    load->cache_ram_bytes += status->cache_ram;
    load->cache_disk_bytes += status->cache_disk;
}


void
ngx_http_moe_add_load(ngx_http_moe_model_t *model, ngx_http_moe_load_t *load)
{
    uint64_t               weights;
    ngx_uint_t             i;
    ngx_http_moe_state_t   state;
    ngx_http_moe_engine_t *engine;

    load->engines += model->nengines;
    weights = 0;

    for (i = 0; i < model->nengines; i++) {
        engine = &model->engines[i];

        ngx_http_moe_read_state(engine, &state);
        ngx_http_moe_merge_state(&load->state, &state);

        load->waiting += ngx_http_moe_door_jobs(engine->door);

        /* a dead engine's status still shows its last moment */

        if (state.health == NGX_HTTP_MOE_HEALTH_OK) {
            ngx_http_moe_add_status(load, &engine->shared->status);
            weights = engine->shared->status.memory.ram_weights;

        } else if (state.health == NGX_HTTP_MOE_HEALTH_LOADING) {
            load->waiting += engine->shared->jobs;
        }
    }

    /* the engines share them */

    load->weight_bytes += weights;
}
