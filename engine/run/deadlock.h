/*
 * One rule prevents deadlock: all sequences but the first together hold no more than can be set
 * aside. The first can therefore always grow to the whole context, and when it ends the rule
 * holds for the next. A sequence that would break the rule goes to the front if the rule then
 * holds and it is its key's oldest, and otherwise waits. So each key's are in order of age.
 * A page that the first shares with another sequence counts as that one's, which may outlast it.
 *
 * The last of the room to set aside is for guests: keys that hold next to nothing.
 */
#ifndef MOE_RUN_DEADLOCK_H
#define MOE_RUN_DEADLOCK_H

#include "engine/run/roster.h"

typedef enum {
    MOE_REFUSED,
    MOE_GRANTED,
    MOE_GRANTED_IN_FRONT,
} moe_grant;

/* The most states that all but the first may hold, guests apart. */
static inline int moe_others_states(const moe_quotas *quotas)
{
    return quotas->parallel - 1 + quotas->aside_states;
}

/* The pages that the others would hold if it were first. */
int moe_held_behind(const moe_roster *roster, const moe_sequence *front);

/* Whether the rule lets a sequence, or a newcomer (NULL), take so many more pages and states. */
moe_grant moe_may_take(const moe_roster *roster, const moe_sequence *sequence,
                       moe_standing standing, int pages, int states);

/* The same for a request's next task, less the pages of its prompt that others hold already. */
moe_grant moe_may_enter(const moe_roster *roster, const moe_request *request,
                        moe_standing standing);

#endif
