/*
 * Plays a routing trace against the cache's policy, as an engine does: a prompt offers its experts,
 * and then each step's swaps arrive for the next. The trace is [token][layer][used] 16-bit experts.
 * Every third layer's experts are larger. Prints the hits and the swaps of each decoded token.
 */
#include <stdio.h>
#include <stdlib.h>

#include "engine/model/offload/heat.h"
#include "kernels/cpu/cpu.h"

static _Noreturn void die(const char *why)
{
    fprintf(stderr, "heat: %s\n", why);
    exit(1);
}

static int number(const char *text)
{
    return (int)strtol(text, NULL, 10);
}

/* Returns the hits, or -1 at the end of the trace. */
static int note_token(moe_heat *heat, FILE *trace, int used, bool offered)
{
    int hits = 0;
    for (int layer = 0; layer < heat->layers; layer++) {
        moe_choice choices[64];
        for (int i = 0; i < used; i++) {
            uint16_t expert;
            if (fread(&expert, sizeof(expert), 1, trace) != 1) {
                return -1;
            }
            choices[i] = (moe_choice){0, expert, 1};
            hits += moe_heat_holds(heat, layer * heat->experts + expert);
        }
        moe_heat_note(heat, layer, choices, 1, used);
        for (int i = 0; offered && i < used; i++) {
            const int key = layer * heat->experts + choices[i].expert;
            const int slot = moe_heat_holds(heat, key) ? MOE_NOBODY : moe_heat_find_slot(heat, key);
            if (slot != MOE_NOBODY) {
                moe_heat_seat(heat, slot, key);
            }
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
        if (hits < 0) {
            return;
        }
        for (int i = 0; i < count; i++) {
            moe_slot *slot = &heat->slots[swaps[i].slot];
            if (slot->bytes != heat->bytes[slot->tenant / heat->experts]) {
                die("an expert was given a slot of another size");
            }
            slot->filling = false;
        }
        printf("%d %d\n", hits, count);
    }
}

int main(int argc, char **argv)
{
    FILE *trace = argc == 7 ? fopen(argv[1], "rb") : NULL;
    moe_device *cpu = moe_cpu_open(&(moe_cpu_options){MOE_CPU_PLAIN, 1, 1}, &(moe_limits){0});
    if (!trace || !cpu || number(argv[4]) > 64) {
        die("usage: heat TRACE LAYERS EXPERTS USED SLOTS PROMPT");
    }
    moe_heat heat =
        moe_heat_reserve(number(argv[2]), number(argv[3]), &(moe_reserver){.device = cpu});
    for (int layer = 0; layer < heat.layers; layer++) {
        heat.bytes[layer] = 1 + (layer % 3 == 0);
    }
    for (heat.slot_count = 0; heat.slot_count < number(argv[5]); heat.slot_count++) {
        const int slot = heat.slot_count, layer = slot % heat.layers;
        heat.slots[slot] = (moe_slot){heat.bytes[layer], .tenant = MOE_NOBODY};
        moe_heat_seat(&heat, slot, layer * heat.experts + slot / heat.layers);
    }
    for (int i = 0; i < number(argv[6]); i++) {
        note_token(&heat, trace, number(argv[4]), true);
    }
    decode(&heat, trace, number(argv[4]));
    fclose(trace);
    cpu->ops->close(cpu);
    return 0;
}
