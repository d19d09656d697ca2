/*
 * The inside of an engine. Three kinds of thread pass each job along, so that none waits for
 * another's work: the socket thread reads it, an intake thread opens its exchange, and the step
 * thread generates. One lock guards the list of jobs and is never held over anything slow.
 */
#ifndef MOE_ENGINE_H
#define MOE_ENGINE_H

#include <pthread.h>

#include "engine/api/exchange.h"
#include "engine/encoder.h"
#include "engine/model.h"

#define MOE_INTAKE_THREADS 3

/* The limit on bodies that wait to be parsed. Small ones do not count. */
#define MOE_LARGE_BODY ((uint64_t)1 << 20)
#define MOE_QUEUE_BYTES ((uint64_t)256 << 20)

typedef enum {
    MOE_STAGE_HEADER,  /* the socket thread reads */
    MOE_STAGE_BODY,    /* likewise, and the job is accepted */
    MOE_STAGE_READ,    /* waits for an intake thread */
    MOE_STAGE_OPENING, /* an intake thread has it */
    MOE_STAGE_OPEN,    /* waits for the step thread */
    MOE_STAGE_RUNNING, /* the step thread has it */
    MOE_STAGE_CLOSING, /* its last frame is written; the socket thread sends it and frees the job */
} moe_stage;

/* What the jobs of one key have in common before the scheduler has them. Under the lock. */
typedef struct moe_caller {
    LIST_ENTRY(moe_caller) link;
    uint64_t key;
    double weight;
    int clients;
    double intake_due; /* of its latest body */
    uint64_t tally;    /* queue.c's, while it counts */
} moe_caller;

/* A job and its socket. */
typedef struct moe_client {
    TAILQ_ENTRY(moe_client) link;
    moe_engine *engine;
    int socket;

    /* Under the lock. */
    moe_stage stage;
    bool gone;            /* the other end has closed */
    bool started;         /* it has left the scheduler's queue */
    bool ousted;          /* another key has its place in the queue */
    moe_caller *caller;   /* once accepted */
    uint64_t intake_cost; /* of its next turn there, in bytes */
    double intake_due;    /* bodies are opened in this order */
    moe_pace pace;
    double paced_at;
    moe_pace next_pace; /* as it arrives */
    size_t next_pace_size;
    bool listening;  /* for paces */
    uint64_t unread; /* bytes of the header, or of the body */
    uint32_t events; /* that epoll watches for */
    moe_buf outbox;  /* frames */
    size_t sent;     /* of the outbox */

    /* For the thread that the stage names. */
    moe_job job;
    moe_buf body;
    moe_exchange *exchange;
    double started_at, first_token_at; /* 0 until then */
    moe_usage reported;
    moe_request request;
} moe_client;

typedef struct moe_thread {
    pthread_t id;
    bool running;
} moe_thread;

struct moe_engine {
    const moe_model *model;
    int index; /* among the model's engines */
    moe_host host;
    moe_totals own_totals; /* if the host keeps none */
    int epoll, wake;       /* of the socket thread; `wake` is an eventfd */
    moe_thread socket_thread, step_thread, intake_threads[MOE_INTAKE_THREADS];
    atomic_bool stopping; /* set under the lock */
    atomic_int client_count;
    bool lost;           /* the step thread's: its failure is one that a new process may not have */
    moe_cache_home home; /* the step thread's, like the next two */
    moe_encoder *encoder;      /* NULL without a tower */
    moe_cache_figures counted; /* into the totals */

    pthread_mutex_t lock;
    pthread_cond_t intake_work, step_work;
    TAILQ_HEAD(, moe_client) clients; /* by arrival */
    bool news;                        /* for the step thread */
    bool paces_lifted;
    atomic_bool spilling, has_heir;
    LIST_HEAD(, moe_caller) callers;
    double intake_clock; /* in bytes over weight */
    int opening_medium;  /* the large one among them */
    bool opening_large;
    moe_error failure; /* once it has a kind, the answer to every job */
};

static inline moe_client *moe_first(const moe_engine *engine)
{
    return TAILQ_FIRST(&engine->clients);
}

static inline moe_client *moe_next(const moe_client *client)
{
    return TAILQ_NEXT(client, link);
}

/* Whether it is among the running or the waiting. */
static inline bool moe_client_counts(const moe_client *client)
{
    return client->stage != MOE_STAGE_HEADER && client->stage != MOE_STAGE_CLOSING &&
           !client->ousted;
}

/* The threads' functions. */
void *moe_run_sockets(void *engine);
void *moe_run_intake(void *engine);
void *moe_run_steps(void *engine);

int moe_start_thread(void *argument, moe_thread *thread, void *(*run)(void *), const char *name,
                     moe_error *err);
void moe_join_thread(const moe_thread *thread); /* if it was started */

/* On the step thread. Also sets the encoder. Returns NULL on failure, and when the engine stops. */
moe_forward *moe_load(moe_engine *engine, moe_error *err);

/* saved.c. All but moe_write_cache_status() are for the step thread. */
void moe_open_home(moe_engine *engine);
moe_digest moe_group_of(const moe_engine *engine, const moe_job *job);
void moe_check_lasting(moe_engine *engine, const moe_cache *cache);
void moe_save_prompts(moe_engine *engine, moe_cache *cache); /* at the end; `cache` may be NULL */
void moe_write_cache_status(char *out, size_t size, const moe_cache_outcome *outcome);
void moe_log_miss(const moe_client *client); /* if it was one */

/* status.c */
void moe_publish_plan(moe_engine *engine);
void moe_publish_pages(moe_engine *engine, int held);
void moe_publish_cache(moe_engine *engine, const moe_cache *cache);
void moe_publish_experts(moe_engine *engine, moe_expert_counts counts);
void moe_publish_work(moe_engine *engine, moe_work work);

/* engine.c. These three call the host, so the lock must not be held. */
void moe_log_line(void *engine, moe_log_level level, const char *line);
MOE_PRINTF(3) void moe_log(moe_engine *engine, moe_log_level level, const char *format, ...);
void moe_notify_host(moe_engine *engine);

/* moe_wake_steps() for one that does not hold the lock. */
void moe_rouse_steps(void *engine);

/* These, and all below, need the lock. */
void moe_wake_sockets(moe_engine *engine);
void moe_wake_steps(moe_engine *engine);
void moe_publish_load(moe_engine *engine);

/* Gives a job whose header has arrived a place in the queue, if need be that of another key. */
int moe_queue_enter(moe_client *client, moe_error *err);

/* For a job that is taken off the list. */
void moe_queue_leave(moe_client *client);

/* Closes a job that was ousted while the calling thread had it. Returns whether it did. */
bool moe_queue_drop_ousted(moe_client *client);

/* Lines up a job whose body has arrived. */
void moe_intake_add(moe_client *client);

void moe_client_frame(moe_client *client, moe_frame_kind kind, const void *payload, size_t size);

/* Frames what the exchange has written, and its usage. Returns -1 if memory ran out. */
int moe_client_collect(moe_client *client, bool last, moe_error *err);

/* Sends what the socket takes, and has the socket thread watch for the rest. */
void moe_client_flush(moe_client *client);

/* Writes the last frame, END if `err` is NULL, and hands the job to the socket thread. */
void moe_client_close(moe_client *client, const moe_error *err);

/* Closes with an error, unless an intake thread or the step thread has the job. */
void moe_client_dismiss(moe_client *client, const moe_error *err);

void moe_client_hang_up(moe_client *client);

/* Needs no lock: the job must be off the list. */
void moe_client_free(moe_client *client);

#endif
