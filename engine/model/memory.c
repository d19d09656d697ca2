/* The memory of a forward pass other than its weights. The same code counts it and reserves it. */
#include "engine/base/numbers.h"
#include "engine/model/offload/offload.h"
#include "engine/model/sieve.h"

/* What one device is given to do. */
typedef struct duties {
    bool layers; /* it has the dense part of some */
    bool attention, deltanet, experts;
    bool others_attention, others_experts; /* of layers whose dense part is elsewhere */
    int hidden;                            /* as in moe_limits */
} duties;

static duties duties_of(const moe_weights *weights, const moe_placement *placement, int home)
{
    duties given = {0};
    for (int i = 0; i < moe_layer_count(weights); i++) {
        const moe_layer *layer = &weights->layers[i];
        const moe_homes homes = moe_layer_homes(weights, placement, i);
        const bool own = homes.dense == home;
        if (own) {
            given.layers = true;
            given.hidden = moe_most(given.hidden, layer->dense.down.cols);
        }
        if (homes.memory == home) {
            given.attention |= layer->mixer == MOE_MIXER_ATTENTION;
            given.deltanet |= layer->mixer == MOE_MIXER_DELTANET;
            given.others_attention |= !own;
        }
        if (layer->experts &&
            (homes.experts == home || moe_is_guest(weights, placement, i, home))) {
            const int routed = weights->shape.experts_used * layer->experts->down.cols;
            given.experts = true;
            given.others_experts |= !own;
            given.hidden = moe_most(given.hidden, routed);
        }
    }
    return given;
}

static size_t mixer_result_width(const moe_shape *shape)
{
    return moe_most_size((size_t)shape->heads * shape->head_size,
                         (size_t)shape->value_heads * shape->state_size);
}

moe_limits moe_limits_of(const moe_weights *weights, const moe_capacity *capacity, int home)
{
    const moe_shape *shape = &weights->shape;
    const duties given = duties_of(weights, &capacity->placement, home);
    moe_limits limits = {
        .tokens = capacity->tokens,
        .inputs = (int)moe_most_size(shape->width, given.layers ? mixer_result_width(shape) : 0),
        .hidden = given.hidden,
        .width = shape->width,
        .runs = capacity->runs,
    };
    if (given.experts) {
        limits.experts = shape->experts;
        limits.used = shape->experts_used;
    }
    if (given.attention) {
        limits.heads = shape->heads;
        limits.kv_heads = shape->kv_heads;
        limits.head_size = shape->head_size;
    }
    if (given.deltanet) {
        limits.key_heads = shape->key_heads;
        limits.value_heads = shape->value_heads;
        limits.state_size = shape->state_size;
        limits.drafted_state = capacity->drafts ? shape->state_size : 0;
    }
    if (home == moe_head_home(&capacity->placement)) {
        limits.vocab = shape->vocab;
        limits.filters = capacity->outputs;
        limits.sifted = weights->trunk ? capacity->runs : 0;
    }
    return limits;
}

/* Where a stage's buffers come from. `pinned` is NULL unless it is the CPU's and there is a GPU. */
typedef struct supply {
    moe_reserver *own, *pinned;
} supply;

void *moe_reserve_pinned(moe_reserver *pinned, size_t size)
{
    pinned->bytes += moe_grains(size);
    if (!pinned->device)
        return NULL;
    void *memory = pinned->device->ops->allocate_host(pinned->device, size);
    pinned->failed |= !memory;
    return memory;
}

/* `copied` says that the buffer's contents cross the bus. */
static void *take(const supply *from, bool copied, size_t size)
{
    return copied && from->pinned ? moe_reserve_pinned(from->pinned, size)
                                  : moe_reserve(from->own, 1, size);
}

static size_t normed_bytes(const moe_shape *shape, int tokens)
{
    return moe_rows_span(tokens, shape->width) +
           (size_t)tokens * shape->experts_used * sizeof(moe_choice);
}

static size_t projected_bytes(const moe_shape *shape, int tokens, bool attention_only)
{
    const size_t queries = (size_t)shape->heads * shape->head_size * (1 + shape->gated_attention);
    const size_t attention = moe_rows_span(tokens, queries) +
                             2 * moe_rows_span(tokens, (size_t)shape->kv_heads * shape->head_size);
    const size_t deltanet =
        moe_rows_span(tokens, moe_deltanet_channels(shape->key_heads, shape->value_heads,
                                                    shape->state_size)) +
        moe_rows_span(tokens, (size_t)shape->value_heads * shape->state_size) +
        2 * moe_rows_span(tokens, shape->value_heads);
    return attention_only ? attention : moe_most_size(attention, deltanet);
}

static void reserve_activations(moe_stage *stage, const moe_shape *shape, int tokens,
                                const duties *given, const supply *from)
{
    const size_t rows = moe_rows_span(tokens, shape->width);

    stage->x = take(from, true, rows);
    if (given->layers || given->others_experts) {
        stage->normed = take(from, given->others_experts, normed_bytes(shape, tokens));
        stage->mixed = take(from, given->others_experts, rows);
    }
    if (given->layers || given->others_attention) {
        stage->projected =
            take(from, given->others_attention, projected_bytes(shape, tokens, !given->layers));
        stage->mixer_result =
            take(from, given->others_attention, moe_rows_span(tokens, mixer_result_width(shape)));
    }
    if (given->layers && shape->experts) {
        stage->router_logits = take(from, false, moe_rows_span(tokens, shape->experts));
        stage->dense_gates = take(from, false, moe_rows_span(tokens, 1));
    }
}

moe_mapping moe_activation(const moe_stage *stage, const moe_shape *shape, int which, int tokens)
{
    const size_t rows = moe_rows_span(tokens, shape->width);
    const moe_mapping arrays[MOE_ACTIVATIONS] = {
        {stage->x, rows},
        {stage->mixed, rows},
        {stage->normed, normed_bytes(shape, tokens)},
        {stage->projected, projected_bytes(shape, tokens, false)},
        {stage->mixer_result, moe_rows_span(tokens, mixer_result_width(shape))},
    };
    return arrays[which];
}

static moe_selection_room reserve_selection(int filters, int vocab, const supply *from)
{
    moe_selection_room room;
    room.filters = take(from, true, filters * sizeof(moe_filter));
    room.edits = take(from, true, filters * sizeof(moe_edit) * MOE_EDITS);
    room.masks = take(from, true, filters * sizeof(uint32_t) * moe_mask_words(vocab));
    room.lists = take(from, true, filters * sizeof(moe_shortlist));
    return room;
}

static void reserve_stage(moe_forward *f, const moe_weights *weights, int home, const supply *from)
{
    const moe_shape *shape = &weights->shape;
    const moe_capacity *room = &f->capacity;
    const moe_step_counts most = {room->runs, room->tokens, room->slots, room->outputs,
                                  .followed = weights->trunk ? room->tokens : 0};
    const duties given = duties_of(weights, &room->placement, home);
    moe_stage *stage = &f->stages[home];

    stage->attends = given.attention;
    stage->inputs = take(from, true, moe_inputs_bytes(shape, &most));
    /* Sequences may share pages, so each can list them all. */
    if (home == MOE_CPU || stage->attends)
        stage->pages = take(from, true, (size_t)room->slots * room->pages * sizeof(int32_t));
    reserve_activations(stage, shape, room->tokens, &given, from);
    if (home != MOE_CPU)
        stage->other_x = take(from, false, moe_rows_span(1, shape->width));

    if (home != MOE_CPU && home != moe_head_home(&room->placement))
        return;
    stage->logits = take(from, true, moe_rows_span(room->outputs, shape->vocab));
    if (weights->trunk)
        stage->guesses =
            take(from, true, sizeof(moe_guess) * room->runs * moe_sieve_for(&weights->head).lots);
    if (room->placement.gpu_count)
        *(home == MOE_CPU ? &f->on_host : &f->on_gpu) =
            reserve_selection(room->outputs, shape->vocab, from);
}

static moe_journal reserve_journal(const moe_shape *shape, size_t drafts, moe_reserver *from)
{
    const size_t channels =
        moe_deltanet_channels(shape->key_heads, shape->value_heads, shape->state_size);
    moe_journal journal;
    journal.mixed = moe_reserve(from, drafts * channels, sizeof(float));
    journal.alpha = moe_reserve(from, drafts * shape->value_heads, sizeof(float));
    journal.beta = moe_reserve(from, drafts * shape->value_heads, sizeof(float));
    return journal;
}

static void reserve_mtp(moe_forward *f, const moe_weights *weights, moe_accounts *accounts,
                        const supply *host)
{
    const moe_capacity *room = &f->capacity;
    const int home = moe_head_home(&room->placement);
    const size_t width = weights->shape.width;
    moe_reserver *own = &accounts[home].work;
    f->mtp.hidden =
        moe_reserve(own, 1, moe_rows_span(moe_first_hidden(room) + room->tokens, width));
    f->mtp.sieve_block = moe_reserve(own, 1, moe_sieve_bytes(&weights->head));
    f->mtp.drafted_rows = moe_reserve(host->own, room->slots, sizeof(int));
    if (moe_embedding_home(weights, &room->placement) != home)
        f->mtp.embedded = take(host, true, moe_rows_span(room->tokens, width));
}

static moe_placed_layer reserve_layer(const moe_weights *weights, const moe_capacity *room,
                                      int index, moe_accounts *accounts)
{
    const moe_shape *shape = &weights->shape;
    moe_placed_layer layer = {.homes = moe_layer_homes(weights, &room->placement, index)};
    moe_accounts *home = &accounts[layer.homes.memory];
    if (weights->layers[index].mixer == MOE_MIXER_DELTANET) {
        layer.states = moe_reserve(&home->states, room->slots, moe_layer_state_bytes(shape));
        if (room->drafts)
            layer.journal = reserve_journal(shape, room->drafts, &home->work);
    } else {
        layer.key_pages =
            moe_reserve(&home->kv, room->pages, moe_plane_bytes(shape, room->key_type));
        layer.value_pages =
            moe_reserve(&home->kv, room->pages, moe_plane_bytes(shape, room->value_type));
    }
    return layer;
}

void moe_reserve_memory(moe_forward *forward, const moe_weights *weights, moe_accounts *accounts,
                        moe_reserver *pinned)
{
    const moe_capacity *room = &forward->capacity;
    const int gpus = room->placement.gpu_count;
    const supply host = {&accounts[MOE_CPU].work, gpus ? pinned : NULL};
    reserve_stage(forward, weights, MOE_CPU, &host);
    for (int home = 1; home <= gpus; home++) {
        reserve_stage(forward, weights, home, &(supply){&accounts[home].work, NULL});
        moe_reserve_offload(forward, weights, home, accounts, pinned);
    }
    if (gpus && !room->placement.cpu_kv)
        forward->parcel =
            take(&host, true, moe_page_bytes(weights, room->key_type, room->value_type));
    forward->shortlisting = (moe_shortlisting){.tokens = weights->shape.vocab,
                                               .filters = forward->on_host.filters,
                                               .edits = forward->on_host.edits,
                                               .masks = forward->on_host.masks,
                                               .lists = forward->on_host.lists};

    if (weights->trunk)
        reserve_mtp(forward, weights, accounts, &host);
    forward->layers =
        moe_reserve(&accounts[MOE_CPU].work, moe_layer_count(weights), sizeof(moe_placed_layer));
    for (int i = 0; i < moe_layer_count(weights); i++) {
        const moe_placed_layer layer = reserve_layer(weights, room, i, accounts);
        if (forward->layers)
            forward->layers[i] = layer;
    }
}

moe_footprint moe_forward_footprint(const moe_weights *weights, const moe_capacity *capacity)
{
    moe_forward counted = {.capacity = *capacity};
    moe_accounts accounts[MOE_MAX_HOMES] = {0};
    moe_reserver pinned = {0};
    moe_reserve_memory(&counted, weights, accounts, &pinned);
    moe_place_weights(&counted, weights, accounts, NULL, NULL);

    const int gpus = capacity->placement.gpu_count;
    moe_footprint footprint = {.pinned = pinned.bytes + gpus * MOE_GPU_STAGING_BYTES};
    for (int home = 0; home <= gpus; home++) {
        const moe_limits limits = moe_limits_of(weights, capacity, home);
        const moe_accounts *taken = &accounts[home];
        moe_holding *held = home == MOE_CPU ? &footprint.cpu : &footprint.gpus[home - 1];
        *held = (moe_holding){taken->dense.bytes,  taken->experts.bytes, taken->kv.bytes,
                              taken->states.bytes, taken->work.bytes,    taken->cache.bytes};
        held->work += home == MOE_CPU
                          ? moe_cpu_workspace(&capacity->cpu, &limits) + footprint.pinned
                          : moe_gpu_workspace(&limits);
    }
    footprint.ram = footprint.cpu.kv + footprint.cpu.states + footprint.cpu.work;
    return footprint;
}
