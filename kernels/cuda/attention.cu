/* Attention: prepares queries, stores keys and values, attends, and merges split contexts. */
#include <algorithm>

#include "kernels/cuda/attention_scratch.h"
#include "kernels/cuda/attention_store.cuh"
#include "kernels/cuda/operations.cuh"

/* A run with more rows fills over half of a prefill tile. */
constexpr int MOST_DECODE_ROWS = 32;
constexpr int MERGE_WARPS = 4;
constexpr float LOG2_E = 1.44269504f;

/* The block holds a head, one value a thread. */
static __device__ float norm_and_turn(const moe_attention &layer, float value, const float *gain,
                                      int token)
{
    __shared__ float head[MOE_MAX_HEAD], squares[MOE_MAX_HEAD / WARP];
    const int at = threadIdx.x, pairs = layer.rotary / 2;
    const bool turns = at < layer.rotary, second = layer.adjacent_pairs ? at % 2 : at >= pairs;
    const int gap = layer.adjacent_pairs ? 1 : pairs;
    const int pair = layer.adjacent_pairs ? at / 2 : at - second * pairs;
    const float *turn = layer.turns + (size_t)token * layer.rotary + 2 * pair;
    const float cosine = turns ? turn[0] : 1, sine = turns ? turn[1] : 0;

    if (gain) {
        const float own_gain = gain[at], part = warp_sum(value * value);
        if (!lane_index())
            squares[warp_index()] = part;
        __syncthreads();
        const float all =
            warp_sum(lane_index() < layer.head_size / WARP ? squares[lane_index()] : 0);
        value = value * (1 / sqrtf(all / (float)layer.head_size + layer.eps)) * own_gain;
    }
    head[at] = value;
    __syncthreads();
    if (!turns)
        return value;
    return value * cosine + (second ? head[at - gap] : -head[at + gap]) * sine;
}

static __device__ void prepare_query(const moe_attention &layer, int token, int head)
{
    float *query = query_at(layer, token, head);
    float value = norm_and_turn(layer, query[threadIdx.x], layer.query_gain, token) *
                  (LOG2_E * rsqrtf((float)layer.head_size));
    if (moe_kv_rotates_keys(layer.key_type))
        value = rotate_head(value);
    if (layer.key_type != MOE_Q8_0) {
        query[threadIdx.x] = value;
        return;
    }
    whole_query *chunk = (whole_query *)(query + warp_index() * CHUNK);
    const float scale = chunk_peak(value) * (1.0f / INT16_MAX);
    chunk->values[lane_index()] = (int16_t)__float2int_rn(scale ? value / scale : 0);
    if (!lane_index())
        chunk->scale = scale;
}

/* A block for each token and each head of its queries, then of its keys and values. */
static __global__ void __launch_bounds__(MOE_MAX_HEAD) attention_prepare_kernel(attention_job job)
{
    const moe_attention &layer = job.layer;
    const int token = blockIdx.x, kv_head = (int)blockIdx.y - layer.heads;
    if (kv_head < 0)
        return prepare_query(layer, token, blockIdx.y);

    const size_t at = ((size_t)token * layer.kv_heads + kv_head) * layer.head_size + threadIdx.x;
    const float key = layer.keys[at], value = layer.values[at];
    const moe_run &run = job.runs[find_run(job, token, [&](int i) { return job.runs[i].first; })];
    const auto row = [&](moe_type type, uint8_t *pages) {
        return kv_plane(layer, type, pages, job.pages + run.first_page, kv_head)
            .row(run.past + token - run.first);
    };
    uint8_t *key_row = row(layer.key_type, layer.key_pages);
    uint8_t *value_row = row(layer.value_type, layer.value_pages);
    store_head(layer.key_type, key_row, norm_and_turn(layer, key, layer.key_gain, token),
               moe_kv_rotates_keys(layer.key_type));
    store_head(layer.value_type, value_row, value, moe_kv_is_packed(layer.value_type));
}

/* A warp for each chunk of each query. Each quarter of it takes every fourth split. */
static __global__ void __launch_bounds__(MERGE_WARPS *WARP)
    attention_merge_kernel(attention_job job)
{
    const int token = blockIdx.x, chunks = job.layer.head_size / CHUNK;
    const int task = blockIdx.y * MERGE_WARPS + warp_index(), head = task / chunks;
    const split_run run(job, job.decoding
                                 ? token / job.short_run
                                 : find_run(job, token, [&](int i) { return job.runs[i].first; }));
    const int own_token = token - run.first_partial;
    if (head >= job.layer.heads || own_token >= run.count || !run.belongs_to(job) ||
        run.splits == 1)
        return;

    const int index = own_token * job.layer.heads + head;
    const int at = task % chunks * CHUNK + lane_index() % 8 * 4;
    const size_t first = partial_index(job, run, index, 0);
    const softmax_state *states = job.states + first;
    const float *sums = job.partial_sums + first * job.layer.head_size + at;

    float peak = NO_PEAK;
#pragma unroll
    for (int base = 0; base < MOE_ATTENTION_SPLITS; base += WARP)
        if (const int split = base + lane_index(); split < run.splits)
            peak = fmaxf(peak, states[split].peak);
    peak = warp_max(peak);

    constexpr int IN_FLIGHT = 8;
    float4 sum = {};
    float total = 0;
#pragma unroll 1
    for (int base = lane_index() / 8; base < run.splits; base += 4 * IN_FLIGHT) {
        softmax_state state[IN_FLIGHT];
        float4 part[IN_FLIGHT];
#pragma unroll
        for (int i = 0; i < IN_FLIGHT; i++) {
            state[i] = {NO_PEAK, 0}, part[i] = {};
            if (const int split = base + 4 * i; split < run.splits)
                state[i] = states[split], part[i] = *(float4 *)(sums + split * job.layer.head_size);
        }
#pragma unroll
        for (int i = 0; i < IN_FLIGHT; i++) {
            const float weight = exp2f(state[i].peak - peak);
            total += state[i].total * weight;
            add_scaled(sum, part[i], weight);
        }
    }
    sum = sum_quarters(sum);
    total = sum_quarters(total);
    if (lane_index() < 8)
        write_result(job.layer, run, index, at, sum, total);
}

/* A block for each token and head. Brings a sum of packed values out of their rotation. */
static __global__ void __launch_bounds__(MOE_MAX_HEAD)
    attention_rotate_back_kernel(moe_attention layer)
{
    const int token = blockIdx.x, head = blockIdx.y;
    float *out = layer.out + ((size_t)token * layer.heads + head) * layer.head_size + threadIdx.x;
    const float *gate = query_at(layer, token, head) + layer.head_size + threadIdx.x;
    const float share = layer.gated ? sigmoid(*gate) : 1;
    *out = rotate_head<true>(*out) * share;
}

/* Attends for the runs of one kind. */
static void attend(moe_gpu *gpu, attention_job job, const moe_step *step, bool decoding)
{
    const moe_attention &layer = job.layer;
    const int tokens = decoding ? step->run_count * job.short_run : step->tokens;
    const size_t room = moe_attention_partials(&gpu->limits) / ((size_t)tokens * layer.heads);
    job.decoding = decoding;
    job.splits = (int)std::clamp<size_t>(room, 1, MOE_ATTENTION_SPLITS);
    (decoding ? moe_attend_decode : moe_attend_prefill)(gpu, &job, step);
    if (job.splits > 1) {
        const dim3 blocks(tokens, ceil_div(layer.heads * layer.head_size / CHUNK, MERGE_WARPS));
        moe_launch<attention_merge_kernel>(gpu, {blocks, MERGE_WARPS * WARP}, job);
    }
}

void moe_cuda_attention(moe_device *device, const moe_attention *layer, const moe_step *step)
{
    moe_gpu *gpu = moe_gpu_enter(device);
    if (!step->tokens)
        return;

    attention_job job = {};
    job.layer = *layer;
    job.runs = step->runs;
    job.pages = step->pages;
    job.run_count = step->run_count;
    job.group = layer->heads / layer->kv_heads;

    moe_scratch scratch = {gpu};
    const size_t partials = moe_attention_partials(&gpu->limits);
    job.partial_sums = scratch.take<float>(partials * layer->head_size);
    job.states = scratch.take<softmax_state>(partials);

    const dim3 heads(step->tokens, layer->heads + layer->kv_heads);
    moe_launch<attention_prepare_kernel>(gpu, {heads, dim3(layer->head_size)}, job);
    if (!layer->heads)
        return;

    /* Only the device knows the runs; the counts tell which kinds there may be. */
    job.short_run = std::min(step->longest_run, MOST_DECODE_ROWS / job.group);
    const int others = step->run_count - 1;
    if (job.short_run && step->tokens - (int64_t)others * step->longest_run <= job.short_run)
        attend(gpu, job, step, true);
    if (std::min(step->longest_run, step->tokens) > job.short_run)
        attend(gpu, job, step, false);
    if (moe_kv_is_packed(layer->value_type))
        moe_launch<attention_rotate_back_kernel>(
            gpu, {dim3(step->tokens, layer->heads), dim3(layer->head_size)}, *layer);
}
