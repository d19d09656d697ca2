/*
 * Gated DeltaNet. Only the delta rule is sequential, so the convolution before it and the norm
 * after it are kernels of their own, over all tokens at once. The columns of a head's state are
 * independent: each stays in a few lanes' registers for a whole run.
 */
#include "kernels/cuda/floats.cuh"
#include "kernels/cuda/operations.cuh"
#include "kernels/cuda/warp.cuh"

constexpr int HEAD_WARPS = 4;

/* A block of the delta rule takes a strip of columns. A lane holds VECTORS of COLUMNS of them. */
constexpr int STRIP = MOE_STATE_STRIP;
constexpr int COLUMNS = 2;
constexpr int PAIRS = STRIP / COLUMNS;
constexpr int VECTORS = 4;

namespace
{

struct deltanet_job {
    moe_deltanet layer;
    moe_step step;
    float *convolved; /* [token][channel], with queries and keys at their final length */
    int channels;
    size_t slot_floats;

    __device__ float *state(int slot, int head) const
    {
        return layer.states + slot * slot_floats + (size_t)head * layer.head_size * layer.head_size;
    }

    /* The last conv_taps - 1 rows of `mixed`, oldest first, follow a slot's matrices. */
    __device__ float *history(int slot, int row) const
    {
        return state(slot, layer.value_heads) + (size_t)row * channels;
    }

    /* A run's token, or one before the run if negative. Null before the sequence began. */
    __device__ const float *mixed_row(const moe_run &run, int token) const
    {
        if (token >= 0)
            return layer.mixed + (size_t)(run.first + token) * channels;
        return run.past ? history(run.slot, layer.conv_taps - 1 + token) : nullptr;
    }
};

} // namespace

static __device__ float4 &vector_at(float *values, size_t index)
{
    return *(float4 *)(values + index);
}

static __device__ float4 vector_at(const float *values, size_t index)
{
    return *(const float4 *)(values + index);
}

static __device__ float4 splat(float value)
{
    return {value, value, value, value};
}

static __device__ float4 operator*(float4 a, float4 b)
{
    return {a.x * b.x, a.y * b.y, a.z * b.z, a.w * b.w};
}

static __device__ float4 multiply_add(float4 a, float4 b, float4 c)
{
    return {fmaf(a.x, b.x, c.x), fmaf(a.y, b.y, c.y), fmaf(a.z, b.z, c.z), fmaf(a.w, b.w, c.w)};
}

static __device__ float total(float4 v)
{
    return (v.x + v.y) + (v.z + v.w);
}

static __device__ float4 silu(float4 v)
{
    return {silu(v.x), silu(v.y), silu(v.z), silu(v.w)};
}

static __device__ moe_run run_of(const moe_step &step, int token)
{
    int found = 0;
#pragma unroll 1
    for (int i = lane_index(); i < step.run_count; i += WARP)
        if ((unsigned)(token - step.runs[i].first) < (unsigned)step.runs[i].count)
            found = i;
    return step.runs[warp_max(found)];
}

/* A warp copies its head's part of a draft. */
static __device__ void note_draft(const deltanet_job &job, int token, int head, size_t row)
{
    const moe_deltanet &layer = job.layer;
    const int size = layer.head_size;
#pragma unroll 1
    for (int channel = head * size + 4 * lane_index(); channel < (head + 1) * size;
         channel += 4 * WARP)
        vector_at(layer.journal.mixed, row * job.channels + channel) =
            vector_at(layer.mixed, (size_t)token * job.channels + channel);
    if (head < layer.value_heads && !lane_index()) {
        const size_t from = (size_t)token * layer.value_heads + head;
        layer.journal.alpha[row * layer.value_heads + head] = layer.alpha[from];
        layer.journal.beta[row * layer.value_heads + head] = layer.beta[from];
    }
}

/* A warp for each token and head; heads count through queries, keys and values. */
static __global__ void __launch_bounds__(HEAD_WARPS *WARP)
    deltanet_convolve_kernel(const __grid_constant__ deltanet_job job)
{
    const moe_deltanet &layer = job.layer;
    const int token = blockIdx.x, head = blockIdx.y * HEAD_WARPS + warp_index();
    const int size = layer.head_size, taps = layer.conv_taps;
    if (head * size >= job.channels)
        return;
    const moe_run run = run_of(job.step, token);
    const int first = head * size + 4 * lane_index(), end = (head + 1) * size;
    float *out = job.convolved + (size_t)token * job.channels;
    if (const int draft = token - (run.first + run.count - run.drafts); draft >= 0 && layer.out)
        note_draft(job, token, head, run.first_draft + draft);

    float squares = 0;
#pragma unroll 1
    for (int channel = first; channel < end; channel += 4 * WARP) {
        float4 sum = {};
#pragma unroll 4
        for (int tap = 0; tap < taps; tap++) {
            const float *row = job.mixed_row(run, token - run.first + tap - (taps - 1));
            sum = multiply_add(row ? vector_at(row, channel) : splat(0),
                               vector_at(layer.conv, tap * job.channels + channel), sum);
        }
        sum = silu(sum);
        squares += total(sum * sum);
        vector_at(out, channel) = sum;
    }
    if (head >= 2 * layer.key_heads)
        return;

    const float length = head < layer.key_heads ? rsqrtf((float)size) : 1;
    const float4 factor = splat(length * rsqrtf(warp_sum(squares) + MOE_UNIT_EPS));
#pragma unroll 1
    for (int channel = first; channel < end; channel += 4 * WARP)
        vector_at(out, channel) = vector_at(out, channel) * factor;
}

/* Oldest first, so a run shorter than its history can shift that in place. */
static __device__ void keep_history(const deltanet_job &job, const moe_run &run, moe_save save,
                                    int channel)
{
    const int rows = job.layer.conv_taps - 1;
#pragma unroll 1
    for (int i = 0; i < rows; i++) {
        const float *from = job.mixed_row(run, save.after - rows + i);
        job.history(save.slot, i)[channel] = from ? from[channel] : 0;
    }
}

/* What a strip needs of a few tokens. Queries and keys are padded with zeros. */
template <int Lanes> struct delta_tile {
    static constexpr int THREADS = STRIP / COLUMNS * Lanes;
    static constexpr int ROW = VECTORS * Lanes;
    static constexpr int TOKENS = 512 / ROW;

    float4 queries[TOKENS][ROW], keys[TOKENS][ROW];
    float values[TOKENS][STRIP];
    float decay[TOKENS], beta[TOKENS];

    __device__ void load(const deltanet_job &job, int head, int strip, int first, int count)
    {
        const moe_deltanet &layer = job.layer;
        const int size = layer.head_size, key_width = layer.key_heads * size;
        const int key_head = layer.grouped_heads ? head / (layer.value_heads / layer.key_heads)
                                                 : head % layer.key_heads;
        const float *rows = job.convolved + (size_t)first * job.channels;
#pragma unroll
        for (int base = 0; base < TOKENS * ROW; base += THREADS) {
            const int token = (base + threadIdx.x) / ROW, i = (base + threadIdx.x) % ROW;
            const int at = token * job.channels + key_head * size + 4 * i;
            const bool real = token < count && 4 * i < size;
            queries[token][i] = real ? vector_at(rows, at) : splat(0);
            keys[token][i] = real ? vector_at(rows, at + key_width) : splat(0);
        }
        if (const int token = threadIdx.x / (STRIP / 4); token < count) {
            const int column = threadIdx.x % (STRIP / 4) * 4;
            vector_at(values[token], column) = vector_at(
                rows, token * job.channels + 2 * key_width + head * size + strip + column);
        }
        if (const int token = threadIdx.x; token < count) {
            const size_t at = (size_t)(first + token) * layer.value_heads + head;
            const float rate = layer.alpha[at] + layer.dt_bias[head];
            decay[token] = expf(layer.decay[head] * (rate > 20 ? rate : log1pf(expf(rate))));
            beta[token] = sigmoid(layer.beta[at]);
        }
    }
};

/* One lane's part of its columns. */
template <int Lanes> struct delta_cells {
    float4 at[COLUMNS][VECTORS];

    /* Calls visit(v, where its first key's pair of columns lies). A warp's fill whole sectors. */
    template <typename Visit> __device__ void each(int size, Visit visit) const
    {
#pragma unroll
        for (int v = 0; v < VECTORS; v++)
            if (const int key = 4 * (v * Lanes + threadIdx.x % Lanes); key < size)
                visit(v, key * STRIP);
    }

    __device__ void load(const float *from, int size)
    {
        each(size, [&](int v, int first) {
            const float2 *pairs = (const float2 *)(from + first);
            const float2 x = pairs[0], y = pairs[PAIRS], z = pairs[2 * PAIRS], w = pairs[3 * PAIRS];
            at[0][v] = {x.x, y.x, z.x, w.x};
            at[1][v] = {x.y, y.y, z.y, w.y};
        });
    }

    __device__ void store(float *to, int size) const
    {
        each(size, [&](int v, int first) {
            float2 *pairs = (float2 *)(to + first);
            pairs[0] = {at[0][v].x, at[1][v].x};
            pairs[PAIRS] = {at[0][v].y, at[1][v].y};
            pairs[2 * PAIRS] = {at[0][v].z, at[1][v].z};
            pairs[3 * PAIRS] = {at[0][v].w, at[1][v].w};
        });
    }

    __device__ float column_dot(int c, const float4 (&with)[VECTORS]) const
    {
        float4 sum = at[c][0] * with[0];
#pragma unroll
        for (int v = 1; v < VECTORS; v++)
            sum = multiply_add(at[c][v], with[v], sum);
        return warp_sum<Lanes>(total(sum));
    }

    __device__ float2 advance(const delta_tile<Lanes> &tile, int token, int column)
    {
        float4 query[VECTORS], key[VECTORS];
#pragma unroll
        for (int v = 0; v < VECTORS; v++) {
            key[v] = tile.keys[token][v * Lanes + threadIdx.x % Lanes];
            query[v] = tile.queries[token][v * Lanes + threadIdx.x % Lanes];
        }
        const float decay = tile.decay[token], beta = tile.beta[token];
        float change[COLUMNS];
#pragma unroll
        for (int c = 0; c < COLUMNS; c++)
            change[c] = beta * (tile.values[token][column + c] - decay * column_dot(c, key));
#pragma unroll
        for (int c = 0; c < COLUMNS; c++)
#pragma unroll
            for (int v = 0; v < VECTORS; v++)
                at[c][v] = multiply_add(key[v], splat(change[c]), at[c][v] * splat(decay));
        return {column_dot(0, query), column_dot(1, query)};
    }
};

/* A block for each strip, value head and run. Its threads also carry the convolution's history. */
template <int Lanes>
static __global__ void __launch_bounds__(delta_tile<Lanes>::THREADS,
                                         512 / delta_tile<Lanes>::THREADS)
    deltanet_rule_kernel(const __grid_constant__ deltanet_job job)
{
    using tile_type = delta_tile<Lanes>;
    __shared__ tile_type tile;
    const moe_run run = job.step.runs[blockIdx.z];
    const int size = job.layer.head_size, head = blockIdx.y, strip = blockIdx.x * STRIP;
    const int column = threadIdx.x / Lanes * COLUMNS, offset = strip * size + column;
    const int channel = (head * gridDim.x + blockIdx.x) * tile_type::THREADS + threadIdx.x;
    const size_t out_stride = (size_t)job.layer.value_heads * size;
    size_t out = run.first * out_stride + head * size + strip + column;
    const int kept = run.count - run.drafts;
    if (!kept && !job.layer.out)
        return;

    delta_cells<Lanes> cells = {};
    if (run.past)
        cells.load(job.state(run.slot, head) + offset, size);

    /* The state is stored at each save and after the tokens that it keeps. Then come the drafts. */
    const int last = run.saves + (job.layer.out != nullptr);
#pragma unroll 1
    for (int done = 0, i = 0; i <= last; i++) {
        const moe_save save = i < run.saves ? job.step.saves[run.first_save + i]
                                            : moe_save{i > run.saves ? run.count : kept, run.slot};
#pragma unroll 1
        while (done < save.after) {
            const int count = min(tile_type::TOKENS, save.after - done);
            tile.load(job, head, strip, run.first + done, count);
            __syncthreads();
#pragma unroll 2
            for (int token = 0; token < count; token++, out += out_stride) {
                const float2 result = cells.advance(tile, token, column);
                if (threadIdx.x % Lanes == 0 && job.layer.out)
                    *(float2 *)(job.layer.out + out) = result;
            }
            __syncthreads();
            done += count;
        }
        if (i > run.saves)
            break;
        cells.store(job.state(save.slot, head) + offset, size);
        if (channel < job.channels)
            keep_history(job, run, save, channel);
    }
}

/* A warp for each token and value head. */
static __global__ void __launch_bounds__(HEAD_WARPS *WARP)
    deltanet_gate_kernel(float *out, const float *__restrict__ gates,
                         const float *__restrict__ gain, float eps, int size, int rows)
{
    const int row = blockIdx.x * HEAD_WARPS + warp_index();
    if (row >= rows)
        return;
    out += (size_t)row * size;
    gates += (size_t)row * size;

    float squares = 0;
#pragma unroll 1
    for (int i = 4 * lane_index(); i < size; i += 4 * WARP)
        squares += total(vector_at(out, i) * vector_at(out, i));
    const float4 factor = splat(rsqrtf(warp_sum(squares) / (float)size + eps));
#pragma unroll 1
    for (int i = 4 * lane_index(); i < size; i += 4 * WARP)
        vector_at(out, i) =
            vector_at(out, i) * factor * vector_at(gain, i) * silu(vector_at(gates, i));
}

template <int Lanes> static void apply_rule(moe_gpu *gpu, const deltanet_job &job)
{
    const dim3 blocks(job.layer.head_size / STRIP, job.layer.value_heads, job.step.run_count);
    moe_launch<deltanet_rule_kernel<Lanes>>(gpu, {blocks, delta_tile<Lanes>::THREADS}, job);
}

void moe_cuda_deltanet(moe_device *device, const moe_deltanet *layer, const moe_step *step)
{
    moe_gpu *gpu = moe_gpu_enter(device);
    const int size = layer->head_size, rows = step->tokens * layer->value_heads;
    const size_t channels = moe_deltanet_channels(layer->key_heads, layer->value_heads, size);
    /* No kernel reads it, and it would keep a step from being replayed. */
    moe_step steady = *step;
    steady.longest_context = 0;
    const deltanet_job job = {
        *layer,
        steady,
        moe_scratch{gpu}.take<float>(step->tokens * channels),
        (int)channels,
        moe_deltanet_state(layer->key_heads, layer->value_heads, size, layer->conv_taps),
    };

    const dim3 heads(step->tokens, ceil_div(job.channels / size, HEAD_WARPS));
    moe_launch<deltanet_convolve_kernel>(gpu, {heads, HEAD_WARPS * WARP}, job);
    static_assert(4 * delta_tile<WARP>::ROW == MOE_MAX_HEAD);
    (size <= 4 * delta_tile<8>::ROW ? apply_rule<8> : apply_rule<WARP>)(gpu, job);
    if (!layer->out)
        return;
    moe_launch<deltanet_gate_kernel>(gpu, {dim3(ceil_div(rows, HEAD_WARPS)), HEAD_WARPS * WARP},
                                     layer->out, layer->gates, layer->gain, layer->eps, size, rows);
}
