/*
 * Attention for many queries, which is bound by arithmetic: two matrix products with a softmax
 * between them, for a tile of 64 rows and 128 keys at a time. Both go through shared memory in
 * stages, and each stage is fetched into registers while the one before is multiplied.
 *
 * A warp owns eight rows from start to end. A lane has four of them, with every sixteenth key of
 * the scores and a sixteenth of the values. Lanes alternate between the two sets of rows, so that
 * every 16-byte read of shared memory serves a pair of them.
 */
#include "kernels/cuda/attention_tiles.cuh"

constexpr int THREADS = 256;
constexpr int LANE_ROWS = 4, LANE_KEYS = 8, WARP_ROWS = 8, COLUMNS = 16;

using lane_scores = float[LANE_ROWS][LANE_KEYS];

static __device__ int first_lane_row()
{
    return warp_index() * WARP_ROWS + lane_index() % 2 * LANE_ROWS;
}

static __device__ int lane_column()
{
    return lane_index() / 2;
}

/*
 * A stage of the first product is one chunk of the tile's queries and keys. Four threads bring a
 * query and two a key. Rows have an odd number of vectors, which spreads them over the banks.
 */
struct float_stage {
    static __device__ moe_type key_type(const moe_attention &layer)
    {
        __builtin_assume(layer.key_type != MOE_Q8_0);
        return layer.key_type;
    }

    float4 queries[TILE_ROWS][CHUNK / 4 + 1], keys[TILE_KEYS][CHUNK / 4 + 1];

    struct query_piece {
        float4 low, high;

        __device__ void fetch(const float *chunk)
        {
            low = __ldg((const float4 *)chunk + threadIdx.x % 4);
            high = __ldg((const float4 *)chunk + threadIdx.x % 4 + 4);
        }
    };

    __device__ void put(const query_piece &query, moe_type type, const piece &key)
    {
        queries[threadIdx.x / 4][threadIdx.x % 4] = query.low;
        queries[threadIdx.x / 4][threadIdx.x % 4 + 4] = query.high;
        key.widen(type, &keys[threadIdx.x / 2][threadIdx.x % 2 * 4], 1);
    }

    __device__ void multiply(lane_scores &scores) const
    {
#pragma unroll 2
        for (int i = 0; i < CHUNK / 4; i++)
#pragma unroll
            for (int k = 0; k < LANE_KEYS; k++)
#pragma unroll
                for (int r = 0; r < LANE_ROWS; r++)
                    scores[r][k] = add_products(scores[r][k], queries[first_lane_row() + r][i],
                                                keys[k * COLUMNS + lane_column()][i]);
    }
};

struct whole_stage {
    static __device__ moe_type key_type(const moe_attention &)
    {
        return MOE_Q8_0;
    }

    template <int Vectors> struct scaled {
        uint4 values[Vectors];
        float scale;
    };
    scaled<4> queries[TILE_ROWS];
    scaled<2> keys[TILE_KEYS];

    struct query_piece {
        uint4 values;
        float scale;

        __device__ void fetch(const float *chunk)
        {
            const whole_query *query = (const whole_query *)chunk;
            values = __ldg((const uint4 *)query->values + threadIdx.x % 4);
            scale = __ldg(&query->scale);
        }
    };

    __device__ void put(const query_piece &query, moe_type, const piece &key)
    {
        queries[threadIdx.x / 4].values[threadIdx.x % 4] = query.values;
        keys[threadIdx.x / 2].values[threadIdx.x % 2] = key.bytes();
        if (threadIdx.x % 4 == 0)
            queries[threadIdx.x / 4].scale = query.scale;
        if (threadIdx.x % 2 == 0)
            keys[threadIdx.x / 2].scale = key.scale();
    }

    __device__ void multiply(lane_scores &scores) const
    {
#pragma unroll
        for (int k = 0; k < LANE_KEYS; k++) {
            const scaled<2> &key = keys[k * COLUMNS + lane_column()];
#pragma unroll
            for (int r = 0; r < LANE_ROWS; r++) {
                const scaled<4> &query = queries[first_lane_row() + r];
                int sum = 0;
#pragma unroll
                for (int i = 0; i < 2; i++) {
                    const uint4 bytes = key.values[i];
                    sum = add_whole_products(sum, query.values[2 * i], bytes.x, bytes.y);
                    sum = add_whole_products(sum, query.values[2 * i + 1], bytes.z, bytes.w);
                }
                scores[r][k] = fmaf((float)sum, query.scale * key.scale, scores[r][k]);
            }
        }
    }
};

/* A stage of the second product is `Width` values of some keys, with the pieces interleaved. */
template <int Width> struct value_stage {
    static constexpr int PIECES = Width / PIECE, KEYS = THREADS / PIECES;
    static constexpr int LANE_VECTORS = Width / 4 / COLUMNS;
    using lane_sums = float4[LANE_ROWS][LANE_VECTORS];

    float4 values[KEYS][Width / 4];

    __device__ void put(moe_type type, const piece &value)
    {
        value.widen(type, &values[threadIdx.x / PIECES][threadIdx.x % PIECES], PIECES);
    }

    /* Where in the head a lane's vector starts. */
    static __device__ int place_of(int vector)
    {
        const int stored = vector * COLUMNS + lane_column();
        return stored % PIECES * PIECE + stored / PIECES * 4;
    }

    __device__ void multiply(lane_sums &sums, const float4 (*weights)[2]) const
    {
        constexpr int UNROLLED = 16 / LANE_VECTORS;
#pragma unroll UNROLLED
        for (int key = 0; key < KEYS; key++) {
            const float4 weight = weights[key][lane_index() % 2];
#pragma unroll
            for (int v = 0; v < LANE_VECTORS; v++) {
                const float4 value = values[key][v * COLUMNS + lane_column()];
                add_scaled(sums[0][v], value, weight.x);
                add_scaled(sums[1][v], value, weight.y);
                add_scaled(sums[2][v], value, weight.z);
                add_scaled(sums[3][v], value, weight.w);
            }
        }
    }
};

template <typename ScoreStage, int Width> struct tile_memory {
    union {
        ScoreStage scoring;
        value_stage<Width> gathering;
    };
    float4 weights[THREADS / WARP][TILE_KEYS][2]; /* of a warp's two sets of rows */
};

/* Over the lanes that have the same rows. */
template <typename Combine> static __device__ float across_columns(float value, Combine combine)
{
#pragma unroll
    for (int distance = 2; distance < WARP; distance *= 2)
        value = combine(value, __shfl_xor_sync(ALL_LANES, value, distance));
    return value;
}

/*
 * Turns a row's scores into weights, and returns the factor for what was gathered before. The
 * total is that of this lane's keys alone.
 */
static __device__ float soften(float (&scores)[LANE_KEYS], softmax_state &state, int visible)
{
    float peak = state.peak;
#pragma unroll
    for (int k = 0; k < LANE_KEYS; k++) {
        scores[k] = k * COLUMNS + lane_column() < visible ? scores[k] : -INFINITY;
        peak = fmaxf(peak, scores[k]);
    }
    peak = across_columns(peak, [](float a, float b) { return fmaxf(a, b); });
    const float shrink = exp2f(state.peak - peak);
    state = {peak, state.total * shrink};
#pragma unroll
    for (float &score : scores) {
        score = exp2f(score - peak);
        state.total += score;
    }
    return shrink;
}

/* A head that is wider than `Width` is shared out along z, and scored for each part. */
template <typename ScoreStage, int Width>
static __global__ void __launch_bounds__(THREADS, 1) attention_prefill_kernel(attention_job job)
{
    using gather_stage = value_stage<Width>;
    extern __shared__ uint4 prefill_memory[];
    auto &memory = *(tile_memory<ScoreStage, Width> *)prefill_memory;

    const moe_attention &layer = job.layer;
    const query_tile tile(job);
    if (!tile.has_work(job))
        return;
    const auto &[run, kv_head, split, first_row, last_row] = tile;
    const int start = tile.first_key(), end = tile.end_key(job);
    const bool has_rows = first_row + warp_index() * WARP_ROWS <= last_row;

    const moe_type key_type = ScoreStage::key_type(layer);
    const kv_plane keys(layer, key_type, layer.key_pages, run.pages, kv_head);
    const kv_plane values(layer, layer.value_type, layer.value_pages, run.pages, kv_head);
    const int brought_row = min(first_row + (int)threadIdx.x / 4, last_row);
    const float *query = query_at(layer, run.first, query_index(job, kv_head, brought_row));

    /* Rows past the end may be stale, and are brought as zeros. */
    typename ScoreStage::query_piece coming_query = {};
    piece coming = {};
    const auto fetch_keys = [&](int first_key, int chunk) {
        coming_query.fetch(query + chunk * CHUNK);
        coming = {};
        if (const int key = first_key + threadIdx.x / 2; key < end)
            coming.fetch(key_type, keys.row(key), 2 * chunk + threadIdx.x % 2);
    };
    const auto fetch_values = [&](int first_key) {
        const int key = first_key + threadIdx.x / gather_stage::PIECES;
        const int index = blockIdx.z * gather_stage::PIECES + threadIdx.x % gather_stage::PIECES;
        coming = {};
        if (key < end && index * PIECE < layer.head_size)
            coming.fetch(layer.value_type, values.row(key), index);
    };

    typename gather_stage::lane_sums sums = {};
    softmax_state states[LANE_ROWS];
    int visible[LANE_ROWS];
#pragma unroll
    for (int r = 0; r < LANE_ROWS; r++) {
        states[r] = {NO_PEAK, 0};
        visible[r] = run.visible(job, min(first_row + first_lane_row() + r, last_row));
    }

    const int chunks = layer.head_size / CHUNK;
    float4(*weights)[2] = memory.weights[warp_index()];
    fetch_keys(start, 0);
#pragma unroll 1
    for (int first_key = start; first_key < end; first_key += TILE_KEYS) {
        lane_scores scores = {};
#pragma unroll 1
        for (int chunk = 0; chunk < chunks; chunk++) {
            __syncthreads();
            memory.scoring.put(coming_query, key_type, coming);
            __syncthreads();
            if (chunk + 1 < chunks)
                fetch_keys(first_key, chunk + 1);
            else
                fetch_values(first_key);
            if (has_rows)
                memory.scoring.multiply(scores);
        }

        if (has_rows) {
#pragma unroll
            for (int r = 0; r < LANE_ROWS; r++) {
                const float shrink = soften(scores[r], states[r], visible[r] - first_key);
#pragma unroll
                for (float4 &sum : sums[r])
                    scale_by(sum, shrink);
            }
#pragma unroll
            for (int k = 0; k < LANE_KEYS; k++)
                weights[k * COLUMNS + lane_column()][lane_index() % 2] = {
                    scores[0][k], scores[1][k], scores[2][k], scores[3][k]};
        }

        const int tile_keys = min(TILE_KEYS, end - first_key);
#pragma unroll 1
        for (int key = 0; key < tile_keys; key += gather_stage::KEYS) {
            __syncthreads();
            memory.gathering.put(layer.value_type, coming);
            __syncthreads();
            if (key + gather_stage::KEYS < tile_keys)
                fetch_values(first_key + key + gather_stage::KEYS);
            else if (first_key + TILE_KEYS < end)
                fetch_keys(first_key + TILE_KEYS, 0);
            if (has_rows)
                memory.gathering.multiply(sums, weights + key);
        }
    }

    /* Each row moves up to be written, since registers have no index. */
#pragma unroll 1
    for (int r = 0; r < LANE_ROWS; r++) {
        const int row = first_row + first_lane_row() + r, index = query_index(job, kv_head, row);
        states[0].total = across_columns(states[0].total, [](float a, float b) { return a + b; });
#pragma unroll
        for (int v = 0; v < gather_stage::LANE_VECTORS; v++) {
            const int at = blockIdx.z * Width + gather_stage::place_of(v);
            if (row <= last_row && at < layer.head_size)
                write_split(job, run, split, index, at, sums[0][v], states[0]);
        }
#pragma unroll
        for (int next = 1; next < LANE_ROWS; next++) {
            states[next - 1] = states[next];
#pragma unroll
            for (int v = 0; v < gather_stage::LANE_VECTORS; v++)
                sums[next - 1][v] = sums[next][v];
        }
    }
}

template <typename ScoreStage, int Width>
static void launch(moe_gpu *gpu, attention_job *job, const moe_step *step)
{
    const dim3 blocks =
        split_tiles(job, step, ceil_div(job->layer.head_size, Width), gpu->multiprocessors);
    moe_launch<attention_prefill_kernel<ScoreStage, Width>>(
        gpu, {blocks, THREADS, sizeof(tile_memory<ScoreStage, Width>)}, *job);
}

template <typename ScoreStage>
static void launch(moe_gpu *gpu, attention_job *job, const moe_step *step)
{
    if (job->layer.head_size <= 64)
        launch<ScoreStage, 64>(gpu, job, step);
    else if (job->layer.head_size <= 128)
        launch<ScoreStage, 128>(gpu, job, step);
    else
        launch<ScoreStage, 256>(gpu, job, step);
}

void moe_attend_prefill(moe_gpu *gpu, attention_job *job, const moe_step *step)
{
    if (moe_attend_on_tensor_cores(gpu, job, step))
        return;
    if (job->layer.key_type == MOE_Q8_0)
        launch<whole_stage>(gpu, job, step);
    else
        launch<float_stage>(gpu, job, step);
}
