/* Operations that treat each token's row alone: norms and routing. */
#include "kernels/cuda/floats.cuh"
#include "kernels/cuda/operations.cuh"
#include "kernels/cuda/warp.cuh"

constexpr int NORM_THREADS = 256;
constexpr int ROUTE_WARPS = 4;

/* A row of 4096 stays in registers between the two passes. */
constexpr int KEPT_VECTORS = 4;

template <int Size> struct alignas(Size * sizeof(float)) floats {
    float at[Size];
};

/* A block a token. `width` counts vectors. */
template <int Size>
static __global__ void __launch_bounds__(NORM_THREADS)
    add_norm_kernel(floats<Size> *out, floats<Size> *x, const floats<Size> *addend,
                    const floats<Size> *__restrict__ gain, float eps, int width)
{
    const size_t row = (size_t)blockIdx.x * width;
    float squares = 0;
    const auto add = [&](int i) {
        floats<Size> value = x[row + i];
        if (addend) {
            const floats<Size> added = addend[row + i];
            for (int j = 0; j < Size; j++)
                value.at[j] += added.at[j];
            x[row + i] = value;
        }
        for (int j = 0; j < Size; j++)
            squares += value.at[j] * value.at[j];
        return value;
    };

    floats<Size> kept[KEPT_VECTORS] = {}, gains[KEPT_VECTORS] = {};
    const int first_unkept = KEPT_VECTORS * NORM_THREADS + threadIdx.x;
#pragma unroll
    for (int k = 0; k < KEPT_VECTORS; k++)
        if (const int i = k * NORM_THREADS + threadIdx.x; i < width) {
            gains[k] = gain[i];
            kept[k] = add(i);
        }
#pragma unroll 1
    for (int i = first_unkept; i < width; i += NORM_THREADS)
        add(i);

    const float factor = rsqrtf(block_sum<NORM_THREADS>(squares) / (float)(width * Size) + eps);
    const auto scale = [&](int i, floats<Size> value, floats<Size> by) {
        for (int j = 0; j < Size; j++)
            value.at[j] = value.at[j] * factor * by.at[j];
        out[row + i] = value;
    };
#pragma unroll
    for (int k = 0; k < KEPT_VECTORS; k++)
        if (const int i = k * NORM_THREADS + threadIdx.x; i < width)
            scale(i, kept[k], gains[k]);
#pragma unroll 1
    for (int i = first_unkept; i < width; i += NORM_THREADS)
        scale(i, x[row + i], gain[i]);
}

template <int Size>
static void add_norm(moe_gpu *gpu, float *out, float *x, const float *addend, const float *gain,
                     float eps, int width, int tokens)
{
    using vector = floats<Size>;
    moe_launch<add_norm_kernel<Size>>(gpu, {dim3(tokens), NORM_THREADS}, (vector *)out, (vector *)x,
                                      (const vector *)addend, (const vector *)gain, eps,
                                      width / Size);
}

void moe_cuda_add_norm(moe_device *device, float *out, float *x, const float *addend,
                       const float *gain, float eps, int width, int tokens)
{
    (width % 4 ? add_norm<1> : add_norm<4>)(moe_gpu_enter(device), out, x, addend, gain, eps, width,
                                            tokens);
}

/* Higher for a better logit, and of two equal logits for the lower expert. Never 0. */
static __device__ uint64_t rank_of(float logit, int expert)
{
    return (uint64_t)order_bits(logit + 0.0f) << 32 | (uint32_t)~expert;
}

/*
 * A warp a token. Each round finds the best expert below the last round's. A lane keeps its first
 * ranks in registers, which is all of them for 256 experts.
 */
static __global__ void __launch_bounds__(ROUTE_WARPS *WARP)
    route_kernel(moe_choice *choices, const float *__restrict__ logits, int experts, int used,
                 bool renormalize, int tokens)
{
    constexpr int KEPT = 8;
    const int token = blockIdx.x * ROUTE_WARPS + warp_index(), lane = lane_index();
    if (token >= tokens)
        return;
    logits += (size_t)token * experts;
    choices += (size_t)token * used;

    uint64_t ranks[KEPT];
#pragma unroll
    for (int k = 0; k < KEPT; k++) {
        const int expert = k * WARP + lane;
        ranks[k] = expert < experts ? rank_of(logits[expert], expert) : 0;
    }

    float peak = 0, total = 0;
    uint64_t last = 0;
#pragma unroll 1
    for (int round = 0; round < used; round++) {
        uint64_t best = 0;
        const auto consider = [&](uint64_t rank) {
            best = rank <= last - 1 ? max(best, rank) : best;
        };
#pragma unroll
        for (const uint64_t rank : ranks)
            consider(rank);
#pragma unroll 1
        for (int expert = KEPT * WARP + lane; expert < experts; expert += WARP)
            consider(rank_of(logits[expert], expert));
        last = warp_max(best);

        const float logit = from_order_bits(last >> 32);
        peak = round ? peak : logit;
        const float weight = expf(logit - peak);
        total += weight;
        if (lane == round % WARP)
            choices[round] = {token, (int32_t) ~(uint32_t)last, weight};
    }

    /* A damaged router must reach the sampler as NaN, not just lose an expert. */
    float all = 0;
    for (int expert = lane; expert < experts; expert += WARP)
        all += expf(logits[expert] - peak);
    all = warp_sum(all);
    for (int i = lane; i < used; i += WARP)
        choices[i].weight /= renormalize && !isnan(all) ? total : all;
}

void moe_cuda_route(moe_device *device, moe_choice *choices, const float *logits, int experts,
                    int used, bool renormalize, int tokens)
{
    moe_launch<route_kernel>(moe_gpu_enter(device),
                             {dim3(ceil_div(tokens, ROUTE_WARPS)), ROUTE_WARPS * WARP}, choices,
                             logits, experts, used, renormalize, tokens);
}
