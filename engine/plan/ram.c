/* What a draft takes of the RAM. */
#include "engine/model/geometry.h"
#include "engine/model/pass.h"
#include "engine/plan/draft.h"

#define SYSTEM_BYTES (768 * MIB) /* for nginx, request bodies and the kernel */

/* What the CPU reads of one set of files, for any number of engines. */
typedef struct residents {
    uint64_t dense; /* it is always the first layers', so the most covers the others */
    bool experts[MOE_MAX_LAYERS];
    uint64_t mtp_experts;
} residents;

static uint64_t matrix_bytes(const moe_matrix *matrix)
{
    return moe_data_bytes(matrix) + moe_scale_bytes(matrix);
}

static uint64_t expert_bytes(const moe_weights *weights, int layer)
{
    const moe_mlp *one = weights->layers[layer].experts;
    return one ? (uint64_t)weights->shape.experts *
                     (matrix_bytes(&one->gate) + matrix_bytes(&one->up) + matrix_bytes(&one->down))
               : 0;
}

static void add_residents(residents *all, const moe_allotment *plan)
{
    const moe_weights *weights = plan->weights;
    EACH_ENGINE (engine, plan) {
        all->dense = moe_most_size(all->dense, engine->footprint.cpu.dense);
        for (int i = 0; i < moe_layer_count(weights); i++) {
            if (moe_layer_homes(weights, &engine->capacity.placement, i).experts != MOE_CPU)
                continue;
            if (i < weights->shape.layers)
                all->experts[i] = true;
            else
                all->mtp_experts = expert_bytes(weights, i);
        }
    }
}

static uint64_t resident_bytes(const residents *all, const moe_weights *weights)
{
    uint64_t bytes = all->dense + all->mtp_experts;
    for (int i = 0; i < weights->shape.layers; i++)
        bytes += all->experts[i] ? expert_bytes(weights, i) : 0;
    return bytes;
}

uint64_t moe_engine_ram(const moe_allotment *plan, const moe_engine_plan *engine)
{
    const moe_quotas *quotas = &plan->quotas;
    const uint64_t disk = moe_disk_share(plan);
    return engine->footprint.ram + engine->tower_ram + moe_scheduler_bytes(quotas) +
           (disk ? moe_archive_bytes(quotas->page_bytes, quotas->page_bytes + quotas->state_bytes,
                                     disk)
                 : 0);
}

void moe_count_ram(moe_allotment *plan)
{
    residents own = {0};
    add_residents(&own, plan);
    plan->weight_bytes = resident_bytes(&own, plan->weights);
    plan->bytes = 0;
    EACH_ENGINE (engine, plan)
        plan->bytes += moe_engine_ram(plan, engine);
}

uint64_t moe_ram_weights(const moe_draft *draft, int count)
{
    uint64_t bytes = 0;
    for (int i = 0; i < count; i++) {
        residents all = {0};
        int first = i;
        for (int other = count - 1; other >= 0; other--)
            if (draft->plans[other]->files == draft->plans[i]->files) {
                add_residents(&all, draft->plans[other]);
                first = other;
            }
        if (first == i)
            bytes += resident_bytes(&all, draft->plans[i]->weights);
    }
    return bytes;
}

static uint64_t unified_bytes(const moe_allotment *plan)
{
    uint64_t bytes = 0;
    EACH_ENGINE (engine, plan)
        EACH_LEASE (lease, engine)
            bytes += lease->card->unified ? lease->bytes : 0;
    return bytes;
}

uint64_t moe_ram_used(const moe_draft *draft, int count)
{
    uint64_t bytes = moe_ram_weights(draft, count);
    for (int i = 0; i < count; i++)
        bytes += draft->plans[i]->bytes + unified_bytes(draft->plans[i]);
    return bytes;
}

bool moe_ram_is_unified(const moe_draft *draft)
{
    for (int i = 0; i < draft->count; i++)
        if (unified_bytes(draft->plans[i]))
            return true;
    return false;
}

uint64_t moe_ram_for_system(const moe_draft *draft)
{
    const uint64_t memory = draft->machine->memory;
    if (moe_ram_is_unified(draft))
        return memory / 5;
    return moe_least_size(memory / 8, SYSTEM_BYTES);
}
