/* Which experts are chosen most of late, and so which should have a cache's slots. No device. */
#ifndef MOE_MODEL_OFFLOAD_HEAT_H
#define MOE_MODEL_OFFLOAD_HEAT_H

#include "kernels/backend.h"

#define MOE_NOBODY (-1)

/* The most experts that one step of decoding sends for. */
#define MOE_MOST_SWAPS 8

/* An expert's key is its layer times `experts`, plus its number. */
typedef struct moe_slot {
    size_t bytes; /* it takes only experts of this size */
    int32_t tenant;
    bool filling;  /* the tenant is on its way */
    bool recalled; /* the memory's owner has it */

    uint8_t *memory;
    int most_tokens, most_pages; /* beyond either, the owner needs it */
} moe_slot;

typedef struct moe_heat {
    int layers, experts;
    size_t *bytes;           /* [layer]: of one expert */
    float *recent, *lasting; /* [key]: the share of tokens that chose it */
    int32_t *homes;          /* [key]: its slot, or MOE_NOBODY */
    moe_slot *slots;
    int slot_count;
    int turn; /* the layer whose size of expert is served first */
} moe_heat;

/* With room for a slot for every expert. If the memory is there, nobody has a slot yet. */
moe_heat moe_heat_reserve(int layers, int experts, moe_reserver *ram);

static inline bool moe_heat_holds(const moe_heat *heat, int key)
{
    return heat->homes[key] != MOE_NOBODY && !heat->slots[heat->homes[key]].filling;
}

void moe_heat_note(moe_heat *heat, int layer, const moe_choice *choices, int tokens, int used);

/* An empty slot for this expert, or else the coldest one that is colder; or MOE_NOBODY. */
int moe_heat_find_slot(const moe_heat *heat, int key);

/* Gives the slot to `key`, which may be MOE_NOBODY. Returns who had it. */
int moe_heat_seat(moe_heat *heat, int slot, int key);

typedef struct moe_swap {
    int slot, evicted;
} moe_swap;

/* Seats up to `most` experts that are worth the bus, as filling. Returns how many. */
int moe_heat_choose_swaps(moe_heat *heat, moe_swap *swaps, int most);

#endif
