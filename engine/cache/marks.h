/* Where along a prompt its state is worth saving. */
#ifndef MOE_CACHE_MARKS_H
#define MOE_CACHE_MARKS_H

#include "engine/cache/digest.h"

/* A saved state also serves for this many tokens after it, which get none of their own. */
#define MOE_SAVE_SPACING 32

/* How likely a later request is to resume at a place, from least to most. */
typedef enum {
    MOE_RANK_WAYPOINT, /* any other message's start, or an interval of a long prefill */
    MOE_RANK_RECENT,   /* the start of the latest question, or of one of the last messages */
    MOE_RANK_ANSWER,   /* after that question: from here the next one may drop the reasoning */
    MOE_RANK_END,      /* where a reply, or a cancelled request, stopped */
    MOE_RANK_PROMPT,   /* the end of the prompt's last message */
    MOE_RANK_TRUNK,    /* the end of the tools and system text, or where openings have parted */
    MOE_RANKS,
} moe_rank;

#define MOE_MARK_TOOLS (-1)

/* The start of a message. */
typedef struct moe_mark {
    int at;      /* tokens before it */
    int message; /* its index in the conversation, or MOE_MARK_TOOLS */
    moe_rank rank;
} moe_mark;

typedef struct moe_query {
    moe_digest group;
    const int32_t *tokens;
    int count;
    const moe_mark *marks; /* by `at`, which is below `count` */
    int mark_count;
} moe_query;

#define MOE_MAX_BRANCHES 4

/* A prompt's marks, and the places where it is known to part from others. */
typedef struct moe_itinerary {
    moe_query query;
    int branches[MOE_MAX_BRANCHES];
    int branch_count;
    int changed; /* the start of a later message that differs from what was saved, or 0 */
} moe_itinerary;

/* The last place from which the same prompt could be resumed. */
int moe_prompt_end(const moe_query *query);

/* The mark of the message that a token is in, or NULL if the prompt has none. */
const moe_mark *moe_mark_of(const moe_query *query, int token);

/* Whether the prompt holds an earlier reply. */
bool moe_has_history(const moe_query *query);

/* Of the place where it leaves all that is saved. */
void moe_note_parting(moe_itinerary *itinerary, int at);

/* Returns false if there is no room for another. */
bool moe_add_branch(moe_itinerary *itinerary, int at);

/* The first place from `least` on that is worth a saved state, or INT_MAX. */
int moe_next_stop(const moe_itinerary *itinerary, int least);

/* The highest of all the places that a state saved here serves for. */
moe_rank moe_rank_at(const moe_itinerary *itinerary, int at);

static inline bool moe_serves_for(int saved, int place)
{
    return place >= saved && place - saved < MOE_SAVE_SPACING;
}

static inline int moe_common_tokens(const int32_t *a, const int32_t *b, int most)
{
    int count = 0;
    while (count < most && a[count] == b[count])
        count++;
    return count;
}

#endif
