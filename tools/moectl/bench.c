/* moectl bench: a model's speed on the CPU, beside what this machine could reach. */
#include <getopt.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "engine/check/stand_in.h"
#include "engine/model/geometry.h"
#include "engine/plan/plan.h"
#include "engine/populate.h"
#include "engine/run/settings.h"
#include "kernels/kv.h"
#include "tools/moectl/bench_drafts.h"
#include "tools/moectl/commands.h"

#define SHORT_CONTEXT 64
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

typedef struct session {
    const char *model, *only;
    moe_cpu_options cpu;
    moe_type kv;
    int cores, threads, context, batch, layers, milliseconds, profiled;
    gauge gauge;
    bool started;
    int expert_layers; /* of the whole model */
    int rows, samples;
    double sampling_seconds;
    moe_error err;
} session;

/* Rows */

static void print_profile_line(const char *name, const moe_reading *part, double whole)
{
    const double serial = part->seconds - part->divided;
    printf("  %-14s %10.3f %6.1f%% %7.2f%% %7.0f %9.1f\n", name, 1e3 * part->seconds,
           100 * part->seconds / whole, 100 * serial / part->seconds, part->phases,
           part->seconds / (serial + part->dealt));
}

static int profile_row(session *s, const char *name, const workload *work)
{
    static const char *const parts[MOE_METER_PARTS] = {
        [MOE_METER_ROWS] = "norms, routing", [MOE_METER_PROJECT] = "projections",
        [MOE_METER_ATTENTION] = "attention", [MOE_METER_DELTANET] = "DeltaNet",
        [MOE_METER_MLP] = "dense MLPs",      [MOE_METER_EXPERTS] = "experts"};
    work->meter->rehearses = true;
    double whole = gauge_run(work, s->milliseconds * 1e-3, &s->err);
    if (whole < 0)
        return -1;
    whole -= gauge_total(work->meter).own;
    printf("%s\n", name);
    for (int i = 0; i < MOE_METER_PARTS; i++)
        if (work->meter->parts[i].seconds)
            print_profile_line(parts[i], &work->meter->parts[i], whole);
    moe_reading total = gauge_total(work->meter);
    total.seconds = whole;
    print_profile_line("the step", &total, whole);
    return 0;
}

static int time_row(session *s, const char *name, const workload *work)
{
    if (s->rows == 1)
        printf("\n%-32s %9s %7s %7s %9s %7s\n", "", "tokens/s", "GB/s", "share", "G mul/s",
               "share");
    rates found;
    if (gauge_time(&s->gauge, work, &found, &s->err))
        return -1;
    printf("%-32s %9.1f %7.1f %6.0f%% %9.1f %6.0f%%\n", name, found.tokens, found.bytes * 1e-9,
           100 * found.of_memory, found.multiplies * 1e-9, 100 * found.of_multipliers);
    return 0;
}

static int run_row(session *s, const char *name, const workload *work)
{
    s->rows++;
    const int status = (s->profiled ? profile_row : time_row)(s, name, work);
    fflush(stdout);
    return status;
}

/* Without weights, these only count the rows that are wanted. */
static int model_row(session *s, const moe_weights *weights, const char *what, step_shape shape)
{
    char name[64];
    if (shape.past > SHORT_CONTEXT)
        snprintf(name, sizeof(name), "%s at %d", what, shape.past);
    else
        snprintf(name, sizeof(name), "%s", what);
    const bool wanted = strcasestr(name, s->only);
    if (!wanted || !weights)
        return wanted;

    model_work model;
    const workload work = {model_work_step, &model, shape.streams * shape.count, &model.meter};
    const int status =
        model_work_open(&model, weights, &s->cpu, s->kv, shape, &s->err) || run_row(s, name, &work);
    s->samples += model.samples;
    s->sampling_seconds += model.sampling_seconds;
    model_work_close(&model);
    return status;
}

static int expert_row(session *s, const moe_weights *weights, const char *label, int tokens,
                      bool alike)
{
    char name[64];
    snprintf(name, sizeof(name), "%s, %d token%s%s", label, tokens, tokens > 1 ? "s" : "",
             alike ? " alike" : "");
    const bool wanted = strcasestr(name, s->only);
    if (!wanted || !weights)
        return wanted;

    expert_work experts;
    const workload work = {expert_work_step, &experts, (double)tokens / s->expert_layers,
                           &experts.meter};
    const int status = expert_work_open(&experts, weights, &s->cpu, tokens, alike, &s->err) ||
                       run_row(s, name, &work);
    expert_work_close(&experts);
    return status;
}

static bool wants_drafts(const session *s)
{
    return !s->profiled && strcasestr("Drafts", s->only);
}

/* These end the output, since they have a table of their own. */
static bool draft_rows(session *s, const moe_weights *weights)
{
    if (!wants_drafts(s))
        return false;
    const step_shape shape = {1, 1, SHORT_CONTEXT, BENCH_DRAFTS};
    model_work model;
    const bool failed = model_work_open(&model, weights, &s->cpu, s->kv, shape, &s->err) ||
                        bench_drafts(&model, s->milliseconds * 1e-3, &s->err);
    model_work_close(&model);
    s->rows++;
    return failed;
}

/* Each is true after a failure. Without weights it only says whether any row is wanted. */
static bool model_rows(session *s, const moe_weights *weights)
{
    const int past = s->context;
    return model_row(s, weights, "Decode", (step_shape){1, 1, SHORT_CONTEXT, 0}) ||
           model_row(s, weights, "Four streams",
                     (step_shape){BENCH_STREAMS, 1, SHORT_CONTEXT, 0}) ||
           model_row(s, weights, "Prefill", (step_shape){1, s->batch, 0, 0}) ||
           model_row(s, weights, "Decode", (step_shape){1, 1, past, 0}) ||
           model_row(s, weights, "Prefill", (step_shape){1, s->batch, past, 0});
}

static bool expert_rows(session *s, const moe_weights *weights, const char *label)
{
    for (int tokens = 1; tokens <= BENCH_STREAMS; tokens++)
        if (expert_row(s, weights, label, tokens, false))
            return true;
    return expert_row(s, weights, label, BENCH_STREAMS, true) ||
           (s->batch > BENCH_STREAMS && expert_row(s, weights, label, s->batch, false));
}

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

static int check_room(session *s, const moe_weights *weights, uint64_t bytes)
{
    const uint64_t ram = moe_machine_find().memory;
    const uint64_t pages = (uint64_t)(s->context + s->batch) / MOE_PAGE_TOKENS + 1;
    bytes += weights ? pages * moe_page_bytes(weights, s->kv, moe_kv_values_for(s->kv)) : 0;
    if (bytes + SPARE_RAM <= ram)
        return 0;
    return moe_fail(&s->err, MOE_E_INVALID,
                    "the weights and the context take %s, and the benchmark %s, of %s of RAM",
                    moe_format_size(bytes).text, moe_format_size(SPARE_RAM).text,
                    moe_format_size(ram).text);
}

static int read_in(session *s, const moe_checkpoint *checkpoint, const moe_weights *weights)
{
    int count, number = 0;
    uint64_t bytes = 0;
    const moe_mapping *files = moe_checkpoint_mappings(checkpoint, &count);
    for (int i = 0; i < count; i++)
        bytes += files[i].size;
    if (check_room(s, weights, bytes))
        return -1;
    for (int i = 0; i < count && !number; i++) {
        number = moe_populate(files[i].data, files[i].size);
        /* A page's first use is slow even when it is mapped, since it is then marked as used. */
        for (size_t at = 0; !number && at < files[i].size; at += SMALLEST_PAGE)
            (void)((const volatile uint8_t *)files[i].data)[at];
    }
    return number
               ? moe_fail(&s->err, MOE_E_SYSTEM, "cannot read %s: %s", s->model, strerror(number))
               : 0;
}

static bool bench_weights(session *s, const moe_checkpoint *checkpoint, const moe_weights *weights,
                          const moe_weights *with_mtp)
{
    for (int i = 0; i < weights->shape.layers; i++)
        s->expert_layers += weights->layers[i].experts != NULL;
    if (!wants_drafts(s) && !model_rows(s, NULL) &&
        !(s->expert_layers && expert_rows(s, NULL, "Experts")))
        return false;
    return read_in(s, checkpoint, weights) || start(s, s->model, weights->shape.layers) ||
           model_rows(s, weights) || (s->expert_layers && expert_rows(s, weights, "Experts")) ||
           draft_rows(s, with_mtp ? with_mtp : weights);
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

/* With a label, its experts; otherwise the whole, or if it has an MTP block its drafts. */
static bool bench_stand_in(session *s, const moe_recipe *recipe, const char *label)
{
    moe_stand_in model;
    if (!(label         ? expert_rows(s, NULL, label)
          : recipe->mtp ? wants_drafts(s)
                        : model_rows(s, NULL)))
        return false;
    if (check_room(s, NULL, moe_stand_in_bytes(recipe)) || start(s, "a stand-in", s->expert_layers))
        return true;
    if (moe_stand_in_make(&model, recipe, moe_machine_find().cores))
        return moe_fail_memory(&s->err);
    const bool failed =
        label         ? expert_rows(s, &model.weights, label)
        : recipe->mtp ? draft_rows(s, &model.with_mtp)
                      : check_room(s, &model.weights, model.bytes) || model_rows(s, &model.weights);
    moe_stand_in_free(&model);
    return failed;
}

static bool bench_stand_ins(session *s)
{
    moe_recipe recipe = moe_recipe_35b;
    recipe.shape.layers = s->expert_layers = s->layers ? s->layers : 8;
    if (bench_stand_in(s, &recipe, NULL))
        return true;

    moe_recipe drafting = recipe;
    drafting.mtp = true;

    /* Experts enough that no cache holds them, and little else. */
    recipe.shape.layers = 3;
    recipe.shape.vocab = MOE_PAGE_TOKENS;
    static const moe_type types[] = {MOE_Q4_K,  MOE_Q5_K,  MOE_Q6_K, MOE_IQ4_XS,
                                     MOE_IQ3_S, MOE_NVFP4, MOE_E2M1};
    for (size_t i = 0; i < sizeof(types) / sizeof(*types); i++) {
        const moe_type type = types[i];
        char label[32];
        snprintf(label, sizeof(label), "%s experts", moe_types[type].name);
        recipe.expert_up = recipe.expert_down = type;
        if (bench_stand_in(s, &recipe, label))
            return true;
    }
    return bench_stand_in(s, &drafting, NULL);
}

/* Options */

static bool take_number(int *out, const char *option, int least, int most)
{
    char *end;
    long number = strtol(optarg, &end, 10);
    if (end != optarg && (*end == 'k' || *end == 'K') && labs(number) <= most)
        number *= 1024, end++;
    if (*end || end == optarg || number < least || number > most) {
        fprintf(stderr, "moectl: --%s must be from %d to %d, not \"%s\"\n", option, least, most,
                optarg);
        return false;
    }
    *out = (int)number;
    return true;
}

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
        return take_number(&s->threads, "threads", 1, MOE_MAX_THREADS);
    case 'n':
        return take_tier(s);
    case 'k':
        s->kv = moe_kv_named(optarg);
        if (s->kv == MOE_TYPE_COUNT)
            fprintf(stderr, "moectl: --kv must be a type of kv_cache, not \"%s\"\n", optarg);
        return s->kv != MOE_TYPE_COUNT;
    case 'c':
        return take_number(&s->context, "context", 2 * SHORT_CONTEXT, MOE_MAX_CONTEXT);
    case 'b':
        return take_number(&s->batch, "batch", 1, MOST_BATCH);
    case 'y':
        return take_number(&s->layers, "layers", moe_recipe_35b.attention_interval, MOE_MAX_LAYERS);
    case 'm':
        return take_number(&s->milliseconds, "time", 1, MOST_MILLISECONDS);
    case 'o':
        s->only = optarg;
        return true;
    case 'p':
        return take_number(&s->profiled, "profile", 1, MOE_MOST_REHEARSED);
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
    if (option != -1 || argc > optind + 1) {
        fputs(usage, option == 'h' ? stdout : stderr);
        return option == 'h' ? 0 : MOECTL_USAGE;
    }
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
