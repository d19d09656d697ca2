/* How often drafts of each kind have lately been right. */
#ifndef MOE_RUN_ODDS_H
#define MOE_RUN_ODDS_H

#include <stdbool.h>

#define MOE_DRAFT_KINDS 16

/* A copied draft that follows an echo of this length. */
int moe_kind_of_copy(int length);

/* An MTP draft after so many others, before it is made; and once it is, by its own probability. */
int moe_kind_at_depth(int earlier);
int moe_kind_of_guess(float confidence);

/* Zero it first. */
typedef struct moe_odds {
    float hits[MOE_DRAFT_KINDS], tries[MOE_DRAFT_KINDS];
} moe_odds;

/* A sequence's own odds start from those of all. */
float moe_chance(const moe_odds *own, const moe_odds *all, int kind);
void moe_note_try(moe_odds *own, moe_odds *all, int kind, bool hit);

#endif
