/* Which of the drafts on offer a step should verify. It is arithmetic on chances and prices. */
#ifndef MOE_RUN_OFFERS_H
#define MOE_RUN_OFFERS_H

#include "engine/run/prices.h"

/* What one reply could have drafted. */
typedef struct moe_offer {
    moe_draft_source source;
    int most;
    float chances[MOE_MAX_DEPTH]; /* of each, if those before it are right */

    int count;           /* that are chosen */
    double reach, yield; /* while they are: the chance that all are right; the tokens to expect */
} moe_offer;

typedef struct moe_terms {
    const moe_quote *quote; /* NULL takes all that fits */
    int room;               /* for drafts */
    int rounds;             /* of MTP that are made already */
    double dilution;        /* the replies' part of the step's time; the rest is prompts' */
    int parties;            /* that a longer step holds up */
    double purse;           /* the most that it may cost */
} moe_terms;

/* Sets each `count`. */
void moe_choose_drafts(moe_offer *offers, int count, const moe_terms *terms);

/* The tokens that a step would give with its first drafts. */
double moe_offer_yield(const moe_offer *offer, int drafts);

/* As a part of the step. */
double moe_price_of(const moe_terms *terms, int drafts, int rounds);

#endif
