/*
 * Tags are recognized by their text, not by their ids, because a model may spell one in pieces.
 * The line breaks that templates put around a thought belong to neither it nor the answer.
 */
#include "engine/chat/reply.h"

#include <string.h>

#include "engine/base/numbers.h"
#include "engine/base/utf8.h"

#define OPEN_SIZE (sizeof(MOE_THINK_OPEN) - 1)
#define CLOSE_SIZE (sizeof(MOE_THINK_CLOSE) - 1)

static void deliver(void *receiver, const moe_event *event)
{
    moe_reply *reply = receiver;
    reply->has_text |= event->kind == MOE_EVENT_TEXT;
    reply->calls_begun += event->kind == MOE_EVENT_CALL_BEGIN;
    reply->calls_complete += event->kind == MOE_EVENT_CALL_END && event->call->complete;
    reply->rules->receive(reply->receiver, event);
}

void moe_reply_init(moe_reply *reply, const moe_reply_rules *rules, void *receiver)
{
    *reply = (moe_reply){
        .rules = rules,
        .receiver = receiver,
        .phase = rules->thought == MOE_THOUGHT_NEVER ? MOE_PHASE_TEXT : MOE_PHASE_OPENING,
    };
    moe_finder_init(&reply->finder, &rules->tools, deliver, reply);
}

void moe_reply_free(moe_reply *reply)
{
    moe_buf_free(&reply->bytes);
    moe_buf_free(&reply->unsorted);
    moe_buf_free(&reply->unsent);
    moe_finder_free(&reply->finder);
}

bool moe_reply_failed(const moe_reply *reply)
{
    return reply->bytes.failed || reply->unsorted.failed || reply->unsent.failed ||
           moe_finder_failed(&reply->finder);
}

static void emit(moe_reply *reply, moe_event_kind kind, moe_buf *from, size_t size)
{
    if (!size)
        return;
    const moe_str text = {from->data, size};
    if (moe_toolset_callable(&reply->rules->tools))
        moe_finder_take(&reply->finder, kind, text, reply->plain);
    else
        deliver(reply, &(moe_event){kind, text, NULL});
    moe_buf_drop_front(from, size);
}

static void end_calls(moe_reply *reply, bool ended_turn)
{
    if (!reply->ended && moe_toolset_callable(&reply->rules->tools) && !moe_reply_failed(reply))
        moe_finder_end(&reply->finder, ended_turn);
    reply->ended = true;
}

/* Each of the following steps returns true if it has moved the reply to another phase. */

static bool enter(moe_reply *reply, moe_phase phase)
{
    reply->phase = phase;
    reply->blank = 0;
    return true;
}

static bool step_opening(moe_reply *reply, bool last)
{
    moe_buf *text = &reply->unsorted;
    reply->blank += strspn(text->data + reply->blank, " \t\r\n");
    const size_t compared = moe_least_size(text->size - reply->blank, OPEN_SIZE);
    if (!memcmp(text->data + reply->blank, MOE_THINK_OPEN, compared)) {
        if (compared == OPEN_SIZE) {
            moe_buf_drop_front(text, reply->blank + OPEN_SIZE);
            return enter(reply, MOE_PHASE_THOUGHT_START);
        }
        if (!last)
            return false;
    }
    const bool open = reply->rules->thought == MOE_THOUGHT_OPEN;
    return enter(reply, open ? MOE_PHASE_THOUGHT_START : MOE_PHASE_TEXT);
}

static bool step_over_line_breaks(moe_reply *reply, moe_phase next)
{
    moe_buf_drop_front(&reply->unsorted, strspn(reply->unsorted.data, "\n"));
    return reply->unsorted.size && enter(reply, next);
}

/* Where the closing tag starts, whole or cut short by the end of the text; else that end. */
static size_t find_close(const moe_buf *text, size_t from, bool *whole)
{
    for (size_t at = from; at < text->size; at++) {
        *whole = text->size - at >= CLOSE_SIZE;
        if (!memcmp(text->data + at, MOE_THINK_CLOSE, *whole ? CLOSE_SIZE : text->size - at))
            return at;
    }
    *whole = false;
    return text->size;
}

static bool step_thought(moe_reply *reply, bool last)
{
    moe_buf *text = &reply->unsorted;
    bool closed;
    const size_t tag = find_close(text, reply->blank, &closed);
    if (last && !closed) {
        emit(reply, MOE_EVENT_REASONING, text, text->size);
        return false;
    }

    size_t end = tag;
    while (end > reply->blank && text->data[end - 1] == '\n')
        end--;
    if (end == reply->blank)
        end = 0;
    emit(reply, MOE_EVENT_REASONING, text, end);
    reply->blank = tag - end;
    if (!closed)
        return false;
    moe_buf_drop_front(text, reply->prescribed ? text->size : reply->blank + CLOSE_SIZE);
    if (reply->prescribed)
        moe_buf_truncate(&reply->bytes, 0);
    return enter(reply, MOE_PHASE_TEXT_START);
}

static bool step_text(moe_reply *reply, bool last)
{
    const moe_str piece = moe_buf_str(&reply->unsorted);
    moe_buf_add(&reply->unsent, piece.data, piece.size);
    if (reply->unsent.failed)
        return false;

    size_t withheld;
    const bool stopped = moe_stops_search(&reply->rules->stops, &reply->search, piece, &withheld);
    moe_buf_truncate(&reply->unsorted, 0);
    if (last && !stopped)
        withheld = 0;
    emit(reply, MOE_EVENT_TEXT, &reply->unsent, reply->unsent.size - withheld);
    if (!stopped)
        return false;
    reply->stop = moe_stops_found(&reply->rules->stops, &reply->search);
    end_calls(reply, false);
    return enter(reply, MOE_PHASE_STOPPED);
}

static bool step(moe_reply *reply, bool last)
{
    switch (reply->phase) {
    case MOE_PHASE_OPENING:
        return step_opening(reply, last);
    case MOE_PHASE_THOUGHT_START:
        return step_over_line_breaks(reply, MOE_PHASE_THOUGHT);
    case MOE_PHASE_THOUGHT:
        return step_thought(reply, last);
    case MOE_PHASE_TEXT_START:
        return step_over_line_breaks(reply, MOE_PHASE_TEXT);
    case MOE_PHASE_TEXT:
        return step_text(reply, last);
    case MOE_PHASE_STOPPED:
        break;
    }
    return false;
}

static void decode(moe_reply *reply, moe_str piece, bool last)
{
    moe_buf *bytes = &reply->bytes, *text = &reply->unsorted;
    moe_buf_add(bytes, piece.data, piece.size);
    if (bytes->failed || !moe_buf_reserve(text, 0))
        return;
    const size_t ready = bytes->size - (last ? 0 : moe_utf8_unfinished(bytes->data, bytes->size));
    const size_t from = text->size;
    moe_utf8_repair(text, bytes->data, ready);
    moe_buf_drop_front(bytes, ready);
    for (size_t at = from; at < text->size; at++)
        reply->characters += (text->data[at] & 0xC0) != 0x80;
}

static bool is_thinking(const moe_reply *reply)
{
    if (reply->phase == MOE_PHASE_OPENING)
        return reply->rules->thought == MOE_THOUGHT_OPEN;
    return reply->phase == MOE_PHASE_THOUGHT_START || reply->phase == MOE_PHASE_THOUGHT;
}

static bool take(moe_reply *reply, moe_str piece, bool last)
{
    if (reply->phase == MOE_PHASE_STOPPED)
        return true;
    decode(reply, piece, last);
    bool moved = !moe_reply_failed(reply);
    while (moved)
        moved = step(reply, last);
    return reply->phase == MOE_PHASE_STOPPED;
}

/* Some vocabularies make control tokens of the tags. */
static bool is_tag(const moe_reply *reply, moe_str piece)
{
    if (moe_str_is(piece, MOE_CALL_OPEN) || moe_str_is(piece, MOE_CALL_CLOSE))
        return moe_toolset_callable(&reply->rules->tools);
    return reply->rules->thought != MOE_THOUGHT_NEVER &&
           (moe_str_is(piece, MOE_THINK_OPEN) || moe_str_is(piece, MOE_THINK_CLOSE));
}

bool moe_reply_token(moe_reply *reply, int32_t token)
{
    const moe_reply_rules *rules = reply->rules;
    moe_str piece = moe_token_bytes(rules->tokenizer, token);
    if (rules->vocab->kinds[token] == MOE_TOKEN_CONTROL && !is_tag(reply, piece)) {
        /* It is never printed, yet clients name it as a stop string. */
        if (moe_stops_contain(&rules->stops, piece)) {
            if (!moe_reply_end(reply, true))
                reply->stop = piece;
            return enter(reply, MOE_PHASE_STOPPED);
        }
        piece.size = 0;
    }
    const bool was_thinking = is_thinking(reply);
    const bool stopped = take(reply, piece, false);
    reply->reasoning_tokens += was_thinking || is_thinking(reply);
    return stopped;
}

bool moe_reply_end(moe_reply *reply, bool ended_turn)
{
    const bool stopped = take(reply, (moe_str){"", 0}, true);
    end_calls(reply, ended_turn);
    return stopped;
}

moe_place moe_reply_place(const moe_reply *reply)
{
    if (is_thinking(reply))
        return MOE_PLACE_THOUGHT;
    if (reply->phase == MOE_PHASE_OPENING)
        return MOE_PLACE_OPENING;
    return moe_finder_open_call(&reply->finder).data ? MOE_PLACE_CALL : MOE_PLACE_TEXT;
}

void moe_reply_call_text(const moe_reply *reply, moe_buf *out)
{
    const moe_str read = moe_finder_open_call(&reply->finder);
    moe_buf_add(out, read.data, read.size);
    moe_buf_add(out, reply->unsent.data, reply->unsent.size);
    moe_buf_add(out, reply->bytes.data, reply->bytes.size);
}

moe_str moe_reply_opener(const moe_reply *reply)
{
    /* Bytes that are still on their way may go on otherwise. */
    if (reply->unsent.size || reply->bytes.size)
        return (moe_str){NULL, 0};
    return moe_finder_opener(&reply->finder);
}

moe_str moe_reply_forgivable_call(const moe_reply *reply)
{
    if (reply->bytes.size || !moe_is_all_space(moe_buf_str(&reply->unsent)))
        return (moe_str){NULL, 0};
    return moe_finder_forgivable_call(&reply->finder);
}

bool moe_reply_holds_call(const moe_reply *reply)
{
    return moe_finder_holds_call(&reply->finder) && !reply->bytes.size &&
           moe_is_all_space(moe_buf_str(&reply->unsorted)) &&
           moe_is_all_space(moe_buf_str(&reply->unsent));
}
