/* The inside of an exchange, and what each wire dialect does to it. */
#ifndef MOE_API_DIALECT_H
#define MOE_API_DIALECT_H

#include "engine/api/album.h"
#include "engine/api/exchange.h"
#include "engine/chat/guide.h"

/* Output that is gathered for a whole body. Past it the replies end as if at their limit. */
#define MOE_MAX_GATHERED_BYTES ((size_t)256 << 20)

/* A completion's log-probabilities are four lists; a chat's use the first. */
#define MOE_LOGPROB_LISTS 4

typedef struct moe_api_choice {
    moe_exchange *exchange;
    int index; /* among all the choices of all the prompts */
    moe_reply reply;
    moe_guide guide;
    int generated;
    bool cut_short; /* by the exchange itself, not by the scheduler */
    bool finished;
    moe_finish finish;

    /* Not yet written to the output. */
    moe_buf reasoning, text;
    moe_buf calls;                       /* a chat's: JSON elements, with commas between */
    moe_buf logprobs[MOE_LOGPROB_LISTS]; /* JSON elements, with commas between */
} moe_api_choice;

typedef struct moe_input {
    moe_tokens tokens;
    moe_mark *marks; /* from malloc(), or NULL */
    int mark_count;
    moe_buf echo; /* to go before each reply */
} moe_input;

/* What steering.h's readers have found. Zeroed, the request has said nothing. */
typedef struct moe_steering {
    int effort; /* the tokens of thought that its level stands for */
    bool has_budget;
    int budget;
} moe_steering;

/* A route that generates nothing has only `read`, which writes its whole answer. */
typedef struct moe_dialect {
    /* Errors go to the field. Sets the exchange's inputs, its options and its `rules`. */
    void (*read)(moe_exchange *exchange, const moe_field *body);
    void (*begin)(moe_api_choice *choice); /* or NULL */
    /* Comes before its token's events, and only if `read` has asked for log-probabilities. */
    void (*logprob)(moe_api_choice *choice, const moe_sampled *sampled);
    void (*event)(moe_api_choice *choice, const moe_event *event);
    void (*finish)(moe_api_choice *choice); /* the exchange's `unfinished` is 0 for the last */
    void (*release)(void *own);             /* or NULL; frees an exchange's `own`, if it is set */
} moe_dialect;

struct moe_exchange {
    const moe_service *service;
    const moe_dialect *dialect;
    void *own; /* what the dialect keeps for itself */
    moe_job job;

    moe_input *inputs;
    int input_count;
    moe_album album;  /* a request with images has one input */
    moe_task options; /* every task's, apart from the prompt; owns `biases` */
    bool seeded;      /* otherwise each task draws its own seed */
    bool stream, include_usage;
    moe_reply_rules rules;
    moe_steering steering;
    moe_guide_rules guidance;

    moe_task *tasks;
    moe_api_choice *choices;
    int choice_count, unfinished;
    moe_usage usage;
    double prompt_ms, predicted_ms; /* the longest of any choice */
    int drafted, accepted;
    moe_buf out;
};

extern const moe_dialect moe_chat_dialect, moe_completions_dialect;
extern const moe_dialect moe_responses_dialect, moe_anthropic_dialect, moe_count_tokens_dialect;
extern const moe_dialect moe_tokenize_dialect, moe_detokenize_dialect, moe_apply_template_dialect;

#endif
