/*
 * The CPU's operations on several threads, against the formulas written out in doubles: how work
 * is cut into blocks, groups and splits must not show in the result.
 */
#include <stdatomic.h>
#include <unistd.h>

#include "kernels/cpu/cpu.h"
#include "kernels/cpu/meter.h"
#include "kernels/cpu/pool.h"
#include "tests/support/checks.h"
#include "tests/support/kernel_data.h"

#define FLOAT_TOLERANCE 2e-5f
#define INT8_TOLERANCE 3e-2f /* activations are rounded to eight bits, twice in an MLP */

enum {
    WIDTH = 256,
    HIDDEN = 256,
    EXPERTS = 5,
    USED = 2,
    MOST_TOKENS = 230
};

static moe_device *open_cpu(int threads)
{
    const moe_cpu_options options = {moe_cpu_best_tier(), threads, threads + 1};
    const moe_limits limits = {.tokens = MOST_TOKENS,
                               .inputs = WIDTH,
                               .hidden = USED * HIDDEN,
                               .experts = EXPERTS,
                               .used = USED,
                               .head_size = 32};
    moe_device *device = moe_cpu_open(&options, &limits);
    assert_non_null(device);
    data_seed(threads);
    return device;
}

static void close_cpu(moe_device *device)
{
    device->ops->close(device);
    data_release();
}

static void assert_close(const float *found, const float *expected, size_t count, float tolerance)
{
    const float error = data_error(found, expected, count);
    if (error > tolerance)
        fail_msg("off by %g", error);
}

typedef struct tally {
    int *runs;
    atomic_int *busy;
    atomic_int *clashes;
} tally;

static void count_task(const void *job, int task, int thread)
{
    const tally *t = job;
    *t->clashes += atomic_fetch_add(&t->busy[thread], 1);
    t->runs[task]++;
    atomic_fetch_sub(&t->busy[thread], 1);
}

TEST(pool_runs_each_task_once)
{
    moe_pool *pool = moe_pool_new(4);
    atomic_int busy[4] = {0}, clashes = 0;
    for (int round = 0; round < 3000; round++) {
        int runs[40] = {0};
        const int tasks = data_int(0, 40);
        if (round % 500 == 0)
            usleep(5000); /* so that the workers fall asleep */
        moe_pool_run(pool, data_int(1, 4), count_task, &(tally){runs, busy, &clashes}, tasks);
        for (int i = 0; i < 40; i++)
            assert_int_equal(runs[i], i < tasks);
    }
    assert_int_equal(clashes, 0);
    moe_pool_free(pool);
}

static float *decoded(const moe_matrix *matrix)
{
    float *weights = data_bytes(sizeof(float) * matrix->rows * matrix->cols);
    for (int row = 0; row < matrix->rows; row++)
        moe_decode_row(matrix->type, weights + (size_t)row * matrix->cols,
                       matrix->data + row * matrix->stride, matrix->cols);
    return weights;
}

static double dot(const float *a, const float *b, int count)
{
    double sum = 0;
    for (int i = 0; i < count; i++)
        sum += (double)a[i] * b[i];
    return sum;
}

TEST(projects_matrices_of_mixed_types)
{
    moe_device *device = open_cpu(3);
    moe_matrix matrices[] = {data_matrix(MOE_BF16, 33, WIDTH, 1),
                             data_matrix(MOE_Q8_0, 1, WIDTH, 1),
                             data_matrix(MOE_Q6_K, 70, WIDTH, 0)};
    matrices[0].scale = 0.25f;
    for (int tokens = 1; tokens <= MOST_TOKENS; tokens += MOST_TOKENS - 1) {
        const float *in = data_floats((size_t)tokens * WIDTH, -1, 1);
        moe_product products[3];
        for (int i = 0; i < 3; i++)
            products[i] =
                (moe_product){&matrices[i], data_bytes(sizeof(float) * tokens * matrices[i].rows)};
        device->ops->project(device, products, 3, in, tokens);

        for (int i = 0; i < 3; i++) {
            const int rows = matrices[i].rows, count = tokens * rows;
            const float *weights = decoded(&matrices[i]);
            float *expected = data_bytes(sizeof(float) * count);
            for (int at = 0; at < count; at++)
                expected[at] = matrices[i].scale * (float)dot(weights + at % rows * WIDTH,
                                                              in + at / rows * WIDTH, WIDTH);
            assert_close(products[i].out, expected, count, i ? INT8_TOLERANCE : FLOAT_TOLERANCE);
        }
    }
    close_cpu(device);
}

static void add_expected(float *sum, const moe_mlp *mlp, int expert, const moe_choice *choices,
                         int count, const float *in)
{
    const float *gate = decoded(&mlp->gate), *up = decoded(&mlp->up), *down = decoded(&mlp->down);
    for (const moe_choice *choice = choices; choice < choices + count; choice++) {
        if (choice->expert != expert)
            continue;
        const float *x = in + choice->token * WIDTH;
        float hidden[HIDDEN];
        for (int i = 0; i < HIDDEN; i++) {
            const double g = dot(gate + i * WIDTH, x, WIDTH);
            hidden[i] = (float)(g / (1 + exp(-g)) * dot(up + i * WIDTH, x, WIDTH));
        }
        for (int i = 0; i < WIDTH; i++)
            sum[choice->token * WIDTH + i] +=
                choice->weight * (float)dot(down + i * HIDDEN, hidden, HIDDEN);
    }
}

/* Expert 0 takes more tokens than one block, expert 4 none, and some go to another device. */
static void check_experts(const moe_type *types, int tokens, float tolerance)
{
    moe_device *device = open_cpu(2);
    moe_mlp experts[EXPERTS];
    for (int i = 0; i < EXPERTS; i++)
        experts[i] = (moe_mlp){data_matrix(types[i % 3], HIDDEN, WIDTH, 0),
                               data_matrix(types[(i + 1) % 3], HIDDEN, WIDTH, 1),
                               data_matrix(types[(i + 2) % 3], WIDTH, HIDDEN, 0)};
    moe_choice choices[MOST_TOKENS * USED];
    for (int token = 0; token < tokens; token++) {
        choices[USED * token] = (moe_choice){token, token % 4 == 3 ? -1 : 1 + token % 4, 0.7f};
        choices[USED * token + 1] = (moe_choice){token, 0, data_float(0, 1)};
    }
    const size_t count = (size_t)tokens * WIDTH;
    const float *in = data_floats(count, -1, 1);
    float *found = data_floats(count, -0.1f, 0.1f),
          *expected = data_copy(found, count * sizeof(float));

    device->ops->experts(device, found, &(moe_experts){EXPERTS, experts, experts}, choices, USED,
                         in, tokens);
    for (int i = 0; i < EXPERTS; i++)
        add_expected(expected, &experts[i], i, choices, tokens * USED, in);
    assert_close(found, expected, count, tolerance);

    const float *gates = data_floats(tokens, -2, 2);
    for (int token = 0; token < tokens; token++)
        choices[token] = (moe_choice){token, 0, 1 / (1 + expf(-gates[token]))};
    device->ops->mlp(device, found, experts, gates, in, tokens);
    add_expected(expected, experts, 0, choices, tokens, in);
    assert_close(found, expected, count, tolerance);
    close_cpu(device);
}

TEST(sums_float_experts)
{
    static const int tokens[] = {1, 3, 5, 16, 17, MOST_TOKENS};
    for (int i = 0; i < MOE_COUNT(tokens); i++)
        check_experts((moe_type[]){MOE_F32, MOE_F16, MOE_BF16}, tokens[i], FLOAT_TOLERANCE);
}

TEST(sums_experts_of_mixed_types)
{
    check_experts((moe_type[]){MOE_Q4_K, MOE_Q8_0, MOE_F16}, 1, INT8_TOLERANCE);
    check_experts((moe_type[]){MOE_Q5_K, MOE_Q6_K, MOE_Q8_0}, 9, INT8_TOLERANCE);
    check_experts((moe_type[]){MOE_Q6_K, MOE_Q4_0, MOE_Q5_K}, 23, INT8_TOLERANCE);
}

TEST(routes_to_the_best_experts)
{
    moe_device *device = open_cpu(1);
    const float logits[2][EXPERTS] = {{logf(1), logf(4), logf(2), logf(6), logf(3)},
                                      {NAN, NAN, NAN, NAN, NAN}};
    moe_choice choices[2 * USED];
    for (int renormalize = 0; renormalize < 2; renormalize++) {
        device->ops->route(device, choices, logits[0], EXPERTS, USED, renormalize, 2);
        assert_int_equal(choices[0].expert, 3);
        assert_int_equal(choices[1].expert, 1);
        assert_near(choices[0].weight, 6.f / (renormalize ? 10 : 16), 1e-6);
        assert_near(choices[1].weight, 4.f / (renormalize ? 10 : 16), 1e-6);
        assert_in_range(choices[2].expert, 0, EXPERTS - 1);
        assert_in_range(choices[3].expert, 0, EXPERTS - 1);
    }
    close_cpu(device);
}

enum {
    HEADS = 6,
    KV_HEADS = 2,
    SIZE = 32,
    PAGES = 80
};

static void expect_attention(float *out, const float *query, const moe_attention *layer,
                             const int32_t *pages, int kv_head, int visible)
{
    double sums[SIZE] = {0}, total = 0;
    for (int at = 0; at < visible; at++) {
        const size_t row = (pages[at / MOE_PAGE_TOKENS] * KV_HEADS + kv_head) * MOE_PAGE_TOKENS +
                           at % MOE_PAGE_TOKENS;
        float key[SIZE], value[SIZE];
        moe_decode_row(MOE_F16, key, layer->key_pages + row * moe_row_bytes(MOE_F16, SIZE), SIZE);
        moe_decode_row(MOE_Q8_0, value, layer->value_pages + row * moe_row_bytes(MOE_Q8_0, SIZE),
                       SIZE);
        const double weight = exp(dot(query, key, SIZE) / sqrt(SIZE));
        total += weight;
        for (int i = 0; i < SIZE; i++)
            sums[i] += weight * value[i];
    }
    for (int i = 0; i < SIZE; i++)
        out[i] = (float)(sums[i] / total);
}

static uint8_t *random_pages(moe_type type)
{
    const size_t count = (size_t)PAGES * KV_HEADS * MOE_PAGE_TOKENS * SIZE;
    uint8_t *pages = data_bytes(moe_row_bytes(type, count));
    moe_encode_row(type, pages, data_floats(count, -2, 2), count);
    return pages;
}

/* Long pasts are split among threads, and enough runs overflow the room for partial results. */
TEST(attends_over_split_pages)
{
    enum {
        RUNS = 8,
        SHARED = 60,
        LISTED = SHARED + 2,
        TOKENS = 1 + 3 + 5 * 20 + 40
    };
    moe_device *device = open_cpu(2);
    const int counts[RUNS] = {1, 3, 20, 20, 20, 20, 20, 40};
    moe_run runs[RUNS];
    int32_t pages[RUNS * LISTED];
    for (int i = 0, first = 0; i < RUNS; first += counts[i++]) {
        runs[i] = (moe_run){.first = first,
                            .count = counts[i],
                            .past = SHARED * MOE_PAGE_TOKENS + 3 * i,
                            .first_page = i * LISTED};
        for (int page = 0; page < LISTED; page++)
            pages[i * LISTED + page] = page < SHARED ? page * 7 % SHARED : page + 2 * i;
    }
    const size_t count = (size_t)TOKENS * HEADS * SIZE;
    const float *queries = data_floats(count, -3, 3);
    const moe_attention layer = {
        .heads = HEADS,
        .kv_heads = KV_HEADS,
        .head_size = SIZE,
        .turns = data_bytes(1),
        .key_type = MOE_F16,
        .value_type = MOE_Q8_0,
        .key_pages = random_pages(MOE_F16),
        .value_pages = random_pages(MOE_Q8_0),
        .queries = data_copy(queries, count * sizeof(float)),
        .keys = data_floats((size_t)TOKENS * KV_HEADS * SIZE, -2, 2),
        .values = data_floats((size_t)TOKENS * KV_HEADS * SIZE, -2, 2),
        .out = data_bytes(count * sizeof(float)),
    };
    device->ops->attention(
        device, &layer,
        &(moe_step){.tokens = TOKENS, .run_count = RUNS, .runs = runs, .pages = pages});

    for (const moe_run *run = runs; run < runs + RUNS; run++) {
        for (int row = 0; row < run->count * HEADS; row += 5) {
            const size_t at = ((size_t)run->first * HEADS + row) * SIZE;
            float expected[SIZE];
            expect_attention(expected, queries + at, &layer, pages + run->first_page,
                             row % HEADS / (HEADS / KV_HEADS), run->past + row / HEADS + 1);
            assert_close(layer.out + at, expected, SIZE, FLOAT_TOLERANCE);
        }
    }
    close_cpu(device);
}

/* A state saved inside a run continues exactly as the run itself did, even after one token. */
TEST(deltanet_saves_states_inside_a_run)
{
    enum {
        KEY_HEADS = 2,
        VALUE_HEADS = 6,
        TAPS = 4,
        TOKENS = 50,
        ROW = VALUE_HEADS * SIZE
    };
    moe_device *device = open_cpu(3);
    const size_t channels = moe_deltanet_channels(KEY_HEADS, VALUE_HEADS, SIZE);
    const moe_deltanet layer = {
        .key_heads = KEY_HEADS,
        .value_heads = VALUE_HEADS,
        .head_size = SIZE,
        .conv_taps = TAPS,
        .eps = 1e-6f,
        .conv = data_floats(TAPS * channels, -1, 1),
        .decay = data_floats(VALUE_HEADS, -0.2f, 0),
        .dt_bias = data_floats(VALUE_HEADS, -1, 1),
        .gain = data_floats(SIZE, 0.5f, 1.5f),
        .states =
            data_bytes(3 * sizeof(float) * moe_deltanet_state(KEY_HEADS, VALUE_HEADS, SIZE, TAPS)),
        .mixed = data_floats(TOKENS * channels, -1, 1),
        .gates = data_floats((size_t)TOKENS * ROW, -1, 1),
        .alpha = data_floats((size_t)TOKENS * VALUE_HEADS, -1, 1),
        .beta = data_floats((size_t)TOKENS * VALUE_HEADS, -1, 1),
        .out = data_bytes(sizeof(float) * TOKENS * ROW),
    };
    const moe_save saves[] = {{1, 1}, {37, 2}};
    const moe_run whole = {.count = TOKENS, .saves = 2};
    device->ops->deltanet(
        device, &layer,
        &(moe_step){.tokens = TOKENS, .run_count = 1, .runs = &whole, .saves = saves});
    const float *expected = data_copy(layer.out, sizeof(float) * TOKENS * ROW);

    for (const moe_save *save = saves; save < saves + 2; save++) {
        const moe_run rest = {.first = save->after,
                              .count = TOKENS - save->after,
                              .past = save->after,
                              .slot = save->slot};
        memset(layer.out, 0, sizeof(float) * TOKENS * ROW);
        device->ops->deltanet(device, &layer,
                              &(moe_step){.tokens = TOKENS, .run_count = 1, .runs = &rest});
        assert_close(layer.out + rest.first * ROW, expected + rest.first * ROW,
                     (size_t)rest.count * ROW, FLOAT_TOLERANCE);
    }
    close_cpu(device);
}

static void meter_counts_a_plane_of_scales(void **state)
{
    (void)state;
    moe_device *device = open_cpu(1);
    moe_meter meter = {0};
    moe_cpu_attach_meter(device, &meter);
    const moe_matrix matrix = data_matrix(MOE_E2M1, HIDDEN, WIDTH, false);
    const moe_product product = {&matrix, data_floats(HIDDEN, 0, 1)};
    device->ops->project(device, &product, 1, data_floats(WIDTH, -1, 1), 1);
    /* Eight bytes of codes and one of their scale for every 16 weights. */
    assert_int_equal(meter.parts[MOE_METER_PROJECT].bytes, HIDDEN * WIDTH / 16 * 9);
    close_cpu(device);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(pool_runs_each_task_once),
        cmocka_unit_test(projects_matrices_of_mixed_types),
        cmocka_unit_test(sums_float_experts),
        cmocka_unit_test(sums_experts_of_mixed_types),
        cmocka_unit_test(routes_to_the_best_experts),
        cmocka_unit_test(attends_over_split_pages),
        cmocka_unit_test(deltanet_saves_states_inside_a_run),
        cmocka_unit_test(meter_counts_a_plane_of_scales),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
