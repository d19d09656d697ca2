/*
 * Reads constant bytes at any address with 16-byte loads. Each kind of read starts in its
 * constructor and is finished by `get`, so that a thread can have many under way at once.
 * None touches an aligned 16 bytes that holds nothing of the array.
 */
#ifndef MOE_KERNELS_CUDA_LOADS_CUH
#define MOE_KERNELS_CUDA_LOADS_CUH

#include "kernels/cuda/floats.cuh"

struct alignas(16) bytes16 {
    uint32_t words[4];
};

__device__ inline bytes16 load_vector(const void *aligned)
{
    const uint4 value = __ldg((const uint4 *)aligned);
    return {{value.x, value.y, value.z, value.w}};
}

__device__ inline int misalignment(const uint8_t *at)
{
    return (int)((uintptr_t)at % sizeof(bytes16));
}

__device__ inline const bytes16 *vector_around(const uint8_t *at)
{
    return (const bytes16 *)((uintptr_t)at & ~(sizeof(bytes16) - 1));
}

/* For 16 bytes that are aligned and whole: always if `Regular`, else mostly. The rest are zero. */
template <bool Regular> struct aligned_read {
    const uint8_t *at;
    int count;
    bytes16 value;

    aligned_read() = default;
    __device__ explicit aligned_read(const uint8_t *from, int bytes = 16)
        : at(from), count(bytes),
          value(load_vector(Regular ? (const bytes16 *)at
                                    : vector_around(count > 0 ? at : at + count - 1)))
    {
    }

    __device__ bytes16 get() const
    {
        if (Regular || (!misalignment(at) && count >= 16))
            return value;
        bytes16 slow = {};
#pragma unroll 1
        for (int i = min(count, 16) - 1; i >= 0; i--) {
#pragma unroll
            for (int k = 3; k; k--)
                slow.words[k] = __funnelshift_l(slow.words[k - 1], slow.words[k], 8);
            slow.words[0] = slow.words[0] << 8 | __ldg(at + i);
        }
        return slow;
    }
};

/*
 * For vectors that are seldom aligned: loads one more, and shifts them all into place. `Followed`
 * says that the array goes on after them.
 */
template <int Vectors, bool Followed = false> struct shifted_read {
    int offset;
    bytes16 around[Vectors + 1];

    shifted_read() = default;
    __device__ explicit shifted_read(const uint8_t *at, size_t skipped_vectors = 0)
        : offset(misalignment(at))
    {
        const bytes16 *first = vector_around(at) + skipped_vectors;
#pragma unroll
        for (int i = 0; i < Vectors; i++)
            around[i] = load_vector(first + i);
        around[Vectors] = load_vector(first + Vectors - (!Followed && !offset));
    }

    __device__ bytes16 get(int vector = 0) const
    {
        const auto word = [&](int i) { return around[vector + i / 4].words[i % 4]; };
        const auto past_pair = [&](int i) { return offset & 8 ? word(i + 2) : word(i); };
        const auto past_word = [&](int i) { return offset & 4 ? past_pair(i + 1) : past_pair(i); };
        bytes16 value;
#pragma unroll
        for (int i = 0; i < 4; i++)
            value.words[i] = __funnelshift_r(past_word(i), past_word(i + 1), offset * 8);
        return value;
    }
};

/* At an even address, if `Regular`. */
template <bool Regular> struct half_read {
    const uint8_t *at;
    uint32_t bits;

    half_read() = default;
    __device__ explicit half_read(const void *from)
        : at((const uint8_t *)from),
          bits(__ldg((const uint16_t *)((uintptr_t)from & ~(uintptr_t)!Regular)))
    {
    }

    __device__ float get() const
    {
        return half_to_float(!Regular && (uintptr_t)at % 2 ? bits >> 8 | __ldg(at + 1) << 8 : bits);
    }
};

#endif
