/*
 * Takes the place of forward.h's functions in the one test program that includes it. A page holds
 * its tokens and a state holds a hash of all tokens so far. The logits are a hash of both as they
 * really are, so a wrong page, slot, copy or import changes the reply.
 */
#ifndef TESTS_RUN_FAKE_FORWARD_H
#define TESTS_RUN_FAKE_FORWARD_H

#include "engine/run/scheduler.h"
#include "tests/support/checks.h"

#define FAKE_TOKENS 50
#define FAKE_PAGES 256
#define FAKE_SLOTS 8
#define FAKE_ROWS (FAKE_SLOTS + MOE_MAX_DRAFTS)
#define FAKE_POISON 49 /* a chunk that ends in it gets NaN */

/* Zeroed, the text is noise, the MTP block is always wrong, and only tokens take time. */
static struct {
    int period;        /* after which the text repeats, but for a token in 32 */
    int guess_percent; /* in which the block has the true logits; else it is sure of the worst */
    double step_ms, round_ms;
} fake_habits;

struct moe_forward {
    moe_quotas quotas;
    int32_t pages[FAKE_PAGES][MOE_PAGE_TOKENS];
    uint64_t states[FAKE_SLOTS];
    float logits[FAKE_ROWS][FAKE_TOKENS], fetched[FAKE_ROWS][FAKE_TOKENS];
    bool broken;
    int pages_used;

    bool offers_shortlists;
    moe_shortlisting shortlisting;
    moe_filter filters[FAKE_ROWS];
    moe_edit edits[FAKE_ROWS * FAKE_TOKENS];
    uint32_t masks[FAKE_SLOTS * 2];
    moe_shortlist lists[FAKE_ROWS];

    int step_tokens; /* in the last step */
    long tokens, exports, imports, copies, fetches, saves;

    int chunk_count;
    struct fake_journal {
        int slot, drafts;
        uint64_t states[1 + MOE_MAX_DEPTH]; /* after so many of them */
    } journals[FAKE_SLOTS];
    moe_guess guesses[FAKE_SLOTS][FAKE_TOKENS];
    long drafted, accepted, rounds;
    double busy_ms;
};

static uint64_t fake_mix(uint64_t hash, uint64_t value)
{
    hash = (hash + value + 1) * 0x2545F4914F6CDD1DU;
    return hash ^ hash >> 29;
}

static void fake_logits(float *logits, uint64_t page_hash, uint64_t state, int position)
{
    for (int i = 0; i < FAKE_TOKENS; i++)
        logits[i] = (float)(fake_mix(fake_mix(page_hash, state * 3), i) % 1024) / 256;
    if (fake_habits.period && page_hash % 32)
        logits[6 + fake_mix(3, position % fake_habits.period) % 40] += 20;
    logits[FAKE_POISON] = -INFINITY;
}

static uint64_t fake_hash(const moe_forward *forward, const moe_chunk *chunk, int end)
{
    uint64_t hash = 0;
    for (int at = 0; at < end; at++)
        hash = fake_mix(hash,
                        forward->pages[chunk->pages[at / MOE_PAGE_TOKENS]][at % MOE_PAGE_TOKENS]);
    return hash;
}

static void fake_store_token(moe_forward *forward, const moe_chunk *chunk, int index)
{
    const int at = chunk->past + index, page = chunk->pages[at / MOE_PAGE_TOKENS];
    assert_in_range(page, 0, moe_pages_for(forward->quotas.context) - 1);
    forward->pages[page][at % MOE_PAGE_TOKENS] = chunk->tokens[index];
}

static void fake_store(moe_forward *forward, const moe_chunk *chunk, struct fake_journal *journal)
{
    const int certain = chunk->count - chunk->drafts;
    *journal = (struct fake_journal){.slot = chunk->slot, .drafts = chunk->drafts};
    assert_in_range(chunk->drafts, 0, forward->quotas.speculation.depth);
    assert_true(certain > 0 && chunk->outputs <= 1 + chunk->drafts);
    assert_in_range(chunk->slot, 0, forward->quotas.parallel - 1);
    assert_in_range(chunk->count, 1, forward->quotas.context - chunk->past);
    uint64_t *state = &forward->states[chunk->slot];
    if (chunk->past == 0)
        *state = 0;
    const moe_save *save = chunk->saves;
    for (int i = 0; i < chunk->count; i++) {
        fake_store_token(forward, chunk, i);
        *state = fake_mix(*state, chunk->tokens[i]);
        if (i + 1 >= certain)
            journal->states[i + 1 - certain] = *state;
        if (save < chunk->saves + chunk->save_count && save->after == i + 1) {
            assert_in_range(save->slot, 0, forward->quotas.parallel - 1);
            forward->states[save++->slot] = *state;
            forward->saves++;
        }
    }
    assert_ptr_equal(save, chunk->saves + chunk->save_count);
    *state = journal->states[0];
    forward->step_tokens += chunk->count;
    forward->drafted += chunk->drafts;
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
    forward->chunk_count = count;
    forward->busy_ms += fake_habits.step_ms;
    const long drafted = forward->drafted;
    for (int i = 0; i < count; i++)
        fake_store(forward, &chunks[i], &forward->journals[i]);
    assert_in_range(forward->drafted - drafted, 0, forward->quotas.speculation.drafts);
    assert_in_range(forward->step_tokens, 1, forward->quotas.batch);
    forward->tokens += forward->step_tokens;

    int row = 0;
    for (const moe_chunk *chunk = chunks; chunk < chunks + count; chunk++) {
        for (int i = 0; i < chunk->outputs; i++) {
            const int end = chunk->count - chunk->drafts + i;
            const uint64_t hash = fake_hash(forward, chunk, chunk->past + end);
            const uint64_t state = forward->journals[chunk - chunks].states[i];
            float *logits = forward->logits[row++];
            fake_logits(logits, hash, forward->quotas.state_bytes ? state : hash,
                        chunk->past + end);
            if (chunk->tokens[end - 1] == FAKE_POISON)
                logits[7] = NAN;
        }
    }
    return 0;
}

int moe_forward_accept(moe_forward *forward, const int *accepted, moe_error *err)
{
    (void)err;
    assert_true(forward->chunk_count > 0);
    for (int i = 0; i < forward->chunk_count; i++) {
        const struct fake_journal *journal = &forward->journals[i];
        assert_in_range(accepted[i], 0, journal->drafts);
        forward->states[journal->slot] = journal->states[accepted[i]];
        forward->accepted += accepted[i];
    }
    forward->chunk_count = 0;
    return 0;
}

const moe_guess *moe_forward_draft(moe_forward *forward, const moe_chunk *chunks, int count,
                                   int *each, moe_error *err)
{
    (void)err;
    assert_true(forward->quotas.speculation.mtp);
    assert_in_range(count, 1, forward->quotas.parallel);
    for (const moe_chunk *chunk = chunks; chunk < chunks + count; chunk++) {
        if (forward->quotas.state_bytes && !chunk->drafts)
            assert_int_equal(forward->states[chunk->slot], fake_hash(forward, chunk, chunk->past));
        fake_store_token(forward, chunk, 0);
        const uint64_t hash = fake_hash(forward, chunk, chunk->past + 1);
        const bool right = fake_mix(hash, 1) % 100 < (uint64_t)fake_habits.guess_percent;
        float logits[FAKE_TOKENS];
        fake_logits(logits, hash, hash, chunk->past + 1);
        for (int i = 0; i < FAKE_TOKENS; i++) {
            const bool is_drawn = i != 0 && i != 5 && i != FAKE_POISON;
            forward->guesses[chunk - chunks][i] =
                (moe_guess){i, is_drawn ? logits[i] * (right ? 2000.0F : -2000.0F) : -INFINITY};
        }
    }
    forward->rounds++;
    forward->busy_ms += fake_habits.round_ms;
    *each = FAKE_TOKENS;
    return forward->guesses[0];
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

/* Experts take the place of whatever the pages beyond held. */
void moe_forward_use_pages(moe_forward *f, int pages)
{
    assert_in_range(pages, 1, FAKE_PAGES);
    if (pages < f->pages_used)
        memset(f->pages[pages], 0x55, (size_t)(f->pages_used - pages) * sizeof(*f->pages));
    f->pages_used = pages;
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
