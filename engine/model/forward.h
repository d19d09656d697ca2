/*
 * The forward pass over a ragged batch, and the memory of sequences: numbered KV pages, each
 * covering every attention layer, and numbered slots, each holding every recurrent state. The
 * caller decides which sequence uses which. Nothing allocates after moe_forward_new().
 */
#ifndef MOE_MODEL_FORWARD_H
#define MOE_MODEL_FORWARD_H

#include "engine/model/offload/split.h"
#include "engine/model/placement.h"

/* The cards that a placement's GPUs stand for. It is read only during moe_forward_new(). */
typedef struct moe_gpus {
    const moe_gpu_library *library;
    const char *uuids[MOE_MAX_GPUS];
    moe_variants variants[MOE_MAX_GPUS];
    bool no_arena; /* each array on its own, for a memory checker */

    /*
     * Either may be NULL. They come before and after the upload of each matrix, so that the caller
     * can read it in, show progress and let it go. The first also comes before a head is read on
     * the CPU for its sieve. Failing stops the start with that error.
     */
    int (*uploading)(void *context, moe_mapping matrix, moe_error *err);
    void (*uploaded)(void *context, moe_mapping matrix);
    void *context;

    bool out_of_memory; /* set if the start failed because a card had too little free */
} moe_gpus;

typedef struct moe_forward moe_forward;

/*
 * Starts the CPU pool, opens the GPUs and uploads their weights. `gpus` may be NULL if the
 * placement has none. One thread at a time may use the result.
 */
moe_forward *moe_forward_new(const moe_weights *weights, const moe_capacity *capacity,
                             moe_gpus *gpus, moe_error *err);
void moe_forward_free(moe_forward *forward);

/*
 * `unwanted` is asked between the layers of each step. If it returns true the step fails with
 * MOE_E_UNAVAILABLE. Its sequences are then lost, and all others are intact.
 */
void moe_forward_watch(moe_forward *forward, bool (*unwanted)(void *context), void *context);

/* For attaching a meter. */
moe_device *moe_forward_cpu(moe_forward *forward);

/*
 * Both are optional, and come in this order before anything else, once the experts in RAM can be
 * read quickly. The first replaces moe_usual_rates. The second gives every slot some expert.
 */
int moe_forward_measure_rates(moe_forward *forward, moe_error *err);
int moe_forward_fill_cache(moe_forward *forward, moe_error *err);
void moe_forward_set_rates(moe_forward *forward, const moe_rates *rates);

typedef struct moe_offload_figures {
    int experts; /* that the GPU's layers keep in RAM */
    int slots, slots_in_pages;
    int switch_point; /* 0 if nothing is streamed */
    moe_rates rates;
} moe_offload_figures;

/* False for a GPU that neither caches nor streams. */
bool moe_forward_describe_offload(const moe_forward *forward, int gpu, moe_offload_figures *out);

typedef struct moe_expert_counts {
    uint64_t choices[MOE_EXPERT_PLACES];
    uint64_t swaps, streamed; /* experts that crossed the bus */
} moe_expert_counts;

/* Since the last call. */
moe_expert_counts moe_forward_take_counts(moe_forward *forward);

/* Between steps: pages from this one on are free, and may hold experts until they are written. */
void moe_forward_use_pages(moe_forward *forward, int pages);

/* An image in a sequence. It has a token for each place of its grid, row by row. */
typedef struct moe_image_span {
    int at, rows, cols;
    const float *embeddings; /* [token][width]; read only by a step that has some of its tokens */
} moe_image_span;

static inline int moe_span_end(const moe_image_span *image)
{
    return image->at + image->rows * image->cols;
}

/* What one sequence adds in a step. */
typedef struct moe_chunk {
    const int32_t *tokens; /* valid ids, or negative within an image */
    int count;             /* 1 or more */
    int past;              /* tokens already computed; at 0 the slot's old state is ignored */
    const int32_t *pages;  /* enough for past + count; no other chunk writes to them */
    int slot;              /* no other chunk's, also in a model without states */
    int outputs;           /* logits are wanted after this many of the last tokens */
    const moe_save *saves;
    int save_count; /* a step has at most capacity.slots in all */
    int drafts;     /* the last tokens, after the first and any save; a step has capacity.drafts */
    const moe_image_span *images; /* all of the sequence's, in order */
    int image_count;
} moe_chunk;

/*
 * A step is moe_forward_start() and, if that succeeds, moe_forward_finish(). Between the two the
 * last GPU may still be at work. Each output, in order, gets a row of shape.vocab logits, which
 * stays on the device that has the head. Once a device has failed, every step fails with
 * MOE_E_SYSTEM.
 */
int moe_forward_start(moe_forward *forward, const moe_chunk *chunks, int count, moe_error *err);

/* Room for capacity.outputs filters and as many masks, and for MOE_EDITS edits for each filter. */
typedef struct moe_shortlisting {
    int tokens; /* as in moe_selection: 1 to shape.vocab */
    int filter_count, edit_count, mask_count;
    moe_filter *filters;
    moe_edit *edits;
    uint32_t *masks;
    const moe_shortlist *lists; /* one for each filter, after moe_forward_finish() */
} moe_shortlisting;

/*
 * The same for the life of `forward`; NULL where the head is on the CPU, which offers no
 * shortlists. Starting a step zeroes the three counts, and the caller then fills it.
 */
moe_shortlisting *moe_forward_shortlisting(moe_forward *forward);

/* Makes the shortlists and waits for the step. It may be called again with other filters. */
int moe_forward_finish(moe_forward *forward, moe_error *err);

/* Fetches `count` rows of a finished step, which are writable until they are fetched again. */
float *moe_forward_logits(moe_forward *forward, int first, int count, moe_error *err);

/*
 * A step leaves a slot as it was before its chunk's drafts. This then advances each by so many of
 * them, once, before anything else uses the slots. Pages need nothing: later tokens overwrite them.
 */
int moe_forward_accept(moe_forward *forward, const int *accepted, moe_error *err);

/*
 * Between steps, with an MTP block: guesses at the token after each chunk's only one, which the
 * trunk has yet to compute. With `drafts` of 1, that token is itself a guess of the call before.
 * No slot changes. Returns *each guesses a chunk, among which the best of all nearly always is.
 */
const moe_guess *moe_forward_draft(moe_forward *forward, const moe_chunk *chunks, int count,
                                   int *each, moe_error *err);

/* After a failed step: whether a device has failed for good. */
bool moe_forward_is_lost(const moe_forward *forward);

/* A whole step, which returns all its rows. */
float *moe_forward_step(moe_forward *forward, const moe_chunk *chunks, int count, moe_error *err);

/* Not between a start and its finish. A device that fails in these says so in the next step. */
void moe_forward_copy_page(moe_forward *forward, int to, int from);
void moe_forward_copy_state(moe_forward *forward, int to, int from);

/*
 * To and from any memory of moe_page_bytes() or moe_state_bytes(), which is done with on return.
 * The bytes mean the same in any placement.
 */
void moe_forward_export_page(moe_forward *forward, int page, void *to);
void moe_forward_import_page(moe_forward *forward, int page, const void *from);
void moe_forward_export_state(moe_forward *forward, int slot, void *to);
void moe_forward_import_state(moe_forward *forward, int slot, const void *from);

#endif
