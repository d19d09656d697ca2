/* The steps of a matrix product, shared by projections and MLPs. */
#ifndef MOE_KERNELS_CPU_PRODUCT_H
#define MOE_KERNELS_CPU_PRODUCT_H

#include "kernels/cpu/device.h"

/* Rows of activations in each form that their matrices need. */
typedef struct moe_input {
    const float *floats;
    moe_input_chunk *chunks[MOE_INPUT_FLOAT];
    int cols;
    unsigned forms; /* a bit for each */
} moe_input;

static inline moe_input moe_cpu_input(const moe_cpu *cpu, const float *floats, int cols)
{
    return (moe_input){floats, {cpu->inputs[0], cpu->inputs[1]}, cols, 0};
}

static inline void moe_input_need(moe_input *input, const moe_matrix *matrix)
{
    input->forms |= 1u << moe_input_form_of(matrix->type);
}

static inline const void *moe_input_row(const moe_input *input, moe_input_form form, int row)
{
    if (form == MOE_INPUT_FLOAT)
        return input->floats + (size_t)row * input->cols;
    return input->chunks[form] + (size_t)row * ceil_div(input->cols, MOE_CHUNK);
}

/* Lists one or more consecutive rows. */
void moe_input_rows(const void **rows, const moe_input *input, moe_input_form form, int first,
                    int count);

/* Fills the forms that are needed. */
void moe_input_prepare(const moe_cpu *cpu, const moe_input *input, int rows);

/* Splits `tokens` into even blocks whose inputs stay in a core's cache; returns their size. */
int moe_block_tokens(int tokens, int cols);

/* Past the last row this is only an address to prefetch. */
static inline const uint8_t *moe_matrix_row(const moe_matrix *matrix, int row)
{
    return matrix->data + imin(row, matrix->rows - 1) * matrix->stride;
}

/*
 * The rows of a panel, for a job of `rows` in all. With few tokens a tall one is read in longer
 * streams, and a low one leaves a task for every thread.
 */
int moe_panel_height(const moe_cpu *cpu, const moe_matrix *matrix, int rows, int tokens);

/* Rows of a matrix, and a guess at those that the thread reads next. */
typedef struct moe_strip {
    const moe_matrix *matrix;
    int first, height;
    const uint8_t *next;
} moe_strip;

static inline moe_strip moe_strip_at(const moe_matrix *matrix, int first, int height)
{
    return (moe_strip){matrix, first, height, moe_matrix_row(matrix, first + height)};
}

/* Writes out[token][height]; returns how many rows the matrix has there. */
int moe_multiply_strip(const moe_cpu *cpu, float *out, moe_strip strip, const void *const *in,
                       int tokens);

#endif
