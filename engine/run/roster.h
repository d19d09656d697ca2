/* The admitted sequences, and the pages and states that they hold within deadlock.h's rule. */
#ifndef MOE_RUN_ROSTER_H
#define MOE_RUN_ROSTER_H

#include "engine/run/drafts.h"
#include "engine/run/scheduler.h"

/* One choice of a task. The first computes the prompt, while the others follow it empty-handed. */
typedef struct moe_sequence {
    TAILQ_ENTRY(moe_sequence) link;
    moe_request *request;
    const moe_task *task;
    int choice;
    uint64_t admission; /* counts from 1 */

    int computed;   /* tokens of prompt and reply that the pages and the state cover */
    int32_t *reply; /* [context]; during a step its drafts follow */
    int reply_count;
    int32_t *pages; /* [pages of the context] */
    int page_count; /* 0 while it follows; then it has no state either */
    int32_t state;
    int cached;        /* tokens that it began with */
    int unseen;        /* tokens of the prompt from the first image that is not ready */
    bool awaits_image; /* it had reached that in the last step, and so gets no seat */
    moe_trail trail;
    moe_track_record record;

    uint64_t seated_in; /* a round */
    struct moe_sequence *next_of_party;
    double began_at, first_token_at;
} moe_sequence;

TAILQ_HEAD(moe_sequences, moe_sequence);

typedef struct moe_roster {
    moe_quotas quotas;
    moe_store *pages, *states;
    moe_cache *cache; /* or NULL */
    struct moe_sequences live, spare;
    int spare_count;
    uint64_t admissions;
    void *memory;
} moe_roster;

/* In one step. */
static inline int moe_most_stops(const moe_quotas *quotas)
{
    return quotas->batch / MOE_SAVE_SPACING + quotas->parallel;
}

static inline int moe_task_index(const moe_sequence *sequence)
{
    return (int)(sequence->task - sequence->request->tasks);
}

static inline moe_transcript moe_transcript_of(const moe_sequence *sequence)
{
    return (moe_transcript){sequence->task->prompt, sequence->reply, sequence->task->prompt_count};
}

static inline const moe_task *moe_next_task(const moe_request *request)
{
    return &request->tasks[request->next_task];
}

static inline moe_query moe_next_query(const moe_request *request)
{
    const moe_task *task = moe_next_task(request);
    return (moe_query){request->group, task->prompt, task->prompt_count, task->marks,
                       task->mark_count};
}

size_t moe_roster_bytes(const moe_quotas *quotas);

/* Returns false when memory runs out. Free the roster either way. */
bool moe_roster_init(moe_roster *roster, const moe_quotas *quotas, moe_forward *forward,
                     const moe_cache_home *home);
void moe_roster_free(moe_roster *roster);

typedef enum {
    MOE_FITS,
    MOE_NO_ROOM,   /* beside the sequences that are seated */
    MOE_NO_MEMORY, /* even counting what can be set aside */
} moe_fit;

/* Of the key that asks for memory. */
typedef struct moe_standing {
    int pages, states; /* that it holds */
    bool may_lead;     /* it has no older sequence */
} moe_standing;

bool moe_roster_is_guest(const moe_roster *roster, const moe_task *task, moe_standing standing);

/* Whether a request's next task could be admitted if nothing were seated. */
bool moe_roster_has_memory(const moe_roster *roster, const moe_request *request,
                           moe_standing standing);

/* Whether it could be admitted now if all its pages were those of seated sequences. */
moe_fit moe_roster_may_admit(const moe_roster *roster, const moe_request *request,
                             moe_standing standing);

/* Whether its pages fit beside those of the seated sequences. */
bool moe_roster_has_room(const moe_roster *roster, const moe_task *task, const moe_match *match);

/* The larger of the parts that these are of all pages and of all states. */
double moe_roster_part(const moe_roster *roster, int pages, int states);

/*
 * A step begins with every sequence unseated, then seats some: their memory is
 * pinned and made ready for the next token. A task is admitted with its first choice seated and
 * pages for its prompt, no more. After that, settle once and locate each that runs.
 */
void moe_roster_unseat_all(moe_roster *roster);
moe_fit moe_roster_seat(moe_roster *roster, moe_sequence *sequence, moe_standing standing);
moe_fit moe_roster_admit(moe_roster *roster, moe_request *request, const moe_match *match,
                         moe_standing standing, moe_sequence **first);
void moe_roster_settle(moe_roster *roster);

/* Gives a seated sequence one more page, if nothing else has to wait for that. */
bool moe_roster_stretch(moe_roster *roster, moe_sequence *sequence);

/* Sets the slot and pages of a chunk whose `past` and `count` are set. */
void moe_roster_locate(moe_roster *roster, const moe_sequence *sequence, moe_chunk *chunk,
                       int32_t *places);

/* Lets the other choices of a task share the prompt that its first has computed. */
void moe_roster_fork(moe_roster *roster, const moe_sequence *first);

/* Gives the cache a sequence's whole pages up to `end`; and with those, its state as of `at`. */
void moe_roster_keep(moe_roster *roster, moe_sequence *sequence, int end);
void moe_roster_save(moe_roster *roster, moe_sequence *sequence, int at, int32_t state);

/* Saves how far it has got. */
void moe_roster_remove(moe_roster *roster, moe_sequence *sequence);
bool moe_roster_audit(const moe_roster *roster);

#endif
