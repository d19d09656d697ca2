/* Between a request and the ledger. */

#ifndef NGX_HTTP_MOE_LIMIT_H
#define NGX_HTTP_MOE_LIMIT_H


#include "ngx_moe_module/ngx_http_moe_standing.h"
#include "ngx_moe_module/ngx_http_moe_ledger.h"


/* ngx_http_moe_limit_module.c */

/* Returns a number that stands for the key, or else for the address. */
uint64_t ngx_http_moe_limit_terms(ngx_http_request_t   *r,
                                  ngx_http_moe_terms_t *terms);

uint64_t ngx_http_moe_limit_now(void);

/* ngx_http_moe_standing.c */

/* `b` may be NULL. */
ngx_http_moe_gauge_t ngx_http_moe_limit_gauge(const ngx_http_moe_bucket_t *b,
                                              uint64_t                     now);


/* Made once by the master, and so the same for all its configurations. */
extern ngx_http_moe_ledger_t *ngx_http_moe_ledger;


#endif /* NGX_HTTP_MOE_LIMIT_H */
