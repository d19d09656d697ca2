/* The directives of one model, as parsed. 0 stands for `auto` until the plan settles it. */
#ifndef MOE_RUN_SETTINGS_H
#define MOE_RUN_SETTINGS_H

#include <limits.h>

#include "engine/files/checkpoint.h"
#include "engine/run/task.h"
#include "kernels/types.h"

typedef enum {
    MOE_REASONING_AUTO, /* the template decides */
    MOE_REASONING_ON,
    MOE_REASONING_OFF,
} moe_reasoning;

#define MOE_MAX_CONTEXT (1 << 24)
#define MOE_MAX_PARALLEL 256
#define MOE_MAX_BATCH 16384
#define MOE_MAX_THREADS 1024

struct moe_settings {
    int context, parallel, batch;
    int threads, batch_threads;
    bool kv_chosen;
    moe_type key_type, value_type;
    moe_mlock mlock;
    moe_reasoning reasoning;
    bool preserve_reasoning;
    moe_sampling sampling; /* NAN, or a top_k of -1, where not set */
    char template_path[PATH_MAX];
    unsigned given; /* a bit for each directive met */
};

/* The defaults of requests: the settings, then the advice where it is in range, then neutral. */
moe_sampling moe_settings_sampling(const moe_settings *settings, const moe_advice *advice);

#endif
