/* Adds drafts to the replies of a step: which, from where, and what came of them. */
#include <math.h>

#include "engine/run/step.h"

/* In steps. The income is all that drafts can lose in the long run. */
#define INCOME 0.012
#define FIRST_PURSE 1.5
#define FULL_PURSE 16.0
#define CURIOSITY 0.005

#define COMPARED 3       /* drafts by which the two sources are compared */
#define LEAST_STEADY 3   /* tokens of an echo that `speculate ngram` follows */
#define FAVOURITES 4     /* of the MTP block, to which penalties are applied */
#define NEGLIGIBLE 10.0F /* below the best logit */

/* Offers */

/* Each token tells whether a copy would have been right, so these odds cost no drafts. */
static void follow_echo(moe_drafter *drafter, moe_sequence *sequence)
{
    const moe_transcript text = moe_transcript_of(sequence);
    const int count = text.prompt_count + sequence->reply_count;
    moe_track_record *record = &sequence->record;
    for (moe_echo *echo = &record->echo; echo->length && record->heard < count; record->heard++) {
        const bool hit = moe_token_at(&text, echo->next) == moe_token_at(&text, record->heard);
        moe_note_try(&record->odds, &drafter->odds, moe_kind_of_copy(echo->length), hit);
        *echo = hit ? (moe_echo){echo->length + 1, echo->next + 1} : (moe_echo){0};
    }
    record->heard = count;
    if (!record->echo.length)
        record->echo = moe_find_echo(&text, count);
}

static moe_offer offer_from(const moe_drafter *drafter, const moe_sequence *sequence,
                            moe_draft_source source, int most)
{
    const moe_track_record *record = &sequence->record;
    moe_offer offer = {.source = source, .most = most};
    for (int i = 0; i < most; i++)
        offer.chances[i] =
            moe_chance(&record->odds, &drafter->odds,
                       source == MOE_DRAFT_MTP ? moe_kind_at_depth(i)
                                               : moe_kind_of_copy(record->echo.length + i));
    return offer;
}

/* The step gives a token more than it accepts, and none may pass the reply's limit or its pace. */
static int most_drafts(const moe_scheduler *scheduler, const moe_sequence *sequence)
{
    const moe_request *request = sequence->request;
    const int left = moe_reply_limit(scheduler, sequence->task) - sequence->reply_count;
    const int tokens = moe_least(left, request->spendable / request->sequences);
    return tokens > 1 ? moe_least(tokens - 1, scheduler->roster.quotas.speculation.depth) : 0;
}

/* A copy must stop before an image, which no reply can hold. */
static int most_copies(const moe_sequence *sequence, int most)
{
    const moe_task *task = sequence->task;
    const int next = sequence->record.echo.next;
    for (int i = 0; i < most && next + i < task->prompt_count; i++)
        if (task->prompt[next + i] < 0)
            return i;
    return most;
}

static moe_offer best_offer(moe_scheduler *scheduler, moe_sequence *sequence)
{
    const moe_speculation *rules = &scheduler->roster.quotas.speculation;
    moe_drafter *drafter = &scheduler->drafter;
    const int most = most_drafts(scheduler, sequence);
    const bool echoes =
        sequence->record.echo.length >= (rules->steady ? LEAST_STEADY : MOE_SHORTEST_ECHO);
    const moe_offer copied =
        offer_from(drafter, sequence, MOE_DRAFT_COPY, echoes ? most_copies(sequence, most) : 0);
    if (!rules->mtp)
        return copied;
    const moe_offer guessed = offer_from(drafter, sequence, MOE_DRAFT_MTP, most);
    if (!echoes)
        return guessed;
    const double slower = 1 + moe_price_of(&drafter->terms, 0, COMPARED);
    return moe_offer_yield(&guessed, COMPARED) > slower * moe_offer_yield(&copied, COMPARED)
               ? guessed
               : copied;
}

/* Returns whether the step may have drafts. */
static bool set_terms(moe_scheduler *scheduler)
{
    const moe_quotas *quotas = &scheduler->roster.quotas;
    moe_drafter *drafter = &scheduler->drafter;
    int replies = 0, tokens = 0, parties = 0;
    uint64_t company = 0;
    for (int i = 0; i < scheduler->seat_count; i++) {
        const moe_seat *seat = &scheduler->seats[i];
        tokens += seat->tokens;
        parties += seat->tokens > 0;
        if (!seat->sequence->reply_count)
            continue;
        const uint64_t name = seat->sequence->admission * MOE_MAX_CHOICES + seat->sequence->choice;
        company += name * name;
        replies++;
    }
    drafter->bill = (moe_bill){.replies = replies};
    drafter->beside_prompts = tokens > replies;
    drafter->terms =
        (moe_terms){.room = moe_least(quotas->speculation.drafts, quotas->batch - tokens),
                    .parties = parties,
                    .purse = FIRST_PURSE + drafter->purse};
    if (!replies || quotas->speculation.steady)
        return replies;

    const double prompt_ms = moe_prompt_ms(scheduler, tokens - replies);
    moe_get_quote(&drafter->prices, replies, drafter->terms.room, &drafter->quote);
    const double plain_ms = drafter->quote.plain_ms;
    drafter->terms.quote = &drafter->quote;
    drafter->terms.dilution = plain_ms > 0 ? plain_ms / (plain_ms + prompt_ms) : 1;
    return (drafter->beside_prompts || !moe_needs_plain_step(&drafter->prices, company)) &&
           plain_ms > 0;
}

/* Drafting */

/* Cuts an offer short if it would need a page that is not to be had. */
static void find_pages(moe_scheduler *scheduler, const moe_seat *seat, moe_offer *offer)
{
    moe_sequence *sequence = seat->sequence;
    const int end = sequence->computed + 1 + offer->count;
    if (moe_pages_for(end) == moe_pages_for(sequence->computed + 1))
        return;
    if (moe_pages_for(end) > sequence->page_count &&
        !moe_roster_stretch(&scheduler->roster, sequence)) {
        offer->count = offer->most =
            sequence->page_count * MOE_PAGE_TOKENS - sequence->computed - 1;
        return;
    }
    moe_chunk whole = {.count = end};
    moe_roster_locate(&scheduler->roster, sequence, &whole, seat->places);
}

static void choose(moe_scheduler *scheduler)
{
    moe_drafter *drafter = &scheduler->drafter;
    moe_choose_drafts(drafter->offers, scheduler->seat_count, &drafter->terms);
    for (int i = 0; i < scheduler->seat_count; i++)
        if (drafter->offers[i].count)
            find_pages(scheduler, &scheduler->seats[i], &drafter->offers[i]);
}

static float penalty_of(const moe_sequence *sequence, int count, int32_t token)
{
    const moe_sampling *sampling = &sequence->task->sampling;
    if (sampling->presence_penalty == 0 && sampling->frequency_penalty == 0)
        return 0;
    int uses = 0;
    for (int i = 0; i < count; i++)
        uses += sequence->reply[i] == token;
    return uses ? sampling->presence_penalty + sampling->frequency_penalty * (float)uses : 0;
}

typedef struct favourite {
    int32_t token;
    float probability;
} favourite;

/* The likeliest token after `count` of the reply. */
static favourite pick(const moe_sequence *sequence, int count, const moe_guess *guesses, int each)
{
    moe_guess top[FAVOURITES + 1] = {0};
    int listed = 0;
    for (const moe_guess *guess = guesses; guess < guesses + each; guess++) {
        int at = listed;
        for (; at > 0 && guess->logit > top[at - 1].logit; at--)
            top[at] = top[at - 1];
        top[at] = *guess;
        listed += listed < FAVOURITES;
    }
    const float peak = top[0].logit;
    float total = 0;
    for (const moe_guess *guess = guesses; guess < guesses + each; guess++)
        total += guess->logit > peak - NEGLIGIBLE ? expf(guess->logit - peak) : 0;

    int32_t best = top[0].token;
    float heaviest = 0;
    for (int i = 0; i < listed; i++) {
        const float weight = expf(top[i].logit - peak - penalty_of(sequence, count, top[i].token));
        total += weight - expf(top[i].logit - peak);
        if (weight > heaviest) {
            best = top[i].token;
            heaviest = weight;
        }
    }
    return (favourite){best, heaviest / total};
}

static bool is_in_round(const moe_drafter *drafter, int seat)
{
    const moe_offer *offer = &drafter->offers[seat];
    return offer->source == MOE_DRAFT_MTP && offer->count > drafter->terms.rounds;
}

static int list_round(const moe_scheduler *scheduler)
{
    const moe_drafter *drafter = &scheduler->drafter;
    const int earlier = drafter->terms.rounds;
    int count = 0;
    for (int i = 0; i < scheduler->seat_count; i++) {
        if (!is_in_round(drafter, i))
            continue;
        const moe_chunk *own = scheduler->seats[i].chunk;
        drafter->chunks[count++] = (moe_chunk){.tokens = own->tokens + earlier,
                                               .count = 1,
                                               .past = own->past + earlier,
                                               .pages = own->pages,
                                               .slot = own->slot,
                                               .drafts = earlier > 0,
                                               .images = own->images,
                                               .image_count = own->image_count};
    }
    return count;
}

/* One more MTP draft for each reply that is to have one. Any other can have no more. */
static int guess_round(moe_scheduler *scheduler, int count, moe_error *err)
{
    moe_drafter *drafter = &scheduler->drafter;
    const double began = scheduler->clock();
    int each;
    const moe_guess *guesses =
        moe_forward_draft(scheduler->forward, drafter->chunks, count, &each, err);
    if (!guesses)
        return -1;
    for (int i = 0; i < scheduler->seat_count; i++) {
        moe_sequence *sequence = scheduler->seats[i].sequence;
        moe_offer *offer = &drafter->offers[i];
        moe_guessed *own = &drafter->guessed[i];
        if (!is_in_round(drafter, i)) {
            offer->most =
                offer->source == MOE_DRAFT_MTP ? moe_least(offer->most, own->count) : offer->most;
            continue;
        }
        const int at = sequence->reply_count + own->count;
        const favourite best = pick(sequence, at, guesses, each);
        const int kind = moe_kind_of_guess(best.probability);
        guesses += each;
        sequence->reply[at] = own->tokens[own->count] = best.token;
        offer->chances[own->count] = moe_chance(&sequence->record.odds, &drafter->odds, kind);
        own->kinds[own->count++] = (uint8_t)kind;
    }
    drafter->bill.rounds = ++drafter->terms.rounds;
    drafter->bill.rounds_ms += scheduler->clock() - began;
    return 0;
}

/* Odds that have ended MTP drafts could never recover, so now and then one is made regardless. */
static int list_trial_round(moe_scheduler *scheduler)
{
    moe_drafter *drafter = &scheduler->drafter;
    const double price = moe_price_of(&drafter->terms, 0, 1);
    if (price > fmin(drafter->curiosity, drafter->terms.purse))
        return 0;
    for (int i = 0; i < scheduler->seat_count; i++) {
        const moe_sequence *sequence = scheduler->seats[i].sequence;
        moe_offer *offer = &drafter->offers[i];
        if (!sequence->reply_count || offer->count)
            continue;
        *offer = offer_from(drafter, sequence, MOE_DRAFT_MTP, most_drafts(scheduler, sequence));
        offer->count = offer->most > 0;
    }
    return list_round(scheduler);
}

static int guess_all(moe_scheduler *scheduler, moe_error *err)
{
    int count = list_round(scheduler);
    if (!count && scheduler->drafter.terms.quote)
        count = list_trial_round(scheduler);
    for (; count; count = list_round(scheduler)) {
        scheduler->drafter.curiosity = 0;
        if (guess_round(scheduler, count, err) < 0)
            return -1;
        choose(scheduler);
    }
    return 0;
}

/* A copy may run on into itself, and so repeats a short cycle. */
static void add_to_chunk(moe_drafter *drafter, moe_seat *seat, const moe_offer *offer)
{
    moe_sequence *sequence = seat->sequence;
    const moe_transcript text = moe_transcript_of(sequence);
    for (int i = 0; offer->source == MOE_DRAFT_COPY && i < offer->count; i++)
        sequence->reply[sequence->reply_count + i] =
            moe_token_at(&text, sequence->record.echo.next + i);
    seat->drafts = seat->chunk->drafts = offer->count;
    seat->chunk->count = seat->chunk->outputs = 1 + offer->count;
    sequence->record.drafted += offer->count;
    drafter->bill.drafts += offer->count;
}

int moe_add_drafts(moe_scheduler *scheduler, moe_error *err)
{
    const moe_speculation *rules = &scheduler->roster.quotas.speculation;
    moe_drafter *drafter = &scheduler->drafter;
    if (!rules->drafts)
        return 0;
    const bool allowed = set_terms(scheduler) && drafter->terms.room > 0;
    for (int i = 0; i < scheduler->seat_count; i++) {
        moe_sequence *sequence = scheduler->seats[i].sequence;
        if (sequence->reply_count && rules->copies)
            follow_echo(drafter, sequence);
        drafter->offers[i] =
            allowed && sequence->reply_count ? best_offer(scheduler, sequence) : (moe_offer){0};
        drafter->guessed[i].count = 0;
    }
    if (!allowed)
        return 0;

    choose(scheduler);
    if (rules->mtp && guess_all(scheduler, err) < 0)
        return -1;
    for (int i = 0; i < scheduler->seat_count; i++)
        if (drafter->offers[i].count)
            add_to_chunk(drafter, &scheduler->seats[i], &drafter->offers[i]);
    return 0;
}

/* Afterwards */

/* A guess can be judged if all before it were accepted. */
static void judge_guesses(moe_drafter *drafter, const moe_seat *seat, const moe_guessed *guessed)
{
    moe_sequence *sequence = seat->sequence;
    const int32_t *drawn = sequence->reply + sequence->reply_count - seat->drawn;
    for (int i = 0; i < moe_least(guessed->count, seat->drawn); i++) {
        const bool hit = guessed->tokens[i] == drawn[i];
        moe_note_try(&sequence->record.odds, &drafter->odds, moe_kind_at_depth(i), hit);
        moe_note_try(&sequence->record.odds, &drafter->odds, guessed->kinds[i], hit);
    }
}

static void settle_accounts(moe_drafter *drafter, int accepted)
{
    const moe_bill *bill = &drafter->bill;
    if (!drafter->beside_prompts)
        moe_learn_prices(&drafter->prices, bill);
    moe_get_quote(&drafter->prices, bill->replies, bill->drafts, &drafter->quote);
    const double saved = (double)accepted / drafter->terms.parties -
                         moe_price_of(&drafter->terms, bill->drafts, bill->rounds);
    drafter->purse = fmin(drafter->purse + INCOME + saved, FULL_PURSE);
    drafter->curiosity += CURIOSITY;
}

int moe_settle_drafts(moe_scheduler *scheduler, double began, moe_error *err)
{
    moe_drafter *drafter = &scheduler->drafter;
    if (!drafter->bill.replies)
        return 0;
    int accepted = 0;
    for (int i = 0; i < scheduler->seat_count; i++) {
        const moe_seat *seat = &scheduler->seats[i];
        const moe_draft_source source = drafter->offers[i].source;
        judge_guesses(drafter, seat, &drafter->guessed[i]);
        if (seat->chunk)
            drafter->accepted[seat->chunk - scheduler->chunks] = seat->accepted;
        scheduler->work.drafted[source] += seat->drafts;
        scheduler->work.accepted[source] += seat->accepted;
        accepted += seat->accepted;
    }
    scheduler->work.reply_tokens += accepted;
    if (accepted && moe_forward_accept(scheduler->forward, drafter->accepted, err) < 0)
        return -1;
    drafter->bill.ms = scheduler->clock() - began;
    if (drafter->terms.quote)
        settle_accounts(drafter, accepted);
    return 0;
}
