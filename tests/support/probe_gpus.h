/* What the logits probe needs to run a model on GPUs, real or emulated. */
#ifndef MOE_TESTS_PROBE_GPUS_H
#define MOE_TESTS_PROBE_GPUS_H

#include "engine/model/forward.h"

typedef struct probe_gpus {
    const char *backend;
    bool no_arena;
    int upload_limit; /* the upload is interrupted at this matrix; 0 for never */
    unsigned without;
    bool fills;
    const char *streamed_to; /* "gpu", "cpu" or "both" gets rates to suit; or "measured" */
} probe_gpus;

/*
 * moe_forward_new() on the back end's first cards. The pages of a matrix that goes to a GPU can be
 * read only while its upload is announced, so any other use of them ends the program.
 */
moe_forward *probe_start(const probe_gpus *gpus, const moe_weights *weights,
                         const moe_capacity *capacity, moe_error *err);

/* Adds a line to the emulator's report, unless that is NULL, with what experts did since the last.
 */
void probe_mark(const char *report, const char *event, moe_forward *forward);

/* Prints, as JSON, the footprint and where in the first file each kind of range lies. */
void probe_describe(const moe_checkpoint *checkpoint, const moe_weights *weights,
                    const moe_capacity *capacity);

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
