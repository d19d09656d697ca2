/* Products for few tokens, whose time is that of reading the weights. */
#include "kernels/cuda/matvec.cuh"

constexpr int MOST_MATRICES = 4;
constexpr int MOST_TOKENS = 8;

struct matvec_part {
    moe_matrix matrix;
    float *out;
    int team;
    int first_turn; /* a turn is the rows that a block takes at once */
};

/*
 * Either separate matrices, or a gate and an up, which half of the block takes each. Those may be
 * the ones of a choice, which has an input of its own; the last two parts are then those of a
 * shared expert.
 */
struct matvec_terms {
    int count, turns;
    product_input input;
    bool quantized, paired;
    product_result result;
    const float *gates;
    const moe_mlp *table;
    const moe_choice *choices;
    int used;
    bool shared;   /* a lone token has one choice more */
    moe_norm norm; /* gives the input, if it has a gain */
};

struct matvec_job : matvec_terms {
    matvec_part parts[MOST_MATRICES];
};

static moe_argument moe_argument_of(matvec_job &job)
{
    moe_argument_of<matvec_terms>(job);
    for (matvec_part &part : job.parts)
        moe_argument_of(part);
    return {&job, sizeof(job)};
}

/* One turn of `part`, with this thread on `matrix`; the results go to rows `first_out` and on. */
template <int Tokens>
static __device__ void take_turn(const matvec_job &job, const matvec_part &part, int turn,
                                 const moe_matrix &matrix, const block_input &input, int first_out,
                                 int tokens)
{
    __shared__ block_sums<Tokens> sums;
    const int span = sums.BLOCK >> job.paired, team = part.team, shift = __ffs(team) - 1;
    const int rows = (span >> shift) * ROWS, first_row = (turn - part.first_turn) * rows;
    const int own_row = first_row + ((threadIdx.x & (span - 1)) >> shift) * ROWS;

    partial_sums<Tokens> own;
    if (own_row < matrix.rows)
        own.add(matrix, own_row, input, tokens, threadIdx.x & (team - 1), team);
    own.scale(matrix.scale);
    sums.gather(own, tokens);

#pragma unroll 1
    for (int i = threadIdx.x; i < tokens * rows; i += sums.BLOCK) {
        const int token = Tokens == 1 ? 0 : i / rows, row = i - token * rows;
        if (first_row + row >= matrix.rows)
            break;
        float *out = part.out + (size_t)(first_out + token) * matrix.rows + first_row + row;
        float value = sums.total(token, row, team);
        if (job.paired)
            value = silu(value) * sums.total(token, rows + row, team);
        if (job.gates)
            value *= sigmoid(job.gates[first_out + token]);
        *out = job.result == product_result::ADD ? *out + value : value;
    }
}

static __device__ int part_of_turn(const matvec_job &job, int turn)
{
    int index = 0;
#pragma unroll
    for (int i = 1; i < MOST_MATRICES; i++)
        index += i < job.count && turn >= job.parts[i].first_turn;
    return index;
}

static __device__ bool takes_up(const matvec_job &job)
{
    return job.paired && threadIdx.x >= blockDim.x / 2;
}

/* The grid is turns by tokens, or by choices. */
static __global__ void __launch_bounds__(THREADS, RESIDENT_BLOCKS)
    one_token_kernel(const __grid_constant__ matvec_job job)
{
    moe_matrix chosen = {};
    size_t token = blockIdx.y;
    if (job.shared && blockIdx.y == job.used) {
        chosen = job.parts[2 + takes_up(job)].matrix;
        token = 0;
    } else if (job.choices) {
        const int expert = job.choices[blockIdx.y].expert;
        if (expert < 0)
            return;
        chosen = *(takes_up(job) ? &job.table[expert].up : &job.table[expert].gate);
        if (!chosen.data)
            return;
        token = blockIdx.y / job.used;
    }
    const int cols = job.input.cols;
    const float *floats =
        job.norm.gain ? norm_in_block(job.norm, cols) : job.input.floats + token * cols;
    const block_input input = quantize_in_block(floats, 1, cols, job.quantized);

#pragma unroll 1
    for (int turn = blockIdx.x; turn < job.turns; turn += gridDim.x) {
        const int index = part_of_turn(job, turn);
        if (!job.choices)
            chosen = job.parts[index + takes_up(job)].matrix;
        take_turn<1>(job, job.parts[index], turn, chosen, input, blockIdx.y, 1);
    }
}

/* Blocks that read the same weights for different tokens are neighbours, and share them in L2. */
static __global__ void __launch_bounds__(FEW_TOKENS_THREADS, FEW_TOKENS_BLOCKS)
    few_tokens_kernel(const __grid_constant__ matvec_job job, unsigned passes)
{
    const product_input &all = job.input;
    const block_input input = {all.floats, (const bytes16 *)all.narrow, all.groups(), all.cols};
    const int turn = blockIdx.x / passes, first = blockIdx.x % passes * MOST_TOKENS;
    const int index = part_of_turn(job, turn);
    take_turn<MOST_TOKENS>(job, job.parts[index], turn, job.parts[index + takes_up(job)].matrix,
                           input.from_row(first), first, min(MOST_TOKENS, all.rows - first));
}

/* Whether each block takes one token and quantizes it. */
static bool goes_singly(const moe_gpu *gpu, const product_input &input)
{
    return input.rows == 1 && fits_block(gpu, input.cols);
}

static void launch(moe_gpu *gpu, const matvec_job &job)
{
    const product_input &input = job.input;
    if (job.choices || goes_singly(gpu, input)) {
        const dim3 blocks =
            matvec_blocks(gpu, job.turns, input.rows * std::max(job.used, 1) + job.shared);
        size_t shared = job.quantized ? quantized_bytes(input.cols) : 0;
        if (job.norm.gain)
            shared = normed_start(input.cols) * sizeof(bytes16) + input.cols * sizeof(float);
        moe_launch<one_token_kernel>(gpu, {blocks, THREADS, shared}, job);
    } else {
        const unsigned passes = ceil_div(input.rows, MOST_TOKENS);
        moe_launch<few_tokens_kernel>(gpu, {job.turns * passes, FEW_TOKENS_THREADS}, job, passes);
    }
}

static void apply(moe_gpu *gpu, const moe_product *products, int count, const product_input &input,
                  product_result result, const moe_norm &norm)
{
    size_t rows = 0;
    bool quantized = false;
    for (int i = 0; i < count; i++) {
        rows += products[i].matrix->rows;
        quantized |= is_quantized(products[i].matrix->type);
    }
    const bool singly = goes_singly(gpu, input);
    const int threads = singly ? THREADS : FEW_TOKENS_THREADS;
    if (quantized && !singly)
        moe_narrow_input(gpu, input, input_form::BYTES);

    for (int first = 0; first < count; first += MOST_MATRICES) {
        matvec_job job = {};
        job.count = std::min(MOST_MATRICES, count - first);
        job.input = input;
        job.quantized = quantized;
        job.result = result;
        job.norm = norm;
        for (int i = 0; i < job.count; i++) {
            const moe_product &product = products[first + i];
            const moe_matrix &matrix = *product.matrix;
            /* Rows of floats are longer, and their turns should not be the last to end. */
            const int team = team_size(gpu, pieces_in(matrix),
                                       is_quantized(matrix.type) ? rows : matrix.rows, threads);
            job.parts[i] = {matrix, product.out, team, job.turns};
            job.turns += ceil_div(matrix.rows, threads / team * ROWS);
        }
        launch(gpu, job);
    }
}

void moe_matvec(moe_gpu *gpu, const moe_product *products, int count, const product_input &input,
                product_result result)
{
    apply(gpu, products, count, input, result, {});
}

bool moe_matvec_normed(moe_gpu *gpu, const moe_norm &norm, const moe_product *products, int count)
{
    const int cols = products->matrix->cols;
    if (count > MOST_MATRICES || !fits_block(gpu, cols, cols * sizeof(float)))
        return false;
    apply(gpu, products, count, {nullptr, nullptr, 1, cols}, product_result::STORE, norm);
    return true;
}

static matvec_job paired_job(const moe_gpu *gpu, float *hidden, const moe_mlp &mlp,
                             const product_input &input, int mlps, int threads)
{
    const int team =
        team_size(gpu, pieces_in(mlp.gate), (size_t)2 * mlp.gate.rows * mlps, threads / 2);
    matvec_job job = {};
    job.parts[0] = {mlp.gate, hidden, team, 0};
    job.parts[1].matrix = mlp.up;
    job.turns = ceil_div(mlp.gate.rows, threads / 2 / team * ROWS);
    job.input = input;
    job.quantized = is_quantized(mlp.gate.type) || is_quantized(mlp.up.type);
    job.paired = true;
    return job;
}

void moe_matvec_hidden(moe_gpu *gpu, float *hidden, const moe_mlp &mlp, const float *gates,
                       const product_input &input)
{
    const bool singly = goes_singly(gpu, input);
    matvec_job job = paired_job(gpu, hidden, mlp, input, 1, singly ? THREADS : FEW_TOKENS_THREADS);
    job.gates = gates;
    if (job.quantized && !singly)
        moe_narrow_input(gpu, input, input_form::BYTES);
    launch(gpu, job);
}

struct down_job {
    moe_matrix shape;
    const moe_mlp *table;
    const moe_choice *choices;
    const float *hidden;
    float *sum;
    int used, turns;
    int lanes, team; /* of one expert's rows; of the same rows of all a token's experts */
    bool quantized;
    moe_matrix shared; /* if it has data */
    const float *shared_gate;
};

/* With the choice's weight in its scale, or with no data if it is not this device's. */
static __device__ moe_matrix chosen_down(const down_job &job, int index)
{
    moe_matrix matrix = job.shared;
    if (index == job.used) {
        matrix.scale *= job.shared_gate ? sigmoid(*job.shared_gate) : 1;
        return matrix;
    }
    const moe_choice choice = job.choices[blockIdx.y * job.used + index];
    if (choice.expert < 0)
        return {};
    matrix = job.table[choice.expert].down;
    matrix.scale *= choice.weight;
    return matrix;
}

/* Adds all of a token's experts at once. The grid is turns by tokens. */
static __global__ void __launch_bounds__(THREADS, RESIDENT_BLOCKS) down_kernel(down_job job)
{
    __shared__ block_sums<1> sums;
    const int count = job.used + (job.shared.data != nullptr), cols = job.shape.cols;
    const int member = threadIdx.x % job.team, rows = THREADS / job.team * ROWS;
    const block_input hidden = quantize_in_block(job.hidden + (size_t)blockIdx.y * count * cols,
                                                 count, cols, job.quantized);

#pragma unroll 1
    for (int turn = blockIdx.x; turn < job.turns; turn += gridDim.x) {
        const int own_row = turn * rows + threadIdx.x / job.team * ROWS;
        partial_sums<1> all;
#pragma unroll 1
        for (int i = member / job.lanes; i < count; i += job.team / job.lanes) {
            const moe_matrix matrix = chosen_down(job, i);
            if (!matrix.data || own_row >= job.shape.rows)
                continue;
            partial_sums<1> own;
            own.add(matrix, own_row, hidden.from_row(i), 1, member % job.lanes, job.lanes);
#pragma unroll
            for (int r = 0; r < ROWS; r++)
                all.at[0][r] += own.at[0][r] * matrix.scale;
        }
        sums.gather(all, 1);
        if (const int row = turn * rows + threadIdx.x; threadIdx.x < rows && row < job.shape.rows)
            job.sum[(size_t)blockIdx.y * job.shape.rows + row] +=
                sums.total(0, threadIdx.x, job.team);
    }
}

bool moe_matvec_takes_experts(const moe_gpu *gpu, const moe_experts &experts, int used)
{
    const moe_mlp &shape = *experts.views;
    uintptr_t gates = 0, ups = 0, downs = 0;
    for (const moe_mlp *view = experts.views; view < experts.views + experts.count; view++) {
        gates |= address_bits(view->gate);
        ups |= address_bits(view->up);
        downs |= address_bits(view->down);
    }
    return is_regular(shape.gate, gates) && is_regular(shape.up, ups) &&
           is_regular(shape.down, downs) &&
           fits_block(gpu, std::max(shape.gate.cols, used * shape.down.cols));
}

void moe_matvec_experts(moe_scratch scratch, float *sum, const moe_experts &experts,
                        const moe_choice *choices, int used, const float *in, int tokens,
                        shared_expert shared)
{
    moe_gpu *gpu = scratch.gpu;
    const moe_mlp &shape = *experts.views;
    const int each = used + (shared.mlp != nullptr);
    float *hidden = scratch.take<float>((size_t)tokens * each * shape.down.cols);

    matvec_job pairs = paired_job(gpu, hidden, shape, {in, nullptr, tokens, shape.gate.cols},
                                  tokens * each, THREADS);
    pairs.parts[0].matrix = shape_of(shape.gate);
    pairs.parts[1].matrix = shape_of(shape.up);
    pairs.table = experts.table;
    pairs.choices = choices;
    pairs.used = used;

    const int pieces = pieces_in(shape.down);
    const int team = team_size(gpu, pieces * used, (size_t)shape.down.rows * tokens, THREADS);
    down_job down = {.shape = shape_of(shape.down),
                     .table = experts.table,
                     .choices = choices,
                     .hidden = hidden,
                     .sum = sum,
                     .used = used,
                     .turns = ceil_div(shape.down.rows, THREADS / team * ROWS),
                     .lanes = team_size(gpu, pieces, 0, team),
                     .team = team,
                     .quantized = is_quantized(shape.down.type),
                     .shared = {},
                     .shared_gate = shared.gate};

    if (const moe_mlp *mlp = shared.mlp) {
        pairs.shared = true;
        pairs.parts[2].matrix = mlp->gate;
        pairs.parts[3].matrix = mlp->up;
        pairs.quantized |= is_quantized(mlp->gate.type) || is_quantized(mlp->up.type);
        down.shared = mlp->down;
        down.quantized |= is_quantized(mlp->down.type);
    }
    launch(gpu, pairs);
    const size_t bytes = down.quantized ? quantized_bytes(each * shape.down.cols) : 0;
    moe_launch<down_kernel>(gpu, {matvec_blocks(gpu, down.turns, tokens), THREADS, bytes}, down);
}
