/*
 * Takes the place of forward.h's functions in the one test program that includes it. A page holds
 * its tokens and a state holds a hash of all tokens so far. The logits are a hash of both as they
 * really are, so a wrong page, slot, copy or import changes the reply.
 */
#ifndef TESTS_RUN_FAKE_FORWARD_H
#define TESTS_RUN_FAKE_FORWARD_H

#include "engine/run/scheduler.h"
#include "tests/run/checks.h"

#define FAKE_TOKENS 50
#define FAKE_PAGES 256
#define FAKE_SLOTS 8
#define FAKE_POISON 49 /* a chunk that ends in it gets NaN */

struct moe_forward {
    moe_quotas quotas;
    int32_t pages[FAKE_PAGES][MOE_PAGE_TOKENS];
    uint64_t states[FAKE_SLOTS];
    float logits[FAKE_SLOTS][FAKE_TOKENS];
    bool broken;

    int step_tokens; /* in the last step */
    long tokens, exports, imports, copies;
};

static uint64_t fake_mix(uint64_t hash, uint64_t value)
{
    hash = (hash + value + 1) * 0x2545F4914F6CDD1DU;
    return hash ^ hash >> 29;
}

static void fake_logits(float *logits, uint64_t page_hash, uint64_t state)
{
    for (int i = 0; i < FAKE_TOKENS; i++)
        logits[i] = (float)(fake_mix(fake_mix(page_hash, state * 3), i) % 1024) / 256;
    logits[FAKE_POISON] = -INFINITY;
}

static void fake_store(moe_forward *forward, const moe_chunk *chunk)
{
    assert_in_range(chunk->slot, 0, forward->quotas.parallel - 1);
    assert_in_range(chunk->count, 1, forward->quotas.context - chunk->past);
    uint64_t *state = &forward->states[chunk->slot];
    if (chunk->past == 0)
        *state = 0;
    for (int i = 0; i < chunk->count; i++) {
        const int at = chunk->past + i;
        const int page = chunk->pages[at / MOE_PAGE_TOKENS];
        assert_in_range(page, 0, moe_pages_for(forward->quotas.context) - 1);
        forward->pages[page][at % MOE_PAGE_TOKENS] = chunk->tokens[i];
        *state = fake_mix(*state, chunk->tokens[i]);
    }
    forward->step_tokens += chunk->count;
}

float *moe_forward_step(moe_forward *forward, const moe_chunk *chunks, int count, moe_error *err)
{
    if (forward->broken) {
        moe_fail(err, MOE_E_SYSTEM, "the device is lost");
        return NULL;
    }
    assert_in_range(count, 1, forward->quotas.parallel);
    forward->step_tokens = 0;
    for (int i = 0; i < count; i++)
        fake_store(forward, &chunks[i]);
    assert_in_range(forward->step_tokens, 1, forward->quotas.batch);
    forward->tokens += forward->step_tokens;

    int row = 0;
    for (const moe_chunk *chunk = chunks; chunk < chunks + count; chunk++) {
        if (!chunk->outputs)
            continue;
        uint64_t hash = 0;
        for (int at = 0; at < chunk->past + chunk->count; at++)
            hash = fake_mix(
                hash, forward->pages[chunk->pages[at / MOE_PAGE_TOKENS]][at % MOE_PAGE_TOKENS]);
        float *logits = forward->logits[row++];
        fake_logits(logits, hash, forward->states[chunk->slot]);
        if (chunk->tokens[chunk->count - 1] == FAKE_POISON)
            logits[7] = NAN;
    }
    return forward->logits[0];
}

static void fake_move(void *to, const void *from, size_t size, long *counter)
{
    memcpy(to, from, size);
    ++*counter;
}

void moe_forward_copy_page(moe_forward *f, int to, int from)
{
    fake_move(f->pages[to], f->pages[from], f->quotas.page_bytes, &f->copies);
}

void moe_forward_copy_state(moe_forward *f, int to, int from)
{
    fake_move(&f->states[to], &f->states[from], f->quotas.state_bytes, &f->copies);
}

void moe_forward_export_page(moe_forward *f, int page, void *to)
{
    fake_move(to, f->pages[page], f->quotas.page_bytes, &f->exports);
}

void moe_forward_import_page(moe_forward *f, int page, const void *from)
{
    fake_move(f->pages[page], from, f->quotas.page_bytes, &f->imports);
}

void moe_forward_export_state(moe_forward *f, int slot, void *to)
{
    fake_move(to, &f->states[slot], f->quotas.state_bytes, &f->exports);
}

void moe_forward_import_state(moe_forward *f, int slot, const void *from)
{
    fake_move(&f->states[slot], from, f->quotas.state_bytes, &f->imports);
}

#endif
