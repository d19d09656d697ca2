/* moectl check --stand-in: the speed of a whole forward pass, and the memory that it takes. */
#include "tools/moectl/check_stand_in.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "engine/base/error.h"
#include "engine/check/seeded.h"
#include "engine/check/self_test.h"
#include "engine/check/stand_in.h"
#include "engine/model/forward.h"
#include "engine/plan/plan.h"
#include "kernels/kv.h"

#define MIB ((double)(1 << 20))
#define SPARE_RAM ((uint64_t)2 << 30)
#define SMALL_CARD_BYTES ((uint64_t)6 << 30)
#define SMALL_CARD_FREE (SMALL_CARD_BYTES - ((uint64_t)384 << 20) - MOE_GPU_CONTEXT_BYTES)
#define SHALLOW 512
#define DEEP 32768
#define TIMED_SECONDS 0.4
#define TOP_K 20

typedef enum {
    EXPERTS_IN_RAM,
    SMALL_CARD,
    WHOLE,
    PLACEMENTS
} placing;

static const char *const names[PLACEMENTS] = {"stand-in/cpu-experts", "stand-in/6g",
                                              "stand-in/gpu"};

typedef struct timing {
    const moe_checker *checker;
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

/* As the engine takes it, ending in a shortlist. */
static int step(timing *t, int count, int past)
{
    const int vocab = t->weights.shape.vocab;
    for (int i = 0; i < count; i++)
        t->tokens[i] = moe_seeded_int(&t->seed, vocab);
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
    for (const double start = moe_check_clock(); taken < TIMED_SECONDS; steps++) {
        if (step(t, count, past))
            return -1;
        taken = moe_check_clock() - start;
    }
    printf("     %-7s %4d at %5d: %9.2f ms a step, %8.1f tokens/s\n", phase, count, past,
           1e3 * taken / steps, count * steps / taken);
    fflush(stdout);
    return 0;
}

static int time_phases(timing *t)
{
    const int batch = t->capacity.tokens, room = t->capacity.pages * MOE_PAGE_TOKENS - batch;
    const int deep = room < DEEP ? room : DEEP, shallow = room < SHALLOW ? room : SHALLOW;
    return step(t, batch, 0) || step(t, 1, shallow) || time_steps(t, "decode", 1, shallow) ||
           time_steps(t, "decode", 1, deep) || time_steps(t, "prefill", batch, 0) ||
           time_steps(t, "prefill", batch, deep);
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
    moe_gpus gpus = {
        checker->library, {checker->gpu.uuid}, .no_tensor_cores = checker->gpu.no_tensor_cores};
    const double start = moe_check_clock(), arena = arena_bytes(t);
    t->forward = moe_forward_new(&t->weights, &t->capacity, &gpus, &t->err);
    if (!t->forward)
        return -1;
    const double loading = moe_check_clock() - start, at_start = idle - free_bytes(checker);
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

/* The engine's own plan, on this card or on as much of it as a small one would offer. */
static int plan(timing *t, placing where, moe_settings *settings)
{
    static const char *const in_ram[PLACEMENTS] = {"all", "auto", "0"};
    if (moe_settings_set(settings, "cpu_experts", &in_ram[where], 1, &t->err) < 0 ||
        moe_settings_set(settings, "gpu_layers", (const char *[]){"all"}, 1, &t->err) < 0)
        return -1;
    const moe_machine machine = moe_machine_find();
    moe_cards cards = {1, .list = {present_card(t->checker)}};
    if (where != WHOLE && cards.list->free > SMALL_CARD_FREE)
        cards.list[0] = (moe_gpu_info){"6 GB", .total = SMALL_CARD_BYTES, .free = SMALL_CARD_FREE};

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

static int plan_and_time(timing *t, placing where, double idle)
{
    moe_settings *settings = moe_settings_new();
    int status = settings ? plan(t, where, settings) : moe_fail_memory(&t->err);
    moe_settings_free(settings);
    if (status)
        return -1;

    const moe_capacity *capacity = &t->capacity;
    printf("%s: %d layers, the experts of %d on the card, context %d in %s, %d threads\n",
           names[where], t->weights.shape.layers, capacity->placement.expert_layers[0],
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

static bool try_placement(const moe_checker *checker, const moe_weights *weights, placing where,
                          double idle)
{
    timing t = {checker, .weights = *weights};
    const int status = plan_and_time(&t, where, idle);
    printf("%-4s %s%s%s\n", status ? "FAIL" : "ok", names[where], status ? ": " : "",
           status ? t.err.message : "");
    return !status;
}

static bool self_test_with(const moe_checker *checker, const moe_weights *weights, moe_type kv)
{
    const moe_self_test_options options = {checker->library,      checker->gpu, weights, kv,
                                           moe_kv_values_for(kv), 512};
    const double start = moe_check_clock();
    moe_error err;
    if (moe_self_test(&options, &err)) {
        printf("FAIL %s\n", err.message);
        return false;
    }
    printf("     with KV in %s it takes %.2f s\n", moe_types[kv].name, moe_check_clock() - start);
    return true;
}

bool moectl_self_test(const moe_checker *checker, const moe_weights *weights, moe_type kv)
{
    const bool passed = kv == MOE_TYPE_COUNT ? self_test_with(checker, weights, MOE_Q8_0) &&
                                                   self_test_with(checker, weights, MOE_F16)
                                             : self_test_with(checker, weights, kv);
    if (passed)
        puts("ok   self-test");
    return passed;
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
        if (strncmp(line, key, strlen(key)) != 0)
            continue;
        const uint64_t available = (uint64_t)strtoull(line + strlen(key), NULL, 10) << 10;
        ram = available < ram ? available : ram;
    }
    fclose(file);
    return ram;
}

int moectl_time_stand_in(const moe_checker *checker, int layers, int *passed)
{
    bool wanted[PLACEMENTS], any = false;
    for (placing where = 0; where < PLACEMENTS; where++)
        any |= wanted[where] = checker->wanted(checker->context, names[where]);
    if (!any)
        return 0;

    moe_recipe recipe = moe_recipe_35b;
    const uint64_t ram = available_ram();
    recipe.shape.layers = layers ? layers : recipe.shape.layers;
    while (!layers && recipe.shape.layers > recipe.attention_interval &&
           moe_stand_in_bytes(&recipe) + SPARE_RAM > ram)
        recipe.shape.layers -= recipe.attention_interval;

    const double start = moe_check_clock(), idle = free_bytes(checker);
    printf("The context (%.0f MiB planned), the driver and other programs take %.0f MiB\n",
           MOE_GPU_CONTEXT_BYTES / MIB, ((double)present_card(checker).total - idle) / MIB);
    moe_stand_in model;
    if (moe_stand_in_bytes(&recipe) > ram || moe_stand_in_make(&model, &recipe, checker->threads)) {
        puts("FAIL stand-in: out of RAM; try fewer --layers");
        return 1;
    }
    printf("Made %d layers of the 35B-A3B's shape, %.0f MiB of noise, in %.1f s\n",
           recipe.shape.layers, (double)model.bytes / MIB, moe_check_clock() - start);
    int failed = 0;
    ++*(moectl_self_test(checker, &model.weights, MOE_TYPE_COUNT) ? passed : &failed);
    for (placing where = 0; where < PLACEMENTS; where++)
        if (wanted[where])
            ++*(try_placement(checker, &model.weights, where, idle) ? passed : &failed);
    moe_stand_in_free(&model);
    return failed;
}
