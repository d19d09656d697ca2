/* Where a thread is, and sums and peaks over its warp or block. All lanes call those together. */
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

/* Of floats, this passes over NaN. */
template <int Lanes = WARP, typename Value> __device__ inline Value warp_max(Value value)
{
#pragma unroll
    for (int distance = Lanes / 2; distance; distance /= 2)
        value = max(value, __shfl_xor_sync(ALL_LANES, value, distance));
    return value;
}

/* The sum of `value` over the lanes up to and including this one. */
__device__ inline int warp_running_sum(int value)
{
#pragma unroll
    for (int distance = 1; distance < WARP; distance *= 2) {
        const int before = __shfl_up_sync(ALL_LANES, value, distance);
        value += lane_index() >= distance ? before : 0;
    }
    return value;
}

/*
 * Combines `all` with what each warp has found, in their order. The whole block calls this, and
 * only once with each `Combine`: nothing keeps a second call from overwriting the first's values.
 */
template <int Threads, typename Value, typename Combine>
__device__ inline Value across_warps(Value own, Value all, Combine combine)
{
    __shared__ Value found[Threads / WARP];
    if (!lane_index())
        found[warp_index()] = own;
    __syncthreads();
#pragma unroll
    for (const Value part : found)
        all = combine(all, part);
    return all;
}

/* A kernel may call each of these two once for each type of value. */
template <int Threads, typename Value> __device__ inline Value block_sum(Value value)
{
    return across_warps<Threads>(warp_sum(value), Value{}, [](Value a, Value b) { return a + b; });
}

template <int Threads, typename Value> __device__ inline Value block_max(Value value)
{
    value = warp_max(value);
    return across_warps<Threads>(value, value, [](Value a, Value b) { return max(a, b); });
}

#endif
