/*
 * Gives a GPU steps of many shapes, up to a stated capacity, and reads no result. On an emulated
 * card that skips kernels, this shows that real sizes stay within the workspace and launch limits.
 * No weight is sent. TYPE, if given, replaces that of every matrix.
 */
#include <stdio.h>
#include <stdlib.h>

#include "engine/base/numbers.h"
#include "engine/files/reader.h"
#include "engine/model/forward.h"
#include "tests/support/probe.h"

#define EVERY_WIDTH_UP_TO 300 /* past the last at which a kernel is chosen */

typedef struct sweep {
    moe_capacity room;
    moe_forward *forward;
    moe_chunk *chunks;
    int32_t *tokens, *pages;
    int steps;
} sweep;

static const moe_gpu_library *loaded;

static const void *place_nothing(moe_device *device, const void *data, size_t size)
{
    (void)data;
    return device->ops->allocate(device, size);
}

static moe_device *open_without_uploads(const moe_gpu_options *options, const moe_limits *limits,
                                        moe_gpu_error *err)
{
    static moe_backend ops;
    moe_device *device = loaded->open(options, limits, err);
    if (device) {
        ops = *device->ops;
        ops.place = place_nothing;
        device->ops = &ops;
    }
    return device;
}

static void retype(moe_matrix *matrix, moe_type type)
{
    matrix->type = type;
    matrix->stride = moe_row_bytes(type, matrix->cols);
}

static void retype_mlp(moe_mlp *mlp, moe_type type)
{
    retype(&mlp->gate, type);
    retype(&mlp->up, type);
    retype(&mlp->down, type);
}

static void retype_all(moe_weights *weights, moe_type type)
{
    retype(&weights->head, type);
    for (moe_layer *w = weights->layers; w < weights->layers + weights->shape.layers; w++) {
        moe_matrix *const matrices[] = {
            &w->attention.query, &w->attention.key, &w->attention.value, &w->attention.out,
            &w->deltanet.mixed,  &w->deltanet.gate, &w->deltanet.alpha,  &w->deltanet.beta,
            &w->deltanet.out,    &w->dense_gate,    &w->router,
        };
        for (int i = 0; i < MOE_COUNT(matrices); i++)
            retype(matrices[i], type);
        retype_mlp(&w->dense, type);
        for (int i = 0; w->experts && i < weights->shape.experts; i++)
            retype_mlp((moe_mlp *)&w->experts[i], type);
    }
}

static moe_forward *start(const char *backend, const moe_weights *weights, const moe_capacity *room)
{
    moe_gpu_info cards[MOE_MAX_GPUS];
    loaded = load_backend(backend, cards, 1);
    moe_error err;
    moe_gpus gpus = {&(moe_gpu_library){.open = open_without_uploads}, .uuids = {cards[0].uuid}};
    moe_forward *forward = moe_forward_new(weights, room, &gpus, &err);
    if (!forward)
        die("%s", err.message);
    return forward;
}

/* The first run ends at `end`. The others have `each` tokens and no past. */
static void step(sweep *s, int tokens, int runs, int each, int end)
{
    const int first = tokens - (runs - 1) * each;
    for (int run = 0; run < runs; run++) {
        s->chunks[run] = (moe_chunk){.tokens = s->tokens,
                                     .count = run ? each : first,
                                     .past = run || end < first ? 0 : end - first,
                                     .pages = s->pages,
                                     .slot = run,
                                     .outputs = 1};
    }
    moe_error err;
    moe_shortlisting *asked = moe_forward_shortlisting(s->forward);
    const int failed = moe_forward_start(s->forward, s->chunks, runs, &err);
    for (int row = 0; row < runs; row++)
        asked->filters[asked->filter_count++] = (moe_filter){.row = row, .top_k = 1, .mask = -1};
    if (failed || moe_forward_finish(s->forward, &err))
        die("with %d tokens in %d runs, ending at %d: %s", tokens, runs, end, err.message);
    s->steps++;
}

/* 1 to 5, then each power of two with both its neighbours, then `most`; after that 0. */
static int next_size(int size, int most)
{
    const bool past_power = size > 4 && ((size - 1) & (size - 2)) == 0;
    const int next = past_power ? 2 * (size - 1) - 1 : size + 1;
    return size == most ? 0 : moe_least(next, most);
}

static void sweep_all(sweep *s)
{
    const int context = s->room.pages * MOE_PAGE_TOKENS;
    for (int tokens = 1; tokens <= s->room.tokens && tokens <= EVERY_WIDTH_UP_TO; tokens++)
        step(s, tokens, moe_least(tokens, s->room.runs), 1, context);
    for (int tokens = 1; tokens; tokens = next_size(tokens, s->room.tokens)) {
        for (int runs = 1; runs && runs <= tokens; runs = next_size(runs, s->room.runs)) {
            for (int end = context; end; end /= 64) {
                step(s, tokens, runs, 1, end);
                step(s, tokens, runs, tokens / runs, end);
            }
        }
    }
}

int main(int argc, char **argv)
{
    if (argc != 6 && argc != 7)
        die("usage: steps BACKEND MODEL CONTEXT BATCH PARALLEL [TYPE]");
    moe_checkpoint *checkpoint;
    moe_weights *weights = open_weights(argv[2], &checkpoint);
    if (argc == 7)
        retype_all(weights, moe_type_named(argv[6]));
    weights->embedding = weights->head; /* which leaves the CPU nothing to compute */
    const int layers = weights->shape.layers, parallel = parse_number(argv[5], 0);
    sweep s = {.room = {.tokens = parse_number(argv[4], 0),
                        .runs = parallel,
                        .outputs = parallel,
                        .pages = parse_number(argv[3], 0) / MOE_PAGE_TOKENS,
                        .slots = parallel,
                        .key_type = MOE_Q8_0,
                        .value_type = MOE_Q8_0,
                        .cpu = {.tier = moe_cpu_best_tier(), .threads = 1},
                        .placement = {1, {layers}, .expert_layers = {layers}}}};
    s.chunks = allocate(parallel, sizeof *s.chunks);
    s.tokens = allocate(s.room.tokens, sizeof *s.tokens);
    s.pages = allocate(s.room.pages, sizeof *s.pages);
    s.forward = start(argv[1], weights, &s.room);
    sweep_all(&s);
    printf("%d\n", s.steps);

    moe_forward_free(s.forward);
    free(s.chunks);
    free(s.tokens);
    free(s.pages);
    moe_weights_free(weights);
    moe_checkpoint_close(checkpoint);
    return 0;
}
