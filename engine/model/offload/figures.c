/* What the cache and the streams say of themselves. */
#include "engine/model/offload/offload.h"

bool moe_forward_describe_offload(const moe_forward *forward, int gpu, moe_offload_figures *out)
{
    const moe_offload *o = forward->stages[1 + gpu].offload;
    if (!o)
        return false;
    *out = (moe_offload_figures){.experts = o->heat.layers * o->heat.experts,
                                 .slots = o->heat.slot_count,
                                 .switch_point = o->staged ? o->switch_point : 0,
                                 .rates = o->rates};
    for (const moe_slot *slot = o->heat.slots; slot < o->heat.slots + out->slots; slot++)
        out->slots_in_pages += slot->most_pages < forward->capacity.pages;
    return true;
}

moe_expert_counts moe_forward_take_counts(moe_forward *forward)
{
    moe_expert_counts all = {0};
    MOE_EACH_OFFLOAD (stage, forward) {
        moe_expert_counts *own = &stage->offload->counts;
        for (int place = 0; place < MOE_EXPERT_PLACES; place++)
            all.choices[place] += own->choices[place];
        all.swaps += own->swaps;
        all.streamed += own->streamed;
        *own = (moe_expert_counts){0};
    }
    return all;
}
