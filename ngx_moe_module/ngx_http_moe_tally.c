/* Each model's counters, which outlive reloads and engines. */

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
