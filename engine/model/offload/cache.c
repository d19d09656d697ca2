/*
 * Moves experts in and out of slots. The CPU skips just those that the card's table names, so the
 * table changes only before a layer's choices are made.
 */
#include <string.h>

#include "engine/base/numbers.h"
#include "engine/model/offload/offload.h"

/* Staged between two looks at the GPU. This is all that a swap can delay a layer by. */
#define PIECE_BYTES ((size_t)128 << 10)

void moe_note_moved(moe_offload *o, int key)
{
    if (key == MOE_NOBODY)
        return;
    moe_guest *guest = &o->guests[key / o->heat.experts];
    const int expert = key % o->heat.experts;
    if (!guest->end_stale || expert < guest->first_stale)
        guest->first_stale = expert;
    if (expert >= guest->end_stale)
        guest->end_stale = expert + 1;
}

void moe_publish_cache_tables(moe_offload *o)
{
    const moe_heat *heat = &o->heat;
    for (int i = 0; i < heat->layers; i++) {
        moe_guest *guest = &o->guests[i];
        if (!guest->end_stale)
            continue;
        const int first = i * heat->experts + guest->first_stale;
        const int end = i * heat->experts + guest->end_stale;
        for (int key = first; key < end; key++)
            o->views[key] = moe_expert_at(
                moe_expert_of(o, key),
                moe_heat_holds(heat, key) ? heat->slots[heat->homes[key]].memory : NULL);
        o->gpu->ops->upload(o->gpu, o->table + first, o->views + first,
                            (end - first) * sizeof(moe_mlp));
        guest->end_stale = 0;
    }
}

void moe_offer_expert(moe_offload *o, int key, const uint8_t *on_card)
{
    const int index = o->heat.homes[key] == MOE_NOBODY ? moe_heat_find_slot(&o->heat, key) : -1;
    if (index < 0)
        return;
    const moe_slot *slot = &o->heat.slots[index];
    o->gpu->ops->copy(o->gpu, slot->memory, on_card, slot->bytes);
    moe_note_moved(o, moe_heat_seat(&o->heat, index, key));
    moe_note_moved(o, key);
}

/* Lending */

static void cancel_arrival(moe_offload *o, int slot)
{
    o->gpu->ops->await(o->gpu, MOE_LANE_MAIN, MOE_FENCE_SWAPPED);
    for (moe_incoming *arrival = o->arrivals; arrival < o->arrivals + MOE_MOST_SWAPS; arrival++)
        if (arrival->slot == slot)
            arrival->slot = MOE_NOBODY;
}

/* A tenant that loses its slot moves to a colder one's, so it is the coldest that are lost. */
static void recall_slots(moe_offload *o, int pages)
{
    moe_heat *heat = &o->heat;
    for (moe_slot *slot = heat->slots; slot < heat->slots + heat->slot_count; slot++)
        slot->recalled = o->tokens > slot->most_tokens || pages > slot->most_pages;

    for (int i = 0; i < heat->slot_count; i++) {
        const moe_slot slot = heat->slots[i];
        if (!slot.recalled || slot.tenant == MOE_NOBODY)
            continue;
        moe_note_moved(o, moe_heat_seat(heat, i, MOE_NOBODY));
        if (slot.filling)
            cancel_arrival(o, i);
        else
            moe_offer_expert(o, slot.tenant, slot.memory);
    }
}

void moe_forward_use_pages(moe_forward *forward, int pages)
{
    if (pages == forward->pages_used)
        return;
    forward->pages_used = pages;
    MOE_EACH_OFFLOAD (stage, forward)
        if (stage->offload->caches)
            recall_slots(stage->offload, pages);
}

static void use_tokens(moe_offload *o, int tokens, int pages)
{
    if (tokens == o->tokens)
        return;
    if (o->gpu->ops->confine)
        o->gpu->ops->confine(o->gpu, tokens);
    o->tokens = tokens;
    recall_slots(o, pages);
}

/* Swaps */

static size_t bytes_of(const moe_offload *o, const moe_incoming *arrival)
{
    return arrival->slot == MOE_NOBODY ? 0 : o->heat.slots[arrival->slot].bytes;
}

/* The last step's head has run since they were sent, so this wait is short. */
static int land_arrivals(moe_offload *o)
{
    if (!o->swapping)
        return 0;
    o->swapping = false;
    if (o->gpu->ops->reached(o->gpu, MOE_FENCE_SWAPPED, true) < 0)
        return -1;
    for (moe_incoming *arrival = o->arrivals; arrival < o->arrivals + MOE_MOST_SWAPS; arrival++) {
        if (arrival->slot == MOE_NOBODY || arrival->sent < bytes_of(o, arrival))
            continue;
        o->heat.slots[arrival->slot].filling = false;
        moe_note_moved(o, o->heat.slots[arrival->slot].tenant);
        arrival->slot = MOE_NOBODY;
        o->counts.swaps++;
    }
    return 0;
}

/* None is sent before a layer's choices have come, and by then nothing older needs its slot. */
static void send_for_experts(moe_offload *o)
{
    moe_incoming *free[MOE_MOST_SWAPS];
    moe_swap swaps[MOE_MOST_SWAPS];
    int room = 0;
    for (moe_incoming *arrival = o->arrivals; arrival < o->arrivals + MOE_MOST_SWAPS; arrival++)
        if (arrival->slot == MOE_NOBODY)
            free[room++] = arrival;
    const int count = moe_heat_choose_swaps(&o->heat, swaps, room);
    for (int i = 0; i < count && i < room; i++) {
        *free[i] = (moe_incoming){.slot = swaps[i].slot};
        moe_note_moved(o, swaps[i].evicted);
    }
}

int moe_begin_offload(moe_offload *o, int tokens, int pages, bool drafting)
{
    o->streaming = o->staged && tokens >= o->switch_point;
    if (!o->caches)
        return 0;
    if (land_arrivals(o))
        return -1;
    use_tokens(o, moe_most(tokens, moe_least(o->limits.tokens, MOE_NARROW_TOKENS)), pages);
    if (!o->streaming && !drafting)
        send_for_experts(o);
    if (o->streaming) {
        o->gpu->ops->signal(o->gpu, MOE_LANE_MAIN, MOE_FENCE_BEGUN);
        o->gpu->ops->await(o->gpu, MOE_LANE_IN, MOE_FENCE_BEGUN);
    }
    moe_publish_cache_tables(o);
    return 0;
}

static uint8_t *buffer_of(const moe_offload *o, const moe_incoming *arrival)
{
    return o->arriving + (arrival - o->arrivals) * o->largest;
}

/* One that has been begun comes before the others. */
static moe_incoming *next_to_stage(moe_offload *o)
{
    moe_incoming *next = NULL;
    for (moe_incoming *arrival = o->arrivals; arrival < o->arrivals + MOE_MOST_SWAPS; arrival++)
        if (arrival->staged < bytes_of(o, arrival) && (!next || arrival->staged))
            next = arrival;
    return next;
}

static void stage_piece(const moe_offload *o, moe_incoming *arrival)
{
    moe_piece pieces[MOE_EXPERT_PIECES];
    uint8_t *buffer = buffer_of(o, arrival);
    const moe_mlp *expert = moe_expert_of(o, o->heat.slots[arrival->slot].tenant);
    const int count = moe_expert_pieces(expert, buffer, pieces);
    const size_t left = bytes_of(o, arrival) - arrival->staged;
    uint8_t *start = buffer + arrival->staged;
    arrival->staged += moe_least_size(left, PIECE_BYTES);
    for (const moe_piece *piece = pieces; piece < pieces + count; piece++) {
        uint8_t *from = start > piece->to ? start : piece->to, *end = buffer + arrival->staged;
        end = end < piece->to + piece->size ? end : piece->to + piece->size;
        if (from < end)
            memcpy(from, piece->from + (from - piece->to), end - from);
    }
}

static void send_staged(moe_offload *o)
{
    for (moe_incoming *arrival = o->arrivals; arrival < o->arrivals + MOE_MOST_SWAPS; arrival++) {
        if (arrival->slot == MOE_NOBODY || arrival->sent == arrival->staged)
            continue;
        o->gpu->ops->ferry(o->gpu, MOE_LANE_IN, o->heat.slots[arrival->slot].memory + arrival->sent,
                           buffer_of(o, arrival) + arrival->sent, arrival->staged - arrival->sent);
        arrival->sent = arrival->staged;
    }
    o->gpu->ops->signal(o->gpu, MOE_LANE_IN, MOE_FENCE_SWAPPED);
    o->swapping = true;
}

/* The CPU is idle until the choices come, and the bus from then until the CPU has its sum. */
int moe_await_routing(moe_offload *o)
{
    const moe_backend *ops = o->gpu->ops;
    moe_incoming *next = o->streaming ? NULL : next_to_stage(o);
    if (!next)
        return ops->reached(o->gpu, MOE_FENCE_ROUTED, true);
    int reached;
    do {
        stage_piece(o, next);
        next = next_to_stage(o);
        reached = ops->reached(o->gpu, MOE_FENCE_ROUTED, !next);
    } while (next && !reached);
    send_staged(o);
    return reached;
}

int moe_strike_hits(moe_offload *o, int guest, moe_choice *choices, int count)
{
    int missed = 0;
    for (moe_choice *choice = choices; choice < choices + count; choice++) {
        if (moe_heat_holds(&o->heat, guest * o->heat.experts + choice->expert))
            choice->expert = -1;
        else
            missed++;
    }
    o->counts.choices[MOE_FROM_CACHE] += (uint64_t)(count - missed);
    o->counts.choices[MOE_ON_CPU] += (uint64_t)missed;
    return missed;
}
