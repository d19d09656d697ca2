/*
 * Attention over paged KV. The queries that share a KV head go through its pages together. Where
 * that gives too few tasks, as in decoding, the pages are split and the partial results merged.
 */
#include <math.h>

#include "kernels/cpu/device.h"
#include "kernels/kv.h"

#define PAGES_A_SPLIT 2

typedef struct attention_job {
    const moe_cpu *cpu;
    const moe_attention *layer;
    const moe_step *step;
    int group; /* query heads a KV head */
    int blocks, partial_rows;
} attention_job;

static float *query_of(const moe_attention *layer, int token, int head)
{
    const size_t stride = (size_t)layer->head_size * (layer->gated ? 2 : 1);
    return layer->queries + ((size_t)token * layer->heads + head) * stride;
}

static moe_kv_plane plane_of(const moe_attention *layer, moe_type type, const uint8_t *pages,
                             int kv_head)
{
    const size_t head_bytes = MOE_PAGE_TOKENS * moe_row_bytes(type, layer->head_size);
    return (moe_kv_plane){type, pages + kv_head * head_bytes, layer->kv_heads * head_bytes};
}

static void norm_and_turn(const attention_job *job, float *head, const float *gain, int token)
{
    const moe_attention *layer = job->layer;
    if (gain)
        moe_cpu_rms_norm(job->cpu, head, head, gain, layer->eps, layer->head_size);

    const float *turn = layer->turns + (size_t)token * layer->rotary;
    const int pairs = layer->rotary / 2;
    const int step = layer->adjacent_pairs ? 2 : 1, gap = layer->adjacent_pairs ? 1 : pairs;
    for (int i = 0; i < pairs; i++, head += step, turn += 2) {
        const float a = head[0], b = head[gap];
        head[0] = a * turn[0] - b * turn[1];
        head[gap] = b * turn[0] + a * turn[1];
    }
}

static void store(moe_kv_plane plane, int page, int row, const float *in, int size, bool rotates)
{
    const uint8_t *to =
        plane.data + page * plane.page_stride + row * moe_row_bytes(plane.type, size);
    float rotated[MOE_MAX_HEAD];
    if (rotates) {
        moe_kv_rotate(memcpy(rotated, in, size * sizeof(float)), size);
        in = rotated;
    }
    moe_encode_row(plane.type, (uint8_t *)to, in, size);
}

static void prepare_query(const attention_job *job, int token, int head)
{
    const moe_attention *layer = job->layer;
    const int size = layer->head_size;
    float *query = query_of(layer, token, head);
    norm_and_turn(job, query, layer->query_gain, token);
    job->cpu->dsp.scale(query, query, 1 / sqrtf((float)size), NULL, size);
    if (moe_kv_rotates_keys(layer->key_type))
        moe_kv_rotate(query, size);
}

static void store_pair(const attention_job *job, int token, int head)
{
    const moe_attention *layer = job->layer;
    const moe_run *run = job->step->runs;
    while (token >= run->first + run->count)
        run++;
    const int size = layer->head_size;
    const int index = run->past + token - run->first, row = index % MOE_PAGE_TOKENS;
    const int page = job->step->pages[run->first_page + index / MOE_PAGE_TOKENS];
    const size_t at = ((size_t)token * layer->kv_heads + head) * size;
    norm_and_turn(job, layer->keys + at, layer->key_gain, token);
    store(plane_of(layer, layer->key_type, layer->key_pages, head), page, row, layer->keys + at,
          size, moe_kv_rotates_keys(layer->key_type));
    store(plane_of(layer, layer->value_type, layer->value_pages, head), page, row,
          layer->values + at, size, moe_kv_is_packed(layer->value_type));
}

/* A task is one head of one token: those of the queries, then those of the keys and values. */
static void prepare_task(const void *argument, int task, int thread)
{
    const attention_job *job = argument;
    const int heads = job->layer->heads, all = heads + job->layer->kv_heads;
    (void)thread;
    if (task % all < heads)
        prepare_query(job, task / all, task % all);
    else
        store_pair(job, task / all, task % all - heads);
}

/* A run's rows for one KV head go token by token, and head by head within a token. */
static int token_of(const attention_job *job, const moe_query_block *block, int row)
{
    return (block->first_row + row) / job->group;
}

static int head_of(const attention_job *job, const moe_query_block *block, int row)
{
    return block->kv_head * job->group + (block->first_row + row) % job->group;
}

static int pages_of(const attention_job *job, const moe_query_block *block)
{
    return (block->run->past + token_of(job, block, block->rows - 1)) / MOE_PAGE_TOKENS + 1;
}

static void finish_row(const attention_job *job, const moe_query_block *block, int row,
                       const float *sum, float total)
{
    const moe_attention *layer = job->layer;
    const int token = block->run->first + token_of(job, block, row);
    const int head = head_of(job, block, row), size = layer->head_size;
    float *out = layer->out + ((size_t)token * layer->heads + head) * size;

    job->cpu->dsp.scale(out, sum, 1 / total, NULL, size);
    if (moe_kv_is_packed(layer->value_type))
        moe_kv_rotate_back(out, size);
    if (layer->gated)
        job->cpu->dsp.sigmoid_gate(out, query_of(layer, token, head) + size, out, size);
}

static moe_attended partial_at(const attention_job *job, int row)
{
    const moe_attended *all = &job->cpu->partials;
    return (moe_attended){all->out + (size_t)row * job->layer->head_size, all->peak + row,
                          all->total + row};
}

static void attend_task(const void *argument, int task, int thread)
{
    const attention_job *job = argument;
    const moe_attention *layer = job->layer;
    const moe_query_block *block = &job->cpu->query_blocks[task];
    const int pages = pages_of(job, block);
    moe_attend work = {
        .rows = block->rows,
        .head_size = layer->head_size,
        .keys = plane_of(layer, layer->key_type, layer->key_pages, block->kv_head),
        .values = plane_of(layer, layer->value_type, layer->value_pages, block->kv_head),
        .pages = job->step->pages + block->run->first_page,
        .first_page = (int)((int64_t)pages * block->split / block->splits),
        .end_page = (int)((int64_t)pages * (block->split + 1) / block->splits),
    };
    for (int row = 0; row < block->rows; row++) {
        const int token = token_of(job, block, row);
        work.queries[row] = query_of(layer, block->run->first + token, head_of(job, block, row));
        work.visible[row] = block->run->past + token + 1;
    }

    float *scratch = moe_cpu_scratch(job->cpu, thread);
    float peak[MOE_ATTEND_ROWS], total[MOE_ATTEND_ROWS];
    const moe_attended result = block->splits > 1
                                    ? partial_at(job, block->partial)
                                    : (moe_attended){scratch + MOE_ATTEND_SCRATCH, peak, total};
    job->cpu->dsp.attend(&result, &work, scratch);
    if (block->splits == 1)
        for (int row = 0; row < block->rows; row++)
            finish_row(job, block, row, result.out + row * layer->head_size, total[row]);
}

/* The splits of a block follow each other, and share out its rows. */
static void merge_task(const void *argument, int task, int thread)
{
    const attention_job *job = argument;
    const int split = job->cpu->query_blocks[task].split;
    const moe_query_block *block = &job->cpu->query_blocks[task - split];
    const moe_dsp *dsp = &job->cpu->dsp;
    const int size = job->layer->head_size;
    (void)thread;
    if (block->splits == 1)
        return;

    for (int row = split; row < block->rows; row += block->splits) {
        float peak = MOE_NO_PEAK;
        for (int i = 0; i < block->splits; i++)
            peak = fmaxf(peak, *partial_at(job, block[i].partial + row).peak);

        float *sum = partial_at(job, block->partial + row).out, total = 0;
        for (int i = 0; i < block->splits; i++) {
            const moe_attended part = partial_at(job, block[i].partial + row);
            const float weight = expf(*part.peak - peak);
            total += *part.total * weight;
            if (i)
                dsp->add_scaled(sum, part.out, weight, size);
            else
                dsp->scale(sum, sum, weight, NULL, size);
        }
        finish_row(job, block, row, sum, total);
    }
}

static void flush(attention_job *job)
{
    moe_cpu_run(job->cpu, job->step->tokens, attend_task, job, job->blocks);
    if (job->partial_rows)
        moe_cpu_run(job->cpu, job->step->tokens, merge_task, job, job->blocks);
    job->blocks = job->partial_rows = 0;
}

static void add_block(attention_job *job, moe_query_block block, int most_splits)
{
    block.splits = imax(1, imin(most_splits, pages_of(job, &block) / PAGES_A_SPLIT));
    const int partial_rows = block.splits > 1 ? block.rows : 0;
    if (job->blocks + block.splits > MOE_QUERY_BLOCKS ||
        job->partial_rows + block.splits * partial_rows > job->cpu->partial_rows)
        flush(job);

    for (; block.split < block.splits; block.split++) {
        block.partial = job->partial_rows;
        job->partial_rows += partial_rows;
        job->cpu->query_blocks[job->blocks++] = block;
    }
}

void moe_cpu_attention(moe_device *device, const moe_attention *layer, const moe_step *step)
{
    const moe_cpu *cpu = (moe_cpu *)device;
    attention_job job = {cpu, layer, step, layer->heads / layer->kv_heads, 0, 0};
    moe_cpu_run(cpu, step->tokens, prepare_task, &job,
                step->tokens * (layer->heads + layer->kv_heads));
    if (!layer->heads)
        return;

    const int wanted =
        imin(MOE_QUERY_BLOCKS, MOE_SPLITS_A_THREAD * moe_cpu_threads(cpu, step->tokens));
    for (const moe_run *run = step->runs; run < step->runs + step->run_count; run++) {
        const int rows = run->count * job.group;
        const int splits = wanted / (layer->kv_heads * ceil_div(rows, MOE_ATTEND_ROWS));
        for (int head = 0; head < layer->kv_heads; head++)
            for (int row = 0; row < rows; row += MOE_ATTEND_ROWS)
                add_block(&job,
                          (moe_query_block){.run = run,
                                            .kv_head = head,
                                            .first_row = row,
                                            .rows = imin(MOE_ATTEND_ROWS, rows - row)},
                          splits);
    }
    flush(&job);
}
