/* The forward pass of a step, and what each seat then samples from. */
#include <math.h>
#include <string.h>

#include "engine/run/step.h"

moe_draw moe_draw_of(const moe_sequence *sequence, const moe_seat *from)
{
    return (moe_draw){sequence->task, sequence->choice, sequence->reply, sequence->reply_count,
                      from->constraint};
}

static void constrain(const moe_scheduler *scheduler, moe_seat *seat)
{
    const moe_sequence *sequence = seat->sequence;
    moe_request *request = sequence->request;
    const size_t words = (size_t)moe_mask_words(scheduler->roster.quotas.logits);
    seat->constraint =
        (moe_constraint){.mask = scheduler->masks + (size_t)(seat - scheduler->seats) * words};
    if (request->receiver->constrain)
        request->receiver->constrain(request, moe_task_index(sequence), sequence->choice,
                                     &seat->constraint);
}

/* A draft's row counts only if the drafts up to it are accepted. Its mask is not known yet. */
static void prepare(moe_scheduler *scheduler, moe_seat *seat, int row, moe_shortlisting *gpu)
{
    seat->row = row;
    constrain(scheduler, seat);
    moe_draw draw = moe_draw_of(seat->sequence, seat);
    for (int i = row; i <= row + seat->drafts; i++) {
        scheduler->row_filters[i] = gpu ? moe_filters_add(scheduler->filters, gpu, &draw, i) : -1;
        draw.constraint.kind = MOE_DRAW_FREE;
        draw.reply_count++;
    }
    seat->filter = scheduler->row_filters[row];
}

static int fetch_scores(const moe_scheduler *scheduler, moe_seat *seat, moe_error *err)
{
    const moe_shortlisting *gpu = moe_forward_shortlisting(scheduler->forward);
    const bool listed = gpu && seat->filter >= 0 && gpu->lists[seat->filter].count > 0;
    seat->list = listed ? &gpu->lists[seat->filter] : NULL;
    if (!listed)
        seat->logits = moe_forward_logits(scheduler->forward, seat->row, 1, err);
    return listed || seat->logits ? 0 : -1;
}

static bool is_masked_on_gpu(const moe_seat *seat)
{
    return seat->samples && seat->filter >= 0 && seat->constraint.kind == MOE_DRAW_MASKED;
}

/*
 * To know whether a mask overrules the model takes the best score without it. That has a pass of
 * its own, since room for twice the filters would cost every card memory.
 */
static int find_free_peaks(moe_scheduler *scheduler, moe_shortlisting *gpu, moe_error *err)
{
    moe_seat *const past = scheduler->seats + scheduler->seat_count;
    const int filters = gpu->filter_count, masks = gpu->mask_count;
    memcpy(scheduler->spare_filters, gpu->filters, (size_t)filters * sizeof(moe_filter));
    gpu->filter_count = gpu->mask_count = 0;
    for (const moe_seat *seat = scheduler->seats; seat < past; seat++) {
        if (!is_masked_on_gpu(seat))
            continue;
        moe_filter *unmasked = &gpu->filters[gpu->filter_count++];
        *unmasked = scheduler->spare_filters[seat->filter];
        unmasked->top_k = 1;
        unmasked->mask = -1;
    }
    if (moe_forward_finish(scheduler->forward, err) < 0)
        return -1;

    const moe_shortlist *list = gpu->lists;
    for (moe_seat *seat = scheduler->seats; seat < past; seat++) {
        if (!is_masked_on_gpu(seat))
            continue;
        if (list->count > 0)
            seat->free_peak = list->scores[0];
        else
            seat->filter = -1;
        list++;
    }
    memcpy(gpu->filters, scheduler->spare_filters, (size_t)filters * sizeof(moe_filter));
    gpu->filter_count = filters;
    gpu->mask_count = masks;
    return 0;
}

/* Masks and filters are written while the GPU computes. */
int moe_score_seats(moe_scheduler *scheduler, int chunks, moe_error *err)
{
    moe_forward *forward = scheduler->forward;
    moe_shortlisting *gpu = moe_forward_shortlisting(forward);
    moe_seat *const past = scheduler->seats + scheduler->seat_count;
    if (moe_forward_start(forward, scheduler->chunks, chunks, err) < 0)
        return -1;
    int rows = 0;
    for (moe_seat *seat = scheduler->seats; seat < past; seat++) {
        if (!seat->samples)
            continue;
        prepare(scheduler, seat, rows, gpu);
        rows += 1 + seat->drafts;
    }
    if ((gpu && gpu->mask_count && find_free_peaks(scheduler, gpu, err) < 0) ||
        moe_forward_finish(forward, err) < 0)
        return -1;

    for (moe_seat *seat = scheduler->seats; seat < past; seat++)
        if (seat->samples && fetch_scores(scheduler, seat, err) < 0)
            return -1;
    return 0;
}

/* A mask that allows all of a shortlist would have given the same one. */
static bool suits_mask(const moe_shortlist *list, const uint32_t *mask)
{
    for (int i = 0; i < list->count; i++)
        if (!(mask[list->tokens[i] / 32] >> list->tokens[i] % 32 & 1))
            return false;
    return true;
}

int moe_score_draft(moe_scheduler *scheduler, moe_seat *seat, moe_error *err)
{
    const moe_shortlisting *gpu = moe_forward_shortlisting(scheduler->forward);
    seat->filter = scheduler->row_filters[++seat->row];
    seat->free_peak = -INFINITY;
    constrain(scheduler, seat);
    if (gpu && is_masked_on_gpu(seat) &&
        !suits_mask(&gpu->lists[seat->filter], seat->constraint.mask))
        seat->filter = -1;
    return fetch_scores(scheduler, seat, err);
}
