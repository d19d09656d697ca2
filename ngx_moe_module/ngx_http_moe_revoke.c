/*
 * Tells the workers of earlier configurations which keys a reload has removed.
 * They live on for as long as they have connections, uploads, or requests that
 * wait for a limit, and would otherwise go on admitting those.
 */

#include "ngx_moe_module/ngx_http_moe.h"

#include <stdatomic.h>


#define NGX_HTTP_MOE_REVOKED 65536 /* the latest are remembered */


/* Only the master writes, so it never waits for a worker. */
typedef struct {
    _Atomic uint64_t count;
    _Atomic uint64_t fingerprints[NGX_HTTP_MOE_REVOKED];
} ngx_http_moe_revoked_t;


static ngx_http_moe_revoked_t *ngx_http_moe_revoked;

/* The count that this process's configuration already reflects. */
static uint64_t ngx_http_moe_revoked_before;


static int
ngx_http_moe_by_fingerprint(const void *one, const void *two)
{
    const ngx_http_moe_filed_key_t *a = one, *b = two;

    return (a->key->fingerprint > b->key->fingerprint)
           - (a->key->fingerprint < b->key->fingerprint);
}


ngx_int_t
ngx_http_moe_find_revoked(ngx_conf_t *cf)
{
    uint64_t                 *fingerprint;
    ngx_uint_t                i;
    ngx_array_t              *kept, *had;
    ngx_http_moe_filed_key_t *keys;
    ngx_http_moe_main_conf_t *mmcf, *old;

    if (ngx_http_moe_revoked == NULL) {
        ngx_shm_t shm = { .size = sizeof(ngx_http_moe_revoked_t),
                          .log = cf->log };

        if (ngx_shm_alloc(&shm) != NGX_OK) {
            return NGX_ERROR;
        }

        ngx_http_moe_revoked = (ngx_http_moe_revoked_t *) shm.addr;
    }

    mmcf = ngx_http_conf_get_module_main_conf(cf, ngx_http_moe_module);
    old = ngx_http_moe_running_conf();

    /* a server that no longer asks for keys has shut nobody out */

    if (old == NULL || mmcf->keys.nelts == 0) {
        return NGX_OK;
    }

    kept = ngx_http_moe_sort_keys(cf, mmcf, ngx_http_moe_by_fingerprint);
    had = ngx_http_moe_sort_keys(cf, old, ngx_http_moe_by_fingerprint);

    if (kept == NULL || had == NULL
        || ngx_array_init(&mmcf->revoked, cf->pool, 4, sizeof(uint64_t))
               != NGX_OK)
    {
        return NGX_ERROR;
    }

    keys = had->elts;

    for (i = 0; i < had->nelts; i++) {

        if (bsearch(&keys[i], kept->elts, kept->nelts, kept->size,
                    ngx_http_moe_by_fingerprint))
        {
            continue;
        }

        fingerprint = ngx_array_push(&mmcf->revoked);
        if (fingerprint == NULL) {
            return NGX_ERROR;
        }

        *fingerprint = keys[i].key->fingerprint;
    }

    return NGX_OK;
}


void
ngx_http_moe_publish_revoked(ngx_http_moe_main_conf_t *mmcf)
{
    uint64_t   count, *fingerprints;
    ngx_uint_t i;

    count = ngx_http_moe_revoked->count;
    fingerprints = mmcf->revoked.elts;

    for (i = 0; i < mmcf->revoked.nelts; i++) {
        ngx_http_moe_revoked->fingerprints[count++ % NGX_HTTP_MOE_REVOKED] =
            fingerprints[i];
    }

    ngx_http_moe_revoked->count = count;
    ngx_http_moe_revoked_before = count;
}


uint64_t
ngx_http_moe_revocations(void)
{
    return ngx_http_moe_revoked->count - ngx_http_moe_revoked_before;
}


ngx_uint_t
ngx_http_moe_is_revoked(const moe_api_key *key)
{
    uint64_t i, n, at;

    n = key ? ngx_http_moe_revocations() : 0;

    for (i = 0; i < n && i < NGX_HTTP_MOE_REVOKED; i++) {
        at = (ngx_http_moe_revoked_before + i) % NGX_HTTP_MOE_REVOKED;

        if (ngx_http_moe_revoked->fingerprints[at] == key->fingerprint) {
            return 1;
        }
    }

    return 0;
}
