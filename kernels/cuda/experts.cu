/*
 * Routed experts. Many choices are sorted on the card into groups that share an expert, so that
 * its weights are read once for all of them. The order within a group changes no result, and a
 * token's experts are summed in the order of its choices.
 */
#include <algorithm>

#include "kernels/cuda/operations.cuh"
#include "kernels/cuda/products.cuh"

constexpr int SORT_THREADS = 512;
constexpr int SUM_THREADS = 256;

/* For one warp: lists each expert's groups, and turns its count into where its choices start. */
static __device__ void lay_out_groups(moe_choice_group *groups, int group_count, int *counts,
                                      int experts)
{
    int choices_before = 0, groups_before = 0;
#pragma unroll 1
    for (int base = 0; base < experts; base += WARP) {
        const int expert = base + lane_index(), count = expert < experts ? counts[expert] : 0;
        const int own = ceil_div(count, TILE_TOKENS);
        const int choices_end = choices_before + warp_running_sum(count);
        const int groups_end = groups_before + warp_running_sum(own);
        if (expert < experts)
            counts[expert] = choices_end - count;
#pragma unroll 1
        for (int i = 0; i < own; i++) {
            const int left = count - i * TILE_TOKENS;
            groups[groups_end - own + i] = {expert, choices_end - left, min(left, TILE_TOKENS)};
        }
        choices_before = __shfl_sync(ALL_LANES, choices_end, WARP - 1);
        groups_before = __shfl_sync(ALL_LANES, groups_end, WARP - 1);
    }
#pragma unroll 1
    for (int i = groups_before + lane_index(); i < group_count; i += WARP)
        groups[i] = {};
}

struct sort_job {
    int32_t *sorted, *places;
    moe_choice_group *groups;
    const moe_choice *choices;
    const moe_mlp *table;
    int count, group_count, experts;

    /* -1 if it is another device's. */
    __device__ int expert_of(int choice) const
    {
        const int expert = choices[choice].expert;
        return expert >= 0 && table[expert].gate.data ? expert : -1;
    }
};

/* A counting sort, in one block. */
static __global__ void __launch_bounds__(SORT_THREADS, 1) sort_kernel(sort_job job)
{
    __shared__ int cursors[MOE_MAX_EXPERTS];
#pragma unroll 1
    for (int expert = threadIdx.x; expert < job.experts; expert += SORT_THREADS)
        cursors[expert] = 0;
    __syncthreads();
    for (int i = threadIdx.x; i < job.count; i += SORT_THREADS)
        if (const int expert = job.expert_of(i); expert >= 0)
            atomicAdd(&cursors[expert], 1);
    __syncthreads();
    if (!warp_index())
        lay_out_groups(job.groups, job.group_count, cursors, job.experts);
    __syncthreads();
    for (int i = threadIdx.x; i < job.count; i += SORT_THREADS) {
        const int expert = job.expert_of(i);
        const int place = expert >= 0 ? atomicAdd(&cursors[expert], 1) : -1;
        job.places[i] = place;
        if (expert >= 0)
            job.sorted[place] = i;
    }
}

/* `results` has `rows` floats for each choice of the part. A block a token. */
static __global__ void __launch_bounds__(SUM_THREADS)
    sum_kernel(float *sum, int width, const float *__restrict__ results, int rows, moe_sorting part)
{
    const int32_t *places = part.places + blockIdx.x * part.used;
    const moe_choice *choices = part.choices + blockIdx.x * part.used;
    const auto place_of = [&](int i) { return (unsigned)(__ldg(places + i) - part.first); };
    bool any = false;
    for (int i = 0; i < part.used; i++)
        any |= place_of(i) < (unsigned)part.count;

#pragma unroll 1
    for (int row = threadIdx.x; any && row < rows; row += SUM_THREADS) {
        float *out = sum + (size_t)blockIdx.x * width + row, total = *out;
#pragma unroll 4
        for (int i = 0; i < part.used; i++)
            if (const size_t place = place_of(i); place < (unsigned)part.count)
                total += choices[i].weight * results[place * rows + row];
        *out = total;
    }
}

static moe_sorting sort_choices(moe_scratch &scratch, const moe_experts &experts,
                                const moe_choice *choices, int used, int tokens)
{
    const int count = tokens * used, group_count = (int)moe_most_groups(count, experts.count);
    auto *sorted = scratch.take<int32_t>(count), *places = scratch.take<int32_t>(count);
    auto *groups = scratch.take<moe_choice_group>(group_count);
    moe_launch<sort_kernel>(scratch.gpu, {1, SORT_THREADS},
                            sort_job{sorted, places, groups, choices, experts.table, count,
                                     group_count, experts.count});
    return {tokens, used, choices, sorted, places, 0, count, groups, group_count, false};
}

static input_form tile_form(const moe_matrix &matrix)
{
    return is_quantized(matrix.type) ? input_form::BYTES : input_form::FLOATS;
}

static routed_tiles tiles_of(const moe_sorting &part, const moe_matrix *matrices)
{
    return {matrices, part.groups, nullptr, nullptr, part.group_count, part.first, part.used, 0};
}

/* Leaves a row of `hidden` for each choice. Those of skipped choices hold anything. */
static void compute_hidden(moe_scratch scratch, const product_input &hidden,
                           const moe_experts &experts, const moe_sorting &part,
                           const product_input &input)
{
    moe_gpu *gpu = scratch.gpu;
    const moe_matrix gate = shape_of(experts.views->gate), up = shape_of(experts.views->up);
    float *ups = scratch.take<float>(hidden.values());

    routed_tiles routed = tiles_of(part, &experts.table->gate);
    routed.sorted = part.sorted;
    routed.next_out = gate.type == up.type ? ups : nullptr;
    moe_tiles(gpu, {&gate, (float *)hidden.floats}, input, product_result::STORE, routed);
    routed.matrices = &experts.table->up;
    if (!routed.next_out)
        moe_tiles(gpu, {&up, ups}, input, product_result::STORE, routed);
    moe_activate_input(gpu, hidden, tile_form(experts.views->down), ups, nullptr);
}

/* A whole result for each choice would take too much memory, so this goes by slices of rows. */
static void add_down(moe_scratch scratch, float *sum, const product_input &hidden,
                     const moe_experts &experts, const moe_sorting &part)
{
    moe_matrix slice = shape_of(experts.views->down);
    const int width = slice.rows;
    const int step = moe_slice_rows(scratch, width, hidden.rows * sizeof(float));
    float *results = scratch.take<float>((size_t)hidden.rows * step);

    routed_tiles routed = tiles_of(part, &experts.table->down);
    for (; routed.first_row < width; routed.first_row += step) {
        slice.rows = std::min(step, width - routed.first_row);
        moe_tiles(scratch.gpu, {&slice, results}, hidden, product_result::STORE, routed);
        moe_launch<sum_kernel>(scratch.gpu, {dim3(part.tokens), SUM_THREADS},
                               sum + routed.first_row, width, results, slice.rows, part);
    }
}

/* The narrow input comes first in the scratch, where the next part finds it again. */
static void add_part(moe_scratch scratch, float *sum, const moe_experts &experts,
                     const moe_sorting &part, const float *in)
{
    const moe_mlp &shape = *experts.views;
    const product_input input = take_input(scratch, in, part.tokens, shape.gate.cols);
    if (!part.again)
        moe_narrow_input(scratch.gpu, input, std::max(tile_form(shape.gate), tile_form(shape.up)));
    if (!part.count)
        return;
    float *gate = scratch.take<float>((size_t)part.count * shape.down.cols);
    const product_input hidden = take_input(scratch, gate, part.count, shape.down.cols);
    compute_hidden(scratch, hidden, experts, part, input);
    add_down(scratch, sum, hidden, experts, part);
}

void moe_cuda_sorted_experts(moe_device *device, float *sum, const moe_experts *experts,
                             const moe_sorting *part, const float *in)
{
    add_part({moe_gpu_enter(device)}, sum, *experts, *part, in);
}

void moe_cuda_experts(moe_device *device, float *sum, const moe_experts *experts,
                      const moe_choice *choices, int used, const float *in, int tokens)
{
    moe_scratch scratch = {moe_gpu_enter(device)};
    if (!tokens || !used)
        return;
    /* While few choices share an expert, there is little to gain from groups. */
    if (tokens * used <= experts->count && moe_matvec_takes_experts(scratch.gpu, *experts, used))
        return moe_matvec_experts(scratch, sum, *experts, choices, used, in, tokens);
    const moe_sorting all = sort_choices(scratch, *experts, choices, used, tokens);
    add_part(scratch, sum, *experts, all, in);
}

bool moe_cuda_mlp_experts(moe_device *device, float *sum, const moe_mlp *mlp, const float *gate,
                          const moe_experts *experts, const moe_choice *choices, int used,
                          const float *in)
{
    moe_gpu *gpu = moe_gpu_enter(device);
    const moe_product matrices[] = {{&mlp->gate, nullptr}, {&mlp->up, nullptr}, {&mlp->down, sum}};
    if (!(gpu->variants & MOE_FUSION) || mlp->down.cols != experts->views->down.cols ||
        !moe_suits_matvec(gpu, matrices, 3, 1) ||
        !moe_matvec_takes_experts(gpu, *experts, used + 1))
        return false;
    moe_matvec_experts({gpu}, sum, *experts, choices, used, in, 1, {mlp, gate});
    return true;
}
