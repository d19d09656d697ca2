/* What the scheduler is asked to generate, and what it reports back. */
#ifndef MOE_RUN_TASK_H
#define MOE_RUN_TASK_H

#include "engine/cache/marks.h"
#include "engine/model/forward.h"
#include "engine/moe.h"

#define MOE_MAX_CHOICES 16
#define MOE_MAX_TOP_LOGPROBS 20
/* Drafts of one reply in a step, which thus needs at most one more page. */
#define MOE_MAX_DEPTH 31
#define MOE_MAX_DRAFTS 64 /* of all replies */

typedef struct moe_sampling {
    float temperature; /* 0 is greedy */
    int top_k;         /* 0 is off */
    float top_p, min_p;
    float presence_penalty, frequency_penalty; /* over the reply, as OpenAI defines them */
    float repetition_penalty;                  /* over prompt and reply, as transformers does */
} moe_sampling;

static inline bool moe_is_greedy(const moe_sampling *sampling)
{
    return sampling->temperature < 1e-10F;
}

typedef struct moe_bias {
    int32_t token;
    float bias; /* -INFINITY bans the token */
} moe_bias;

/* One prompt, computed once, and `choices` replies to it. */
typedef struct moe_task {
    const int32_t *prompt; /* valid ids, but negative within an image */
    int prompt_count;      /* from 1 to the context less one */
    const moe_mark *marks; /* as in moe_query */
    int mark_count;
    moe_image_span *images; /* the scheduler sets their embeddings */
    int image_count;
    int choices;
    int max_tokens;  /* of each choice, 1 or more; the scheduler also stops at a full context */
    bool ignore_eos; /* stop tokens are never sampled */
    moe_sampling sampling;
    uint64_t seed;
    const moe_bias *biases;
    int bias_count;
    int top_logprobs; /* -1: no log-probabilities at all */
} moe_task;

typedef enum {
    MOE_DRAW_FREE,
    MOE_DRAW_MASKED,
    MOE_DRAW_FORCED,  /* `token` takes the place of whatever is drawn */
    MOE_DRAW_GOES_ON, /* `token` takes the place of a stop token */
} moe_draw_kind;

/* What the next token of one reply may be. It outranks the task's biases and `ignore_eos`. */
typedef struct moe_constraint {
    moe_draw_kind kind;
    int32_t token;
    uint32_t *mask; /* a bit for each token of the vocabulary; a clear one bans it */
} moe_constraint;

typedef struct moe_logprob {
    int32_t token;
    float logprob; /* of the model's own distribution, before bias, penalties and temperature */
} moe_logprob;

typedef struct moe_sampled {
    moe_logprob chosen; /* `logprob` is set only if the task asked */
    bool is_stop;       /* a token that ends the turn */
    /* It replaced the one drawn, or after bias and penalties a masked one beat all others. */
    bool overruled;
    int top_count;
    moe_logprob top[MOE_MAX_TOP_LOGPROBS];
} moe_sampled;

typedef enum {
    MOE_FINISH_STOP,   /* a stop token, or the receiver's own decision */
    MOE_FINISH_LENGTH, /* max_tokens, or a full context */

    /* The scheduler reports only those two. An exchange tells these apart from them. */
    MOE_FINISH_STOP_STRING,
    MOE_FINISH_CALLS,   /* the turn has ended, with one or more complete calls and none cut off */
    MOE_FINISH_CONTEXT, /* the context was full before the request's own limit was reached */
} moe_finish;

/* Whether a limit, not the model or a stop string, has ended the reply. */
static inline bool moe_is_cut_off(moe_finish finish)
{
    return finish == MOE_FINISH_LENGTH || finish == MOE_FINISH_CONTEXT;
}

typedef struct moe_timings {
    double prompt_ms, predicted_ms; /* first step to first token; from there to the last */
    int cached_tokens;
    int drafted, accepted;
} moe_timings;

#endif
