/* How fast a plan might be, from the bytes that it moves. Nothing here is measured. */
#ifndef MOE_PLAN_ESTIMATE_H
#define MOE_PLAN_ESTIMATE_H

#include "engine/plan/plan.h"

/* In bytes a second, and for the last in operations: two to a weight. */
typedef struct moe_hardware {
    double ram, gpu, bus, gpu_operations;
} moe_hardware;

/* Tokens a second, for one request without drafts. */
typedef struct moe_estimate {
    double decode, decode_when_full; /* at the context's start, and at its end */
    double prefill;                  /* of one batch at its start */
    double hits;                     /* of the cache, likewise */
} moe_estimate;

moe_estimate moe_estimate_speed(const moe_allotment *plan, int engine, const moe_hardware *given);

#endif
