/*
 * The master opens and maps every model while it reads the configuration, and
 * then starts one extra worker for each of their engines. For each request an
 * HTTP worker makes a socket pair, passes one end through the door of one of
 * the engines, writes the job to the other and relays what comes back.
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
    ngx_uint_t   index;   /* among the model's engines */
    ngx_uint_t   refs;    /* configurations that use it */
    ngx_socket_t outside; /* HTTP workers write here */
    ngx_socket_t inside;  /* the engine's worker reads here */
    ngx_fd_t     lock;    /* has a byte for each role */
    ngx_fd_t     cache;   /* the engines' saved prompts, in memory */
    ngx_shm_t    homes;   /* in a model's first door */
} ngx_http_moe_door_t;


/* What a process can be to a door, for as long as it lives. */
typedef enum {
    NGX_HTTP_MOE_ATTENDANT = 0, /* the one whose turn it is */
    NGX_HTTP_MOE_HEIR,          /* waits for its turn */
    NGX_HTTP_MOE_PINNER,        /* an heir that is still locking the weights */
    NGX_HTTP_MOE_SENDER         /* an HTTP worker */
} ngx_http_moe_role_e;


typedef enum {
    NGX_HTTP_MOE_STARTING = 0,
    NGX_HTTP_MOE_WAITING, /* for the previous configuration's engine */
    NGX_HTTP_MOE_BACKING_OFF,
    NGX_HTTP_MOE_WAITING_FOR_CARD,
    NGX_HTTP_MOE_RUNNING
} ngx_http_moe_phase_e;


/*
 * In shared memory, and written by the worker whose turn it is. There can be
 * two for one engine: calling off an upgrade starts all workers once more.
 */
typedef struct {
    moe_status  status;
    atomic_int  phase;
    atomic_int  staying; /* that worker has not been told to quit */
    atomic_int  jobs;    /* taken from the door and not ended */
    atomic_int  cut;     /* it left at its drain_timeout */
    atomic_uint crashes; /* in quick succession */
    ngx_msec_t  started; /* left set by an engine that did not stop itself */

    /* why the last process lost its GPU, or empty */
    char loss[sizeof(((moe_status *) NULL)->cause)];
} ngx_http_moe_shared_t;


typedef struct ngx_http_moe_model_s  ngx_http_moe_model_t;
typedef struct ngx_http_moe_tally_s  ngx_http_moe_tally_t;
typedef struct ngx_http_moe_record_s ngx_http_moe_record_t;


typedef struct {
    ngx_http_moe_model_t  *model;
    int                    index;
    ngx_str_t              label;        /* starts its lines in the log */
    char                  *cache_folder; /* its own in "cache_path", or NULL */
    ngx_http_moe_door_t   *door;
    ngx_http_moe_shared_t *shared;
} ngx_http_moe_engine_t;


/* What the choice of an engine knows of a request. */
typedef struct {
    uint64_t   conversation; /* within its cache group; 0 if it has none */
    off_t      size;
    ngx_msec_t started; /* when the body was complete */
} ngx_http_moe_errand_t;


/* From best to worst. */
typedef enum {
    NGX_HTTP_MOE_HEALTH_OK = 0,
    NGX_HTTP_MOE_HEALTH_LOADING,
    NGX_HTTP_MOE_HEALTH_WAITING,
    NGX_HTTP_MOE_HEALTH_RESTARTING,
    NGX_HTTP_MOE_HEALTH_FAILED
} ngx_http_moe_health_e;


typedef struct {
    u_char    *file;
    ngx_uint_t line;
} ngx_http_moe_origin_t;


/* All strings are null-terminated. */
struct ngx_http_moe_model_s {
    ngx_str_t             name;
    ngx_array_t           aliases; /* of ngx_str_t */
    ngx_str_t             path;
    u_char               *real_path; /* only if made by "moe_pass PATH" */
    ngx_http_moe_origin_t origin;
    moe_settings         *settings;
    moe_model            *model;
    ngx_http_moe_engine_t engines[MOE_MAX_ENGINES];
    ngx_uint_t            nengines;
    ngx_shm_t             shm;
    ngx_http_moe_tally_t *tally;
    ngx_msec_t            drain_timeout;
    ngx_uint_t            inherits;    /* the locked pages of an old engine */
    ngx_uint_t            turn;        /* in this process; breaks ties */
    ngx_err_t             mlock_error; /* likewise */
};


typedef struct {
    ngx_str_t             name;
    ngx_http_moe_model_t *model;
} ngx_http_moe_id_t;


typedef struct {
    ngx_array_t           names; /* of ngx_str_t, as written */
    ngx_str_t             default_name;
    ngx_http_moe_origin_t origin;
    ngx_array_t           ids; /* of ngx_http_moe_id_t, aliases too */
    ngx_http_conf_ctx_t  *location;
    ngx_http_moe_id_t    *fallback; /* for an unknown id; may be NULL */
} ngx_http_moe_pass_t;


typedef struct {
    ngx_str_t    path;
    moe_keyring *keys;
} ngx_http_moe_keys_t;


typedef struct {
    const moe_api_key   *key;
    ngx_http_moe_keys_t *file;
} ngx_http_moe_filed_key_t;


typedef struct {
    ngx_array_t models;  /* of ngx_http_moe_model_t * */
    ngx_array_t passes;  /* of ngx_http_moe_pass_t * */
    ngx_array_t keys;    /* of ngx_http_moe_keys_t *, one for each file */
    ngx_array_t revoked; /* of uint64_t: the keys that this reload removes */
    ngx_uint_t  http_workers;
    off_t       generation; /* tells its engines from those of other cycles */
} ngx_http_moe_main_conf_t;


typedef struct {
    ngx_http_moe_pass_t *pass;
    ngx_http_moe_keys_t *keys;        /* NULL where none is needed */
    ngx_uint_t           keys_stated; /* here or further out, if only "off" */
} ngx_http_moe_loc_conf_t;


/* ngx_http_moe_model.c */

char *ngx_http_moe_model_block(ngx_conf_t *cf, ngx_command_t *cmd, void *conf);
ngx_http_moe_model_t *ngx_http_moe_add_model(ngx_conf_t            *cf,
                                             ngx_http_moe_origin_t *origin);

/* `key` is a block's name, or the real path of a "moe_pass PATH". */
ngx_http_moe_model_t *ngx_http_moe_find_model(ngx_conf_t *cf, u_char *key,
                                              ngx_uint_t by_path);

ngx_int_t ngx_http_moe_open_models(ngx_conf_t *cf);

/* ngx_http_moe_plan_module.c */

/* Whether a warning about this configuration should go to stderr. */
ngx_uint_t ngx_http_moe_warns_directly(ngx_cycle_t *cycle);

/* ngx_http_moe_environment.c */

/* Lets workers and a new binary keep the variables that CUDA reads. */
ngx_int_t ngx_http_moe_keep_cuda_variables(ngx_cycle_t *cycle);

/* Acts as "env NAME=VALUE", unless an "env" names it. Keeps the pointer. */
ngx_int_t ngx_http_moe_keep_variable(ngx_cycle_t *cycle, char *variable);

/* ngx_http_moe_cards.c */

ngx_int_t ngx_http_moe_cards_init(ngx_cycle_t *cycle);
off_t     ngx_http_moe_cards_generation(void);

/* Whether no engine has a card. None gets one until the second call. */
ngx_uint_t ngx_http_moe_cards_reserve(void);
void       ngx_http_moe_cards_unreserve(void);

/* Returns NGX_AGAIN while an engine of another cycle has one of them. */
ngx_int_t ngx_http_moe_cards_take(ngx_http_moe_engine_t *engine,
                                  ngx_cycle_t           *cycle);

/* ngx_http_moe_balance.c */

/* Returns NULL while it is too early to say which engine will serve first. */
ngx_http_moe_engine_t *ngx_http_moe_choose(ngx_http_moe_model_t  *model,
                                           ngx_http_moe_errand_t *errand);

ngx_uint_t ngx_http_moe_attended(ngx_http_moe_model_t *model);

/* ngx_http_moe_homes.c */

ngx_int_t ngx_http_moe_homes_create(ngx_http_moe_door_t *door, ngx_log_t *log);

/* The engine that a conversation last went to, or NULL. */
ngx_http_moe_engine_t *ngx_http_moe_home_of(ngx_http_moe_model_t *model,
                                            uint64_t              conversation);
void                   ngx_http_moe_set_home(ngx_http_moe_engine_t *engine,
                                             uint64_t               conversation);

/* In an engine's worker: they carry the homes over a restart. */
void ngx_http_moe_homes_load(ngx_http_moe_engine_t *engine);
void ngx_http_moe_homes_save(ngx_http_moe_engine_t *engine);

/* ngx_http_moe_cache_path.c */

/* Readies the model's "cache_path", if any, and names its engines' folders. */
ngx_int_t ngx_http_moe_cache_path_init(ngx_cycle_t          *cycle,
                                       ngx_http_moe_model_t *model);

/* ngx_http_moe_pass.c */

char     *ngx_http_moe_pass(ngx_conf_t *cf, ngx_command_t *cmd, void *conf);
ngx_int_t ngx_http_moe_resolve_pass(ngx_conf_t *cf, ngx_http_moe_pass_t *pass);
ngx_http_moe_id_t *ngx_http_moe_find_id(ngx_http_moe_pass_t *pass,
                                        ngx_str_t           *name);

/* ngx_http_moe_keys.c */

char *ngx_http_moe_keys(ngx_conf_t *cf, ngx_command_t *cmd, void *conf);

/* Of ngx_http_moe_filed_key_t, from all files; in the temporary pool. */
ngx_array_t *
ngx_http_moe_sort_keys(ngx_conf_t *cf, ngx_http_moe_main_conf_t *mmcf,
                       int (*compare)(const void *one, const void *two));

/* ngx_http_moe_revoke.c */

/* The first is for reading a configuration, the second once it is accepted. */
ngx_int_t ngx_http_moe_find_revoked(ngx_conf_t *cf);
void      ngx_http_moe_publish_revoked(ngx_http_moe_main_conf_t *mmcf);

/* By the reloads since this worker's configuration. `key` may be NULL. */
ngx_uint_t ngx_http_moe_is_revoked(const moe_api_key *key);
uint64_t   ngx_http_moe_revocations(void);

/* ngx_http_moe_exposure.c */

/* Of models that others reach with no key, unknown ids, and shared names. */
ngx_int_t ngx_http_moe_review_keys(ngx_conf_t *cf);

/* Warns if the location that is being merged has no use for its moe_keys. */
void ngx_http_moe_review_location(ngx_conf_t              *cf,
                                  ngx_http_moe_loc_conf_t *mlcf);

/* ngx_http_moe_preflight.c */

/* Answers a browser's CORS preflight; NGX_DECLINED for any other request. */
ngx_int_t ngx_http_moe_preflight(ngx_http_request_t *r);

/* ngx_http_moe_access.c */

/* The first request header of that name, trimmed; empty if there is none. */
ngx_str_t ngx_http_moe_header(ngx_http_request_t *r, const char *name);

ngx_int_t ngx_http_moe_access_init(ngx_conf_t *cf);

/*
 * The request's key in its present location, in any phase. NULL if it is
 * missing or wrong, or if keys are off. It lasts as long as the configuration.
 */
const moe_api_key *ngx_http_moe_key(ngx_http_request_t *r);

/* The same, but an error page that needs no key keeps the one from before. */
const moe_api_key *ngx_http_moe_logged_key(ngx_http_request_t *r);

/*
 * A content handler starts with one of these. NGX_DECLINED lets the request
 * go on; otherwise it has been answered, and that is the code to return.
 */
ngx_int_t ngx_http_moe_require_key(ngx_http_request_t *r, moe_route route);
ngx_int_t ngx_http_moe_require_admin(ngx_http_request_t *r);

/* Logs that the key is missing or wrong, and readies a 401 for that. */
ngx_int_t ngx_http_moe_challenge(ngx_http_request_t *r, moe_error *err);

/* Before an early refusal: keeps nginx from sending "100 Continue". */
void ngx_http_moe_refuse_body(ngx_http_request_t *r);

/* Whether the request's key may see and use a model of its moe_pass. */
ngx_uint_t ngx_http_moe_permits(ngx_http_request_t   *r,
                                ngx_http_moe_model_t *model);

/* ngx_http_moe_module.c */

/* NULL if there is none: a reload may load or unload the module. */
ngx_http_moe_main_conf_t *ngx_http_moe_running_conf(void);

ngx_http_moe_origin_t ngx_http_moe_origin(ngx_conf_t *cf);

/* Rejects the configuration once it has been read. Returns NGX_ERROR. */
ngx_int_t ngx_http_moe_reject(ngx_log_t *log, ngx_http_moe_origin_t *origin,
                              const char *fmt, ...);

/* ngx_http_moe_door.c */

ngx_http_moe_door_t *ngx_http_moe_door_get(ngx_str_t *key, ngx_uint_t index,
                                           ngx_log_t *log);
void                 ngx_http_moe_door_release(ngx_http_moe_door_t *door);

/* In a new worker: lets go of all saved prompts but those of `own`, or NULL. */
void ngx_http_moe_door_drop_caches(ngx_http_moe_door_t *own);

/*
 * These three return NGX_AGAIN if the door is full, empty, or another's.
 * NGX_DECLINED is one lost job, whose request sees its socket close.
 */
ngx_int_t ngx_http_moe_door_send(ngx_http_moe_door_t *door, ngx_socket_t s,
                                 ngx_log_t *log);
ngx_int_t ngx_http_moe_door_receive(ngx_http_moe_door_t *door, ngx_socket_t *s,
                                    ngx_log_t *log);
ngx_int_t ngx_http_moe_door_take(ngx_http_moe_door_t *door, ngx_log_t *log);

/* For the roles that several may have. The last does not count the caller. */
void       ngx_http_moe_door_join(ngx_http_moe_door_t *door,
                                  ngx_http_moe_role_e  role);
void       ngx_http_moe_door_part(ngx_http_moe_door_t *door,
                                  ngx_http_moe_role_e  role);
ngx_uint_t ngx_http_moe_door_has(ngx_http_moe_door_t *door,
                                 ngx_http_moe_role_e  role);

ngx_uint_t ngx_http_moe_door_attended(ngx_http_moe_door_t *door);
ngx_uint_t ngx_http_moe_door_jobs(ngx_http_moe_door_t *door);

/* ngx_http_moe_mlock.c */

ngx_int_t ngx_http_moe_mlock_check(ngx_cycle_t *cycle, ngx_array_t *models);
void      ngx_http_moe_mlock_on_fork(ngx_cycle_t *cycle);
void ngx_http_moe_mlock_report(ngx_http_moe_model_t *model, ngx_log_t *log);
void ngx_http_moe_mlock_drop(ngx_http_moe_model_t *model);

/* ngx_http_moe_drain.c */

/*
 * Keeps a worker that was told to quit for as long as its engine is needed.
 * `serve` takes the jobs in the door and returns how many it took.
 */
void ngx_http_moe_drain_start(ngx_http_moe_engine_t *engine,
                              ngx_uint_t (*serve)(void));

/* Does nothing until then. */
void ngx_http_moe_drain_check(void);

/* Ends the process at once, and so its jobs. */
void ngx_http_moe_drain_cut(ngx_http_moe_engine_t *engine,
                            const char            *directive);

/* Ends it should it get stuck on its way out, but not while it saves. */
void ngx_http_moe_drain_alarm(ngx_http_moe_engine_t *engine);

/* ngx_http_moe_worker.c */

ngx_int_t ngx_http_moe_become_engine(ngx_cycle_t           *cycle,
                                     ngx_http_moe_engine_t *engine);
void      ngx_http_moe_exit_process(ngx_cycle_t *cycle);

/* ngx_http_moe_process.c */

ngx_int_t ngx_http_moe_init_module(ngx_cycle_t *cycle);
ngx_int_t ngx_http_moe_init_process(ngx_cycle_t *cycle);

/* Adds `fd` to the event loop, or closes it and returns NULL. */
ngx_connection_t *ngx_http_moe_watch(ngx_socket_t         fd,
                                     ngx_event_handler_pt handler,
                                     ngx_log_t           *log);

/* ngx_http_moe_mailbox.c */

/* `changed` runs in the event loop after an engine thread has reported. */
ngx_int_t ngx_http_moe_mailbox_open(ngx_http_moe_engine_t *engine,
                                    moe_host              *host,
                                    ngx_event_handler_pt   changed);
void      ngx_http_moe_mailbox_flush(void);
void      ngx_http_moe_mailbox_close(void);

/* ngx_http_moe_routes.c */

ngx_int_t ngx_http_moe_handler(ngx_http_request_t *r);

/* The id that a request's `model` selects, or NULL after filling `err`. */
ngx_http_moe_id_t *ngx_http_moe_select(ngx_http_request_t *r, ngx_str_t *name,
                                       moe_error *err);

/* ngx_http_moe_health.c */

ngx_int_t ngx_http_moe_health_handler(ngx_http_request_t *r);

/* ngx_http_moe_state.c */

/* Fills `cause` with a message, which may be empty. */
ngx_http_moe_health_e ngx_http_moe_health_of(ngx_http_moe_engine_t *engine,
                                             moe_error             *cause);

/* Fills `err` if the engine has given up, lost its GPU or been cut short. */
ngx_uint_t ngx_http_moe_last_word(ngx_http_moe_engine_t *engine,
                                  moe_error             *err);

/* The same if all of the model's engines have given up. */
ngx_uint_t ngx_http_moe_has_failed(ngx_http_moe_model_t *model, moe_error *err);

/* ngx_http_moe_metrics.c */

ngx_int_t ngx_http_moe_metrics_handler(ngx_http_request_t *r);

/* ngx_http_moe_status.c */

ngx_int_t ngx_http_moe_status(ngx_http_request_t *r);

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

/* The first of that name, or NULL. */
ngx_table_elt_t *ngx_http_moe_find_header(ngx_list_t *headers,
                                          const char *name);

/* Gives a 429 or a 503 a Retry-After header, unless it has one. */
ngx_int_t ngx_http_moe_add_retry(ngx_http_request_t *r, ngx_uint_t status);

/* Each sends a whole response and returns the code to finalize with. */
ngx_int_t ngx_http_moe_send_body(ngx_http_request_t *r, ngx_uint_t status,
                                 ngx_str_t *type, ngx_str_t *body);
ngx_int_t ngx_http_moe_send_text(ngx_http_request_t *r, ngx_uint_t status,
                                 moe_text text);
ngx_int_t ngx_http_moe_send_error(ngx_http_request_t *r, moe_route route,
                                  moe_error *err);
ngx_int_t ngx_http_moe_send_not_allowed(ngx_http_request_t *r, moe_route route,
                                        const char *allowed);


extern ngx_module_t ngx_http_moe_module;
extern ngx_str_t    ngx_http_moe_json_type;


#endif /* NGX_HTTP_MOE_H */
