/* moectl bench: a model's speed on the CPU, beside what this machine could reach. */
#include <getopt.h>
#include <stdio.h>
#include <string.h>

#include "engine/base/numbers.h"
#include "engine/check/stand_in.h"
#include "engine/model/geometry.h"
#include "engine/plan/plan.h"
#include "engine/populate.h"
#include "engine/run/settings.h"
#include "kernels/kv.h"
#include "tools/moectl/bench_rows.h"
#include "tools/moectl/commands.h"
#include "tools/moectl/options.h"

#define MOST_BATCH 8192
#define MOST_MILLISECONDS 600000
#define SMALLEST_PAGE 4096
#define SPARE_RAM ((uint64_t)1 << 30)

static const char usage[] =
    "Usage: moectl bench [OPTION...] [MODEL]\n\n"
    "Times MODEL on the CPU, and shows how much that uses of the memory's bandwidth and of the\n"
    "multipliers. The rows of experts are the CPU's whole work beside a GPU. Without MODEL it\n"
    "times stand-ins with the shapes of Qwen3.6-35B-A3B, made in RAM.\n\n"
    "  --threads N     by default as an engine would choose\n"
    "  --kernels NAME  a lower tier than the processor's best, such as avx2\n"
    "  --kv TYPE       of the KV cache; by default q8_0\n"
    "  --context N     tokens before the long rows; by default 16384\n"
    "  --batch N       tokens in a step of prefill; by default 1024\n"
    "  --layers N      of the stand-in; by default 8 (5.2 GB)\n"
    "  --time MS       to spend on a row; by default 2000\n"
    "  --only TEXT     only rows whose name holds this\n"
    "  --profile N     instead, show where one thread's time goes, and how it divides among N\n";

/* Models */

static int start(session *s, const char *name, int layers)
{
    if (s->started)
        return 0;
    s->started = true;
    printf("Model: %s, with %d layers.\n", name, layers);
    if (s->profiled) {
        printf("Kernels: %s. One thread runs the tasks of %d, and times each.\n"
               "The speed-up is that of dealing them out, with no limit of memory and no cost of a "
               "phase.\n\n",
               moe_cpu_tier_name(s->cpu.tier), s->profiled);
        printf("%-16s %10s %7s %8s %7s %9s\n", "", "ms", "share", "serial", "phases", "speed-up");
        return 0;
    }
    if (gauge_open(&s->gauge, &(moe_cpu_options){s->cpu.tier, s->cores, s->cores},
                   s->milliseconds * 1e-3, &s->err))
        return -1;
    const ceilings *most = &s->gauge.at_start;
    printf("Kernels: %s. Threads: %d, and %d for prefill. KV cache: %s.\n"
           "Ceilings of %d cores: %.1f GB/s read; %.0f G multiply-adds/s of integers, or %.0f of "
           "floats.\n",
           moe_cpu_tier_name(s->cpu.tier), s->cpu.threads, s->cpu.batch_threads, moe_kv_name(s->kv),
           s->cores, most->bytes * 1e-9, most->integer * 1e-9, most->real * 1e-9);
    return 0;
}

static uint64_t context_bytes(const session *s, const row_list *list, const moe_weights *weights)
{
    const uint64_t pages = (uint64_t)list->context / MOE_PAGE_TOKENS + 1;
    return pages * moe_page_bytes(weights, s->kv, moe_kv_values_for(s->kv));
}

static int check_room(session *s, uint64_t bytes)
{
    const uint64_t ram = moe_machine_find().memory;
    if (bytes + SPARE_RAM <= ram)
        return 0;
    return moe_fail(&s->err, MOE_E_INVALID,
                    "the weights and the context take %s, and the benchmark %s, of %s of RAM",
                    moe_format_size(bytes).text, moe_format_size(SPARE_RAM).text,
                    moe_format_size(ram).text);
}

static int read_in(session *s, const moe_checkpoint *checkpoint, uint64_t context)
{
    int count;
    uint64_t bytes = context;
    const moe_mapping *files = moe_checkpoint_mappings(checkpoint, &count);
    for (int i = 0; i < count; i++)
        bytes += files[i].size;
    if (check_room(s, bytes))
        return -1;
    for (int i = 0; i < count; i++) {
        const int number = moe_populate(files[i].data, files[i].size);
        if (number)
            return moe_fail(&s->err, MOE_E_SYSTEM, "cannot read %s: %s", s->model,
                            strerror(number));
        /* A page's first use is slow even when it is mapped, since it is then marked as used. */
        for (size_t at = 0; at < files[i].size; at += SMALLEST_PAGE)
            (void)((const volatile uint8_t *)files[i].data)[at];
    }
    return 0;
}

/* Like those below, true after a failure. */
static bool bench_weights(session *s, const moe_checkpoint *checkpoint, const moe_weights *weights,
                          const moe_weights *with_mtp)
{
    for (int i = 0; i < weights->shape.layers; i++)
        s->expert_layers += weights->layers[i].experts != NULL;
    row_list list = {0};
    add_step_rows(s, &list);
    if (s->expert_layers)
        add_expert_rows(s, &list, "Experts");
    add_draft_row(s, &list);
    if (!list.count)
        return false;
    return read_in(s, checkpoint, context_bytes(s, &list, weights)) ||
           start(s, s->model, weights->shape.layers) ||
           run_rows(s, &list, weights, with_mtp ? with_mtp : weights);
}

static bool bench_file(session *s)
{
    moe_checkpoint *checkpoint = moe_checkpoint_open(s->model, &s->err);
    moe_weights *weights = checkpoint ? moe_weights_bind(checkpoint, &s->err) : NULL;
    moe_weights *with_mtp = weights ? moe_weights_bind_mtp(weights, checkpoint, &s->err) : NULL;
    const bool failed = !weights || bench_weights(s, checkpoint, weights, with_mtp);
    moe_weights_free(with_mtp);
    moe_weights_free(weights);
    moe_checkpoint_close(checkpoint);
    return failed;
}

static bool bench_stand_in(session *s, const moe_recipe *recipe, const row_list *list)
{
    moe_stand_in model;
    if (!list->count)
        return false;
    if (check_room(s, moe_stand_in_bytes(recipe)) || start(s, "a stand-in", s->expert_layers))
        return true;
    if (moe_stand_in_make(&model, recipe, moe_machine_find().cores))
        return moe_fail_memory(&s->err);
    const bool failed = check_room(s, model.bytes + context_bytes(s, list, &model.weights)) ||
                        run_rows(s, list, &model.weights, &model.with_mtp);
    moe_stand_in_free(&model);
    return failed;
}

static bool bench_expert_types(session *s)
{
    static const moe_type types[] = {MOE_Q4_K,  MOE_Q5_K,  MOE_Q6_K, MOE_IQ4_XS,
                                     MOE_IQ3_S, MOE_NVFP4, MOE_E2M1};
    /* Experts enough that no cache holds them, and little else. */
    moe_recipe recipe = moe_recipe_35b;
    recipe.shape.layers = 3;
    recipe.shape.vocab = MOE_PAGE_TOKENS;
    for (int i = 0; i < MOE_COUNT(types); i++) {
        char label[32];
        snprintf(label, sizeof(label), "%s experts", moe_types[types[i]].name);
        row_list list = {0};
        add_expert_rows(s, &list, label);
        recipe.expert_up = recipe.expert_down = types[i];
        if (bench_stand_in(s, &recipe, &list))
            return true;
    }
    return false;
}

static bool bench_stand_ins(session *s)
{
    moe_recipe recipe = moe_recipe_35b;
    recipe.shape.layers = s->expert_layers = s->layers ? s->layers : 8;
    moe_recipe drafting = recipe;
    drafting.mtp = true;

    row_list steps = {0}, drafts = {0};
    add_step_rows(s, &steps);
    add_draft_row(s, &drafts);
    return bench_stand_in(s, &recipe, &steps) || bench_expert_types(s) ||
           bench_stand_in(s, &drafting, &drafts);
}

/* Options */

static bool take_tier(session *s)
{
    s->cpu.tier = moe_cpu_tier_named(optarg);
    if (s->cpu.tier != MOE_CPU_TIERS)
        return true;
    fprintf(stderr, "moectl: this processor cannot run \"%s\" kernels; it has", optarg);
    MOE_EACH_TIER (tier)
        fprintf(stderr, "%s %s", tier == MOE_CPU_PLAIN ? "" : ",", moe_cpu_tier_name(tier));
    fputc('\n', stderr);
    return false;
}

static bool take_option(session *s, int option)
{
    switch (option) {
    case 't':
        return take_number(&s->threads, "threads", optarg, 1, MOE_MAX_THREADS);
    case 'n':
        return take_tier(s);
    case 'k':
        return take_kv(&s->kv, optarg);
    case 'c':
        return take_number(&s->context, "context", optarg, 2 * BENCH_SHORT_CONTEXT,
                           MOE_MAX_CONTEXT);
    case 'b':
        return take_number(&s->batch, "batch", optarg, 1, MOST_BATCH);
    case 'y':
        return take_number(&s->layers, "layers", optarg, moe_recipe_35b.attention_interval,
                           MOE_MAX_LAYERS);
    case 'm':
        return take_number(&s->milliseconds, "time", optarg, 1, MOST_MILLISECONDS);
    case 'o':
        s->only = optarg;
        return true;
    case 'p':
        return take_number(&s->profiled, "profile", optarg, 1, MOE_MOST_REHEARSED);
    default:
        return false;
    }
}

static const char *find_conflict(const session *s)
{
    if (s->model && s->layers)
        return "--layers is for the stand-in, not for a model's file";
    return s->threads && s->profiled ? "--profile names its own number of threads" : NULL;
}

int moectl_bench(int argc, char **argv)
{
    static const struct option options[] = {
        {"threads", required_argument, NULL, 't'},
        {"kernels", required_argument, NULL, 'n'},
        {"kv", required_argument, NULL, 'k'},
        {"context", required_argument, NULL, 'c'},
        {"batch", required_argument, NULL, 'b'},
        {"layers", required_argument, NULL, 'y'},
        {"time", required_argument, NULL, 'm'},
        {"only", required_argument, NULL, 'o'},
        {"profile", required_argument, NULL, 'p'},
        {"help", no_argument, NULL, 'h'},
        {0},
    };
    session s = {.only = "",
                 .cpu.tier = moe_cpu_best_tier(),
                 .kv = MOE_Q8_0,
                 .context = 16384,
                 .batch = 1024,
                 .milliseconds = 2000};
    int option;
    do
        option = getopt_long(argc, argv, "h", options, NULL);
    while (take_option(&s, option));
    if (option != -1 || argc > optind + 1)
        return show_usage(usage, option == 'h');
    s.model = argv[optind];
    if (find_conflict(&s)) {
        fprintf(stderr, "moectl: %s\n", find_conflict(&s));
        return MOECTL_USAGE;
    }
    const moe_machine machine = moe_machine_find();
    const int chosen = s.threads + s.profiled;
    s.cpu.threads = chosen ? chosen : moe_decoding_cores(&machine);
    s.cpu.batch_threads = chosen ? chosen : machine.cores;
    s.cores = machine.cores;

    const bool failed = s.model ? bench_file(&s) : bench_stand_ins(&s);
    if (s.gauge.memory)
        gauge_close(&s.gauge);
    if (s.samples && !failed)
        printf("\nSampling took %.3f ms a token, on one thread.\n",
               1e3 * s.sampling_seconds / s.samples);
    if (failed)
        fprintf(stderr, "moectl: %s\n", s.err.message);
    else if (!s.rows)
        fprintf(stderr, "moectl: no row's name holds \"%s\"\n", s.only);
    return failed ? MOECTL_FAILED : s.rows ? 0 : MOECTL_USAGE;
}
