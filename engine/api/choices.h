/* Replies as OpenAI's lists of choices, streamed or whole, with usage and timings. */
#ifndef MOE_API_CHOICES_H
#define MOE_API_CHOICES_H

#include "engine/api/dialect.h"

/* What differs between chat completions and completions in writing what a choice has gathered. */
typedef struct moe_choice_writer {
    void (*text)(moe_buf *out, const moe_api_choice *choice);     /* members, each after a comma */
    void (*logprobs)(moe_buf *out, const moe_api_choice *choice); /* a value */
} moe_choice_writer;

/* Of a choice that has finished. */
const char *moe_finish_reason(const moe_api_choice *choice);

/* Gathers an event, and in a stream sends it at once. */
void moe_choice_event(moe_api_choice *choice, const moe_event *event,
                      const moe_choice_writer *writer);
void moe_choice_finish(moe_api_choice *choice, const moe_choice_writer *writer);

/* Starts the next element of a list of log-probabilities, and returns the list. */
moe_buf *moe_choice_next_logprob(moe_api_choice *choice, int list);

void moe_put_logprob(moe_buf *out, const char *before, float logprob);

/* The member `timings`, after a comma, once all choices have finished. */
void moe_put_timings(moe_buf *out, const moe_exchange *exchange);

#endif
