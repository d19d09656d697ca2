/*
 * The two ways in which a block multiplies a staged step of a tile. Either costs only as many
 * eights of tokens as the tile has, and both give the same sums.
 */
#ifndef MOE_KERNELS_CUDA_TILE_SUMS_CUH
#define MOE_KERNELS_CUDA_TILE_SUMS_CUH

#include "kernels/cuda/products.cuh"

constexpr int THREADS = 256;
constexpr int STEP_PIECES = 4;
constexpr int WARP_ROWS = TILE_ROWS / (THREADS / WARP);
constexpr int EIGHTS = TILE_TOKENS / 8;

/* A step of rows or of tokens. The padding spreads a row's runs over the banks. */
template <int Count> struct staged {
    bytes16 runs[2 * STEP_PIECES][Count + 1];
    /* For each two runs: an input_group, a scale and a min, or a scale for each run. */
    float2 factors[STEP_PIECES][Count + 4];
};

/* Two neighbouring runs of a row or of a token. */
struct run_pair {
    bytes16 first, second;
    float2 factors;
};

/* `first` is the dot product of both runs, unless each has a scale of its own. */
template <typename Format>
__device__ inline float add_dots(float sum, float2 w, float2 x, float first, float second)
{
    if constexpr (Format::SCALE_PER_RUN) {
        static_assert(!Format::HAS_MINS);
        return sum + x.x * (w.x * first + w.y * second);
    }
    sum += x.x * (w.x * first);
    return Format::HAS_MINS ? sum - w.y * x.y : sum;
}

/* By dp4a, or in floats. A thread keeps 4 rows by 8 tokens. */
template <typename Format> struct plain_sums {
    static constexpr int ROWS = 4, TOKENS = EIGHTS;
    float at[TOKENS][ROWS] = {};

    /* Lanes 1 apart share tokens and lanes 2 apart rows, which lets their 16-byte reads merge. */
    static __device__ int token(int t)
    {
        return lane_index() / 2 % 8 + t * 8;
    }

    static __device__ int row(int r)
    {
        return warp_index() * WARP_ROWS + lane_index() % 2 + lane_index() / 16 * 2 + r * 4;
    }

    template <int Count>
    static __device__ run_pair read(const staged<Count> &from, int pair, int index)
    {
        return {from.runs[2 * pair][index], from.runs[2 * pair + 1][index],
                Format::QUANTIZED ? from.factors[pair][index] : float2{}};
    }

    static __device__ float add_product(float sum, const run_pair &w, const run_pair &x)
    {
        if constexpr (!Format::QUANTIZED)
            return dot_run(w.second, x.second, dot_run(w.first, x.first, sum));
        const int first = dot_run(w.first, x.first, 0);
        const int last = dot_run(w.second, x.second, Format::SCALE_PER_RUN ? 0 : first);
        return add_dots<Format>(sum, w.factors, x.factors,
                                (float)(Format::SCALE_PER_RUN ? first : last), (float)last);
    }

    __device__ void add(const staged<TILE_ROWS> &weights, const staged<TILE_TOKENS> &inputs,
                        int pair, int count)
    {
        run_pair w[ROWS];
#pragma unroll
        for (int r = 0; r < ROWS; r++)
            w[r] = read(weights, pair, row(r));
#pragma unroll
        for (int t = 0; t < TOKENS; t++) {
            if (t && t * 8 >= count)
                break;
            const run_pair x = read(inputs, pair, token(t));
#pragma unroll
            for (int r = 0; r < ROWS; r++)
                at[t][r] = add_product(at[t][r], w[r], x);
        }
    }
};

/*
 * Whole sums of 16 rows by 8 tokens. A lane has two neighbouring tokens of row lane / 4, and of the
 * row 8 below. They start from the bits of a float, so that a subtraction converts them.
 */
struct whole_dots {
    static constexpr int START = 0x4b400000;
    int at[2][2] = {{START, START}, {START, START}};

    /* `w` has the lane's word of a run of each of its rows, and `x` of token lane / 4. */
    __device__ void add_run(uint2 w, uint32_t x)
    {
#if __CUDA_ARCH__ >= 800
        asm("mma.sync.aligned.m16n8k16.row.col.s32.s8.s8.s32 "
            "{%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, %3};"
            : "+r"(at[0][0]), "+r"(at[0][1]), "+r"(at[1][0]), "+r"(at[1][1])
            : "r"(w.x), "r"(w.y), "r"(x));
#else
#pragma unroll
        for (int r = 0; r < 2; r++)
            asm("mma.sync.aligned.m8n8k16.row.col.s32.s8.s8.s32 {%0, %1}, {%2}, {%3}, {%0, %1};"
                : "+r"(at[r][0]), "+r"(at[r][1])
                : "r"(r ? w.y : w.x), "r"(x));
#endif
    }

    __device__ void add_runs(const uint2 (&w)[2], const uint32_t (&x)[2])
    {
#if __CUDA_ARCH__ >= 800
        asm("mma.sync.aligned.m16n8k32.row.col.s32.s8.s8.s32 "
            "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
            : "+r"(at[0][0]), "+r"(at[0][1]), "+r"(at[1][0]), "+r"(at[1][1])
            : "r"(w[0].x), "r"(w[0].y), "r"(w[1].x), "r"(w[1].y), "r"(x[0]), "r"(x[1]));
#else
        add_run(w[0], x[0]);
        add_run(w[1], x[1]);
#endif
    }

    __device__ float value(int row, int token) const
    {
        return __int_as_float(at[row][token]) - __int_as_float(START);
    }
};

/* On tensor cores. A thread keeps 2 rows by 16 tokens. */
template <typename Format> struct tensor_sums {
    static_assert(Format::QUANTIZED && WARP_ROWS == 16);
    static constexpr int ROWS = 2, TOKENS = 2 * EIGHTS;
    float at[TOKENS][ROWS] = {};

    static __device__ int token(int t)
    {
        return t / 2 * 8 + lane_index() % 4 * 2 + t % 2;
    }

    static __device__ int row(int r)
    {
        return warp_index() * WARP_ROWS + lane_index() / 4 + r * 8;
    }

    __device__ void add(const staged<TILE_ROWS> &weights, const staged<TILE_TOKENS> &inputs,
                        int pair, int count)
    {
        const auto word = [&](const auto &from, int run, int index) {
            return from.runs[2 * pair + run][index].words[lane_index() % 4];
        };
        const uint2 w[] = {{word(weights, 0, row(0)), word(weights, 0, row(1))},
                           {word(weights, 1, row(0)), word(weights, 1, row(1))}};
        const float2 of_row[] = {weights.factors[pair][row(0)], weights.factors[pair][row(1)]};
#pragma unroll
        for (int eight = 0; eight < EIGHTS; eight++) {
            if (eight && eight * 8 >= count)
                break;
            const int fed = eight * 8 + lane_index() / 4;
            const uint32_t x[] = {word(inputs, 0, fed), word(inputs, 1, fed)};
            const float4 both = *(const float4 *)&inputs.factors[pair][token(2 * eight)];
            const float2 of_token[] = {{both.x, both.y}, {both.z, both.w}};
            whole_dots first, second;
            if constexpr (Format::SCALE_PER_RUN) {
                first.add_run(w[0], x[0]);
                second.add_run(w[1], x[1]);
            } else {
                first.add_runs(w, x);
            }
#pragma unroll
            for (int i = 0; i < 4; i++) {
                const int r = i / 2, t = i % 2;
                float &sum = at[2 * eight + t][r];
                sum = add_dots<Format>(sum, of_row[r], of_token[t], first.value(r, t),
                                       second.value(r, t));
            }
        }
    }
};

#endif
