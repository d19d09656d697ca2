/*
 * Mask, bias, penalties and top-k. Nothing is sorted: the peak of each span of scores tells which
 * spans can hold a candidate, and radix selection finds the k-th score among those. Scores are kept
 * as integers that order as they do.
 */
#include <float.h>

#include "kernels/cuda/floats.cuh"
#include "kernels/cuda/operations.cuh"
#include "kernels/cuda/shortlist_scratch.h"
#include "kernels/cuda/warp.cuh"

constexpr int SPAN = MOE_PEAK_SPAN;
constexpr int SCORE_WARPS = 4;
constexpr int CHOOSE_THREADS = 512;
constexpr int DIGIT_BITS = 8, DIGITS = 1 << DIGIT_BITS;

/* No score has these keys. */
constexpr uint32_t BANNED = 0, BROKEN = UINT32_MAX;

/* Rounds as the CPU's sampler does, so that both keep the same tokens. */
static __device__ float edited(float score, const moe_edit &edit, const moe_filter &filter)
{
    score = fminf(score + edit.bias, FLT_MAX);
    if (!edit.seen || score == -INFINITY)
        return score;
    score = score < 0 ? __fmul_rn(score, filter.repetition) : score / filter.repetition;
    if (const uint32_t uses = edit.seen / 2)
        score -= filter.presence + __fmul_rn(filter.frequency, (float)uses);
    return fminf(fmaxf(score, -FLT_MAX), FLT_MAX);
}

static __device__ int edits_below(const moe_edit *edits, int count, int token)
{
    int low = 0;
    while (low < count) {
        const int middle = (low + count) / 2;
        if (edits[middle].token < token)
            low = middle + 1;
        else
            count = middle;
    }
    return low;
}

/* A warp for each span and filter. */
static __global__ void __launch_bounds__(SCORE_WARPS *WARP)
    shortlist_score_kernel(uint32_t *keys, uint32_t *peaks, int spans, moe_selection selection,
                           const float *__restrict__ logits)
{
    __shared__ float block_scores[SCORE_WARPS][SPAN];
    const int span = blockIdx.x * SCORE_WARPS + warp_index(), lane = lane_index();
    if (span >= spans)
        return;
    const moe_filter filter = selection.filters[blockIdx.y];
    const int first = span * SPAN, end = min(first + SPAN, selection.tokens);
    const size_t mask = (size_t)filter.mask * ceil_div(selection.tokens, 32);
    float *scores = block_scores[warp_index()];
    logits += (size_t)filter.row * selection.stride;

    uint32_t peak = BANNED;
#pragma unroll
    for (int i = lane; i < SPAN + lane; i += WARP) {
        const int token = first + i;
        const float logit = token < end ? logits[token] : -INFINITY;
        const bool masked = token < end && filter.mask >= 0 &&
                            !(selection.masks[mask + token / 32] >> token % 32 & 1);
        peak = logit < INFINITY ? peak : BROKEN;
        scores[i] = masked ? -INFINITY : logit;
    }
    __syncwarp();

    const moe_edit *edits = selection.edits + filter.first_edit;
#pragma unroll 1
    for (int i = edits_below(edits, filter.edits, first) + lane;
         i < filter.edits && edits[i].token < end; i += WARP) {
        float &score = scores[edits[i].token - first];
        score = edited(score, edits[i], filter);
    }
    __syncwarp();

    const size_t at = (size_t)blockIdx.y * spans + span;
#pragma unroll
    for (int i = lane; i < SPAN + lane; i += WARP) {
        const uint32_t key = scores[i] == -INFINITY ? BANNED : order_bits(scores[i] + 0.0f);
        keys[at * SPAN + i] = key;
        peak = max(peak, key);
    }
    peak = warp_max(peak);
    if (!lane)
        peaks[at] = peak;
}

struct radix_state {
    int histogram[DIGITS];
    int digit, rank;
};

/* One warp finds the digit that holds the rank-th highest key, and the rank within it. */
static __device__ void choose_digit(radix_state &state, int rank)
{
    constexpr int SHARE = DIGITS / WARP;
    const int lane = lane_index(), highest = DIGITS - 1 - lane * SHARE;
    int own = 0;
#pragma unroll
    for (int i = 0; i < SHARE; i++)
        own += state.histogram[highest - i];
    rank -= warp_running_sum(own) - own;
    if (rank <= 0 || (rank > own && lane < WARP - 1))
        return;
    int digit = highest;
#pragma unroll 1
    for (; digit && rank > state.histogram[digit]; digit--)
        rank -= state.histogram[digit];
    state.digit = digit;
    state.rank = rank;
}

/* Of the keys that the block's threads together pass to each(visit); 0 if they are too few. */
template <typename Each>
static __device__ uint32_t kth_highest(radix_state &state, int rank, Each each)
{
    uint32_t prefix = 0;
#pragma unroll 1
    for (int shift = 32 - DIGIT_BITS; shift >= 0; shift -= DIGIT_BITS) {
        if (threadIdx.x < DIGITS)
            state.histogram[threadIdx.x] = 0;
        __syncthreads();
        each([&](uint32_t key, int) {
            if (key >> shift >> DIGIT_BITS == prefix)
                atomicAdd(&state.histogram[(key >> shift) % DIGITS], 1);
        });
        __syncthreads();
        if (!warp_index())
            choose_digit(state, rank);
        __syncthreads();
        prefix = prefix << DIGIT_BITS | state.digit;
        rank = state.rank;
    }
    return prefix;
}

/* A block a filter. */
static __global__ void __launch_bounds__(CHOOSE_THREADS)
    shortlist_choose_kernel(moe_shortlist *lists, const uint32_t *__restrict__ keys,
                            const uint32_t *__restrict__ peaks, int spans,
                            const moe_filter *__restrict__ filters)
{
    constexpr int WARPS = CHOOSE_THREADS / WARP;
    __shared__ radix_state state;
    __shared__ int listed;
    moe_shortlist &list = lists[blockIdx.x];
    const int top_k = filters[blockIdx.x].top_k;
    peaks += (size_t)blockIdx.x * spans;
    keys += (size_t)blockIdx.x * spans * SPAN;

    const auto each_peak = [&](auto visit) {
#pragma unroll 4
        for (int span = threadIdx.x; span < spans; span += CHOOSE_THREADS)
            visit(peaks[span], span);
    };
    /* Likely tokens have neighbouring ids, so neighbouring spans go to different warps. */
    uint32_t least = 0;
    const auto each_finalist = [&](auto visit) {
#pragma unroll 1
        for (int first = warp_index(); first < spans; first += CHOOSE_THREADS) {
            const int own = first + lane_index() * WARPS;
            unsigned wanted = __ballot_sync(ALL_LANES, own < spans && peaks[own] >= least);
#pragma unroll 1
            for (; wanted; wanted &= wanted - 1) {
                const int token = (first + (__ffs(wanted) - 1) * WARPS) * SPAN + 4 * lane_index();
                const uint4 four = *(const uint4 *)(keys + token);
                const uint32_t values[] = {four.x, four.y, four.z, four.w};
#pragma unroll
                for (int i = 0; i < 4; i++)
                    if (values[i] >= least)
                        visit(values[i], token + i);
            }
        }
    };

    if (!threadIdx.x)
        listed = 0;
    __syncthreads();
    each_peak([&](uint32_t peak, int) {
        if (peak == BROKEN)
            atomicMax(&listed, MOE_SHORTLIST + 1);
    });

    /* At least k scores reach the k-th highest peak. */
    least = max(kth_highest(state, top_k, each_peak), BANNED + 1);
    least = max(kth_highest(state, top_k, each_finalist), least);
    each_finalist([&](uint32_t key, int token) {
        if (const int at = atomicAdd(&listed, 1); at < MOE_SHORTLIST) {
            list.tokens[at] = token;
            list.scores[at] = from_order_bits(key);
        }
    });
    __syncthreads();
    if (!threadIdx.x)
        list.count = listed <= MOE_SHORTLIST ? listed : MOE_NO_SHORTLIST;
}

void moe_cuda_shortlist(moe_device *device, moe_shortlist *out, const moe_selection *selection,
                        const float *logits)
{
    moe_gpu *gpu = moe_gpu_enter(device);
    const int spans = (int)moe_peak_count(selection->tokens), filters = selection->filter_count;
    moe_scratch scratch{gpu};
    uint32_t *keys = scratch.take<uint32_t>((size_t)filters * spans * SPAN);
    uint32_t *peaks = scratch.take<uint32_t>((size_t)filters * spans);
    /* No kernel reads it, and it would keep a step from being replayed. */
    moe_selection steady = *selection;
    steady.edit_count = 0;

    moe_launch<shortlist_score_kernel>(
        gpu, {dim3(ceil_div(spans, SCORE_WARPS), filters), SCORE_WARPS * WARP}, keys, peaks, spans,
        steady, logits);
    moe_launch<shortlist_choose_kernel>(gpu, {dim3(filters), CHOOSE_THREADS}, out, keys, peaks,
                                        spans, selection->filters);
}
