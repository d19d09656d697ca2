/* The operations of a vision tower. */
#include "kernels/cuda/floats.cuh"
#include "kernels/cuda/operations.cuh"
#include "kernels/cuda/warp.cuh"

constexpr int THREADS = 256;

/* A warp a token. */
static __global__ void __launch_bounds__(THREADS) layer_norm_kernel(moe_layer_norm norm, int tokens)
{
    const int token = blockIdx.x * (THREADS / WARP) + warp_index(), width = norm.width;
    if (token >= tokens)
        return;
    const size_t at = (size_t)token * width;
    float *x = norm.x + at, total = 0, squares = 0;
    for (int i = lane_index(); i < width; i += WARP) {
        if (norm.addend)
            x[i] = x[i] + norm.addend[at + i] + norm.addend_bias[i];
        total += x[i];
    }
    if (!norm.out)
        return;
    const float mean = warp_sum(total) / (float)width;
    for (int i = lane_index(); i < width; i += WARP)
        squares += (x[i] - mean) * (x[i] - mean);
    const float factor = rsqrtf(warp_sum(squares) / (float)width + norm.eps);
    for (int i = lane_index(); i < width; i += WARP)
        norm.out[at + i] = (x[i] - mean) * factor * norm.gain[i] + norm.bias[i];
}

void moe_cuda_layer_norm(moe_device *device, const moe_layer_norm *norm, int tokens)
{
    moe_launch<layer_norm_kernel>(moe_gpu_enter(device),
                                  {dim3(ceil_div(tokens, THREADS / WARP)), THREADS}, *norm, tokens);
}

/* A block a token. */
static __global__ void __launch_bounds__(THREADS)
    activate_kernel(float *rows, const float *bias, moe_curve curve, int width)
{
    float *row = rows + (size_t)blockIdx.x * width;
    for (int i = threadIdx.x; i < width; i += THREADS) {
        float x = row[i] + bias[i];
        if (curve == MOE_GELU_TANH)
            x *= sigmoid(moe_gelu_gate(x));
        else if (curve == MOE_GELU_ERF)
            x *= 0.5f + 0.5f * erff(x * 0.70710678f);
        row[i] = x;
    }
}

void moe_cuda_activate(moe_device *device, float *rows, const float *bias, moe_curve curve,
                       int width, int tokens)
{
    moe_launch<activate_kernel>(moe_gpu_enter(device), {dim3(tokens), THREADS}, rows, bias, curve,
                                width);
}

/* A block a patch, and a thread for each value that is stored. */
static __global__ void __launch_bounds__(THREADS)
    store_patches_kernel(moe_patches p, const float *in, int first)
{
    const int size = p.head_size, half = size / 2, padded = moe_patch_width(&p);
    const int patch = first + blockIdx.x;
    const float *row = in + (size_t)blockIdx.x * 3 * p.heads * size;
    for (int index = threadIdx.x; index < 3 * p.heads * padded; index += THREADS) {
        const int head = index / padded, i = index % padded, which = head / p.heads;
        const auto read = [&](int at) { return row[head * size + at] + p.bias[head * size + at]; };
        float value = i < size ? read(i) : 0;
        if (i < size && which < 2) {
            const float *turn = p.turns + (size_t)patch * size + 2 * (i % half);
            value = value * turn[0] + (i < half ? -read(i + half) : read(i - half)) * turn[1];
        }
        const size_t at = moe_patch_at(&p, head % p.heads, patch) + i;
        if (which)
            (which == 1 ? p.keys : p.values)[at] = __half_as_ushort(__float2half_rn(value));
        else
            p.queries[at] = value * rsqrtf((float)size);
    }
}

void moe_cuda_store_patches(moe_device *device, const moe_patches *patches, const float *in,
                            int first, int count)
{
    moe_launch<store_patches_kernel>(moe_gpu_enter(device), {dim3(count), THREADS}, *patches, in,
                                     first);
}

constexpr int QUERIES = 128, KEYS = 32, KEYS_AT_ONCE = 4, QUADS = MOE_MAX_PATCH_HEAD / 4;

/* Zeros past the head's size and past the last patch. */
static __device__ void stage_keys(float4 (&to)[KEYS][QUADS], const moe_patches &p,
                                  const uint16_t *from, int first)
{
#pragma unroll 1
    for (int i = threadIdx.x; i < KEYS * QUADS; i += QUERIES) {
        const int key = i / QUADS, quad = i % QUADS;
        uint2 bits = {};
        if (first + key < p.count && 4 * quad < p.head_size)
            bits = __ldg((const uint2 *)(from + moe_patch_at(&p, blockIdx.y, first + key)) + quad);
        to[key][quad] = widen_halves(bits.x, bits.y);
    }
}

/* One query's softmax, not yet divided by its total. */
struct patch_sums {
    float4 query[QUADS], out[QUADS] = {};
    float peak = -1e30f, total = 0;

    __device__ void add(const float4 (*keys)[QUADS], const float4 (*values)[QUADS], int count)
    {
        float weights[KEYS_AT_ONCE] = {}, top = peak;
#pragma unroll
        for (int k = 0; k < KEYS_AT_ONCE; k++) {
#pragma unroll
            for (int i = 0; i < QUADS; i++)
                weights[k] = add_products(weights[k], query[i], keys[k][i]);
            weights[k] = k < count ? weights[k] : -INFINITY;
            top = fmaxf(top, weights[k]);
        }
        if (top > peak) {
            const float shrink = __expf(peak - top);
#pragma unroll
            for (float4 &sum : out)
                scale_by(sum, shrink);
            total *= shrink;
            peak = top;
        }
#pragma unroll
        for (int k = 0; k < KEYS_AT_ONCE; k++) {
            const float weight = __expf(weights[k] - peak);
            total += weight;
#pragma unroll
            for (int i = 0; i < QUADS; i++)
                add_scaled(out[i], values[k][i], weight);
        }
    }
};

/* A thread a query, so that all read the same key at once. The grid is queries by heads. */
static __global__ void __launch_bounds__(QUERIES, 2)
    attend_patches_kernel(moe_patches p, float *out, int first, int count)
{
    __shared__ float4 keys[KEYS][QUADS], values[KEYS][QUADS];
    const int row = blockIdx.x * QUERIES + threadIdx.x;
    const auto *query =
        (const float4 *)(p.queries + moe_patch_at(&p, blockIdx.y, first + min(row, count - 1)));
    patch_sums sums;
#pragma unroll
    for (int i = 0; i < QUADS; i++)
        sums.query[i] = 4 * i < p.head_size ? query[i] : float4{};

#pragma unroll 1
    for (int base = 0; base < p.count; base += KEYS) {
        __syncthreads();
        stage_keys(keys, p, p.keys, base);
        stage_keys(values, p, p.values, base);
        __syncthreads();
#pragma unroll 1
        for (int key = 0; row < count && key < min(KEYS, p.count - base); key += KEYS_AT_ONCE)
            sums.add(keys + key, values + key, p.count - base - key);
    }

    auto *result = (float4 *)(out + ((size_t)row * p.heads + blockIdx.y) * p.head_size);
    const float factor = __frcp_rn(sums.total);
#pragma unroll
    for (int i = 0; i < QUADS; i++)
        if (const float4 sum = sums.out[i]; row < count && 4 * i < p.head_size)
            result[i] = {sum.x * factor, sum.y * factor, sum.z * factor, sum.w * factor};
}

void moe_cuda_attend_patches(moe_device *device, const moe_patches *patches, float *out, int first,
                             int count)
{
    const moe_grid grid = {dim3(ceil_div(count, QUERIES), patches->heads), QUERIES};
    moe_launch<attend_patches_kernel>(moe_gpu_enter(device), grid, *patches, out, first, count);
}
