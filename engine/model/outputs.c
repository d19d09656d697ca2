/* What comes back from a step: shortlists made where the logits are, or whole rows. */
#include "engine/base/numbers.h"
#include "engine/model/pass.h"

#define FEWEST_EDITS 256

moe_shortlisting *moe_forward_shortlisting(moe_forward *forward)
{
    return moe_head_stage(forward)->device->ops->shortlist ? &forward->shortlisting : NULL;
}

static bool within(int value, int least, int most)
{
    return value >= least && value <= most;
}

/* A GPU would answer a bad index with a fault that ends every request. */
static bool is_sound(const moe_forward *f)
{
    const moe_shortlisting *asked = &f->shortlisting;
    const int room = f->capacity.outputs;
    if (!within(asked->tokens, 1, f->shape.vocab) || !within(asked->filter_count, 1, room) ||
        !within(asked->mask_count, 0, room) || !within(asked->edit_count, 0, room * MOE_EDITS))
        return false;
    for (const moe_filter *one = asked->filters; one < asked->filters + asked->filter_count; one++)
        if (!within(one->row, 0, f->counts.outputs - 1) || !within(one->top_k, 1, MOE_MAX_TOP_K) ||
            !within(one->mask, -1, asked->mask_count - 1) ||
            !within(one->first_edit, 0, asked->edit_count) ||
            !within(one->edits, 0, asked->edit_count - one->first_edit))
            return false;
    return true;
}

/* Penalties add an edit at most steps, and a copy of a new size could not be replayed. */
static size_t steady_edits(const moe_forward *f)
{
    const int count = f->shortlisting.edit_count, room = f->capacity.outputs * MOE_EDITS;
    int rounded = count ? FEWEST_EDITS : 0;
    while (rounded < count)
        rounded *= 2;
    return moe_least(rounded, room);
}

static void make_shortlists(const moe_forward *f, const moe_stage *head)
{
    const moe_shortlisting *asked = &f->shortlisting;
    const moe_selection_room *host = &f->on_host, *gpu = &f->on_gpu;
    const moe_selection selection = {.stride = f->shape.vocab,
                                     .tokens = asked->tokens,
                                     .filter_count = asked->filter_count,
                                     .edit_count = asked->edit_count,
                                     .mask_count = asked->mask_count,
                                     .filters = gpu->filters,
                                     .edits = gpu->edits,
                                     .masks = gpu->masks};
    const size_t mask_bytes = moe_mask_words(asked->tokens) * sizeof(uint32_t);
    moe_device *device = head->device;
    const moe_backend *ops = device->ops;

    ops->upload(device, gpu->filters, host->filters, asked->filter_count * sizeof(moe_filter));
    ops->upload(device, gpu->edits, host->edits, steady_edits(f) * sizeof(moe_edit));
    ops->upload(device, gpu->masks, host->masks, asked->mask_count * mask_bytes);
    ops->shortlist(device, gpu->lists, &selection, head->logits);
    ops->download(device, host->lists, gpu->lists, asked->filter_count * sizeof(moe_shortlist));
}

/* Every other GPU was waited for when x left it. */
int moe_forward_finish(moe_forward *forward, moe_error *err)
{
    const moe_stage *head = moe_head_stage(forward);
    if (forward->shortlisting.filter_count) {
        if (!is_sound(forward))
            return moe_fail(err, MOE_E_SYSTEM, "a shortlist's filter is out of range");
        make_shortlists(forward, head);
    }
    moe_gather(forward, false);
    if (moe_stage_wait(head, err))
        return -1;
    forward->unfinished = false;
    return 0;
}

static float *fetch_rows(const moe_forward *f, int first, int count)
{
    const moe_stage *head = moe_head_stage(f), *cpu = &f->stages[MOE_CPU];
    const size_t vocab = f->shape.vocab;
    float *rows = cpu->logits + first * vocab;
    if (head != cpu)
        head->device->ops->download(head->device, rows, head->logits + first * vocab,
                                    count * vocab * sizeof(float));
    return rows;
}

float *moe_forward_logits(moe_forward *forward, int first, int count, moe_error *err)
{
    const int outputs = forward->counts.outputs;
    if (!within(first, 0, outputs) || !within(count, 0, outputs - first)) {
        moe_fail(err, MOE_E_SYSTEM, "a step with %d rows of logits has no %d from row %d", outputs,
                 count, first);
        return NULL;
    }
    float *rows = fetch_rows(forward, first, count);
    return moe_stage_wait(moe_head_stage(forward), err) ? NULL : rows;
}

float *moe_forward_step(moe_forward *forward, const moe_chunk *chunks, int count, moe_error *err)
{
    if (moe_forward_start(forward, chunks, count, err))
        return NULL;
    float *rows = fetch_rows(forward, 0, forward->counts.outputs);
    return moe_forward_finish(forward, err) ? NULL : rows;
}
