/*
 * Who runs in a step. Seats are offered one at a time to the key with the best case for another.
 * A key offers its sequences oldest first and, if all were seated, its queued requests in order.
 */
#include <limits.h>
#include <math.h>

#include "engine/run/step.h"

/*
 * Keys that cannot be seated together take turns. Changing over moves memory, so whoever sits
 * stays until another is so many steps further behind, and a step more for so many tokens to move.
 */
#define LEAST_TURN 2.0
#define TOKENS_MOVED_IN_A_STEP 1024.0

/* A seat is weighed as if kept for this many turns, and no credit is worth more. */
#define HORIZON 4.0

typedef struct seating {
    moe_scheduler *scheduler;
    double now;
    bool stuck; /* a first try has seated nobody */
    double turn_steps;
    double weight; /* of the keys that have something to run */

    /* Of the keys that lacked memory in the last step, the one that is owed the most of it. */
    const moe_party *waiter;
    uint64_t earliest_admission; /* of those that are live */
} seating;

/* Pace */

/* The tokens that a request's pace leaves it. If none, notes when it could go on. */
static int pace_allows(const seating *s, const moe_request *request)
{
    const moe_pace *pace = &request->pace;
    const double grown = pace->per_second * (s->now - request->paced_at) / 1000;
    const double left = (double)pace->allowance + grown - (double)request->charged;
    if (left < 1 && pace->per_second > 0)
        s->scheduler->paced_till =
            fmin(s->scheduler->paced_till, s->now + (1 - left) * 1000 / pace->per_second);
    return (int)fmax(0, fmin(left, INT_MAX));
}

static void set_spendable(const seating *s, moe_request *request)
{
    request->spendable = request->party->turn.unpaced ? INT_MAX : pace_allows(s, request);
}

static bool may_run(const seating *s, const moe_sequence *sequence)
{
    moe_request *request = sequence->request;
    if (sequence->page_count == 0 || request->paused)
        return false;
    set_spendable(s, request);
    return request->spendable > 0 && !sequence->awaits_image;
}

static moe_request *first_to_admit(const seating *s, moe_request *from)
{
    while (from && (from->paused || !pace_allows(s, from)))
        from = TAILQ_NEXT(from, link);
    return from;
}

/* Before any seat is offered */

static const moe_party *find_waiter(const moe_scheduler *scheduler)
{
    const moe_party *found = NULL;
    for (const moe_party *party = moe_first_party(scheduler); party; party = moe_next_party(party))
        if (party->short_since &&
            (!found || moe_party_lag(party, MOE_MEMORY) > moe_party_lag(found, MOE_MEMORY)))
            found = party;
    return found;
}

static bool yields_memory(const seating *s, const moe_party *party)
{
    return s->waiter && moe_party_lag(s->waiter, MOE_MEMORY) > moe_party_lag(party, MOE_MEMORY);
}

/*
 * A paced reply is never cut, so the only way to have its memory back is to let it finish. That is
 * done if its key has more than its share, or if nothing else can run.
 */
static bool is_in_the_way(const seating *s, const moe_party *party)
{
    if (!s->stuck)
        return yields_memory(s, party) && party->claims[MOE_MEMORY].credit < 0;
    for (const moe_party *other = moe_first_party(s->scheduler); other;
         other = moe_next_party(other))
        if (other != party && other->short_since)
            return true;
    return false;
}

static void list_sequences(seating *s)
{
    moe_sequence *sequence = TAILQ_LAST(&s->scheduler->roster.live, moe_sequences);
    s->earliest_admission = UINT64_MAX;
    for (; sequence; sequence = TAILQ_PREV(sequence, moe_sequences, link)) {
        struct moe_turn *turn = &sequence->request->party->turn;
        turn->oldest = sequence;
        turn->held_pages += sequence->page_count;
        turn->held_states += sequence->page_count > 0;
        if (sequence->admission < s->earliest_admission)
            s->earliest_admission = sequence->admission;
        if (may_run(s, sequence)) {
            sequence->next_of_party = turn->next_sequence;
            turn->next_sequence = sequence;
        }
    }
}

static bool has_candidate(const moe_party *party)
{
    return party->turn.next_sequence || party->turn.next_request;
}

static void prepare(seating *s)
{
    moe_scheduler *scheduler = s->scheduler;
    s->waiter = find_waiter(scheduler);
    for (moe_party *party = moe_first_party(scheduler); party; party = moe_next_party(party))
        party->turn = (struct moe_turn){.fresh = !party->claims[MOE_SEATS].active,
                                        .unpaced = is_in_the_way(s, party)};
    list_sequences(s);

    /* A change between two keys moves no more than the smaller one holds. */
    int most = 0;
    int second = 0;
    for (moe_party *party = moe_first_party(scheduler); party; party = moe_next_party(party)) {
        party->turn.next_request = first_to_admit(s, TAILQ_FIRST(&party->queue));
        party->claims[MOE_SEATS].active = has_candidate(party);
        const int pages = party->turn.next_sequence ? party->turn.held_pages : 0;
        second = moe_most(second, moe_least(pages, most));
        most = moe_most(most, pages);
    }
    s->turn_steps = LEAST_TURN + second * MOE_PAGE_TOKENS / TOKENS_MOVED_IN_A_STEP;
    s->weight = moe_parties_weight(&scheduler->parties, MOE_SEATS);
}

/* Offering seats */

static double seated_part(const seating *s, const moe_party *party)
{
    const moe_quotas *quotas = &s->scheduler->roster.quotas;
    return fmax((double)party->turn.seats / quotas->parallel,
                (double)party->turn.seated_pages / moe_pages_for(quotas->context));
}

/* In steps that the key is behind. A newcomer does not have to wait for a turn to end. */
static double case_for_a_seat(const seating *s, const moe_party *party)
{
    const struct moe_turn *turn = &party->turn;
    const double kept = HORIZON * s->turn_steps * seated_part(s, party);
    const double behind = (party->claims[MOE_SEATS].credit - kept) * s->weight / party->weight;
    if (turn->fresh && !turn->seats)
        return behind + 1.5 * s->turn_steps;
    const bool sits =
        turn->next_sequence && turn->next_sequence->seated_in + 1 == s->scheduler->round;
    return sits ? behind + s->turn_steps : behind;
}

static moe_party *next_in_line(const seating *s)
{
    moe_party *found = NULL;
    double best = 0;
    for (moe_party *party = moe_first_party(s->scheduler); party; party = moe_next_party(party)) {
        if (!has_candidate(party))
            continue;
        const double strength = case_for_a_seat(s, party);
        if (!found || strength > best) {
            found = party;
            best = strength;
        }
    }
    return found;
}

/* For one of the key's sequences, or for a new one (NULL). */
static moe_standing standing_of(const moe_party *party, const moe_sequence *sequence)
{
    const struct moe_turn *turn = &party->turn;
    return (moe_standing){turn->held_pages, turn->held_states, sequence == turn->oldest};
}

static bool record_fit(moe_scheduler *scheduler, moe_party *party, moe_sequence *sequence,
                       moe_fit fit)
{
    struct moe_turn *turn = &party->turn;
    scheduler->starved |= fit == MOE_NO_MEMORY;
    turn->lacks_memory |= fit == MOE_NO_MEMORY;
    turn->lacks_room |= fit == MOE_NO_ROOM;
    if (fit != MOE_FITS)
        return false;
    scheduler->seats[scheduler->seat_count++] = (moe_seat){.sequence = sequence};
    sequence->seated_in = scheduler->round;
    if (turn->seats++ == 0)
        turn->first_seated = sequence;
    return true;
}

static void seat_sequence(moe_scheduler *scheduler, moe_party *party)
{
    struct moe_turn *turn = &party->turn;
    moe_sequence *sequence = turn->next_sequence;
    const int pages = sequence->page_count;
    const moe_fit fit = moe_roster_seat(&scheduler->roster, sequence, standing_of(party, sequence));
    turn->held_pages += sequence->page_count - pages;
    turn->next_sequence = sequence->next_of_party;
    if (!record_fit(scheduler, party, sequence, fit))
        turn->next_request = NULL;
}

/* What comes free is kept for the waiter. Guests may pass while it waits for those before it. */
static bool must_wait(const seating *s, const moe_party *party, const moe_task *task)
{
    return yields_memory(s, party) &&
           !(s->earliest_admission < s->waiter->short_since &&
             moe_roster_is_guest(&s->scheduler->roster, task, standing_of(party, NULL)));
}

/* Matching a long prompt is slow, so one that did not fit is tried again only in other room. */
static moe_fit fit_of(const seating *s, const moe_party *party, const moe_request *request)
{
    const moe_roster *roster = &s->scheduler->roster;
    if (request->arrival.no_room_at == 1 + moe_store_room(roster->pages))
        return MOE_NO_ROOM;
    return moe_roster_may_admit(roster, request, standing_of(party, NULL));
}

typedef enum {
    ADMITTED,
    REFUSED,
    DEFERRED, /* for its own good, so others may pass */
} admission;

/* A request with more tasks goes to the back, so that it takes turns with the others. */
static admission admit(const seating *s, moe_party *party, moe_request *request)
{
    if (must_wait(s, party, moe_next_task(request))) {
        party->turn.lacks_memory = true;
        return REFUSED;
    }
    moe_roster *roster = &s->scheduler->roster;
    moe_sequence *first = NULL;
    moe_match match = {0};
    moe_fit fit = fit_of(s, party, request);
    if (fit == MOE_FITS) {
        if (moe_awaits_prompt(s->scheduler, request, s->stuck, &match))
            return DEFERRED;
        fit = moe_roster_admit(roster, request, &match, standing_of(party, NULL), &first);
        request->arrival.no_room_at = 1 + moe_store_room(roster->pages);
    }
    if (!record_fit(s->scheduler, party, first, fit))
        return REFUSED;

    moe_note_outcome(request, &match);
    party->turn.held_pages += first->page_count;
    party->turn.held_states++;
    party->turn.admitted = true;
    if (!party->turn.oldest)
        party->turn.oldest = first;
    set_spendable(s, request);
    request->refused_at = 0;
    TAILQ_REMOVE(&party->queue, request, link);
    if (++request->next_task < request->task_count)
        TAILQ_INSERT_TAIL(&party->queue, request, link);
    if (request->next_task == 1)
        request->receiver->started(request);
    return ADMITTED;
}

/* The key's others may pass a request that does not fit while it waits for those before it. */
static bool may_pass(const moe_scheduler *scheduler, moe_request *refused)
{
    const moe_sequence *oldest = refused->party->turn.first_seated;
    if (!refused->refused_at)
        refused->refused_at = scheduler->roster.admissions + 1;
    return oldest && oldest->admission < refused->refused_at;
}

static void admit_one(const seating *s, moe_party *party)
{
    moe_request *next = party->turn.next_request;
    party->turn.next_request = NULL;
    for (; next; next = first_to_admit(s, TAILQ_NEXT(next, link))) {
        const admission answer = admit(s, party, next);
        if (answer == ADMITTED) {
            party->turn.next_request = first_to_admit(s, TAILQ_FIRST(&party->queue));
            return;
        }
        if (answer == REFUSED && !may_pass(s->scheduler, next))
            return;
    }
}

/* Afterwards */

/* Also if it never came to the question, since the seats ran out first. */
static bool lacks_memory(const seating *s, const moe_party *party)
{
    const moe_request *request = first_to_admit(s, TAILQ_FIRST(&party->queue));
    if (party->turn.lacks_memory || !request)
        return party->turn.lacks_memory;
    return must_wait(s, party, moe_next_task(request)) ||
           !moe_roster_has_memory(&s->scheduler->roster, request, standing_of(party, NULL));
}

static void write_claims(const seating *s)
{
    const moe_roster *roster = &s->scheduler->roster;
    for (moe_party *party = moe_first_party(s->scheduler); party; party = moe_next_party(party)) {
        const struct moe_turn *turn = &party->turn;
        moe_claim *seats = &party->claims[MOE_SEATS];
        seats->used = seated_part(s, party);
        seats->denied = turn->lacks_room || turn->lacks_memory || has_candidate(party);

        moe_claim *memory = &party->claims[MOE_MEMORY];
        memory->used = moe_roster_part(roster, turn->held_pages, turn->held_states);
        memory->denied = lacks_memory(s, party);
        memory->active = memory->denied || turn->oldest;
    }
    for (moe_party *party = moe_first_party(s->scheduler); party; party = moe_next_party(party)) {
        if (!party->claims[MOE_MEMORY].denied)
            party->short_since = 0;
        else if (!party->short_since || party->turn.admitted)
            party->short_since = roster->admissions + 1;
    }
}

static void fill_seats(seating *s, bool stuck)
{
    moe_scheduler *scheduler = s->scheduler;
    moe_roster *roster = &scheduler->roster;
    scheduler->starved = false;
    scheduler->paced_till = INFINITY;
    s->stuck = stuck;
    prepare(s);
    for (moe_party *party;
         scheduler->seat_count < roster->quotas.parallel && (party = next_in_line(s));) {
        const int room = moe_store_room(roster->pages);
        if (party->turn.next_sequence)
            seat_sequence(scheduler, party);
        else
            admit_one(s, party);
        party->turn.seated_pages += room - moe_store_room(roster->pages);
    }
    write_claims(s);
}

void moe_choose_sequences(moe_scheduler *scheduler, double now)
{
    seating s = {.scheduler = scheduler, .now = now};
    moe_roster_unseat_all(&scheduler->roster);
    scheduler->seat_count = 0;
    scheduler->round++;

    /* The first try goes by who lacked memory in the last step, which may no longer be so. */
    fill_seats(&s, false);
    if (scheduler->seat_count == 0)
        fill_seats(&s, true);
    moe_roster_settle(&scheduler->roster);
    if (scheduler->seat_count == 0)
        return;
    moe_parties_settle(&scheduler->parties, MOE_SEATS, HORIZON * s.turn_steps);
    moe_parties_settle(&scheduler->parties, MOE_MEMORY, INFINITY);
}
