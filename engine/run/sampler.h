/*
 * From a row of logits to a token: bias, penalties, mask, temperature, top-k, top-p and min-p, in
 * the order of transformers. A sampler holds only scratch memory. A draw is a pure function of its
 * arguments, so it cannot depend on batch mates and there is no state to save or roll back.
 */
#ifndef MOE_RUN_SAMPLER_H
#define MOE_RUN_SAMPLER_H

#include "engine/files/vocab.h"
#include "engine/run/candidates.h"
#include "kernels/selection.h"

typedef struct moe_sampler moe_sampler;

size_t moe_sampler_bytes(int tokens);

/* The vocabulary must outlive the sampler. Returns NULL when memory runs out. */
moe_sampler *moe_sampler_new(const moe_vocab *vocab);
void moe_sampler_free(moe_sampler *sampler);

/* The place in a task for which a token is wanted. */
typedef struct moe_draw {
    const moe_task *task;
    int choice;
    const int32_t *reply; /* so far */
    int reply_count;
    moe_constraint constraint;
} moe_draw;

/* Reads a logit for each token. Fails on NaN or +infinity, and when every token is banned. */
int moe_sample(moe_sampler *sampler, const moe_draw *draw, const float *logits, moe_sampled *out,
               moe_error *err);

/*
 * The same draw, from the 1 or more tokens that passed its filter (see filters.h). If it is
 * masked, `free_peak` is the best score that the filter finds without the mask.
 */
void moe_sample_listed(moe_sampler *sampler, const moe_draw *draw, const moe_shortlist *list,
                       float free_peak, moe_sampled *out);

/* Those of the last successful draw. */
const moe_candidates *moe_sampler_candidates(const moe_sampler *sampler);

#endif
