/*
 * Rotates heads and stores them, bit for bit as kernels/kv.c and moe_encode_row do. A block holds a
 * head, one value a thread, and all its threads call these together. __fmul_rn is never fused.
 */
#ifndef MOE_KERNELS_CUDA_ATTENTION_STORE_CUH
#define MOE_KERNELS_CUDA_ATTENTION_STORE_CUH

#include "kernels/cuda/attention.cuh"

__device__ inline float chunk_peak(float value)
{
    return __uint_as_float(warp_max(magnitude_bits(value)));
}

/* Combines what each warp has found, in their order. */
template <typename Value, typename Combine>
__device__ inline Value across_chunks(Value own, Combine combine)
{
    __shared__ Value found[MOE_MAX_HEAD / WARP];
    __syncthreads();
    if (!lane_index())
        found[warp_index()] = own;
    __syncthreads();
    Value all = found[0];
#pragma unroll 1
    for (unsigned i = 1; i < blockDim.x / WARP; i++)
        all = combine(all, found[i]);
    return all;
}

__device__ inline float head_dot(float a, float b)
{
    return across_chunks(warp_sum(__fmul_rn(a, b)), [](float x, float y) { return x + y; });
}

/* Rotation */

__device__ inline float flip_sign(float value, uint32_t flips)
{
    return flips >> lane_index() & 1 ? -value : value;
}

__device__ inline float transform_chunk(float value)
{
#pragma unroll
    for (int gap = 1; gap < WARP; gap *= 2)
        value = __shfl_xor_sync(ALL_LANES, value, gap) + (lane_index() & gap ? -value : value);
    return value;
}

/* One round, or its inverse. Warps outside the round's window only keep the barriers. */
template <bool Back> __device__ inline float rotate_window(float value, int round)
{
    __shared__ float window[MOE_MAX_HEAD];
    const int size = blockDim.x, count = moe_kv_window(size);
    const int at = threadIdx.x - moe_kv_window_start(size, round);
    const bool inside = at >= 0 && at < count;
    const uint32_t flips = moe_kv_flips(round, at / CHUNK);

    float mixed = transform_chunk(Back ? value : flip_sign(value, flips));
#pragma unroll 1
    for (int gap = WARP; gap < count; gap *= 2) {
        __syncthreads();
        if (inside)
            window[at] = mixed;
        __syncthreads();
        if (inside)
            mixed = window[at ^ gap] + (at & gap ? -mixed : mixed);
    }
    mixed = __fmul_rn(mixed, 1 / sqrtf((float)count));
    return !inside ? value : Back ? flip_sign(mixed, flips) : mixed;
}

template <bool Back = false> __device__ inline float rotate_head(float value)
{
    const int rounds = moe_kv_rounds(blockDim.x);
#pragma unroll 1
    for (int i = 0; i < rounds; i++)
        value = rotate_window<Back>(value, Back ? rounds - 1 - i : i);
    return value;
}

/* Storing */

__device__ inline float divide_by_scale(float value, float scale)
{
    return __fmul_rn(value, scale ? 1 / scale : 0);
}

/* Returns the scale as it was stored. */
__device__ inline float store_scale(uint8_t *to, float scale, bool writes)
{
    const __half rounded = __float2half_rn(scale);
    if (writes)
        *(__half *)to = rounded;
    return __half2float(rounded);
}

__device__ inline void store_q8_0(uint8_t *block, float value)
{
    const float scale = chunk_peak(value) / 127;
    const float whole = roundf(divide_by_scale(value, scale));
    block[sizeof(__half) + lane_index()] = (uint8_t)(fabsf(whole) <= 127 ? (int)whole : 0);
    store_scale(block, scale, !lane_index());
}

__device__ inline void store_q4_0(uint8_t *block, float value)
{
    const bool extreme = magnitude_bits(value) == warp_max(magnitude_bits(value));
    const int first = __ffs((int)__ballot_sync(ALL_LANES, extreme)) - 1;
    const float scale = __shfl_sync(ALL_LANES, value, first) / -8;
    const int code = moe_q4_0_code(divide_by_scale(value, scale));
    const int later = __shfl_xor_sync(ALL_LANES, code, CHUNK / 2);
    if (lane_index() < CHUNK / 2)
        block[sizeof(__half) + lane_index()] = (uint8_t)(code | later << 4);
    store_scale(block, scale, !lane_index());
}

__device__ inline void store_fp8(uint8_t *row, uint8_t *chunk, float value)
{
    const uint32_t peak = across_chunks(warp_max(magnitude_bits(value)),
                                        [](uint32_t a, uint32_t b) { return max(a, b); });
    const float scale = store_scale(row, __uint_as_float(peak) / MOE_E4M3_MOST, !threadIdx.x);
    chunk[lane_index()] = (uint8_t)moe_e4m3_from_float(divide_by_scale(value, scale));
}

__device__ inline void store_sketch(uint8_t *row, uint8_t *chunk, float residual)
{
    const float rms = sqrtf(head_dot(residual, residual) / (float)blockDim.x);
    store_scale(row + sizeof(__half), rms * MOE_KV_SKETCH_GAIN, !threadIdx.x);
    const float mixed = transform_chunk(flip_sign(residual, MOE_KV_SKETCH_FLIPS));
    const uint32_t signs = __ballot_sync(ALL_LANES, mixed < 0);
    if (!lane_index())
        *(uint32_t *)(chunk + MOE_KV_SIGNS_OFFSET) = signs;
}

__device__ inline void store_levels(moe_type type, uint8_t *row, uint8_t *chunk, float value)
{
    const float squares = head_dot(value, value);
    const float step = sqrtf(squares / (float)blockDim.x) / moe_kv_deviation(type);
    const int code = moe_kv_nearest_code(type, divide_by_scale(value, step));
    const float level = (float)moe_kv_level(type, code);

    /* Eight codes fill as many bytes as one has bits. */
    const int bits = moe_kv_code_bits(type), place = lane_index() % 8;
    const uint32_t codes = warp_sum<8>((uint32_t)code << place * bits);
    if (place < bits)
        chunk[lane_index() / 8 * bits + place] = (uint8_t)(codes >> 8 * place);

    if (type == MOE_TBQP3)
        store_sketch(row, chunk, value - store_scale(row, step, !threadIdx.x) * level);
    else
        store_scale(row, sqrtf(squares / head_dot(level, level)), !threadIdx.x);
}

__device__ inline void store_head(moe_type type, uint8_t *row, float value, bool rotates)
{
    uint8_t *chunk = row + moe_kv_chunk_offset(type, warp_index());
    if (rotates)
        value = rotate_head(value);

    if (type == MOE_F16)
        ((__half *)chunk)[lane_index()] = __float2half_rn(value);
    else if (type == MOE_Q8_0)
        store_q8_0(chunk, value);
    else if (type == MOE_Q4_0)
        store_q4_0(chunk, value);
    else if (type == MOE_FP8)
        store_fp8(row, chunk, value);
    else
        store_levels(type, row, chunk, value);
}

#endif
