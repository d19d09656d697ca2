/* The scheduler's use of the cache: who waits for a prompt, and where a step saves states. */
#include "engine/run/step.h"

/* A long prefill is saved this often, so that an edit or a crash does not lose all of it. */
#define INTERVAL 4096

/* Less than this is not worth waiting for. */
#define LEAST_SHARED (2 * MOE_SAVE_SPACING)

/* Waiting */

/* One that is held up, for whatever reason, must not hold up others. */
static bool is_on_its_way(const moe_scheduler *scheduler, const moe_sequence *sequence, int to,
                          bool stuck)
{
    const moe_request *request = sequence->request;
    return sequence->computed < to && !request->paused &&
           sequence->seated_in + !stuck >= scheduler->round &&
           request->spendable >= moe_least(to - sequence->computed, LEAST_SHARED);
}

static bool still_follows(const moe_scheduler *scheduler, const moe_request *request, bool stuck)
{
    const moe_sequence *other = TAILQ_FIRST(&scheduler->roster.live);
    while (other && other->admission != request->arrival.leader)
        other = TAILQ_NEXT(other, link);
    return other && is_on_its_way(scheduler, other, request->arrival.shared, stuck);
}

/* Looks for a sequence that is computing more of the prompt, and has it save that. */
static bool find_leader(const moe_scheduler *scheduler, moe_request *request,
                        const moe_query *query, int cached, bool stuck)
{
    moe_sequence *leader = NULL;
    int best = cached + LEAST_SHARED - 1;
    moe_sequence *other = TAILQ_FIRST(&scheduler->roster.live);
    for (; other; other = TAILQ_NEXT(other, link)) {
        const moe_task *task = other->task;
        const int most = moe_least(moe_prompt_end(query), task->prompt_count);
        if (!moe_digests_equal(&other->request->group, &query->group) || most <= best ||
            other->computed >= most)
            continue;
        const int shared = moe_common_tokens(task->prompt, query->tokens, most);
        if (shared > best && is_on_its_way(scheduler, other, shared, stuck)) {
            leader = other;
            best = shared;
        }
    }
    if (!leader)
        return false;
    /* If it has no room for the branch yet, it is asked again in the next step. */
    request->arrival.leader =
        moe_add_branch(&leader->trail.itinerary, best) ? leader->admission : 0;
    request->arrival.shared = best;
    return true;
}

bool moe_awaits_prompt(moe_scheduler *scheduler, moe_request *request, bool stuck, moe_match *match)
{
    moe_cache *cache = scheduler->roster.cache;
    const moe_query query = moe_next_query(request);
    if (!cache)
        return false;
    if (still_follows(scheduler, request, stuck))
        return true;
    *match = moe_cache_match(cache, &query);
    if (moe_roster_has_room(&scheduler->roster, moe_next_task(request), match) &&
        moe_cache_fetches(cache, &request->arrival.fetch, &query))
        return true;
    if (request->arrival.fetch.brought && match->verdict == MOE_CACHE_HIT)
        match->verdict = MOE_CACHE_DISK;
    return find_leader(scheduler, request, &query, match->tokens, stuck);
}

/* An entry can be taken in only between steps, and a long conversation has hundreds. */
bool moe_yields_to_disk(moe_scheduler *scheduler)
{
    const moe_cache *cache = scheduler->roster.cache;
    scheduler->yielding =
        cache && moe_cache_is_fetching(cache) && scheduler->clock() < scheduler->yields_till;
    return scheduler->yielding;
}

void moe_note_outcome(moe_request *request, const moe_match *match)
{
    const moe_query query = moe_next_query(request);
    const moe_mark *mark = moe_mark_of(&query, match->common);
    if (request->next_task == 0)
        request->outcome = (moe_cache_outcome){.verdict = match->verdict,
                                               .common = match->common,
                                               .has_messages = mark,
                                               .message = mark ? mark->message : 0};
    request->cached += (uint64_t)match->tokens;
    request->arrival = (struct moe_arrival){0};
}

/* Saving */

/* Ends the seat's chunk at a stop, if the state could not be saved there otherwise. */
static bool plan_stop(moe_scheduler *scheduler, moe_seat *seat, int after, moe_chunk *chunk)
{
    moe_roster *roster = &scheduler->roster;
    const moe_sequence *sequence = seat->sequence;
    int32_t state = sequence->state;
    if (after < seat->tokens && roster->quotas.state_bytes > 0)
        state = moe_store_take_spare(roster->states);

    if (state < 0) {
        const moe_rank rank = moe_rank_at(&sequence->trail.itinerary, sequence->computed + after);
        if (rank == MOE_RANK_WAYPOINT && after < seat->tokens / 2)
            return false;
        seat->tokens = after;
        state = sequence->state;
    }
    if (state != sequence->state)
        scheduler->saves[scheduler->save_count++] =
            (moe_save){after, moe_store_place(roster->states, state)};
    chunk->save_count += state != sequence->state;
    scheduler->stops[scheduler->stop_count++] = (moe_stop){sequence->computed + after, state};
    seat->stop_count++;
    return true;
}

void moe_plan_stops(moe_scheduler *scheduler, moe_seat *seat, moe_chunk *chunk)
{
    const moe_sequence *sequence = seat->sequence;
    const moe_itinerary *itinerary = &sequence->trail.itinerary;
    chunk->saves = scheduler->saves + scheduler->save_count;
    seat->stops = scheduler->stops + scheduler->stop_count;
    if (!scheduler->roster.cache || sequence->reply_count > 0)
        return;

    int saved = sequence->trail.saved;
    for (int at = sequence->computed;;) {
        at = moe_next_stop(itinerary,
                           moe_serves_for(saved, at + 1) ? saved + MOE_SAVE_SPACING : at + 1);
        if (at - sequence->computed > seat->tokens)
            break;
        if (plan_stop(scheduler, seat, at - sequence->computed, chunk))
            saved = at;
    }
    if (sequence->computed + seat->tokens - saved >= INTERVAL)
        plan_stop(scheduler, seat, seat->tokens, chunk);
}

void moe_make_stops(moe_scheduler *scheduler, const moe_seat *seat)
{
    moe_roster *roster = &scheduler->roster;
    moe_sequence *sequence = seat->sequence;
    for (const moe_stop *stop = seat->stops; stop < seat->stops + seat->stop_count; stop++) {
        moe_roster_save(roster, sequence, stop->at, stop->state);
        if (stop->state != sequence->state)
            moe_store_release(roster->states, stop->state);
    }
    moe_roster_keep(roster, sequence, sequence->computed);
}
