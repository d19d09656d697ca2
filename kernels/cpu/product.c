#include "kernels/cpu/product.h"

#include <string.h>

/* Inputs of a block, in values. Below half the largest block, unpacking weights costs more. */
#define CACHED_INPUTS (MOE_BLOCK_TOKENS * 2048)

#define PANEL_BYTES 72000 /* some microseconds of reading, by which a phase can end unevenly */
#define TASKS_A_THREAD 4

typedef struct prepare_job {
    const moe_cpu *cpu;
    const moe_input *input;
} prepare_job;

static void prepare_row(const void *argument, int row, int thread)
{
    const prepare_job *job = argument;
    const moe_input *input = job->input;
    (void)thread;
    for (moe_input_form form = 0; form < MOE_INPUT_FLOAT; form++)
        if (input->forms >> form & 1)
            job->cpu->dsp.quantize((moe_input_chunk *)moe_input_row(input, form, row),
                                   moe_input_row(input, MOE_INPUT_FLOAT, row), input->cols, form);
}

void moe_input_prepare(const moe_cpu *cpu, const moe_input *input, int rows)
{
    if (input->forms != 1u << MOE_INPUT_FLOAT)
        moe_cpu_each_row(cpu, prepare_row, &(prepare_job){cpu, input}, rows);
}

void moe_input_rows(const void **rows, const moe_input *input, moe_input_form form, int first,
                    int count)
{
    int i = 0;
    do
        rows[i] = moe_input_row(input, form, first + i);
    while (++i < count);
}

int moe_block_tokens(int tokens, int cols)
{
    const int most = imin(MOE_BLOCK_TOKENS, imax(MOE_BLOCK_TOKENS / 2, CACHED_INPUTS / cols));
    return ceil_div(tokens, ceil_div(tokens, most));
}

int moe_panel_height(const moe_cpu *cpu, const moe_matrix *matrix, int rows, int tokens)
{
    if (tokens > MOE_DOT_TOKENS)
        return MOE_PANEL;
    const int tasks = TASKS_A_THREAD * moe_cpu_threads(cpu, tokens);
    int height = MOE_TALL_PANEL;
    while (height > MOE_LOW_PANEL &&
           (height * matrix->stride > PANEL_BYTES || rows < height * tasks))
        height /= 2;
    return height;
}

int moe_multiply_strip(const moe_cpu *cpu, float *out, moe_strip strip, const void *const *in,
                       int tokens)
{
    const moe_dsp *dsp = &cpu->dsp;
    const moe_matrix *matrix = strip.matrix;
    const moe_panel panel = {moe_matrix_row(matrix, strip.first),
                             matrix->stride,
                             imin(strip.height, matrix->rows - strip.first),
                             matrix->cols,
                             strip.next,
                             dsp->streams,
                             strip.height,
                             dsp->lead,
                             matrix,
                             strip.first};
    if (tokens > MOE_DOT_TOKENS && strip.height == MOE_PANEL)
        dsp->tile[matrix->type](out, &panel, in, tokens);
    else
        for (int t = 0; t < tokens; t += MOE_DOT_TOKENS)
            dsp->dot[matrix->type](out + t * strip.height, &panel, in + t,
                                   imin(MOE_DOT_TOKENS, tokens - t));
    if (matrix->scale != 1)
        dsp->scale(out, out, matrix->scale, NULL, tokens * strip.height);
    return panel.rows;
}

typedef struct project_job {
    const moe_cpu *cpu;
    const moe_product *products;
    moe_input input;
    int tokens, block, rows, panels;
} project_job;

static int height_of(const project_job *job, const moe_product *product)
{
    return moe_panel_height(job->cpu, product->matrix, job->rows, job->tokens);
}

static int panels_of(const project_job *job, const moe_product *product)
{
    return ceil_div(product->matrix->rows, height_of(job, product));
}

/* One panel for one block of tokens. */
static void project_task(const void *argument, int task, int thread)
{
    const project_job *job = argument;
    const int first = task / job->panels * job->block;
    const int tokens = imin(job->block, job->tokens - first);
    const moe_product *product = job->products;
    int panel = task % job->panels;
    for (; panel >= panels_of(job, product); product++)
        panel -= panels_of(job, product);

    const moe_matrix *matrix = product->matrix;
    const moe_input_form form = moe_input_form_of(matrix->type);
    const void *in[MOE_BLOCK_TOKENS];
    moe_input_rows(in, &job->input, form, first, tokens);

    const int height = height_of(job, product), row = panel * height;
    float *result = moe_cpu_scratch(job->cpu, thread);
    const int rows =
        moe_multiply_strip(job->cpu, result, moe_strip_at(matrix, row, height), in, tokens);
    for (int i = 0; i < tokens; i++)
        memcpy(product->out + (size_t)(first + i) * matrix->rows + row, result + i * height,
               rows * sizeof(float));
}

void moe_cpu_project(moe_device *device, const moe_product *products, int count, const float *in,
                     int tokens)
{
    const moe_cpu *cpu = (moe_cpu *)device;
    const int cols = products[0].matrix->cols;
    project_job job = {cpu, products, moe_cpu_input(cpu, in, cols), tokens,
                       .block = moe_block_tokens(tokens, cols)};
    for (int i = 0; i < count; i++) {
        moe_input_need(&job.input, products[i].matrix);
        job.rows += products[i].matrix->rows;
    }
    for (int i = 0; i < count; i++)
        job.panels += panels_of(&job, &products[i]);
    moe_input_prepare(cpu, &job.input, tokens);
    moe_cpu_run(cpu, tokens, project_task, &job, ceil_div(tokens, job.block) * job.panels);
}
