#include "engine/check/stand_in.h"

#include <math.h>
#include <sys/mman.h>

#include "engine/check/seeded.h"
#include "kernels/cpu/pool.h"

#define ROWS_A_TASK 64

/* Of what a layer adds to the stream, beside an embedding of size 1. */
#define ADDED 0.7f

const moe_recipe moe_recipe_35b = {
    .shape = {.architecture = "qwen35moe",
              .layers = 40,
              .width = 2048,
              .vocab = 248320,
              .trained_context = 262144,
              .eps = 1e-6f,
              .heads = 16,
              .kv_heads = 2,
              .head_size = 256,
              .rotary = 64,
              .gated_attention = true,
              .key_heads = 16,
              .value_heads = 32,
              .state_size = 128,
              .conv_taps = 4,
              .experts = 256,
              .experts_used = 8,
              .renormalize = true},
    .attention_interval = 4,
    .hidden = 512,
    .dense = MOE_Q8_0,
    .expert_up = MOE_Q4_K,
    .expert_down = MOE_Q5_K,
    .head = MOE_Q6_K,
};

/* With no memory it only counts. */
typedef struct maker {
    const moe_recipe *recipe;
    uint8_t *memory;
    size_t bytes;
    moe_pool *pool;
    int threads;
} maker;

static void *take(maker *m, size_t size)
{
    void *taken = m->memory ? m->memory + m->bytes : NULL;
    m->bytes += moe_grains(size);
    return taken;
}

static const float *floats(maker *m, size_t count, float low, float high)
{
    moe_seed seed = {m->bytes << 20};
    float *values = take(m, count * sizeof(float));
    for (size_t i = 0; values && i < count; i++)
        values[i] = moe_seeded_float(&seed, low, high);
    return values;
}

/* `count` matrices, one after another. Each has zeros before `first_row` and from `end_col` on. */
typedef struct filling {
    moe_matrix matrix;
    int count, first_row, end_col;
    float gain;
    uint64_t seed;
} filling;

static void fill_rows(const void *argument, int task, int thread)
{
    const filling *job = argument;
    const moe_matrix *matrix = &job->matrix;
    const int rows = job->count * matrix->rows, first = task * ROWS_A_TASK;
    moe_seed seed = {job->seed + task};
    const float rms = job->gain / sqrtf((float)job->end_col);
    (void)thread;
    for (int row = first; row < rows && row < first + ROWS_A_TASK; row++) {
        const moe_matrix own = moe_rows_of(*matrix, row, 1);
        if (row % matrix->rows < job->first_row)
            continue;
        moe_seeded_row(&seed, own.type, (uint8_t *)own.data, job->end_col, rms);
        if (own.scales)
            moe_seeded_plane(&seed, &own, (uint8_t *)own.scales, rms);
    }
}

static moe_matrix fill(maker *m, moe_type type, int rows, int cols, filling job)
{
    const size_t stride = moe_row_bytes(type, cols);
    job.seed = m->bytes << 20;
    job.matrix = (moe_matrix){type,   rows,      cols, take(m, (size_t)job.count * rows * stride),
                              stride, .scale = 1};
    if (type == MOE_E2M1) {
        moe_shape_plane(&job.matrix, 0);
        job.matrix.scales = take(m, job.count * moe_scale_bytes(&job.matrix));
    }
    if (m->memory)
        moe_pool_run(m->pool, m->threads, fill_rows, &job,
                     (job.count * rows + ROWS_A_TASK - 1) / ROWS_A_TASK);
    return job.matrix;
}

/* How many of the stream's first values stay as the embedding has them. */
static int routed_by(const maker *m)
{
    return m->recipe->shape.width / 8;
}

static moe_matrix from_stream(maker *m, moe_type type, int rows, int count)
{
    const int width = m->recipe->shape.width;
    return fill(m, type, rows, width, (filling){.count = count, .end_col = width, .gain = 1});
}

static moe_matrix to_stream(maker *m, moe_type type, int cols, int count)
{
    return fill(
        m, type, m->recipe->shape.width, cols,
        (filling){.count = count, .first_row = routed_by(m), .end_col = cols, .gain = ADDED});
}

static void make_attention(maker *m, moe_attention_weights *w)
{
    const moe_shape *shape = &m->recipe->shape;
    const moe_type type = m->recipe->dense;
    const int size = shape->head_size;
    w->query = from_stream(m, type, 2 * shape->heads * size, 1);
    w->key = from_stream(m, type, shape->kv_heads * size, 1);
    w->value = from_stream(m, type, shape->kv_heads * size, 1);
    w->out = to_stream(m, type, shape->heads * size, 1);
    w->query_gain = floats(m, size, 1, 2);
    w->key_gain = floats(m, size, 0.5f, 1.5f);
}

static void make_deltanet(maker *m, moe_deltanet_weights *w)
{
    const moe_shape *shape = &m->recipe->shape;
    const moe_type type = m->recipe->dense;
    const int heads = shape->value_heads, size = shape->state_size;
    const size_t channels = moe_deltanet_channels(shape->key_heads, heads, size);
    w->mixed = from_stream(m, type, (int)channels, 1);
    w->gate = from_stream(m, type, heads * size, 1);
    w->alpha = from_stream(m, MOE_F32, heads, 1);
    w->beta = from_stream(m, MOE_F32, heads, 1);
    w->out = to_stream(m, type, heads * size, 1);
    w->conv = floats(m, shape->conv_taps * channels, -1, 1);
    w->decay = floats(m, heads, -0.2f, -0.01f);
    w->dt_bias = floats(m, heads, -1, 1);
    w->gain = floats(m, size, 0.5f, 1.5f);
}

/* Returns the first of `count`. */
static moe_mlp make_mlps(maker *m, moe_type up, moe_type down, int count)
{
    moe_mlp mlp;
    mlp.gate = from_stream(m, up, m->recipe->hidden, count);
    mlp.up = from_stream(m, up, m->recipe->hidden, count);
    mlp.down = to_stream(m, down, m->recipe->hidden, count);
    return mlp;
}

static moe_matrix following(moe_matrix matrix)
{
    return moe_rows_of(matrix, matrix.rows, matrix.rows);
}

static moe_layer make_layer(maker *m, moe_mixer mixer)
{
    const moe_recipe *recipe = m->recipe;
    const int width = recipe->shape.width, count = recipe->shape.experts;
    moe_layer layer = {.mixer = mixer};
    layer.mixer_gain = floats(m, width, 0.5f, 1.5f);
    layer.ffn_gain = floats(m, width, 0.5f, 1.5f);
    if (layer.mixer == MOE_MIXER_ATTENTION)
        make_attention(m, &layer.attention);
    else
        make_deltanet(m, &layer.deltanet);
    layer.dense = make_mlps(m, recipe->dense, recipe->dense, 1);
    layer.dense_gate = from_stream(m, MOE_F32, 1, 1);
    layer.router =
        fill(m, MOE_F32, count, width, (filling){.count = 1, .end_col = routed_by(m), .gain = 1});

    moe_mlp *experts = take(m, count * sizeof(moe_mlp));
    moe_mlp next = make_mlps(m, recipe->expert_up, recipe->expert_down, count);
    for (int i = 0; experts && i < count; i++) {
        experts[i] = next;
        next = (moe_mlp){following(next.gate), following(next.up), following(next.down)};
    }
    layer.experts = experts;
    return layer;
}

static moe_mtp make_mtp(maker *m, moe_weights *weights)
{
    const int width = weights->shape.width;
    const moe_layer layer = make_layer(m, MOE_MIXER_ATTENTION);
    if (weights->layers)
        weights->layers[weights->shape.layers] = layer;
    moe_mtp mtp;
    mtp.join = fill(m, m->recipe->dense, width, 2 * width,
                    (filling){.count = 1, .end_col = 2 * width, .gain = 1});
    mtp.embedding_gain = floats(m, width, 0.5f, 1.5f);
    mtp.hidden_gain = floats(m, width, 0.5f, 1.5f);
    mtp.final_gain = floats(m, width, 0.5f, 1.5f);
    return mtp;
}

static moe_weights make_weights(maker *m)
{
    const moe_shape *shape = &m->recipe->shape;
    moe_weights weights = {.shape = *shape,
                           .layers = take(m, (shape->layers + m->recipe->mtp) * sizeof(moe_layer))};
    weights.embedding =
        fill(m, m->recipe->dense, shape->vocab, shape->width,
             (filling){.count = 1, .end_col = shape->width, .gain = sqrtf((float)shape->width)});
    weights.head = from_stream(m, m->recipe->head, shape->vocab, 1);
    weights.final_gain = floats(m, shape->width, 0.5f, 1.5f);
    weights.turn_scale = 1;
    weights.frequencies = floats(m, shape->rotary / 2, 0, 0.5f);
    for (int i = 0; i < shape->layers; i++) {
        const moe_layer layer = make_layer(
            m, (i + 1) % m->recipe->attention_interval ? MOE_MIXER_DELTANET : MOE_MIXER_ATTENTION);
        if (weights.layers)
            weights.layers[i] = layer;
    }
    if (m->recipe->mtp)
        weights.mtp = make_mtp(m, &weights);
    return weights;
}

size_t moe_stand_in_bytes(const moe_recipe *recipe)
{
    maker counter = {.recipe = recipe};
    make_weights(&counter);
    return counter.bytes;
}

int moe_stand_in_make(moe_stand_in *model, const moe_recipe *recipe, int threads)
{
    const size_t bytes = moe_stand_in_bytes(recipe);
    void *memory = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (memory == MAP_FAILED)
        return -1;
    maker m = {recipe, memory, 0, moe_pool_new(threads), threads};
    if (!m.pool) {
        munmap(memory, bytes);
        return -1;
    }
    const moe_weights weights = make_weights(&m);
    *model = (moe_stand_in){weights, memory, bytes, weights};
    model->weights.mtp = (moe_mtp){0};
    model->with_mtp.trunk = recipe->mtp ? &model->weights : NULL;
    moe_pool_free(m.pool);
    return 0;
}

void moe_stand_in_free(moe_stand_in *model)
{
    munmap(model->memory, model->bytes);
}
