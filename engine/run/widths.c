/* How many tokens each seat gets: one for a reply, and the rest to prompts, by their keys. */
#include <math.h>

#include "engine/run/step.h"

/* Beside running streams, prompts get as many tokens a step as take about this long. */
#define SHARED_STEP_MS 500.0
/* Most of a streamed step's time is the same at any width, and is wasted on a narrow one. */
#define SHARED_STREAMED_STEP_MS 2000.0
#define LEAST_NARROW 32

/* Keys get a step's prompt tokens in about this many portions. */
#define PORTIONS 64

static moe_party *party_of(const moe_seat *seat)
{
    return seat->sequence->request->party;
}

/* Prompt tokens that it could still be given. */
static int appetite(const moe_seat *seat)
{
    return moe_least(moe_prompt_left(seat) - seat->sequence->unseen,
                     seat->sequence->request->spendable);
}

static moe_seat *oldest_prompt(const moe_scheduler *scheduler, const moe_party *party)
{
    for (int i = 0; i < scheduler->seat_count; i++)
        if (party_of(&scheduler->seats[i]) == party && appetite(&scheduler->seats[i]) > 0)
            return &scheduler->seats[i];
    return NULL;
}

/* Of one key, or of all (NULL). */
static moe_seat *shortest_prompt(const moe_scheduler *scheduler, const moe_party *party)
{
    moe_seat *shortest = NULL;
    for (int i = 0; i < scheduler->seat_count; i++) {
        moe_seat *next = &scheduler->seats[i];
        if (appetite(next) > 0 && (!party || party_of(next) == party) &&
            (!shortest || moe_prompt_left(next) < moe_prompt_left(shortest)))
            shortest = next;
    }
    return shortest;
}

static int narrow_width(const moe_scheduler *scheduler)
{
    const moe_quotas *quotas = &scheduler->roster.quotas;
    const double longer = quotas->streams ? SHARED_STREAMED_STEP_MS / SHARED_STEP_MS : 1;
    return (int)fmax(LEAST_NARROW, fmin(scheduler->narrow * longer, quotas->batch / 4.0));
}

void moe_measure_step(moe_scheduler *scheduler, int prompt_tokens, double ms)
{
    if (prompt_tokens >= LEAST_NARROW)
        scheduler->narrow = prompt_tokens * SHARED_STEP_MS / fmax(ms, 1);
}

double moe_prompt_ms(const moe_scheduler *scheduler, int tokens)
{
    return scheduler->narrow > 0 ? tokens * SHARED_STEP_MS / scheduler->narrow : 0;
}

/* Whether a key's reply waits while other keys have their turn. */
static bool a_reply_sits_out(const moe_scheduler *scheduler)
{
    const moe_sequence *sequence = TAILQ_FIRST(&scheduler->roster.live);
    for (; sequence; sequence = TAILQ_NEXT(sequence, link)) {
        const moe_request *request = sequence->request;
        const struct moe_turn *turn = &request->party->turn;
        if (sequence->reply_count > 0 && !request->paused && request->spendable > 0 &&
            !turn->seats && !turn->lacks_memory)
            return true;
    }
    return false;
}

/* The tokens that all prompts together get in this step. */
static int prompt_width(const moe_scheduler *scheduler, int decoding, const moe_seat *shortest)
{
    const int batch = scheduler->roster.quotas.batch;
    if (decoding > 0 || a_reply_sits_out(scheduler))
        return moe_least(narrow_width(scheduler), batch - decoding);

    /* A prompt about to end should not wait while a long one fills the rest of the step. */
    int64_t total = 0;
    for (int i = 0; i < scheduler->seat_count; i++)
        total += appetite(&scheduler->seats[i]);
    const int left = moe_prompt_left(shortest);
    const bool hurry = total > batch && left <= batch / 2 && appetite(shortest) == left;
    return hurry ? moe_least(left + narrow_width(scheduler), batch) : batch;
}

static moe_party *furthest_behind(const moe_scheduler *scheduler)
{
    moe_party *found = NULL;
    double best = 0;
    for (moe_party *party = moe_first_party(scheduler); party; party = moe_next_party(party)) {
        const moe_claim *claim = &party->claims[MOE_PROMPTS];
        const double lag = (claim->credit - claim->used) / party->weight;
        if (claim->denied && (!found || lag > best)) {
            found = party;
            best = lag;
        }
    }
    return found;
}

static void divide_among_keys(moe_scheduler *scheduler, int width)
{
    for (moe_party *party = moe_first_party(scheduler); party; party = moe_next_party(party)) {
        moe_claim *claim = &party->claims[MOE_PROMPTS];
        claim->used = 0;
        claim->active = claim->denied = party->turn.prompt_tokens > 0;
    }
    const int portion = (width + PORTIONS - 1) / PORTIONS;
    for (moe_party *party; width > 0 && (party = furthest_behind(scheduler));) {
        moe_claim *claim = &party->claims[MOE_PROMPTS];
        const int tokens =
            moe_least(moe_least(portion, width), party->turn.prompt_tokens - (int)claim->used);
        width -= tokens;
        claim->used += tokens;
        claim->denied = claim->used < party->turn.prompt_tokens;
    }
    moe_parties_settle(&scheduler->parties, MOE_PROMPTS, INFINITY);
}

static int give(moe_seat *to, int most)
{
    const int tokens = moe_least(appetite(to), most);
    to->tokens += tokens;
    to->sequence->request->spendable -= tokens;
    return tokens;
}

/* A little for the key's oldest prompt, and the rest for its shortest. */
static void divide_within_key(const moe_scheduler *scheduler, const moe_party *party)
{
    const int width = (int)party->claims[MOE_PROMPTS].used;
    moe_seat *next = width > 0 ? oldest_prompt(scheduler, party) : NULL;
    int given = next ? give(next, (moe_least(width, narrow_width(scheduler)) + 3) / 4) : 0;
    while (given < width && (next = shortest_prompt(scheduler, party)))
        given += give(next, width - given);
}

void moe_share_batch(moe_scheduler *scheduler)
{
    const int batch = scheduler->roster.quotas.batch;
    int decoding = 0;
    for (int i = 0; i < scheduler->seat_count; i++) {
        moe_seat *next = &scheduler->seats[i];
        if (moe_prompt_left(next) == 0) {
            next->tokens = 1;
            decoding++;
        }
        party_of(next)->turn.prompt_tokens += moe_least(appetite(next), batch + 1);
    }
    const moe_seat *shortest = shortest_prompt(scheduler, NULL);
    divide_among_keys(scheduler, shortest ? prompt_width(scheduler, decoding, shortest) : 0);

    for (const moe_party *party = moe_first_party(scheduler); party; party = moe_next_party(party))
        divide_within_key(scheduler, party);
}
