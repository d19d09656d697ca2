/* Turns rows of weights into floats: chosen ones for a look-up, or a slice of them for cuBLAS. */
#include "kernels/cuda/operations.cuh"
#include "kernels/cuda/products.cuh"

constexpr int THREADS = 128;

/*
 * A warp's pieces in the order of their columns, from which it writes whole lines. A lane that
 * wrote its own piece would fill only part of a sector with each store.
 */
struct warp_runs {
    bytes16 runs[2 * WARP];
    float2 factors[2 * WARP]; /* a scale and a min */

    template <typename Format> __device__ void take(const weight_piece &weights, float scale)
    {
#pragma unroll
        for (int which = 0; which < 2; which++) {
            const int run = run_of<Format>(lane_index(), which);
            runs[run] = weights.runs[which];
            factors[run] = {weights.scales[which] * scale, weights.mins[which] * scale};
        }
        __syncwarp();
    }

    __device__ float4 widen(int quad) const
    {
        const uint32_t bytes = runs[quad / 4].words[quad % 4];
        const float2 by = factors[quad / 4];
        const auto value = [&](int i) { return by.x * (float)(int8_t)(bytes >> i * 8) - by.y; };
        return {value(0), value(1), value(2), value(3)};
    }

    __device__ void write_quantized(void *out, input_form form, size_t first_piece, int count) const
    {
        if (form != input_form::F16) {
            for (int quad = lane_index(); quad < count * 8; quad += WARP)
                ((float4 *)out)[first_piece * 8 + quad] = widen(quad);
            return;
        }
        for (int eight = lane_index(); eight < count * 4; eight += WARP) {
            const float4 a = widen(2 * eight), b = widen(2 * eight + 1);
            ((uint4 *)out)[first_piece * 4 + eight] = {pack_halves(a.x, a.y), pack_halves(a.z, a.w),
                                                       pack_halves(b.x, b.y),
                                                       pack_halves(b.z, b.w)};
        }
    }

    __device__ void write_floats(float4 *out, float scale, int count) const
    {
        for (int run = lane_index(); run < count * 2; run += WARP) {
            const bytes16 bits = runs[run];
            const auto value = [&](int i) { return __uint_as_float(bits.words[i]) * scale; };
            out[run] = {value(0), value(1), value(2), value(3)};
        }
    }
};

static __device__ void write_halves(uint4 *out, const weight_piece &weights, bool wanted)
{
    const auto two = [&](int i) {
        const uint32_t *words = weights.runs[i / 2].words + i % 2 * 2;
        return pack_halves(__uint_as_float(words[0]), __uint_as_float(words[1]));
    };
    if (wanted)
        *out = {two(0), two(1), two(2), two(3)};
}

/* For rows of floats that end inside a piece. */
static __device__ void write_ragged(float *out, const weight_piece &weights, float scale, int count)
{
#pragma unroll
    for (int i = 0; i < float_format::PIECE_VALUES; i++)
        if (i < count)
            out[i] = __uint_as_float(weights.runs[i / 4].words[i % 4]) * scale;
}

/* A thread a piece. Row i of `out` is row ids[i], or row i for NULL. */
static __global__ void __launch_bounds__(THREADS, 8)
    expand_kernel(void *out, input_form form, moe_matrix matrix, const int32_t *ids, unsigned rows,
                  unsigned pieces)
{
    __shared__ warp_runs of_warp[THREADS / WARP];
    warp_runs &own = of_warp[warp_index()];
    const unsigned first = blockIdx.x * THREADS + warp_index() * WARP;
    if (first >= rows * pieces)
        return;
    const int count = (int)min(rows * pieces - first, WARP);
    const unsigned index = first + min(lane_index(), count - 1);
    const unsigned row = index / pieces, piece = index % pieces;
    const unsigned from = ids ? ids[row] : row;

    with_format(matrix.type, [&]<typename Format>() {
        const weight_piece weights = read_piece<Format>(matrix, from, piece);
        own.take<Format>(weights, matrix.scale);
        const int col = piece * Format::PIECE_VALUES;
        if constexpr (Format::QUANTIZED)
            own.write_quantized(out, form, first, count);
        else if (Format::HAS_PLANE && form == input_form::F16)
            write_halves((uint4 *)out + index, weights, lane_index() < count);
        else if (matrix.cols % Format::PIECE_VALUES == 0)
            own.write_floats((float4 *)out + 2 * (size_t)first, matrix.scale, count);
        else if (lane_index() < count)
            write_ragged((float *)out + (size_t)row * matrix.cols + col, weights, matrix.scale,
                         matrix.cols - col);
    });
}

static void expand(moe_gpu *gpu, void *out, input_form form, const moe_matrix &matrix,
                   const int32_t *ids, int rows)
{
    const int pieces = pieces_in(matrix);
    moe_launch<expand_kernel>(gpu, {dim3(ceil_div(rows * pieces, THREADS)), THREADS}, out, form,
                              matrix, ids, (unsigned)rows, (unsigned)pieces);
}

void moe_expand(moe_gpu *gpu, void *out, const moe_matrix &matrix, input_form form)
{
    moe_matrix unscaled = matrix;
    unscaled.scale = 1;
    expand(gpu, out, form, unscaled, nullptr, matrix.rows);
}

void moe_cuda_lookup(moe_device *device, float *out, const moe_matrix *table, const int32_t *ids,
                     int count)
{
    expand(moe_gpu_enter(device), out, input_form::FLOATS, *table, ids, count);
}
