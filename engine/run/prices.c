#include "engine/run/prices.h"

#include <math.h>

/* A plain step's time moves with the context and the machine's other work. */
#define FIRST_PLAIN_STEPS 2
#define LEAST_INTERVAL 4
#define MOST_INTERVAL 64
#define SURPRISE 1.1
#define PLAIN_RATE 0.3
#define MOST_PLAIN_CHANGE 1.25

/* A price that is not paid again is forgotten over so many steps, and then tried again. */
#define MEMORY 256.0
#define BELIEF 0.25 /* in measurements */

/* What is believed of a width that has not been measured. It is low, so that it will be. */
#define FIRST_DRAFT 0.2
#define FIRST_ROUND 0.1
#define WIDER_DISCOUNT 0.8

static int load_of(int replies)
{
    int load = 0;
    while (load < MOE_LOADS - 1 && replies > 1 << load)
        load++;
    return load;
}

static double revise(double belief, const moe_mean *mean)
{
    return fmax(0, (mean->sum + BELIEF * belief) / (mean->weight + BELIEF));
}

void moe_get_quote(const moe_prices *prices, int replies, int most_drafts, moe_quote *out)
{
    const moe_price_list *list = &prices->lists[load_of(replies)];
    out->plain_ms = 0;
    for (const moe_price_list *other = prices->lists; other <= list; other++)
        out->plain_ms = other->plain_ms > 0 ? other->plain_ms : out->plain_ms;
    out->round = revise(FIRST_ROUND, &list->round);
    out->drafts[0] = 0;
    for (int count = 1; count <= most_drafts; count++) {
        const double before = out->drafts[count - 1];
        const double belief = count > 1 ? before + WIDER_DISCOUNT * before / (count - 1)
                                        : FIRST_DRAFT / sqrt(replies);
        out->drafts[count] = revise(belief, &list->drafts[count]);
    }
}

bool moe_needs_plain_step(moe_prices *prices, uint64_t company)
{
    if (company != prices->company)
        prices->plain_steps = 0;
    prices->company = company;
    return prices->plain_steps < FIRST_PLAIN_STEPS || prices->since_plain >= prices->interval;
}

/* The latest prices were taken against a plain step that was `error` too long. */
static void correct(moe_mean *mean, double error)
{
    mean->sum += mean->fresh * error;
    mean->fresh = 0;
}

/*
 * A plain step that seems longer than it is makes every draft look cheap. So the first steps count
 * by the quickest, a much quicker one counts at once, and a surprise is soon checked.
 */
static void learn_plain(moe_prices *prices, moe_price_list *list, double ms)
{
    const double old = list->plain_ms;
    const bool settling = prices->plain_steps < FIRST_PLAIN_STEPS;
    const bool fell = old > SURPRISE * ms;
    if (settling) {
        if (!prices->plain_steps)
            prices->former_ms = old;
        list->plain_ms = prices->plain_steps++ ? fmin(old, ms) : ms;
        const bool as_before = list->plain_ms < SURPRISE * prices->former_ms;
        prices->interval = as_before ? MOST_INTERVAL : LEAST_INTERVAL;
    } else if (fell || old <= 0) {
        list->plain_ms = ms;
    } else {
        list->plain_ms += PLAIN_RATE * (fmin(ms, MOST_PLAIN_CHANGE * old) - old);
        prices->interval *= prices->interval < MOST_INTERVAL ? LEAST_INTERVAL : 1;
    }

    const double error = fell && !settling && ms > 0 ? old / ms - 1 : 0;
    for (int count = 1; count <= MOE_MAX_DRAFTS; count++)
        correct(&list->drafts[count], error);
    correct(&list->round, error);
    prices->since_plain = 0;
}

static void fade(moe_mean *mean)
{
    const bool forgotten = mean->weight < 1e-6;
    mean->sum = forgotten ? 0 : mean->sum - mean->sum / MEMORY;
    mean->weight = forgotten ? 0 : mean->weight - mean->weight / MEMORY;
}

/* A step in which the thread lost its core says little. */
static void add(moe_mean *mean, double steps, double free, double expected)
{
    const double price = fmin(steps - free, 1 + 2 * expected);
    mean->sum += price;
    mean->fresh += price + free;
    mean->weight++;
}

void moe_learn_prices(moe_prices *prices, const moe_bill *bill)
{
    moe_price_list *list = &prices->lists[load_of(bill->replies)];
    moe_quote quote;
    moe_get_quote(prices, bill->replies, bill->drafts, &quote);
    for (int count = 1; count <= MOE_MAX_DRAFTS; count++)
        fade(&list->drafts[count]);
    fade(&list->round);

    const double trunk_ms = bill->ms - bill->rounds_ms;
    prices->since_plain++;
    if (!bill->drafts)
        learn_plain(prices, list, trunk_ms);
    if (list->plain_ms <= 0)
        return;
    if (bill->drafts)
        add(&list->drafts[bill->drafts], trunk_ms / list->plain_ms, 1, quote.drafts[bill->drafts]);
    if (bill->rounds)
        add(&list->round, bill->rounds_ms / bill->rounds / list->plain_ms, 0, quote.round);
    if (bill->drafts && SURPRISE * trunk_ms < list->plain_ms)
        prices->since_plain = prices->interval;
}
