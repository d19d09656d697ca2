/* Small arithmetic that many kernels share. All the lanes of a warp call these together. */
#ifndef MOE_KERNELS_CUDA_WARP_CUH
#define MOE_KERNELS_CUDA_WARP_CUH

#include <cuda_runtime.h>
#include <stdint.h>

constexpr int WARP = 32;
constexpr unsigned ALL_LANES = 0xffffffff;

__host__ __device__ constexpr int ceil_div(int count, int step)
{
    return (count + step - 1) / step;
}

__device__ inline int lane_index()
{
    return threadIdx.x % WARP;
}

__device__ inline int warp_index()
{
    return threadIdx.x / WARP;
}

/* Over each group of `Lanes` neighbours; every lane gets its group's result. */
template <int Lanes = WARP, typename Value> __device__ inline Value warp_sum(Value value)
{
#pragma unroll
    for (int distance = Lanes / 2; distance; distance /= 2)
        value += __shfl_xor_sync(ALL_LANES, value, distance);
    return value;
}

/* The whole block calls this, once. */
template <int Threads> __device__ inline float block_sum(float value)
{
    __shared__ float sums[Threads / WARP];
    value = warp_sum(value);
    if (!lane_index())
        sums[warp_index()] = value;
    __syncthreads();
    float sum = 0;
#pragma unroll
    for (const float part : sums)
        sum += part;
    return sum;
}

/* Of floats, this passes over NaN. */
template <int Lanes = WARP, typename Value> __device__ inline Value warp_max(Value value)
{
#pragma unroll
    for (int distance = Lanes / 2; distance; distance /= 2)
        value = max(value, __shfl_xor_sync(ALL_LANES, value, distance));
    return value;
}

/* Orders as the magnitude does, with NaN above all, so that a peak keeps it. */
__device__ inline uint32_t magnitude_bits(float value)
{
    return __float_as_uint(value) & 0x7fffffff;
}

/* An integer that orders as the float does, and its inverse. */
__device__ inline uint32_t order_bits(float value)
{
    const uint32_t bits = __float_as_uint(value);
    return bits >> 31 ? ~bits : bits | 0x80000000;
}

__device__ inline float from_order_bits(uint32_t bits)
{
    return __uint_as_float(bits >> 31 ? bits & 0x7fffffff : ~bits);
}

__device__ inline float sigmoid(float x)
{
    return __frcp_rn(1 + __expf(-x));
}

__device__ inline float silu(float x)
{
    return x * sigmoid(x);
}

#endif
