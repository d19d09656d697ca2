/* The keys' accounts, as those who never touch the ledger may read them. */

#ifndef NGX_HTTP_MOE_STANDING_H
#define NGX_HTTP_MOE_STANDING_H


#include "ngx_moe_module/ngx_http_moe.h"
#include "ngx_moe_module/ngx_http_moe_totals.h"


typedef struct {
    ngx_str_t             name;
    ngx_http_moe_totals_t totals;
} ngx_http_moe_named_totals_t;


/* `limit` is 0 if there is none. */
typedef struct {
    uint64_t limit;
    uint64_t period_ms;
    int64_t  remaining; /* negative in debt */
    uint64_t reset_ms;  /* until the bucket is full */
} ngx_http_moe_gauge_t;


/* Where a request's key, or else its address, stands in its location. */
typedef struct {
    ngx_http_moe_totals_t totals;
    ngx_http_moe_gauge_t  requests;
    ngx_http_moe_gauge_t  tokens;
    uint32_t              concurrent; /* the limit, or 0 */
} ngx_http_moe_standing_t;


/* Of ngx_http_moe_named_totals_t: each key that has been used. May be NULL. */
ngx_array_t *ngx_http_moe_limit_totals(ngx_pool_t *pool);

/* Without a key, the totals are those of all who have none. */
void ngx_http_moe_limit_standing(ngx_http_request_t      *r,
                                 ngx_http_moe_standing_t *standing);


#endif /* NGX_HTTP_MOE_STANDING_H */
