/*
 * The maximum of each block of scores tells which blocks can hold a candidate. Logits are read
 * where they lie, and a block is copied only to be changed.
 */
#include "engine/run/sampler.h"

#include <float.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "engine/base/numbers.h"
#include "engine/run/blocks.h"

/* A token this far below the best, after temperature, has odds under 1e-13 and is left out. */
#define NEGLIGIBLE 30.0F

#define MOST_DEFERRED 4096

/* A score that leaves its block's peak as it is, and so can wait until the block is read. */
typedef struct deferred {
    int32_t token, next; /* 1 + the index of the next in the block, or 0 */
    float score;
} deferred;

struct moe_sampler {
    const moe_vocab *vocab;
    int blocks;
    const float *logits;
    bool *copied;   /* [blocks] */
    float *copies;  /* [blocks * BLOCK], padded with -infinity */
    float *peaks;   /* [blocks] */
    uint32_t *seen; /* [token]: twice its count in the reply, plus 1 if in the prompt; else 0 */
    int32_t *unused;
    int unused_count;
    moe_candidates candidates; /* the weights hold scores at first */
    int32_t *waiting;          /* [blocks]: like `next`, of a block that is not copied */
    deferred deferred[MOST_DEFERRED];
    int deferred_count;
};

size_t moe_sampler_bytes(int tokens)
{
    return sizeof(moe_sampler) + (size_t)blocks_for(tokens) * (5 * BLOCK + 3) * sizeof(float);
}

moe_sampler *moe_sampler_new(const moe_vocab *vocab)
{
    moe_sampler *sampler = calloc(1, moe_sampler_bytes(vocab->count));
    if (!sampler)
        return NULL;
    sampler->vocab = vocab;
    sampler->blocks = blocks_for(vocab->count);

    const size_t padded = (size_t)sampler->blocks * BLOCK;
    sampler->copies = (float *)(sampler + 1);
    sampler->candidates.weights = sampler->copies + padded;
    sampler->candidates.tokens = (int32_t *)(sampler->candidates.weights + padded);
    sampler->unused = sampler->candidates.tokens + padded;
    sampler->seen = (uint32_t *)(sampler->unused + padded);
    sampler->peaks = (float *)(sampler->seen + padded);
    sampler->waiting = (int32_t *)(sampler->peaks + sampler->blocks);
    sampler->copied = (bool *)(sampler->waiting + sampler->blocks);

    for (size_t i = 0; i < padded; i++)
        sampler->copies[i] = -INFINITY;
    for (int i = 0; i < vocab->count; i++)
        if (vocab->kinds[i] == MOE_TOKEN_UNUSED)
            sampler->unused[sampler->unused_count++] = i;
    return sampler;
}

void moe_sampler_free(moe_sampler *sampler)
{
    free(sampler);
}

const moe_candidates *moe_sampler_candidates(const moe_sampler *sampler)
{
    return &sampler->candidates;
}

/* Scores: the logits, and what has been changed of them */

static const float *scores_of(const moe_sampler *sampler, int block)
{
    return (sampler->copied[block] ? sampler->copies : sampler->logits) + (size_t)block * BLOCK;
}

/* The rest of its block can be changed too. */
static float *score_to_change(moe_sampler *sampler, int token)
{
    const int block = token / BLOCK, left = sampler->vocab->count - block * BLOCK;
    if (!sampler->copied[block])
        memcpy(block_of(sampler->copies, block), scores_of(sampler, block),
               moe_least(left, BLOCK) * sizeof(float));
    sampler->copied[block] = true;
    for (int32_t *at = &sampler->waiting[block]; *at; *at = sampler->deferred[*at - 1].next)
        sampler->copies[sampler->deferred[*at - 1].token] = sampler->deferred[*at - 1].score;
    return &sampler->copies[token];
}

/* The last change of a score. Until its block is copied, scores_of() may still show the old one. */
static void settle_score(moe_sampler *sampler, int token, float old, float score)
{
    const int block = token / BLOCK;
    if (sampler->copied[block] || larger(old, score) >= sampler->peaks[block] ||
        sampler->deferred_count == MOST_DEFERRED) {
        *score_to_change(sampler, token) = score;
        return;
    }
    sampler->deferred[sampler->deferred_count++] =
        (deferred){token, sampler->waiting[block], score};
    sampler->waiting[block] = sampler->deferred_count;
}

/* Returns false if one is NaN or +infinity. */
static bool load_scores(moe_sampler *sampler, const float *logits)
{
    bool sound = true;
    sampler->logits = logits;
    memset(sampler->copied, 0, sampler->blocks * sizeof(bool));
    memset(sampler->waiting, 0, sampler->blocks * sizeof(int32_t));
    sampler->deferred_count = 0;
    score_to_change(sampler, sampler->vocab->count - 1); /* for the padding */
    for (int block = 0; block < sampler->blocks; block++) {
        const float *scores = scores_of(sampler, block);
        sampler->peaks[block] = block_peak(scores);
        sound &= !block_is_broken(scores);
    }
    return sound;
}

/* Brings the peaks up to date, and returns the highest. */
static float find_peaks(moe_sampler *sampler)
{
    float peak = -INFINITY;
    for (int block = 0; block < sampler->blocks; block++) {
        if (sampler->copied[block])
            sampler->peaks[block] = block_peak(scores_of(sampler, block));
        peak = larger(peak, sampler->peaks[block]);
    }
    return peak;
}

/* The model's own distribution */

static double log_normalizer(moe_sampler *sampler)
{
    const float peak = larger(find_peaks(sampler), -FLT_MAX);
    double sum = 0;
    for (int block = 0; block < sampler->blocks; block++) {
        float weights[BLOCK];
        memcpy(weights, scores_of(sampler, block), sizeof(weights));
        block_exp(weights, peak, 1);
        sum += sum_of(weights, BLOCK);
    }
    return peak + log(sum);
}

/* Of equal scores the lower id comes first. */
static void list_top(const moe_sampler *sampler, int wanted, double normalizer, moe_sampled *out)
{
    float least = -INFINITY;
    for (int token = 0; wanted > 0 && token < sampler->vocab->count; token++) {
        const float score = scores_of(sampler, token / BLOCK)[token % BLOCK];
        if (score <= least)
            continue;
        int at = out->top_count < wanted ? out->top_count++ : wanted - 1;
        for (; at > 0 && out->top[at - 1].logprob < score; at--)
            out->top[at] = out->top[at - 1];
        out->top[at] = (moe_logprob){token, score};
        if (out->top_count == wanted)
            least = out->top[wanted - 1].logprob;
    }
    for (int i = 0; i < out->top_count; i++)
        out->top[i].logprob = (float)(out->top[i].logprob - normalizer);
}

/* Bias and penalties */

static void ban(moe_sampler *sampler, const int32_t *tokens, int count)
{
    for (int i = 0; i < count; i++)
        *score_to_change(sampler, tokens[i]) = -INFINITY;
}

/* Penalizes each of `tokens` that is marked as seen, and clears its mark. */
static void penalize(moe_sampler *sampler, const moe_sampling *sampling, const int32_t *tokens,
                     int count)
{
    const float repetition = sampling->repetition_penalty;
    for (int i = 0; i < count; i++) {
        const uint32_t seen = tokens[i] < 0 ? 0 : sampler->seen[tokens[i]];
        if (!seen)
            continue;
        sampler->seen[tokens[i]] = 0;
        const float old = scores_of(sampler, tokens[i] / BLOCK)[tokens[i] % BLOCK];
        if (old == -INFINITY)
            continue;
        float score = old < 0 ? old * repetition : old / repetition;
        const uint32_t uses = seen / 2;
        if (uses)
            score -= sampling->presence_penalty + sampling->frequency_penalty * (float)uses;
        settle_score(sampler, tokens[i], old, fminf(fmaxf(score, -FLT_MAX), FLT_MAX));
    }
}

static void apply_penalties(moe_sampler *sampler, const moe_draw *draw)
{
    const moe_task *task = draw->task;
    const moe_sampling *sampling = &task->sampling;
    const int prompt_count = sampling->repetition_penalty != 1 ? task->prompt_count : 0;
    if (!prompt_count && sampling->presence_penalty == 0 && sampling->frequency_penalty == 0)
        return;
    for (int i = 0; i < prompt_count; i++)
        if (task->prompt[i] >= 0)
            sampler->seen[task->prompt[i]] = 1;
    for (int i = 0; i < draw->reply_count; i++)
        sampler->seen[draw->reply[i]] += 2;
    penalize(sampler, sampling, task->prompt, prompt_count);
    penalize(sampler, sampling, draw->reply, draw->reply_count);
}

static void adjust_scores(moe_sampler *sampler, const moe_draw *draw)
{
    const moe_task *task = draw->task;
    for (int i = 0; i < task->bias_count; i++) {
        float *score = score_to_change(sampler, task->biases[i].token);
        *score = fminf(*score + task->biases[i].bias, FLT_MAX);
    }
    if (task->ignore_eos)
        ban(sampler, sampler->vocab->stops, sampler->vocab->stop_count);
    apply_penalties(sampler, draw);
}

/* Takes the peaks of the blocks as they are, and leaves them true. Returns the highest. */
static float apply_mask(moe_sampler *sampler, const uint32_t *mask)
{
    const int words = moe_mask_words(sampler->vocab->count), span = BLOCK / 32;
    float peak = -INFINITY;
    for (int block = 0; block < sampler->blocks; block++) {
        uint32_t any = 0, all = UINT32_MAX, bits[BLOCK / 32] = {0};
        for (int i = 0; i < span && block * span + i < words; i++) {
            bits[i] = mask[block * span + i];
            any |= bits[i];
            all &= bits[i];
        }
        if (!any) {
            sampler->peaks[block] = -INFINITY; /* so its scores are never read */
        } else if (all != UINT32_MAX) {
            float *scores = score_to_change(sampler, block * BLOCK);
            for (int i = 0; i < span; i++)
                for (uint32_t banned = ~bits[i]; banned; banned &= banned - 1)
                    scores[i * 32 + __builtin_ctz(banned)] = -INFINITY;
            sampler->peaks[block] = block_peak(scores);
        }
        peak = larger(peak, sampler->peaks[block]);
    }
    return peak;
}

/* Truncation */

static void gather(moe_sampler *sampler, float least)
{
    moe_candidates *candidates = &sampler->candidates;
    int count = 0;
    for (int block = 0; block < sampler->blocks; block++) {
        if (sampler->peaks[block] < least)
            continue;
        const float *scores = sampler->waiting[block] ? score_to_change(sampler, block * BLOCK)
                                                      : scores_of(sampler, block);
        for (int i = 0; i < BLOCK; i++) {
            const float score = scores[i];
            candidates->tokens[count] = block * BLOCK + i;
            candidates->weights[count] = score;
            count += score >= least;
        }
    }
    candidates->count = count;
}

/* Tokens that tie with the k-th stay, as in transformers. */
static void keep_top_k(moe_sampler *sampler, int k, float least)
{
    moe_candidates *candidates = &sampler->candidates;
    /* At least k scores reach the k-th highest peak. */
    if (k > 0 && k < sampler->blocks)
        least = larger(least, moe_cutoff(sampler->peaks, sampler->blocks, false, k));
    gather(sampler, least);
    if (k > 0 && k < candidates->count)
        moe_keep_at_least(candidates, moe_cutoff(candidates->weights, candidates->count, false, k));
}

static float least_score(const moe_sampling *sampling, float peak)
{
    return moe_is_greedy(sampling) ? peak
                                   : larger(peak - NEGLIGIBLE * sampling->temperature, -FLT_MAX);
}

/* The draw */

/* A step of SplitMix64. */
static uint64_t scramble(uint64_t x)
{
    x += 0x9E3779B97F4A7C15U;
    x = (x ^ x >> 30) * 0xBF58476D1CE4E5B9U;
    x = (x ^ x >> 27) * 0x94D049BB133111EBU;
    return x ^ x >> 31;
}

static double uniform(const moe_draw *draw)
{
    const uint64_t place = (uint64_t)draw->choice << 32 | (uint64_t)draw->reply_count;
    return (double)(scramble(scramble(draw->task->seed) ^ scramble(~place)) >> 11) * 0x1p-53;
}

static bool is_stop(const moe_vocab *vocab, int32_t token)
{
    for (int i = 0; i < vocab->stop_count; i++)
        if (vocab->stops[i] == token)
            return true;
    return false;
}

static void choose(moe_sampler *sampler, const moe_draw *draw, float peak, moe_sampled *out)
{
    moe_weigh(&sampler->candidates, &draw->task->sampling, peak);
    out->chosen = (moe_logprob){.token = moe_pick(&sampler->candidates, uniform(draw))};

    const moe_constraint *constraint = &draw->constraint;
    if (constraint->kind == MOE_DRAW_FORCED ||
        (constraint->kind == MOE_DRAW_GOES_ON && is_stop(sampler->vocab, out->chosen.token))) {
        out->overruled = out->chosen.token != constraint->token;
        out->chosen.token = constraint->token;
    }
    out->is_stop = is_stop(sampler->vocab, out->chosen.token);
}

/* Where the request has banned all that the mask allows, the model's own scores decide. */
static float unbiased_peak(moe_sampler *sampler, const uint32_t *mask, const float *logits)
{
    load_scores(sampler, logits);
    ban(sampler, sampler->unused, sampler->unused_count);
    find_peaks(sampler);
    return apply_mask(sampler, mask);
}

int moe_sample(moe_sampler *sampler, const moe_draw *draw, const float *logits, moe_sampled *out,
               moe_error *err)
{
    const moe_task *task = draw->task;
    const bool logprobs = task->top_logprobs >= 0;
    if (!load_scores(sampler, logits))
        return moe_fail(err, MOE_E_SYSTEM,
                        "the model computed a logit that is NaN or infinite; "
                        "its file may be damaged");
    const double normalizer = logprobs ? log_normalizer(sampler) : 0;
    ban(sampler, sampler->unused, sampler->unused_count);
    out->top_count = 0;
    list_top(sampler, task->top_logprobs, normalizer, out);

    adjust_scores(sampler, draw);
    float peak = find_peaks(sampler);
    if (peak == -INFINITY)
        return moe_fail_field(err, "logit_bias", "leaves no token to choose");
    out->overruled = false;
    if (draw->constraint.kind == MOE_DRAW_MASKED) {
        const float allowed = apply_mask(sampler, draw->constraint.mask);
        out->overruled = allowed < peak;
        peak =
            allowed > -INFINITY ? allowed : unbiased_peak(sampler, draw->constraint.mask, logits);
    }
    if (peak == -INFINITY)
        return moe_fail(err, MOE_E_SYSTEM,
                        "no token of the model can continue the reply's grammar");
    const moe_sampling *sampling = &task->sampling;
    keep_top_k(sampler, moe_is_greedy(sampling) ? 0 : sampling->top_k, least_score(sampling, peak));
    choose(sampler, draw, peak, out);
    if (logprobs)
        out->chosen.logprob = (float)(logits[out->chosen.token] - normalizer);
    return 0;
}

void moe_sample_listed(moe_sampler *sampler, const moe_draw *draw, const moe_shortlist *list,
                       float free_peak, moe_sampled *out)
{
    moe_candidates *candidates = &sampler->candidates;
    float peak = -INFINITY;
    for (int i = 0; i < list->count; i++) {
        int at = i;
        for (; at > 0 && candidates->tokens[at - 1] > list->tokens[i]; at--) {
            candidates->tokens[at] = candidates->tokens[at - 1];
            candidates->weights[at] = candidates->weights[at - 1];
        }
        candidates->tokens[at] = list->tokens[i];
        candidates->weights[at] = list->scores[i];
        peak = larger(peak, list->scores[i]);
    }
    candidates->count = list->count;
    moe_keep_at_least(candidates, least_score(&draw->task->sampling, peak));
    out->top_count = 0;
    out->overruled = draw->constraint.kind == MOE_DRAW_MASKED && peak < free_peak;
    choose(sampler, draw, peak, out);
}
