/* How experts lie in slots and loads, and the memory for them. */
#include "engine/base/numbers.h"
#include "engine/model/offload/offload.h"

/* From so many choices of the average expert, a step is long enough for a deeper ring. */
#define DEEP_CHOICES 96

static size_t matrix_bytes(const moe_matrix *matrix)
{
    return moe_grains(moe_data_bytes(matrix)) + moe_grains(moe_scale_bytes(matrix));
}

size_t moe_expert_bytes(const moe_mlp *expert)
{
    return matrix_bytes(&expert->gate) + matrix_bytes(&expert->up) + matrix_bytes(&expert->down);
}

moe_mlp moe_expert_at(const moe_mlp *expert, const uint8_t *memory)
{
    moe_mlp moved = *expert;
    moe_matrix *const matrices[] = {&moved.gate, &moved.up, &moved.down};
    for (int i = 0; i < 3; i++) {
        moe_matrix *matrix = matrices[i];
        const size_t bytes = matrix_bytes(matrix);
        matrix->data = memory;
        matrix->scales =
            memory && matrix->scales ? memory + moe_grains(moe_data_bytes(matrix)) : NULL;
        memory = memory ? memory + bytes : NULL;
    }
    return moved;
}

int moe_expert_pieces(const moe_mlp *expert, uint8_t *memory, moe_piece *pieces)
{
    const moe_matrix *const matrices[] = {&expert->gate, &expert->up, &expert->down};
    int count = 0;
    for (int i = 0; i < 3; memory += matrix_bytes(matrices[i++])) {
        const moe_matrix *matrix = matrices[i];
        pieces[count++] = (moe_piece){memory, matrix->data, moe_data_bytes(matrix)};
        if (matrix->scales)
            pieces[count++] = (moe_piece){memory + moe_grains(moe_data_bytes(matrix)),
                                          matrix->scales, moe_scale_bytes(matrix)};
    }
    return count;
}

int moe_load_size(int experts)
{
    return moe_least((experts + 15) / 16, MOE_MOST_LOADED);
}

/* The deeper part is worth having only if the cache can use it at other times. */
int moe_landed_loads(const moe_offload *o, int tokens)
{
    const bool deep = o->caches && tokens * o->limits.used >= DEEP_CHOICES * o->limits.experts;
    return deep ? MOE_MOST_LANDED : MOE_LANDED_LOADS;
}

/* Experts lie as closely as their size allows, since all between them crosses the bus too. */
size_t moe_load_offset(const moe_offload *o, size_t expert_bytes, int index)
{
    return moe_grains(o->load * sizeof(moe_mlp)) + index * expert_bytes;
}

void moe_stage_load(const moe_offload *o, int guest, const int *experts, int count, uint8_t *buffer,
                    const uint8_t *landing)
{
    moe_piece pieces[MOE_MOST_LOADED * MOE_EXPERT_PIECES];
    int piece_count = 0;
    for (int i = 0; i < count; i++) {
        const moe_mlp *expert = &o->guests[guest].in_ram[experts[i]];
        const size_t offset = moe_load_offset(o, o->heat.bytes[guest], i);
        ((moe_mlp *)buffer)[i] = moe_expert_at(expert, landing + offset);
        piece_count += moe_expert_pieces(expert, buffer + offset, pieces + piece_count);
    }
    moe_cpu_copy(o->cpu, pieces, piece_count);
}

size_t moe_lay_out_sorting(moe_sorting *sorting, const moe_limits *limits, int tokens,
                           const uint8_t *memory)
{
    const size_t choices = (size_t)tokens * limits->used;
    const size_t span = moe_grains(choices * sizeof(int32_t));
    if (memory)
        *sorting = (moe_sorting){.tokens = tokens,
                                 .used = limits->used,
                                 .sorted = (const int32_t *)memory,
                                 .places = (const int32_t *)(memory + span),
                                 .groups = (const moe_choice_group *)(memory + 2 * span)};
    return 2 * span + moe_most_groups(choices, limits->experts) * sizeof(moe_choice_group);
}

typedef struct sources {
    moe_reserver *ram, *pinned, *work, *cache;
} sources;

static void reserve_streams(moe_offload *o, const sources *from)
{
    const int experts = o->limits.experts;
    o->load = moe_load_size(experts);
    o->load_bytes = moe_load_offset(o, o->largest, o->load);
    o->staged = moe_reserve_pinned(from->pinned, MOE_STAGED_LOADS * o->load_bytes);
    o->landed = moe_reserve(from->work, moe_landed_loads(o, o->limits.tokens), o->load_bytes);

    moe_sorting_room *room = &o->sorting;
    int **const arrays[] = {&room->counts, &room->order, &room->ordered, &room->starts,
                            &room->group_starts};
    for (int i = 0; i < MOE_COUNT(arrays); i++)
        *arrays[i] = moe_reserve(from->ram, experts + 1, sizeof(int));
    const size_t bytes = moe_lay_out_sorting(NULL, &o->limits, o->limits.tokens, NULL);
    room->pinned = moe_reserve_pinned(from->pinned, bytes);
    room->on_card = moe_reserve(from->work, 1, bytes);
}

static void reserve_cache(moe_offload *o, size_t pool_bytes, const sources *from)
{
    const size_t table_bytes = sizeof(moe_mlp) * o->heat.layers * o->heat.experts;
    o->pool = pool_bytes ? moe_reserve(from->cache, 1, pool_bytes) : NULL;
    o->arriving = moe_reserve_pinned(from->pinned, MOE_MOST_SWAPS * o->largest);
    o->views = moe_reserve_pinned(from->pinned, table_bytes);
    o->table = moe_reserve(from->work, 1, table_bytes);
}

void moe_reserve_offload(moe_forward *forward, const moe_weights *weights, int home,
                         moe_accounts *all, moe_reserver *pinned)
{
    const moe_placement *placement = &forward->capacity.placement;
    const sources from = {&all[MOE_CPU].work, pinned, &all[home].work, &all[home].cache};
    moe_offload o = {.gpu = forward->stages[home].device,
                     .cpu = forward->stages[MOE_CPU].device,
                     .caches = placement->caches};
    int guests = 0;
    for (int i = 0; i < moe_layer_count(weights); i++) {
        if (!moe_is_guest(weights, placement, i, home))
            continue;
        o.largest = moe_most_size(o.largest, moe_expert_bytes(weights->layers[i].experts));
        guests++;
    }
    if (!guests)
        return;

    o.limits = moe_limits_of(weights, &forward->capacity, home);
    o.guests = moe_reserve(from.ram, guests, sizeof(moe_guest));
    o.heat = moe_heat_reserve(guests, weights->shape.experts, from.ram);
    if (placement->streams)
        reserve_streams(&o, &from);
    if (placement->caches)
        reserve_cache(&o, placement->cache_bytes[home - 1], &from);
    moe_offload *kept = moe_reserve(from.ram, 1, sizeof(o));
    if (kept)
        *kept = o;
    forward->stages[home].offload = kept;
}
