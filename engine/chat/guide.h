/*
 * Decides what the next token of a reply may be. Where the reply stands, it asks the reply's own
 * parser. docs/steering.md has the rules. Nothing allocates between tokens, except as a call
 * begins.
 */
#ifndef MOE_CHAT_GUIDE_H
#define MOE_CHAT_GUIDE_H

#include "engine/chat/guide/track.h"
#include "engine/chat/reply.h"
#include "engine/run/settings.h"

/* A reply that begins a call after so many is taken to be in a loop. */
#define MOE_MAX_REPLY_CALLS 64
#define MOE_MAX_EQUAL_CALLS 8

/* What the guides of one request share. It must outlive them. */
typedef struct moe_guide_rules {
    /* Set by the owner, who zeroes the rest. */
    const moe_signs *signs;
    moe_grammar *answer; /* owned; NULL for prose */
    int thought_tokens;

    const moe_toolset *tools;
    const moe_grammar *calls; /* NULL if they are not constrained */
    moe_grammar *allowed;     /* of the tools that the request leaves, if not all */
    moe_match_rules call_rules;
    moe_match *scratch;
} moe_guide_rules;

/* For a prepared toolset, which learns what its calls are held to. Free them on failure too. */
int moe_guide_rules_prepare(moe_guide_rules *rules, moe_toolset *tools, moe_tool_grammar level,
                            moe_error *err);
void moe_guide_rules_free(moe_guide_rules *rules);

typedef enum {
    MOE_GUIDE_GOES_ON,
    MOE_GUIDE_ENDS, /* a stop string has come, or the one call that was allowed */
    MOE_GUIDE_CUTS, /* a loop */
} moe_guide_verdict;

typedef struct moe_guide {
    const moe_guide_rules *rules;
    moe_reply *reply;

    size_t closing; /* tokens written of those that close the thought */
    bool owes_answer;

    moe_track call;
    bool astray; /* one token began the open call and left the grammar, so it stays free */
    int calls_closed;
    moe_match *answer;
    bool answering; /* the text so far fits `answer` */

    uint64_t digests[MOE_MAX_REPLY_CALLS]; /* of each call */
    int most_calls;
    moe_buf call_text;
} moe_guide;

/* Free it on failure too. */
int moe_guide_init(moe_guide *guide, const moe_guide_rules *rules, moe_reply *reply,
                   moe_error *err);
void moe_guide_free(moe_guide *guide);

/* Leaves a free constraint as it is, unless the next token has one. Does not move the guide. */
void moe_guide_constrain(moe_guide *guide, moe_constraint *constraint);

/* Passes a token other than a stop token on to the reply. */
moe_guide_verdict moe_guide_token(moe_guide *guide, const moe_sampled *sampled);

/* Takes each of the reply's events. */
void moe_guide_event(moe_guide *guide, const moe_event *event);

#endif
