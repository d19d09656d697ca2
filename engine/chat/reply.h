/*
 * From sampled tokens to the events of one reply. The events' text is valid UTF-8, and what it
 * adds up to does not depend on where tokens split it.
 */
#ifndef MOE_CHAT_REPLY_H
#define MOE_CHAT_REPLY_H

#include "engine/chat/calls/finder.h"
#include "engine/chat/markup.h"
#include "engine/chat/stops.h"
#include "engine/text/tokenizer.h"

typedef enum {
    MOE_THOUGHT_NEVER,    /* the think tags are text like any other */
    MOE_THOUGHT_MAY_OPEN, /* the model may begin with the opening tag */
    MOE_THOUGHT_OPEN,     /* the prompt has ended in it */
} moe_thought;

/* What the replies to one request share. It must outlive them. */
typedef struct moe_reply_rules {
    const moe_vocab *vocab;
    const moe_tokenizer *tokenizer;
    moe_thought thought;
    moe_stops stops; /* sought in the text, not in the reasoning */
    moe_toolset tools;
    void (*receive)(void *receiver, const moe_event *event);
} moe_reply_rules;

typedef enum {
    MOE_PHASE_OPENING, /* only white space so far, and perhaps part of the opening tag */
    MOE_PHASE_THOUGHT_START,
    MOE_PHASE_THOUGHT,
    MOE_PHASE_TEXT_START,
    MOE_PHASE_TEXT,
    MOE_PHASE_STOPPED,
} moe_phase;

/* Bytes pass through the three buffers in turn, and wait in one while their meaning is open. */
typedef struct moe_reply {
    const moe_reply_rules *rules;
    void *receiver;
    moe_phase phase;
    moe_buf bytes;    /* the start of a character */
    moe_buf unsorted; /* white space next to a think tag, or the start of one */
    size_t blank;     /* how much of `unsorted` is known to be such white space */
    moe_buf unsent;   /* the start of a stop string */
    moe_stop_search search;
    moe_str stop;           /* the string that ended it */
    moe_call_finder finder; /* comes after those, if tools can be called */
    bool ended;
    size_t characters;    /* decoded so far */
    int reasoning_tokens; /* with the tags */
    bool plain;           /* its owner may set this: from then on no call begins */
    bool prescribed;      /* by a guide: what a token has past the end of the thought is dropped */
    bool has_text;        /* an event of text has been sent */
    int calls_begun, calls_complete; /* as sent in events */
} moe_reply;

typedef enum {
    MOE_PLACE_OPENING, /* only white space so far, or part of a think tag */
    MOE_PLACE_THOUGHT,
    MOE_PLACE_TEXT,
    /*
     * A call outside thought has really begun: `<tool_call>`, white space, and `<function` or `{`
     * as the template has it; or a line starts with `<function=NAME>` of an offered tool, and the
     * next byte has come. It lasts until `</function>`, or the closing brace.
     */
    MOE_PLACE_CALL,
} moe_place;

/* The reply must not move afterwards. */
void moe_reply_init(moe_reply *reply, const moe_reply_rules *rules, void *receiver);
void moe_reply_free(moe_reply *reply);

/* Returns true once a stop string has ended the reply. */
bool moe_reply_token(moe_reply *reply, int32_t token);

/*
 * Releases what was waiting. Returns as moe_reply_token() does. Calls that were held back are
 * sent only if the model has `ended_turn` itself.
 */
bool moe_reply_end(moe_reply *reply, bool ended_turn);

/* Where the next token falls. */
moe_place moe_reply_place(const moe_reply *reply);

/* In a call: appends all its bytes so far, from `<function` or the opening brace. */
void moe_reply_call_text(const moe_reply *reply, moe_buf *out);

/*
 * Just before a call, outside thought and code: the bytes since a `<tool_call>` that ends its
 * line, which are white space and perhaps part of `<function`. Elsewhere `data` is NULL.
 */
moe_str moe_reply_opener(const moe_reply *reply);

/*
 * If the open call lacks only a tag that the end of the turn would forgive: its bytes up to the
 * end of its last value. Else `data` is NULL.
 */
moe_str moe_reply_forgivable_call(const moe_reply *reply);

/* Whether the end of the turn would now release a valid call that is being held back. */
bool moe_reply_holds_call(const moe_reply *reply);

/* Whether memory ran out, so that text was lost. */
bool moe_reply_failed(const moe_reply *reply);

#endif
