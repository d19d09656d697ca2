/*
 * What a GPU does about the experts that its layers keep in RAM: it caches the hot ones, and has
 * others streamed to it for wide steps. docs/experts.md describes both.
 */
#ifndef MOE_MODEL_OFFLOAD_OFFLOAD_H
#define MOE_MODEL_OFFLOAD_OFFLOAD_H

#include "engine/model/offload/heat.h"
#include "engine/model/pass.h"

/* Experts are streamed in loads, through a ring of pinned buffers and a ring on the card. */
#define MOE_MOST_LOADED 16
#define MOE_STAGED_LOADS 3
#define MOE_LANDED_LOADS 3
#define MOE_MOST_LANDED 8 /* in the widest steps, so that the bus works during the dense part */

enum {
    MOE_FENCE_ROUTED, /* the host has a layer's choices */
    MOE_FENCE_ROWS,   /* and its input */
    MOE_FENCE_SUMMED, /* the card has the CPU's sum */
    MOE_FENCE_BEGUN,  /* the ring holds no cached expert any more */
    MOE_FENCE_SWAPPED,
    MOE_FENCE_STAGED,                                       /* a pinned buffer is free again */
    MOE_FENCE_LANDED = MOE_FENCE_STAGED + MOE_STAGED_LOADS, /* a buffer on the card is full */
    MOE_FENCE_SPENT = MOE_FENCE_LANDED + MOE_MOST_LANDED,   /* and is free again */
};

_Static_assert(MOE_FENCE_SPENT + MOE_MOST_LANDED <= MOE_FENCES, "there are too few fences");

/* A layer whose experts are in RAM, and the rest of it on this GPU. */
typedef struct moe_guest {
    const moe_mlp *in_ram;
    int first_stale, end_stale; /* experts whose entries in the cache's table may be wrong */
} moe_guest;

/* An expert on its way to a slot, through a pinned buffer of its own. */
typedef struct moe_incoming {
    int slot; /* MOE_NOBODY if there is none */
    size_t staged, sent;
} moe_incoming;

/* A step's choices, as the host sorts them. */
typedef struct moe_sorting_room {
    int *counts;  /* [expert] */
    int *order;   /* experts */
    int *ordered; /* their counts */
    int *starts, *group_starts;
    uint8_t *pinned, *on_card; /* a moe_sorting's arrays */
} moe_sorting_room;

struct moe_offload {
    moe_device *gpu, *cpu;
    moe_limits limits;
    moe_guest *guests;
    moe_heat heat;
    size_t largest; /* expert */
    moe_rates rates;
    int switch_point;
    moe_expert_counts counts;
    bool streaming; /* this step */

    bool caches;
    uint8_t *pool;
    moe_mlp *views, *table; /* [key]: where the cache has it. Pinned, and on the card */
    int tokens;             /* that the arrays which it borrows from are left room for */
    moe_incoming arrivals[MOE_MOST_SWAPS];
    uint8_t *arriving;
    bool swapping; /* some of them is on the bus */

    int load; /* experts in one */
    size_t load_bytes;
    uint8_t *staged, *landed;
    unsigned loads; /* so far */
    moe_sorting_room sorting;
};

#define MOE_EACH_OFFLOAD(stage, f)                                              \
    for (const moe_stage *(stage) = (f)->stages + 1;                            \
         (stage) <= (f)->stages + (f)->capacity.placement.gpu_count; (stage)++) \
        if ((stage)->offload)

/* Pieces of an expert: each matrix's data and scales. */
#define MOE_EXPERT_PIECES 6

/* memory.c */

size_t moe_expert_bytes(const moe_mlp *expert);
/* The expert as it would lie at `memory`; without data if that is NULL. */
moe_mlp moe_expert_at(const moe_mlp *expert, const uint8_t *memory);
/* The copies that would put it there. Returns how many. */
int moe_expert_pieces(const moe_mlp *expert, uint8_t *memory, moe_piece *pieces);

static inline double moe_expert_weights(const moe_mlp *expert)
{
    return 3.0 * expert->gate.rows * expert->gate.cols;
}

static inline const moe_mlp *moe_expert_of(const moe_offload *o, int key)
{
    return &o->guests[key / o->heat.experts].in_ram[key % o->heat.experts];
}

/* Experts in a load, for layers that have so many. */
int moe_load_size(int experts);
int moe_landed_loads(const moe_offload *o, int tokens);
/* Where a load has that of its experts, each of so many bytes. It starts with their table. */
size_t moe_load_offset(const moe_offload *o, size_t expert_bytes, int index);
/* Copies these of a guest's experts into a pinned buffer, as a load that will lie at `landing`. */
void moe_stage_load(const moe_offload *o, int guest, const int *experts, int count, uint8_t *buffer,
                    const uint8_t *landing);

/* Sets a sorting's sizes and arrays, and returns how many bytes of `memory` those take. */
size_t moe_lay_out_sorting(moe_sorting *sorting, const moe_limits *limits, int tokens,
                           const uint8_t *memory);

/* Reserves, or only counts, what a GPU needs for its guests. `all` has each home's accounts. */
void moe_reserve_offload(moe_forward *forward, const moe_weights *weights, int home,
                         moe_accounts *all, moe_reserver *pinned);

/* slots.c. Once all is reserved: cuts slots from whatever can spare them. */
void moe_open_offload(moe_forward *forward, const moe_weights *weights, int home);

/* cache.c */

static inline moe_experts moe_cached_experts(const moe_offload *o, int guest)
{
    const int first = guest * o->heat.experts;
    return (moe_experts){o->heat.experts, o->views + first, o->table + first};
}

/* For a table that no longer says where an expert is. MOE_NOBODY is ignored. */
void moe_note_moved(moe_offload *o, int key);

/* Before a step's first operation, and after all of the last one's have ended. */
int moe_begin_offload(moe_offload *o, int tokens, int pages, bool drafting);
/* Gives a slot to an expert that is at `on_card`, if it deserves one. */
void moe_offer_expert(moe_offload *o, int key, const uint8_t *on_card);
/* Sends what has changed of the tables. Any earlier sending must be known to have ended. */
void moe_publish_cache_tables(moe_offload *o);
/* Waits for MOE_FENCE_ROUTED, and uses the time for swaps. Returns as `reached` does. */
int moe_await_routing(moe_offload *o);
/* Strikes out the choices that the cache has. Returns how many are left. */
int moe_strike_hits(moe_offload *o, int guest, moe_choice *choices, int count);

/* stream.c */

/* A layer's experts in a wide step. Pointers come in pairs: in pinned RAM, and on the card. */
typedef struct moe_wide_layer {
    int guest, tokens;
    const moe_choice *choices, *gpu_choices;
    float *in, *gpu_in;
    float *cpu_sum, *landed_sum;
    float *sum; /* on the card */

    /* Of the loads that were sent before the choices were known. */
    int early;
    int early_experts[MOE_MOST_LANDED * MOE_MOST_LOADED];
    unsigned first_load;
} moe_wide_layer;

/* Until MOE_FENCE_ROUTED is reached, sends the experts that are likely to be wanted. */
int moe_stream_early(moe_offload *o, moe_wide_layer *layer);
/* Adds to `sum`. Returns 1 if `landed_sum` has to be added too, 0, or -1 if the GPU has failed. */
int moe_stream_experts(moe_offload *o, const moe_wide_layer *layer);

/* start.c */

void moe_set_offload_rates(moe_offload *o, const moe_rates *rates);

#endif
