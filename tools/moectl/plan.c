/* moectl plan: what an engine would do with a model, on this machine or on a described one. */
#include <getopt.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "engine/base/numbers.h"
#include "engine/model.h"
#include "engine/plan/estimate.h"
#include "engine/plan/report.h"
#include "tools/moectl/commands.h"

static const char usage[] =
    "Usage: moectl plan MODEL [OPTION]... [DIRECTIVE]...\n\n"
    "Prints where a model's parts would go, from its header alone. What no option describes is\n"
    "taken from this machine. Directives are those of a moe_model block, as in:\n"
    "  moectl plan model.gguf --gpu 6g --ram 32g context 64k kv_cache q8_0\n\n"
    "  --gpu SIZE      a card that is sold with that much memory; once for each card, or \"none\"\n"
    "  --display       the first of those cards also drives a display\n"
    "  --unified SIZE  a GPU that shares that much memory with the CPU, as in DGX Spark\n"
    "  --ram SIZE      the machine's RAM\n"
    "  --cores N       its physical cores\n"
    "  --idle          this machine's cards, but as if nothing were running on them\n"
    "  --json          print JSON\n\n"
    "The speeds are estimated from these, whose defaults are those of a laptop with a 6 GB "
    "card:\n\n"
    "  --ram-bandwidth N, --gpu-bandwidth N, --bus-bandwidth N   in GB/s: 35, 288 and 12\n"
    "  --gpu-tflops N  what the card sustains in products: 4\n";

/* Of a card's nominal size, about this much never reaches programs. */
#define DRIVER_BYTES ((uint64_t)384 << 20)

/* Larger cards hold more threads, and so have larger CUDA contexts: about so, up to an H100's. */
#define BYTES_A_THREAD (128 << 10)
#define MOST_THREADS 270336

#define MAX_WORDS 256

typedef struct question {
    moe_machine machine;
    moe_cards cards;
    moe_hardware hardware;
    bool cards_given, ram_given, display, idle, json;
    moe_error err;
} question;

static int add_card(question *q, const char *size, bool unified)
{
    q->cards_given = true;
    if (!unified && strcmp(size, "none") == 0) {
        snprintf(q->cards.why_none, sizeof(q->cards.why_none), "the machine has no GPU");
        return 0;
    }
    if (q->cards.count == MOE_MAX_GPUS)
        return moe_fail(&q->err, MOE_E_INVALID, "there may be at most %d cards", MOE_MAX_GPUS);
    moe_gpu_info *card = &q->cards.list[q->cards.count];
    if (moe_parse_size(size, &card->total, &q->err) < 0)
        return -1;

    const uint64_t driver = moe_least_size(card->total / 16, DRIVER_BYTES);
    card->threads = (int)moe_least_size(card->total / BYTES_A_THREAD, MOST_THREADS);
    const uint64_t taken = driver + moe_gpu_context_bytes(card);
    card->free = card->total > taken ? card->total - taken : 0;
    card->unified = unified;
    snprintf(card->name, sizeof(card->name), "--%s %s", unified ? "unified" : "gpu", size);
    snprintf(card->uuid, sizeof(card->uuid), "GPU-%08x", (unsigned)q->cards.count++);
    if (unified && !q->ram_given)
        q->machine.memory = card->total;
    return 0;
}

static int set_cores(question *q, const char *text)
{
    char *end;
    const long cores = strtol(text, &end, 10);
    if (*end || cores < 1 || cores > MOE_MAX_THREADS)
        return moe_fail(&q->err, MOE_E_INVALID, "\"%s\" is not a whole number from 1 to %d", text,
                        MOE_MAX_THREADS);
    q->machine.cores = (int)cores;
    q->machine.fast_cores = 0;
    return 0;
}

static int set_rate(question *q, double *rate, const char *text, double unit)
{
    char *end;
    const double number = strtod(text, &end);
    if (*end || !(number >= 0.001 && number <= 1e6))
        return moe_fail(&q->err, MOE_E_INVALID, "\"%s\" is not a number from 0.001 to 1000000",
                        text);
    *rate = number * unit;
    return 0;
}

static int take_option(question *q, int option, const char *value)
{
    q->display |= option == 'd';
    q->ram_given |= option == 'r';
    q->idle |= option == 'i';
    q->json |= option == 'j';
    if (option == 'g' || option == 'u')
        return add_card(q, value, option == 'u');
    if (option == 'r')
        return moe_parse_size(value, &q->machine.memory, &q->err);
    if (option == 'R' || option == 'G')
        return set_rate(q, option == 'R' ? &q->hardware.ram : &q->hardware.gpu, value, 1e9);
    if (option == 'B')
        return set_rate(q, &q->hardware.bus, value, 1e9);
    if (option == 'T')
        return set_rate(q, &q->hardware.gpu_operations, value, 1e12);
    return option == 'c' ? set_cores(q, value) : 0;
}

static int check_options(question *q)
{
    if (q->cards.count && q->cards.why_none[0])
        return moe_fail(&q->err, MOE_E_INVALID, "--gpu none cannot go with another card");
    if (q->display && !q->cards.count)
        return moe_fail(&q->err, MOE_E_INVALID, "--display needs a card from --gpu");
    if (q->idle && q->cards_given)
        return moe_fail(&q->err, MOE_E_INVALID,
                        "--idle is for this machine's cards, not for described ones");
    q->cards.list[0].display = q->display;
    return 0;
}

typedef struct directive {
    const char *words[MAX_WORDS];
    int count;
} directive;

static int finish_directive(directive *line, moe_settings *settings, moe_error *err)
{
    const int count = line->count;
    line->count = 0;
    return count ? moe_settings_set(settings, line->words[0], line->words + 1, count - 1, err) : 0;
}

static bool awaits_path(const directive *line)
{
    const char *name = line->count == 1 ? line->words[0] : "";
    return !strcmp(name, "backend") || !strcmp(name, "cache_path") || !strcmp(name, "template") ||
           !strcmp(name, "mmproj");
}

static int add_word(directive *line, const char *word, moe_settings *settings, moe_error *err)
{
    if (moe_settings_knows(word) && !awaits_path(line) && finish_directive(line, settings, err) < 0)
        return -1;
    if (line->count == MAX_WORDS)
        return moe_fail(err, MOE_E_INVALID, "\"%s\" has too many arguments", line->words[0]);
    line->words[line->count++] = word;
    return 0;
}

/* A directive ends at a semicolon or at the next one's name, whether or not it was quoted. */
static int read_directives(moe_settings *settings, char **args, int count, moe_error *err)
{
    directive line = {0};
    for (int i = 0; i < count; i++) {
        const char *blanks = awaits_path(&line) ? "" : " \t\n";
        for (char *rest = args[i]; rest; blanks = " \t\n") {
            char *piece = strsep(&rest, ";");
            for (char *word; (word = strsep(&piece, blanks));)
                if (word[0] && add_word(&line, word, settings, err) < 0)
                    return -1;
            if (rest && finish_directive(&line, settings, err) < 0)
                return -1;
        }
    }
    return finish_directive(&line, settings, err);
}

static void print_line(void *context, moe_log_level level, const char *line)
{
    (void)context;
    printf("%s%s\n", level == MOE_LOG_WARN ? "warning: " : "", line);
}

static void print_estimate(const moe_allotment *plan, int engine, const moe_hardware *given)
{
    const moe_estimate speed = moe_estimate_speed(plan, engine, given);
    printf("estimate, not a measurement: decode %.1f tokens/s, or %.1f with the context full, and "
           "prefill %.0f, at %g GB/s of RAM",
           speed.decode, speed.decode_when_full, speed.prefill, given->ram * 1e-9);
    if (plan->engines[engine].capacity.placement.gpu_count)
        printf(", %g on the GPU, %g on the bus and %g TFLOP/s", given->gpu * 1e-9,
               given->bus * 1e-9, given->gpu_operations * 1e-12);
    if (speed.hits)
        printf(", with %.0f%% of hits", 100 * speed.hits);
    putchar('\n');
}

static void print_tables(const moe_allotment *plan, const moe_hardware *given)
{
    for (int i = 0; i < plan->engine_count; i++) {
        if (plan->engine_count > 1)
            printf("%sengine %d of %d\n", i ? "\n" : "", i + 1, plan->engine_count);
        moe_describe_plan(plan, i, print_line, NULL);
        print_estimate(plan, i, given);
    }
}

static int print_json(const moe_allotment *plan, const moe_hardware *given, moe_error *err)
{
    moe_buf text = {0};
    const moe_estimate speed = moe_estimate_speed(plan, 0, given);
    moe_write_plan(&text, plan, &speed);
    const bool failed = text.failed;
    if (!failed)
        printf("%.*s\n", (int)text.size, text.data);
    moe_buf_free(&text);
    return failed ? moe_fail_memory(err) : 0;
}

static int answer(question *q, const char *path, const moe_settings *settings)
{
    moe_model *model = moe_model_open(path, settings, &q->err);
    if (!model)
        return -1;
    if (q->cards_given)
        model->cards = q->cards;
    else
        moe_survey_for(&model, 1, &(moe_site){.cards_held = q->idle});

    int culprit;
    int result = moe_plan_for(&q->machine, &model, 1, &culprit, &q->err);
    if (result == 0 && q->json)
        result = print_json(&model->plan, &q->hardware, &q->err);
    else if (result == 0)
        print_tables(&model->plan, &q->hardware);
    moe_model_close(model);
    return result;
}

static int complain(const question *q, int status)
{
    fprintf(stderr, "moectl: %s\n", q->err.message);
    return status;
}

static int run(question *q, char **args, int count)
{
    moe_settings *settings = moe_settings_new();
    int status = MOECTL_FAILED;
    if (!settings)
        moe_fail_memory(&q->err);
    else if (check_options(q) < 0 || read_directives(settings, args + 1, count - 1, &q->err) < 0)
        status = MOECTL_USAGE;
    else if (answer(q, args[0], settings) == 0)
        status = 0;
    moe_settings_free(settings);
    return status ? complain(q, status) : 0;
}

int moectl_plan(int argc, char **argv)
{
    static const struct option options[] = {
        {"gpu", required_argument, NULL, 'g'},
        {"unified", required_argument, NULL, 'u'},
        {"ram", required_argument, NULL, 'r'},
        {"cores", required_argument, NULL, 'c'},
        {"display", no_argument, NULL, 'd'},
        {"idle", no_argument, NULL, 'i'},
        {"json", no_argument, NULL, 'j'},
        {"ram-bandwidth", required_argument, NULL, 'R'},
        {"gpu-bandwidth", required_argument, NULL, 'G'},
        {"bus-bandwidth", required_argument, NULL, 'B'},
        {"gpu-tflops", required_argument, NULL, 'T'},
        {"help", no_argument, NULL, 'h'},
        {0},
    };
    question q = {.machine = moe_machine_find(), .hardware = {35e9, 288e9, 12e9, 4e12}};
    int option, index = 0;
    while ((option = getopt_long(argc, argv, "h", options, &index)) != -1 && !strchr("h?", option))
        if (take_option(&q, option, optarg) < 0) {
            moe_fail_within(&q.err, "--%s", options[index].name);
            return complain(&q, MOECTL_USAGE);
        }
    if (option != -1 || optind == argc) {
        fputs(usage, option == 'h' ? stdout : stderr);
        return option == 'h' ? 0 : MOECTL_USAGE;
    }
    return run(&q, argv + optind, argc - optind);
}
