/*
 * Runs token ids through a model and writes the logits after each, scheduled as the options say.
 * Pages and slots hold rubbish before their first use, as they do in a server that has been busy.
 */
#include <getopt.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "engine/base/numbers.h"
#include "kernels/kv.h"
#include "tests/support/probe_gpus.h"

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
    "  --shortlists       sample as a scheduler does; see tests/support/probe_gpus.h\n"
    "  --marks FILE       add a line to the emulator's report after the start and each step\n"
    "  --describe         print the placement's footprint and ranges, and run nothing\n"
    "  --cache BYTES      cache experts in so much, and in what is lent; --fill fills it first\n"
    "  --stream WHO       stream steps of over 32 tokens, to gpu, cpu or both, or as measured\n"
    "  --without BITS     of moe_variant\n"
    "  --backend PATH, --cpu-kv, --no-arena, --interrupt-upload N\n"
    "  --keys TYPE, --values TYPE, --tier NAME, --threads N, --batch-threads N\n";

#define MAX_SEQUENCES 64
#define RUBBISH 0x55 /* large and finite in every type */
#define NO_LIMIT (1 << 28)

typedef struct numbers {
    int32_t *at;
    int count;
} numbers;

typedef struct sequence {
    numbers tokens;
    int start;             /* tokens shared with the first sequence; 0 unless it is a branch */
    int saved, saved_slot; /* of a branch */
    int done, turn;
    int slot; /* -1 until it begins */
    int32_t *pages;
    float *logits;
} sequence;

/* The free pages or slots, first in, first out. */
typedef struct pool {
    numbers ring;
    int taken, returned;
} pool;

typedef struct probe {
    numbers chunks;
    int outputs, parallel, shuffle;
    bool move, strays, shortlists, describe;
    const char *marks;
    probe_gpus gpus;
    moe_capacity capacity;
    sequence sequences[MAX_SEQUENCES];
    int count;

    moe_forward *forward;
    size_t vocab;
    pool pages, slots;
    void *rubbish, *parcel; /* each as large as a page or a state */
    float *shortlisted;     /* [output][vocab] */
    int steps, layers;
} probe;

static _Noreturn void die(const char *what, const char *detail)
{
    fprintf(stderr, "logits: %s%s\n", what, detail);
    exit(1);
}

static void *allocate(size_t count, size_t size)
{
    void *memory = calloc(count + 1, size);
    if (!memory) {
        die("out of memory", "");
    }
    return memory;
}

static int pages_for(int tokens)
{
    return (tokens + MOE_PAGE_TOKENS - 1) / MOE_PAGE_TOKENS;
}

/* Arguments */

/* Reads a number and the separator after it, unless the text ends there. */
static int next_number(const char **text, char separator, int lowest)
{
    char *end;
    long value = strtol(*text, &end, 10);
    if (end == *text || value < lowest || value > NO_LIMIT || (*end && *end != separator)) {
        die("bad number: ", *text);
    }
    *text = *end ? end + 1 : end;
    return (int)value;
}

static int parse_number(const char *text, int lowest)
{
    return next_number(&text, '\0', lowest);
}

static numbers parse_list(const char *text, int lowest)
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
    if (type == MOE_TYPE_COUNT) {
        die("not a cache type: ", name);
    }
    return type;
}

static moe_cpu_tier parse_tier(const char *name)
{
    const moe_cpu_tier tier = moe_cpu_tier_named(name);
    if (tier == MOE_CPU_TIERS) {
        die("not a tier of this CPU: ", name);
    }
    return tier;
}

static _Noreturn void list_tiers(void)
{
    MOE_EACH_TIER (tier) {
        puts(moe_cpu_tier_name(tier));
    }
    exit(0);
}

static void parse_gpus(moe_placement *placement, const char *text)
{
    for (int gpu = 0; *text && gpu < MOE_MAX_GPUS; placement->gpu_count = ++gpu) {
        placement->layers[gpu] = next_number(&text, ',', 0);
        placement->expert_layers[gpu] = next_number(&text, ',', 0);
    }
}

static void apply_gpu_option(probe *p, int option, const char *value)
{
    switch (option) {
    case 'g':
        parse_gpus(&p->capacity.placement, value);
        break;
    case 'K':
        p->capacity.placement.cpu_kv = true;
        break;
    case 'B':
        p->gpus.backend = value;
        break;
    case 'A':
        p->gpus.no_arena = true;
        break;
    case 'I':
        p->gpus.upload_limit = parse_number(value, 1);
        break;
    case 'S':
        p->shortlists = true;
        break;
    case 'C':
        p->capacity.placement.caches = true;
        for (int gpu = 0; gpu < MOE_MAX_GPUS; gpu++) {
            p->capacity.placement.cache_bytes[gpu] = (size_t)parse_number(value, 0);
        }
        break;
    case 'F':
        p->gpus.fills = true;
        break;
    case 'R':
        p->capacity.placement.streams = true;
        p->gpus.streamed_to = value;
        break;
    case 'W':
        p->gpus.without = (unsigned)parse_number(value, 0);
        break;
    case 'M':
        p->marks = value;
        break;
    case 'D':
        p->describe = true;
        break;
    default:
        die("unknown option\n", usage);
    }
}

static void apply_option(probe *p, int option, const char *value)
{
    switch (option) {
    case 'c':
        free(p->chunks.at);
        p->chunks = parse_list(value, 1);
        break;
    case 'o':
        p->outputs = parse_number(value, 1);
        break;
    case 'p':
        p->parallel = parse_number(value, 1);
        break;
    case 's':
        p->shuffle = parse_number(value, 1);
        break;
    case 'm':
        p->move = true;
        break;
    case 'k':
        p->capacity.key_type = parse_cache_type(value);
        break;
    case 'v':
        p->capacity.value_type = parse_cache_type(value);
        break;
    case 'T':
        p->capacity.cpu.tier = parse_tier(value);
        break;
    case 't':
        p->capacity.cpu.threads = parse_number(value, 1);
        break;
    case 'b':
        p->capacity.cpu.batch_threads = parse_number(value, 1);
        break;
    case 'a':
        p->strays = true;
        break;
    case 'l':
        list_tiers();
    default:
        apply_gpu_option(p, option, value);
    }
}

static void parse_options(probe *p, int argc, char **argv)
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
    p->outputs = p->parallel = NO_LIMIT;
    p->capacity.key_type = p->capacity.value_type = MOE_F16;
    p->capacity.cpu = (moe_cpu_options){.tier = moe_cpu_best_tier(), .threads = 1};
    for (int option; (option = getopt_long(argc, argv, "", options, NULL)) != -1;) {
        apply_option(p, option, optarg);
    }
    if (!p->capacity.cpu.batch_threads) {
        p->capacity.cpu.batch_threads = p->capacity.cpu.threads;
    }
}

static void add_sequence(probe *p, const char *text)
{
    sequence *s = &p->sequences[p->count++];
    if (strchr(text, ':')) {
        s->start = next_number(&text, ':', 1);
        s->saved = next_number(&text, ':', 1);
        if (s->saved > s->start || s->start > p->sequences[0].tokens.count) {
            die("a branch needs SAVED <= PAST <= the first sequence's length", "");
        }
    }
    s->tokens = parse_list(text, 0);
    for (int i = 0; i < s->tokens.count; i++) {
        if ((size_t)s->tokens.at[i] >= p->vocab) {
            die("an id is outside the vocabulary: ", text);
        }
    }
    s->slot = -1;
    s->turn = p->count - 1;
    s->pages = allocate((size_t)pages_for(s->start + s->tokens.count), sizeof *s->pages);
    size_t floats = (size_t)s->tokens.count * p->vocab;
    s->logits = allocate(floats, sizeof *s->logits);
    for (size_t i = 0; i < floats; i++) {
        s->logits[i] = NAN;
    }
}

/* Memory */

static pool new_pool(int count, unsigned seed)
{
    numbers ring = {allocate((size_t)count, sizeof *ring.at), count};
    bool shuffled = seed != 0;
    for (int i = 0; i < count; i++) {
        int other = shuffled ? rand_r(&seed) % (i + 1) : i;
        ring.at[i] = ring.at[other];
        ring.at[other] = i;
    }
    return (pool){.ring = ring};
}

static int take(pool *from)
{
    if (from->ring.count < 1 || from->taken - from->returned == from->ring.count) {
        die("out of pages or slots", "");
    }
    return from->ring.at[from->taken++ % from->ring.count];
}

static int swap(pool *in, int old)
{
    int fresh = take(in);
    in->ring.at[in->returned++ % in->ring.count] = old;
    return fresh;
}

static int largest_chunk(const probe *p, const sequence *s)
{
    int largest = p->chunks.count ? 0 : NO_LIMIT;
    for (int i = 0; i < p->chunks.count; i++) {
        largest = moe_most(largest, p->chunks.at[i]);
    }
    return moe_least(largest, s->tokens.count);
}

/* No more than the run needs, so that a sanitizer sees whatever goes past a stated capacity. */
static void size_capacity(probe *p)
{
    moe_capacity *capacity = &p->capacity;
    capacity->runs = moe_least(p->count, p->parallel);
    capacity->pages = capacity->slots = p->move + p->strays;
    for (const sequence *s = p->sequences; s < p->sequences + p->count; s++) {
        capacity->tokens += largest_chunk(p, s);
        capacity->outputs += moe_least(largest_chunk(p, s), p->outputs);
        capacity->pages += pages_for(s->start + s->tokens.count) - s->start / MOE_PAGE_TOKENS;
        capacity->slots += s->start ? 2 : 1;
    }
}

static void start_forward(probe *p, const moe_weights *weights)
{
    moe_error err;
    p->forward = probe_start(&p->gpus, weights, &p->capacity, &err);
    if (!p->forward) {
        die(err.message, "");
    }
    p->layers = weights->shape.layers;
    p->shortlisted = allocate((size_t)p->capacity.outputs * p->vocab, sizeof(float));
    size_t page = moe_page_bytes(weights, p->capacity.key_type, p->capacity.value_type);
    size_t size = moe_most_size(page, moe_state_bytes(weights));
    p->parcel = allocate(size, 1);
    p->rubbish = memset(allocate(size, 1), RUBBISH, size);
    p->pages = new_pool(p->capacity.pages - p->strays, (unsigned)p->shuffle);
    p->slots = new_pool(p->capacity.slots - p->strays, (unsigned)p->shuffle);
    /* A page that is written can no longer be lent. */
    for (int i = 0; i < p->capacity.pages && !p->capacity.placement.caches; i++) {
        moe_forward_import_page(p->forward, i, p->rubbish);
    }
    for (int i = 0; i < p->capacity.slots; i++) {
        moe_forward_import_state(p->forward, i, p->rubbish);
    }
    if (moe_forward_is_lost(p->forward)) {
        die("the device failed at the start", "");
    }
    probe_mark(p->marks, "started", p->forward);
}

/* A branch shares whole pages, and takes copies of its state and of a partly filled page. */
static void begin(probe *p, sequence *s)
{
    const int32_t *trunk = p->sequences[0].pages;
    int shared = s->start / MOE_PAGE_TOKENS;
    for (int i = 0; i < pages_for(s->start + s->tokens.count); i++) {
        s->pages[i] = i < shared ? trunk[i] : take(&p->pages);
    }
    if (s->start % MOE_PAGE_TOKENS) {
        moe_forward_copy_page(p->forward, s->pages[shared], trunk[shared]);
    }
    s->slot = take(&p->slots);
    if (s->start) {
        moe_forward_copy_state(p->forward, s->slot, s->saved_slot);
    }
}

static void move_page(probe *p, int index, int old)
{
    int fresh = swap(&p->pages, old);
    moe_forward_export_page(p->forward, old, p->parcel);
    moe_forward_import_page(p->forward, old, p->rubbish);
    moe_forward_import_page(p->forward, fresh, p->parcel);
    for (sequence *s = p->sequences; s < p->sequences + p->count; s++) {
        if (s->slot >= 0 && index < pages_for(s->start + s->tokens.count) &&
            s->pages[index] == old) {
            s->pages[index] = fresh;
        }
    }
}

static void move_sequence(probe *p, sequence *s)
{
    for (int i = 0; i < pages_for(s->start + s->done); i++) {
        move_page(p, i, s->pages[i]);
    }
    moe_forward_export_state(p->forward, s->slot, p->parcel);
    moe_forward_import_state(p->forward, s->slot, p->rubbish);
    s->slot = swap(&p->slots, s->slot);
    moe_forward_import_state(p->forward, s->slot, p->parcel);
}

/* Steps */

static moe_chunk next_chunk(const probe *p, sequence *s)
{
    int count = s->tokens.count - s->done;
    if (p->chunks.count) {
        count = moe_least(count, p->chunks.at[s->turn++ % p->chunks.count]);
    }
    return (moe_chunk){.tokens = s->tokens.at + s->done,
                       .count = count,
                       .past = s->start + s->done,
                       .pages = s->pages,
                       .slot = s->slot,
                       .outputs = moe_least(count, p->outputs)};
}

/* Has a chunk of the first sequence save the states that branches will resume from. */
static void add_saves(probe *p, moe_chunk *chunk, moe_save *saves)
{
    chunk->saves = saves;
    for (int after = 1; after <= chunk->count; after++) {
        for (sequence *s = p->sequences; s < p->sequences + p->count; s++) {
            if (s->saved == chunk->past + after) {
                s->saved_slot = take(&p->slots);
                saves[chunk->save_count++] = (moe_save){.after = after, .slot = s->saved_slot};
            }
        }
    }
}

/* A stray step has the last page and slot, which the pools leave out. */
static const float *compute(probe *p, const moe_chunk *chunks, int count)
{
    const int32_t token = 1, page = p->capacity.pages - 1;
    const moe_chunk stray = {
        .tokens = &token, .count = 1, .pages = &page, .slot = p->capacity.slots - 1, .outputs = 1};
    moe_error err;
    const float *logits = p->shortlisted;
    if ((p->strays &&
         probe_stray_step(p->forward, &stray, p->layers - p->steps++ % (p->layers + 1), &err)) ||
        (p->shortlists &&
         probe_shortlisted_step(p->forward, chunks, count, (int)p->vocab, p->shortlisted, &err))) {
        logits = NULL;
    } else if (!p->shortlists) {
        logits = moe_forward_step(p->forward, chunks, count, &err);
    }
    if (!logits) {
        die(err.message, moe_forward_is_lost(p->forward) ? " (lost)" : "");
    }
    probe_mark(p->marks, "stepped", p->forward);
    return logits;
}

/* Returns whether there was anything left to do. */
static bool step(probe *p)
{
    sequence *members[MAX_SEQUENCES];
    moe_chunk chunks[MAX_SEQUENCES];
    moe_save saves[MAX_SEQUENCES];
    int count = 0;
    /* Last first, so that the sequence with the saves does not always start at row 0. */
    for (int i = p->count - 1; i >= 0 && count < p->parallel; i--) {
        sequence *s = &p->sequences[i];
        if (s->done == s->tokens.count || s->start > p->sequences[0].done) {
            continue;
        }
        if (s->slot < 0) {
            begin(p, s);
        }
        chunks[count] = next_chunk(p, s);
        if (i == 0) {
            add_saves(p, &chunks[count], saves);
        }
        members[count++] = s;
    }
    if (count == 0) {
        return false;
    }

    const float *logits = compute(p, chunks, count);
    for (int i = 0; i < count; i++) {
        sequence *s = members[i];
        size_t floats = (size_t)chunks[i].outputs * p->vocab;
        s->done += chunks[i].count;
        memcpy(s->logits + (size_t)s->done * p->vocab - floats, logits, floats * sizeof *logits);
        logits += floats;
    }
    for (int i = 0; p->move && i < count; i++) {
        move_sequence(p, members[i]);
    }
    return true;
}

static void write_logits(const probe *p, const char *path)
{
    FILE *file = fopen(path, "wb");
    if (!file) {
        die("cannot create ", path);
    }
    for (const sequence *s = p->sequences; s < p->sequences + p->count; s++) {
        fwrite(s->logits, p->vocab * sizeof *s->logits, (size_t)s->tokens.count, file);
    }
    if (ferror(file) || fclose(file) != 0) {
        die("cannot write ", path);
    }
}

static void release(probe *p)
{
    for (sequence *s = p->sequences; s < p->sequences + p->count; s++) {
        free(s->tokens.at);
        free(s->pages);
        free(s->logits);
    }
    free(p->chunks.at);
    free(p->pages.ring.at);
    free(p->slots.ring.at);
    free(p->rubbish);
    free(p->parcel);
    free(p->shortlisted);
    moe_forward_free(p->forward);
}

int main(int argc, char **argv)
{
    static probe p;
    parse_options(&p, argc, argv);
    if (argc - optind < 3 || argc - optind - 2 > MAX_SEQUENCES) {
        die("wrong number of arguments\n", usage);
    }

    moe_error err;
    moe_checkpoint *checkpoint = moe_checkpoint_open(argv[optind], &err);
    moe_weights *weights = checkpoint ? moe_weights_bind(checkpoint, &err) : NULL;
    if (!weights) {
        die(err.message, "");
    }
    p.vocab = (size_t)weights->shape.vocab;
    for (int i = optind + 2; i < argc; i++) {
        add_sequence(&p, argv[i]);
    }

    size_capacity(&p);
    if (p.describe) {
        probe_describe(checkpoint, weights, &p.capacity);
    } else {
        start_forward(&p, weights);
        while (step(&p)) {
        }
        write_logits(&p, argv[optind + 1]);
    }

    release(&p);
    moe_weights_free(weights);
    moe_checkpoint_close(checkpoint);
    return 0;
}
