/*
 * Attention for few queries, which is bound by reading KV. A block takes eight rows through one
 * split of a context, a page at a time, while the next is on its way. Each warp owns one chunk of
 * the head: it adds that chunk's part to the scores, and gathers that chunk of the values.
 */
#include <algorithm>
#include <type_traits>

#include "kernels/cuda/attention_pages.cuh"

constexpr int RESIDENT_THREADS = MOE_MAX_HEAD; /* of a multiprocessor, by their registers */
constexpr int WORTHWHILE_PAGES = 8;

struct alignas(16) block_softmax {
    float weights[4][8 * ROWS + 4]; /* of this page: for each eight slots, by slot and row */
    float totals[ROWS][PAGE];       /* of all pages so far, by slot */
    float peaks[ROWS];
    float shrinks[ROWS]; /* what this page's peak makes of all that came before */
    int visible[ROWS];
};

/* Sums the warps' scores and turns them into weights, a warp a row. Says if a peak rose. */
static __device__ bool soften(block_softmax &softmax, const float *parts, int first_key)
{
    const int warps = blockDim.x / WARP, slot = lane_index();
    bool rose = false;
#pragma unroll 1
    for (int row = warp_index(); row < ROWS; row += warps) {
        const float *part = parts + row * ROW_FLOATS + slot;
        float score = 0;
#pragma unroll
        for (int warp = 0; warp < MOE_MAX_HEAD / WARP; warp += 4) {
            if (warp >= warps)
                break;
#pragma unroll
            for (int i = warp; i < warp + 4; i++)
                score += i < warps ? part[i * ROWS * ROW_FLOATS] : 0;
        }
        if (first_key + key_in_slot(slot) >= softmax.visible[row])
            score = -INFINITY;

        float peak = softmax.peaks[row], shrink = 1;
        if (__any_sync(ALL_LANES, score > peak)) {
            const float higher = warp_max(score);
            shrink = exp2f(peak - higher);
            peak = higher;
            rose = true;
        }
        const float weight = exp2f(score - peak);
        softmax.weights[slot / 8][slot % 8 * ROWS + row] = weight;
        softmax.totals[row][slot] = fmaf(softmax.totals[row][slot], shrink, weight);
        __syncwarp();
        if (!slot)
            softmax.peaks[row] = peak, softmax.shrinks[row] = shrink;
    }
    return rose;
}

/* A lane sums four values over the keys in eight slots, for all the rows. */
template <typename Values>
static __device__ void gather(float4 (&sums)[ROWS], const Values &values,
                              const block_softmax &softmax, int fresh_keys)
{
#pragma unroll Values::UNROLLED
    for (int i = 0; i < 8; i++) {
        const float4 value = values.widen(i, fresh_keys);
#pragma unroll
        for (int row = 0; row < ROWS; row += 4) {
            const float4 weights =
                *(const float4 *)&softmax.weights[lane_index() / 8][i * ROWS + row];
            add_scaled(sums[row], value, weights.x);
            add_scaled(sums[row + 1], value, weights.y);
            add_scaled(sums[row + 2], value, weights.z);
            add_scaled(sums[row + 3], value, weights.w);
        }
    }
}

static __device__ void gather(float4 (&sums)[ROWS], const packed_values &values,
                              const block_softmax &softmax, int fresh_keys)
{
    with_packed_type(values.type, [&]<moe_type Type>() {
        if constexpr (Type != MOE_TBQP3)
            gather(sums, packed_values::of_type<Type>{values}, softmax, fresh_keys);
    });
}

/* Each quarter of a warp writes two rows. */
static __device__ void write_rows(const attention_job &job, const band &rows,
                                  const float4 (&sums)[ROWS], const block_softmax &softmax,
                                  int split)
{
    const int quarter = lane_index() / 8, eighth = lane_index() % 8;
    float4 own[2] = {};
#pragma unroll
    for (int row = 0; row < ROWS; row++) {
        const float4 sum = sum_quarters(sums[row]);
        if (row / 2 == quarter)
            own[row % 2] = sum;
    }
#pragma unroll
    for (int r = 0; r < 2; r++) {
        const int row = quarter * 2 + r;
        const float4 totals = ((const float4 *)softmax.totals[row])[eighth];
        const float total = warp_sum<8>(totals.x + totals.y + totals.z + totals.w);
        if (rows.first + row <= rows.last)
            write_split(job, rows.run, split, query_index(job, rows.kv_head, rows.first + row),
                        warp_index() * CHUNK + eighth * 4, own[r], {softmax.peaks[row], total});
    }
}

/* Blocks that read the same pages are neighbours: x is the KV head and the eight rows. */
template <typename Keys, typename Values>
static __global__ void __launch_bounds__(MOE_MAX_HEAD, 1) attention_decode_kernel(attention_job job)
{
    extern __shared__ uint4 decode_memory[];
    __shared__ block_softmax softmax;
    /* The loop needs every register, and would keep in them all that it derives from these. */
    __shared__ band kept_rows;
    __shared__ kv_plane key_plane, value_plane;

    const moe_attention &layer = job.layer;
    const int bands = gridDim.x / layer.kv_heads, split = blockIdx.y;
    const split_run run(job, blockIdx.z);
    const int first_row = blockIdx.x % bands * ROWS;
    const band rows = {run, (int)blockIdx.x / bands, first_row,
                       min(first_row + ROWS, run.count * job.group) - 1};
    if (!run.belongs_to(job) || rows.last < rows.first || split >= run.splits)
        return;
    const int start = split * run.split_keys;
    const int end = min(start + run.split_keys, run.visible(job, rows.last));

    const int warps = blockDim.x / WARP;
    uint4 *value_memory = decode_memory + warps * (Keys::SHARED_A_WARP / sizeof(uint4));
    float *parts = (float *)(value_memory + warps * (Values::SHARED_A_WARP / sizeof(uint4)));
    Keys keys({key_plane, decode_memory, (uint4 *)parts, layer.key_type});
    Values values({value_plane, value_memory, nullptr, layer.value_type});
    if (!threadIdx.x) {
        kept_rows = rows;
        key_plane = {layer, layer.key_type, layer.key_pages, run.pages, rows.kv_head};
        value_plane = {layer, layer.value_type, layer.value_pages, run.pages, rows.kv_head};
    }
    __syncthreads();

    if (start < end)
        keys.fetch(start, end);
    keys.take_queries(job, rows);
#pragma unroll 1
    for (int row = warp_index(); row < ROWS; row += warps) {
        softmax.totals[row][lane_index()] = 0;
        if (!lane_index()) {
            softmax.peaks[row] = NO_PEAK;
            softmax.visible[row] = run.visible(job, min(rows.first + row, rows.last));
        }
    }
    __syncthreads();

    /* Widened keys leave no registers for a page of packed values that is on its way. */
    constexpr bool FETCHES_LATE =
        std::is_same_v<Keys, packed_keys> && std::is_same_v<Values, packed_values>;
    float4 sums[ROWS] = {};
#pragma unroll 1
    for (int key = start; key < end; key += PAGE) {
        if (!FETCHES_LATE)
            values.fetch(key, end);
        keys.stage();
        const lane_scores scores = keys.score();
        if (FETCHES_LATE)
            values.fetch(key, end);
#pragma unroll
        for (int r = 0; r < 2; r++) {
            float *row = parts + (warp_index() * ROWS + lane_index() % 4 * 2 + r) * ROW_FLOATS;
            ((float4 *)row)[lane_index() / 4] = {scores.at[r][0], scores.at[r][1], scores.at[r][2],
                                                 scores.at[r][3]};
        }
        __syncthreads();

        keys.forget();
        if (key + PAGE < end)
            keys.fetch(key + PAGE, end);
        const bool rose = soften(softmax, parts, key);
        values.stage();
        if (__syncthreads_or(rose))
#pragma unroll
            for (int row = 0; row < ROWS; row++)
                scale_by(sums[row], softmax.shrinks[row]);

        gather(sums, values, softmax, end - key);
    }
    write_rows(job, kept_rows, sums, softmax, split);
}

template <typename Keys, typename Values>
static void launch(moe_gpu *gpu, const attention_job &job, dim3 blocks)
{
    const int size = job.layer.head_size;
    const size_t a_warp =
        Keys::SHARED_A_WARP + Values::SHARED_A_WARP + ROWS * ROW_FLOATS * sizeof(float);
    moe_launch<attention_decode_kernel<Keys, Values>>(
        gpu, {blocks, dim3(size), size / WARP * a_warp}, job);
}

template <typename Keys> static void launch(moe_gpu *gpu, const attention_job &job, dim3 blocks)
{
    if (job.layer.value_type == MOE_Q8_0)
        launch<Keys, q8_values>(gpu, job, blocks);
    else if (job.layer.value_type == MOE_F16)
        launch<Keys, f16_values>(gpu, job, blocks);
    else
        launch<Keys, packed_values>(gpu, job, blocks);
}

/* Any one run may be much the longest, so each can be split enough to fill the card alone. */
void moe_attend_decode(moe_gpu *gpu, attention_job *job, const moe_step *step)
{
    const moe_attention &layer = job->layer;
    const int resident = gpu->multiprocessors * (RESIDENT_THREADS / layer.head_size);
    const int filling = resident / (layer.kv_heads * ceil_div(job->group, ROWS));
    job->step_keys = PAGE;
    job->worthwhile_steps = WORTHWHILE_PAGES;
    job->splits =
        std::max(1, std::min({job->splits, filling, ceil_div(step->longest_context, PAGE)}));

    const int bands = ceil_div(job->short_run * job->group, ROWS);
    const dim3 blocks(layer.kv_heads * bands, job->splits, step->run_count);
    if (layer.key_type == MOE_Q8_0)
        launch<q8_keys>(gpu, *job, blocks);
    else if (layer.key_type == MOE_F16)
        launch<f16_keys>(gpu, *job, blocks);
    else
        launch<packed_keys>(gpu, *job, blocks);
}
