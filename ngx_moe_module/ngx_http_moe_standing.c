/* Reads the accounts, for headers, /status and the metrics. */

#include "ngx_moe_module/ngx_http_moe_limit.h"


ngx_http_moe_gauge_t
ngx_http_moe_limit_gauge(const ngx_http_moe_bucket_t *b, uint64_t now)
{
    if (b == NULL) {
        return (ngx_http_moe_gauge_t){ 0 };
    }

    return (ngx_http_moe_gauge_t){
        .limit = b->rate.amount,
        .period_ms = (uint64_t) b->rate.period * 1000,
        .remaining = ngx_http_moe_bucket_level(b, now),
        .reset_ms = ngx_http_moe_bucket_wait(b, (int64_t) b->rate.amount, now),
    };
}


/* Goes by a copy of the account, so that looking changes nothing. */
static void
ngx_http_moe_look(const ngx_http_moe_holder_t *holder, const moe_quota *quota,
                  ngx_http_moe_standing_t *standing)
{
    uint64_t               now = ngx_http_moe_limit_now();
    ngx_http_moe_account_t copy = { 0 }, *account;

    ngx_http_moe_ledger_lock(ngx_http_moe_ledger);

    account = ngx_http_moe_ledger_find(ngx_http_moe_ledger, holder);

    if (account) {
        copy = *account;
    }

    ngx_http_moe_ledger_unlock(ngx_http_moe_ledger);

    if (holder->scope == 0) {
        standing->totals = copy.totals;
    }

    if (quota->requests.amount) {
        ngx_http_moe_bucket_set(&copy.requests, quota->requests, now);
        standing->requests = ngx_http_moe_limit_gauge(&copy.requests, now);
    }

    if (quota->tokens.amount) {
        ngx_http_moe_bucket_set(&copy.tokens, quota->tokens, now);
        standing->tokens = ngx_http_moe_limit_gauge(&copy.tokens, now);
    }

    if (quota->concurrent) {
        standing->concurrent = quota->concurrent;
    }
}


void
ngx_http_moe_limit_standing(ngx_http_request_t      *r,
                            ngx_http_moe_standing_t *standing)
{
    ngx_http_moe_terms_t terms;

    ngx_memzero(standing, sizeof(ngx_http_moe_standing_t));

    (void) ngx_http_moe_limit_terms(r, &terms);

    ngx_http_moe_look(&terms.own, &terms.of_key, standing);

    if (terms.local.scope) {
        ngx_http_moe_look(&terms.local, &terms.of_location, standing);
    }
}


static ngx_int_t
ngx_http_moe_copy_totals(ngx_array_t *list, ngx_http_moe_accounts_t *accounts)
{
    ngx_str_t                    name;
    ngx_uint_t                   i;
    ngx_http_moe_account_t      *account;
    ngx_http_moe_named_totals_t *entry;

    for (i = 0; i < accounts->count; i++) {
        account = &accounts->all[i];

        if (account->holder.scope) {
            continue;
        }

        name.len = account->holder.len;
        name.data = ngx_pnalloc(list->pool, name.len);
        entry = ngx_array_push(list);

        if (name.data == NULL || entry == NULL) {
            return NGX_ERROR;
        }

        ngx_memcpy(name.data, account->holder.name, name.len);

        entry->name = name;
        entry->totals = account->totals;
    }

    return NGX_OK;
}


ngx_array_t *
ngx_http_moe_limit_totals(ngx_pool_t *pool)
{
    ngx_int_t    rc;
    ngx_array_t *list;

    list = ngx_array_create(pool, 16, sizeof(ngx_http_moe_named_totals_t));
    if (list == NULL) {
        return NULL;
    }

    ngx_http_moe_ledger_lock(ngx_http_moe_ledger);
    rc = ngx_http_moe_copy_totals(list, &ngx_http_moe_ledger->accounts[0]);
    ngx_http_moe_ledger_unlock(ngx_http_moe_ledger);

    return rc == NGX_OK ? list : NULL;
}
