/* Edits gather in a table by token, and a bitmap then lists them in order without a sort. */
#include "engine/run/filters.h"

#include <float.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

struct moe_filters {
    const moe_vocab *vocab;
    int tokens;        /* up to the last that is in use */
    uint64_t *unused;  /* a bit a token */
    uint64_t *touched; /* a bit for each entry of `edits` that is valid */
    moe_edit *edits;   /* [token] */
};

static size_t words_for(int tokens)
{
    return ((size_t)tokens + 63) / 64;
}

static uint64_t bit_of(int32_t token)
{
    return (uint64_t)1 << token % 64;
}

size_t moe_filters_bytes(int tokens)
{
    return sizeof(moe_filters) + 2 * words_for(tokens) * sizeof(uint64_t) +
           (size_t)tokens * sizeof(moe_edit);
}

moe_filters *moe_filters_new(const moe_vocab *vocab)
{
    moe_filters *filters = calloc(1, moe_filters_bytes(vocab->count));
    if (!filters)
        return NULL;
    filters->vocab = vocab;
    filters->unused = (uint64_t *)(filters + 1);
    filters->touched = filters->unused + words_for(vocab->count);
    filters->edits = (moe_edit *)(filters->touched + words_for(vocab->count));

    filters->tokens = vocab->count;
    while (filters->tokens > 1 && vocab->kinds[filters->tokens - 1] == MOE_TOKEN_UNUSED)
        filters->tokens--;
    for (int token = 0; token < filters->tokens; token++)
        if (vocab->kinds[token] == MOE_TOKEN_UNUSED)
            filters->unused[token / 64] |= bit_of(token);
    return filters;
}

void moe_filters_free(moe_filters *filters)
{
    free(filters);
}

static moe_edit *edit_of(moe_filters *filters, int32_t token)
{
    if (!(filters->touched[token / 64] & bit_of(token))) {
        filters->touched[token / 64] |= bit_of(token);
        filters->edits[token] = (moe_edit){.token = token};
    }
    return &filters->edits[token];
}

static void gather_edits(moe_filters *filters, const moe_draw *draw)
{
    const moe_task *task = draw->task;
    memset(filters->touched, 0, words_for(filters->vocab->count) * sizeof(uint64_t));
    for (int i = 0; i < task->bias_count; i++) {
        moe_edit *edit = edit_of(filters, task->biases[i].token);
        edit->bias = fminf(edit->bias + task->biases[i].bias, FLT_MAX);
    }
    for (int i = 0; task->ignore_eos && i < filters->vocab->stop_count; i++)
        edit_of(filters, filters->vocab->stops[i])->bias = -INFINITY;

    const moe_sampling *sampling = &task->sampling;
    const bool repetition = sampling->repetition_penalty != 1;
    for (int i = 0; repetition && i < task->prompt_count; i++)
        if (task->prompt[i] >= 0)
            edit_of(filters, task->prompt[i])->seen = 1;
    if (repetition || sampling->presence_penalty != 0 || sampling->frequency_penalty != 0)
        for (int i = 0; i < draw->reply_count; i++)
            edit_of(filters, draw->reply[i])->seen += 2;
}

/* Returns how many, or -1 if they are too many. */
static int list_edits(const moe_filters *filters, moe_edit *out)
{
    int count = 0;
    for (size_t word = 0; word < words_for(filters->tokens); word++) {
        const uint64_t unused = filters->unused[word];
        for (uint64_t bits = filters->touched[word] | unused; bits; bits &= bits - 1) {
            const int32_t token = (int32_t)word * 64 + __builtin_ctzll(bits);
            if (token >= filters->tokens)
                break;
            if (count == MOE_EDITS)
                return -1;
            out[count++] =
                unused & bit_of(token) ? (moe_edit){token, -INFINITY, 0} : filters->edits[token];
        }
    }
    return count;
}

static int add_mask(moe_shortlisting *to, const moe_constraint *constraint)
{
    if (constraint->kind != MOE_DRAW_MASKED)
        return -1;
    const size_t words = (size_t)moe_mask_words(to->tokens);
    memcpy(to->masks + (size_t)to->mask_count * words, constraint->mask, words * sizeof(uint32_t));
    return to->mask_count++;
}

int moe_filters_add(moe_filters *filters, moe_shortlisting *to, const moe_draw *draw, int row)
{
    const moe_sampling *sampling = &draw->task->sampling;
    const int top_k = moe_is_greedy(sampling) ? 1 : sampling->top_k;
    if (draw->task->top_logprobs >= 0 || top_k < 1 || top_k > MOE_MAX_TOP_K)
        return -1;
    gather_edits(filters, draw);
    const int edits = list_edits(filters, to->edits + to->edit_count);
    if (edits < 0)
        return -1;

    to->tokens = filters->tokens;
    to->filters[to->filter_count] = (moe_filter){
        .row = row,
        .top_k = top_k,
        .mask = add_mask(to, &draw->constraint),
        .first_edit = to->edit_count,
        .edits = edits,
        .repetition = sampling->repetition_penalty,
        .presence = sampling->presence_penalty,
        .frequency = sampling->frequency_penalty,
    };
    to->edit_count += edits;
    return to->filter_count++;
}
