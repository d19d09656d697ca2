/*
 * What drafts cost on this machine, as measured while it serves. A price is a part of a plain step:
 * one in which the same replies each add one token.
 */
#ifndef MOE_RUN_PRICES_H
#define MOE_RUN_PRICES_H

#include "engine/run/task.h"

/* Steps of 1, 2, up to 4, up to 8 and more replies each have their own prices. */
#define MOE_LOADS 5

typedef struct moe_mean {
    double sum, weight;
    double fresh; /* the steps that were added since the last plain one, in plain steps */
} moe_mean;

typedef struct moe_price_list {
    double plain_ms;
    moe_mean drafts[MOE_MAX_DRAFTS + 1]; /* of verifying so many */
    moe_mean round;                      /* of one MTP draft for each reply */
} moe_price_list;

/* Zero it first. */
typedef struct moe_prices {
    moe_price_list lists[MOE_LOADS];
    uint64_t company;
    int plain_steps; /* of that company, until there have been enough */
    int since_plain, interval;
    double former_ms; /* a plain step of the company before */
} moe_prices;

typedef struct moe_quote {
    double plain_ms; /* 0 if unknown */
    double drafts[MOE_MAX_DRAFTS + 1], round;
} moe_quote;

void moe_get_quote(const moe_prices *prices, int replies, int most_drafts, moe_quote *out);

/*
 * Before a step of replies alone: whether it must be plain, to be measured. `company` is any number
 * that changes when they do.
 */
bool moe_needs_plain_step(moe_prices *prices, uint64_t company);

typedef struct moe_bill {
    int replies, drafts, rounds;
    double ms, rounds_ms; /* the whole step's, and the rounds' part */
} moe_bill;

/* After such a step. */
void moe_learn_prices(moe_prices *prices, const moe_bill *bill);

#endif
