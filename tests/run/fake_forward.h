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
    float logits[FAKE_SLOTS][FAKE_TOKENS], fetched[FAKE_SLOTS][FAKE_TOKENS];
    bool broken;

    bool offers_shortlists;
    moe_shortlisting shortlisting;
    moe_filter filters[FAKE_SLOTS];
    moe_edit edits[FAKE_SLOTS * FAKE_TOKENS];
    uint32_t masks[FAKE_SLOTS * 2];
    moe_shortlist lists[FAKE_SLOTS];

    int step_tokens; /* in the last step */
    long tokens, exports, imports, copies, fetches, saves;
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
    const moe_save *save = chunk->saves;
    for (int i = 0; i < chunk->count; i++) {
        const int at = chunk->past + i;
        const int page = chunk->pages[at / MOE_PAGE_TOKENS];
        assert_in_range(page, 0, moe_pages_for(forward->quotas.context) - 1);
        forward->pages[page][at % MOE_PAGE_TOKENS] = chunk->tokens[i];
        *state = fake_mix(*state, chunk->tokens[i]);
        if (save < chunk->saves + chunk->save_count && save->after == i + 1) {
            assert_in_range(save->slot, 0, forward->quotas.parallel - 1);
            forward->states[save++->slot] = *state;
            forward->saves++;
        }
    }
    assert_ptr_equal(save, chunk->saves + chunk->save_count);
    forward->step_tokens += chunk->count;
}

int moe_forward_start(moe_forward *forward, const moe_chunk *chunks, int count, moe_error *err)
{
    if (forward->broken)
        return moe_fail(err, MOE_E_SYSTEM, "the device is lost");
    forward->shortlisting = (moe_shortlisting){.filters = forward->filters,
                                               .edits = forward->edits,
                                               .masks = forward->masks,
                                               .lists = forward->lists};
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
        fake_logits(logits, hash,
                    forward->quotas.state_bytes ? forward->states[chunk->slot] : hash);
        if (chunk->tokens[chunk->count - 1] == FAKE_POISON)
            logits[7] = NAN;
    }
    return 0;
}

bool moe_forward_is_lost(const moe_forward *forward)
{
    return forward->broken;
}

moe_shortlisting *moe_forward_shortlisting(moe_forward *forward)
{
    return forward->offers_shortlists ? &forward->shortlisting : NULL;
}

static void fake_shortlist(moe_forward *forward, const moe_filter *filter, moe_shortlist *list)
{
    const int tokens = forward->shortlisting.tokens;
    float scores[FAKE_TOKENS];
    memcpy(scores, forward->logits[filter->row], sizeof(scores));
    for (int i = 0; i < filter->edits; i++) {
        const moe_edit *edit = &forward->edits[filter->first_edit + i];
        assert_in_range(edit->token, i ? edit[-1].token + 1 : 0, tokens - 1);
        float score = scores[edit->token] + edit->bias;
        const uint32_t uses = edit->seen / 2;
        if (edit->seen)
            score = score < 0 ? score * filter->repetition : score / filter->repetition;
        scores[edit->token] =
            score - (uses ? filter->presence + filter->frequency * (float)uses : 0);
    }
    assert_true(filter->mask < forward->shortlisting.mask_count);
    for (int token = 0; filter->mask >= 0 && token < tokens; token++)
        if (!(forward->masks[filter->mask * moe_mask_words(tokens) + token / 32] >> token % 32 & 1))
            scores[token] += -INFINITY;

    list->count = 0;
    for (int token = tokens - 1; token >= 0; token--) {
        if (isnan(scores[token])) {
            list->count = MOE_NO_SHORTLIST;
            return;
        }
        int better = 0;
        for (int other = 0; other < tokens; other++)
            better += scores[other] > scores[token];
        if (better < filter->top_k && scores[token] > -INFINITY) {
            list->tokens[list->count] = token;
            list->scores[list->count++] = scores[token];
        }
    }
}

int moe_forward_finish(moe_forward *forward, moe_error *err)
{
    (void)err;
    for (int i = 0; i < forward->shortlisting.filter_count; i++)
        fake_shortlist(forward, &forward->filters[i], &forward->lists[i]);
    return 0;
}

float *moe_forward_logits(moe_forward *forward, int first, int count, moe_error *err)
{
    (void)err;
    forward->fetches += count;
    return memcpy(forward->fetched[first], forward->logits[first],
                  count * sizeof(forward->logits[0]));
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
    if (f->broken)
        return;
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
