/*
 * Plays a routing trace against the cache's policy, as an engine does: a prompt offers its experts,
 * and then each step's swaps arrive for the next. The trace is [token][layer][used] 16-bit experts.
 * Every third layer's experts are larger. Prints the hits and the swaps of each decoded token.
 */
#include <stdio.h>

#include "engine/model/offload/heat.h"
#include "kernels/cpu/cpu.h"
#include "tests/support/probe.h"

#define MOST_USED 64

/* Returns the hits, or -1 at the end of the trace. */
static int note_token(moe_heat *heat, FILE *trace, int used, bool offered)
{
    int hits = 0;
    for (int layer = 0; layer < heat->layers; layer++) {
        moe_choice choices[MOST_USED];
        for (int i = 0; i < used; i++) {
            uint16_t expert;
            if (fread(&expert, sizeof(expert), 1, trace) != 1)
                return -1;
            choices[i] = (moe_choice){0, expert, 1};
            hits += moe_heat_holds(heat, layer * heat->experts + expert);
        }
        moe_heat_note(heat, layer, choices, 1, used);
        for (int i = 0; offered && i < used; i++) {
            const int key = layer * heat->experts + choices[i].expert;
            const int slot = moe_heat_holds(heat, key) ? MOE_NOBODY : moe_heat_find_slot(heat, key);
            if (slot != MOE_NOBODY)
                moe_heat_seat(heat, slot, key);
        }
    }
    return hits;
}

static void decode(moe_heat *heat, FILE *trace, int used)
{
    for (;;) {
        moe_swap swaps[MOE_MOST_SWAPS];
        const int count = moe_heat_choose_swaps(heat, swaps, MOE_MOST_SWAPS);
        const int hits = note_token(heat, trace, used, false);
        if (hits < 0)
            return;
        for (int i = 0; i < count; i++) {
            moe_slot *slot = &heat->slots[swaps[i].slot];
            if (slot->bytes != heat->bytes[slot->tenant / heat->experts])
                die("an expert was given a slot of another size");
            slot->filling = false;
        }
        printf("%d %d\n", hits, count);
    }
}

int main(int argc, char **argv)
{
    if (argc != 7)
        die("usage: heat TRACE LAYERS EXPERTS USED SLOTS PROMPT");
    const int layers = parse_number(argv[2], 1), experts = parse_number(argv[3], 1);
    const int used = parse_number(argv[4], 1), slots = parse_number(argv[5], 0);
    const int prompt = parse_number(argv[6], 0);
    FILE *trace = fopen(argv[1], "rb");
    moe_device *cpu = moe_cpu_open(&(moe_cpu_options){MOE_CPU_PLAIN, 1, 1}, &(moe_limits){0});
    if (!trace || !cpu || used > MOST_USED)
        die("cannot play %s", argv[1]);

    moe_heat heat = moe_heat_reserve(layers, experts, &(moe_reserver){.device = cpu});
    for (int layer = 0; layer < heat.layers; layer++)
        heat.bytes[layer] = 1 + (layer % 3 == 0);
    for (heat.slot_count = 0; heat.slot_count < slots; heat.slot_count++) {
        const int slot = heat.slot_count, layer = slot % heat.layers;
        heat.slots[slot] = (moe_slot){heat.bytes[layer], .tenant = MOE_NOBODY};
        moe_heat_seat(&heat, slot, layer * heat.experts + slot / heat.layers);
    }
    for (int i = 0; i < prompt; i++)
        note_token(&heat, trace, used, true);
    decode(&heat, trace, used);
    fclose(trace);
    cpu->ops->close(cpu);
    return 0;
}
