/* Runs a list of steps, drafts and acceptances on a model with an MTP block. */
#include <getopt.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "tests/support/probe.h"
#include "tests/support/probe_gpus.h"

static const char usage[] =
    "usage: drafts [--mtp FILE] [--gpus L,E,...] [--cpu-kv] [--backend PATH]\n"
    "              [--offload] MODEL COMMAND...\n"
    "  s CHUNK/CHUNK...  a step, which prints a line of logits for each token\n"
    "  d CHUNK/CHUNK...  a draft, which prints a line of TOKEN LOGIT... for each chunk\n"
    "  a N,N...          accept so many of each chunk's drafts\n"
    "  p TO,FROM         export a slot's pages, and import them as another's\n"
    "  m TO,FROM         the same with its state\n"
    "A CHUNK is SLOT,PAST,DRAFTS,SAVE_AFTER,SAVE_SLOT,ID,ID... with no save after 0.";

#define SLOTS 4
#define SLOT_PAGES 3
#define TOKENS (SLOT_PAGES * MOE_PAGE_TOKENS)
#define FIELDS 5
#define RUBBISH 0x55

typedef struct probe {
    moe_forward *forward;
    int vocab;
    void *parcel;
    int32_t pages[SLOTS * SLOT_PAGES];
    moe_error err;
} probe;

static int read_numbers(char *text, int32_t *out, int room)
{
    int count = 0;
    for (const char *word; count < room && (word = strsep(&text, ","));)
        out[count++] = (int32_t)strtol(word, NULL, 10);
    return count;
}

static void print_step(probe *p, const moe_chunk *chunks, int count)
{
    const float *logits = moe_forward_step(p->forward, chunks, count, &p->err);
    if (!logits)
        die("%s", p->err.message);
    for (const moe_chunk *chunk = chunks; chunk < chunks + count; chunk++)
        for (int i = 1; i <= chunk->outputs * p->vocab; i++)
            printf("%.9g%c", *logits++, i % p->vocab ? ' ' : '\n');
}

static void print_draft(probe *p, const moe_chunk *chunks, int count)
{
    int each;
    const moe_guess *guess = moe_forward_draft(p->forward, chunks, count, &each, &p->err);
    if (!guess)
        die("%s", p->err.message);
    for (int i = 1; i <= count * each; i++, guess++)
        printf("%d %.9g%c", guess->token, guess->logit, i % each ? ' ' : '\n');
}

static void run_chunks(probe *p, char *text, bool drafting)
{
    int32_t numbers[SLOTS][FIELDS + TOKENS] = {0};
    moe_chunk chunks[SLOTS];
    moe_save saves[SLOTS];
    int count = 0;
    for (char *part; count < SLOTS && (part = strsep(&text, "/")); count++) {
        int32_t *n = numbers[count];
        const int tokens = read_numbers(part, n, FIELDS + TOKENS) - FIELDS;
        saves[count] = (moe_save){n[3], n[4]};
        chunks[count] = (moe_chunk){.tokens = n + FIELDS,
                                    .count = tokens,
                                    .past = n[1],
                                    .pages = p->pages + n[0] * SLOT_PAGES,
                                    .slot = n[0],
                                    .outputs = drafting ? 0 : tokens,
                                    .saves = &saves[count],
                                    .save_count = n[3] > 0,
                                    .drafts = n[2]};
    }
    (drafting ? print_draft : print_step)(p, chunks, count);
}

static void run_command(probe *p, char kind, char *text)
{
    if (kind == 's' || kind == 'd') {
        run_chunks(p, text, kind == 'd');
        return;
    }
    int32_t n[SLOTS] = {0};
    read_numbers(text, n, SLOTS);
    if (kind == 'a' && moe_forward_accept(p->forward, n, &p->err))
        die("%s", p->err.message);
    if (kind == 'm') {
        moe_forward_export_state(p->forward, n[1], p->parcel);
        moe_forward_import_state(p->forward, n[0], p->parcel);
    }
    for (int i = 0; kind == 'p' && i < SLOT_PAGES; i++) {
        moe_forward_export_page(p->forward, p->pages[n[1] * SLOT_PAGES + i], p->parcel);
        moe_forward_import_page(p->forward, p->pages[n[0] * SLOT_PAGES + i], p->parcel);
    }
}

/* Pages and slots hold rubbish before their first use. */
static void start(probe *p, const probe_gpus *gpus, const moe_weights *weights,
                  const moe_capacity *capacity)
{
    const size_t size = moe_page_bytes(weights, MOE_F16, MOE_F16) + moe_state_bytes(weights);
    p->vocab = weights->shape.vocab;
    p->forward = probe_start(gpus, weights, capacity, &p->err);
    p->parcel = allocate(size, 1);
    if (!p->forward)
        die("%s", p->err.message);
    memset(p->parcel, RUBBISH, size);
    for (int i = 0; i < capacity->pages; i++) {
        p->pages[i] = capacity->pages - 1 - i;
        moe_forward_import_page(p->forward, i, p->parcel);
    }
    for (int i = 0; i < SLOTS; i++)
        moe_forward_import_state(p->forward, i, p->parcel);
}

static const char *read_options(int argc, char **argv, probe_gpus *gpus, moe_placement *placement)
{
    static const struct option options[] = {
        {"mtp", required_argument, NULL, 'm'}, {"gpus", required_argument, NULL, 'g'},
        {"cpu-kv", no_argument, NULL, 'k'},    {"backend", required_argument, NULL, 'b'},
        {"offload", no_argument, NULL, 'o'},   {0}};
    const char *mtp = NULL;
    for (int option; (option = getopt_long(argc, argv, "", options, NULL)) != -1;) {
        if (option == 'm')
            mtp = optarg;
        else if (option == 'g')
            probe_parse_gpus(placement, optarg);
        else if (option == 'k')
            placement->cpu_kv = true;
        else if (option == 'o')
            placement->streams = placement->caches = gpus->fills = true;
        else if (option == 'b')
            gpus->backend = optarg;
        else
            die("%s", usage);
    }
    for (int i = 0; i < placement->gpu_count; i++)
        placement->cache_bytes[i] = 1 << 20;
    if (optind == argc)
        die("%s", usage);
    return mtp;
}

int main(int argc, char **argv)
{
    static probe p;
    probe_gpus gpus = {.no_arena = true, .streamed_to = "both"};
    moe_capacity capacity = {TOKENS,      SLOTS,   TOKENS,  SLOTS * SLOT_PAGES,
                             SLOTS,       MOE_F16, MOE_F16, {moe_cpu_best_tier(), 2, 2},
                             .drafts = 40};
    const char *mtp = read_options(argc, argv, &gpus, &capacity.placement);
    moe_checkpoint *model;
    moe_weights *trunk = open_weights(argv[optind], &model);
    moe_checkpoint *block = moe_checkpoint_open(mtp ? mtp : argv[optind], &p.err);
    moe_weights *weights = block ? moe_weights_bind_mtp(trunk, block, &p.err) : NULL;
    if (!weights)
        die("%s", p.err.message);

    start(&p, &gpus, weights, &capacity);
    for (int i = optind + 1; i + 1 < argc; i += 2)
        run_command(&p, argv[i][0], argv[i + 1]);

    moe_forward_free(p.forward);
    free(p.parcel);
    moe_weights_free(weights);
    moe_weights_free(trunk);
    moe_checkpoint_close(block);
    moe_checkpoint_close(model);
    return 0;
}
