/* What the parts of the forward pass share: its devices, their buffers and what each holds. */
#ifndef MOE_MODEL_PASS_H
#define MOE_MODEL_PASS_H

#include "engine/model/forward.h"

/* Devices are numbered: the CPU, then the placement's GPUs. A tensor's home is such a number. */
#define MOE_CPU 0
#define MOE_MAX_HOMES (1 + MOE_MAX_GPUS)

typedef struct moe_homes {
    int dense, experts;
    int memory; /* of its KV or its states, and so of the operation that reads them */
} moe_homes;

moe_homes moe_layer_homes(const moe_weights *weights, const moe_placement *placement, int layer);
int moe_embedding_home(const moe_weights *weights, const moe_placement *placement);

/* Whether the layer is on this GPU, which caches or streams the experts that it keeps in RAM. */
bool moe_is_guest(const moe_weights *weights, const moe_placement *placement, int layer, int home);

static inline int moe_head_home(const moe_placement *placement)
{
    return placement->gpu_count;
}

/* Bytes of one page of one layer's keys or values, and of one layer's recurrent state. */
size_t moe_plane_bytes(const moe_shape *shape, moe_type type);
size_t moe_layer_state_bytes(const moe_shape *shape);

/* A layer as its devices see it, and what it remembers of every sequence. */
typedef struct moe_placed_layer {
    moe_homes homes;
    moe_layer weights;
    moe_experts experts;
    int guest; /* its number among its GPU's guests, if it is one */
    uint8_t *key_pages, *value_pages;
    float *states;
    moe_journal journal;
} moe_placed_layer;

/* An MTP block, but for its layer. It is where the head is. */
typedef struct moe_placed_mtp {
    moe_mtp weights;
    void *sieve_block;
    moe_sieve sieve;
    float *hidden;     /* [row][width]: one that each slot carries, one of zeros, and the step's */
    float *embedded;   /* pinned, if the embeddings have to cross the bus */
    int *drafted_rows; /* [slot], on the host: the row of `hidden` that has its latest guess */
} moe_placed_mtp;

static inline int moe_first_hidden(const moe_capacity *capacity)
{
    return capacity->slots + 1;
}

typedef struct moe_step_counts {
    int runs, tokens, saves, outputs;
    int followed; /* as many as tokens with an MTP block, and else 0 */
    int drafts;
} moe_step_counts;

typedef struct moe_offload moe_offload;

/* One device's part in the pass. Those of the CPU's buffers that a GPU copies are pinned. */
typedef struct moe_stage {
    moe_device *device;
    char uuid[sizeof(((moe_gpu_info *)0)->uuid)];
    bool attends;
    moe_offload *offload; /* NULL unless it has guests */

    uint8_t *inputs; /* all that follows from a step's chunks but their pages, packed */
    int32_t *pages;  /* [slot][capacity.pages], kept from step to step */
    moe_step step;   /* this and the next four point into those */
    const int32_t *tokens;
    const int32_t *wanted;   /* rows whose logits are wanted */
    const int32_t *followed; /* for each token, a row of moe_placed_mtp's `hidden` */
    const float *turns;

    /* [token][...] */
    float *x, *mixed, *mixer_result, *router_logits, *dense_gates;
    float *normed;    /* and then the choices of experts, so that one copy takes both */
    float *projected; /* each of a mixer's inputs in turn, likewise */
    float *logits;    /* [output][vocab] */
    float *other_x;   /* one row, since a fused norm cannot add in place; NULL on the CPU */
    moe_guess *guesses;
} moe_stage;

/* The arrays of a moe_shortlisting. */
typedef struct moe_selection_room {
    moe_filter *filters;
    moe_edit *edits;
    uint32_t *masks;
    moe_shortlist *lists;
} moe_selection_room;

struct moe_forward {
    moe_capacity capacity;
    moe_shape shape;
    const float *frequencies; /* on the host */
    float turn_scale;
    int sections[3];
    moe_stage stages[MOE_MAX_HOMES];

    moe_placed_layer *layers;
    int layer_count; /* with an MTP block's, which is the last */
    moe_placed_mtp mtp;
    int embedding_home;
    moe_matrix embedding, head;
    const float *final_gain;

    moe_step_counts counts;  /* of the last step to start */
    const moe_chunk *chunks; /* its, until it has started */
    bool unfinished;         /* a GPU may still be copying its pinned buffers */
    int pages_used;
    moe_shortlisting shortlisting;
    moe_selection_room on_host, on_gpu;
    uint8_t *parcel; /* pinned room for a page, unless all KV is in RAM */

    bool (*unwanted)(void *context);
    void *context;
};

static inline bool moe_has_mtp(const moe_forward *forward)
{
    return forward->layer_count > forward->shape.layers;
}

static inline const moe_stage *moe_head_stage(const moe_forward *forward)
{
    return &forward->stages[moe_head_home(&forward->capacity.placement)];
}

/* Whether the GPUs gather the last step to start, so as to replay it. */
static inline bool moe_is_narrow(const moe_forward *forward)
{
    return forward->counts.tokens <= MOE_NARROW_TOKENS;
}

/* Bytes of `tokens` rows of floats, up to where an array that is packed after them starts. */
static inline size_t moe_rows_span(int tokens, size_t width)
{
    return moe_grains((size_t)tokens * width * sizeof(float));
}

/* memory.c */

/* The fields of moe_holding, as they are reserved or only counted. */
typedef struct moe_accounts {
    moe_reserver dense, experts, kv, states, work, cache;
} moe_accounts;

void *moe_reserve_pinned(moe_reserver *pinned, size_t size);

/* One of a GPU's largest arrays of activations, as far as a step of so many tokens uses it. */
#define MOE_ACTIVATIONS 5
moe_mapping moe_activation(const moe_stage *stage, const moe_shape *shape, int which, int tokens);

/* Reserves, or only counts, every buffer of `forward`. `accounts` has one for each home. */
void moe_reserve_memory(moe_forward *forward, const moe_weights *weights, moe_accounts *accounts,
                        moe_reserver *pinned);

moe_limits moe_limits_of(const moe_weights *weights, const moe_capacity *capacity, int home);

/* place.c */

/* With no `gpus` and no devices it only counts. Running out of room shows in the accounts. */
int moe_place_weights(moe_forward *forward, const moe_weights *weights, moe_accounts *accounts,
                      const moe_gpus *gpus, moe_error *err);

/* embed.c */

/* [token][rotary / 2][cosine, sine] */
void moe_write_turns(const moe_forward *forward, const moe_chunk *chunk, float *turns);

/* The embeddings of the step's tokens and images, into memory of the device that has the table. */
void moe_embed(const moe_forward *forward, float *out);

/* inputs.c */

size_t moe_inputs_bytes(const moe_shape *shape, const moe_step_counts *counts);

/*
 * Checks the chunks, sets forward->counts, and gives each device what it needs of them. `drafting`
 * says that they are moe_forward_draft()'s.
 */
int moe_send_inputs(moe_forward *forward, const moe_chunk *chunks, int count, bool drafting,
                    moe_error *err);

/* Tells each GPU, and so starts what it has gathered. */
void moe_gather(const moe_forward *forward, bool gathering);

/* Before a page is written, since the cache of experts may have it. */
static inline void moe_claim_page(moe_forward *forward, int page)
{
    if (page >= forward->pages_used)
        moe_forward_use_pages(forward, page + 1);
}

/* open.c */

/* Turns what a device's `wait` returned into 0 or an error. */
int moe_stage_status(const moe_stage *stage, const char *fault, moe_error *err);
int moe_stage_wait(const moe_stage *stage, moe_error *err);
int moe_wait_for_all(const moe_forward *forward, moe_error *err);

#endif
