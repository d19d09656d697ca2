/* moectl check: a GPU's kernels against the CPU's, and their speed. */
#include <fnmatch.h>
#include <getopt.h>
#include <limits.h>
#include <math.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "engine/base/numbers.h"
#include "engine/check/check.h"
#include "engine/model/geometry.h"
#include "tools/moectl/check_stand_in.h"
#include "tools/moectl/check_start.h"
#include "tools/moectl/commands.h"
#include "tools/moectl/options.h"

#define MOST_PATTERNS 16
#define MOST_THREADS 16

static const char usage[] =
    "Usage: moectl check [OPTION...]\n\n"
    "Compares each GPU kernel with the CPU's plain C, on seeded data of ragged sizes.\n\n"
    "  --backend PATH     the CUDA back end; by default the " MOE_GPU_LIBRARY " beside moectl\n"
    "  --device ID        a card's number or UUID, as nvidia-smi has them; by default 0\n"
    "  --large            compare at the shapes of real models and long contexts instead\n"
    "  --time             time each kernel at the shapes of Qwen3.5-35B-A3B instead\n"
    "  --stand-in         time a whole model of that shape instead, made in RAM (21 GB)\n"
    "  --layers N         of the stand-in; by default 40, or as many as fit\n"
    "  --model PATH       run the quick self-test of an engine for this model instead\n"
    "  --kv TYPE          of that self-test's KV cache; by default q8_0 and then f16\n"
    "  --tune             choose among the variants by timing, as an engine does, instead\n"
    "  --without VARIANT  one of int8-tensor-cores, f16-tensor-cores, tensor-core-attention,\n"
    "                     fusion and graphs\n"
    "  --no-tensor-cores  run only as a card without them does\n"
    "  --only PATTERN     only cases whose name holds this, with * and ? as in a shell\n"
    "  --skip PATTERN     leave such cases out; either can be given several times\n"
    "  --list             name the cases and run none\n";

typedef struct patterns {
    const char *each[MOST_PATTERNS];
    int count;
} patterns;

typedef struct session {
    const char *backend, *device, *model;
    void (*suite)(const moe_checker *checker); /* NULL for the stand-in */
    int modes, layers;
    moe_type kv;
    patterns only, skip;
    bool list, tune;
    moe_checker checker;
    moe_gpu_info card;
    int passed, failed, chosen;
} session;

static bool matches(const patterns *list, const char *name)
{
    for (int i = 0; i < list->count; i++) {
        char anywhere[256];
        snprintf(anywhere, sizeof(anywhere), "*%s*", list->each[i]);
        if (!fnmatch(anywhere, name, 0))
            return true;
    }
    return false;
}

static bool wanted(void *context, const char *name)
{
    session *run = context;
    if ((run->only.count && !matches(&run->only, name)) || matches(&run->skip, name))
        return false;
    run->chosen++;
    if (run->list)
        puts(name);
    return !run->list;
}

static void report(void *context, const moe_outcome *outcome)
{
    session *run = context;
    ++*(outcome->passed ? &run->passed : &run->failed);
    printf("%-4s ", outcome->passed ? "ok" : "FAIL");
    if (outcome->seconds)
        printf("%9.1f us %7.1f GB/s %7.2f TFLOP/s", outcome->seconds * 1e6,
               outcome->bytes / outcome->seconds * 1e-9, outcome->flops / outcome->seconds * 1e-12);
    else if (isnan(outcome->error))
        printf("%18s", "");
    else
        printf("%7.1e of %7.1e", outcome->error, outcome->tolerance);
    printf("  %s%s%s\n", outcome->name, outcome->passed ? "" : ": ",
           outcome->passed ? "" : outcome->detail);
    fflush(stdout);
}

static const char *library_beside_us(char path[PATH_MAX])
{
    const ssize_t length = readlink("/proc/self/exe", path, PATH_MAX - sizeof(MOE_GPU_LIBRARY));
    char *slash = length > 0 ? memrchr(path, '/', length) : NULL;
    memcpy(slash ? slash + 1 : path, MOE_GPU_LIBRARY, sizeof(MOE_GPU_LIBRARY));
    return path;
}

static int choose_card(session *run)
{
    char path[PATH_MAX];
    moe_gpu_info cards[MOE_MAX_GPUS];
    moe_gpu_error err;
    const moe_gpu_library *library =
        moe_gpu_load(run->backend ? run->backend : library_beside_us(path), &err);
    const int count = library ? library->list(cards, &err) : -1;
    if (count < 0) {
        fprintf(stderr, "moectl: %s\n", err.message);
        return -1;
    }
    for (int i = 0; i < count; i++) {
        char number[16];
        snprintf(number, sizeof(number), "%d", i);
        if (strcmp(run->device, number) != 0 && strcmp(run->device, cards[i].uuid) != 0)
            continue;
        if (cards[i].unusable[0]) {
            fprintf(stderr, "moectl: GPU %d (%s): %s\n", i, cards[i].name, cards[i].unusable);
            return -1;
        }
        printf("GPU %d: %s, sm_%d, %llu of %llu MiB free\n", i, cards[i].name, cards[i].capability,
               (unsigned long long)cards[i].free >> 20, (unsigned long long)cards[i].total >> 20);
        run->card = cards[i];
        run->checker.library = library;
        run->checker.gpu.uuid = run->card.uuid;
        return 0;
    }
    fprintf(stderr, "moectl: there is no GPU \"%s\"; this machine has %d, numbered from 0\n",
            run->device, count);
    return -1;
}

static void test_model(session *run)
{
    if (!wanted(run, "self-test"))
        return;
    moe_error err;
    moe_checkpoint *checkpoint = moe_checkpoint_open(run->model, &err);
    moe_weights *weights = checkpoint ? moe_weights_bind(checkpoint, &err) : NULL;
    if (!weights)
        printf("FAIL self-test: %s\n", err.message);
    ++*(weights && moectl_self_test(&run->checker, weights, run->kv) ? &run->passed : &run->failed);
    moe_weights_free(weights);
    moe_checkpoint_close(checkpoint);
}

static void tune(session *run)
{
    if (wanted(run, "tuning"))
        ++*(moectl_tune(&run->checker) ? &run->passed : &run->failed);
}

static bool take_variant(session *run, const char *name)
{
    MOE_EACH_VARIANT (variant)
        if (!strcmp(name, moe_variant_name(variant))) {
            run->checker.gpu.variants.without |= variant;
            return true;
        }
    fprintf(stderr, "moectl: there is no variant \"%s\"\n", name);
    return false;
}

static bool add_pattern(patterns *list, const char *pattern)
{
    if (list->count == MOST_PATTERNS) {
        fprintf(stderr, "moectl: at most %d patterns of a kind can be given\n", MOST_PATTERNS);
        return false;
    }
    list->each[list->count++] = pattern;
    return true;
}

static bool take_option(session *run, int option)
{
    run->modes += option > 0 && strchr("LtSmT", option);
    switch (option) {
    case 'b':
        run->backend = optarg;
        return true;
    case 'd':
        run->device = optarg;
        return true;
    case 'L':
    case 't':
        run->suite = option == 't' ? moe_check_workload : moe_check_large;
        run->checker.timed = option == 't';
        return true;
    case 'S':
        run->suite = NULL;
        return true;
    case 'y':
        return take_number(&run->layers, "layers", optarg, 1, MOE_MAX_LAYERS);
    case 'm':
        run->model = optarg;
        return true;
    case 'k':
        return take_kv(&run->kv, optarg);
    case 'n':
        run->checker.gpu.variants.without |= MOE_TENSOR_VARIANTS;
        return true;
    case 'w':
        return take_variant(run, optarg);
    case 'T':
        run->tune = true;
        return true;
    case 'o':
        return add_pattern(&run->only, optarg);
    case 's':
        return add_pattern(&run->skip, optarg);
    case 'l':
        run->list = true;
        return true;
    default:
        return false;
    }
}

static const char *find_conflict(const session *run)
{
    if (run->modes > 1)
        return "only one of --large, --time, --stand-in, --tune and --model can be given";
    if (run->layers && run->suite)
        return "--layers is for --stand-in";
    return run->kv != MOE_TYPE_COUNT && !run->model ? "--kv is for --model" : NULL;
}

int moectl_check(int argc, char **argv)
{
    static const struct option options[] = {
        {"backend", required_argument, NULL, 'b'},
        {"device", required_argument, NULL, 'd'},
        {"large", no_argument, NULL, 'L'},
        {"time", no_argument, NULL, 't'},
        {"stand-in", no_argument, NULL, 'S'},
        {"layers", required_argument, NULL, 'y'},
        {"model", required_argument, NULL, 'm'},
        {"kv", required_argument, NULL, 'k'},
        {"no-tensor-cores", no_argument, NULL, 'n'},
        {"without", required_argument, NULL, 'w'},
        {"tune", no_argument, NULL, 'T'},
        {"only", required_argument, NULL, 'o'},
        {"skip", required_argument, NULL, 's'},
        {"list", no_argument, NULL, 'l'},
        {"help", no_argument, NULL, 'h'},
        {0},
    };
    session run = {.device = "0", .suite = moe_check_small, .kv = MOE_TYPE_COUNT};
    run.checker = (moe_checker){.threads = 1, .wanted = wanted, .report = report, .context = &run};
    int option;
    do
        option = getopt_long(argc, argv, "h", options, NULL);
    while (take_option(&run, option));
    if (option != -1 || optind != argc)
        return show_usage(usage, option == 'h');
    const char *conflict = find_conflict(&run);
    if (conflict) {
        fprintf(stderr, "moectl: %s\n", conflict);
        return MOECTL_USAGE;
    }
    if (run.suite != moe_check_small)
        run.checker.threads = moe_least((int)sysconf(_SC_NPROCESSORS_ONLN), MOST_THREADS);

    if (!run.list && choose_card(&run))
        return MOECTL_FAILED;
    if (run.model)
        test_model(&run);
    else if (run.tune)
        tune(&run);
    else if (run.suite)
        run.suite(&run.checker);
    else
        run.failed = moectl_time_stand_in(&run.checker, run.layers, &run.passed);
    if (!run.chosen) {
        fputs("moectl: no case has such a name; see --list\n", stderr);
        return MOECTL_USAGE;
    }
    if (!run.list)
        printf("%d passed, %d failed\n", run.passed, run.failed);
    return run.failed ? MOECTL_FAILED : 0;
}
