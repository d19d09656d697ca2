/* A tower's device and memory. One piece of code both counts and reserves it. */
#include <stdlib.h>

#include "engine/base/numbers.h"
#include "engine/model/vision/state.h"

/* Short enough that replies which take turns with it keep flowing. */
#define CPU_SLICE 192
#define GPU_SLICE 2048

static int slice_of(const moe_sight_options *options)
{
    return moe_least(options->tokens * MOE_TOKEN_PATCHES, options->on_gpu ? GPU_SLICE : CPU_SLICE);
}

/* Of any row that `wide` holds. */
static int widest(const moe_tower *tower)
{
    return moe_most(moe_most(3 * tower->width, tower->hidden),
                    moe_most(tower->embedding.matrix.cols, tower->merge_down.matrix.rows));
}

static moe_limits limits_of(const moe_tower *tower, const moe_sight_options *options)
{
    return (moe_limits){.tokens = slice_of(options),
                        .inputs = moe_most(widest(tower), tower->merge_up.matrix.cols)};
}

static const void *place(moe_reserver *to, const void *data, size_t size)
{
    to->bytes += moe_grains(size);
    if (!data || !to->device || to->failed)
        return NULL;
    const void *placed = to->device->ops->place(to->device, data, size);
    to->failed |= !placed;
    return placed;
}

static void place_affine(moe_reserver *to, moe_affine *affine)
{
    moe_matrix *matrix = &affine->matrix;
    matrix->data = place(to, matrix->data, moe_data_bytes(matrix));
    matrix->scales = place(to, matrix->scales, moe_scale_bytes(matrix));
    affine->bias = place(to, affine->bias, matrix->rows * sizeof(float));
}

static void place_norm(moe_reserver *to, moe_norm_weights *norm, int width)
{
    norm->gain = place(to, norm->gain, width * sizeof(float));
    norm->bias = place(to, norm->bias, width * sizeof(float));
}

static void place_tower(moe_reserver *to, moe_tower *tower)
{
    place_affine(to, &tower->embedding);
    for (int i = 0; i < tower->block_count; i++) {
        moe_tower_block *block = &tower->blocks[i];
        place_norm(to, &block->attention_norm, tower->width);
        place_affine(to, &block->mixed);
        place_affine(to, &block->out);
        place_norm(to, &block->mlp_norm, tower->width);
        place_affine(to, &block->up);
        place_affine(to, &block->down);
    }
    place_norm(to, &tower->final_norm, tower->width);
    place_affine(to, &tower->merge_up);
    place_affine(to, &tower->merge_down);
}

static void reserve_work(moe_reserver *from, moe_sight *s, const moe_sight_options *options)
{
    const moe_tower *tower = &s->tower;
    const size_t count = (size_t)options->tokens * MOE_TOKEN_PATCHES, slice = slice_of(options);
    moe_patches *p = &s->patches;
    *p = (moe_patches){tower->heads, tower->width / tower->heads, .count = (int)count};
    s->slice = (int)slice;
    s->x = moe_reserve(from, count * tower->width, sizeof(float));
    p->turns = s->turns = moe_reserve(from, count * p->head_size, sizeof(float));
    p->queries = moe_reserve(from, moe_patch_at(p, p->heads, 0), sizeof(float));
    p->keys = moe_reserve(from, moe_patch_at(p, p->heads, 0), sizeof(uint16_t));
    p->values = moe_reserve(from, moe_patch_at(p, p->heads, 0), sizeof(uint16_t));
    s->normed = moe_reserve(from, slice * tower->width, sizeof(float));
    s->wide = moe_reserve(from, slice * widest(tower), sizeof(float));
    s->result = moe_reserve(from, slice * tower->width, sizeof(float));
}

static size_t prepared_bytes(const moe_tower *tower, const moe_sight_options *options)
{
    return sizeof(float) * slice_of(options) * moe_most(tower->width, tower->embedding.matrix.cols);
}

moe_sight_bytes moe_sight_footprint(const moe_tower *tower, const moe_sight_options *options)
{
    const moe_limits limits = limits_of(tower, options);
    moe_sight counted = {.tower = *tower};
    moe_reserver weights = {0}, work = {0};
    place_tower(&weights, &counted.tower);
    reserve_work(&work, &counted, options);
    work.bytes +=
        options->on_gpu ? moe_gpu_workspace(&limits) : moe_cpu_workspace(&options->cpu, &limits);
    return (moe_sight_bytes){weights.bytes, work.bytes,
                             prepared_bytes(tower, options) +
                                 (options->on_gpu ? MOE_GPU_STAGING_BYTES : 0)};
}

static int open_device(moe_sight *s, const moe_sight_options *options, moe_error *err)
{
    const moe_limits limits = limits_of(&s->tower, options);
    if (!options->on_gpu) {
        s->device = moe_cpu_open(&options->cpu, &limits);
        return s->device ? 0 : moe_fail_memory(err);
    }
    const moe_sight_bytes bytes = moe_sight_footprint(&s->tower, options);
    moe_gpu_options gpu = options->gpu;
    moe_gpu_error why = {0};
    gpu.arena = bytes.weights + bytes.work;
    s->device = options->library->open(&gpu, &limits, &why);
    return s->device ? 0 : moe_fail(err, MOE_E_SYSTEM, "%s", why.message);
}

static int start(moe_sight *s, const moe_sight_options *options, moe_error *err)
{
    if (open_device(s, options, err))
        return -1;
    moe_reserver memory = {.device = s->device};
    s->prepared = malloc(prepared_bytes(&s->tower, options));
    place_tower(&memory, &s->tower);
    reserve_work(&memory, s, options);
    const char *fault = s->device->ops->wait(s->device);
    if (fault)
        return moe_fail(err, MOE_E_SYSTEM, "%s", fault);
    return memory.failed || !s->prepared ? moe_fail_memory(err) : 0;
}

moe_sight *moe_sight_open(const moe_tower *tower, const moe_sight_options *options, moe_error *err)
{
    moe_sight *sight = calloc(1, sizeof(*sight));
    if (sight)
        sight->tower = *tower;
    if (!(sight ? start(sight, options, err) : moe_fail_memory(err)))
        return sight;
    moe_sight_close(sight);
    moe_fail_within(err, "cannot start the vision tower");
    return NULL;
}

void moe_sight_close(moe_sight *sight)
{
    if (!sight)
        return;
    if (sight->device)
        sight->device->ops->close(sight->device);
    free(sight->prepared);
    free(sight);
}
