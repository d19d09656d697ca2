/*
 * Widens the packed KV types, four values at a time: a "quad", of which a chunk has eight. Kernels
 * choose the type as they run, so that one serves them all.
 */
#ifndef MOE_KERNELS_CUDA_ATTENTION_PACKED_CUH
#define MOE_KERNELS_CUDA_ATTENTION_PACKED_CUH

#include "kernels/cuda/attention.cuh"

/* Calls `use.template operator()<Type>()`. */
template <typename Use> __device__ __forceinline__ void with_packed_type(moe_type type, Use use)
{
    if (type == MOE_Q4_0)
        use.template operator()<MOE_Q4_0>();
    else if (type == MOE_FP8)
        use.template operator()<MOE_FP8>();
    else if (type == MOE_TBQ4)
        use.template operator()<MOE_TBQ4>();
    else if (type == MOE_TBQ3)
        use.template operator()<MOE_TBQ3>();
    else
        use.template operator()<MOE_TBQP3>();
}

/* Where a quad's codes start in their chunk. In Q4_0 two quads share four bytes. */
__device__ inline unsigned first_bit_of(moe_type type, unsigned quad)
{
    return type == MOE_Q4_0 ? 16 + quad % 4 * 32 : quad * 4 * moe_kv_code_bits(type);
}

/* What a chunk's codes need to be read. With no scales, any codes and signs are zeros. */
struct chunk_scales {
    uint32_t scales, signs;

    /* `read` loads what a pointer points to. */
    template <typename Read>
    __device__ static chunk_scales of(moe_type type, const uint8_t *row, const uint8_t *chunk,
                                      Read read)
    {
        if (type != MOE_TBQP3)
            return {read((const uint16_t *)(type == MOE_Q4_0 ? chunk : row)), 0};
        return {read((const uint32_t *)row), read((const uint32_t *)(chunk + MOE_KV_SIGNS_OFFSET))};
    }
};

/* The levels of four codes from `first` on, as bytes raised by 128. */
template <moe_type Type> __device__ inline uint32_t level_bytes(int first)
{
    uint32_t bytes = 0;
#pragma unroll
    for (int i = 0; i < 4; i++)
        bytes |= (uint32_t)(128 + moe_kv_level(Type, first + i)) << 8 * i;
    return bytes;
}

/* A byte permutation is a table of eight, and takes its four indices from nibbles. */
template <moe_type Type> __device__ inline uint32_t look_up_levels(uint32_t codes)
{
    if constexpr (Type == MOE_TBQ4) {
        const uint32_t low = codes & 0x7777;
        return __byte_perm(__byte_perm(level_bytes<Type>(0), level_bytes<Type>(4), low),
                           __byte_perm(level_bytes<Type>(8), level_bytes<Type>(12), low),
                           0x3210 | (codes >> 1 & 0x4444));
    } else if constexpr (Type == MOE_TBQ3) {
        const uint32_t pairs = (codes & 0x3f) | (codes << 2 & 0x3f00);
        return __byte_perm(level_bytes<Type>(0), level_bytes<Type>(4),
                           (pairs & 0x0707) | (pairs << 1 & 0x7070));
    } else {
        const uint32_t pairs = (codes & 0x0f) | (codes << 4 & 0x0f00);
        return __byte_perm(level_bytes<Type>(0), 0, (pairs | pairs << 2) & 0x3333);
    }
}

/* Two of four codes of E4M3, as halves that are smaller by MOE_E4M3_OVER_HALF. */
__device__ inline uint32_t e4m3_halves(uint32_t codes, int pair)
{
    const uint32_t high_bytes = __byte_perm(codes, 0, pair ? 0x3424 : 0x1404);
    return (high_bytes & 0x80008000) | (high_bytes >> 1 & 0x3f803f80);
}

/* `codes` are the bits from first_bit_of() on. */
template <moe_type Type>
__device__ inline float4 widen_quad(uint32_t codes, chunk_scales chunk, unsigned quad)
{
    const float scale = half_to_float(chunk.scales);
    if constexpr (Type == MOE_Q4_0) {
        return widen_raised(codes >> (quad & 4) & 0x0f0f0f0f, 8, scale);
    } else if constexpr (Type == MOE_FP8) {
        float4 values = widen_halves(e4m3_halves(codes, 0), e4m3_halves(codes, 1));
        scale_by(values, scale * MOE_E4M3_OVER_HALF);
        return values;
    } else {
        float4 values = widen_raised(look_up_levels<Type>(codes), 128, scale);
        if constexpr (Type == MOE_TBQP3) {
            const auto term = [&](int i) {
                return (float)moe_kv_sketch_term(chunk.signs, 4 * quad + i);
            };
            add_scaled(values, {term(0), term(1), term(2), term(3)},
                       half_to_float(chunk.scales >> 16));
        }
        return values;
    }
}

/* A quad of a row in shared memory. Nothing outside the row is read. */
template <moe_type Type>
__device__ inline float4 widen_shared_quad(const uint8_t *row, int chunk_index, unsigned quad,
                                           bool stale = false)
{
    const uint8_t *chunk = row + moe_kv_chunk_offset(Type, chunk_index);
    const unsigned bit = first_bit_of(Type, quad);
    const uint8_t *bytes = chunk + bit / 8;
    const uint16_t *pairs = (const uint16_t *)bytes;
    const uint32_t codes = Type == MOE_TBQP3  ? bytes[0]
                           : Type == MOE_TBQ3 ? (bytes[0] | bytes[1] << 8) >> bit % 8
                           : Type == MOE_TBQ4 ? pairs[0]
                                              : __byte_perm(pairs[0], pairs[1], 0x5410);
    chunk_scales scales = chunk_scales::of(Type, row, chunk, [](const auto *at) { return *at; });
    scales.scales = stale ? 0 : scales.scales;
    return widen_quad<Type>(codes, scales, quad);
}

#endif
