/* moectl check --stand-in: the speed of a whole forward pass, and the memory that it takes. */
#include "tools/moectl/check_stand_in.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "engine/base/error.h"
#include "engine/base/numbers.h"
#include "engine/base/str.h"
#include "engine/check/seeded.h"
#include "engine/check/stand_in.h"
#include "engine/model/forward.h"
#include "engine/plan/plan.h"
#include "kernels/cpu/meter.h"
#include "tools/moectl/check_start.h"

#define MIB ((double)(1 << 20))
#define SPARE_RAM ((uint64_t)2 << 30)
#define SHALLOW 512
#define DEEP 32768
#define TIMED_SECONDS 0.4
#define TOP_K 20

#define WARMING_STEPS 64

typedef enum {
    AS_PLANNED,
    NO_STREAMING,
    NO_CPU_SHARE,
} sharing;

/* Each technique is on in the first of its group, and off in one of the others. */
typedef struct placing {
    const char *name;
    const char *gpu_memory, *cpu_experts;
    unsigned without;
    sharing shared;
} placing;

static const placing placings[] = {
    {"stand-in/6g", "6g", "auto", 0, AS_PLANNED},
    {"stand-in/6g/no-cache", "6g", "all", 0, AS_PLANNED},
    {"stand-in/6g/no-streaming", "6g", "auto", 0, NO_STREAMING},
    {"stand-in/6g/no-cpu-share", "6g", "auto", 0, NO_CPU_SHARE},
    {"stand-in/6g/no-graphs", "6g", "auto", MOE_GRAPHS, AS_PLANNED},
    {"stand-in/6g/no-fusion", "6g", "auto", MOE_FUSION, AS_PLANNED},
    {"stand-in/6g/no-tensor-cores", "6g", "auto", MOE_TENSOR_VARIANTS, AS_PLANNED},
    {"stand-in/gpu", "auto", "0", 0, AS_PLANNED},
    {"stand-in/gpu/no-graphs", "auto", "0", MOE_GRAPHS, AS_PLANNED},
    {"stand-in/gpu/no-fusion", "auto", "0", MOE_FUSION, AS_PLANNED},
    {"stand-in/gpu/no-int8-tensor-cores", "auto", "0", MOE_BYTE_TENSORS, AS_PLANNED},
    {"stand-in/gpu/no-tensor-cores", "auto", "0", MOE_TENSOR_VARIANTS, AS_PLANNED},
};

#define PLACINGS MOE_COUNT(placings)

typedef struct timing {
    const moe_checker *checker;
    const placing *where;
    moe_weights weights;
    moe_capacity capacity;
    moe_forward *forward;
    int32_t *tokens, *pages;
    moe_seed seed;
    bool broken; /* some step's logits were not finite */
    moe_error err;
} timing;

static moe_gpu_info present_card(const moe_checker *checker)
{
    moe_gpu_info cards[MOE_MAX_GPUS];
    moe_gpu_error err;
    const int count = checker->library->list(cards, &err);
    for (int i = 0; i < count; i++)
        if (!strcmp(cards[i].uuid, checker->gpu.uuid))
            return cards[i];
    return (moe_gpu_info){0};
}

static double free_bytes(const moe_checker *checker)
{
    return (double)present_card(checker).free;
}

/* A stand-in's experts follow from a token's id, so ids as skewed as words make some hot. */
static int32_t draw_token(timing *t)
{
    return (int32_t)powf((float)t->weights.shape.vocab, moe_seeded_float(&t->seed, 0, 0.999f));
}

/* As the engine takes it, ending in a shortlist. */
static int step(timing *t, int count, int past)
{
    const int vocab = t->weights.shape.vocab;
    for (int i = 0; i < count; i++)
        t->tokens[i] = draw_token(t);
    const moe_chunk chunk = {t->tokens, count, past, t->pages, .outputs = 1};
    if (moe_forward_start(t->forward, &chunk, 1, &t->err))
        return -1;
    moe_shortlisting *selection = moe_forward_shortlisting(t->forward);
    selection->tokens = vocab;
    selection->filters[selection->filter_count++] =
        (moe_filter){.top_k = TOP_K, .mask = -1, .repetition = 1};
    if (moe_forward_finish(t->forward, &t->err))
        return -1;
    t->broken |= selection->lists->count < TOP_K;
    return 0;
}

/* The context before `past` is zeros, which take as long to read as any other values. */
static int time_steps(timing *t, const char *phase, int count, int past)
{
    int steps = 0;
    double taken = 0;
    moe_forward_take_counts(t->forward);
    for (const double start = moe_meter_clock(); taken < TIMED_SECONDS; steps++) {
        if (step(t, count, past))
            return -1;
        taken = moe_meter_clock() - start;
    }
    printf("     %-7s %4d at %5d: %9.2f ms a step, %8.1f tokens/s", phase, count, past,
           1e3 * taken / steps, count * steps / taken);
    const moe_expert_counts counts = moe_forward_take_counts(t->forward);
    const uint64_t *by = counts.choices;
    const double all = (double)(by[MOE_FROM_CACHE] + by[MOE_STREAMED] + by[MOE_ON_CPU]) / 100;
    if (all)
        printf("; %.0f%% cached, %.0f%% streamed, %.0f%% on the CPU",
               (double)by[MOE_FROM_CACHE] / all, (double)by[MOE_STREAMED] / all,
               (double)by[MOE_ON_CPU] / all);
    putchar('\n');
    fflush(stdout);
    return 0;
}

/* Graphs are made and the cache settles first. */
static int time_depth(timing *t, int prefill_past, int decode_past)
{
    int status = time_steps(t, "prefill", t->capacity.tokens, prefill_past);
    for (int i = 0; i < WARMING_STEPS && !status; i++)
        status = step(t, 1, decode_past);
    return status || time_steps(t, "decode", 1, decode_past);
}

static int share_experts(timing *t)
{
    moe_offload_figures has;
    if (moe_forward_measure_rates(t->forward, &t->err) ||
        moe_forward_fill_cache(t->forward, &t->err))
        return -1;
    if (!moe_forward_describe_offload(t->forward, 0, &has))
        return 0;
    printf("     %d slots for %d experts; streamed from %d tokens, at %.1f GB/s into staging and "
           "%.1f over the bus\n",
           has.slots, has.experts, has.switch_point, has.rates.staged * 1e-9,
           has.rates.sent * 1e-9);
    if (t->where->shared == NO_STREAMING)
        has.rates.sent = 1;
    if (t->where->shared == NO_CPU_SHARE)
        has.rates.read = has.rates.cpu_multiplies = 1;
    moe_forward_set_rates(t->forward, &has.rates);
    return 0;
}

static int time_phases(timing *t)
{
    const int batch = t->capacity.tokens, room = t->capacity.pages * MOE_PAGE_TOKENS - batch;
    const int deep = moe_least(room, DEEP), shallow = moe_least(room, SHALLOW);
    return share_experts(t) || step(t, batch, 0) || time_depth(t, 0, shallow) ||
           time_depth(t, deep, deep);
}

static double arena_bytes(const timing *t)
{
    const moe_footprint footprint = moe_forward_footprint(&t->weights, &t->capacity);
    const size_t pages = (moe_holding_total(&footprint.gpus[0]) + MOE_GPU_PAGE - 1) / MOE_GPU_PAGE;
    return (double)(pages * MOE_GPU_PAGE);
}

static int time_placement(timing *t, double idle)
{
    const moe_checker *checker = t->checker;
    moe_gpus gpus = {checker->library, {checker->gpu.uuid}, .variants = {checker->gpu.variants}};
    gpus.variants->without |= t->where->without;
    const double start = moe_meter_clock(), arena = arena_bytes(t);
    t->forward = moe_forward_new(&t->weights, &t->capacity, &gpus, &t->err);
    if (!t->forward)
        return -1;
    const double loading = moe_meter_clock() - start, at_start = idle - free_bytes(checker);
    const int status = time_phases(t);
    printf(
        "     loaded in %.1f s; arena %.0f MiB, and beside it %.0f MiB at the start and %.0f MiB "
        "at the end, of %.0f planned\n",
        loading, arena / MIB, (at_start - arena) / MIB, (idle - free_bytes(checker) - arena) / MIB,
        MOE_GPU_CODE_BYTES / MIB);
    moe_forward_free(t->forward);
    if (!status && t->broken)
        return moe_fail(&t->err, MOE_E_SYSTEM, "its logits are not finite");
    return status;
}

/* The engine's own plan. */
static int plan(timing *t, moe_settings *settings)
{
    if (moe_settings_set(settings, "cpu_experts", &t->where->cpu_experts, 1, &t->err) < 0 ||
        moe_settings_set(settings, "gpu_memory", &t->where->gpu_memory, 1, &t->err) < 0 ||
        moe_settings_set(settings, "gpu_layers", (const char *[]){"all"}, 1, &t->err) < 0)
        return -1;
    const moe_machine machine = moe_machine_find();
    const moe_cards cards = {1, .list = {present_card(t->checker)}};

    moe_allotment allotment = {settings, &t->weights, .cards = &cards};
    int culprit, *layers = &t->weights.shape.layers;
    for (; moe_allot(&machine, (moe_allotment *[]){&allotment}, 1, &culprit, &t->err); --*layers)
        if (*layers <= moe_recipe_35b.attention_interval)
            return -1;
    t->capacity = allotment.engines->capacity;
    if (!t->capacity.placement.gpu_count)
        return moe_fail(&t->err, MOE_E_INVALID, "%s", allotment.passed_over);
    return 0;
}

static int plan_and_time(timing *t, double idle)
{
    moe_settings *settings = moe_settings_new();
    int status = settings ? plan(t, settings) : moe_fail_memory(&t->err);
    moe_settings_free(settings);
    if (status)
        return -1;

    const moe_capacity *capacity = &t->capacity;
    printf("%s: %d layers, the experts of %d on the card, context %d in %s, %d threads\n",
           t->where->name, t->weights.shape.layers, capacity->placement.expert_layers[0],
           capacity->pages * MOE_PAGE_TOKENS, moe_types[capacity->key_type].name,
           capacity->cpu.threads);
    t->tokens = calloc((size_t)capacity->tokens + capacity->pages, sizeof(int32_t));
    if (!t->tokens)
        return moe_fail_memory(&t->err);
    t->pages = t->tokens + capacity->tokens;
    for (int i = 0; i < capacity->pages; i++)
        t->pages[i] = i;
    status = time_placement(t, idle);
    free(t->tokens);
    return status;
}

static bool try_placement(const moe_checker *checker, const moe_weights *weights,
                          const placing *where, double idle)
{
    timing t = {checker, where, .weights = *weights};
    const int status = plan_and_time(&t, idle);
    printf("%-4s %s%s%s\n", status ? "FAIL" : "ok", where->name, status ? ": " : "",
           status ? t.err.message : "");
    return !status;
}

/* Unlike a model's file, the stand-in cannot be dropped from RAM when other programs need it. */
static uint64_t available_ram(void)
{
    uint64_t ram = moe_machine_find().memory;
    FILE *file = fopen("/proc/meminfo", "re");
    if (!file)
        return ram;
    static const char key[] = "MemAvailable:";
    for (char line[128]; fgets(line, sizeof(line), file);) {
        if (!moe_starts_with(line, key))
            continue;
        const uint64_t available = (uint64_t)strtoull(line + strlen(key), NULL, 10) << 10;
        ram = available < ram ? available : ram;
    }
    fclose(file);
    return ram;
}

int moectl_time_stand_in(moe_checker *checker, int layers, int *passed)
{
    bool wanted[PLACINGS], any = false;
    for (int where = 0; where < PLACINGS; where++)
        any |= wanted[where] = checker->wanted(checker->context, placings[where].name);
    if (!any)
        return 0;

    moe_recipe recipe = moe_recipe_35b;
    const uint64_t ram = available_ram();
    recipe.shape.layers = layers ? layers : recipe.shape.layers;
    while (!layers && recipe.shape.layers > recipe.attention_interval &&
           moe_stand_in_bytes(&recipe) + SPARE_RAM > ram)
        recipe.shape.layers -= recipe.attention_interval;

    const double start = moe_meter_clock(), idle = free_bytes(checker);
    printf("The context (%.0f MiB planned), the driver and other programs take %.0f MiB\n",
           MOE_GPU_CONTEXT_BYTES / MIB, ((double)present_card(checker).total - idle) / MIB);
    moe_stand_in model;
    if (moe_stand_in_bytes(&recipe) > ram || moe_stand_in_make(&model, &recipe, checker->threads)) {
        puts("FAIL stand-in: out of RAM; try fewer --layers");
        return 1;
    }
    printf("Made %d layers of the 35B-A3B's shape, %.0f MiB of noise, in %.1f s\n",
           recipe.shape.layers, (double)model.bytes / MIB, moe_meter_clock() - start);
    int failed = 0;
    ++*(moectl_tune(checker) ? passed : &failed);
    ++*(moectl_self_test(checker, &model.weights, MOE_TYPE_COUNT) ? passed : &failed);
    for (int where = 0; where < PLACINGS; where++)
        if (wanted[where])
            ++*(try_placement(checker, &model.weights, &placings[where], idle) ? passed : &failed);
    moe_stand_in_free(&model);
    return failed;
}
