/*
 * Steps of a stand-in with the 35B's layers, marked in the emulator's report so that their costs
 * can be read there: a prompt and the same prompt again, and then decoding and verifying, a few
 * times.
 */
#include <stdlib.h>
#include <string.h>

#include "engine/base/numbers.h"
#include "engine/check/stand_in.h"
#include "tests/support/probe.h"
#include "tests/support/probe_gpus.h"

static const char usage[] =
    "usage: counts BACKEND REPORT resident|cpu|cached LAYERS EXPERTS VOCAB PROMPT CONTEXT";

#define REPEATS 3
#define DRAFTS 3

typedef struct run {
    moe_forward *forward;
    const char *report;
    int32_t *tokens, *pages;
} run;

/* It ends in shortlists, with a penalty that has one more token at each position. */
static void step(const run *r, const char *name, moe_chunk chunk)
{
    moe_error err;
    chunk.pages = r->pages;
    chunk.outputs = 1 + chunk.drafts;
    if (moe_forward_start(r->forward, &chunk, 1, &err))
        die("%s", err.message);
    moe_shortlisting *asked = moe_forward_shortlisting(r->forward);
    for (; asked->edit_count <= chunk.past % 16; asked->edit_count++)
        asked->edits[asked->edit_count] = (moe_edit){.token = asked->edit_count, .seen = 2};
    for (int row = 0; row < chunk.outputs; row++) {
        asked->filters[asked->filter_count++] = (moe_filter){
            row, 20, -1, .edits = asked->edit_count, .repetition = 1, .presence = 1.5f};
    }
    if (moe_forward_finish(r->forward, &err))
        die("%s", err.message);
    if (asked->lists->count < 20)
        die("the logits are not finite");
    probe_mark(r->report, name, r->forward);
}

static moe_capacity capacity_for(const char *placed, const moe_shape *shape, int prompt,
                                 int context)
{
    moe_capacity capacity = {.tokens = moe_most(prompt, 1 + DRAFTS),
                             .runs = 1,
                             .outputs = 1 + DRAFTS,
                             .pages = (context + prompt) / MOE_PAGE_TOKENS + 2,
                             .slots = 1,
                             .key_type = MOE_Q8_0,
                             .value_type = MOE_Q8_0,
                             .cpu = {moe_cpu_best_tier(), 1, 1},
                             .placement = {1, .layers = {shape->layers}},
                             .drafts = DRAFTS};
    moe_placement *placement = &capacity.placement;
    placement->expert_layers[0] = strcmp(placed, "resident") == 0 ? shape->layers : 0;
    placement->streams = true;
    placement->caches = strcmp(placed, "cached") == 0;
    /* An eighth of the experts, at about 2 MB each. */
    placement->cache_bytes[0] = (size_t)shape->layers * shape->experts * 2000000 / 8;
    return capacity;
}

int main(int argc, char **argv)
{
    if (argc != 9)
        die("%s", usage);
    moe_recipe recipe = moe_recipe_35b;
    recipe.shape.layers = parse_number(argv[4], 0);
    recipe.shape.experts = parse_number(argv[5], 0);
    recipe.shape.vocab = parse_number(argv[6], 0);
    recipe.attention_interval = moe_least(recipe.shape.layers, 4);
    const int prompt = parse_number(argv[7], 0), context = parse_number(argv[8], 0);
    const moe_capacity capacity = capacity_for(argv[3], &recipe.shape, prompt, context);

    moe_stand_in model;
    moe_error err;
    const probe_gpus gpus = {argv[1], .streamed_to = "gpu"};
    run r = {NULL, argv[2], allocate(capacity.tokens, sizeof(int32_t)),
             allocate(capacity.pages, sizeof(int32_t))};
    if (moe_stand_in_make(&model, &recipe, 1))
        die("out of memory");
    if (!(r.forward = probe_start(&gpus, &model.weights, &capacity, &err)))
        die("%s", err.message);
    for (int i = 0; i < capacity.tokens; i++)
        r.tokens[i] = i % recipe.shape.vocab;
    for (int i = 0; i < capacity.pages; i++)
        r.pages[i] = i;

    probe_mark(r.report, "started", r.forward);
    for (int i = 0; prompt && i < 2; i++)
        step(&r, "prefill", (moe_chunk){r.tokens, .count = prompt});
    for (int i = 0; context && i < REPEATS; i++)
        step(&r, "decode", (moe_chunk){r.tokens + i, 1, .past = context + i});
    for (int i = 0; context && i < REPEATS; i++)
        step(&r, "verify", (moe_chunk){r.tokens, 1 + DRAFTS, context + i, .drafts = DRAFTS});
    moe_forward_free(r.forward);
    moe_stand_in_free(&model);
    free(r.tokens);
    free(r.pages);
    return 0;
}
