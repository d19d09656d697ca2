/*
 * Checks every variant of every kernel against plain C on random shapes. With --time it prints
 * each variant's rate on one core instead, at the 35B's shapes and with the data in cache.
 * `--time NAME KEYS` keeps to kernels with NAME in theirs, and gives attention that many keys.
 */
#include <time.h>

#include "kernels/cpu/dsp.h"
#include "kernels/kv.h"
#include "tests/support/checks.h"
#include "tests/support/kernel_data.h"

#define TRIALS 40
#define TOLERANCE 2e-5f /* sums of floats in another order */

/* One call of a kernel: `prepare` draws its inputs, `run` leaves `count` floats in `out`. */
typedef struct trial {
    int variant, size, tokens;
    size_t count;
    double work; /* multiply-adds, or values */
    float *in[4];
    moe_matrix matrix;
    moe_panel panel;
    const void *rows[256];
    moe_attend block;
    moe_delta delta;
} trial;

typedef struct kernel {
    const char *name;
    void (*prepare)(trial *t, bool typical);
    void (*run)(const moe_dsp *dsp, const trial *t, float *out);
    int variant;
} kernel;

static moe_dsp tiers[MOE_CPU_TIERS];
static int typical_keys = 1017;

static void prepare_product(trial *t, bool typical, int tokens, int height)
{
    const moe_type type = t->variant;
    const int block = moe_types[type].block_values;
    const int rows = typical || data_int(0, 1) ? height : data_int(1, height);
    /* Some rows are longer than the coded kernels take at once. */
    const int longest = moe_is_coded(type) && rows <= MOE_LOW_PANEL ? 24000 : 1280;
    const int cols = typical ? 2048 : block * data_int(1, longest / block);
    const int first = typical ? 0 : data_int(0, 5);
    t->matrix = data_matrix(type, first + rows, cols, !typical);
    const uint8_t *data = t->matrix.data + first * t->matrix.stride;
    const int streams = typical || data_int(0, 1) ? 4 : 1;
    t->panel = (moe_panel){data,   t->matrix.stride,          rows,       cols, data, streams,
                           height, streams > 1 ? 1024 : 2400, &t->matrix, first};
    t->tokens = tokens;
    t->count = (size_t)tokens * height;
    t->work = (double)rows * cols * tokens;

    for (int i = 0; i < tokens; i++) {
        /* A constant row quantizes to 127 throughout, which gives the largest sums. */
        const float *floats = data_floats(cols, data_int(0, 3) ? -2 : 2, 2);
        t->rows[i] = floats;
        if (block > 1) {
            moe_input_chunk *chunks = data_bytes(ceil_div(cols, MOE_CHUNK) * sizeof(*chunks));
            tiers[0].quantize(chunks, floats, cols, moe_input_form_of(type));
            t->rows[i] = chunks;
        }
    }
}

static int dot_height(bool typical)
{
    return typical ? MOE_PANEL : MOE_TALL_PANEL >> data_int(0, 4);
}

static void prepare_dot(trial *t, bool typical)
{
    prepare_product(t, typical, typical ? 1 : data_int(1, MOE_DOT_TOKENS - 1), dot_height(typical));
}

static void prepare_dot_most(trial *t, bool typical)
{
    prepare_product(t, typical, MOE_DOT_TOKENS, dot_height(typical));
}

static void prepare_tile_few(trial *t, bool typical)
{
    prepare_product(t, typical, typical ? MOE_DOT_TOKENS : data_int(1, MOE_DOT_TOKENS), MOE_PANEL);
}

static void prepare_tile(trial *t, bool typical)
{
    prepare_product(t, typical, typical ? 32 : data_int(5, 20), MOE_PANEL);
}

static void run_product(moe_product_fn *product, const trial *t, float *out)
{
    product(out, &t->panel, t->rows, t->tokens);
    for (int row = t->panel.rows; row < t->panel.pitch; row++)
        for (int i = 0; i < t->tokens; i++)
            out[i * t->panel.pitch + row] = 0;
}

static void run_dot(const moe_dsp *dsp, const trial *t, float *out)
{
    run_product(dsp->dot[t->variant], t, out);
}

static void run_tile(const moe_dsp *dsp, const trial *t, float *out)
{
    run_product(dsp->tile[t->variant], t, out);
}

enum {
    SQUARE_SUM,
    SCALE,
    SCALE_BY_GAIN,
    ADD_SCALED,
    SWIGLU,
    SIGMOID_GATE,
    CONVOLVE
};

static void prepare_row(trial *t, bool typical)
{
    t->size = typical ? 2048 : t->variant == CONVOLVE ? 32 * data_int(1, 8) : data_int(1, 300);
    t->tokens = typical ? 4 : data_int(1, MOE_MAX_CONV_TAPS);
    t->count = t->variant == SQUARE_SUM ? 1 : t->size;
    t->work = t->size;
    const float reach = !typical && data_int(0, 3) == 0 ? 200 : 4;
    t->in[0] = data_floats(t->size, -reach, reach);
    t->in[1] = data_floats((size_t)t->size * t->tokens, -2, 2);
    t->in[2] = data_floats(t->size + t->tokens, -2, 2);
}

static void run_row(const moe_dsp *dsp, const trial *t, float *out)
{
    const float *taps[MOE_MAX_CONV_TAPS];
    switch (t->variant) {
    case SQUARE_SUM:
        *out = dsp->square_sum(t->in[0], t->size);
        break;
    case SCALE:
    case SCALE_BY_GAIN:
        dsp->scale(out, t->in[0], 0.3f, t->variant == SCALE ? NULL : t->in[1], t->size);
        break;
    case ADD_SCALED:
        memcpy(out, t->in[1], t->size * sizeof(float));
        dsp->add_scaled(out, t->in[0], 0.3f, t->size);
        break;
    case SWIGLU:
    case SIGMOID_GATE:
        (t->variant == SWIGLU ? dsp->swiglu : dsp->sigmoid_gate)(out, t->in[0], t->in[1], t->size);
        /* Where every gate is shut, what is left must be small beside 1, not beside itself. */
        out[0] += 10;
        break;
    default:
        for (int i = 0; i < MOE_MAX_CONV_TAPS; i++)
            taps[i] = t->in[2] + i % t->tokens;
        dsp->convolve(out, taps, t->in[1], t->size, t->tokens, t->size);
    }
}

/* Pages are listed in reverse, and rows that no query sees hold NaN. */
static moe_kv_plane random_plane(moe_type type, int keys, int size)
{
    const int pages = ceil_div(keys, MOE_PAGE_TOKENS);
    const size_t row_bytes = moe_row_bytes(type, size), stride = MOE_PAGE_TOKENS * row_bytes;
    uint8_t *data = data_bytes(pages * stride);
    const float *floats = data_floats((size_t)keys * size, -2, 2);
    for (int key = 0; key < keys; key++)
        moe_encode_row(type,
                       data + (pages - 1 - key / MOE_PAGE_TOKENS) * stride +
                           key % MOE_PAGE_TOKENS * row_bytes,
                       floats + (size_t)key * size, size);
    return (moe_kv_plane){type, data, stride};
}

static void prepare_attend(trial *t, bool typical, int rows)
{
    moe_attend *block = &t->block;
    const int size = typical ? 256 : MOE_HEAD_STEP * data_int(1, MOE_MAX_HEAD / MOE_HEAD_STEP);
    const int group = typical ? 8 : data_int(1, 8),
              past = typical ? typical_keys - 1 : data_int(0, 100);
    *block = (moe_attend){.rows = rows, .head_size = size};
    for (int row = 0; row < rows; row++) {
        block->queries[row] = data_floats(size, -0.3f, 0.3f);
        block->visible[row] = past + row / group + 1;
    }
    const int keys = block->visible[rows - 1], pages = ceil_div(keys, MOE_PAGE_TOKENS);
    int32_t *list = data_bytes(pages * sizeof(int32_t));
    for (int i = 0; i < pages; i++)
        list[i] = pages - 1 - i;
    block->pages = list;
    block->keys = random_plane(t->variant, keys, size);
    block->values =
        random_plane(typical || data_int(0, 1) ? (moe_type)t->variant : MOE_F16, keys, size);
    block->first_page = typical ? 0 : data_int(0, pages - 1);
    block->end_page = typical ? pages : data_int(block->first_page + 1, pages);
    t->in[0] = data_bytes(MOE_ATTEND_SCRATCH * sizeof(float));
    t->count = (size_t)rows * (size + 2);
    t->work = 2.0 * rows * keys * size;
}

static void prepare_attend_few(trial *t, bool typical)
{
    prepare_attend(t, typical, typical ? 8 : data_int(1, 16));
}

static void prepare_attend_many(trial *t, bool typical)
{
    prepare_attend(t, typical, typical ? MOE_ATTEND_ROWS : data_int(17, MOE_ATTEND_ROWS));
}

static void run_attend(const moe_dsp *dsp, const trial *t, float *out)
{
    const int rows = t->block.rows;
    float *peak = out + (size_t)rows * t->block.head_size;
    dsp->attend(&(moe_attended){out, peak, peak + rows}, &t->block, t->in[0]);
    for (int row = 0; row < rows; row++)
        peak[row] = peak[row] == MOE_NO_PEAK ? -10 : peak[row];
}

static void prepare_delta(trial *t, bool typical)
{
    const int size = typical ? 128 : MOE_HEAD_STEP * data_int(1, 5);
    const int tokens = typical ? 32 : data_int(1, 12);
    const size_t count = (size_t)tokens * size;
    const float unit = 1.5f / sqrtf((float)size);
    float *decay = data_floats(tokens, 0.5f, 1);
    decay[0] = data_int(0, 3) ? decay[0] : 0;
    t->delta = (moe_delta){.tokens = tokens,
                           .head_size = size,
                           .queries = data_floats(count, -unit, unit),
                           .keys = data_floats(count, -unit, unit),
                           .values = data_floats(count, -2, 2),
                           .decay = decay,
                           .beta = data_floats(tokens, 0, 1)};
    t->in[0] = data_floats((size_t)size * size, -1, 1);
    t->count = (size_t)size * size + count;
    t->work = 4.0 * size * (double)count;
}

static void run_delta(const moe_dsp *dsp, const trial *t, float *out)
{
    const size_t state = (size_t)t->delta.head_size * t->delta.head_size;
    moe_delta run = t->delta;
    run.out = out + state;
    dsp->delta_rule(memcpy(out, t->in[0], state * sizeof(float)), &run);
}

/* Some have every bit set and every input at its limit, which gives the largest sums. */
static void prepare_marked(trial *t, bool typical)
{
    const bool extreme = !typical && data_int(0, 3) == 0;
    t->size = typical ? 64 : data_int(1, 70);
    t->count = typical ? 128 : MOE_LOT_STEP * data_int(1, 5);
    t->work = 32.0 * t->size * (double)t->count;
    uint8_t *marks = data_bytes(t->count * t->size * sizeof(uint32_t));
    int8_t *in = data_bytes((size_t)t->size * 32);
    for (size_t i = 0; i < t->count * t->size * sizeof(uint32_t); i++)
        marks[i] = (uint8_t)(extreme ? 255 : data_int(0, 255));
    for (int i = 0; i < t->size * 32; i++)
        in[i] = (int8_t)(extreme ? -127 : data_int(0, 254) - 127);
    t->rows[0] = marks;
    t->rows[1] = in;
}

static void run_marked(const moe_dsp *dsp, const trial *t, float *out)
{
    dsp->sum_marked((int32_t *)out, t->rows[0], t->rows[1], t->size, (int)t->count);
}

static void prepare_quantize(trial *t, bool typical)
{
    t->size = typical ? 2048 : 32 * data_int(1, 24);
    t->in[0] = data_floats(t->size, -3, 3);
    const float factors[] = {0, 1e-35f, 1e20f, 1};
    tiers[0].scale(t->in[0], t->in[0], factors[typical ? 3 : data_int(0, 3)], NULL, 32);
    t->count = ceil_div(t->size, MOE_CHUNK) * sizeof(moe_input_chunk) / sizeof(float);
    t->work = t->size;
}

static void run_quantize(const moe_dsp *dsp, const trial *t, float *out)
{
    dsp->quantize((moe_input_chunk *)out, t->in[0], t->size, t->variant);
}

#define PRODUCT_KERNELS(name, type)                                                               \
    {"dot_" #name, prepare_dot, run_dot, type}, {"dot4_" #name, prepare_dot_most, run_dot, type}, \
        {"tile4_" #name, prepare_tile_few, run_tile, type},                                       \
        {"tile32_" #name, prepare_tile, run_tile, type},

#define CODED_KERNELS(name, ...) PRODUCT_KERNELS(name, MOE_##name)

#define ATTEND_KERNELS(name, type)                               \
    {"attend_few_" #name, prepare_attend_few, run_attend, type}, \
        {"attend_many_" #name, prepare_attend_many, run_attend, type},

static const kernel kernels[] = {
    {"quantize_narrow", prepare_quantize, run_quantize, MOE_INPUT_NARROW},
    {"quantize_wide", prepare_quantize, run_quantize, MOE_INPUT_WIDE},
    {"square_sum", prepare_row, run_row, SQUARE_SUM},
    {"scale", prepare_row, run_row, SCALE},
    {"scale_by_gain", prepare_row, run_row, SCALE_BY_GAIN},
    {"add_scaled", prepare_row, run_row, ADD_SCALED},
    {"swiglu", prepare_row, run_row, SWIGLU},
    {"sigmoid_gate", prepare_row, run_row, SIGMOID_GATE},
    {"convolve", prepare_row, run_row, CONVOLVE},
    {"delta_rule", prepare_delta, run_delta, 0},
    {"sum_marked", prepare_marked, run_marked, 0},
    MOE_EACH_KV_TYPE(ATTEND_KERNELS) MOE_EACH_FLOAT_TYPE(PRODUCT_KERNELS)
        MOE_EACH_QUANTIZED_TYPE(PRODUCT_KERNELS) MOE_EACH_CODED_TYPE(CODED_KERNELS)};

static void skip_without_variants(void)
{
    if (moe_cpu_best_tier() == MOE_CPU_PLAIN) {
        print_message("skipped: this processor runs plain C only\n");
        skip();
    }
}

static void agrees_with_plain(void **state)
{
    const kernel *k = *state;
    skip_without_variants();
    for (int seed = 0; seed < TRIALS; seed++) {
        trial t = {.variant = k->variant};
        data_seed(seed);
        k->prepare(&t, false);
        float *expected = data_bytes(t.count * sizeof(float));
        k->run(&tiers[MOE_CPU_PLAIN], &t, expected);

        MOE_EACH_TIER (tier) {
            if (tier == MOE_CPU_PLAIN)
                continue;
            float *found = data_bytes(t.count * sizeof(float));
            k->run(&tiers[tier], &t, found);
            if (k->run == run_quantize || k->run == run_marked)
                assert_memory_equal(found, expected, t.count * sizeof(float));
            else if (data_error(found, expected, t.count) > TOLERANCE)
                fail_msg("%s, seed %d: off by %g", moe_cpu_tier_name(tier), seed,
                         data_error(found, expected, t.count));
        }
        data_release();
    }
}

/* A broken model must reach the sampler as NaN, not as a plausible row of zeros. */
TEST(nan_survives_quantizing)
{
    MOE_EACH_TIER (tier) {
        for (moe_input_form form = 0; form < MOE_INPUT_FLOAT; form++) {
            moe_input_chunk chunk;
            float *in = data_floats(MOE_CHUNK, -1, 1);
            in[70] = NAN;
            tiers[tier].quantize(&chunk, in, MOE_CHUNK, form);
            assert_true(isnan(chunk.scale[2]));
        }
    }
    data_release();
}

static double seconds(void)
{
    struct timespec now;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}

static double best_rate(const kernel *k, const moe_dsp *dsp, const trial *t)
{
    float *out = data_bytes(t->count * sizeof(float));
    const int calls = 1 + (int)(4e6 / t->work);
    double best = INFINITY;
    for (const double end = seconds() + 0.1; seconds() < end;) {
        const double start = seconds();
        for (int i = 0; i < calls; i++)
            k->run(dsp, t, out);
        best = fmin(best, seconds() - start);
    }
    return t->work * calls / best;
}

static void print_rates(const char *name)
{
    printf("%-18s", "G/s, one core");
    MOE_EACH_TIER (tier)
        printf("%9s", moe_cpu_tier_name(tier));
    for (const kernel *k = kernels; k < kernels + MOE_COUNT(kernels); k++) {
        if (!strstr(k->name, name))
            continue;
        trial t = {.variant = k->variant};
        k->prepare(&t, true);
        printf("\n%-18s", k->name);
        MOE_EACH_TIER (tier)
            printf("%9.1f", best_rate(k, &tiers[tier], &t) / 1e9);
        data_release();
    }
    printf("\n");
}

int main(int argc, char **argv)
{
    MOE_EACH_TIER (tier)
        moe_dsp_init(&tiers[tier], tier);
    if (argc > 1 && !strcmp(argv[1], "--time")) {
        if (argc > 3)
            typical_keys = imax(1, (int)strtol(argv[3], NULL, 10));
        print_rates(argc > 2 ? argv[2] : "");
        return 0;
    }

    struct CMUnitTest tests[MOE_COUNT(kernels) + 1] = {cmocka_unit_test(nan_survives_quantizing)};
    for (int i = 0; i < MOE_COUNT(kernels); i++)
        tests[i + 1] = (struct CMUnitTest){kernels[i].name, agrees_with_plain, NULL, NULL,
                                           (void *)&kernels[i]};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
