#include "tests/support/probe_steps.h"

#include <math.h>
#include <string.h>

#define UNSAMPLED_TOKENS 13 /* enough to shorten the test vocabulary's masks by a word */

static void add_filter(moe_shortlisting *asked, int row, int position)
{
    moe_filter *filter = &asked->filters[asked->filter_count++];
    *filter = (moe_filter){.row = row,
                           .top_k = 1 + position % 9,
                           .mask = position % 2 ? asked->mask_count++ : -1,
                           .first_edit = asked->edit_count,
                           .repetition = 1};
    for (int token = position % 7; position % 3 && token < asked->tokens; token += 7) {
        if (filter->edits == MOE_EDITS)
            break;
        asked->edits[asked->edit_count++] = (moe_edit){.token = token, .bias = 2};
        filter->edits++;
    }
    if (filter->mask < 0)
        return;
    const size_t words = moe_mask_words(asked->tokens);
    uint32_t *mask = memset(asked->masks + filter->mask * words, 0, words * sizeof(uint32_t));
    for (int token = 0; token < asked->tokens; token++)
        mask[token / 32] |= (uint32_t)((token + position) % 3 != 0) << token % 32;
}

static void spread(float *row, int vocab, const moe_shortlist *list)
{
    for (int token = 0; token < vocab; token++)
        row[token] = -INFINITY;
    for (int i = 0; i < list->count; i++)
        row[list->tokens[i]] = list->scores[i];
}

int probe_shortlisted_step(moe_forward *forward, const moe_chunk *chunks, int count, int vocab,
                           float *rows, moe_error *err)
{
    moe_shortlisting *asked = moe_forward_shortlisting(forward);
    if (!asked)
        return moe_fail(err, MOE_E_INVALID, "no shortlists are offered");
    if (moe_forward_start(forward, chunks, count, err))
        return -1;

    int outputs = 0;
    asked->tokens = vocab - UNSAMPLED_TOKENS;
    for (const moe_chunk *chunk = chunks; chunk < chunks + count; chunk++)
        for (int i = chunk->count - chunk->outputs; i < chunk->count; i++, outputs++)
            if ((chunk->past + i) % 5 != 4)
                add_filter(asked, outputs, chunk->past + i);
    if (moe_forward_finish(forward, err))
        return -1;

    for (int row = 0, next = 0; row < outputs; row++, rows += vocab) {
        if (next < asked->filter_count && asked->filters[next].row == row) {
            spread(rows, vocab, &asked->lists[next++]);
            continue;
        }
        const float *whole = moe_forward_logits(forward, row, 1, err);
        if (!whole)
            return -1;
        memcpy(rows, whole, vocab * sizeof(float));
    }
    return 0;
}

static bool count_down(void *layers)
{
    return (*(int *)layers)-- == 0;
}

int probe_stray_step(moe_forward *forward, const moe_chunk *chunk, int layers, moe_error *err)
{
    moe_forward_watch(forward, count_down, &layers);
    const bool stopped = moe_forward_start(forward, chunk, 1, err);
    moe_forward_watch(forward, NULL, NULL);
    if (stopped && err->kind != MOE_E_UNAVAILABLE)
        return -1;
    return stopped == (layers < 0) ? 0 : moe_fail(err, MOE_E_SYSTEM, "the watch was not obeyed");
}
