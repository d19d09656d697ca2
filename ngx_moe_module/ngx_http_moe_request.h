/*
 * A request that an engine serves. Every step returns NGX_AGAIN while the
 * request goes on, and otherwise the code to finalize it with.
 */

#ifndef NGX_HTTP_MOE_REQUEST_H
#define NGX_HTTP_MOE_REQUEST_H


#include "ngx_moe_module/ngx_http_moe.h"


/* Slices or frames that one request may handle before others get a turn. */
#define NGX_HTTP_MOE_TURN 16

#define NGX_HTTP_MOE_TICK 1000 /* milliseconds */


/* A place in the request body, which may be in memory or in a file. */
typedef struct {
    ngx_chain_t *link;
    off_t        offset; /* into that link's buffer */
    u_char      *buffer; /* for what is read from a file */
} ngx_http_moe_cursor_t;


/* The frame that is being read from the engine. */
typedef struct {
    moe_frame frame;
    size_t    received; /* of the header and the payload */

    union {
        moe_head  head;
        moe_usage usage;
        moe_error error;
    } payload;

    ngx_str_t events; /* room for the DATA of a stream */

    /* one recv() brings all the frames of a token */
    u_char ahead[512];
    size_t ahead_pos, ahead_last;
} ngx_http_moe_reader_t;


typedef struct {
    ngx_event_t due;
    size_t      unsent; /* of the job's pace */
    unsigned    on : 1;
} ngx_http_moe_pacer_t;


typedef struct {
    ngx_http_request_t    *request;
    moe_route              route;
    ngx_http_moe_model_t  *model;  /* NULL while the body is being scanned */
    ngx_http_moe_engine_t *target; /* NULL until it has taken `far_end` */

    ngx_http_moe_cursor_t body;
    moe_scan              scan;
    ngx_http_moe_errand_t errand;

    struct ngx_http_moe_ticket_s *ticket; /* NULL on a free route */
    ngx_queue_t                   waiter;
    ngx_http_moe_pacer_t          pacer;

    moe_usage usage; /* the latest */

    moe_job           job;
    ngx_connection_t *engine;
    ngx_socket_t      far_end; /* until it has gone through the door */
    ngx_str_t         unsent;

    ngx_http_moe_reader_t  reader;
    ngx_http_moe_record_t *record; /* once it has a model */

    moe_stream   events;
    ngx_chain_t *out; /* not yet given to the filters */
    ngx_chain_t *out_last;
    ngx_chain_t *busy;
    ngx_chain_t *free;
    off_t        length;

    ngx_event_t resume;
    ngx_event_t tick; /* also keeps a quitting worker from leaving */
    ngx_msec_t  last_output;
    ngx_uint_t  unattended; /* ticks in a row without an engine */

    unsigned stream : 1;
    unsigned waiting : 1; /* for its limits */
    unsigned job_sent : 1;
    unsigned accepted : 1;
} ngx_http_moe_ctx_t;


/* The other routes are free of limits, and never stream. */
static ngx_inline ngx_uint_t
ngx_http_moe_generates(moe_route route)
{
    return route == MOE_ROUTE_CHAT || route == MOE_ROUTE_COMPLETIONS
           || route == MOE_ROUTE_RESPONSES || route == MOE_ROUTE_MESSAGES;
}


/* ngx_http_moe_request.c */

void ngx_http_moe_engine_handler(ngx_event_t *ev);

/* ngx_http_moe_admit.c */

/* Connects if the limits allow it now. If they may later, it sets `waiting`. */
ngx_int_t ngx_http_moe_admit(ngx_http_moe_ctx_t *ctx);
ngx_int_t ngx_http_moe_admit_resume(ngx_http_moe_ctx_t *ctx);
void      ngx_http_moe_admit_end(ngx_http_moe_ctx_t *ctx);

/* ngx_http_moe_pace.c */

void      ngx_http_moe_charge(ngx_http_moe_ctx_t *ctx);
void      ngx_http_moe_pace_start(ngx_http_moe_ctx_t *ctx);
ngx_int_t ngx_http_moe_pace(ngx_http_moe_ctx_t *ctx);

/* ngx_http_moe_connect.c */

/* Makes the socket, on which the job is then sent from its start. */
ngx_int_t ngx_http_moe_connect(ngx_http_moe_ctx_t *ctx);
void      ngx_http_moe_disconnect(ngx_http_moe_ctx_t *ctx);

/* On each tick: whether an engine has the job, or ever will. */
ngx_int_t ngx_http_moe_check_engine(ngx_http_moe_ctx_t *ctx);

/* ngx_http_moe_body.c */

void ngx_http_moe_body_rewind(ngx_http_moe_ctx_t *ctx);

/* Returns NGX_DONE at the end. A slice lasts until the next call. */
ngx_int_t ngx_http_moe_body_next(ngx_http_moe_ctx_t *ctx, ngx_str_t *slice);

/* ngx_http_moe_relay.c */

ngx_int_t ngx_http_moe_relay(ngx_http_moe_ctx_t *ctx);

/* Before the socket is closed: counts what was computed and never relayed. */
void ngx_http_moe_relay_drain(ngx_http_moe_ctx_t *ctx);

/* ngx_http_moe_record.c */

ngx_int_t ngx_http_moe_record_start(ngx_http_moe_ctx_t *ctx);
void      ngx_http_moe_record_usage(ngx_http_moe_ctx_t *ctx);

/*
 * The first of these calls gives the outcome. `err` is NULL for a whole reply,
 * and `rc` finalizes a request that has had neither a reply nor an error.
 */
void ngx_http_moe_record_end(ngx_http_moe_ctx_t *ctx, moe_error *err);
void ngx_http_moe_record_cut(ngx_http_moe_ctx_t *ctx, ngx_int_t rc);

/* ngx_http_moe_output.c */

/* The buffer at the end of the output, which has room for more. */
ngx_buf_t *ngx_http_moe_output_room(ngx_http_moe_ctx_t *ctx);

ngx_uint_t ngx_http_moe_output_blocked(ngx_http_moe_ctx_t *ctx);
ngx_int_t  ngx_http_moe_output_open(ngx_http_moe_ctx_t *ctx);
ngx_int_t  ngx_http_moe_output_resume(ngx_http_moe_ctx_t *ctx);
ngx_int_t  ngx_http_moe_output_keep_alive(ngx_http_moe_ctx_t *ctx);
ngx_int_t  ngx_http_moe_output_end(ngx_http_moe_ctx_t *ctx);
ngx_int_t  ngx_http_moe_output_error(ngx_http_moe_ctx_t *ctx, moe_error *err);

/* Sends and frees events of a stream. */
ngx_int_t ngx_http_moe_output_event(ngx_http_moe_ctx_t *ctx, moe_text text);

/* An error with the cause that the engine left behind, or else `message`. */
ngx_int_t ngx_http_moe_output_unavailable(ngx_http_moe_ctx_t *ctx,
                                          const char         *message);


#endif /* NGX_HTTP_MOE_REQUEST_H */
