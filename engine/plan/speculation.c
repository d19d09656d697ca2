/* What `speculate` asks of a plan. */
#include "engine/plan/draft.h"

/* A step's tokens, the drafts and one more, then fill whole groups of four. */
#define MTP_DEPTH 3
#define NGRAM_DEPTH 7
#define AUTO_DEPTH 15

#define USUAL_REPLIES 4

static int depth_of(const moe_settings *settings)
{
    if (settings->draft_depth)
        return settings->draft_depth;
    if (settings->speculate == MOE_SPECULATE_AUTO)
        return AUTO_DEPTH;
    return settings->speculate == MOE_SPECULATE_MTP ? MTP_DEPTH : NGRAM_DEPTH;
}

int moe_wanted_drafts(const moe_settings *settings)
{
    const int depth = depth_of(settings);
    const int all = depth * (settings->parallel ? settings->parallel : USUAL_REPLIES);
    if (settings->speculate == MOE_SPECULATE_OFF)
        return 0;
    return moe_least(all, settings->speculate == MOE_SPECULATE_AUTO ? moe_most(depth, AUTO_DEPTH)
                                                                    : MOE_MAX_DRAFTS);
}

void moe_set_drafts(moe_allotment *plan, int drafts)
{
    plan->quotas.speculation.drafts = moe_least(drafts, plan->quotas.batch - 1);
}

void moe_set_mtp(moe_allotment *plan, int used)
{
    plan->quotas.speculation.mtp = used;
    if (used)
        plan->weights = plan->with_mtp;
    else if (plan->weights->trunk)
        plan->weights = plan->weights->trunk;
}

void moe_set_least_speculation(moe_allotment *plan)
{
    const moe_settings *settings = plan->settings;
    const moe_speculate mode = settings->speculate;
    plan->quotas.speculation =
        (moe_speculation){.depth = depth_of(settings),
                          .copies = mode == MOE_SPECULATE_AUTO || mode == MOE_SPECULATE_NGRAM,
                          .steady = mode != MOE_SPECULATE_AUTO};
    moe_set_mtp(plan, mode == MOE_SPECULATE_MTP && plan->with_mtp);
    if (mode != MOE_SPECULATE_AUTO)
        moe_set_drafts(plan, moe_wanted_drafts(settings));
}

const char *moe_name_sources(const moe_speculation *speculation)
{
    if (!speculation->drafts)
        return "off";
    return !speculation->mtp ? "ngram" : speculation->copies ? "mtp ngram" : "mtp";
}
