#include "engine/chat/guide/track.h"

#include "engine/chat/markup.h"

#define MOST_SPACES 4

void moe_track_start(moe_track *track, moe_track_stage stage)
{
    *track = (moe_track){.stage = stage, .body = track->body};
    moe_match_restart(track->body);
}

static bool spell(moe_track *track, char c, const char *tag, moe_track_stage next)
{
    if (c != tag[track->spelled])
        return false;
    if (!tag[++track->spelled]) {
        track->stage = next;
        track->spelled = 0;
    }
    return true;
}

static bool take_markup(moe_track *track, char c)
{
    switch (track->stage) {
    case MOE_TRACK_OPENING:
        if (!track->spelled && moe_is_space(c))
            return track->spaces++ < MOST_SPACES;
        return spell(track, c, MOE_CALL_OPEN, MOE_TRACK_BODY);
    case MOE_TRACK_CLOSING:
        return spell(track, c, MOE_CALL_CLOSE, MOE_TRACK_CLOSED);
    default:
        return track->stage == MOE_TRACK_CLOSED && moe_is_space(c);
    }
}

/* With a `scratch`, the body is left as it was. */
static bool follow(moe_track *track, moe_str text, moe_match *scratch)
{
    for (size_t at = 0; at < text.size; at++) {
        if (track->stage == MOE_TRACK_BODY) {
            moe_match *body = scratch ? scratch : track->body;
            if (scratch)
                moe_match_copy(scratch, track->body);
            at += moe_match_feed(body, (moe_str){text.data + at, text.size - at});
            if (at == text.size)
                break;
            if (!moe_match_complete(body))
                return false;
            track->stage = MOE_TRACK_CLOSING;
        }
        if (!take_markup(track, text.data[at]))
            return false;
    }
    return true;
}

bool moe_track_feed(moe_track *track, moe_str text)
{
    if (follow(track, text, NULL))
        return true;
    track->stage = MOE_TRACK_IDLE;
    return false;
}

void moe_track_mask(const moe_track *track, const moe_signs *signs, moe_match *scratch,
                    uint32_t *mask)
{
    const bool in_body = track->stage == MOE_TRACK_BODY;
    if (in_body)
        moe_match_mask(track->body, signs->lexicon, mask);
    if (in_body && !moe_match_complete(track->body))
        return;
    for (int i = 0; i < signs->markup_count; i++) {
        const moe_str piece = moe_token_bytes(signs->tokenizer, signs->markup[i]);
        const moe_str ink = moe_past_space(piece);
        moe_track trial = *track;
        if ((!in_body || (ink.size && *ink.data == '<')) && follow(&trial, piece, scratch))
            moe_mask_allow(mask, signs->markup[i]);
    }
}
