/* Each model's counters, which outlive reloads and engines, and its load. */

#include "ngx_moe_module/ngx_http_moe_monitor.h"


/* Holds a thousand names. None is freed: an old worker may still count. */
#define NGX_HTTP_MOE_TALLY_ZONE_SIZE ((size_t) 1152 * 1024)


const uint32_t ngx_http_moe_bounds_ms[] = {
    10,   25,    50,    100,   250,    500,    1000,   2500,
    5000, 10000, 30000, 60000, 120000, 300000, 600000,
};


/* Only the master reads or changes the list, so it needs no lock. */
static ngx_http_moe_tally_t *
ngx_http_moe_tally_get(ngx_slab_pool_t *shpool, ngx_str_t *name)
{
    ngx_http_moe_tally_t *tally;

    for (tally = shpool->data; tally; tally = tally->next) {
        if (ngx_strcmp(tally->name, name->data) == 0) {
            return tally;
        }
    }

    tally = ngx_slab_calloc_locked(shpool, sizeof(ngx_http_moe_tally_t));

    if (tally) {
        (void) ngx_cpystrn(tally->name, name->data, sizeof(tally->name));
        tally->next = shpool->data;
        shpool->data = tally;
    }

    return tally;
}


static ngx_int_t
ngx_http_moe_tally_init_zone(ngx_shm_zone_t *zone, void *previous)
{
    ngx_http_moe_main_conf_t *mmcf = zone->data;
    ngx_http_moe_model_t    **models = mmcf->models.elts;

    ngx_uint_t i;

    for (i = 0; i < mmcf->models.nelts; i++) {
        models[i]->tally = ngx_http_moe_tally_get(
            (ngx_slab_pool_t *) zone->shm.addr, &models[i]->name);

        if (models[i]->tally == NULL) {
            return ngx_http_moe_reject(zone->shm.log, &models[i]->origin,
                                       "moe models have had too many names "
                                       "since nginx started; restart it");
        }
    }

    return NGX_OK;
}


ngx_int_t
ngx_http_moe_tally_init(ngx_conf_t *cf)
{
    static ngx_str_t name = ngx_string("moe_metrics");

    ngx_shm_zone_t           *zone;
    ngx_http_moe_main_conf_t *mmcf;

    mmcf = ngx_http_conf_get_module_main_conf(cf, ngx_http_moe_module);

    if (mmcf->models.nelts == 0) {
        return NGX_OK;
    }

    zone = ngx_shared_memory_add(cf, &name, NGX_HTTP_MOE_TALLY_ZONE_SIZE,
                                 &ngx_http_moe_module);
    if (zone == NULL) {
        return NGX_ERROR;
    }

    zone->init = ngx_http_moe_tally_init_zone;
    zone->data = mmcf;

    return NGX_OK;
}


void
ngx_http_moe_observe(ngx_http_moe_histogram_t *histogram, uint32_t ms)
{
    ngx_uint_t i = 0;

    while (i < NGX_HTTP_MOE_BUCKETS - 1 && ms > ngx_http_moe_bounds_ms[i]) {
        i++;
    }

    histogram->counts[i]++;
    histogram->sum_ms += ms;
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
    int                    unloaded;
    uint64_t               weights;
    moe_error              cause;
    ngx_uint_t             i;
    ngx_http_moe_health_e  health;
    ngx_http_moe_engine_t *engine;

    load->engines += model->nengines;
    weights = 0;

    for (i = 0; i < model->nengines; i++) {
        engine = &model->engines[i];
        health = ngx_http_moe_health_of(engine, &cause);

        if (health > load->health) {
            load->health = health;
            load->cause = cause;
        }

        unloaded = 100 - atomic_load(&engine->shared->status.loaded_percent);

        load->unloaded = ngx_max(load->unloaded, unloaded);
        load->waiting += ngx_http_moe_door_jobs(engine->door);

        /* a dead engine's status still shows its last moment */

        if (health == NGX_HTTP_MOE_HEALTH_OK) {
            ngx_http_moe_add_status(load, &engine->shared->status);
            weights = engine->shared->status.memory.ram_weights;

        } else if (health == NGX_HTTP_MOE_HEALTH_LOADING) {
            load->waiting += engine->shared->jobs;
        }
    }

    /* the engines share them */

    load->weight_bytes += weights;
}
