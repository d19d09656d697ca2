/*
 * Signs say most about rows that are alike in every direction. So the rows lose their mean, which
 * moves all outputs alike, and their part along the axis of greatest spread, which is kept exactly.
 * Each column is then brought to the same spread. A sample of the rows is enough to find all three.
 */
#include "engine/model/sieve.h"

#include <math.h>
#include <stdlib.h>

#include "engine/base/numbers.h"

#define SAMPLE 2048
#define POWER_ROUNDS 8
#define LEAST_SPREAD 0.125F /* of the mean one, for a column that the sample has missed */

typedef struct layout {
    size_t spread, factors, signs, end;
} layout;

static layout lay_out(const moe_sieve *sieve)
{
    const size_t column = moe_grains(sieve->matrix.cols * sizeof(float));
    const size_t places = (size_t)sieve->lots * sieve->places;
    const size_t signs = 2 * column + moe_grains(2 * places * sizeof(float));
    return (layout){column, 2 * column, signs, signs + places * sieve->words * sizeof(uint32_t)};
}

size_t moe_sieve_bytes(const moe_matrix *matrix)
{
    const moe_sieve sieve = moe_sieve_for(matrix);
    return lay_out(&sieve).end;
}

moe_sieve moe_sieve_in(const void *block, const moe_matrix *matrix)
{
    moe_sieve sieve = moe_sieve_for(matrix);
    const layout at = lay_out(&sieve);
    sieve.axis = block;
    sieve.spread = (const float *)((const uint8_t *)block + at.spread);
    sieve.factors = (const float *)((const uint8_t *)block + at.factors);
    sieve.signs = (const uint32_t *)((const uint8_t *)block + at.signs);
    return sieve;
}

/* Arrays of the host are padded with zeros to whole words, and loops of 32 become vectors. */
typedef struct maker {
    const moe_matrix *matrix;
    int cols, samples;
    float *mean, *axis, *inverse_spread, *row, *sum;
} maker;

static float dot(const float *a, const float *b, int count)
{
    float lanes[32] = {0}, total = 0;
    for (int first = 0; first < count; first += 32)
        for (int i = 0; i < 32; i++)
            lanes[i] += a[first + i] * b[first + i];
    for (int i = 0; i < 32; i++)
        total += lanes[i];
    return total;
}

static void add_scaled(float *restrict sum, const float *restrict in, float factor, int count)
{
    for (int first = 0; first < count; first += 32)
        for (int i = first; i < first + 32; i++)
            sum[i] += factor * in[i];
}

/* Leaves it in m->row, less the mean. Returns its part along the axis. */
static float read_row(const maker *m, int row)
{
    moe_decode_matrix_row(m->row, m->matrix, row);
    add_scaled(m->row, m->mean, -1, m->cols);
    return dot(m->row, m->axis, m->cols);
}

static float read_sample(const maker *m, int index)
{
    return read_row(m, (int)((int64_t)index * m->matrix->rows / m->samples));
}

/* Moves m->sum there. */
static void take_sum(const maker *m, float *to, float factor)
{
    for (int i = 0; i < m->cols; i++) {
        to[i] = m->sum[i] * factor;
        m->sum[i] = 0;
    }
}

static void find_mean(const maker *m)
{
    for (int i = 0; i < m->samples; i++) {
        read_sample(m, i);
        add_scaled(m->sum, m->row, 1, m->cols);
    }
    take_sum(m, m->mean, 1 / (float)m->samples);
}

/* By power iteration. Rows that are all alike leave it zero. */
static void find_axis(const maker *m)
{
    for (int round = 0; round <= POWER_ROUNDS; round++) {
        for (int i = 0; i < m->samples; i++) {
            const float along = read_sample(m, i);
            add_scaled(m->sum, m->row, round ? along : (float)(i % 3 - 1), m->cols);
        }
        const float length = sqrtf(dot(m->sum, m->sum, m->cols));
        take_sum(m, m->axis, length > 0 ? 1 / length : 0);
    }
}

static void find_spread(const maker *m, float *spread)
{
    for (int sample = 0; sample < m->samples; sample++) {
        add_scaled(m->row, m->axis, -read_sample(m, sample), m->cols);
        for (int i = 0; i < m->cols; i++)
            m->sum[i] += m->row[i] * m->row[i];
    }
    float usual = 0;
    for (int i = 0; i < m->matrix->cols; i++) {
        spread[i] = sqrtf(m->sum[i] / (float)m->samples);
        usual += spread[i] / (float)m->matrix->cols;
    }
    for (int i = 0; i < m->matrix->cols; i++) {
        spread[i] = usual > 0 ? fmaxf(spread[i], LEAST_SPREAD * usual) : 1;
        m->inverse_spread[i] = 1 / spread[i];
    }
}

static void add_row(const maker *m, const moe_sieve *sieve, int row)
{
    const size_t lot = row % sieve->lots, place = row / sieve->lots, places = sieve->places;
    uint32_t *signs = (uint32_t *)sieve->signs + lot * sieve->words * places + place;
    float *factors = (float *)sieve->factors + lot * 2 * places + place;
    const float along = read_row(m, row);
    add_scaled(m->row, m->axis, -along, m->cols);

    uint32_t bit_of[32];
    for (int i = 0; i < 32; i++)
        bit_of[i] = moe_sign_bit(i);
    float sizes[32] = {0}, size = 0;
    for (int word = 0; word < sieve->words; word++) {
        const float *rest = m->row + word * 32, *inverse = m->inverse_spread + word * 32;
        uint32_t bits = 0;
        for (int i = 0; i < 32; i++) {
            bits |= -(uint32_t)(rest[i] > 0) & bit_of[i];
            sizes[i] += fabsf(rest[i]) * inverse[i];
        }
        signs[word * places] = bits;
    }
    for (int i = 0; i < 32; i++)
        size += sizes[i];
    factors[0] = along;
    factors[places] = size / (float)m->matrix->cols;
}

bool moe_sieve_fill(void *block, const moe_matrix *matrix)
{
    const moe_sieve sieve = moe_sieve_in(block, matrix);
    const int cols = sieve.words * 32;
    float *floats = calloc(5 * (size_t)cols, sizeof(float));
    if (!floats)
        return false;
    const maker m = {.matrix = matrix,
                     .cols = cols,
                     .samples = moe_least(matrix->rows, SAMPLE),
                     .mean = floats,
                     .axis = floats + cols,
                     .inverse_spread = floats + 2 * cols,
                     .row = floats + 3 * cols,
                     .sum = floats + 4 * cols};
    find_mean(&m);
    find_axis(&m);
    find_spread(&m, (float *)sieve.spread);
    for (int i = 0; i < matrix->cols; i++)
        ((float *)sieve.axis)[i] = m.axis[i];
    for (int row = 0; row < matrix->rows; row++)
        add_row(&m, &sieve, row);
    free(floats);
    return true;
}
