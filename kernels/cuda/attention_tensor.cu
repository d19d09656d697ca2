/*
 * Attention for many queries on tensor cores, with operands of F16 and sums of floats. A warp owns
 * sixteen rows of a tile. A stage of keys and then their values pass through one buffer, and each
 * is fetched into registers while the one before is multiplied.
 *
 * Of a product's 16 by 8 sums, a lane has two neighbours in row lane / 4, and the two 8 rows below.
 */
#include "kernels/cuda/attention_tiles.cuh"

constexpr int WARP_ROWS = 16;
constexpr int THREADS = TILE_ROWS / WARP_ROWS * WARP, RESIDENT_BLOCKS = 2;

/* The keys of a stage are a page, or half of one where a whole would leave no register spare. */
#if __CUDA_ARCH__ >= 800
template <int Size> constexpr int STAGE_KEYS = MOE_PAGE_TOKENS;
#else
template <int Size> constexpr int STAGE_KEYS = MOE_PAGE_TOKENS / (Size / 128);
#endif

/* The highest weight is 2 to this, so that F16 keeps the many small ones of a long context. */
constexpr float HIGHEST_EXPONENT = 14;

/* sums += a * b, where a is 16 by 16 and b is 16 by 8 */
static __device__ void multiply_add(float4 &sums, uint4 a, uint32_t b_upper, uint32_t b_lower)
{
#if __CUDA_ARCH__ >= 800
    asm("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 "
        "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
        : "+f"(sums.x), "+f"(sums.y), "+f"(sums.z), "+f"(sums.w)
        : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "r"(b_upper), "r"(b_lower));
#else
    const auto add_half = [&](uint32_t a_upper, uint32_t a_lower, uint32_t b) {
        asm("mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 "
            "{%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, %3};"
            : "+f"(sums.x), "+f"(sums.y), "+f"(sums.z), "+f"(sums.w)
            : "r"(a_upper), "r"(a_lower), "r"(b));
    };
    add_half(a.x, a.y, b_upper);
    add_half(a.z, a.w, b_lower);
#endif
}

/* Four matrices of 8 by 8 halves, of which each eight lanes name the rows. */
template <bool Transposed> static __device__ uint4 load_matrices(const uint4 &row)
{
    const auto address = (uint32_t)__cvta_generic_to_shared(&row);
    uint4 m;
    if constexpr (Transposed)
        asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                     : "=r"(m.x), "=r"(m.y), "=r"(m.z), "=r"(m.w)
                     : "r"(address)
                     : "memory");
    else
        asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                     : "=r"(m.x), "=r"(m.y), "=r"(m.z), "=r"(m.w)
                     : "r"(address)
                     : "memory");
    return m;
}

/* A stage as halves. Rows have an odd number of vectors, which spreads them over the banks. */
template <int Size> using half_stage = uint4[MOE_PAGE_TOKENS][Size / 8 + 1];

/* Padding these too would leave no room for two blocks, so each row permutes its vectors. */
template <int Size> struct half_queries {
    uint4 eights[WARP_ROWS][Size / 64][8];

    __device__ uint4 &at(unsigned row, unsigned eight, unsigned vector)
    {
        return eights[row][eight][vector ^ row % 8];
    }
};

template <int Size> struct tensor_memory {
    union warp_rows {
        half_queries<Size> queries;
        float results[WARP_ROWS / 2][Size];
    } of_warp[THREADS / WARP];
    half_stage<Size> stage;
    /* The loop needs every register, and would keep in them all that it derives from these. */
    query_tile tile;
    kv_plane keys, values;
};

static __device__ __half2 halves_in(uint32_t bits)
{
    return __half2_raw{(uint16_t)bits, (uint16_t)(bits >> 16)};
}

/* Eight values of a prepared query. */
static __device__ uint4 query_halves(moe_type key_type, const float *query, int vector)
{
    if (key_type != MOE_Q8_0) {
        const float4 a = __ldg((const float4 *)query + 2 * vector);
        const float4 b = __ldg((const float4 *)query + 2 * vector + 1);
        return {pack_halves(a.x, a.y), pack_halves(a.z, a.w), pack_halves(b.x, b.y),
                pack_halves(b.z, b.w)};
    }
    const auto *chunk = (const whole_query *)(query + vector / 4 * CHUNK);
    const uint4 whole = __ldg((const uint4 *)chunk->values + vector % 4);
    const float scale = __ldg(&chunk->scale);
    const auto pair = [&](uint32_t bits) {
        return pack_halves(scale * (float)(int16_t)bits, scale * (float)(int16_t)(bits >> 16));
    };
    return {pair(whole.x), pair(whole.y), pair(whole.z), pair(whole.w)};
}

/* Eight signed bytes times a half. Each, made unsigned, is first set into the half 1024. */
static __device__ uint4 scaled_halves(uint32_t first, uint32_t second, uint32_t scale_bits)
{
    const __half2 scale = halves_in(__byte_perm(scale_bits, 0, 0x1010));
    const auto pair = [&](uint32_t bytes, int which) {
        const uint32_t raised = __byte_perm(bytes ^ 0x80808080, 0x64, which ? 0x4342 : 0x4140);
        return bits_of(__hmul2(__hsub2(halves_in(raised), __float2half2_rn(1024 + 128)), scale));
    };
    return {pair(first, 0), pair(first, 1), pair(second, 0), pair(second, 1)};
}

static __device__ piece packed_halves(moe_type type, const piece &packed)
{
    uint2 quads[4];
    packed.widen_packed(type, [&](int i, float4 values) {
        quads[i] = {pack_halves(values.x, values.y), pack_halves(values.z, values.w)};
    });
    return {{quads[0].x, quads[0].y, quads[1].x, quads[1].y},
            {quads[2].x, quads[2].y, quads[3].x, quads[3].y}};
}

/* A thread's part of a stage on its way. Rows past the end may be stale, and come as zeros. */
template <int Size> struct coming_stage {
    static constexpr int ROW_PIECES = Size / PIECE, ROWS_AT_ONCE = THREADS / ROW_PIECES;
    piece pieces[STAGE_KEYS<Size> / ROWS_AT_ONCE];

    __device__ void fetch(moe_type type, const kv_plane &plane, int first_key, int end)
    {
        int key = first_key + threadIdx.x / ROW_PIECES;
        const uint8_t *row = plane.row(key);
#pragma unroll
        for (piece &each : pieces) {
            each = {};
            if (key < end)
                each.fetch(type, row, threadIdx.x % ROW_PIECES);
            key += ROWS_AT_ONCE, row += ROWS_AT_ONCE * plane.row_bytes;
        }
    }

    __device__ void put(moe_type type, half_stage<Size> &rows) const
    {
        unsigned row = threadIdx.x / ROW_PIECES;
        __syncthreads();
#pragma unroll
        for (piece each : pieces) {
            if (type == MOE_Q8_0) {
                const uint4 bytes = each.bytes();
                const uint32_t scale = each.scale_bits();
                each = {scaled_halves(bytes.x, bytes.y, scale),
                        scaled_halves(bytes.z, bytes.w, scale)};
            } else if (type != MOE_F16) {
                each = packed_halves(type, each);
            }
            rows[row][threadIdx.x % ROW_PIECES * 2] = each.low;
            rows[row][threadIdx.x % ROW_PIECES * 2 + 1] = each.high;
            row += ROWS_AT_ONCE;
        }
        __syncthreads();
    }
};

/* Over the four lanes of a row, which each keep the total of their own keys. */
struct row_softmax {
    softmax_state state;
    int visible;

    /* Turns `Left` and `Right` of the scores into weights; returns the factor for earlier sums. */
    template <float float4::*Left, float float4::*Right, int Count>
    __device__ float soften(float4 (&scores)[Count], int first_key)
    {
        const int seen = visible - first_key - lane_index() % 4 * 2;
        float peak = state.peak;
#pragma unroll
        for (int i = 0; i < Count; i++) {
            scores[i].*Left = i * 8 < seen ? scores[i].*Left : -INFINITY;
            scores[i].*Right = i * 8 + 1 < seen ? scores[i].*Right : -INFINITY;
            peak = fmaxf(peak, fmaxf(scores[i].*Left, scores[i].*Right));
        }
        peak = warp_max<4>(peak);
        const float shrink = exp2f(state.peak - peak);
        state = {peak, state.total * shrink};
#pragma unroll
        for (float4 &score : scores) {
            score.*Left = exp2f(score.*Left - peak + HIGHEST_EXPONENT);
            score.*Right = exp2f(score.*Right - peak + HIGHEST_EXPONENT);
            state.total += score.*Left + score.*Right;
        }
        return shrink;
    }
};

/* What a warp has gathered for its rows. */
template <int Size> struct warp_attention {
    static constexpr int KEYS = STAGE_KEYS<Size>;
    row_softmax upper, lower;
    float4 sums[Size / 8];
    uint4 weights[KEYS / 16];

    __device__ void weigh(half_queries<Size> &queries, half_stage<Size> &keys, int first_key)
    {
        const unsigned lane = lane_index();
        float4 scores[KEYS / 8] = {};
#pragma unroll
        for (int k = 0; k < Size / 16; k++) {
            const uint4 query =
                load_matrices<false>(queries.at(lane % 16, k / 4, k % 4 * 2 + lane / 16));
#pragma unroll
            for (int i = 0; i < KEYS / 16; i++) {
                const uint4 key = load_matrices<false>(
                    keys[i * 16 + lane / 16 * 8 + lane % 8][k * 2 + lane / 8 % 2]);
                multiply_add(scores[2 * i], query, key.x, key.y);
                multiply_add(scores[2 * i + 1], query, key.z, key.w);
            }
        }

        const float by_upper = upper.soften<&float4::x, &float4::y>(scores, first_key);
        const float by_lower = lower.soften<&float4::z, &float4::w>(scores, first_key);
        if (__any_sync(ALL_LANES, by_upper != 1 || by_lower != 1)) {
#pragma unroll
            for (float4 &sum : sums)
                sum = {sum.x * by_upper, sum.y * by_upper, sum.z * by_lower, sum.w * by_lower};
        }
#pragma unroll
        for (int i = 0; i < KEYS / 16; i++) {
            const float4 a = scores[2 * i], b = scores[2 * i + 1];
            weights[i] = {pack_halves(a.x, a.y), pack_halves(a.z, a.w), pack_halves(b.x, b.y),
                          pack_halves(b.z, b.w)};
        }
    }

    __device__ void gather(half_stage<Size> &values)
    {
        const unsigned lane = lane_index();
#pragma unroll
        for (int i = 0; i < KEYS / 16; i++)
#pragma unroll
            for (int k = 0; k < Size / 16; k++) {
                const uint4 value =
                    load_matrices<true>(values[i * 16 + lane % 16][k * 2 + lane / 16]);
                multiply_add(sums[2 * k], weights[i], value.x, value.y);
                multiply_add(sums[2 * k + 1], weights[i], value.z, value.w);
            }
    }

    /* Eight rows at a time go through shared memory, from which they leave in whole lines. */
    __device__ void write(const attention_job &job, const query_tile &tile,
                          float (&results)[WARP_ROWS / 2][Size]) const
    {
        const int lane = lane_index();
#pragma unroll
        for (int half = 0; half < 2; half++) {
            const int first_row = tile.first_row + warp_index() * WARP_ROWS + half * 8;
            __syncwarp();
#pragma unroll
            for (int i = 0; i < Size / 8; i++)
                *(float2 *)&results[lane / 4][i * 8 + lane % 4 * 2] =
                    half ? float2{sums[i].z, sums[i].w} : float2{sums[i].x, sums[i].y};
            __syncwarp();
            const softmax_state own = half ? lower.state : upper.state;
            const float total = warp_sum<4>(own.total);
#pragma unroll 1
            for (int r = 0; r < 8 && first_row + r <= tile.last_row; r++) {
                const softmax_state state = {__shfl_sync(ALL_LANES, own.peak, r * 4),
                                             __shfl_sync(ALL_LANES, total, r * 4)};
                const int index = query_index(job, tile.kv_head, first_row + r);
#pragma unroll 1
                for (int at = lane * 4; at < Size; at += WARP * 4)
                    write_split(job, tile.run, tile.split, index, at,
                                *(const float4 *)&results[r][at], state);
            }
        }
    }
};

template <int Size>
static __global__ void __launch_bounds__(THREADS, RESIDENT_BLOCKS)
    attention_tensor_kernel(attention_job job)
{
    extern __shared__ uint4 tensor_vectors[];
    auto &memory = *(tensor_memory<Size> *)tensor_vectors;
    auto &own = memory.of_warp[warp_index()];

    const moe_attention &layer = job.layer;
    const query_tile tile(job);
    if (!tile.has_work(job))
        return;
    const int start = tile.first_key(), end = tile.end_key(job);
    const int first_row = tile.first_row + warp_index() * WARP_ROWS;
    const bool has_rows = first_row <= tile.last_row;
    const auto row_or_last = [&](int row) { return min(first_row + row, tile.last_row); };

    const kv_plane &keys = memory.keys, &values = memory.values;
    if (!threadIdx.x) {
        memory.tile = tile;
        memory.keys = {layer, layer.key_type, layer.key_pages, tile.run.pages, tile.kv_head};
        memory.values = {layer, layer.value_type, layer.value_pages, tile.run.pages, tile.kv_head};
    }
    __syncthreads();

    coming_stage<Size> coming = {};
    if (start < end)
        coming.fetch(layer.key_type, keys, start, end);

#pragma unroll 4
    for (int i = lane_index(); i < WARP_ROWS * Size / 8; i += WARP) {
        const int row = i / (Size / 8), vector = i % (Size / 8);
        const int index = query_index(job, tile.kv_head, row_or_last(row));
        own.queries.at(row, vector / 8, vector % 8) =
            query_halves(layer.key_type, query_at(layer, tile.run.first, index), vector);
    }

    warp_attention<Size> attention = {};
    attention.upper = {{NO_PEAK, 0}, tile.run.visible(job, row_or_last(lane_index() / 4))};
    attention.lower = {{NO_PEAK, 0}, tile.run.visible(job, row_or_last(lane_index() / 4 + 8))};
#pragma unroll 1
    for (int key = start; key < end; key += STAGE_KEYS<Size>) {
        coming.put(layer.key_type, memory.stage);
        coming.fetch(layer.value_type, values, key, end);
        if (has_rows)
            attention.weigh(own.queries, memory.stage, key);
        coming.put(layer.value_type, memory.stage);
        if (key + STAGE_KEYS<Size> < end)
            coming.fetch(layer.key_type, keys, key + STAGE_KEYS<Size>, end);
        if (has_rows)
            attention.gather(memory.stage);
    }
    attention.write(job, memory.tile, own.results);
}

template <int Size> static void launch(moe_gpu *gpu, attention_job *job, const moe_step *step)
{
    constexpr int SHARED = sizeof(tensor_memory<Size>);
    const int each = std::min(gpu->shared_bytes / SHARED, RESIDENT_BLOCKS);
    const dim3 blocks = split_tiles(job, step, 1, gpu->multiprocessors * each);
    moe_launch<attention_tensor_kernel<Size>>(gpu, {blocks, THREADS, SHARED}, *job);
}

bool moe_attend_on_tensor_cores(moe_gpu *gpu, attention_job *job, const moe_step *step)
{
    const int size = job->layer.head_size;
    if (!(gpu->variants & MOE_TENSOR_ATTENTION) || (size != 128 && size != 256))
        return false;
    (size == 128 ? launch<128> : launch<256>)(gpu, job, step);
    return true;
}
