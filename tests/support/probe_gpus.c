#include "tests/support/probe_gpus.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#define UNSAMPLED_TOKENS 13 /* enough to shorten the test vocabulary's masks by a word */

typedef struct uploads {
    int count, limit;
    size_t bytes;
} uploads;

/* Closing keeps to the pages within the range, and opening takes all that it touches. */
static void set_readable(moe_mapping range, bool readable)
{
    const size_t page = (size_t)sysconf(_SC_PAGESIZE);
    char *start = (char *)range.data, *end = start + range.size;
    const size_t before = (uintptr_t)start % page, after = (uintptr_t)end % page;
    start += readable ? -(ptrdiff_t)before : (ptrdiff_t)((page - before) % page);
    end -= readable ? 0 : after;
    if (start < end && mprotect(start, (size_t)(end - start), readable ? PROT_READ : PROT_NONE))
        abort();
}

static int uploading(void *context, moe_mapping matrix, moe_error *err)
{
    uploads *seen = context;
    if (++seen->count == seen->limit)
        return moe_fail(err, MOE_E_UNAVAILABLE, "the upload was interrupted");
    set_readable(matrix, true);
    return 0;
}

static void uploaded(void *context, moe_mapping matrix)
{
    ((uploads *)context)->bytes += matrix.size;
    set_readable(matrix, false);
}

static size_t close_gpu_ranges(const moe_weights *weights, const moe_placement *placement)
{
    int count;
    size_t bytes = 0;
    moe_mapping *ranges = moe_placement_ranges(weights, placement, MOE_ON_GPU_ONLY, &count);
    for (int i = 0; i < count; i++) {
        set_readable(ranges[i], false);
        bytes += ranges[i].size;
    }
    free(ranges);
    return bytes;
}

/* For both, the GPU is twice as fast as the CPU and copies take no time. */
static void set_rates(moe_forward *forward, const char *streamed_to)
{
    moe_rates rates = {1e15, 1e15, 1e15, 1e9, 2e9};
    if (strcmp(streamed_to, "both") != 0)
        rates.gpu_multiplies = strcmp(streamed_to, "gpu") == 0 ? 1e15 : 1;
    moe_forward_set_rates(forward, &rates);
}

static int prepare_offload(moe_forward *forward, const probe_gpus *gpus, moe_error *err)
{
    if (gpus->streamed_to && strcmp(gpus->streamed_to, "measured") != 0)
        set_rates(forward, gpus->streamed_to);
    else if (gpus->streamed_to && moe_forward_measure_rates(forward, err))
        return -1;
    return gpus->fills ? moe_forward_fill_cache(forward, err) : 0;
}

moe_forward *probe_start(const probe_gpus *gpus, const moe_weights *weights,
                         const moe_capacity *capacity, moe_error *err)
{
    const moe_placement *placement = &capacity->placement;
    if (!gpus->backend || moe_placement_check(weights, placement, err))
        return moe_forward_new(weights, capacity, NULL, err);

    moe_gpu_error why = {.message = "too few cards"};
    moe_gpu_info cards[MOE_MAX_GPUS];
    uploads seen = {.limit = gpus->upload_limit};
    moe_gpus opened = {.library = moe_gpu_load(gpus->backend, &why),
                       .no_arena = gpus->no_arena,
                       .uploading = uploading,
                       .uploaded = uploaded,
                       .context = &seen};
    if (!opened.library || opened.library->list(cards, &why) < placement->gpu_count) {
        moe_fail(err, MOE_E_SYSTEM, "no GPUs for the placement: %s", why.message);
        return NULL;
    }
    for (int i = 0; i < placement->gpu_count; i++) {
        opened.uuids[i] = cards[i].uuid;
        opened.variants[i].without = gpus->without;
    }

    const size_t bytes = close_gpu_ranges(weights, placement);
    moe_forward *forward = moe_forward_new(weights, capacity, &opened, err);
    if (opened.out_of_memory)
        moe_fail_within(err, "a card is full");
    if (forward && seen.bytes != bytes) {
        moe_fail(err, MOE_E_SYSTEM, "%zu bytes were uploaded, not %zu", seen.bytes, bytes);
        moe_forward_free(forward);
        return NULL;
    }
    if (forward && prepare_offload(forward, gpus, err)) {
        moe_forward_free(forward);
        return NULL;
    }
    return forward;
}

void probe_mark(const char *report, const char *event, moe_forward *forward)
{
    FILE *file = report ? fopen(report, "a") : NULL;
    if (!file)
        return;
    moe_offload_figures has = {0};
    moe_forward_describe_offload(forward, 0, &has);
    const moe_expert_counts counts = moe_forward_take_counts(forward);
    fprintf(file,
            "{\"event\": \"%s\", \"pid\": %d, \"hits\": %" PRIu64 ", \"streamed\": %" PRIu64
            ", \"on_cpu\": %" PRIu64 ", \"swaps\": %" PRIu64 ", \"sent\": %" PRIu64
            ", \"slots\": %d, \"slots_in_pages\": %d}\n",
            event, (int)getpid(), counts.choices[MOE_FROM_CACHE], counts.choices[MOE_STREAMED],
            counts.choices[MOE_ON_CPU], counts.swaps, counts.streamed, has.slots,
            has.slots_in_pages);
    fclose(file);
}

static void print_holding(const moe_holding *held)
{
    printf("{\"dense\": %zu, \"experts\": %zu, \"kv\": %zu, \"states\": %zu, \"work\": %zu, "
           "\"cache\": %zu}",
           held->dense, held->experts, held->kv, held->states, held->work, held->cache);
}

static void print_ranges(const char *file, const moe_weights *weights,
                         const moe_placement *placement, moe_residence residence)
{
    int count;
    moe_mapping *ranges = moe_placement_ranges(weights, placement, residence, &count);
    printf(", \"%s\": [", residence == MOE_READ_BY_CPU ? "read_by_cpu" : "on_gpu_only");
    for (int i = 0; i < count; i++)
        printf("%s[%td, %zu]", i ? ", " : "", (const char *)ranges[i].data - file, ranges[i].size);
    putchar(']');
    free(ranges);
}

void probe_describe(const moe_checkpoint *checkpoint, const moe_weights *weights,
                    const moe_capacity *capacity)
{
    const moe_footprint footprint = moe_forward_footprint(weights, capacity);
    printf("{\"ram\": %zu, \"pinned\": %zu, \"cpu\": ", footprint.ram, footprint.pinned);
    print_holding(&footprint.cpu);
    printf(", \"gpus\": [");
    for (int i = 0; i < capacity->placement.gpu_count; i++) {
        printf("%s", i ? ", " : "");
        print_holding(&footprint.gpus[i]);
    }
    putchar(']');

    int files;
    const char *file = moe_checkpoint_mappings(checkpoint, &files)->data;
    print_ranges(file, weights, &capacity->placement, MOE_READ_BY_CPU);
    print_ranges(file, weights, &capacity->placement, MOE_ON_GPU_ONLY);
    puts("}");
}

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
