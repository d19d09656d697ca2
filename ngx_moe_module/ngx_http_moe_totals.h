/*
 * What each key has used, over all workers and since the master started.
 * Requests that needed no key are counted together under the empty name.
 */

#ifndef NGX_HTTP_MOE_TOTALS_H
#define NGX_HTTP_MOE_TOTALS_H


#include <stdint.h>


/* Only requests that generate are counted. */
typedef struct {
    uint64_t requests;      /* admitted */
    uint64_t refusals;      /* by a limit */
    uint64_t prompt_tokens; /* computed or cached; the rest of a cut one not */
    uint64_t cached_tokens;
    uint64_t completion_tokens;
    uint64_t running; /* admitted and not ended */
    uint64_t waiting; /* for a limit */
} ngx_http_moe_totals_t;


#endif /* NGX_HTTP_MOE_TOTALS_H */
