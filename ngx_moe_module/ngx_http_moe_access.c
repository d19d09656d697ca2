/*
 * A request's key, and what it allows. Content handlers ask, since "satisfy
 * any" would skip a check in the access phase.
 */

#include "ngx_moe_module/ngx_http_moe.h"


/* Kept among the pool's cleanups, as a redirect clears a module's context. */
typedef struct {
    ngx_http_moe_keys_t *file;
    const moe_api_key   *key;
} ngx_http_moe_lookup_t;


static ngx_str_t
ngx_http_moe_trim(ngx_str_t s)
{
    while (s.len && (s.data[0] == ' ' || s.data[0] == '\t')) {
        s.data++;
        s.len--;
    }

    while (s.len && (s.data[s.len - 1] == ' ' || s.data[s.len - 1] == '\t')) {
        s.len--;
    }

    return s;
}


ngx_str_t
ngx_http_moe_header(ngx_http_request_t *r, const char *name)
{
    ngx_table_elt_t *h = ngx_http_moe_find_header(&r->headers_in.headers, name);

    return h ? ngx_http_moe_trim(h->value) : (ngx_str_t) ngx_null_string;
}


static ngx_str_t
ngx_http_moe_bearer(ngx_http_request_t *r)
{
    size_t    len = sizeof("Bearer") - 1;
    ngx_str_t value;

    value = ngx_http_moe_header(r, "Authorization");

    if (value.len <= len
        || ngx_strncasecmp(value.data, (u_char *) "Bearer", len) != 0
        || (value.data[len] != ' ' && value.data[len] != '\t'))
    {
        return (ngx_str_t) ngx_null_string;
    }

    value.data += len;
    value.len -= len;

    return ngx_http_moe_trim(value);
}


static const moe_api_key *
ngx_http_moe_find_key(moe_keyring *keys, ngx_str_t secret)
{
    const moe_api_key *key;

    key = moe_keyring_find(keys, (char *) secret.data, secret.len);

    return ngx_http_moe_is_revoked(key) ? NULL : key;
}


/* Some clients send both headers, with a placeholder in one of them. */
static const moe_api_key *
ngx_http_moe_look_up(ngx_http_request_t *r, moe_keyring *keys)
{
    const moe_api_key *key;

    key = ngx_http_moe_find_key(keys, ngx_http_moe_bearer(r));

    return key ? key
               : ngx_http_moe_find_key(keys,
                                       ngx_http_moe_header(r, "X-Api-Key"));
}


static void
ngx_http_moe_lookup_mark(void *data)
{
}


const moe_api_key *
ngx_http_moe_key(ngx_http_request_t *r)
{
    const moe_api_key       *key;
    ngx_pool_cleanup_t      *cln;
    ngx_http_moe_lookup_t   *lookup;
    ngx_http_moe_loc_conf_t *mlcf;

    mlcf = ngx_http_get_module_loc_conf(r, ngx_http_moe_module);

    if (mlcf->keys == NULL) {
        return NULL;
    }

    for (cln = r->pool->cleanup; cln; cln = cln->next) {
        lookup = cln->data;

        if (cln->handler == ngx_http_moe_lookup_mark
            && lookup->file == mlcf->keys) {
            return lookup->key;
        }
    }

    key = ngx_http_moe_look_up(r, mlcf->keys->keys);

    cln = ngx_pool_cleanup_add(r->pool, sizeof(ngx_http_moe_lookup_t));

    if (cln) {
        cln->handler = ngx_http_moe_lookup_mark;

        lookup = cln->data;
        lookup->file = mlcf->keys;
        lookup->key = key;
    }

    return key;
}


const moe_api_key *
ngx_http_moe_logged_key(ngx_http_request_t *r)
{
    ngx_pool_cleanup_t      *cln;
    ngx_http_moe_loc_conf_t *mlcf;

    mlcf = ngx_http_get_module_loc_conf(r, ngx_http_moe_module);

    if (mlcf->keys || !r->error_page) {
        return ngx_http_moe_key(r);
    }

    for (cln = r->pool->cleanup; cln; cln = cln->next) {
        if (cln->handler == ngx_http_moe_lookup_mark) {
            return ((ngx_http_moe_lookup_t *) cln->data)->key;
        }
    }

    return NULL;
}


/* Looks the key up before any check can redirect to an error page. */
static ngx_int_t
ngx_http_moe_early_look_up(ngx_http_request_t *r)
{
    ngx_http_moe_loc_conf_t *mlcf;

    mlcf = ngx_http_get_module_loc_conf(r, ngx_http_moe_module);

    if (mlcf->pass) {
        (void) ngx_http_moe_key(r);
    }

    return NGX_DECLINED;
}


ngx_int_t
ngx_http_moe_access_init(ngx_conf_t *cf)
{
    ngx_http_handler_pt       *h;
    ngx_http_core_main_conf_t *cmcf;

    cmcf = ngx_http_conf_get_module_main_conf(cf, ngx_http_core_module);

    h = ngx_array_push(&cmcf->phases[NGX_HTTP_REWRITE_PHASE].handlers);
    if (h == NULL) {
        return NGX_ERROR;
    }

    *h = ngx_http_moe_early_look_up;

    return NGX_OK;
}


void
ngx_http_moe_refuse_body(ngx_http_request_t *r)
{
    /* the body may come or not, so no other request can follow it */

    if (r->headers_in.expect && !r->expect_tested && r == r->main) {
        r->expect_tested = 1;
        r->keepalive = 0;
    }
}


ngx_int_t
ngx_http_moe_challenge(ngx_http_request_t *r, moe_error *err)
{
    ngx_uint_t               sent, level;
    ngx_http_moe_loc_conf_t *mlcf;

    mlcf = ngx_http_get_module_loc_conf(r, ngx_http_moe_module);

    sent =
        ngx_http_moe_bearer(r).len || ngx_http_moe_header(r, "X-Api-Key").len;

    /* at the levels of auth_basic's like messages */

    level = sent ? NGX_LOG_ERR : NGX_LOG_INFO;

    ngx_log_error(level, r->connection->log, 0,
                  sent ? "the API key is not in \"%V\""
                       : "no API key was sent for \"%V\"",
                  &mlcf->keys->path);

    ngx_http_moe_set_error(err, MOE_E_NO_KEY,
                           sent ? "the API key is wrong or has been revoked"
                                : "an API key is needed: send the header "
                                  "\"Authorization: Bearer KEY\" or "
                                  "\"x-api-key: KEY\"");

    return ngx_http_moe_add_header(r, "WWW-Authenticate",
                                   sent ? "Bearer realm=\"api\", "
                                          "error=\"invalid_token\""
                                        : "Bearer realm=\"api\"");
}


ngx_int_t
ngx_http_moe_require_key(ngx_http_request_t *r, moe_route route)
{
    moe_error                err;
    ngx_http_moe_loc_conf_t *mlcf;

    mlcf = ngx_http_get_module_loc_conf(r, ngx_http_moe_module);

    if (mlcf->keys == NULL || ngx_http_moe_key(r)) {
        return NGX_DECLINED;
    }

    if (ngx_http_moe_challenge(r, &err) != NGX_OK) {
        return NGX_HTTP_INTERNAL_SERVER_ERROR;
    }

    ngx_http_moe_refuse_body(r);

    return ngx_http_moe_send_error(r, route, &err);
}


ngx_int_t
ngx_http_moe_require_admin(ngx_http_request_t *r)
{
    moe_error          err;
    const moe_api_key *key;

    key = ngx_http_moe_key(r);

    if (key == NULL || key->admin) {
        return ngx_http_moe_require_key(r, MOE_ROUTE_NONE);
    }

    ngx_http_moe_set_error(&err, MOE_E_FORBIDDEN,
                           "this needs a key that is marked \"admin\"");

    ngx_http_moe_refuse_body(r);

    return ngx_http_moe_send_error(r, MOE_ROUTE_NONE, &err);
}


ngx_uint_t
ngx_http_moe_permits(ngx_http_request_t *r, ngx_http_moe_model_t *model)
{
    char                    *p;
    ngx_str_t                name;
    const moe_api_key       *key;
    ngx_http_moe_id_t       *id;
    ngx_http_moe_loc_conf_t *mlcf;

    mlcf = ngx_http_get_module_loc_conf(r, ngx_http_moe_module);
    key = ngx_http_moe_key(r);

    if (key == NULL) {
        return mlcf->keys == NULL;
    }

    for (p = key->models; p && *p; p += name.len + 1) {
        name.data = (u_char *) p;
        name.len = ngx_strlen(p);

        id = ngx_http_moe_find_id(mlcf->pass, &name);

        if (id && id->model == model) {
            return 1;
        }
    }

    return key->models == NULL;
}
