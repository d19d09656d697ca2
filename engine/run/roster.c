#include "engine/run/roster.h"

#include <math.h>
#include <stdlib.h>

#include "engine/run/deadlock.h"

/*
 * Each store has a unit beyond the first's share and the others'. When the first's prompt forks,
 * the unit that each choice will write to passes to the others, whose share may be full already.
 */
static moe_store_shape page_shape(const moe_quotas *quotas)
{
    const int pages = moe_pages_for(quotas->context);
    return (moe_store_shape){pages + quotas->aside_pages + quotas->guest_pages + 1, pages,
                             quotas->page_bytes};
}

static moe_store_shape state_shape(const moe_quotas *quotas)
{
    const int others = moe_others_states(quotas) + quotas->guest_states;
    return (moe_store_shape){1 + others + 1, quotas->parallel, quotas->state_bytes};
}

static int sequence_count(const moe_quotas *quotas)
{
    return moe_others_states(quotas) + quotas->guest_states + 2 * MOE_MAX_CHOICES;
}

static size_t sequence_bytes(const moe_quotas *quotas)
{
    const size_t numbers = (size_t)quotas->context + (size_t)moe_pages_for(quotas->context);
    return (size_t)sequence_count(quotas) * (sizeof(moe_sequence) + numbers * sizeof(int32_t));
}

/* Between two steps every sequence may end, beside what the first of them has saved. */
static moe_cache_shape cache_shape(const moe_quotas *quotas)
{
    const moe_store_shape pages = page_shape(quotas);
    return (moe_cache_shape){moe_vault_shape_of(quotas), pages.places, pages.units,
                             moe_most_stops(quotas) + sequence_count(quotas)};
}

size_t moe_roster_bytes(const moe_quotas *quotas)
{
    const moe_store_shape pages = page_shape(quotas);
    const moe_store_shape states = state_shape(quotas);
    const moe_cache_shape cache = cache_shape(quotas);
    return moe_store_bytes(&pages) + moe_store_bytes(&states) + sequence_bytes(quotas) +
           (quotas->cache_bytes ? moe_cache_bytes(&cache) : 0);
}

bool moe_roster_init(moe_roster *roster, const moe_quotas *quotas, moe_forward *forward,
                     const moe_cache_home *home)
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
    const moe_cache_shape cache = cache_shape(quotas);
    if (!quotas->cache_bytes)
        moe_vault_discard(home->file);
    else if (!(roster->cache = moe_cache_new(&cache, home, forward, roster->pages, roster->states)))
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
    moe_cache_free(roster->cache);
    moe_store_free(roster->pages);
    moe_store_free(roster->states);
    free(roster->memory);
}

bool moe_roster_has_memory(const moe_roster *roster, const moe_request *request,
                           moe_standing standing)
{
    return moe_may_enter(roster, request, standing) != MOE_REFUSED;
}

moe_fit moe_roster_may_admit(const moe_roster *roster, const moe_request *request,
                             moe_standing standing)
{
    const moe_task *task = moe_next_task(request);
    const bool lacks_room = moe_store_room(roster->pages) < moe_pages_for(task->prompt_count);
    if (moe_store_room(roster->states) < 1 || (lacks_room && !roster->cache))
        return MOE_NO_ROOM;
    if (moe_roster_has_memory(roster, request, standing))
        return MOE_FITS;
    return lacks_room ? MOE_NO_ROOM : MOE_NO_MEMORY;
}

bool moe_roster_has_room(const moe_roster *roster, const moe_task *task, const moe_match *match)
{
    const int lacking = moe_pages_for(task->prompt_count) - moe_store_room(roster->pages);
    return lacking <= 0 || lacking <= moe_match_pinned(roster->cache, match);
}

bool moe_roster_is_guest(const moe_roster *roster, const moe_task *task, moe_standing standing)
{
    return standing.states < roster->quotas.guest_states &&
           standing.pages + moe_pages_for(task->prompt_count) <= roster->quotas.guest_pages;
}

double moe_roster_part(const moe_roster *roster, int pages, int states)
{
    return fmax((double)pages / page_shape(&roster->quotas).units,
                (double)states / state_shape(&roster->quotas).units);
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

moe_fit moe_roster_seat(moe_roster *roster, moe_sequence *sequence, moe_standing standing)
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
    const moe_grant answer = moe_may_take(roster, sequence, standing, new_pages, copies_state);
    if (answer == MOE_REFUSED)
        return MOE_NO_MEMORY;

    if (answer == MOE_GRANTED_IN_FRONT) {
        TAILQ_REMOVE(&roster->live, sequence, link);
        TAILQ_INSERT_HEAD(&roster->live, sequence, link);
    }
    if (grows)
        sequence->pages[sequence->page_count++] = moe_store_take(roster->pages);
    if (copies_page)
        sequence->pages[next] = moe_store_unshare(roster->pages, sequence->pages[next]);
    if (copies_state)
        sequence->state = moe_store_unshare(roster->states, sequence->state);
    pin(roster, sequence);
    return MOE_FITS;
}

/* Lists it before `next`, or last (NULL). */
static moe_sequence *enrol(moe_roster *roster, moe_request *request, int choice, moe_sequence *next)
{
    moe_sequence *sequence = TAILQ_FIRST(&roster->spare);
    TAILQ_REMOVE(&roster->spare, sequence, link);
    roster->spare_count--;
    *sequence = (moe_sequence){.request = request,
                               .task = moe_next_task(request),
                               .choice = choice,
                               .admission = roster->admissions,
                               .reply = sequence->reply,
                               .pages = sequence->pages};
    if (next)
        TAILQ_INSERT_BEFORE(next, sequence, link);
    else
        TAILQ_INSERT_TAIL(&roster->live, sequence, link);
    request->sequences++;
    return sequence;
}

moe_fit moe_roster_admit(moe_roster *roster, moe_request *request, const moe_match *match,
                         moe_standing standing, moe_sequence **first)
{
    const moe_task *task = moe_next_task(request);
    const int pages = moe_pages_for(task->prompt_count);
    if (moe_store_room(roster->states) < 1 || !moe_roster_has_room(roster, task, match))
        return MOE_NO_ROOM;
    const moe_grant answer = moe_may_enter(roster, request, standing);
    if (answer == MOE_REFUSED)
        return MOE_NO_MEMORY;

    roster->admissions++;
    moe_sequence *next = answer == MOE_GRANTED_IN_FRONT ? TAILQ_FIRST(&roster->live) : NULL;
    moe_sequence *sequence = enrol(roster, request, 0, next);
    for (int choice = 1; choice < task->choices; choice++)
        enrol(roster, request, choice, next);
    if (roster->cache) {
        const moe_query query = moe_next_query(request);
        moe_trail_enter(roster->cache, &sequence->trail, &query, match, sequence->pages);
        sequence->page_count = sequence->trail.pages;
        sequence->computed = sequence->cached = match->tokens;
    }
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
    moe_sequence *sequence = roster->cache ? TAILQ_FIRST(&roster->live) : NULL;
    for (; sequence; sequence = TAILQ_NEXT(sequence, link))
        moe_trail_restore(roster->cache, &sequence->trail, sequence->pages, sequence->state);
}

bool moe_roster_stretch(moe_roster *roster, moe_sequence *sequence)
{
    const moe_standing no_guest = {.pages = roster->quotas.guest_pages};
    if (moe_store_room(roster->pages) < 1 ||
        moe_may_take(roster, sequence, no_guest, 1, 0) != MOE_GRANTED)
        return false;
    int32_t *added = &sequence->pages[sequence->page_count++];
    *added = moe_store_take(roster->pages);
    moe_store_pin(roster->pages, added, 1);
    return true;
}

void moe_roster_locate(moe_roster *roster, const moe_sequence *sequence, moe_chunk *chunk,
                       int32_t *places)
{
    const int count = moe_pages_for(chunk->past + chunk->count);
    for (int i = 0; i < count; i++)
        places[i] = moe_store_place(roster->pages, sequence->pages[i]);
    chunk->pages = places;
    chunk->slot = moe_store_place(roster->states, sequence->state);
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
        other->cached = first->cached;
        moe_trail_fork(&other->trail, &first->trail);
        other->began_at = first->began_at;
    }
}

/* Those from the end of its trail up to `end`, or a page of them. */
static moe_tail tail_of(const moe_sequence *sequence, int end)
{
    const moe_transcript text = moe_transcript_of(sequence);
    const int start = sequence->trail.pages * MOE_PAGE_TOKENS;
    moe_tail tail = {0};
    for (int at = start; at < end && tail.count < MOE_PAGE_TOKENS; at++)
        tail.tokens[tail.count++] = moe_token_at(&text, at);
    if (tail.count > 0)
        tail.page = sequence->pages[sequence->trail.pages];
    return tail;
}

void moe_roster_keep(moe_roster *roster, moe_sequence *sequence, int end)
{
    while (roster->cache && sequence->trail.pages < end / MOE_PAGE_TOKENS) {
        const moe_tail page = tail_of(sequence, end);
        moe_trail_extend(roster->cache, &sequence->trail, page.tokens,
                         &sequence->pages[sequence->trail.pages]);
    }
}

void moe_roster_save(moe_roster *roster, moe_sequence *sequence, int at, int32_t state)
{
    moe_roster_keep(roster, sequence, at);
    const moe_tail tail = tail_of(sequence, at);
    moe_trail_save(roster->cache, &sequence->trail, &tail, state);
}

void moe_roster_remove(moe_roster *roster, moe_sequence *sequence)
{
    if (roster->cache && sequence->page_count > 0) {
        const moe_tail tail = tail_of(sequence, sequence->computed);
        moe_trail_leave(roster->cache, &sequence->trail, &tail, sequence->state);
    }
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
    moe_cache_books books = {0};
    if (roster->cache && !moe_cache_audit(roster->cache, &books))
        return false;
    int64_t pages = books.page_references;
    int64_t states = books.state_references;
    int sequences = roster->spare_count;
    for (const moe_sequence *held = TAILQ_FIRST(&roster->live); held;
         held = TAILQ_NEXT(held, link)) {
        pages += held->page_count;
        states += held->page_count > 0;
        books.trails -= held->trail.tip != NULL;
        sequences++;
    }
    const moe_sequence *first = TAILQ_FIRST(&roster->live);
    const moe_store_shape shape = page_shape(&roster->quotas);
    if (first &&
        moe_held_behind(roster, first) - books.page_references > shape.units - shape.places)
        return false;
    return sequences == sequence_count(&roster->quotas) && books.trails == 0 &&
           moe_store_audit(roster->pages, pages, books.kept_pages) &&
           moe_store_audit(roster->states, states, 0);
}
