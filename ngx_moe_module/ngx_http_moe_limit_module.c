/* The moe_limit directive, and the terms that it sets for a request. */

#include "ngx_moe_module/ngx_http_moe_limit.h"


typedef struct {
    ngx_array_t scopes; /* of uint32_t */
} ngx_http_moe_limit_main_conf_t;


/* One directive, which the blocks inside it share along with its buckets. */
typedef struct {
    moe_quota quota;
    uint32_t  scope;
} ngx_http_moe_limit_t;


typedef struct {
    ngx_http_moe_limit_t *limit;
} ngx_http_moe_limit_loc_conf_t;


#define NGX_HTTP_MOE_HTTP_SCOPE 1


static char *ngx_http_moe_limit(ngx_conf_t *cf, ngx_command_t *cmd, void *conf);
static void *ngx_http_moe_limit_create_main_conf(ngx_conf_t *cf);
static void *ngx_http_moe_limit_create_loc_conf(ngx_conf_t *cf);
static char *ngx_http_moe_limit_merge_loc_conf(ngx_conf_t *cf, void *parent,
                                               void *child);


static ngx_command_t ngx_http_moe_limit_commands[] = {

    { .name = ngx_string("moe_limit"),
      .type = NGX_HTTP_MAIN_CONF | NGX_HTTP_SRV_CONF | NGX_HTTP_LOC_CONF
              | NGX_CONF_1MORE,
      .set = ngx_http_moe_limit,
      .conf = NGX_HTTP_LOC_CONF_OFFSET },

    ngx_null_command
};


static ngx_http_module_t ngx_http_moe_limit_module_ctx = {
    .create_main_conf = ngx_http_moe_limit_create_main_conf,
    .create_loc_conf = ngx_http_moe_limit_create_loc_conf,
    .merge_loc_conf = ngx_http_moe_limit_merge_loc_conf,
};


ngx_module_t ngx_http_moe_limit_module = {
    NGX_MODULE_V1,
    .ctx = &ngx_http_moe_limit_module_ctx,
    .commands = ngx_http_moe_limit_commands,
    .type = NGX_HTTP_MODULE,
};


ngx_http_moe_ledger_t *ngx_http_moe_ledger;


static char *
ngx_http_moe_limit(ngx_conf_t *cf, ngx_command_t *cmd, void *conf)
{
    ngx_http_moe_limit_loc_conf_t *llcf = conf;

    moe_error  err;
    ngx_str_t *value;
    ngx_uint_t i;

    if (llcf->limit) {
        return "is duplicate";
    }

    llcf->limit = ngx_pcalloc(cf->pool, sizeof(ngx_http_moe_limit_t));
    if (llcf->limit == NULL) {
        return NGX_CONF_ERROR;
    }

    if (cf->cmd_type == NGX_HTTP_MAIN_CONF) {
        llcf->limit->scope = NGX_HTTP_MOE_HTTP_SCOPE;
    }

    value = cf->args->elts;

    if (cf->args->nelts == 2 && ngx_strcmp(value[1].data, "off") == 0) {
        return NGX_CONF_OK;
    }

    for (i = 1; i < cf->args->nelts; i++) {

        if (moe_quota_set(&llcf->limit->quota, (char *) value[i].data,
                          value[i].len, &err)
            != 0)
        {
            ngx_conf_log_error(NGX_LOG_EMERG, cf, 0,
                               "invalid \"%V\" in \"moe_limit\": %s", &value[i],
                               err.message);
            return NGX_CONF_ERROR;
        }
    }

    return NGX_CONF_OK;
}


static void *
ngx_http_moe_limit_create_main_conf(ngx_conf_t *cf)
{
    ngx_http_moe_limit_main_conf_t *lmcf;

    /* not a zone, which would start afresh whenever its size had to change */

    if (ngx_http_moe_ledger == NULL) {
        ngx_http_moe_ledger = ngx_http_moe_ledger_new();
    }

    if (ngx_http_moe_ledger == NULL) {
        ngx_conf_log_error(NGX_LOG_EMERG, cf, ngx_errno,
                           "cannot make the shared memory of \"moe_limit\"");
        return NULL;
    }

    lmcf = ngx_palloc(cf->pool, sizeof(ngx_http_moe_limit_main_conf_t));

    if (lmcf == NULL
        || ngx_array_init(&lmcf->scopes, cf->pool, 4, sizeof(uint32_t))
               != NGX_OK)
    {
        return NULL;
    }

    return lmcf;
}


static void *
ngx_http_moe_limit_create_loc_conf(ngx_conf_t *cf)
{
    return ngx_pcalloc(cf->pool, sizeof(ngx_http_moe_limit_loc_conf_t));
}


static ngx_uint_t
ngx_http_moe_scope_is_taken(ngx_array_t *scopes, uint32_t scope)
{
    uint32_t  *taken = scopes->elts;
    ngx_uint_t i;

    for (i = 0; i < scopes->nelts; i++) {
        if (taken[i] == scope) {
            return 1;
        }
    }

    return scope <= NGX_HTTP_MOE_HTTP_SCOPE;
}


/* After a reload a directive is known by its server's and location's names. */
static char *
ngx_http_moe_limit_merge_loc_conf(ngx_conf_t *cf, void *parent, void *child)
{
    ngx_http_moe_limit_loc_conf_t *prev = parent;
    ngx_http_moe_limit_loc_conf_t *conf = child;

    uint32_t                        scope, *slot;
    ngx_http_core_loc_conf_t       *clcf;
    ngx_http_core_srv_conf_t       *cscf;
    ngx_http_moe_limit_main_conf_t *lmcf;

    if (conf->limit == NULL) {
        conf->limit = prev->limit;
        return NGX_CONF_OK;
    }

    lmcf = ngx_http_conf_get_module_main_conf(cf, ngx_http_moe_limit_module);
    cscf = ngx_http_conf_get_module_srv_conf(cf, ngx_http_core_module);
    clcf = ngx_http_conf_get_module_loc_conf(cf, ngx_http_core_module);

    ngx_crc32_init(scope);
    ngx_crc32_update(&scope, cscf->server_name.data, cscf->server_name.len);
    ngx_crc32_update(&scope, clcf->name.data, clcf->name.len);

    while (ngx_http_moe_scope_is_taken(&lmcf->scopes, scope)) {
        scope++;
    }

    slot = ngx_array_push(&lmcf->scopes);
    if (slot == NULL) {
        return NGX_CONF_ERROR;
    }

    *slot = scope;
    conf->limit->scope = scope;

    return NGX_CONF_OK;
}


static void
ngx_http_moe_name_holder(ngx_http_moe_holder_t *holder, const void *name,
                         size_t len)
{
    holder->len = (uint16_t) len;
    ngx_memcpy(holder->name, name, len);
}


/* Clients of unix sockets have no address, and so count as one. */
static void
ngx_http_moe_name_address(ngx_http_moe_holder_t *holder, struct sockaddr *sa)
{
    struct in6_addr *in6;

    holder->is_address = 1;

    if (sa->sa_family == AF_INET) {
        ngx_http_moe_name_holder(holder, &((struct sockaddr_in *) sa)->sin_addr,
                                 4);

    } else if (sa->sa_family == AF_INET6) {
        in6 = &((struct sockaddr_in6 *) sa)->sin6_addr;

        if (IN6_IS_ADDR_V4MAPPED(in6)) {
            ngx_http_moe_name_holder(holder, &in6->s6_addr[12], 4);

        } else {
            ngx_http_moe_name_holder(holder, in6->s6_addr, 16);
        }
    }
}


uint64_t
ngx_http_moe_limit_terms(ngx_http_request_t *r, ngx_http_moe_terms_t *terms)
{
    uint64_t                       identity;
    moe_quota                     *rest = &terms->of_location;
    const moe_api_key             *key;
    ngx_http_moe_limit_loc_conf_t *llcf;

    llcf = ngx_http_get_module_loc_conf(r, ngx_http_moe_limit_module);
    key = ngx_http_moe_key(r);

    ngx_memzero(terms, sizeof(ngx_http_moe_terms_t));

    if (key) {
        ngx_http_moe_name_holder(&terms->own, key->name, ngx_strlen(key->name));
        terms->local = terms->own;
        terms->of_key = key->quota;

    } else {
        ngx_http_moe_name_address(&terms->local, r->connection->sockaddr);
    }

    identity = ngx_http_moe_holder_hash(&terms->local);

    if (llcf->limit) {
        terms->local.scope = llcf->limit->scope;
        *rest = llcf->limit->quota;
    }

    if (terms->of_key.stated & MOE_QUOTA_REQUESTS) {
        rest->requests.amount = 0;
    }

    if (terms->of_key.stated & MOE_QUOTA_TOKENS) {
        rest->tokens.amount = 0;
    }

    if (terms->of_key.stated & MOE_QUOTA_CONCURRENT) {
        rest->concurrent = 0;
    }

    terms->delay = terms->of_key.stated & MOE_QUOTA_DELAY
                       ? terms->of_key.delay_ms
                       : rest->delay_ms;

    return identity;
}


/* nginx's cached time differs from worker to worker. */
uint64_t
ngx_http_moe_limit_now(void)
{
    struct timespec ts;

    (void) clock_gettime(CLOCK_MONOTONIC, &ts);

    return (uint64_t) ts.tv_sec * 1000 + ts.tv_nsec / 1000000;
}
