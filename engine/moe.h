/*
 * The engine's public interface. A host (the nginx module, moectl) opens a model in one
 * process, answers cheap questions about it anywhere, and runs an engine for it in another.
 *
 * Unless stated otherwise a function returns 0 or a pointer on success, and -1 or NULL after
 * filling its moe_error. Nothing here prints or exits.
 */
#ifndef MOE_H
#define MOE_H

#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/types.h>

#define MOE_VERSION "0.1.0"

/* Errors */

typedef enum {
    MOE_E_INVALID = 1, /* bad input: a request, a setting or a file */
    MOE_E_CONTEXT,     /* the prompt does not fit */
    MOE_E_NO_MODEL,
    MOE_E_NO_ROUTE,
    MOE_E_METHOD,
    MOE_E_TOO_LARGE,
    MOE_E_UNAVAILABLE, /* the engine is down */
    MOE_E_BUSY,        /* its queue is full */
    MOE_E_SYSTEM,      /* out of memory, a failed system call, a broken invariant */
    MOE_E_NO_KEY,      /* it is missing or wrong */
    MOE_E_FORBIDDEN,   /* the key is right, but not for this */
    MOE_E_REQUEST_LIMIT,
    MOE_E_TOKEN_LIMIT,
} moe_error_kind;

typedef struct moe_error {
    moe_error_kind kind;
    char field[128]; /* the request field at fault, such as "messages[2].role", or empty */
    char message[768];
} moe_error;

/* Settings: the directives of a moe_model block */

typedef struct moe_settings moe_settings;

moe_settings *moe_settings_new(void);
void moe_settings_free(moe_settings *settings);

/* Applies one directive other than `file` and `alias`. Paths are used as given. */
int moe_settings_set(moe_settings *settings, const char *name, const char *const *args, int n_args,
                     moe_error *err);

typedef enum {
    MOE_MLOCK_AUTO,
    MOE_MLOCK_ON,
    MOE_MLOCK_OFF,
} moe_mlock;

moe_mlock moe_settings_mlock(const moe_settings *settings);

/* The folder of `cache_path`, or NULL. The engines' user must be able to make folders in it. */
const char *moe_settings_cache_path(const moe_settings *settings);

/* Keys and their limits. No message quotes the text that it is about, which may be a secret. */

#define MOE_MAX_RATE UINT64_C(1000000000000)

typedef struct moe_rate {
    uint64_t amount; /* the bucket's size, up to MOE_MAX_RATE; 0 is no limit */
    uint32_t period; /* seconds in which it refills */
} moe_rate;

enum {
    MOE_QUOTA_REQUESTS = 1,
    MOE_QUOTA_TOKENS = 2,
    MOE_QUOTA_CONCURRENT = 4,
    MOE_QUOTA_DELAY = 8,
};

/* A zeroed quota states nothing and limits nothing. */
typedef struct moe_quota {
    unsigned stated; /* MOE_QUOTA_*; `off` is stated too */
    moe_rate requests, tokens;
    uint32_t concurrent; /* 0 is no limit */
    uint32_t delay_ms;
} moe_quota;

/* Applies one word, such as requests=5r/m, tokens=9000t/d, concurrent=off or delay=1m30s. */
int moe_quota_set(moe_quota *quota, const char *word, size_t size, moe_error *err);

#define MOE_KEY_NAME_SIZE 64
#define MOE_MAX_WEIGHT 1000

/* A name or a group is made of ASCII letters, digits and . _ - @ +, so it needs no escaping. */
typedef struct moe_api_key {
    char name[MOE_KEY_NAME_SIZE];
    char cache[MOE_KEY_NAME_SIZE]; /* the group of cache=; empty for a group of its own */
    moe_quota quota;
    uint32_t weight; /* 1 unless stated */
    bool admin;
    char *models; /* ids, each ended by a NUL, up to an empty one; NULL for all */
    size_t line;
    uint64_t fingerprint; /* of the secret: the same in any file */
} moe_api_key;

typedef struct moe_keyring moe_keyring;

/* Reads a keys file and keeps only digests. On failure *line is the line at fault, or 0. */
moe_keyring *moe_keyring_parse(const char *text, size_t size, size_t *line, moe_error *err);
void moe_keyring_free(moe_keyring *keys);

/* In the order of the file. */
size_t moe_keyring_count(const moe_keyring *keys);
const moe_api_key *moe_keyring_at(const moe_keyring *keys, size_t index);

/* The key with this secret, or NULL. The time taken depends on no key's secret. */
const moe_api_key *moe_keyring_find(const moe_keyring *keys, const char *secret, size_t size);

#define MOE_SECRET_SIZE 48
#define MOE_ENTRY_SIZE 72

/* Makes a random secret, and the "sha256:HEX" that stands for it in a keys file. */
int moe_api_key_generate(char secret[MOE_SECRET_SIZE], char entry[MOE_ENTRY_SIZE], moe_error *err);

/* Models */

typedef struct moe_model moe_model;

/*
 * Maps a GGUF file or a Hugging Face folder and checks all that can be checked without reading
 * weights. Starts no thread. No path is opened afterwards, so the result can be used after a
 * fork and a drop of privileges. The settings are copied.
 */
moe_model *moe_model_open(const char *path, const moe_settings *settings, moe_error *err);
void moe_model_close(moe_model *model);

/* Fails if one of its files has been truncated or written to since. Costs an fstat() for each. */
int moe_model_check(const moe_model *model, moe_error *err);

bool moe_model_same_files(const moe_model *a, const moe_model *b);

/* Planning */

#define MOE_MAX_ENGINES 16 /* of one model */

/* Remembers the cards as they were before any engine took them. */
typedef struct moe_survey moe_survey;

moe_survey *moe_survey_new(void);
void moe_survey_free(moe_survey *survey);

/* Where and as whom the engines will run. Every member may be zero. */
typedef struct moe_site {
    /* The CUDA library of models that name none; otherwise the one beside this code's own file. */
    const char *backend;

    /* If the caller is root, the cards are looked at as this user. */
    const char *user;
    uid_t uid;
    gid_t gid;
    char *const *environment; /* "NAME=VALUE" to add for that look, up to a NULL */

    /* Engines that these will replace may hold the cards, so what is free now does not count. */
    bool cards_held;
    /* Cards that are in it are not looked at again; others are added. */
    moe_survey *survey;
    /* A file that does the same for other processes: read if `cards_held`, and else written. */
    const char *record;
} moe_site;

/*
 * Divides the machine's cores, memory and cards among `models` and settles every `auto`. Call it
 * once, after opening them all. On failure *culprit is the index of the model that does not fit.
 * CUDA does not survive a fork, so a short-lived child process looks at the cards.
 */
int moe_plan(moe_model *const *models, int count, const moe_site *site, int *culprit,
             moe_error *err);

/* These need a planned model, which owns what they return. */

int moe_model_engines(const moe_model *model);

/* How many cards an engine uses, and their UUIDs. */
int moe_model_cards(const moe_model *model, int engine);
const char *moe_model_card(const moe_model *model, int engine, int card);

typedef struct moe_mapping {
    const void *data;
    size_t size;
} moe_mapping;

/* The whole pages of the weights that the CPU goes on reading, for the host to lock. */
const moe_mapping *moe_model_resident(const moe_model *model, int *count);

/* Faults them into this process ahead of its engine, which reports any that cannot be read. */
void moe_model_touch(const moe_model *model);

/* Whether the plan wants them locked; if not under `mlock auto`, the engine logs why. */
bool moe_model_wants_lock(const moe_model *model);

/* Routes and the host's own replies: pure functions, cheap enough for an event loop */

typedef enum {
    MOE_ROUTE_NONE,
    /* The host answers these. */
    MOE_ROUTE_MODELS,
    MOE_ROUTE_MODEL,
    MOE_ROUTE_PROPS,
    MOE_ROUTE_STATUS,
    /* These are POSTed to an engine. */
    MOE_ROUTE_CHAT,
    MOE_ROUTE_COMPLETIONS,
    MOE_ROUTE_TOKENIZE,
    MOE_ROUTE_DETOKENIZE,
    MOE_ROUTE_APPLY_TEMPLATE,
    MOE_ROUTE_RESPONSES,
    MOE_ROUTE_MESSAGES,
    MOE_ROUTE_COUNT_TOKENS,
} moe_route;

/* Routes on the end of a decoded path. For MOE_ROUTE_MODEL, *id_offset is where the id starts. */
moe_route moe_route_find(const char *path, size_t size, size_t *id_offset);

#define MOE_NAME_SIZE 256

/* Finds what a host routes on in a JSON body, a slice at a time. Zero it first. */
typedef struct moe_scan {
    char model[MOE_NAME_SIZE]; /* unescaped; empty if absent or not a string */
    bool model_too_long;
    bool stream;
    uint64_t conversation; /* a hash that is the same for all its turns; 0 if there is no text */
    uint32_t state[40];    /* private */
} moe_scan;

/* Never fails: the engine reports malformed JSON. */
void moe_scan_feed(moe_scan *scan, const char *slice, size_t size);

#define MOE_UNLIMITED UINT64_MAX

/*
 * How far a job may get, in charged tokens (see moe_charged()) since its start. At that point it
 * waits, and others get its place. It can pass the point by a token for each of its choices, and
 * it runs on regardless while another key waits for the memory that it holds.
 */
typedef struct moe_pace {
    uint64_t allowance; /* or MOE_UNLIMITED */
    double per_second;  /* at which the allowance grows from now on; may be 0 */
} moe_pace;

#define MOE_GROUP_SIZE 80

/*
 * What a host sends first on a job's socket. `body_size` bytes of JSON follow, and then at any
 * time any number of moe_pace, each of which replaces the one before.
 */
typedef struct moe_job {
    uint32_t version; /* MOE_JOB_VERSION */
    uint32_t route;
    uint64_t body_size;
    int64_t created;           /* Unix time */
    char id[48];               /* of the response */
    char model[MOE_NAME_SIZE]; /* the id that the response names */
    uint64_t key;              /* any number; jobs with the same one have one share of the engine */
    double weight;             /* of that share: from 1 / MOE_MAX_WEIGHT to MOE_MAX_WEIGHT */
    moe_pace pace;
    int64_t since_ms; /* when the request began to wait, by CLOCK_MONOTONIC; at first, now */
    char cache_group[MOE_GROUP_SIZE]; /* any text; only jobs with the same share saved prompts */
} moe_job;

#define MOE_JOB_VERSION 4

/* Fills `job`, with a fresh response id, key 0, weight 1 and no limit on its pace. */
void moe_job_init(moe_job *job, moe_route route, const char *model, uint64_t body_size);

/* Text that the caller owns and releases with free(). `data` is NULL when memory ran out. */
typedef struct moe_text {
    char *data;
    size_t size;
} moe_text;

typedef struct moe_listing {
    const char *id;
    const moe_model *model; /* planned */
} moe_listing;

moe_text moe_write_models(const moe_listing *listings, int count);
moe_text moe_write_model(const moe_listing *listing);
moe_text moe_write_props(const moe_listing *listing);

/* A planned model's object in `moectl plan --json`. */
moe_text moe_write_model_plan(const moe_model *model);

int moe_error_status(const moe_error *err);
moe_text moe_write_error(moe_route route, const moe_error *err);

/* Whether a request for a stream gets this error as an event after status 200, however early. */
bool moe_error_opens_stream(moe_route route, const moe_error *err);

/*
 * An engine answers a job with frames: HEAD, then DATA and USAGE in any order, then END. ERROR
 * may come at any point and is the last frame. A socket that closes sooner means a dead engine.
 */
typedef enum {
    MOE_FRAME_HEAD = 1, /* moe_head: the request is valid and accepted */
    MOE_FRAME_DATA,     /* whole events of a stream, or the next piece of a JSON body */
    MOE_FRAME_USAGE,    /* moe_usage so far */
    MOE_FRAME_ERROR,    /* moe_error */
    MOE_FRAME_END,      /* empty */
} moe_frame_kind;

typedef struct moe_frame {
    uint32_t kind;
    uint32_t size; /* of the payload that follows */
} moe_frame;

typedef struct moe_head {
    uint32_t stream;
    uint32_t prompt_tokens;
    uint32_t thinking; /* the reply begins with thought */
} moe_head;

/* A stream as its client sees it. All but `job` starts as zero. */
typedef struct moe_stream {
    const moe_job *job;
    moe_head head; /* for the host to fill in when it comes */

    /* Private. */
    int64_t count; /* of events or of blocks, whichever the protocol numbers */
    int block;     /* the kind of the open one */
    bool own_block;
} moe_stream;

/*
 * All that a stream holds comes from these, and is sent in the order of the calls. The opening is
 * first, and may be empty. Each DATA frame goes whole through moe_write_relayed().
 */
moe_text moe_write_opening(moe_stream *stream);
moe_text moe_write_relayed(moe_stream *stream, const char *data, size_t size);
moe_text moe_write_keepalive(moe_stream *stream);
moe_text moe_write_error_event(moe_stream *stream, const moe_error *err);

/*
 * Sent after HEAD, before the DATA that it counts, before the last frame, and after every step. A
 * reply that is neither streamed nor paced leaves out up to 15 steps in a row.
 */
typedef struct moe_usage {
    uint32_t prompt_tokens; /* all that the request has */
    uint32_t cached_tokens;
    uint32_t completion_tokens;
    uint32_t computed_tokens; /* of the prompts, so far; cached ones are not among them */
    uint32_t
        overruled_tokens; /* completion tokens at which the model's favourite was not allowed */

    /* From the job's `since_ms`; -1 until it has left the queue, or has a token. */
    int32_t queue_ms, first_token_ms;
    char finish_reason[16]; /* of the first choice, in OpenAI's words; empty until all have ended */
    char cache_status[32];  /* of the first prompt, as docs/cache.md lists; empty until it starts */
} moe_usage;

static inline uint64_t moe_charged(const moe_usage *usage)
{
    return (uint64_t)usage->computed_tokens + usage->completion_tokens;
}

/* Engines */

typedef enum {
    MOE_STATE_LOADING,
    MOE_STATE_READY,
    MOE_STATE_FAILED, /* it answers every job with the cause; starting again would not help */
    /*
     * The same, but only a new process can use the GPU again. The host should stop submitting,
     * let the jobs take their errors, and replace the process.
     */
    MOE_STATE_LOST,
} moe_state;

typedef _Atomic uint64_t moe_counter;

typedef enum {
    MOE_DRAFT_COPY, /* from the prompt or the reply */
    MOE_DRAFT_MTP,
    MOE_DRAFT_SOURCES,
} moe_draft_source;

/* Where an expert that is kept in RAM was computed for a token. */
typedef enum {
    MOE_FROM_CACHE,
    MOE_STREAMED,
    MOE_ON_CPU,
    MOE_EXPERT_PLACES,
} moe_expert_place;

/* They only grow: any number of engines may add to the same ones. */
typedef struct moe_totals {
    moe_counter steps;
    /* That went through the model, rejected drafts apart. */
    moe_counter prefill_tokens, decode_tokens;
    moe_counter prefill_us, decode_us; /* a step's time is divided by its tokens */
    moe_counter refused;               /* jobs that found the queue full */
    moe_counter cache_evictions;       /* saved states dropped for lack of room */
    moe_counter cache_written;         /* bytes sent to `cache_path` */
    moe_counter drafted[MOE_DRAFT_SOURCES], accepted[MOE_DRAFT_SOURCES];
    moe_counter expert_choices[MOE_EXPERT_PLACES];
    moe_counter expert_swaps, experts_streamed; /* experts that crossed the bus */
    moe_counter images, image_us;               /* that were encoded, and the time until each was */
} moe_totals;

/* What the plan gives one engine, in bytes. */
typedef struct moe_memory {
    moe_counter ram_weights; /* mapped, and shared by all engines of the same files */
    moe_counter ram;         /* reserved beside those */
    moe_counter gpu;         /* over all its cards */
    moe_counter kv;          /* the part of `ram` and `gpu` that is the KV cache */
    moe_counter cache;       /* the part of `ram` that is for saved prompts */
} moe_memory;

/* Written by one engine and read by anyone; meant for shared memory. Zero means loading. */
typedef struct moe_status {
    atomic_int state;
    atomic_int loaded_percent;
    atomic_int running, waiting; /* requests */
    char cause[768];             /* complete before `state` becomes FAILED or LOST */

    atomic_int queue_limit;
    atomic_int kv_pages, kv_pages_used; /* of the context */
    atomic_int kv_pages_aside;          /* held in RAM beyond those */
    atomic_int kv_page_tokens;
    moe_memory memory;
    moe_counter cache_ram, cache_disk; /* bytes that saved prompts take now */
} moe_status;

typedef enum {
    MOE_LOG_ERROR,
    MOE_LOG_WARN,
    MOE_LOG_NOTICE,
    MOE_LOG_INFO,
} moe_log_level;

/* Tells `log` what a planned model's engine will say of its plan when it starts. */
void moe_model_describe(const moe_model *model, int engine,
                        void (*log)(void *context, moe_log_level level, const char *line),
                        void *context);

/* Both functions are called on the engine's threads. */
typedef struct moe_host {
    void *context;
    void (*log)(void *context, moe_log_level level, const char *line);
    void (*changed)(void *context); /* the state changed, or a job ended */
    moe_status *status;
    moe_totals *totals; /* or NULL */

    /*
     * A file in memory (memfd_create(), at first empty) for saved prompts, or 0. The engine sizes
     * it and leaves it open. A later engine that is given the same file has those prompts.
     */
    int cache_file;
    const char *cache_folder; /* this engine's own within `cache_path`; NULL writes nothing */
} moe_host;

typedef struct moe_engine moe_engine;

/*
 * Starts loading one of a planned model's engines in the background and returns at once. Threads
 * inherit the caller's signal mask and CPU affinity. The model and the status must outlive the
 * engine. If it has cards, no child that this process forks afterwards can use CUDA.
 */
moe_engine *moe_engine_start(const moe_model *model, int index, const moe_host *host,
                             moe_error *err);

/*
 * Takes ownership of a stream socket on which a job will arrive; never blocks. Jobs wait while
 * the model loads. Closing the other end cancels the job; not reading from it pauses the job.
 */
void moe_engine_submit(moe_engine *engine, int socket);

/* From now on no job is held to its pace, so that the engine can finish. Usage is still told. */
void moe_engine_lift_paces(moe_engine *engine);

/* From now on it copies saved prompts to `cache_file`, in case that it is not let finish. */
void moe_engine_spill(moe_engine *engine);

/* Says that a later engine will get `cache_file`, so that stopping need not wait for the disk. */
void moe_engine_expect_heir(moe_engine *engine);

/* Jobs submitted and not yet ended. */
int moe_engine_jobs(moe_engine *engine);

/* Interrupts loading, ends the remaining jobs with an error, saves prompts, and frees all. */
void moe_engine_stop(moe_engine *engine);

#endif
