#include "tests/support/logits_options.h"

#include <getopt.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "kernels/kv.h"
#include "tests/support/probe.h"

static const char usage[] =
    "usage: logits [OPTION...] MODEL OUTPUT SEQUENCE...\n"
    "       logits --tiers\n"
    "OUTPUT gets a row of floats for each token of each sequence, in order.\n"
    "A SEQUENCE is ID,ID,... or PAST:SAVED:ID,ID,... The second form is a branch: it shares the\n"
    "first sequence's first PAST tokens, and resumes from the state saved after SAVED of them.\n"
    "  --chunks N,N,...   tokens a step, in rotation; each sequence starts one further on\n"
    "  --outputs N        only a chunk's last N tokens get logits; the other rows are NaN\n"
    "  --parallel N       most sequences in a step\n"
    "  --shuffle SEED     use pages and slots in a random order\n"
    "  --move             export each sequence after each step, and import it elsewhere\n"
    "  --strays           before each step, start another and abandon it\n"
    "  --gpus L,E,L,E...  each GPU's layers, and how many of them keep their experts\n"
    "  --shortlists       sample as a scheduler does; see tests/support/probe_steps.h\n"
    "  --marks FILE       add a line to the emulator's report after the start and each step\n"
    "  --describe         print the placement's footprint and ranges, and run nothing\n"
    "  --cache BYTES      cache experts in so much, and in what is lent; --fill fills it first\n"
    "  --stream WHO       stream steps of over 32 tokens, to gpu, cpu or both, or as measured\n"
    "  --without BITS     of moe_variant\n"
    "  --backend PATH, --cpu-kv, --no-arena, --interrupt-upload N\n"
    "  --keys TYPE, --values TYPE, --tier NAME, --threads N, --batch-threads N";

numbers parse_list(const char *text, int lowest)
{
    numbers list = {allocate(strlen(text), sizeof *list.at), 0};
    do {
        list.at[list.count++] = next_number(&text, ',', lowest);
    } while (*text);
    return list;
}

static moe_type parse_cache_type(const char *name)
{
    const moe_type type = moe_kv_named(name);
    if (type == MOE_TYPE_COUNT)
        die("not a cache type: %s", name);
    return type;
}

static moe_cpu_tier parse_tier(const char *name)
{
    const moe_cpu_tier tier = moe_cpu_tier_named(name);
    if (tier == MOE_CPU_TIERS)
        die("not a tier of this CPU: %s", name);
    return tier;
}

static _Noreturn void list_tiers(void)
{
    MOE_EACH_TIER (tier) {
        puts(moe_cpu_tier_name(tier));
    }
    exit(0);
}

static void apply_gpu_option(logits_options *o, int option, const char *value)
{
    switch (option) {
    case 'g':
        probe_parse_gpus(&o->capacity.placement, value);
        break;
    case 'K':
        o->capacity.placement.cpu_kv = true;
        break;
    case 'B':
        o->gpus.backend = value;
        break;
    case 'A':
        o->gpus.no_arena = true;
        break;
    case 'I':
        o->gpus.upload_limit = parse_number(value, 1);
        break;
    case 'S':
        o->shortlists = true;
        break;
    case 'C':
        o->capacity.placement.caches = true;
        for (int gpu = 0; gpu < MOE_MAX_GPUS; gpu++)
            o->capacity.placement.cache_bytes[gpu] = (size_t)parse_number(value, 0);
        break;
    case 'F':
        o->gpus.fills = true;
        break;
    case 'R':
        o->capacity.placement.streams = true;
        o->gpus.streamed_to = value;
        break;
    case 'W':
        o->gpus.without = (unsigned)parse_number(value, 0);
        break;
    case 'M':
        o->marks = value;
        break;
    case 'D':
        o->describe = true;
        break;
    default:
        die("unknown option\n%s", usage);
    }
}

static void apply_option(logits_options *o, int option, const char *value)
{
    switch (option) {
    case 'c':
        free(o->chunks.at);
        o->chunks = parse_list(value, 1);
        break;
    case 'o':
        o->outputs = parse_number(value, 1);
        break;
    case 'p':
        o->parallel = parse_number(value, 1);
        break;
    case 's':
        o->shuffle = parse_number(value, 1);
        break;
    case 'm':
        o->move = true;
        break;
    case 'k':
        o->capacity.key_type = parse_cache_type(value);
        break;
    case 'v':
        o->capacity.value_type = parse_cache_type(value);
        break;
    case 'T':
        o->capacity.cpu.tier = parse_tier(value);
        break;
    case 't':
        o->capacity.cpu.threads = parse_number(value, 1);
        break;
    case 'b':
        o->capacity.cpu.batch_threads = parse_number(value, 1);
        break;
    case 'a':
        o->strays = true;
        break;
    case 'l':
        list_tiers();
    default:
        apply_gpu_option(o, option, value);
    }
}

void parse_options(logits_options *o, int argc, char **argv)
{
    static const struct option options[] = {
        {"chunks", required_argument, NULL, 'c'},
        {"outputs", required_argument, NULL, 'o'},
        {"parallel", required_argument, NULL, 'p'},
        {"shuffle", required_argument, NULL, 's'},
        {"move", no_argument, NULL, 'm'},
        {"keys", required_argument, NULL, 'k'},
        {"values", required_argument, NULL, 'v'},
        {"tier", required_argument, NULL, 'T'},
        {"threads", required_argument, NULL, 't'},
        {"batch-threads", required_argument, NULL, 'b'},
        {"tiers", no_argument, NULL, 'l'},
        {"strays", no_argument, NULL, 'a'},
        {"gpus", required_argument, NULL, 'g'},
        {"cpu-kv", no_argument, NULL, 'K'},
        {"backend", required_argument, NULL, 'B'},
        {"no-arena", no_argument, NULL, 'A'},
        {"interrupt-upload", required_argument, NULL, 'I'},
        {"shortlists", no_argument, NULL, 'S'},
        {"marks", required_argument, NULL, 'M'},
        {"cache", required_argument, NULL, 'C'},
        {"fill", no_argument, NULL, 'F'},
        {"stream", required_argument, NULL, 'R'},
        {"without", required_argument, NULL, 'W'},
        {"describe", no_argument, NULL, 'D'},
        {0},
    };
    o->outputs = o->parallel = NO_LIMIT;
    o->capacity.key_type = o->capacity.value_type = MOE_F16;
    o->capacity.cpu = (moe_cpu_options){.tier = moe_cpu_best_tier(), .threads = 1};
    for (int option; (option = getopt_long(argc, argv, "", options, NULL)) != -1;)
        apply_option(o, option, optarg);
    if (!o->capacity.cpu.batch_threads)
        o->capacity.cpu.batch_threads = o->capacity.cpu.threads;
    if (argc - optind < 3 || argc - optind - 2 > MAX_SEQUENCES)
        die("wrong number of arguments\n%s", usage);
    o->model = argv[optind];
    o->output = argv[optind + 1];
    o->sequences = argv + optind + 2;
}
