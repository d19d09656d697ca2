/*
 * The master opens and maps every model while it reads the configuration, and
 * then starts one extra worker for each, in which the engine runs. For each
 * request an HTTP worker makes a socket pair, passes one end through the
 * model's door, writes the job to the other and relays what comes back.
 */

#ifndef NGX_HTTP_MOE_H
#define NGX_HTTP_MOE_H


#include <ngx_config.h>
#include <ngx_core.h>
#include <ngx_http.h>

#include "engine/moe.h"


/* Outlives reloads and crashes, so jobs wait in it for the next engine. */
typedef struct {
    ngx_queue_t  queue;
    ngx_str_t    key;
    ngx_uint_t   refs;    /* configurations that use it */
    ngx_socket_t outside; /* HTTP workers write here */
    ngx_socket_t inside;  /* the engine's worker reads here */
    ngx_fd_t     lock;    /* held by the one process whose turn it is */
} ngx_http_moe_door_t;


typedef enum {
    NGX_HTTP_MOE_STARTING = 0,
    NGX_HTTP_MOE_WAITING, /* for the previous configuration's engine */
    NGX_HTTP_MOE_BACKING_OFF,
    NGX_HTTP_MOE_RUNNING
} ngx_http_moe_phase_e;


/* In shared memory; only the engine's worker writes to it. */
typedef struct {
    moe_status  status;
    atomic_int  phase;
    atomic_uint crashes; /* in quick succession */
    ngx_msec_t  started; /* left set by an engine that did not stop itself */
} ngx_http_moe_shared_t;


typedef struct {
    u_char    *file;
    ngx_uint_t line;
} ngx_http_moe_origin_t;


/* All strings are null-terminated. */
typedef struct {
    ngx_str_t              name;
    ngx_array_t            aliases; /* of ngx_str_t */
    ngx_str_t              path;
    u_char                *real_path; /* only if made by "moe_pass PATH" */
    ngx_http_moe_origin_t  origin;
    moe_settings          *settings;
    moe_model             *model;
    ngx_http_moe_door_t   *door;
    ngx_shm_t              shm;
    ngx_http_moe_shared_t *shared;
    ngx_err_t              mlock_error; /* in this process */
} ngx_http_moe_model_t;


typedef struct {
    ngx_str_t             name;
    ngx_http_moe_model_t *model;
} ngx_http_moe_id_t;


typedef struct {
    ngx_array_t           names; /* of ngx_str_t, as written */
    ngx_str_t             default_name;
    ngx_http_moe_origin_t origin;
    ngx_array_t           ids;      /* of ngx_http_moe_id_t, aliases too */
    ngx_http_moe_id_t    *fallback; /* for an unknown id; may be NULL */
} ngx_http_moe_pass_t;


typedef struct {
    ngx_array_t models; /* of ngx_http_moe_model_t * */
    ngx_array_t passes; /* of ngx_http_moe_pass_t * */
    ngx_uint_t  http_workers;
} ngx_http_moe_main_conf_t;


typedef struct {
    ngx_http_moe_pass_t *pass;
} ngx_http_moe_loc_conf_t;


/* ngx_http_moe_model.c */

char *ngx_http_moe_model_block(ngx_conf_t *cf, ngx_command_t *cmd, void *conf);
ngx_http_moe_model_t *ngx_http_moe_add_model(ngx_conf_t            *cf,
                                             ngx_http_moe_origin_t *origin);

/* `key` is a block's name, or the real path of a "moe_pass PATH". */
ngx_http_moe_model_t *ngx_http_moe_find_model(ngx_conf_t *cf, u_char *key,
                                              ngx_uint_t by_path);

ngx_int_t ngx_http_moe_open_models(ngx_conf_t *cf);

/* ngx_http_moe_pass.c */

char     *ngx_http_moe_pass(ngx_conf_t *cf, ngx_command_t *cmd, void *conf);
ngx_int_t ngx_http_moe_resolve_pass(ngx_conf_t *cf, ngx_http_moe_pass_t *pass);
ngx_http_moe_id_t *ngx_http_moe_find_id(ngx_http_moe_pass_t *pass,
                                        ngx_str_t           *name);

/* ngx_http_moe_module.c */

ngx_http_moe_origin_t ngx_http_moe_origin(ngx_conf_t *cf);

/* Rejects the configuration once it has been read. Returns NGX_ERROR. */
ngx_int_t ngx_http_moe_reject(ngx_conf_t *cf, ngx_http_moe_origin_t *origin,
                              const char *fmt, ...);

/* ngx_http_moe_door.c */

ngx_http_moe_door_t *ngx_http_moe_door_get(ngx_conf_t *cf, ngx_str_t *key);
void                 ngx_http_moe_door_release(ngx_http_moe_door_t *door);

/*
 * These three return NGX_AGAIN if the door is full, empty, or another's.
 * NGX_DECLINED is one lost job, whose request sees its socket close.
 */
ngx_int_t ngx_http_moe_door_send(ngx_http_moe_door_t *door, ngx_socket_t s,
                                 ngx_log_t *log);
ngx_int_t ngx_http_moe_door_receive(ngx_http_moe_door_t *door, ngx_socket_t *s,
                                    ngx_log_t *log);
ngx_int_t ngx_http_moe_door_take(ngx_http_moe_door_t *door, ngx_log_t *log);

ngx_uint_t ngx_http_moe_door_attended(ngx_http_moe_door_t *door);

/* ngx_http_moe_mlock.c */

ngx_int_t ngx_http_moe_mlock_check(ngx_conf_t *cf, ngx_http_moe_model_t *model);
void      ngx_http_moe_mlock_on_fork(ngx_cycle_t *cycle);
void ngx_http_moe_mlock_report(ngx_http_moe_model_t *model, ngx_log_t *log);
void ngx_http_moe_mlock_drop(ngx_http_moe_model_t *model);

/* ngx_http_moe_worker.c */

ngx_int_t ngx_http_moe_init_module(ngx_cycle_t *cycle);
ngx_int_t ngx_http_moe_init_process(ngx_cycle_t *cycle);
void      ngx_http_moe_exit_process(ngx_cycle_t *cycle);

/* Adds `fd` to the event loop, or closes it and returns NULL. */
ngx_connection_t *ngx_http_moe_watch(ngx_socket_t         fd,
                                     ngx_event_handler_pt handler,
                                     ngx_log_t           *log);

/* ngx_http_moe_mailbox.c */

/* `changed` runs in the event loop after an engine thread has reported. */
ngx_int_t ngx_http_moe_mailbox_open(ngx_http_moe_model_t *model, moe_host *host,
                                    ngx_event_handler_pt changed);
void      ngx_http_moe_mailbox_close(void);

/* ngx_http_moe_routes.c */

ngx_int_t ngx_http_moe_handler(ngx_http_request_t *r);

/* The id that a request's `model` selects, or NULL after filling `err`. */
ngx_http_moe_id_t *ngx_http_moe_select(ngx_http_request_t *r, ngx_str_t *name,
                                       moe_error *err);

/* ngx_http_moe_health.c */

ngx_int_t ngx_http_moe_health_handler(ngx_http_request_t *r);

/* Fills `err` with the cause if the model's engine has given up. */
ngx_uint_t ngx_http_moe_has_failed(ngx_http_moe_model_t *model, moe_error *err);

/* ngx_http_moe_request.c */

ngx_int_t ngx_http_moe_submit(ngx_http_request_t *r, moe_route route);

/* ngx_http_moe_response.c */

void ngx_http_moe_set_error(moe_error *err, moe_error_kind kind,
                            const char *fmt, ...);

/* Moves `text` into the request's pool. */
ngx_int_t ngx_http_moe_keep_text(ngx_http_request_t *r, moe_text text,
                                 ngx_str_t *kept);

void      ngx_http_moe_set_type(ngx_http_request_t *r, ngx_str_t *type);
ngx_int_t ngx_http_moe_add_header(ngx_http_request_t *r, const char *key,
                                  const char *value);

/* Each sends a whole response and returns the code to finalize with. */
ngx_int_t ngx_http_moe_send_json(ngx_http_request_t *r, ngx_uint_t status,
                                 ngx_str_t *json);
ngx_int_t ngx_http_moe_send_text(ngx_http_request_t *r, ngx_uint_t status,
                                 moe_text text);
ngx_int_t ngx_http_moe_send_error(ngx_http_request_t *r, moe_route route,
                                  moe_error *err);
ngx_int_t ngx_http_moe_send_not_allowed(ngx_http_request_t *r, moe_route route,
                                        const char *allowed);


extern ngx_module_t ngx_http_moe_module;
extern ngx_str_t    ngx_http_moe_json_type;


#endif /* NGX_HTTP_MOE_H */
