/*
 * The aim is the greatest product of all parties' speeds. For one reply that is its speed. Among
 * several, one's drafts must gain it more than they cost all together, so load ends speculation.
 */
#include "engine/run/offers.h"

#include <math.h>

/* Estimates that only just favour drafts are as likely wrong as right. */
#define CAUTION 1.15
#define LEAST_GAIN 0.02

double moe_offer_yield(const moe_offer *offer, int drafts)
{
    double reach = 1, yield = 1;
    for (int i = 0; i < drafts && i < offer->most; i++)
        yield += reach *= offer->chances[i];
    return yield;
}

double moe_price_of(const moe_terms *terms, int drafts, int rounds)
{
    return terms->dilution * (terms->quote->drafts[drafts] + rounds * terms->quote->round);
}

static double next_gain(const moe_offer *offer)
{
    return offer->reach * offer->chances[offer->count] / offer->yield;
}

static moe_offer *best_offer(moe_offer *offers, int count)
{
    moe_offer *best = NULL;
    for (moe_offer *offer = offers; offer < offers + count; offer++)
        if (offer->count < offer->most && (!best || next_gain(offer) > next_gain(best)))
            best = offer;
    return best;
}

static double worth(const moe_terms *terms, double gain, int drafts, int rounds)
{
    return gain - terms->parties * log1p(CAUTION * moe_price_of(terms, drafts, rounds));
}

/* Prices rise in steps, as kernels change their method, so every width is looked at. */
void moe_choose_drafts(moe_offer *offers, int count, const moe_terms *terms)
{
    for (moe_offer *offer = offers; offer < offers + count; offer++) {
        offer->count = 0;
        offer->reach = offer->yield = 1;
    }
    moe_offer *order[MOE_MAX_DRAFTS], *next;
    int listed = 0, chosen = 0, rounds = terms->rounds;
    double gain = 0, best = terms->quote ? worth(terms, LEAST_GAIN, 0, rounds) : 0;
    while (listed < terms->room && (next = best_offer(offers, count))) {
        gain += log1p(next_gain(next));
        next->yield += next->reach *= next->chances[next->count++];
        order[listed++] = next;
        if (next->source == MOE_DRAFT_MTP && next->count > rounds)
            rounds = next->count;

        if (!terms->quote) {
            chosen = listed;
        } else if (worth(terms, gain, listed, rounds) > best &&
                   moe_price_of(terms, listed, rounds) <= terms->purse) {
            best = worth(terms, gain, listed, rounds);
            chosen = listed;
        }
    }
    while (listed > chosen)
        order[--listed]->count--;
}
