/* The logits probe's unusual steps: those that end in shortlists, and those that never end. */
#ifndef TESTS_SUPPORT_PROBE_STEPS_H
#define TESTS_SUPPORT_PROBE_STEPS_H

#include "engine/model/forward.h"

/*
 * A step as a scheduler makes it, with filters that follow from each output's position as
 * tests/agreement/test_hybrid.py restates. A shortlist fills its row of `rows` with -infinity
 * for each token that it leaves out.
 */
int probe_shortlisted_step(moe_forward *forward, const moe_chunk *chunks, int count, int vocab,
                           float *rows, moe_error *err);

/* Starts a step, and abandons it before layer `layers`, or leaves it unfinished if it gets by. */
int probe_stray_step(moe_forward *forward, const moe_chunk *chunk, int layers, moe_error *err);

#endif
