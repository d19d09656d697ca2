/* What the two prefill kernels share: tiles of rows, their grid, and fetching stored rows. */
#ifndef MOE_KERNELS_CUDA_ATTENTION_TILES_CUH
#define MOE_KERNELS_CUDA_ATTENTION_TILES_CUH

#include <algorithm>

#include "kernels/cuda/attention_packed.cuh"

constexpr int TILE_ROWS = 64, TILE_KEYS = 128;
constexpr int PIECE = 16; /* values that a thread fetches together */

/* As moe_attend_prefill, but returns false if the card or the head's size does not suit. */
bool moe_attend_on_tensor_cores(moe_gpu *gpu, attention_job *job, const moe_step *step);

/* Half a chunk of a stored row, as fetched. All zeros read as zeros in every type. */
struct piece {
    uint4 low, high;

    /* For Q8_0: the words that hold the bytes, then the scale, then where the bytes start. */
    __device__ void fetch(moe_type type, const uint8_t *row, int index)
    {
        if (type == MOE_F16) {
            low = __ldg((const uint4 *)row + 2 * index);
            high = __ldg((const uint4 *)row + 2 * index + 1);
            return;
        }
        if (type != MOE_Q8_0)
            return fetch_packed(type, row, index);
        const uint8_t *block = row + index / 2 * Q8_BYTES;
        const uint8_t *bytes = block + sizeof(__half) + index % 2 * PIECE;
        const unsigned late = (uintptr_t)bytes % 4;
        const uint32_t *words = (const uint32_t *)(bytes - late);
        low = {__ldg(words), __ldg(words + 1), __ldg(words + 2), __ldg(words + 3)};
        high = {late ? __ldg(words + 4) : 0, __ldg((const uint16_t *)block), late * 8, 0};
    }

    /* The same, with the first quad's number above the shift, and then TBQP3's signs. */
    __device__ void fetch_packed(moe_type type, const uint8_t *row, unsigned index)
    {
        const uint8_t *chunk = row + moe_kv_chunk_offset(type, index / 2);
        const unsigned quad = index % 2 * 4;
        const uint8_t *bytes = chunk + first_bit_of(type, quad) / 8;
        const unsigned late = (uintptr_t)bytes % 4;
        const unsigned end = late + (type == MOE_Q4_0 ? PIECE : PIECE * moe_kv_code_bits(type) / 8);
        const auto word = [&](unsigned i) {
            return 4 * i < end ? __ldg((const uint32_t *)(bytes - late) + i) : 0;
        };
        const auto [scales, signs] =
            chunk_scales::of(type, row, chunk, [](const auto *at) { return __ldg(at); });
        low = {word(0), word(1), word(2), word(3)};
        high = {word(4), scales, late * 8 + quad * 32, signs};
    }

    /* Calls `take(i, values)` for each of the four quads. */
    template <typename Take> __device__ void widen_packed(moe_type type, Take take) const
    {
        const uint4 all = bytes();
        const uint32_t words[] = {all.x, all.y, all.z, all.w, 0};
        with_packed_type(type, [&]<moe_type Type>() {
#pragma unroll
            for (int i = 0; i < 4; i++) {
                const unsigned bit = first_bit_of(Type, i) - first_bit_of(Type, 0);
                // NOLINTNEXTLINE(clang-analyzer-core.CallAndMessage): it loses track of `words`
                const uint32_t codes = __funnelshift_r(words[bit / 32], words[bit / 32 + 1], bit);
                take(i, widen_quad<Type>(codes, {high.y, high.w}, (high.z / 32 & 4) + i));
            }
        });
    }

    __device__ uint4 bytes() const
    {
        return {__funnelshift_r(low.x, low.y, high.z), __funnelshift_r(low.y, low.z, high.z),
                __funnelshift_r(low.z, low.w, high.z), __funnelshift_r(low.w, high.x, high.z)};
    }

    __device__ uint32_t scale_bits() const
    {
        return high.y;
    }

    __device__ float scale() const
    {
        return half_to_float(scale_bits());
    }

    __device__ void widen(moe_type type, float4 *out, int stride) const
    {
        if (type == MOE_F16) {
            out[0] = widen_halves(low.x, low.y);
            out[stride] = widen_halves(low.z, low.w);
            out[2 * stride] = widen_halves(high.x, high.y);
            out[3 * stride] = widen_halves(high.z, high.w);
            return;
        }
        if (type != MOE_Q8_0)
            return widen_packed(type, [&](int i, float4 values) { out[i * stride] = values; });
        const uint4 all = bytes();
        out[0] = widen_bytes(all.x, scale());
        out[stride] = widen_bytes(all.y, scale());
        out[2 * stride] = widen_bytes(all.z, scale());
        out[3 * stride] = widen_bytes(all.w, scale());
    }
};

/* Numbers tiles so that each run starts a new one, without summing over the runs before it. */
__host__ __device__ inline int first_tile(int first_token, int run, int group)
{
    return first_token * group / TILE_ROWS + run;
}

/* x counts KV heads within tiles, from the last tile, which has the most keys; y is the split. */
struct query_tile {
    split_run run;
    int kv_head, split, first_row, last_row;

    __device__ explicit query_tile(const attention_job &job)
    {
        const int tile = (gridDim.x - 1 - blockIdx.x) / job.layer.kv_heads;
        const auto tile_of = [&](int i) { return first_tile(job.runs[i].first, i, job.group); };
        const int run_index = find_run(job, tile, tile_of);
        run = split_run(job, run_index);
        kv_head = blockIdx.x % job.layer.kv_heads, split = blockIdx.y;
        first_row = (tile - tile_of(run_index)) * TILE_ROWS;
        last_row = min(first_row + TILE_ROWS, run.count * job.group) - 1;
    }

    __device__ bool has_work(const attention_job &job) const
    {
        return run.belongs_to(job) && first_row <= last_row && split < run.splits;
    }

    __device__ int first_key() const
    {
        return split * run.split_keys;
    }

    __device__ int end_key(const attention_job &job) const
    {
        return min(first_key() + run.split_keys, run.visible(job, last_row));
    }
};

/* The number of splits with which a card that runs `resident` blocks at once is done soonest. */
inline int best_splits(int most, int blocks, int resident, int steps)
{
    const auto time = [&](int splits) {
        const int64_t start_and_end = 1;
        return ceil_div(blocks * splits, resident) * (ceil_div(steps, splits) + start_and_end);
    };
    int best = 1;
    for (int splits = 2; splits <= std::min(most, steps); splits++)
        best = time(splits) < time(best) ? splits : best;
    return best;
}

/* Chooses the job's splits, and returns the grid, which has `parts` along z. */
inline dim3 split_tiles(attention_job *job, const moe_step *step, int parts, int resident)
{
    const int kv_heads = job->layer.kv_heads;
    const int full_tiles = ceil_div(step->tokens * job->group, TILE_ROWS);
    job->step_keys = TILE_KEYS;
    job->worthwhile_steps = 1;
    job->splits = best_splits(job->splits, full_tiles * kv_heads * parts, resident,
                              ceil_div(step->longest_context, TILE_KEYS));
    const int tiles = first_tile(step->tokens, step->run_count, job->group);
    return dim3(tiles * kv_heads, job->splits, parts);
}

#endif
