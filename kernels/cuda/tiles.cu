/*
 * Products for many tokens. A block takes TILE_ROWS rows and TILE_TOKENS tokens along the whole
 * row, unpacking a step of each into shared memory at a time.
 */
#include "kernels/cuda/tile_sums.cuh"

constexpr int STAGED_AT_ONCE = THREADS / STEP_PIECES;
static_assert(STAGED_AT_ONCE == TILE_TOKENS);

struct tile_job {
    moe_matrix matrix;
    float *out;
    product_input input;
    product_result result;
    routed_tiles routed;
};

template <typename Format>
static __device__ void stage_weights(staged<TILE_ROWS> &to, int row, int piece,
                                     const weight_piece &weights)
{
#pragma unroll
    for (int which = 0; which < 2; which++) {
        const int run = run_of<Format>(piece, which);
        to.runs[run][row] = weights.runs[which];
        float2 &factors = to.factors[run / 2][row];
        if constexpr (Format::SCALE_PER_RUN)
            (run % 2 ? factors.y : factors.x) = weights.scales[which];
        else if (Format::QUANTIZED && run % 2 == 0)
            factors = {weights.scales[which], weights.mins[which]};
    }
}

template <typename Format>
static __device__ run_pair read_input(const product_input &input, int row, unsigned piece)
{
    const size_t start = (size_t)row * input.cols;
    if constexpr (!Format::QUANTIZED) {
        const auto *floats = (const uint8_t *)(input.floats + start);
        const weight_piece values = f32_format<false>(floats, piece, input.cols).unpack();
        return {values.runs[0], values.runs[1], {}};
    }
    const size_t group = start / GROUP_VALUES + piece;
    const bytes16 *runs = (const bytes16 *)input.narrow + 2 * group;
    return {load_vector(runs), load_vector(runs + 1),
            __ldg((const float2 *)input.groups() + group)};
}

template <typename Format>
static __device__ void stage_input(staged<TILE_TOKENS> &to, int token, int pair,
                                   const run_pair &values)
{
    to.runs[2 * pair][token] = values.first;
    to.runs[2 * pair + 1][token] = values.second;
    if constexpr (Format::QUANTIZED)
        to.factors[pair][token] = values.factors;
}

/* What a step needs besides, where each run has a min of its own. */
struct run_mins {
    float2 mins[STEP_PIECES][TILE_ROWS], sums[STEP_PIECES][TILE_TOKENS];

    static __device__ run_mins &shared()
    {
        __shared__ run_mins one;
        return one;
    }

    __device__ void stage(int slot, int pair, const weight_piece &upper, const weight_piece &lower,
                          const run_pair &values)
    {
        mins[pair][slot] = {upper.mins[0], upper.mins[1]};
        mins[pair][slot + STAGED_AT_ONCE] = {lower.mins[0], lower.mins[1]};
        sums[pair][slot] = {values.factors.x * (float)sum_run(values.first),
                            values.factors.x * (float)sum_run(values.second)};
    }

    template <typename Sums> __device__ void take_from(Sums &totals, int pair) const
    {
#pragma unroll
        for (int i = 0; i < Sums::TOKENS * Sums::ROWS; i++) {
            const int t = i / Sums::ROWS, r = i % Sums::ROWS;
            const float2 w = mins[pair][Sums::row(r)], x = sums[pair][Sums::token(t)];
            totals.at[t][r] -= w.x * x.x + w.y * x.y;
        }
    }
};

/* `out` is the first token's row. */
template <typename Sums>
static __device__ void write_sums(Sums &sums, float *out, const moe_matrix &matrix, int count,
                                  product_result result)
{
    const auto each_output = [&](auto use) {
#pragma unroll
        for (int t = 0; t < Sums::TOKENS; t++) {
            if (Sums::token(t) >= count)
                break;
#pragma unroll
            for (int r = 0; r < Sums::ROWS; r++) {
                const int row = blockIdx.y * TILE_ROWS + Sums::row(r);
                use(out + (size_t)Sums::token(t) * matrix.rows + row, sums.at[t][r],
                    row < matrix.rows);
            }
        }
    };
    /* Between stores, each load would wait for the one before it. */
    float scale = matrix.scale;
    if (result == product_result::ADD) {
        each_output([&](const float *at, float &sum, bool exists) {
            sum = sum * scale + (exists ? *at : 0);
        });
        scale = 1;
    }
    each_output([&](float *at, float sum, bool exists) {
        if (exists)
            *at = sum * scale;
    });
}

/* The grid is groups of tokens, by tiles of rows, by an expert's matrices. */
template <typename Format, typename Sums>
static __global__ void __launch_bounds__(THREADS, 2) tile_kernel(tile_job job)
{
    __shared__ staged<TILE_ROWS> weights;
    __shared__ staged<TILE_TOKENS> inputs;
    const routed_tiles &routed = job.routed;
    moe_matrix matrix = job.matrix;
    int first = blockIdx.x * TILE_TOKENS, count = min(TILE_TOKENS, job.input.rows - first);
    if (routed.groups) {
        const moe_choice_group group = routed.groups[blockIdx.x];
        if (!group.count)
            return;
        const auto *mlp = (const moe_mlp *)routed.matrices + group.expert;
        const moe_matrix &own = ((const moe_matrix *)mlp)[blockIdx.z];
        matrix = moe_rows_of(own, routed.first_row, matrix.rows);
        matrix.type = job.matrix.type;
        matrix.cols = job.matrix.cols;
        first = group.first - routed.first_choice;
        count = group.count;
    }

    /* Past an edge, the last row, token or piece is staged again, and its sums go unused. */
    const int first_row = blockIdx.y * TILE_ROWS, pieces = pieces_in<Format>(matrix.cols);
    const int slot = threadIdx.x / STEP_PIECES, place = threadIdx.x % STEP_PIECES;
    int in_row = first + min(slot, count - 1);
    if (routed.sorted)
        in_row = routed.sorted[routed.first_choice + in_row] / routed.used;
    const weight_row rows[] = {
        row_of(matrix, min(first_row + slot, matrix.rows - 1)),
        row_of(matrix, min(first_row + slot + STAGED_AT_ONCE, matrix.rows - 1))};
    Sums sums;

#pragma unroll 1
    for (int step = 0; step < pieces; step += STEP_PIECES) {
        const int piece = min(step + place, pieces - 1);
        const piece_reads<Format, 2> reads(matrix, rows, piece);
        const run_pair values = read_input<Format>(job.input, in_row, piece);
        __syncthreads();
        stage_input<Format>(inputs, slot, place, values);
        stage_weights<Format>(weights, slot, place, reads.unpack(0));
        stage_weights<Format>(weights, slot + STAGED_AT_ONCE, place, reads.unpack(1));
        if constexpr (Format::MIN_PER_RUN)
            run_mins::shared().stage(slot, place, reads.unpack(0), reads.unpack(1), values);
        __syncthreads();

#pragma unroll 1
        for (int pair = 0; pair < min(STEP_PIECES, pieces - step); pair++) {
            sums.add(weights, inputs, pair, count);
            if constexpr (Format::MIN_PER_RUN)
                run_mins::shared().take_from(sums, pair);
        }
    }
    float *out = blockIdx.z ? routed.next_out : job.out;
    write_sums(sums, out + (size_t)first * matrix.rows, matrix, count, job.result);
}

void moe_tiles(moe_gpu *gpu, const moe_product &product, const product_input &input,
               product_result result, const routed_tiles &routed)
{
    const tile_job job = {*product.matrix, product.out, input, result, routed};
    const moe_grid grid = {
        dim3(routed.groups ? routed.group_count : ceil_div(input.rows, TILE_TOKENS),
             ceil_div(job.matrix.rows, TILE_ROWS), routed.next_out ? 2 : 1),
        THREADS};
    with_format(job.matrix.type, [&]<typename Format>() {
        if constexpr (Format::QUANTIZED)
            if (gpu->variants & MOE_BYTE_TENSORS)
                return moe_launch<tile_kernel<Format, tensor_sums<Format>>>(gpu, grid, job);
        moe_launch<tile_kernel<Format, plain_sums<Format>>>(gpu, grid, job);
    });
}
