/*
 * Runs token ids through a model and writes the logits after each, scheduled as the options say.
 * Pages and slots hold rubbish before their first use, as they do in a server that has been busy.
 */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "engine/base/numbers.h"
#include "engine/run/scheduler.h"
#include "tests/support/logits_options.h"
#include "tests/support/probe.h"
#include "tests/support/probe_footprint.h"
#include "tests/support/probe_steps.h"

#define RUBBISH 0x55 /* large and finite in every type */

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
    logits_options options;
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

static void add_sequence(probe *p, const char *text)
{
    sequence *s = &p->sequences[p->count++];
    if (strchr(text, ':')) {
        s->start = next_number(&text, ':', 1);
        s->saved = next_number(&text, ':', 1);
        if (s->saved > s->start || s->start > p->sequences[0].tokens.count)
            die("a branch needs SAVED <= PAST <= the first sequence's length");
    }
    s->tokens = parse_list(text, 0);
    for (int i = 0; i < s->tokens.count; i++) {
        if ((size_t)s->tokens.at[i] >= p->vocab)
            die("an id is outside the vocabulary: %s", text);
    }
    s->slot = -1;
    s->turn = p->count - 1;
    s->pages = allocate((size_t)moe_pages_for(s->start + s->tokens.count), sizeof *s->pages);
    size_t floats = (size_t)s->tokens.count * p->vocab;
    s->logits = allocate(floats, sizeof *s->logits);
    for (size_t i = 0; i < floats; i++)
        s->logits[i] = NAN;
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
    if (from->ring.count < 1 || from->taken - from->returned == from->ring.count)
        die("out of pages or slots");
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
    int largest = p->options.chunks.count ? 0 : NO_LIMIT;
    for (int i = 0; i < p->options.chunks.count; i++)
        largest = moe_most(largest, p->options.chunks.at[i]);
    return moe_least(largest, s->tokens.count);
}

/* No more than the run needs, so that a sanitizer sees whatever goes past a stated capacity. */
static void size_capacity(probe *p)
{
    moe_capacity *capacity = &p->capacity;
    *capacity = p->options.capacity;
    capacity->runs = moe_least(p->count, p->options.parallel);
    capacity->pages = capacity->slots = p->options.move + p->options.strays;
    for (const sequence *s = p->sequences; s < p->sequences + p->count; s++) {
        capacity->tokens += largest_chunk(p, s);
        capacity->outputs += moe_least(largest_chunk(p, s), p->options.outputs);
        capacity->pages += moe_pages_for(s->start + s->tokens.count) - s->start / MOE_PAGE_TOKENS;
        capacity->slots += s->start ? 2 : 1;
    }
}

static void start_forward(probe *p, const moe_weights *weights)
{
    moe_error err;
    p->forward = probe_start(&p->options.gpus, weights, &p->capacity, &err);
    if (!p->forward)
        die("%s", err.message);
    p->layers = weights->shape.layers;
    p->shortlisted = allocate((size_t)p->capacity.outputs * p->vocab, sizeof(float));
    size_t page = moe_page_bytes(weights, p->capacity.key_type, p->capacity.value_type);
    size_t size = moe_most_size(page, moe_state_bytes(weights));
    p->parcel = allocate(size, 1);
    p->rubbish = memset(allocate(size, 1), RUBBISH, size);
    p->pages = new_pool(p->capacity.pages - p->options.strays, (unsigned)p->options.shuffle);
    p->slots = new_pool(p->capacity.slots - p->options.strays, (unsigned)p->options.shuffle);
    /* A page that is written can no longer be lent. */
    for (int i = 0; i < p->capacity.pages && !p->capacity.placement.caches; i++)
        moe_forward_import_page(p->forward, i, p->rubbish);
    for (int i = 0; i < p->capacity.slots; i++)
        moe_forward_import_state(p->forward, i, p->rubbish);
    if (moe_forward_is_lost(p->forward))
        die("the device failed at the start");
    probe_mark(p->options.marks, "started", p->forward);
}

/* A branch shares whole pages, and takes copies of its state and of a partly filled page. */
static void begin(probe *p, sequence *s)
{
    const int32_t *trunk = p->sequences[0].pages;
    int shared = s->start / MOE_PAGE_TOKENS;
    for (int i = 0; i < moe_pages_for(s->start + s->tokens.count); i++)
        s->pages[i] = i < shared ? trunk[i] : take(&p->pages);
    if (s->start % MOE_PAGE_TOKENS)
        moe_forward_copy_page(p->forward, s->pages[shared], trunk[shared]);
    s->slot = take(&p->slots);
    if (s->start)
        moe_forward_copy_state(p->forward, s->slot, s->saved_slot);
}

static void move_page(probe *p, int index, int old)
{
    int fresh = swap(&p->pages, old);
    moe_forward_export_page(p->forward, old, p->parcel);
    moe_forward_import_page(p->forward, old, p->rubbish);
    moe_forward_import_page(p->forward, fresh, p->parcel);
    for (sequence *s = p->sequences; s < p->sequences + p->count; s++) {
        if (s->slot >= 0 && index < moe_pages_for(s->start + s->tokens.count) &&
            s->pages[index] == old) {
            s->pages[index] = fresh;
        }
    }
}

static void move_sequence(probe *p, sequence *s)
{
    for (int i = 0; i < moe_pages_for(s->start + s->done); i++)
        move_page(p, i, s->pages[i]);
    moe_forward_export_state(p->forward, s->slot, p->parcel);
    moe_forward_import_state(p->forward, s->slot, p->rubbish);
    s->slot = swap(&p->slots, s->slot);
    moe_forward_import_state(p->forward, s->slot, p->parcel);
}

/* Steps */

static moe_chunk next_chunk(const probe *p, sequence *s)
{
    int count = s->tokens.count - s->done;
    if (p->options.chunks.count)
        count = moe_least(count, p->options.chunks.at[s->turn++ % p->options.chunks.count]);
    return (moe_chunk){.tokens = s->tokens.at + s->done,
                       .count = count,
                       .past = s->start + s->done,
                       .pages = s->pages,
                       .slot = s->slot,
                       .outputs = moe_least(count, p->options.outputs)};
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
    const int layers = p->layers - p->steps++ % (p->layers + 1);
    const float *logits = p->shortlisted;
    bool failed = p->options.strays && probe_stray_step(p->forward, &stray, layers, &err);
    if (!failed && p->options.shortlists)
        failed =
            probe_shortlisted_step(p->forward, chunks, count, (int)p->vocab, p->shortlisted, &err);
    else if (!failed)
        failed = !(logits = moe_forward_step(p->forward, chunks, count, &err));
    if (failed)
        die("%s%s", err.message, moe_forward_is_lost(p->forward) ? " (lost)" : "");
    probe_mark(p->options.marks, "stepped", p->forward);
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
    for (int i = p->count - 1; i >= 0 && count < p->options.parallel; i--) {
        sequence *s = &p->sequences[i];
        if (s->done == s->tokens.count || s->start > p->sequences[0].done)
            continue;
        if (s->slot < 0)
            begin(p, s);
        chunks[count] = next_chunk(p, s);
        if (i == 0)
            add_saves(p, &chunks[count], saves);
        members[count++] = s;
    }
    if (count == 0)
        return false;

    const float *logits = compute(p, chunks, count);
    for (int i = 0; i < count; i++) {
        sequence *s = members[i];
        size_t floats = (size_t)chunks[i].outputs * p->vocab;
        s->done += chunks[i].count;
        memcpy(s->logits + (size_t)s->done * p->vocab - floats, logits, floats * sizeof *logits);
        logits += floats;
    }
    for (int i = 0; p->options.move && i < count; i++)
        move_sequence(p, members[i]);
    return true;
}

static void write_logits(const probe *p, const char *path)
{
    FILE *file = fopen(path, "wb");
    if (!file)
        die("cannot create %s", path);
    for (const sequence *s = p->sequences; s < p->sequences + p->count; s++)
        fwrite(s->logits, p->vocab * sizeof *s->logits, (size_t)s->tokens.count, file);
    if (ferror(file) || fclose(file) != 0)
        die("cannot write %s", path);
}

static void release(probe *p)
{
    for (sequence *s = p->sequences; s < p->sequences + p->count; s++) {
        free(s->tokens.at);
        free(s->pages);
        free(s->logits);
    }
    free(p->options.chunks.at);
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
    parse_options(&p.options, argc, argv);
    moe_checkpoint *checkpoint;
    moe_weights *weights = open_weights(p.options.model, &checkpoint);
    p.vocab = (size_t)weights->shape.vocab;
    for (char **text = p.options.sequences; *text; text++)
        add_sequence(&p, *text);

    size_capacity(&p);
    if (p.options.describe) {
        probe_describe(checkpoint, weights, &p.capacity);
    } else {
        start_forward(&p, weights);
        while (step(&p)) {
        }
        write_logits(&p, p.options.output);
    }

    release(&p);
    moe_weights_free(weights);
    moe_checkpoint_close(checkpoint);
    return 0;
}
