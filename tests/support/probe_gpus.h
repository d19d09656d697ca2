/* Starts a probe's forward pass on GPUs, real or emulated. */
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

/* Reads L,E,L,E...: each GPU's layers, and how many of them keep their experts. */
void probe_parse_gpus(moe_placement *placement, const char *text);

/*
 * moe_forward_new() on the back end's first cards. The pages of a matrix that goes to a GPU can be
 * read only while its upload is announced, so any other use of them ends the program.
 */
moe_forward *probe_start(const probe_gpus *gpus, const moe_weights *weights,
                         const moe_capacity *capacity, moe_error *err);

/* Adds a line to the emulator's report, unless NULL, with what experts did since the last. */
void probe_mark(const char *report, const char *event, moe_forward *forward);

#endif
