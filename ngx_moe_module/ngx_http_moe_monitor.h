/* What the server tells of itself: health, metrics, /status, variables. */

#ifndef NGX_HTTP_MOE_MONITOR_H
#define NGX_HTTP_MOE_MONITOR_H


#include "ngx_moe_module/ngx_http_moe.h"


/* The last is for all that is longer than the longest bound. */
#define NGX_HTTP_MOE_BUCKETS 16


typedef enum {
    NGX_HTTP_MOE_FINISHED = 0,
    NGX_HTTP_MOE_REFUSED,
    NGX_HTTP_MOE_FAILED,
    NGX_HTTP_MOE_ABANDONED,
    NGX_HTTP_MOE_OUTCOMES
} ngx_http_moe_outcome_e;


typedef struct {
    moe_counter counts[NGX_HTTP_MOE_BUCKETS]; /* not cumulative */
    moe_counter sum_ms;
} ngx_http_moe_histogram_t;


/* In shared memory that a model of the same name inherits at a reload. */
struct ngx_http_moe_tally_s {
    ngx_http_moe_tally_t *next;
    u_char                name[MOE_NAME_SIZE];

    moe_counter requests[NGX_HTTP_MOE_OUTCOMES];
    moe_counter prompt_tokens; /* computed or cached */
    moe_counter cached_tokens;
    moe_counter completion_tokens;
    moe_counter overruled_tokens;
    moe_totals  engines;

    ngx_http_moe_histogram_t queue;
    ngx_http_moe_histogram_t first_token;
};


/* What became of a request to a model. */
struct ngx_http_moe_record_s {
    ngx_http_moe_model_t  *model;
    moe_usage              usage;
    ngx_http_moe_outcome_e outcome;

    unsigned generates : 1;
    unsigned counted : 1; /* `usage` has come from an engine */
    unsigned ended : 1;
};


/* Of one engine, or of the worst of several. Zeroed, it is of none. */
typedef struct {
    ngx_http_moe_health_e health;
    moe_error             cause;
    int                   unloaded; /* percent */
} ngx_http_moe_state_t;


/* A model's engines as they are now, added up. */
typedef struct {
    ngx_http_moe_state_t state;

    uint64_t engines;
    uint64_t ready;
    uint64_t running;
    uint64_t waiting;
    uint64_t queue_limit;
    uint64_t kv_tokens;
    uint64_t kv_tokens_used;
    uint64_t kv_tokens_aside;
    uint64_t weight_bytes;
    uint64_t ram_bytes;
    uint64_t gpu_bytes;
    uint64_t kv_bytes;
    uint64_t cache_bytes;
    uint64_t cache_ram_bytes;
    uint64_t cache_disk_bytes;
} ngx_http_moe_load_t;


/* A response body that is written with stdio. */
typedef struct {
    FILE      *out;
    moe_text   text;
    ngx_uint_t status; /* at first 200 */
    ngx_uint_t failed;
} ngx_http_moe_sheet_t;


/* ngx_http_moe_tally.c */

/* Gives each model its `tally` by the time the configuration is in use. */
ngx_int_t ngx_http_moe_tally_init(ngx_conf_t *cf);

void ngx_http_moe_observe(ngx_http_moe_histogram_t *histogram, uint32_t ms);

extern const uint32_t ngx_http_moe_bounds_ms[NGX_HTTP_MOE_BUCKETS - 1];

/* ngx_http_moe_state.c */

void ngx_http_moe_read_state(ngx_http_moe_engine_t *engine,
                             ngx_http_moe_state_t  *state);
void ngx_http_moe_merge_state(ngx_http_moe_state_t *all,
                              ngx_http_moe_state_t *one);

/* Adds to `load`. */
void ngx_http_moe_add_load(ngx_http_moe_model_t *model,
                           ngx_http_moe_load_t  *load);

/* ngx_http_moe_record.c */

/* NULL until the request has a model. */
ngx_http_moe_record_t *ngx_http_moe_record_find(ngx_http_request_t *r);

extern const char *const ngx_http_moe_outcome_names[NGX_HTTP_MOE_OUTCOMES];

/* ngx_http_moe_variables.c */

ngx_int_t ngx_http_moe_add_variables(ngx_conf_t *cf);

/* ngx_http_moe_health.c */

/* As members of a JSON object. */
void ngx_http_moe_print_state(FILE *out, ngx_http_moe_state_t *state);

/* ngx_http_moe_sheet.c */

ngx_int_t ngx_http_moe_sheet_open(ngx_http_moe_sheet_t *sheet);

/* Prints `before`, then `name` as a string of both JSON and Prometheus. */
void ngx_http_moe_sheet_name(FILE *out, const char *before, ngx_str_t *name);

/* Frees the sheet, and returns the code to finalize with. */
ngx_int_t ngx_http_moe_sheet_send(ngx_http_moe_sheet_t *sheet,
                                  ngx_http_request_t *r, ngx_str_t *type);


#endif /* NGX_HTTP_MOE_MONITOR_H */
