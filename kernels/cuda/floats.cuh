/* Arithmetic within one thread: on floats, on four at a time, and on pairs of halves in a word. */
#ifndef MOE_KERNELS_CUDA_FLOATS_CUH
#define MOE_KERNELS_CUDA_FLOATS_CUH

#include <cuda_fp16.h>
#include <stdint.h>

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

__device__ inline float add_products(float sum, float4 a, float4 b)
{
    return fmaf(a.w, b.w, fmaf(a.z, b.z, fmaf(a.y, b.y, fmaf(a.x, b.x, sum))));
}

__device__ inline void add_scaled(float4 &sum, float4 value, float by)
{
    sum = {fmaf(value.x, by, sum.x), fmaf(value.y, by, sum.y), fmaf(value.z, by, sum.z),
           fmaf(value.w, by, sum.w)};
}

__device__ inline void scale_by(float4 &sum, float by)
{
    sum = {sum.x * by, sum.y * by, sum.z * by, sum.w * by};
}

/* Of the low 16 bits. */
__device__ inline float half_to_float(uint32_t bits)
{
    return __half2float(__ushort_as_half((uint16_t)bits));
}

__device__ inline float4 widen_halves(uint32_t first, uint32_t second)
{
    return {half_to_float(first), half_to_float(first >> 16), half_to_float(second),
            half_to_float(second >> 16)};
}

__device__ inline uint32_t bits_of(__half2_raw pair)
{
    return pair.x | (uint32_t)pair.y << 16;
}

__device__ inline uint32_t pack_halves(float low, float high)
{
    return bits_of(__floats2half2_rn(low, high));
}

#endif
