/*
 * What attention's kernels share. A run's queries for one KV head are its "rows": token by token,
 * and head by head within a token. Runs of few rows go to the decode kernel and the others to the
 * prefill kernel. Either may split a context between blocks, whose results are then merged.
 */
#ifndef MOE_KERNELS_CUDA_ATTENTION_CUH
#define MOE_KERNELS_CUDA_ATTENTION_CUH

#include "kernels/cuda/device.cuh"
#include "kernels/cuda/floats.cuh"
#include "kernels/cuda/warp.cuh"
#include "kernels/kv_formats.h"

/* Heads are handled in chunks of this many values, which is a block of Q8_0. */
constexpr int CHUNK = MOE_KV_CHUNK;
constexpr int Q8_BYTES = MOE_KV_CHUNK_BYTES(MOE_Q8_0);

/* Below every score but finite, so that a row that has seen no key yet makes no NaN. */
constexpr float NO_PEAK = -3e38f;

/*
 * Prepared queries are scaled so that a weight is exp2(score). Against Q8_0 keys, each chunk is
 * replaced in place by this, for dp2a: twice the rate of floats on Turing, and nothing to convert.
 */
struct alignas(16) whole_query {
    int16_t values[CHUNK];
    float scale;
};

/* A softmax so far: its highest score, and the sum of the weights relative to that. */
struct alignas(8) softmax_state {
    float peak, total;
};

struct attention_job {
    moe_attention layer;
    const moe_run *runs;
    const int32_t *pages;
    int run_count;
    int group;     /* query heads a KV head */
    int short_run; /* the most tokens of a run that goes to the decode kernel */

    bool decoding;
    int step_keys;         /* contexts are split at multiples of this */
    int splits;            /* at most */
    int worthwhile_steps;  /* a split is no shorter, unless the card would be left idle */
    float *partial_sums;   /* [query][split][head_size] */
    softmax_state *states; /* [query][split] */
};

/* These choose the splits, up to job->splits, leave their choice in the job, and launch. */
void moe_attend_decode(moe_gpu *gpu, attention_job *job, const moe_step *step);
void moe_attend_prefill(moe_gpu *gpu, attention_job *job, const moe_step *step);

/* The last run that starts at or before `place`. The lanes of a warp call this together. */
template <typename Start>
__device__ inline int find_run(const attention_job &job, int place, Start start_of)
{
    int started = 0;
#pragma unroll 1
    for (int base = 0; base < job.run_count; base += WARP) {
        const int i = base + lane_index();
        started += __popc(__ballot_sync(ALL_LANES, i < job.run_count && start_of(i) <= place));
    }
    return started - 1;
}

/* A run, and how its context is split. */
struct split_run {
    int first, count, past;
    const int32_t *pages;
    int first_partial; /* in tokens */
    int split_keys, splits;

    split_run() = default;

    __device__ split_run(const attention_job &job, int index)
    {
        const moe_run &run = job.runs[index];
        first = run.first, count = run.count, past = run.past;
        pages = job.pages + run.first_page;
        first_partial = job.decoding ? index * job.short_run : first;

        const int steps = ceil_div(past + count, job.step_keys);
        const int crowded = min(job.worthwhile_steps, ceil_div(steps * job.run_count, job.splits));
        const int each = max(max(ceil_div(steps, job.splits), crowded), 1);
        split_keys = each * job.step_keys;
        splits = ceil_div(steps, each);
    }

    __device__ bool belongs_to(const attention_job &job) const
    {
        return (count <= job.short_run) == job.decoding;
    }

    /* How many keys a row sees. */
    __device__ int visible(const attention_job &job, int row) const
    {
        return past + row / job.group + 1;
    }
};

/* Where a row is among the queries of all heads, counted from its run's first. */
__device__ inline int query_index(const attention_job &job, int kv_head, int row)
{
    return row / job.group * job.layer.heads + kv_head * job.group + row % job.group;
}

__device__ inline float *query_at(const moe_attention &layer, int first_token, int index)
{
    const size_t query = (size_t)first_token * layer.heads + index;
    return layer.queries + query * (layer.gated ? 2 * layer.head_size : layer.head_size);
}

__device__ inline size_t partial_index(const attention_job &job, const split_run &run, int index,
                                       int split)
{
    return ((size_t)run.first_partial * job.layer.heads + index) * job.splits + split;
}

/* Writes four values of a query's result, from `at` on. Rotated ones get their gate later. */
__device__ inline void write_result(const moe_attention &layer, const split_run &run, int index,
                                    int at, float4 sum, float total)
{
    const float share = __fdividef(1, total);
    float4 by = {share, share, share, share};
    if (layer.gated && !moe_kv_is_packed(layer.value_type)) {
        const float *gates = query_at(layer, run.first, index) + layer.head_size;
        const float4 gate = __ldg((const float4 *)(gates + at));
        const auto gated = [&](float x) { return __fdividef(share, 1 + __expf(-x)); };
        by = {gated(gate.x), gated(gate.y), gated(gate.z), gated(gate.w)};
    }
    const size_t query = (size_t)run.first * layer.heads + index;
    *(float4 *)(layer.out + query * layer.head_size + at) = {sum.x * by.x, sum.y * by.y,
                                                             sum.z * by.z, sum.w * by.w};
}

/* The same for one split's part of it, which is all of it where there is only one. */
__device__ inline void write_split(const attention_job &job, const split_run &run, int split,
                                   int index, int at, float4 sum, softmax_state state)
{
    if (run.splits == 1)
        return write_result(job.layer, run, index, at, sum, state.total);
    const size_t partial = partial_index(job, run, index, split);
    *(float4 *)(job.partial_sums + partial * job.layer.head_size + at) = sum;
    if (!at)
        job.states[partial] = state;
}

/* The keys or the values of one KV head of one sequence. */
struct kv_plane {
    uint8_t *data;
    const int32_t *pages;
    int row_bytes, page_bytes;

    kv_plane() = default;

    __device__ kv_plane(const moe_attention &layer, moe_type type, uint8_t *all,
                        const int32_t *page_list, int kv_head)
        : pages(page_list), row_bytes(moe_kv_chunk_offset(type, layer.head_size / CHUNK)),
          page_bytes(layer.kv_heads * MOE_PAGE_TOKENS * row_bytes)
    {
        data = all + kv_head * MOE_PAGE_TOKENS * row_bytes;
    }

    __device__ uint8_t *row(unsigned key) const
    {
        return data + (size_t)__ldg(pages + key / MOE_PAGE_TOKENS) * page_bytes +
               key % MOE_PAGE_TOKENS * row_bytes;
    }
};

/*
 * Four bytes, less `zero`, times a scale that was a half. Each byte is set into the float 32768,
 * and one exact multiply-add both scales it and takes the offsets away.
 */
__device__ inline float4 widen_raised(uint32_t raised, float zero, float scale)
{
    const float offset = scale * -(32768 + zero);
    const auto widen = [&](int i) {
        return fmaf(__uint_as_float(__byte_perm(raised, 0x47000000, 0x7404 | i << 4)), scale,
                    offset);
    };
    return {widen(0), widen(1), widen(2), widen(3)};
}

__device__ inline float4 widen_bytes(uint32_t signed_bytes, float scale)
{
    return widen_raised(signed_bytes ^ 0x80808080, 128, scale);
}

/* Eight values of a whole_query times eight of a Q8_0 key. */
__device__ inline int add_whole_products(int sum, uint4 query, uint32_t first, uint32_t second)
{
    sum = __dp2a_lo((int)query.x, (int)first, sum);
    sum = __dp2a_hi((int)query.y, (int)first, sum);
    sum = __dp2a_lo((int)query.z, (int)second, sum);
    return __dp2a_hi((int)query.w, (int)second, sum);
}

/* Over the four lanes that are eight apart. */
__device__ inline float sum_quarters(float value)
{
    value += __shfl_xor_sync(ALL_LANES, value, 8);
    return value + __shfl_xor_sync(ALL_LANES, value, 16);
}

__device__ inline float4 sum_quarters(float4 value)
{
    return {sum_quarters(value.x), sum_quarters(value.y), sum_quarters(value.z),
            sum_quarters(value.w)};
}

#endif
