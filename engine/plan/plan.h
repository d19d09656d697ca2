/* Settling every `auto`: a pure function of machine and models. docs/planning.md has the rules. */
#ifndef MOE_PLAN_PLAN_H
#define MOE_PLAN_PLAN_H

#include "engine/model/vision/sight.h"
#include "engine/plan/machine.h"
#include "engine/plan/survey.h"
#include "engine/run/scheduler.h"
#include "engine/run/settings.h"

/* What an engine has of one card. */
typedef struct moe_lease {
    const moe_gpu_info *card;
    int number;
    double share;    /* of `tensor_split`, or 0 */
    uint64_t budget; /* the most that it may take */
    uint64_t bytes;  /* what it takes, the CUDA context and code included */
} moe_lease;

typedef struct moe_bounds {
    int least, most;
} moe_bounds;

typedef struct moe_engine_plan {
    moe_capacity capacity;
    moe_footprint footprint;
    moe_lease leases[MOE_MAX_GPUS]; /* one for each of the placement's GPUs */
    moe_bounds layers, experts;     /* how many layers the planner may still put on cards */
    int expert_room;                /* layers whose experts would fit the cards, without a cache */
    uint64_t tower_ram, tower_card; /* what a vision tower takes; the card is its first */
} moe_engine_plan;

typedef enum {
    MOE_NO_TOWER,
    MOE_TOWER_ON_CPU,
    MOE_TOWER_ON_GPU,
} moe_tower_place;

/* One model's part of the machine. */
typedef struct moe_allotment {
    /* Given. */
    const moe_settings *settings;
    const moe_weights *weights;  /* the planner may put the next in its place */
    const moe_weights *with_mtp; /* or NULL, like the next two */
    const char *mtp_file;        /* if the block has its own */
    const char *mtp_fault;       /* why a block is of no use; may be empty */
    const moe_tower *tower;      /* or NULL, like the next */
    const char *tower_fault;
    const moe_cards *cards; /* NULL if its settings want none */
    int files;              /* equal for models that map the same files */

    /* Planned. The engines differ only in their cards, their placement and their threads. */
    unsigned left_out; /* a bit for each card that it does better without */
    moe_quotas quotas;
    moe_type key_type, value_type;
    moe_tower_place tower_place;
    int engine_count;
    moe_engine_plan engines[MOE_MAX_ENGINES];
    uint64_t weight_bytes; /* that the CPU of any of its engines reads */
    uint64_t bytes;        /* of RAM that its engines reserve, beside those */
    uint64_t unlocked;     /* the RAM beside all models' weights */
    bool lock;
    char passed_over[512]; /* why it runs on the CPU, or why some card is not used */
} moe_allotment;

/* `mlock` leaves at least this much of the RAM unlocked. */
#define MOE_UNLOCKED_BYTES ((uint64_t)2 << 30)

static inline bool moe_wants_cards(const moe_settings *settings)
{
    return !settings->gpu.none && (settings->gpu.layers != 0 || settings->gpu.name_count);
}

/* A refusal says what is short by how much, and names settings that were tried and fit. */
int moe_allot(const moe_machine *machine, moe_allotment *const *allotments, int count, int *culprit,
              moe_error *err);

/* Layers whose dense part, and layers whose routed experts, are on an engine's cards. */
int moe_gpu_layers(const moe_engine_plan *engine);
int moe_gpu_expert_layers(const moe_engine_plan *engine);

/* What each engine has of `max_size`, or 0 if it writes nothing. */
static inline uint64_t moe_disk_share(const moe_allotment *plan)
{
    return plan->quotas.cache_bytes ? plan->settings->disk_size / (uint64_t)plan->engine_count : 0;
}

/* With a tower: the most tokens of an image, and the rows of embeddings that are kept. */
int moe_image_budget(const moe_allotment *plan);
int moe_kept_image_rows(const moe_allotment *plan);
moe_sight_options moe_sight_options_of(const moe_allotment *plan, const moe_engine_plan *engine);

/* For messages: "512 MiB" or "20.49 GiB". */
typedef struct moe_size_text {
    char text[32];
} moe_size_text;

moe_size_text moe_format_size(uint64_t bytes);

#endif
