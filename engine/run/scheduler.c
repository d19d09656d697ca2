/* A step seats sequences, admits newcomers, shares out the batch, drafts, runs it and samples. */
#include "engine/run/scheduler.h"

#include <math.h>
#include <stddef.h>
#include <stdlib.h>

#include "engine/run/step.h"

/* With no memory it only counts. */
typedef struct carver {
    uint8_t *memory;
    size_t bytes;
} carver;

static void *carve(carver *from, size_t count, size_t size)
{
    void *carved = from->memory ? from->memory + from->bytes : NULL;
    from->bytes +=
        (count * size + sizeof(max_align_t) - 1) / sizeof(max_align_t) * sizeof(max_align_t);
    return carved;
}

/* The scheduler and its arrays are one block. Returns its size. */
static size_t lay_out(moe_scheduler *scheduler, const moe_quotas *quotas, void *block)
{
    const size_t seats = (size_t)quotas->parallel,
                 rows = seats + (size_t)quotas->speculation.drafts;
    moe_drafter *drafter = &scheduler->drafter;
    carver from = {block, 0};
    carve(&from, 1, sizeof(*scheduler));
    scheduler->seats = carve(&from, seats, sizeof(moe_seat));
    scheduler->chunks = carve(&from, seats, sizeof(moe_chunk));
    scheduler->spare_filters = carve(&from, rows, sizeof(moe_filter));
    scheduler->row_filters = carve(&from, rows, sizeof(int));
    scheduler->saves = carve(&from, seats, sizeof(moe_save));
    scheduler->stops = carve(&from, (size_t)moe_most_stops(quotas), sizeof(moe_stop));
    scheduler->masks = carve(&from, seats * moe_mask_words(quotas->logits), sizeof(uint32_t));
    scheduler->places = carve(&from, seats * moe_pages_for(quotas->context), sizeof(int32_t));
    drafter->offers = carve(&from, seats, sizeof(moe_offer));
    drafter->guessed = carve(&from, seats, sizeof(moe_guessed));
    drafter->accepted = carve(&from, seats, sizeof(int));
    drafter->chunks = carve(&from, seats, sizeof(moe_chunk));
    return from.bytes;
}

static size_t own_bytes(const moe_quotas *quotas)
{
    moe_scheduler counted;
    return lay_out(&counted, quotas, NULL);
}

size_t moe_scheduler_bytes(const moe_quotas *quotas)
{
    return own_bytes(quotas) + moe_roster_bytes(quotas) + moe_sampler_bytes(quotas->logits) +
           moe_filters_bytes(quotas->logits);
}

moe_scheduler *moe_scheduler_new(const moe_quotas *quotas, moe_forward *forward,
                                 const moe_vocab *vocab, const moe_cache_home *home,
                                 moe_clock clock, moe_error *err)
{
    moe_scheduler *scheduler = calloc(1, own_bytes(quotas));
    if (scheduler && moe_roster_init(&scheduler->roster, quotas, forward, home)) {
        scheduler->sampler = moe_sampler_new(vocab);
        scheduler->filters = moe_filters_new(vocab);
    }
    if (!scheduler || !scheduler->sampler || !scheduler->filters) {
        moe_scheduler_free(scheduler);
        moe_fail_memory(err);
        return NULL;
    }
    scheduler->forward = forward;
    scheduler->clock = clock;
    TAILQ_INIT(&scheduler->parties);
    scheduler->round = 1;
    scheduler->paced_till = INFINITY;
    lay_out(scheduler, quotas, scheduler);
    return scheduler;
}

void moe_scheduler_free(moe_scheduler *scheduler)
{
    if (!scheduler)
        return;
    moe_parties_free(&scheduler->parties);
    moe_filters_free(scheduler->filters);
    moe_sampler_free(scheduler->sampler);
    moe_roster_free(&scheduler->roster);
    free(scheduler);
}

moe_cache *moe_scheduler_cache(const moe_scheduler *scheduler)
{
    return scheduler->roster.cache;
}

bool moe_scheduler_audit(const moe_scheduler *scheduler)
{
    return moe_roster_audit(&scheduler->roster);
}

moe_work moe_scheduler_work(const moe_scheduler *scheduler)
{
    return scheduler->work;
}

int moe_scheduler_pages(const moe_scheduler *scheduler)
{
    return moe_store_used(scheduler->roster.pages);
}

/* Requests */

int moe_scheduler_add(moe_scheduler *scheduler, moe_request *request, moe_error *err)
{
    const int context = scheduler->roster.quotas.context;
    for (int i = 0; i < request->task_count; i++) {
        const moe_task *task = &request->tasks[i];
        if (task->prompt_count >= context)
            return moe_fail(err, MOE_E_CONTEXT,
                            "a prompt of %d tokens leaves no room in a context of %d",
                            task->prompt_count, context);
        if (task->prompt_count < 1 || task->max_tokens < 1 || task->choices < 1 ||
            task->choices > MOE_MAX_CHOICES || task->top_logprobs > MOE_MAX_TOP_LOGPROBS)
            return moe_fail(err, MOE_E_INVALID, "a task is outside the scheduler's limits");
    }
    if (!moe_weight_is_valid(request->weight))
        return moe_fail(err, MOE_E_INVALID, "a weight is outside the scheduler's limits");
    request->party = moe_party_join(&scheduler->parties, request->key, request->weight);
    if (!request->party)
        return moe_fail_memory(err);
    request->pace = (moe_pace){.allowance = MOE_UNLIMITED};
    TAILQ_INSERT_TAIL(&request->party->queue, request, link);
    return 0;
}

void moe_scheduler_cancel(moe_scheduler *scheduler, moe_request *request)
{
    if (request->next_task < request->task_count)
        TAILQ_REMOVE(&request->party->queue, request, link);
    request->next_task = request->task_count;
    if (scheduler->roster.cache)
        moe_cache_withdraw(scheduler->roster.cache, &request->arrival.fetch);

    moe_sequence *next = TAILQ_FIRST(&scheduler->roster.live);
    while (request->sequences > 0) {
        moe_sequence *sequence = next;
        next = TAILQ_NEXT(sequence, link);
        if (sequence->request == request)
            moe_roster_remove(&scheduler->roster, sequence);
    }
    moe_party_leave(&scheduler->parties, request->party);
    request->party = NULL;
}

/* `err` is NULL for a request that is complete. */
static void end(moe_scheduler *scheduler, moe_request *request, const moe_error *err)
{
    moe_scheduler_cancel(scheduler, request);
    request->receiver->ended(request, err);
}

void moe_scheduler_pause(moe_scheduler *scheduler, moe_request *request, bool paused)
{
    if (paused && !request->paused)
        request->paused_at = scheduler->clock();
    request->paused = paused;
}

void moe_request_set_pace(moe_request *request, moe_pace pace, double since)
{
    request->pace = pace;
    request->paced_at = since;
}

/* The longest paused of the requests that hold memory, if another is short of it. */
static moe_request *obstacle(const moe_scheduler *scheduler)
{
    moe_request *found = NULL;
    const moe_sequence *sequence = TAILQ_FIRST(&scheduler->roster.live);
    for (; scheduler->starved && sequence; sequence = TAILQ_NEXT(sequence, link)) {
        moe_request *request = sequence->request;
        if (request->paused && (!found || request->paused_at < found->paused_at))
            found = request;
    }
    return found;
}

static double end_of_patience(const moe_scheduler *scheduler)
{
    const moe_request *request = obstacle(scheduler);
    return request ? request->paused_at + MOE_PATIENCE_MS : INFINITY;
}

double moe_scheduler_deadline(const moe_scheduler *scheduler)
{
    const moe_cache *cache = scheduler->roster.cache;
    const double own = scheduler->yielding
                           ? scheduler->yields_till
                           : fmin(end_of_patience(scheduler), scheduler->paced_till);
    return fmin(own, cache ? moe_cache_deadline(cache) : INFINITY);
}

static bool remove_obstacle(moe_scheduler *scheduler)
{
    if (scheduler->clock() < end_of_patience(scheduler))
        return false;
    moe_error err;
    moe_fail(&err, MOE_E_UNAVAILABLE,
             "the reply was not read for %d s while other requests waited for its memory",
             MOE_PATIENCE_MS / 1000);
    end(scheduler, obstacle(scheduler), &err);
    return true;
}

/* Running and sampling */

static int write_chunks(moe_scheduler *scheduler, double now)
{
    moe_seat *const past = scheduler->seats + scheduler->seat_count;
    const size_t most_pages = (size_t)moe_pages_for(scheduler->roster.quotas.context);
    int32_t *places = scheduler->places;
    moe_chunk *chunk = scheduler->chunks;
    for (moe_seat *next = scheduler->seats; next < past; next++) {
        moe_sequence *sequence = next->sequence;
        if (next->tokens == 0)
            continue;
        if (sequence->computed == sequence->cached)
            sequence->began_at = now;
        *chunk = (moe_chunk){
            .tokens = sequence->reply_count > 0 ? sequence->reply + sequence->reply_count - 1
                                                : sequence->task->prompt + sequence->computed,
            .count = next->tokens,
            .past = sequence->computed,
            .images = sequence->task->images,
            .image_count = sequence->task->image_count,
        };
        next->chunk = chunk++;
        next->places = places;
        moe_roster_locate(&scheduler->roster, sequence, next->chunk, places);
        places += most_pages;
    }

    /* The slots that are still free may take saved states. */
    scheduler->stop_count = scheduler->save_count = 0;
    for (moe_seat *next = scheduler->seats; next < past; next++) {
        if (next->tokens == 0)
            continue;
        moe_plan_stops(scheduler, next, next->chunk);
        next->samples = moe_prompt_left(next) == 0;
        next->chunk->count = next->tokens;
        next->chunk->outputs = next->samples;
    }
    return (int)(chunk - scheduler->chunks);
}

static void finish(moe_scheduler *scheduler, moe_sequence *sequence, moe_finish why, double now)
{
    moe_request *request = sequence->request;
    const moe_timings timings = {.prompt_ms = sequence->first_token_at - sequence->began_at,
                                 .predicted_ms = now - sequence->first_token_at,
                                 .cached_tokens = sequence->cached,
                                 .drafted = sequence->record.drafted,
                                 .accepted = sequence->record.accepted};
    request->receiver->finish(request, moe_task_index(sequence), sequence->choice, why, &timings);
    moe_roster_remove(&scheduler->roster, sequence);
    if (request->sequences == 0 && request->next_task == request->task_count)
        end(scheduler, request, NULL);
}

static void extend(moe_scheduler *scheduler, moe_sequence *sequence, const moe_seat *from,
                   double now)
{
    moe_request *request = sequence->request;
    const moe_task *task = sequence->task;
    const moe_draw draw = moe_draw_of(sequence, from);
    moe_sampled sampled;
    moe_error err;
    if (from->list) {
        moe_sample_listed(scheduler->sampler, &draw, from->list, from->free_peak, &sampled);
    } else if (moe_sample(scheduler->sampler, &draw, from->logits, &sampled, &err) < 0) {
        end(scheduler, request, &err);
        return;
    }
    if (sequence->reply_count == 0)
        sequence->first_token_at = now;
    sequence->reply[sequence->reply_count++] = sampled.chosen.token;
    request->charged++;

    const int index = moe_task_index(sequence);
    if (request->receiver->token(request, index, sequence->choice, &sampled) || sampled.is_stop)
        finish(scheduler, sequence, MOE_FINISH_STOP, now);
    else if (sequence->reply_count == moe_reply_limit(scheduler, task))
        finish(scheduler, sequence, MOE_FINISH_LENGTH, now);
}

/* Every choice draws its first token from the logits of the prompt's end. */
static void begin_replies(moe_scheduler *scheduler, const moe_seat *from, double now)
{
    moe_sequence *first = from->sequence;
    moe_roster_fork(&scheduler->roster, first);
    moe_sequence *next = first;
    for (int left = first->task->choices; left > 0 && next->request; left--) {
        moe_sequence *sequence = next;
        next = TAILQ_NEXT(sequence, link);
        extend(scheduler, sequence, from, now);
    }
}

/*
 * Each token is drawn just as it would be without drafts. If it is the next draft, the row after
 * that is the one that another step would have computed.
 */
static int verify(moe_scheduler *scheduler, moe_seat *seat, double now, moe_error *err)
{
    moe_sequence *sequence = seat->sequence;
    for (;;) {
        const int at = sequence->reply_count;
        const int32_t draft = seat->accepted < seat->drafts ? sequence->reply[at] : -1;
        extend(scheduler, sequence, seat, now);
        seat->drawn += sequence->reply_count - at;
        if (!sequence->request || sequence->reply[at] != draft)
            return 0;
        seat->accepted++;
        sequence->record.accepted++;
        moe_roster_keep(&scheduler->roster, sequence, ++sequence->computed);
        if (moe_score_draft(scheduler, seat, err) < 0)
            return -1;
    }
}

static void count_work(moe_scheduler *scheduler, double ms)
{
    int prompt_tokens = 0;
    int reply_tokens = 0;
    for (int i = 0; i < scheduler->seat_count; i++) {
        const moe_seat *next = &scheduler->seats[i];
        moe_request *request = next->sequence->request;
        if (next->sequence->reply_count > 0) {
            reply_tokens++;
        } else {
            prompt_tokens += next->tokens;
            request->computed += (uint64_t)next->tokens;
            request->charged += (uint64_t)next->tokens;
        }
    }
    scheduler->work = (moe_work){prompt_tokens, reply_tokens, .ms = ms};
}

static int deliver(moe_scheduler *scheduler, double now, moe_error *err)
{
    for (int i = 0; i < scheduler->seat_count; i++) {
        const moe_seat *next = &scheduler->seats[i];
        next->sequence->computed += next->tokens;
        moe_make_stops(scheduler, next);
    }
    for (int i = 0; i < scheduler->seat_count; i++) {
        moe_seat *next = &scheduler->seats[i];
        moe_sequence *sequence = next->sequence;
        if (!next->samples || !sequence->request) /* a request may fail on an earlier row */
            continue;
        if (sequence->reply_count == 0)
            begin_replies(scheduler, next, now);
        else if (verify(scheduler, next, now, err) < 0)
            return -1;
    }
    return 0;
}

int moe_scheduler_step(moe_scheduler *scheduler, moe_error *err)
{
    scheduler->work = (moe_work){0};
    if (scheduler->roster.cache)
        moe_cache_tend(scheduler->roster.cache, scheduler->clock());
    if (moe_yields_to_disk(scheduler))
        return 0;
    moe_choose_sequences(scheduler, scheduler->clock());
    if (remove_obstacle(scheduler))
        return 1;
    moe_error why;
    bool changed = false;
    moe_request *failed = moe_find_images(scheduler, &changed, &why);
    if (failed)
        end(scheduler, failed, &why);
    if (failed || (changed && scheduler->seat_count == 0))
        return 1;
    if (scheduler->seat_count == 0 || moe_yields_to_disk(scheduler))
        return 0;

    moe_share_batch(scheduler);
    const double began = scheduler->clock();
    const int chunks = write_chunks(scheduler, began);
    if (chunks == 0) /* all have just met an image, and give up their seats */
        return 1;
    moe_forward_use_pages(scheduler->forward, moe_store_extent(scheduler->roster.pages));
    if (moe_add_drafts(scheduler, err) < 0 || moe_score_seats(scheduler, chunks, err) < 0)
        return -1;

    const double now = scheduler->clock();
    count_work(scheduler, now - began);
    moe_measure_step(scheduler, scheduler->work.prompt_tokens, now - began);
    scheduler->yields_till = scheduler->work.prompt_tokens > 0 ? now + (now - began) : now;
    if (deliver(scheduler, now, err) < 0 || moe_settle_drafts(scheduler, began, err) < 0)
        return -1;
    return 1;
}
