#include "engine/chat/guide.h"

#include <string.h>

/* A thought at its budget may finish the character that it is in. */
#define CHARACTER_TOKENS 3

static bool calls_required(const moe_guide_rules *rules)
{
    return rules->tools->choice == MOE_CHOOSE_REQUIRED;
}

/* Whether all that follows the thought is prescribed: calls, or an answer in JSON. */
static bool is_prescribed(const moe_guide_rules *rules)
{
    return rules->answer || calls_required(rules);
}

static void await_answer(moe_guide *guide)
{
    if (!is_prescribed(guide->rules))
        return;
    if (guide->rules->calls)
        moe_track_start(&guide->call, MOE_TRACK_OPENING);
    guide->answering = guide->answer && !guide->calls_closed;
    if (guide->answering)
        moe_match_restart(guide->answer);
}

int moe_guide_init(moe_guide *guide, const moe_guide_rules *rules, moe_reply *reply, moe_error *err)
{
    *guide = (moe_guide){.rules = rules, .reply = reply, .most_calls = MOE_MAX_REPLY_CALLS};
    if (rules->calls && !(guide->call.body = moe_match_new(rules->calls, &rules->call_rules, err)))
        return -1;
    if (rules->answer && !calls_required(rules) &&
        !(guide->answer =
              moe_match_new(rules->answer, &(moe_match_rules){.form = MOE_FORM_VALUE}, err)))
        return -1;
    reply->prescribed = is_prescribed(rules);
    await_answer(guide);
    return 0;
}

void moe_guide_free(moe_guide *guide)
{
    moe_match_free(guide->call.body);
    moe_match_free(guide->answer);
    moe_buf_free(&guide->call_text);
}

/* What the next token may be */

static bool is_thinking(const moe_guide *guide)
{
    return moe_reply_place(guide->reply) == MOE_PLACE_THOUGHT;
}

static bool must_close(const moe_guide *guide)
{
    const moe_reply *reply = guide->reply;
    const int over = reply->reasoning_tokens - guide->rules->thought_tokens;
    return guide->closing ||
           (is_thinking(guide) && over >= (reply->bytes.size ? CHARACTER_TOKENS : 0));
}

/*
 * A model that left out one of the last tags believes that its call is over, while the grammar
 * reads on in the value. It would never find the way out, so it may end if the call is valid.
 */
static bool is_forgiven(const moe_guide *guide)
{
    static const char tags[] = "\n</parameter>\n</function>";
    const moe_str call = moe_reply_forgivable_call(guide->reply);
    moe_match *match = guide->rules->scratch;
    if (!call.data)
        return false;
    moe_match_restart(match);
    return moe_match_feed(match, call) == call.size &&
           moe_match_feed(match, moe_str_of(tags)) == strlen(tags);
}

static bool may_end(const moe_guide *guide)
{
    if (moe_track_in_call(&guide->call))
        return is_forgiven(guide);
    return (guide->answering && moe_match_complete(guide->answer)) || guide->calls_closed ||
           moe_reply_holds_call(guide->reply);
}

static void mask_by_grammar(moe_guide *guide, uint32_t *mask)
{
    const moe_signs *signs = guide->rules->signs;
    if (guide->answering)
        moe_match_mask(guide->answer, signs->lexicon, mask);
    else if (guide->call.stage != MOE_TRACK_BODY)
        memset(mask, 0, signs->words * sizeof(*mask));
    if (guide->call.stage != MOE_TRACK_IDLE)
        moe_track_mask(&guide->call, signs, guide->rules->scratch, mask);

    if (moe_reply_place(guide->reply) == MOE_PLACE_OPENING && !moe_track_in_call(&guide->call))
        for (int i = 0; i < signs->markup_count; i++)
            if (moe_opens_thought(moe_token_bytes(signs->tokenizer, signs->markup[i])))
                moe_mask_allow(mask, signs->markup[i]);
    if (may_end(guide))
        for (int i = 0; i < signs->vocab->stop_count; i++)
            moe_mask_allow(mask, signs->vocab->stops[i]);
}

/* Returns whether prose has any bans here. */
static bool mask_prose(const moe_guide *guide, uint32_t *mask)
{
    const moe_signs *signs = guide->rules->signs;
    const moe_toolset *tools = guide->rules->tools;
    const bool no_calls = tools->choice == MOE_CHOOSE_NONE && tools->count;
    const bool needs_ink = guide->owes_answer && !moe_reply_holds_call(guide->reply);
    if (!no_calls && !needs_ink)
        return false;
    memcpy(mask, needs_ink ? signs->inked : signs->no_calls, signs->words * sizeof(*mask));
    for (size_t i = 0; no_calls && needs_ink && i < signs->words; i++)
        mask[i] &= signs->no_calls[i];
    return true;
}

void moe_guide_constrain(moe_guide *guide, moe_constraint *constraint)
{
    const int32_t *closing = guide->rules->signs->closing.ids;
    if (must_close(guide)) {
        constraint->kind = MOE_DRAW_FORCED;
        constraint->token = closing[guide->closing];
    } else if (is_thinking(guide)) {
        if (!moe_reply_holds_call(guide->reply))
            constraint->kind = MOE_DRAW_GOES_ON;
        constraint->token = closing[0];
    } else if (guide->answering || guide->call.stage != MOE_TRACK_IDLE) {
        constraint->kind = MOE_DRAW_MASKED;
        mask_by_grammar(guide, constraint->mask);
    } else if (mask_prose(guide, constraint->mask)) {
        constraint->kind = MOE_DRAW_MASKED;
    }
}

/* Following the token that came */

static void follow_closing(moe_guide *guide)
{
    guide->closing = (guide->closing + 1) % guide->rules->signs->closing.count;
    guide->owes_answer = !guide->closing;
}

static void follow_text(moe_guide *guide, moe_str piece)
{
    guide->owes_answer = false;
    if (guide->answering)
        guide->answering = moe_match_feed(guide->answer, piece) == piece.size;
    if (guide->call.stage != MOE_TRACK_IDLE)
        moe_track_feed(&guide->call, piece);
    if (guide->call.stage == MOE_TRACK_CLOSED) {
        guide->call.stage = MOE_TRACK_IDLE;
        guide->calls_closed++;
        await_answer(guide);
    }
    /* Tags in the answer's strings are text. */
    guide->reply->plain |= guide->answering && !moe_is_all_space(piece);
}

/* Puts the track on a call that the model has begun of its own accord. */
static void join_call(moe_guide *guide)
{
    const bool begun = moe_reply_place(guide->reply) == MOE_PLACE_CALL;
    guide->astray &= begun;
    moe_str text = moe_reply_opener(guide->reply);
    if (guide->astray || (!begun && !text.data))
        return;
    if (begun) {
        moe_buf_truncate(&guide->call_text, 0);
        moe_reply_call_text(guide->reply, &guide->call_text);
        text = moe_buf_str(&guide->call_text);
    }
    moe_track_start(&guide->call, MOE_TRACK_BODY);
    guide->astray = !moe_track_feed(&guide->call, moe_past_space(text)) && begun;
    if (guide->call.stage == MOE_TRACK_CLOSED)
        guide->call.stage = MOE_TRACK_IDLE;
}

static bool is_looping(const moe_guide *guide)
{
    const moe_reply *reply = guide->reply;
    return reply->calls_begun > guide->most_calls ||
           (reply->calls_complete == guide->most_calls &&
            (moe_reply_opener(reply).data || moe_reply_place(reply) == MOE_PLACE_CALL));
}

moe_guide_verdict moe_guide_token(moe_guide *guide, const moe_sampled *sampled)
{
    const moe_guide_rules *rules = guide->rules;
    moe_reply *reply = guide->reply;
    const int32_t token = sampled->chosen.token;
    const bool was_thinking = is_thinking(guide);
    if (must_close(guide) || (was_thinking && sampled->overruled))
        follow_closing(guide);
    else if (!was_thinking)
        follow_text(guide, moe_token_bytes(rules->signs->tokenizer, token));

    if (moe_reply_token(reply, token))
        return MOE_GUIDE_ENDS;
    if (!was_thinking && is_thinking(guide))
        await_answer(guide);

    if (rules->tools->one_call && (guide->calls_closed || reply->calls_complete) &&
        !moe_track_in_call(&guide->call))
        return MOE_GUIDE_ENDS;
    if (is_looping(guide))
        return MOE_GUIDE_CUTS;
    if (rules->calls && guide->call.stage == MOE_TRACK_IDLE && !guide->answering)
        join_call(guide);
    return MOE_GUIDE_GOES_ON;
}

/* FNV-1a. A collision could only end a reply that has made many calls a little early. */
static void digest(uint64_t *hash, moe_str text)
{
    for (size_t i = 0; i < text.size; i++)
        *hash = (*hash ^ (unsigned char)text.data[i]) * 0x100000001B3U;
}

void moe_guide_event(moe_guide *guide, const moe_event *event)
{
    const moe_reply_call *call = event->call;
    if (!call || call->index >= guide->most_calls)
        return;
    uint64_t *hash = &guide->digests[call->index];
    digest(hash, event->text);
    if (event->kind != MOE_EVENT_CALL_END)
        return;
    digest(hash, call->space);
    digest(hash, call->name);
    int equal = 0;
    for (int i = 0; i <= call->index; i++)
        equal += guide->digests[i] == *hash;
    if (equal == MOE_MAX_EQUAL_CALLS)
        guide->most_calls = call->index + 1;
}
