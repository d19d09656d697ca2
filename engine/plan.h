/* Settling every `auto`: a pure function of machine and models. docs/scheduling.md has the rules.
 */
#ifndef MOE_PLAN_H
#define MOE_PLAN_H

#include "engine/machine.h"
#include "engine/run/scheduler.h"
#include "engine/run/settings.h"

typedef struct moe_allotment {
    /* Given. */
    const moe_settings *settings;
    const moe_weights *weights;
    uint64_t weight_bytes; /* 0 if an earlier model maps the same files */

    /* Planned. */
    moe_capacity capacity;
    moe_quotas quotas;
    uint64_t bytes;    /* that the engine reserves, beside the weights */
    uint64_t unlocked; /* the RAM beside all models' weights */
    bool lock;
} moe_allotment;

/* `mlock` leaves at least this much of the RAM unlocked. */
#define MOE_UNLOCKED_BYTES ((uint64_t)2 << 30)

int moe_allot(const moe_machine *machine, moe_allotment *const *allotments, int count, int *culprit,
              moe_error *err);

/* For messages: "512 MiB" or "20.49 GiB". */
typedef struct moe_size_text {
    char text[32];
} moe_size_text;

moe_size_text moe_format_size(uint64_t bytes);

#endif
