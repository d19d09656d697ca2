/*
 * Continuous batching: which sequences run in a step, with how many tokens and in which memory.
 * docs/scheduling.md has the rules. One thread at a time uses a scheduler, and a step allocates
 * nothing.
 */
#ifndef MOE_RUN_SCHEDULER_H
#define MOE_RUN_SCHEDULER_H

#include <sys/queue.h>

#include "engine/cache/cache.h"
#include "engine/files/vocab.h"
#include "engine/run/task.h"

/* How long a paused request may keep memory that another one waits for. */
#define MOE_PATIENCE_MS 30000

/* Zeroed, it is off. */
typedef struct moe_speculation {
    int drafts;       /* in a step: up to MOE_MAX_DRAFTS */
    int depth;        /* of those, for one reply: up to MOE_MAX_DEPTH */
    bool copies, mtp; /* the sources */
    bool steady;      /* it drafts all that it can, whatever comes of it, and has one source */
} moe_speculation;

/*
 * The forward pass needs moe_pages_for(context) pages, `parallel` slots, `batch` tokens, and a row
 * of logits for each slot and each draft.
 */
typedef struct moe_quotas {
    int context, parallel;
    int batch;        /* at least `parallel` */
    int aside_pages;  /* most that all sequences but the oldest hold, and so can set aside */
    int aside_states; /* that sequences may hold beyond `parallel`; 1 or more */
    int guest_pages, guest_states; /* beyond those two, for keys that hold no more than this */
    int logits;                    /* in a row; at least the vocabulary */
    size_t page_bytes, state_bytes;
    uint64_t cache_bytes; /* for saved prompts in RAM; at 0 none is reused */
    moe_speculation speculation;
    bool streams; /* experts, so that a step of prompts takes long however narrow it is */
} moe_quotas;

static inline int moe_pages_for(int tokens)
{
    return (tokens + MOE_PAGE_TOKENS - 1) / MOE_PAGE_TOKENS;
}

static inline moe_vault_shape moe_vault_shape_of(const moe_quotas *quotas)
{
    return (moe_vault_shape){quotas->cache_bytes, quotas->page_bytes, quotas->state_bytes};
}

static inline bool moe_weight_is_valid(double weight)
{
    return weight >= 1.0 / MOE_MAX_WEIGHT && weight <= MOE_MAX_WEIGHT;
}

typedef struct moe_request moe_request;

typedef struct moe_cache_outcome {
    moe_cache_verdict verdict;
    int common; /* as in moe_match */
    bool has_messages;
    int message; /* in which those tokens end, as in moe_mark */
} moe_cache_outcome;

/* Called during a step. They must not call the scheduler. */
typedef struct moe_receiver {
    void (*started)(moe_request *request); /* its first task has left the queue */
    bool (*token)(moe_request *request, int task, int choice, const moe_sampled *sampled);
    void (*finish)(moe_request *request, int task, int choice, moe_finish finish,
                   const moe_timings *timings);
    /* The last call, after which the scheduler holds no pointer to it. `err` is NULL on success. */
    void (*ended)(moe_request *request, const moe_error *err);
    /*
     * May be NULL. Comes before each draw, while a GPU computes, with a free constraint whose mask
     * has room. The first token of every choice follows what is said for choice 0.
     */
    void (*constrain)(moe_request *request, int task, int choice, moe_constraint *constraint);
    /*
     * Only for tasks with images. Sets embeddings that last for this step, or leaves them NULL and
     * sees to it that a step is tried when that may have changed. Failing ends the request.
     */
    int (*look)(moe_request *request, int task, int image, const float **embeddings,
                moe_error *err);
} moe_receiver;

/* The caller owns it, zeroes it and fills the first part. `token` returns true to end a choice. */
struct moe_request {
    const moe_task *tasks;
    int task_count; /* 1 or more */
    const moe_receiver *receiver;
    void *owner;
    uint64_t key;
    double weight;
    moe_digest group; /* of those with which it shares prompts */

    /* For the caller to read. */
    moe_cache_outcome outcome; /* of its first task, once it has started */
    uint64_t cached;           /* tokens of its prompts that were not computed */
    uint64_t computed;         /* tokens of its prompts */
    uint64_t charged;          /* those, and the tokens of its replies */

    /* The scheduler's own. */
    struct moe_party *party;
    moe_pace pace;
    double paced_at;
    int spendable;                 /* in this step */
    TAILQ_ENTRY(moe_request) link; /* in its key's queue, while next_task < task_count */
    int next_task;
    int sequences; /* admitted and not finished */
    bool paused;
    double paused_at;
    uint64_t refused_at; /* the number of the admission that it first missed, or 0 */

    /* Of its next task. */
    struct moe_arrival {
        moe_fetch fetch;
        uint64_t leader; /* the admission whose prompt it waits for, or 0 */
        int shared;      /* tokens of that */
        int no_room_at;  /* 1 + the room at which it last did not fit, or 0 */
    } arrival;
};

typedef struct moe_scheduler moe_scheduler;

/* A monotonic clock in milliseconds. */
typedef double (*moe_clock)(void);

/* All that moe_scheduler_new() reserves, the memory for setting aside included. */
size_t moe_scheduler_bytes(const moe_quotas *quotas);

moe_scheduler *moe_scheduler_new(const moe_quotas *quotas, moe_forward *forward,
                                 const moe_vocab *vocab, const moe_cache_home *home,
                                 moe_clock clock, moe_error *err);
void moe_scheduler_free(moe_scheduler *scheduler); /* forgets its requests */

/* NULL if the quotas allow none. Between steps it may be counted, spilled and flushed. */
moe_cache *moe_scheduler_cache(const moe_scheduler *scheduler);

/* Queues a request, unless a task is outside the limits that task.h states. */
int moe_scheduler_add(moe_scheduler *scheduler, moe_request *request, moe_error *err);

/* Forgets a request that has not ended, without calling its receiver. Its progress is saved. */
void moe_scheduler_cancel(moe_scheduler *scheduler, moe_request *request);

/* A paused request gets no tokens, and its place in the batch goes to others. */
void moe_scheduler_pause(moe_scheduler *scheduler, moe_request *request, bool paused);

/* Replaces an added request's pace, which at first is unlimited. `since` is a time of the clock. */
void moe_request_set_pace(moe_request *request, moe_pace pace, double since);

/*
 * Returns 1 after doing some work, 0 if nothing can run, and -1 if the forward pass has failed.
 * After an abandoned step it can go on, once the requests that had started are cancelled; but only
 * without a cache, which would save their states.
 */
int moe_scheduler_step(moe_scheduler *scheduler, moe_error *err);

/* After a step that returned 0: the time at which to try again unasked, or INFINITY. */
double moe_scheduler_deadline(const moe_scheduler *scheduler);

typedef struct moe_work {
    int prompt_tokens, reply_tokens; /* of drafts, those that were accepted */
    double ms;
    int drafted[MOE_DRAFT_SOURCES], accepted[MOE_DRAFT_SOURCES];
} moe_work;

/* What the latest step computed. */
moe_work moe_scheduler_work(const moe_scheduler *scheduler);

/* The pages that sequences hold, those set aside included. */
int moe_scheduler_pages(const moe_scheduler *scheduler);

/* Whether every page and state is accounted for. */
bool moe_scheduler_audit(const moe_scheduler *scheduler);

#endif
