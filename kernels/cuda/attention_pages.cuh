/*
 * How the decode kernel reads a page of keys or of values, for each type. `fetch` starts the loads,
 * and `stage` comes between that and their use; `forget` tells the compiler that registers are
 * free.
 *
 * F16 goes straight to the registers of the lane that uses it. Rows of the other types are not
 * aligned, so their pages are copied whole to shared memory first.
 */
#ifndef MOE_KERNELS_CUDA_ATTENTION_PAGES_CUH
#define MOE_KERNELS_CUDA_ATTENTION_PAGES_CUH

#include "kernels/cuda/attention_packed.cuh"

constexpr int ROWS = 8;
constexpr int PAGE = MOE_PAGE_TOKENS;
constexpr int ROW_FLOATS = PAGE + 4; /* padded to spread rows over the banks */

/* Scores and weights are kept in this order, in which no lanes' keys meet in a bank. */
__device__ inline int key_in_slot(int slot)
{
    return slot / 4 + slot % 4 * 8;
}

/* A lane scores two rows against the keys in four slots. */
struct lane_scores {
    float at[2][4];
};

/* A block's rows. Those past the run's last repeat it. */
struct band {
    split_run run;
    int kv_head, first, last;

    __device__ const float *query(const attention_job &job, int row) const
    {
        return query_at(job.layer, run.first, query_index(job, kv_head, min(first + row, last)));
    }
};

/* Where a reader keeps things. Keys may also use `passing` until they are scored. */
struct page_source {
    const kv_plane &plane;
    uint4 *shared, *passing;
    moe_type type;
};

/* A page on its way to shared memory. No packed row is longer than one of Q8_0. */
template <bool Packed> struct copied_page {
    static constexpr int SHARED_A_WARP = PAGE * Q8_BYTES;

    const kv_plane &plane;
    uint4 *shared;
    uint4 coming[3] = {};

    __device__ copied_page(const kv_plane &from, uint4 *to) : plane(from), shared(to)
    {
    }

    __device__ bool has_vector(int i) const
    {
        if (Packed)
            return i * blockDim.x + threadIdx.x < PAGE * plane.row_bytes / sizeof(uint4);
        return i < 2 || threadIdx.x < blockDim.x / 8;
    }

    __device__ void fetch(int first_key, int)
    {
        const uint4 *vector = (const uint4 *)plane.row(first_key) + threadIdx.x;
#pragma unroll
        for (int i = 0; i < 3; i++, vector += blockDim.x)
            coming[i] = has_vector(i) ? __ldg(vector) : uint4{};
    }

    __device__ void forget()
    {
        coming[0] = coming[1] = coming[2] = {};
    }

    __device__ void stage() const
    {
#pragma unroll
        for (int i = 0; i < 3; i++)
            if (has_vector(i))
                shared[i * blockDim.x + threadIdx.x] = coming[i];
    }

    __device__ const uint8_t *row(int key) const
    {
        return (const uint8_t *)shared + key * plane.row_bytes;
    }
};

/* The i-th of the eight keys whose values a lane gathers. */
__device__ inline int gathered_key(int i)
{
    return lane_index() / 8 * 2 + key_in_slot(i);
}

struct q8_page : copied_page<false> {
    __device__ explicit q8_page(const page_source &source)
        : copied_page(source.plane, source.shared)
    {
    }

    __device__ unsigned block_offset(int key) const
    {
        return key * plane.row_bytes + warp_index() * Q8_BYTES;
    }
};

struct q8_keys : q8_page {
    using q8_page::q8_page;

    uint4 queries[2][4] = {};
    float query_scales[2] = {};

    __device__ void stage() const
    {
        q8_page::stage();
        __syncthreads();
    }

    __device__ void take_queries(const attention_job &job, const band &rows)
    {
#pragma unroll
        for (int r = 0; r < 2; r++) {
            const auto *query = (const whole_query *)(rows.query(job, lane_index() % 4 * 2 + r) +
                                                      warp_index() * CHUNK);
#pragma unroll
            for (int i = 0; i < 4; i++)
                queries[r][i] = ((const uint4 *)query->values)[i];
            query_scales[r] = query->scale;
        }
    }

    __device__ lane_scores score() const
    {
        /* A block starts at its first word, or halfway through it. */
        const unsigned offset = block_offset(lane_index() / 4), late = offset % 4 * 8;
        const uint32_t *words = (const uint32_t *)shared + offset / 4;
        lane_scores scores;
#pragma unroll
        for (int k = 0; k < 4; k++, words += 8 * plane.row_bytes / 4) {
            uint32_t bytes[8];
#pragma unroll
            for (int i = 0; i < 8; i++)
                bytes[i] = __funnelshift_rc(words[i], words[i + 1], 16 + late);
            const float scale = half_to_float(words[0] >> late);
#pragma unroll
            for (int r = 0; r < 2; r++) {
                int sum = 0;
#pragma unroll
                for (int i = 0; i < 4; i++)
                    sum = add_whole_products(sum, queries[r][i], bytes[2 * i], bytes[2 * i + 1]);
                scores.at[r][k] = (float)sum * (scale * query_scales[r]);
            }
        }
        return scores;
    }
};

struct q8_values : q8_page {
    static constexpr int UNROLLED = 8;

    using q8_page::q8_page;

    /* The lane's four values of its i-th key. A stale scale may be NaN. */
    __device__ float4 widen(int i, int fresh_keys) const
    {
        const int key = gathered_key(i);
        const uint16_t *block = (const uint16_t *)((const uint8_t *)shared + block_offset(key));
        const uint16_t *pairs = block + 1 + lane_index() % 8 * 2;
        const float scale = half_to_float(block[0]);
        return widen_bytes(__byte_perm(pairs[0], pairs[1], 0x5410), key < fresh_keys ? scale : 0);
    }
};

/* For keys of which a lane holds a quarter of its warp's chunk of four. */
struct shared_queries {
    static constexpr int SHARED_A_WARP = ROWS * ROW_FLOATS * sizeof(float);

    uint4 *shared;

    __device__ float *queries() const
    {
        return (float *)shared + warp_index() * ROWS * ROW_FLOATS;
    }

    __device__ void take_queries(const attention_job &job, const band &rows)
    {
#pragma unroll
        for (int base = 0; base < ROWS; base += 4) {
            const int row = base + lane_index() / 8, at = lane_index() % 8 * 4;
            *(float4 *)(queries() + row * ROW_FLOATS + at) =
                *(const float4 *)(rows.query(job, row) + warp_index() * CHUNK + at);
        }
    }

    /* In each turn a lane works for another of its four, and hands that one the sums. */
    template <typename Quad> __device__ lane_scores score_quads(Quad of_key) const
    {
        const int quarter = lane_index() % 4;
        lane_scores scores = {};
#pragma unroll 1
        for (int turn = 0; turn < 4; turn++)
#pragma unroll
            for (int r = 0; r < 2; r++) {
                const float4 *query =
                    (const float4 *)(queries() + ((quarter ^ turn) * 2 + r) * ROW_FLOATS) +
                    quarter * 2;
#pragma unroll
                for (int k = 0; k < 4; k++) {
                    float sum = add_products(0, query[0], of_key(k, 0));
                    sum = add_products(sum, query[1], of_key(k, 1));
                    scores.at[r][k] += __shfl_xor_sync(ALL_LANES, sum, turn);
                }
            }
        return scores;
    }
};

struct f16_keys : shared_queries {
    const kv_plane &plane;
    uint4 held[4] = {};

    __device__ explicit f16_keys(const page_source &source)
        : shared_queries{source.shared}, plane(source.plane)
    {
    }

    __device__ void fetch(int first_key, int)
    {
        const uint8_t *row = plane.row(first_key + lane_index() / 4) +
                             warp_index() * MOE_KV_CHUNK_BYTES(MOE_F16) +
                             lane_index() % 4 * sizeof(uint4);
#pragma unroll
        for (int k = 0; k < 4; k++, row += 8 * plane.row_bytes)
            held[k] = __ldg((const uint4 *)row);
    }

    __device__ void stage() const
    {
    }

    __device__ void forget()
    {
        held[0] = held[1] = held[2] = held[3] = {};
    }

    __device__ lane_scores score() const
    {
        return score_quads([&](int k, int quad) {
            return quad ? widen_halves(held[k].z, held[k].w) : widen_halves(held[k].x, held[k].y);
        });
    }
};

struct f16_values {
    static constexpr int SHARED_A_WARP = 0, UNROLLED = 8;

    const kv_plane &plane;
    uint2 held[8] = {};

    __device__ explicit f16_values(const page_source &source) : plane(source.plane)
    {
    }

    /* Stale rows become 0. */
    __device__ void fetch(int first_key, int end)
    {
        const int key = first_key + lane_index() / 8 * 2;
        const uint8_t *row = plane.row(key) + warp_index() * MOE_KV_CHUNK_BYTES(MOE_F16) +
                             lane_index() % 8 * sizeof(uint2);
#pragma unroll
        for (int i = 0; i < 4; i++, row += 8 * plane.row_bytes) {
            held[i] = held[i + 4] = {};
            if (key_in_slot(i) < end - key)
                held[i] = __ldg((const uint2 *)row);
            if (key_in_slot(i + 4) < end - key)
                held[i + 4] = __ldg((const uint2 *)(row + plane.row_bytes));
        }
    }

    __device__ void stage() const
    {
    }

    __device__ float4 widen(int i, int) const
    {
        return widen_halves(held[i].x, held[i].y);
    }
};

/* The page only passes through shared memory: the widest head leaves it no room of its own. */
struct packed_keys : shared_queries, copied_page<true> {
    using shared_queries::SHARED_A_WARP;

    moe_type type;

    __device__ explicit packed_keys(const page_source &source)
        : shared_queries{source.shared}, copied_page(source.plane, source.passing),
          type(source.type)
    {
    }

    __device__ lane_scores score() const
    {
        float4 held[4][2];
        __syncthreads();
        with_packed_type(type, [&]<moe_type Type>() {
#pragma unroll
            for (int k = 0; k < 4; k++)
#pragma unroll
                for (int quad = 0; quad < 2; quad++)
                    held[k][quad] = widen_shared_quad<Type>(
                        row(lane_index() / 4 + 8 * k), warp_index(), lane_index() % 4 * 2 + quad);
        });
        __syncthreads();
        return score_quads([&](int k, int quad) { return held[k][quad]; });
    }
};

struct packed_values : copied_page<true> {
    moe_type type;

    __device__ explicit packed_values(const page_source &source)
        : copied_page(source.plane, source.shared), type(source.type)
    {
    }

    template <moe_type Type> struct of_type {
        static constexpr int UNROLLED = 2;

        const packed_values &page;

        __device__ float4 widen(int i, int fresh_keys) const
        {
            const int key = gathered_key(i);
            return widen_shared_quad<Type>(page.row(key), warp_index(), lane_index() % 8,
                                           key >= fresh_keys);
        }
    };
};

#endif
