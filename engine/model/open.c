/* Opens and closes the devices of a forward pass, and reports their failures. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "engine/model/offload/offload.h"

int moe_stage_status(const moe_stage *stage, const char *fault, moe_error *err)
{
    return fault ? moe_fail(err, MOE_E_SYSTEM, "device %s failed: %s", stage->uuid, fault) : 0;
}

int moe_stage_wait(const moe_stage *stage, moe_error *err)
{
    return moe_stage_status(stage, stage->device->ops->wait(stage->device), err);
}

int moe_wait_for_all(const moe_forward *forward, moe_error *err)
{
    for (int home = 0; home <= forward->capacity.placement.gpu_count; home++)
        if (moe_stage_wait(&forward->stages[home], err))
            return -1;
    return 0;
}

bool moe_forward_is_lost(const moe_forward *forward)
{
    moe_error unused;
    return moe_wait_for_all(forward, &unused);
}

static size_t mebibytes(size_t bytes)
{
    return (bytes + (1 << 20) - 1) >> 20;
}

static int open_gpu(moe_forward *f, const moe_weights *weights, int gpu, size_t arena,
                    moe_gpus *gpus, moe_error *err)
{
    if (!gpus || !gpus->library || !gpus->uuids[gpu])
        return moe_fail(err, MOE_E_INVALID,
                        "layers are placed on GPU %d, but no card is named for it", gpu);
    const moe_limits limits = moe_limits_of(weights, &f->capacity, 1 + gpu);
    const moe_gpu_options options = {.uuid = gpus->uuids[gpu],
                                     .arena = gpus->no_arena ? 0 : arena,
                                     .variants = gpus->variants[gpu]};
    moe_stage *stage = &f->stages[1 + gpu];
    moe_gpu_error why = {0};
    snprintf(stage->uuid, sizeof(stage->uuid), "%s", options.uuid);
    stage->device = gpus->library->open(&options, &limits, &why);
    if (stage->device)
        return 0;
    gpus->out_of_memory = why.out_of_memory;
    return moe_fail(err, MOE_E_SYSTEM, "cannot open device %s with the %zu MiB planned for it: %s",
                    stage->uuid, mebibytes(arena), why.message);
}

static int open_devices(moe_forward *f, const moe_weights *weights, const moe_footprint *footprint,
                        moe_gpus *gpus, moe_error *err)
{
    const moe_limits limits = moe_limits_of(weights, &f->capacity, MOE_CPU);
    f->stages[MOE_CPU].device = moe_cpu_open(&f->capacity.cpu, &limits);
    if (!f->stages[MOE_CPU].device)
        return moe_fail(err, MOE_E_SYSTEM,
                        "cannot start the compute threads or reserve their memory");
    for (int gpu = 0; gpu < f->capacity.placement.gpu_count; gpu++)
        if (open_gpu(f, weights, gpu, moe_holding_total(&footprint->gpus[gpu]), gpus, err))
            return -1;
    return 0;
}

/* A GPU that could not give memory says why itself. */
static int check_reserved(const moe_forward *f, const moe_accounts *accounts,
                          const moe_reserver *pinned, size_t ram, moe_error *err)
{
    if (moe_wait_for_all(f, err))
        return -1;
    bool failed = pinned->failed;
    for (const moe_accounts *a = accounts; a <= accounts + f->capacity.placement.gpu_count; a++)
        failed |= a->dense.failed || a->experts.failed || a->kv.failed || a->states.failed ||
                  a->work.failed || a->cache.failed;
    if (failed)
        return moe_fail(err, MOE_E_SYSTEM, "cannot reserve %zu MiB for the context and the batch",
                        mebibytes(ram));
    return 0;
}

static int open_forward(moe_forward *f, const moe_weights *weights, moe_gpus *gpus, moe_error *err)
{
    const moe_footprint footprint = moe_forward_footprint(weights, &f->capacity);
    if (open_devices(f, weights, &footprint, gpus, err))
        return -1;

    moe_accounts accounts[MOE_MAX_HOMES];
    for (int home = 0; home < MOE_MAX_HOMES; home++) {
        const moe_reserver empty = {.device = f->stages[home].device};
        accounts[home] = (moe_accounts){empty, empty, empty, empty, empty, empty};
    }
    moe_reserver pinned = {.device = f->stages[1].device};

    /* The weights come last, since they take long. */
    moe_reserve_memory(f, weights, accounts, &pinned);
    if (check_reserved(f, accounts, &pinned, footprint.ram, err) ||
        moe_place_weights(f, weights, accounts, gpus, err))
        return -1;
    MOE_EACH_OFFLOAD (stage, f)
        moe_open_offload(f, weights, (int)(stage - f->stages));
    return check_reserved(f, accounts, &pinned, footprint.ram, err);
}

moe_forward *moe_forward_new(const moe_weights *weights, const moe_capacity *capacity,
                             moe_gpus *gpus, moe_error *err)
{
    if (gpus)
        gpus->out_of_memory = false;
    if (moe_placement_check(weights, &capacity->placement, err))
        return NULL;
    moe_forward *forward = calloc(1, sizeof(*forward));
    if (!forward) {
        moe_fail_memory(err);
        return NULL;
    }
    forward->capacity = *capacity;
    forward->shape = weights->shape;
    forward->layer_count = moe_layer_count(weights);
    forward->frequencies = weights->frequencies;
    forward->turn_scale = weights->turn_scale;
    memcpy(forward->sections, weights->sections, sizeof(forward->sections));
    if (open_forward(forward, weights, gpus, err)) {
        moe_forward_free(forward);
        return NULL;
    }
    return forward;
}

void moe_forward_free(moe_forward *forward)
{
    if (!forward)
        return;
    /* The first GPU owns the pinned buffers, which a later one may still be copying. */
    for (int home = MOE_MAX_HOMES - 1; home >= 0; home--)
        if (forward->stages[home].device)
            forward->stages[home].device->ops->close(forward->stages[home].device);
    free(forward);
}
