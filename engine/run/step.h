/*
 * The inside of a scheduler: seating.c chooses who runs, images.c how far a prompt can go, widths.c
 * with how many tokens and reuse.c what is saved of them. drafts.c adds drafts, and scores.c
 * fetches what they sample from.
 */
#ifndef MOE_RUN_STEP_H
#define MOE_RUN_STEP_H

#include "engine/base/numbers.h"
#include "engine/run/filters.h"
#include "engine/run/parties.h"

/* A place in a prompt at which this step saves the state, and the unit that will have it. */
typedef struct moe_stop {
    int at;
    int32_t state;
} moe_stop;

typedef struct moe_seat {
    moe_sequence *sequence;
    int tokens;   /* in this step */
    bool samples; /* they reach the end of what it has */
    const moe_stop *stops;
    int stop_count;
    moe_chunk *chunk; /* if it has tokens */
    int32_t *places;
    int drafts; /* that follow its tokens */
    int accepted, drawn;

    /* If it samples: from its shortlist, or else from its whole row. */
    moe_constraint constraint;
    int row, filter;
    float free_peak; /* of a masked shortlist */
    const moe_shortlist *list;
    const float *logits;
} moe_seat;

struct moe_scheduler {
    moe_roster roster;
    moe_forward *forward;
    moe_sampler *sampler;
    moe_filters *filters;
    moe_clock clock;
    moe_parties parties;
    moe_work work;

    /* Of the latest step. */
    uint64_t round;    /* counts from 2, so that 0 is never the one before */
    bool starved;      /* something waited for memory rather than for room */
    double paced_till; /* when the first request that waited for its pace may go on */
    moe_seat *seats;   /* [parallel]; those of one key oldest first */
    int seat_count;
    moe_stop *stops; /* [moe_most_stops()] */
    moe_save *saves; /* [parallel]: those of them that are inside a chunk */
    int stop_count, save_count;

    double yields_till; /* the disk may hold up the next step for as long as prompts held up this */
    bool yielding;

    double narrow;     /* prompt tokens that a step beside replies may take, as last measured */
    moe_chunk *chunks; /* [parallel] */
    int32_t *places;   /* [parallel][pages of the context] */
    uint32_t *masks;   /* [parallel][moe_mask_words(logits)] */
    moe_filter *spare_filters; /* [row of logits] */
    int *row_filters;          /* [row of logits]: its filter, or -1 */
    moe_drafter drafter;
};

static inline moe_party *moe_first_party(const moe_scheduler *scheduler)
{
    return TAILQ_FIRST(&scheduler->parties);
}

/* Tokens of the prompt that are neither computed nor part of this step. */
static inline int moe_prompt_left(const moe_seat *of)
{
    return moe_most(0, of->sequence->task->prompt_count - of->sequence->computed - of->tokens);
}

static inline int moe_reply_limit(const moe_scheduler *scheduler, const moe_task *task)
{
    return moe_least(task->max_tokens, scheduler->roster.quotas.context - task->prompt_count);
}

/* Fills the seats, and sets what the request of each may spend. */
void moe_choose_sequences(moe_scheduler *scheduler, double now);

/*
 * After seating, for every sequence that could have had a seat. Returns a request whose image has
 * failed, if any. `changed` is set if seating should be tried again.
 */
moe_request *moe_find_images(moe_scheduler *scheduler, bool *changed, moe_error *err);

/* Gives each seat its tokens. */
void moe_share_batch(moe_scheduler *scheduler);

/*
 * Whether a request should wait, as more of its next prompt will soon be in the cache. If not, sets
 * a zeroed `match`. `stuck` says that the sequences of the last step are not running on.
 */
bool moe_awaits_prompt(moe_scheduler *scheduler, moe_request *request, bool stuck,
                       moe_match *match);

/* Whether the next step should wait, as a prompt is being read from the disk. */
bool moe_yields_to_disk(moe_scheduler *scheduler);

/* For the task that has just been admitted. */
void moe_note_outcome(moe_request *request, const moe_match *match);

/* Before a step, once every state that runs has its place. It may take tokens from the seat. */
void moe_plan_stops(moe_scheduler *scheduler, moe_seat *seat, moe_chunk *chunk);

/* After it, with the sequence's count brought up to date. */
void moe_make_stops(moe_scheduler *scheduler, const moe_seat *seat);

moe_draw moe_draw_of(const moe_sequence *sequence, const moe_seat *from);

/* Runs the step's chunks, and gives each seat that samples its constraint and its scores. */
int moe_score_seats(moe_scheduler *scheduler, int chunks, moe_error *err);

/* Moves a seat on to the row of its next draft, which has been accepted. */
int moe_score_draft(moe_scheduler *scheduler, moe_seat *seat, moe_error *err);

/* Lengthens the chunks of replies. */
int moe_add_drafts(moe_scheduler *scheduler, moe_error *err);

/* After all the step's tokens are drawn: advances the states, and learns. */
int moe_settle_drafts(moe_scheduler *scheduler, double began, moe_error *err);

/* What so many tokens of prompts are expected to add to a step; 0 if that is unknown. */
double moe_prompt_ms(const moe_scheduler *scheduler, int tokens);

/* Learns from a step's time how wide the next ones may be. */
void moe_measure_step(moe_scheduler *scheduler, int prompt_tokens, double ms);

#endif
