#include "tests/emulator/runtime/gemm.h"

#include <float.h>
#include <math.h>
#include <stdint.h>
#include <stdlib.h>

#include "tests/emulator/device/numbers.h"
#include "tests/emulator/runtime/report.h"

#define LANES 8 /* partial sums, which the compiler makes a vector */

size_t emu_element_bytes(cudaDataType type)
{
    return type == CUDA_R_8I ? 1 : type == CUDA_R_16F || type == CUDA_R_16BF ? 2 : 4;
}

static inline double element(const emu_matrix *matrix, size_t at)
{
    switch (matrix->type) {
    case CUDA_R_8I:
        return ((const int8_t *)matrix->bytes)[at];
    case CUDA_R_32I:
        return ((const int32_t *)matrix->bytes)[at];
    case CUDA_R_16F:
        return f16_value(((const uint16_t *)matrix->bytes)[at]);
    case CUDA_R_16BF:
        return bf16_value(((const uint16_t *)matrix->bytes)[at]);
    default:
        return ((const float *)matrix->bytes)[at];
    }
}

static void store(const emu_matrix *matrix, size_t at, double value)
{
    if (matrix->type == CUDA_R_32I)
        ((int32_t *)matrix->bytes)[at] = (int32_t)(int64_t)value;
    else if (matrix->type == CUDA_R_32F)
        ((float *)matrix->bytes)[at] = (float)value;
    else if (matrix->type == CUDA_R_16F)
        ((uint16_t *)matrix->bytes)[at] = f16_bits((float)value);
    else
        ((uint16_t *)matrix->bytes)[at] = bf16_bits((float)value);
}

/* `count` lines of k floats, each padded with zeros to `padded`. */
static float *gather(const emu_matrix *matrix, bool columns, size_t count, size_t k, size_t padded)
{
    float *lines = emu_new((count * padded + 1) * sizeof(float));
    const size_t along = columns ? 1 : matrix->stride, across = columns ? matrix->stride : 1;
    for (size_t line = 0; line < count; line++)
        for (size_t i = 0; i < k; i++)
            lines[line * padded + i] = (float)element(matrix, line * across + i * along);
    return lines;
}

static double float_dot(const float *a, const float *b, size_t count)
{
    float sums[LANES] = {0}, sum = 0;
    for (size_t at = 0; at < count; at += LANES)
        for (int lane = 0; lane < LANES; lane++)
            sums[lane] += a[at + lane] * b[at + lane];
    for (int lane = 0; lane < LANES; lane++)
        sum += sums[lane];
    return sum;
}

/* The order with the greatest error that cuBLAS may choose. */
static double serial_dot(const float *a, const float *b, size_t count)
{
    float sum = 0;
    for (size_t at = 0; at < count; at++)
        sum += a[at] * b[at];
    return sum;
}

/* As the first tensor cores add: four products at a time, cut at the largest term's last bit. */
static double truncating_dot(const float *a, const float *b, size_t count)
{
    float sum = 0;
    for (size_t at = 0; at < count; at += 4) {
        float terms[5] = {[4] = sum}, peak = fabsf(sum);
        for (int i = 0; i < 4; i++) {
            terms[i] = a[at + i] * b[at + i];
            peak = fmaxf(peak, fabsf(terms[i]));
        }
        int exponent = 0;
        frexpf(peak, &exponent);
        const double unit = ldexp(1, exponent - FLT_MANT_DIG);
        double exact = 0;
        for (int i = 0; i < 5; i++)
            exact += trunc(terms[i] / unit) * unit;
        sum = (float)exact;
        sum = fabsf(sum) > fabs(exact) ? nextafterf(sum, 0) : sum;
    }
    return sum;
}

static double integer_dot(const float *a, const float *b, size_t count)
{
    int64_t sum = 0;
    for (size_t at = 0; at < count; at++)
        sum += (int32_t)(a[at] * b[at]);
    return (double)sum;
}

static double dot(cudaDataType type, const float *a, const float *b, size_t count)
{
    if (type == CUDA_R_8I)
        return integer_dot(a, b, count);
    if (!emu_rough)
        return float_dot(a, b, count);
    return (type == CUDA_R_32F ? serial_dot : truncating_dot)(a, b, count);
}

void emu_multiply(const emu_gemm *gemm)
{
    /* With alpha at 0 neither factor is read, and with beta at 0 the old c is not. */
    const size_t k = gemm->alpha == 0 ? 0 : gemm->k, padded = (k + LANES - 1) / LANES * LANES;
    float *a = gather(&gemm->a, gemm->a.transposed, gemm->m, k, padded);
    float *b = gather(&gemm->b, !gemm->b.transposed, gemm->n, k, padded);
    for (size_t row = 0; row < gemm->m; row++)
        for (size_t column = 0; column < gemm->n; column++) {
            const size_t at = column * gemm->c.stride + row;
            const double sum = dot(gemm->a.type, a + row * padded, b + column * padded, padded);
            const double old = gemm->beta == 0 ? 0 : gemm->beta * element(&gemm->c, at);
            store(&gemm->c, at, gemm->alpha * sum + old);
        }
    free(a);
    free(b);
}
