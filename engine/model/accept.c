/*
 * Accepting drafts. A step leaves each recurrent state as it was before them, and their inputs in
 * a journal. Those that are accepted then pass the recurrence again, which reads no matrix.
 */
#include "engine/model/mtp.h"

/* Rewrites the step's runs as runs over the journal. Returns how many, or 0 if none advances. */
static int list_replays(const moe_forward *f, const int *accepted)
{
    moe_run *runs = (moe_run *)f->stages[MOE_CPU].inputs;
    int count = 0;
    bool advances = false;
    for (int i = 0; i < f->counts.runs; i++) {
        const moe_run run = runs[i];
        const int certain = run.count - run.drafts;
        if (accepted[i] && moe_has_mtp(f))
            moe_carry_hidden(f, run.slot, run.first + certain + accepted[i] - 1);
        if (run.drafts)
            runs[count++] = (moe_run){.first = run.first_draft,
                                      .count = run.drafts,
                                      .past = run.past + certain,
                                      .slot = run.slot,
                                      .drafts = run.drafts - accepted[i]};
        advances |= accepted[i] > 0;
    }
    return advances ? count : 0;
}

static void replay(const moe_forward *f, int runs)
{
    const moe_stage *cpu = &f->stages[MOE_CPU];
    for (const moe_stage *gpu = cpu + 1; gpu <= cpu + f->capacity.placement.gpu_count; gpu++)
        gpu->device->ops->upload(gpu->device, gpu->inputs, cpu->inputs, runs * sizeof(moe_run));

    for (const moe_placed_layer *layer = f->layers; layer < f->layers + f->shape.layers; layer++) {
        if (!layer->states)
            continue;
        const moe_stage *s = &f->stages[layer->homes.memory];
        moe_step step = s->step;
        step.tokens = f->counts.drafts;
        step.run_count = runs;
        moe_deltanet operation = moe_deltanet_of(&f->shape, layer);
        operation.mixed = layer->journal.mixed;
        operation.alpha = layer->journal.alpha;
        operation.beta = layer->journal.beta;
        s->device->ops->deltanet(s->device, &operation, &step);
    }
}

int moe_forward_accept(moe_forward *forward, const int *accepted, moe_error *err)
{
    const moe_run *runs = forward->stages[MOE_CPU].step.runs;
    for (int i = 0; i < forward->counts.runs; i++)
        if (forward->unfinished || accepted[i] < 0 || accepted[i] > runs[i].drafts)
            return moe_fail(err, MOE_E_SYSTEM, "drafts are accepted that no step has computed");

    const int replays = list_replays(forward, accepted);
    forward->counts.runs = 0;
    if (!replays)
        return 0;
    moe_gather(forward, true);
    replay(forward, replays);
    moe_gather(forward, false);
    return moe_wait_for_all(forward, err);
}
