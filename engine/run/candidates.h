/* Truncating a list of tokens, and drawing one from it. */
#ifndef MOE_RUN_CANDIDATES_H
#define MOE_RUN_CANDIDATES_H

#include "engine/run/task.h"

/* The tokens that a draw chooses among, by rising id, with weights in proportion to their odds. */
typedef struct moe_candidates {
    int32_t *tokens;
    float *weights;
    int count;
} moe_candidates;

/*
 * The largest value such that those at or above it reach `mass`; the smallest if none does. Each
 * counts as 1, or as itself if `weighted`.
 */
float moe_cutoff(const float *values, int count, bool weighted, double mass);

void moe_keep_at_least(moe_candidates *candidates, float least);

/* Takes the scores that top-k has left, in room for whole blocks, to the weights of the draw. */
void moe_weigh(moe_candidates *candidates, const moe_sampling *sampling, float peak);

/* The token that lies at this fraction of all the weight. */
int32_t moe_pick(const moe_candidates *candidates, double fraction);

#endif
