/*
 * The parts of a mat-vec kernel. A team of threads shares ROWS rows, each member taking every so
 * many pieces of them, and the block then sums the members' parts in a fixed order. The weight type
 * is chosen at run time, so that one launch serves matrices of different types.
 * All must be regular.
 */
#ifndef MOE_KERNELS_CUDA_MATVEC_CUH
#define MOE_KERNELS_CUDA_MATVEC_CUH

#include <algorithm>

#include "kernels/cuda/products.cuh"

constexpr int THREADS = 256, RESIDENT_BLOCKS = 2;
/* Several tokens need more registers, and so leave room for fewer threads. */
constexpr int FEW_TOKENS_THREADS = 128, FEW_TOKENS_BLOCKS = 3;
constexpr int ROWS = 4;
constexpr int SMALLEST_TEAM = 8;

extern __shared__ bytes16 block_runs[];

/* Rows of an input as one block reads them. */
struct block_input {
    const float *floats;
    const bytes16 *runs;
    const input_group *groups;
    int cols;

    __device__ block_input from_row(int row) const
    {
        const size_t start = (size_t)row * cols;
        return {floats + start, runs + start / 16, groups + start / GROUP_VALUES, cols};
    }
};

__host__ __device__ inline size_t quantized_bytes(int values)
{
    return values + values / GROUP_VALUES * sizeof(input_group);
}

/* Whether a block can hold so many values beside its partial sums. */
inline bool fits_block(const moe_gpu *gpu, int values, size_t more_bytes = 0)
{
    return quantized_bytes(values) + more_bytes + 1024 <= (size_t)gpu->shared_bytes;
}

/* A normed token lies in shared memory, after the room for its quantized form. */
__host__ __device__ inline size_t normed_start(int cols)
{
    return (quantized_bytes(cols) + sizeof(bytes16) - 1) / sizeof(bytes16);
}

/* Every block norms the token for itself, and the first also writes it out. */
__device__ inline const float *norm_in_block(const moe_norm &norm, int cols)
{
    auto *row = (float4 *)(block_runs + normed_start(cols));
    float squares = 0;
#pragma unroll 2
    for (int i = threadIdx.x; i < cols / 4; i += THREADS) {
        const float4 x = __ldg((const float4 *)norm.x + i);
        const float4 more = norm.addend ? __ldg((const float4 *)norm.addend + i) : float4{};
        const float4 sum = {x.x + more.x, x.y + more.y, x.z + more.z, x.w + more.w};
        squares += sum.x * sum.x + sum.y * sum.y + sum.z * sum.z + sum.w * sum.w;
        row[i] = sum;
    }
    const float factor = rsqrtf(block_sum<THREADS>(squares) / (float)cols + norm.eps);
#pragma unroll 2
    for (int i = threadIdx.x; i < cols / 4; i += THREADS) {
        const float4 sum = row[i], gain = __ldg((const float4 *)norm.gain + i);
        const float4 normed = {sum.x * factor * gain.x, sum.y * factor * gain.y,
                               sum.z * factor * gain.z, sum.w * factor * gain.w};
        row[i] = normed;
        if (!blockIdx.x) {
            ((float4 *)norm.sum)[i] = sum;
            ((float4 *)norm.out)[i] = normed;
        }
    }
    __syncthreads();
    return (const float *)row;
}

/* Each block quantizes a lone token for itself, which is quicker than another launch. */
__device__ inline block_input quantize_in_block(const float *floats, int rows, int cols,
                                                bool needed)
{
    constexpr int AT_ONCE = 4;
    const int quads = needed ? rows * cols / 4 : 0;
    auto *groups = (input_group *)(block_runs + quads / 4);
#pragma unroll 1
    for (int base = 0; base < quads; base += AT_ONCE * THREADS) {
        float4 values[AT_ONCE];
#pragma unroll
        for (int i = 0; i < AT_ONCE; i++)
            values[i] = ((const float4 *)floats)[min(base + i * THREADS + threadIdx.x, quads - 1)];
#pragma unroll
        for (int i = 0; i < AT_ONCE; i++)
            if (const int quad = base + i * THREADS + threadIdx.x; base + i * THREADS < quads)
                quantize_quad((uint8_t *)block_runs, groups, quad, values[i], quad < quads);
    }
    __syncthreads();
    return {floats, block_runs, groups, cols};
}

template <typename Format>
__device__ inline void add_piece(float (&sums)[ROWS], const weight_piece (&weights)[ROWS],
                                 const block_input &input, int token, unsigned piece)
{
    if constexpr (!Format::QUANTIZED) {
        const bytes16 *runs = (const bytes16 *)(input.floats + token * input.cols) + 2 * piece;
        const bytes16 first = runs[0], second = runs[1];
#pragma unroll
        for (int r = 0; r < ROWS; r++)
            sums[r] =
                dot_run(weights[r].runs[1], second, dot_run(weights[r].runs[0], first, sums[r]));
        return;
    }
    const unsigned run = token * (input.cols >> 4) + run_of<Format>(piece, 0);
    const bytes16 *runs = input.runs + run, x[] = {runs[0], runs[Format::RUN_GAP]};
    const input_group *own = input.groups + run / 2, groups[] = {own[0], own[Format::RUN_GAP / 2]};
    constexpr bool ONE_SCALE = Format::RUN_GAP == 1 && !Format::SCALE_PER_RUN;
#pragma unroll
    for (int r = 0; r < ROWS; r++) {
        const weight_piece &w = weights[r];
        const int first = dot_run(w.runs[0], x[0], 0);
        const int second = dot_run(w.runs[1], x[1], ONE_SCALE ? first : 0);
        if constexpr (!ONE_SCALE)
            sums[r] += groups[0].scale * (w.scales[0] * (float)first);
        sums[r] += groups[1].scale * (w.scales[1] * (float)second);
        /* Both runs of a group come by here, so each takes half of its min. */
#pragma unroll
        for (int i = 0; Format::HAS_MINS && i < 2; i++)
            sums[r] -= w.mins[i] * (0.5f * groups[i].sum);
#pragma unroll
        for (int i = 0; Format::MIN_PER_RUN && i < 2; i++)
            sums[r] -= w.mins[i] * (groups[i].scale * (float)sum_run(x[i]));
    }
}

/* One member's part of ROWS rows for up to `Tokens` tokens. */
template <int Tokens> struct partial_sums {
    float at[Tokens][ROWS] = {};

    /* Past the matrix's end its last row is read again. Its scale is left to the caller. */
    __device__ void add(const moe_matrix &matrix, int row, const block_input &input, int tokens,
                        int member, int team)
    {
        const uint8_t *first = matrix.data + row * matrix.stride;
        const unsigned last = matrix.rows - 1 - row, stride = matrix.stride;

        with_format<true>(matrix.type, [&]<typename Format>() {
#pragma unroll 1
            for (int piece = member; piece < pieces_in<Format>(input.cols); piece += team) {
                weight_row rows[ROWS];
                weight_piece weights[ROWS];
#pragma unroll
                for (int r = 0; r < ROWS; r++)
                    rows[r] = {first + min(r, last) * stride, row + min(r, last)};
                const piece_reads<Format, ROWS> reads(matrix, rows, piece);
#pragma unroll
                for (int r = 0; r < ROWS; r++)
                    weights[r] = reads.unpack(r);
#pragma unroll
                for (int t = 0; t < Tokens; t++) {
                    if (t && t >= tokens)
                        break;
                    add_piece<Format>(at[t], weights, input, t, piece);
                }
            }
        });
    }

    __device__ void scale(float factor)
    {
#pragma unroll
        for (int i = 0; i < Tokens * ROWS; i++)
            at[i / ROWS][i % ROWS] *= factor;
    }
};

/* In shared memory: the sums of each SMALLEST_TEAM threads. */
template <int Tokens> struct block_sums {
    static constexpr int BLOCK = Tokens == 1 ? THREADS : FEW_TOKENS_THREADS;
    float at[Tokens][BLOCK / SMALLEST_TEAM][ROWS];

    /* The whole block calls this. Each exchange halves the rows that a lane still carries. */
    __device__ void gather(const partial_sums<Tokens> &own, int tokens)
    {
        static_assert(ROWS == 4 && SMALLEST_TEAM == 8);
        const auto exchange = [](float even, float odd, int distance) {
            const bool keeps_odd = threadIdx.x & distance;
            return (keeps_odd ? odd : even) +
                   __shfl_xor_sync(ALL_LANES, keeps_odd ? even : odd, distance);
        };
        __syncthreads();
#pragma unroll
        for (int t = 0; t < Tokens; t++) {
            if (t && t >= tokens)
                break;
            const float *rows = own.at[t];
            float sum = exchange(exchange(rows[0], rows[1], 1), exchange(rows[2], rows[3], 1), 2);
            sum += __shfl_xor_sync(ALL_LANES, sum, 4);
            if (threadIdx.x % SMALLEST_TEAM < ROWS)
                at[t][threadIdx.x / SMALLEST_TEAM][threadIdx.x % ROWS] = sum;
        }
        __syncthreads();
    }

    /* `row` counts the rows of all the block's teams. */
    __device__ float total(int token, int row, int team) const
    {
        const int parts = team / SMALLEST_TEAM;
        float sum = 0;
#pragma unroll 4
        for (int i = 0; i < parts; i++)
            sum += at[token][row / ROWS * parts + i][row % ROWS];
        return sum;
    }
};

/*
 * A warp, unless rows are too short for one, or too few to occupy the card. `rows` counts all that
 * the launch reads.
 */
inline int team_size(const moe_gpu *gpu, int pieces, size_t rows, int largest)
{
    const size_t resident = (size_t)gpu->multiprocessors * RESIDENT_BLOCKS * THREADS;
    int team = SMALLEST_TEAM;
    while (team < largest && 2 * team <= pieces && (team < WARP || rows * team < resident * ROWS))
        team *= 2;
    return team;
}

/* A block stays for several turns, so that few need to quantize the input. */
inline dim3 matvec_blocks(const moe_gpu *gpu, int turns, int inputs)
{
    const int most = std::max(gpu->multiprocessors * RESIDENT_BLOCKS / std::max(inputs, 1), 1);
    return dim3(std::min(turns, most), inputs);
}

#endif
