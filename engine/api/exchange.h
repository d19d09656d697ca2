/*
 * One request in its wire dialect, from the JSON body to the last byte of the reply. An intake
 * thread opens it; after that one thread at a time uses it. It knows nothing of sockets.
 */
#ifndef MOE_API_EXCHANGE_H
#define MOE_API_EXCHANGE_H

#include "engine/api/service.h"

typedef struct moe_exchange moe_exchange;

/* Parses, renders and tokenizes. Keeps no pointer to `job` or `body`. */
moe_exchange *moe_exchange_open(const moe_service *service, const moe_job *job, moe_str body,
                                moe_error *err);
void moe_exchange_free(moe_exchange *exchange);

/* The pixels of the next image that may not decode, or 0; and finding that out. */
int moe_exchange_next_image(moe_exchange *exchange);
int moe_exchange_check_image(moe_exchange *exchange, moe_error *err);

bool moe_exchange_streams(const moe_exchange *exchange);
moe_head moe_exchange_head(const moe_exchange *exchange);

/* One task a prompt, owned by the exchange. A route that generates nothing has none. */
const moe_task *moe_exchange_tasks(const moe_exchange *exchange, int *count);

/* Behind one of the images of its only task. */
moe_picture *moe_exchange_picture(const moe_exchange *exchange, int image);

/* Comes before each token of a choice, with a free constraint whose mask has room. */
void moe_exchange_constrain(moe_exchange *exchange, int task, int choice,
                            moe_constraint *constraint);

/* Takes each sampled token, stop tokens too. Returns true when the exchange ends the choice. */
bool moe_exchange_token(moe_exchange *exchange, int task, int choice, const moe_sampled *sampled);

/* Called once for each choice of each task. The last call completes the reply. */
void moe_exchange_finish(moe_exchange *exchange, int task, int choice, moe_finish finish,
                         const moe_timings *timings);

/*
 * The reply so far: whole events, or the whole JSON body once complete. The caller removes what
 * it has sent, and must end the job if the buffer has failed.
 */
moe_buf *moe_exchange_output(moe_exchange *exchange);

moe_usage moe_exchange_usage(const moe_exchange *exchange);

#endif
