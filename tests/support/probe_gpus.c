#include "tests/support/probe_gpus.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "tests/support/probe.h"

typedef struct uploads {
    int count, limit;
    size_t bytes;
} uploads;

void probe_parse_gpus(moe_placement *placement, const char *text)
{
    for (int gpu = 0; *text && gpu < MOE_MAX_GPUS; placement->gpu_count = ++gpu) {
        placement->layers[gpu] = next_number(&text, ',', 0);
        placement->expert_layers[gpu] = next_number(&text, ',', 0);
    }
}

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

    moe_gpu_info cards[MOE_MAX_GPUS];
    uploads seen = {.limit = gpus->upload_limit};
    moe_gpus opened = {.library = load_backend(gpus->backend, cards, placement->gpu_count),
                       .no_arena = gpus->no_arena,
                       .uploading = uploading,
                       .uploaded = uploaded,
                       .context = &seen};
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
