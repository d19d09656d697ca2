#include "engine/run/roster.h"

#include <stdlib.h>

static int others_states(const moe_quotas *quotas)
{
    return quotas->parallel - 1 + quotas->aside_states;
}

/*
 * Each store has a unit beyond the oldest's share and the others'. When the oldest copies a shared
 * unit to write to it, the original passes to the others, whose share may be full already.
 */
static moe_store_shape page_shape(const moe_quotas *quotas)
{
    const int pages = moe_pages_for(quotas->context);
    return (moe_store_shape){pages + quotas->aside_pages + 1, pages, quotas->page_bytes};
}

static moe_store_shape state_shape(const moe_quotas *quotas)
{
    return (moe_store_shape){1 + others_states(quotas) + 1, quotas->parallel, quotas->state_bytes};
}

static int sequence_count(const moe_quotas *quotas)
{
    return others_states(quotas) + 2 * MOE_MAX_CHOICES;
}

static size_t sequence_bytes(const moe_quotas *quotas)
{
    const size_t numbers = (size_t)quotas->context + (size_t)moe_pages_for(quotas->context);
    return (size_t)sequence_count(quotas) * (sizeof(moe_sequence) + numbers * sizeof(int32_t));
}

size_t moe_roster_bytes(const moe_quotas *quotas)
{
    const moe_store_shape pages = page_shape(quotas);
    const moe_store_shape states = state_shape(quotas);
    return moe_store_bytes(&pages) + moe_store_bytes(&states) + sequence_bytes(quotas);
}

bool moe_roster_init(moe_roster *roster, const moe_quotas *quotas, moe_forward *forward)
{
    static const moe_movers page_movers = {moe_forward_copy_page, moe_forward_export_page,
                                           moe_forward_import_page};
    static const moe_movers state_movers = {moe_forward_copy_state, moe_forward_export_state,
                                            moe_forward_import_state};
    const moe_store_shape pages = page_shape(quotas);
    const moe_store_shape states = state_shape(quotas);
    *roster = (moe_roster){.quotas = *quotas,
                           .pages = moe_store_new(&pages, &page_movers, forward),
                           .states = moe_store_new(&states, &state_movers, forward),
                           .spare_count = sequence_count(quotas),
                           .memory = malloc(sequence_bytes(quotas))};
    TAILQ_INIT(&roster->live);
    TAILQ_INIT(&roster->spare);
    if (!roster->pages || !roster->states || !roster->memory)
        return false;

    moe_sequence *sequences = roster->memory;
    int32_t *numbers = (int32_t *)(sequences + roster->spare_count);
    for (int i = 0; i < roster->spare_count; i++) {
        sequences[i] = (moe_sequence){.reply = numbers, .pages = numbers + quotas->context};
        numbers += quotas->context + pages.places;
        TAILQ_INSERT_TAIL(&roster->spare, &sequences[i], link);
    }
    return true;
}

void moe_roster_free(moe_roster *roster)
{
    moe_store_free(roster->pages);
    moe_store_free(roster->states);
    free(roster->memory);
}

/* Whether the rule lets a sequence, or a newcomer (NULL), take so many more pages and states. */
static bool may_take(const moe_roster *roster, const moe_sequence *sequence, int pages, int states)
{
    const moe_sequence *oldest = TAILQ_FIRST(&roster->live);
    if (sequence == oldest)
        return true;
    const int pages_after = moe_store_used(roster->pages) - oldest->page_count + pages;
    const int states_after = moe_store_used(roster->states) - 1 + states;
    return (pages == 0 || pages_after <= roster->quotas.aside_pages) &&
           (states == 0 || states_after <= others_states(&roster->quotas));
}

void moe_roster_unseat_all(moe_roster *roster)
{
    moe_store_unpin_all(roster->pages);
    moe_store_unpin_all(roster->states);
}

static void pin(moe_roster *roster, const moe_sequence *sequence)
{
    moe_store_pin(roster->pages, sequence->pages, sequence->page_count);
    moe_store_pin(roster->states, &sequence->state, 1);
}

moe_fit moe_roster_seat(moe_roster *roster, moe_sequence *sequence)
{
    const int next = sequence->computed / MOE_PAGE_TOKENS; /* the page that it writes to */
    const bool grows = next == sequence->page_count;
    const bool copies_page = !grows && moe_store_is_shared(roster->pages, sequence->pages[next]);
    const bool copies_state = moe_store_is_shared(roster->states, sequence->state);

    const int kept = sequence->page_count - copies_page;
    const int new_pages = grows || copies_page;
    const int room = moe_store_unpinned(roster->pages, sequence->pages, kept) + new_pages;
    if (moe_store_room(roster->states) < 1 || moe_store_room(roster->pages) < room)
        return MOE_NO_ROOM;
    if (!may_take(roster, sequence, new_pages, copies_state))
        return MOE_NO_MEMORY;

    if (grows)
        sequence->pages[sequence->page_count++] = moe_store_take(roster->pages);
    if (copies_page)
        sequence->pages[next] = moe_store_unshare(roster->pages, sequence->pages[next]);
    if (copies_state)
        sequence->state = moe_store_unshare(roster->states, sequence->state);
    pin(roster, sequence);
    return MOE_FITS;
}

static moe_sequence *enrol(moe_roster *roster, moe_request *request, const moe_task *task,
                           int choice)
{
    moe_sequence *sequence = TAILQ_FIRST(&roster->spare);
    TAILQ_REMOVE(&roster->spare, sequence, link);
    roster->spare_count--;
    *sequence = (moe_sequence){.request = request,
                               .task = task,
                               .choice = choice,
                               .admission = roster->admissions,
                               .reply = sequence->reply,
                               .pages = sequence->pages};
    TAILQ_INSERT_TAIL(&roster->live, sequence, link);
    request->sequences++;
    return sequence;
}

moe_fit moe_roster_admit(moe_roster *roster, moe_request *request, const moe_task *task,
                         moe_sequence **first)
{
    const int pages = moe_pages_for(task->prompt_count);
    if (moe_store_room(roster->states) < 1 || moe_store_room(roster->pages) < pages)
        return MOE_NO_ROOM;
    if (roster->spare_count < task->choices || !may_take(roster, NULL, pages, 1))
        return MOE_NO_MEMORY;

    roster->admissions++;
    moe_sequence *sequence = enrol(roster, request, task, 0);
    for (int choice = 1; choice < task->choices; choice++)
        enrol(roster, request, task, choice);
    while (sequence->page_count < pages)
        sequence->pages[sequence->page_count++] = moe_store_take(roster->pages);
    sequence->state = moe_store_take(roster->states);
    pin(roster, sequence);
    *first = sequence;
    return MOE_FITS;
}

void moe_roster_settle(moe_roster *roster)
{
    moe_store_settle(roster->pages);
    moe_store_settle(roster->states);
}

int moe_roster_locate(moe_roster *roster, const moe_sequence *sequence, moe_chunk *chunk,
                      int32_t *places)
{
    const int count = moe_pages_for(chunk->past + chunk->count);
    for (int i = 0; i < count; i++)
        places[i] = moe_store_place(roster->pages, sequence->pages[i]);
    chunk->pages = places;
    chunk->slot = moe_store_place(roster->states, sequence->state);
    return count;
}

void moe_roster_fork(moe_roster *roster, const moe_sequence *first)
{
    moe_sequence *other = TAILQ_NEXT(first, link);
    for (; other && other->admission == first->admission; other = TAILQ_NEXT(other, link)) {
        for (int i = 0; i < first->page_count; i++) {
            other->pages[i] = first->pages[i];
            moe_store_share(roster->pages, first->pages[i]);
        }
        other->page_count = first->page_count;
        other->state = first->state;
        moe_store_share(roster->states, first->state);
        other->computed = first->computed;
        other->began_at = first->began_at;
    }
}

void moe_roster_remove(moe_roster *roster, moe_sequence *sequence)
{
    if (sequence->page_count > 0)
        moe_store_release(roster->states, sequence->state);
    while (sequence->page_count > 0)
        moe_store_release(roster->pages, sequence->pages[--sequence->page_count]);
    sequence->request->sequences--;
    sequence->request = NULL;
    TAILQ_REMOVE(&roster->live, sequence, link);
    TAILQ_INSERT_HEAD(&roster->spare, sequence, link);
    roster->spare_count++;
}

bool moe_roster_audit(const moe_roster *roster)
{
    int64_t pages = 0;
    int64_t states = 0;
    int sequences = roster->spare_count;
    for (const moe_sequence *held = TAILQ_FIRST(&roster->live); held;
         held = TAILQ_NEXT(held, link)) {
        pages += held->page_count;
        states += held->page_count > 0;
        sequences++;
    }
    return sequences == sequence_count(&roster->quotas) && moe_store_audit(roster->pages, pages) &&
           moe_store_audit(roster->states, states);
}
