/* What a scheduler keeps for speculation. docs/speculation.md has the rules. */
#ifndef MOE_RUN_DRAFTS_H
#define MOE_RUN_DRAFTS_H

#include "engine/run/echo.h"
#include "engine/run/odds.h"
#include "engine/run/offers.h"

/* Of a sequence. Zero it first. */
typedef struct moe_track_record {
    moe_echo echo;
    int heard; /* tokens of prompt and reply that the echo is of */
    moe_odds odds;
    int drafted, accepted;
} moe_track_record;

/* The MTP block's drafts for one reply in one step, whether or not they are verified. */
typedef struct moe_guessed {
    int count;
    int32_t tokens[MOE_MAX_DEPTH];
    uint8_t kinds[MOE_MAX_DEPTH];
} moe_guessed;

typedef struct moe_drafter {
    moe_odds odds;
    moe_prices prices;
    double purse;     /* in steps: what drafts have saved, and a small income */
    double curiosity; /* likewise, for guesses that are not expected to pay */

    /* Of the latest step. The arrays have an entry for each seat. */
    moe_offer *offers;
    moe_guessed *guessed;
    int *accepted;
    struct moe_chunk *chunks; /* of a round */
    moe_quote quote;
    moe_terms terms;
    moe_bill bill;
    bool beside_prompts;
} moe_drafter;

#endif
