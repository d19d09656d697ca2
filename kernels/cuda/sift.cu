/* The best row of each lot of a sieve. A warp estimates a lot, and multiplies out its best. */
#include "kernels/cuda/formats.cuh"
#include "kernels/cuda/operations.cuh"
#include "kernels/cuda/warp.cuh"

constexpr int SPLIT_THREADS = 256;
constexpr int LOT_WARPS = 4;

namespace
{

struct sift_job {
    moe_sieve sieve;
    const float *in;
    moe_sieve_input *parts; /* [token] */
    int8_t *rests;          /* [token][sieve.words * 32] */
    moe_guess *out;
};

} // namespace

/* A block for each token. */
static __global__ void __launch_bounds__(SPLIT_THREADS)
    sift_split_kernel(const __grid_constant__ sift_job job)
{
    const moe_sieve &sieve = job.sieve;
    const int cols = sieve.matrix.cols, padded = sieve.words * 32;
    const float *x = job.in + (size_t)blockIdx.x * cols;

    float along = 0, peak = 0;
    for (int i = threadIdx.x; i < cols; i += SPLIT_THREADS)
        along += x[i] * sieve.axis[i];
    along = block_sum<SPLIT_THREADS>(along);
    const auto rest = [&](int i) { return (x[i] - along * sieve.axis[i]) * sieve.spread[i]; };
    for (int i = threadIdx.x; i < cols; i += SPLIT_THREADS)
        peak = fmaxf(peak, fabsf(rest(i)));
    peak = block_max<SPLIT_THREADS>(peak);

    const float inverse = peak > MOE_SMALLEST_PEAK ? 127 / peak : 0;
    int total = 0;
    for (int i = threadIdx.x; i < padded; i += SPLIT_THREADS) {
        const int rounded = i < cols ? __float2int_rn(rest(i) * inverse) : 0;
        job.rests[(size_t)blockIdx.x * padded + i] = (int8_t)rounded;
        total += rounded;
    }
    total = block_sum<SPLIT_THREADS>(total);
    if (!threadIdx.x)
        job.parts[blockIdx.x] = {along, peak / 127, total};
}

static __device__ int add_marked(int sum, uint32_t bits, uint4 first, uint4 last)
{
    const uint32_t fours[] = {first.x, first.y, first.z, first.w, last.x, last.y, last.z, last.w};
#pragma unroll
    for (int j = 0; j < 8; j++)
        sum = __dp4a((int)(bits >> j & 0x01010101), (int)fours[j], sum);
    return sum;
}

/* A lane takes four places at a time. Of equal estimates the first wins. */
static __device__ int best_row(const sift_job &job, int lot, int token)
{
    const moe_sieve &sieve = job.sieve;
    const moe_sieve_input input = job.parts[token];
    const uint4 *rest = (const uint4 *)(job.rests + (size_t)token * sieve.words * 32);
    const uint32_t *signs = sieve.signs + (size_t)lot * sieve.words * sieve.places;
    const float *along = sieve.factors + (size_t)lot * 2 * sieve.places;

    int best = lot;
    float peak = -INFINITY;
#pragma unroll 1
    for (int place = 4 * lane_index(); place < sieve.places; place += 4 * WARP) {
        int sums[4] = {};
#pragma unroll 4
        for (int word = 0; word < sieve.words; word++) {
            const uint4 bits = *(const uint4 *)(signs + (size_t)word * sieve.places + place);
            const uint4 first = rest[2 * word], last = rest[2 * word + 1];
            sums[0] = add_marked(sums[0], bits.x, first, last);
            sums[1] = add_marked(sums[1], bits.y, first, last);
            sums[2] = add_marked(sums[2], bits.z, first, last);
            sums[3] = add_marked(sums[3], bits.w, first, last);
        }
#pragma unroll
        for (int i = 0; i < 4; i++) {
            const int row = (place + i) * sieve.lots + lot;
            const float estimate =
                along[place + i] * input.along +
                along[sieve.places + place + i] * input.scale * (float)(2 * sums[i] - input.total);
            if (row < sieve.matrix.rows && estimate > peak)
                peak = estimate, best = row;
        }
    }
    const bool wins = peak == warp_max(peak);
    return -warp_max(wins ? -best : -sieve.matrix.rows);
}

template <typename Format>
static __device__ float piece_product(const weight_piece &weights, int piece, const float *x,
                                      int cols)
{
    constexpr int RUN = Format::PIECE_VALUES / 2;
    float sum = 0;
#pragma unroll
    for (int which = 0; which < 2; which++) {
        const int first = run_of<Format>(piece, which) * RUN;
#pragma unroll
        for (int i = 0; i < RUN; i++) {
            if constexpr (Format::QUANTIZED) {
                const float level = (int8_t)(weights.runs[which].words[i / 4] >> i % 4 * 8);
                sum += (weights.scales[which] * level - weights.mins[which]) * x[first + i];
            } else if (first + i < cols) {
                sum += __uint_as_float(weights.runs[which].words[i]) * x[first + i];
            }
        }
    }
    return sum;
}

/* A warp for each lot and token. */
static __global__ void __launch_bounds__(LOT_WARPS *WARP, 4)
    sift_kernel(const __grid_constant__ sift_job job)
{
    const moe_matrix &matrix = job.sieve.matrix;
    const int lot = blockIdx.x * LOT_WARPS + warp_index(), token = blockIdx.y;
    if (lot >= job.sieve.lots)
        return;
    const int row = best_row(job, lot, token);
    const float *x = job.in + (size_t)token * matrix.cols;

    float sum = 0;
    with_format(matrix.type, [&]<typename Format>() {
#pragma unroll 1
        for (int piece = lane_index(); piece < pieces_in<Format>(matrix.cols); piece += WARP)
            sum += piece_product<Format>(read_piece<Format>(matrix, row, piece), piece, x,
                                         matrix.cols);
    });
    sum = warp_sum(sum);
    if (!lane_index())
        job.out[token * job.sieve.lots + lot] = {row, sum * matrix.scale};
}

void moe_cuda_sift(moe_device *device, moe_guess *out, const moe_sieve *sieve, const float *in,
                   int tokens)
{
    moe_gpu *gpu = moe_gpu_enter(device);
    moe_scratch scratch = {gpu};
    moe_sieve_input *parts = scratch.take<moe_sieve_input>(tokens);
    int8_t *rests = scratch.take<int8_t>((size_t)tokens * sieve->words * 32);
    const sift_job job = {*sieve, in, parts, rests, out};
    moe_launch<sift_split_kernel>(gpu, {dim3(tokens), SPLIT_THREADS}, job);
    moe_launch<sift_kernel>(gpu, {dim3(ceil_div(sieve->lots, LOT_WARPS), tokens), LOT_WARPS * WARP},
                            job);
}
