/*
 * A layer's experts in a wide step. They are put in one order: those in the cache, those that were
 * sent early, and the others by falling choices. The GPU takes the front, a load at a time, and the
 * CPU takes the end whenever it has no buffer to fill.
 */
#include <string.h>

#include "engine/base/numbers.h"
#include "engine/model/offload/offload.h"

/* An expert is sent early only if it is expected to have this many choices. */
#define LIKELY_CHOICES 4

typedef struct stream {
    moe_offload *o;
    const moe_wide_layer *layer;
    const moe_mlp *in_ram;
    int first_key, ring;

    /* Places in the order. */
    int cached, early, sent, end;
    int next_for_cpu;

    moe_sorting on_host, on_card;
} stream;

static stream stream_of(moe_offload *o, const moe_wide_layer *layer)
{
    return (stream){o,
                    layer,
                    o->guests[layer->guest].in_ram,
                    layer->guest * o->heat.experts,
                    moe_landed_loads(o, o->tokens),
                    .end = 0};
}

/* Appends an expert to the order, behind those from `first` on that have as many choices. */
static void insert(stream *s, int first, int expert, int count)
{
    const moe_sorting_room *room = &s->o->sorting;
    int at = s->end++;
    for (; at > first && room->ordered[at - 1] < count; at--) {
        room->order[at] = room->order[at - 1];
        room->ordered[at] = room->ordered[at - 1];
    }
    room->order[at] = expert;
    room->ordered[at] = count;
}

static moe_layer_work work_from(const stream *s, int first)
{
    const moe_offload *o = s->o;
    moe_layer_work work = {.bytes = (double)o->heat.bytes[s->layer->guest],
                           .weights = moe_expert_weights(s->in_ram),
                           .row_bytes = (double)sizeof(float) * s->layer->tokens * o->limits.width,
                           .load = o->load,
                           .counts = o->sorting.ordered + first,
                           .count = s->end - first};
    for (int i = 0; i < first; i++)
        work.certain += o->sorting.ordered[i];
    return work;
}

/* Loads */

static uint8_t *landing_of(const stream *s, unsigned load)
{
    return s->o->landed + load % s->ring * s->o->load_bytes;
}

static int buffer_is_free(const stream *s, bool wait)
{
    moe_device *gpu = s->o->gpu;
    return gpu->ops->reached(gpu, MOE_FENCE_STAGED + (int)(s->o->loads % MOE_STAGED_LOADS), wait);
}

static size_t offset_in_load(const stream *s, int index)
{
    return moe_load_offset(s->o, s->o->heat.bytes[s->layer->guest], index);
}

static void send_load(const stream *s, const int *experts, int count)
{
    moe_offload *o = s->o;
    const moe_backend *ops = o->gpu->ops;
    const int staged = (int)(o->loads % MOE_STAGED_LOADS), landed = (int)(o->loads % s->ring);
    uint8_t *buffer = o->staged + staged * o->load_bytes, *landing = landing_of(s, o->loads++);
    moe_stage_load(o, s->layer->guest, experts, count, buffer, landing);

    ops->await(o->gpu, MOE_LANE_IN, MOE_FENCE_SPENT + landed);
    ops->ferry(o->gpu, MOE_LANE_IN, landing, buffer, offset_in_load(s, count));
    ops->signal(o->gpu, MOE_LANE_IN, MOE_FENCE_STAGED + staged);
    ops->signal(o->gpu, MOE_LANE_IN, MOE_FENCE_LANDED + landed);
    o->counts.streamed += (uint64_t)count;
}

int moe_stream_early(moe_offload *o, moe_wide_layer *layer)
{
    stream s = stream_of(o, layer);
    for (int expert = 0; expert < o->heat.experts; expert++) {
        const int count = (int)(o->heat.lasting[s.first_key + expert] * (float)layer->tokens);
        if (count >= LIKELY_CHOICES && !moe_heat_holds(&o->heat, s.first_key + expert))
            insert(&s, 0, expert, count);
    }
    const moe_layer_work work = work_from(&s, 0);
    const int wanted = moe_least(moe_split(&o->rates, &work).sent, s.ring * o->load);
    memcpy(layer->early_experts, o->sorting.order, wanted * sizeof(int));
    layer->first_load = o->loads;

    for (layer->early = 0; layer->early < wanted;) {
        const int routed = o->gpu->ops->reached(o->gpu, MOE_FENCE_ROUTED, false);
        if (routed)
            return routed;
        if (buffer_is_free(&s, true) < 0)
            return -1;
        const int count = moe_least(o->load, wanted - layer->early);
        send_load(&s, layer->early_experts + layer->early, count);
        layer->early += count;
    }
    return o->gpu->ops->reached(o->gpu, MOE_FENCE_ROUTED, true);
}

/* Sorting */

static void order_experts(stream *s)
{
    const moe_wide_layer *layer = s->layer;
    const moe_heat *heat = &s->o->heat;
    int *counts = memset(s->o->sorting.counts, 0, heat->experts * sizeof(int));
    for (int i = 0; i < layer->tokens * s->o->limits.used; i++)
        counts[layer->choices[i].expert]++;

    for (int expert = 0; expert < heat->experts; expert++)
        if (counts[expert] && moe_heat_holds(heat, s->first_key + expert))
            insert(s, s->end, expert, counts[expert]);
    s->cached = s->end;
    for (int i = 0; i < layer->early; i++)
        insert(s, s->end, layer->early_experts[i], counts[layer->early_experts[i]]);
    s->early = s->end;
    for (int i = 0; i < s->early; i++)
        counts[s->o->sorting.order[i]] = 0;
    for (int expert = 0; expert < heat->experts; expert++)
        if (counts[expert])
            insert(s, s->early, expert, counts[expert]);

    const moe_layer_work work = work_from(s, s->early);
    s->sent = s->next_for_cpu = s->early + moe_split(&s->o->rates, &work).sent;
}

/* A load has a table of its own. */
static int name_in_table(const stream *s, int place)
{
    if (place < s->cached || place >= s->sent)
        return s->o->sorting.order[place];
    return (place - (place < s->early ? s->cached : s->early)) % s->o->load;
}

static void sort_choices(stream *s)
{
    moe_offload *o = s->o;
    const moe_sorting_room *room = &o->sorting;
    const int tokens = s->layer->tokens;
    const size_t bytes = moe_lay_out_sorting(&s->on_host, &o->limits, tokens, room->pinned);
    moe_lay_out_sorting(&s->on_card, &o->limits, tokens, room->on_card);
    s->on_host.choices = s->layer->choices;
    s->on_card.choices = s->layer->gpu_choices;

    moe_choice_group *groups = (moe_choice_group *)s->on_host.groups;
    int *cursors = room->counts, group = 0;
    for (int place = 0; place < s->end; place++) {
        const int first = room->starts[place], end = first + room->ordered[place];
        for (int at = first; at < end; at += MOE_GROUP_CHOICES)
            groups[group++] = (moe_choice_group){name_in_table(s, place), at,
                                                 moe_least(end - at, MOE_GROUP_CHOICES)};
        cursors[room->order[place]] = first;
        room->starts[place + 1] = end;
        room->group_starts[place + 1] = group;
    }
    int32_t *sorted = (int32_t *)s->on_host.sorted, *places = (int32_t *)s->on_host.places;
    for (int i = 0; i < tokens * o->limits.used; i++) {
        places[i] = cursors[s->layer->choices[i].expert]++;
        sorted[places[i]] = i;
    }
    o->gpu->ops->upload(o->gpu, room->on_card, room->pinned, bytes);
}

/* Computing */

static void compute(stream *s, moe_device *device, const moe_experts *experts, int first, int end,
                    moe_expert_place counted)
{
    const moe_sorting_room *room = &s->o->sorting;
    const bool on_cpu = device == s->o->cpu;
    moe_sorting *all = on_cpu ? &s->on_host : &s->on_card, part = *all;
    part.first = room->starts[first];
    part.count = room->starts[end] - part.first;
    part.groups += room->group_starts[first];
    part.group_count = room->group_starts[end] - room->group_starts[first];
    if (!part.count)
        return;
    device->ops->sorted_experts(device, on_cpu ? s->layer->cpu_sum : s->layer->sum, experts, &part,
                                on_cpu ? s->layer->in : s->layer->gpu_in);
    all->again = true;
    s->o->counts.choices[counted] += (uint64_t)part.count;
}

/* A prompt thus leaves its hottest experts in the cache, at no cost to the bus. */
static void compute_load(stream *s, unsigned load, int first, int end)
{
    moe_offload *o = s->o;
    const int *experts = o->sorting.order + first, landed = (int)(load % s->ring);
    const uint8_t *landing = landing_of(s, load);
    moe_mlp views[MOE_MOST_LOADED];
    for (int i = 0; i < end - first; i++)
        views[i] = moe_expert_at(&s->in_ram[experts[i]], landing + offset_in_load(s, i));

    o->gpu->ops->await(o->gpu, MOE_LANE_MAIN, MOE_FENCE_LANDED + landed);
    compute(s, o->gpu, &(moe_experts){end - first, views, (const moe_mlp *)landing}, first, end,
            MOE_STREAMED);
    for (int i = 0; i < end - first; i++)
        moe_offer_expert(o, s->first_key + experts[i], landing + offset_in_load(s, i));
    o->gpu->ops->signal(o->gpu, MOE_LANE_MAIN, MOE_FENCE_SPENT + landed);
}

static int compute_on_cpu(stream *s, int end)
{
    moe_offload *o = s->o;
    if (s->next_for_cpu == s->sent) {
        if (o->gpu->ops->reached(o->gpu, MOE_FENCE_ROWS, true) < 0)
            return -1;
        o->cpu->ops->clear(o->cpu, s->layer->cpu_sum, (size_t)work_from(s, 0).row_bytes);
    }
    compute(s, o->cpu, &(moe_experts){o->heat.experts, s->in_ram, s->in_ram}, s->next_for_cpu, end,
            MOE_ON_CPU);
    s->next_for_cpu = end;
    return 0;
}

/* As many experts as take the CPU about as long as a load takes the bus, and at least one. */
static int end_of_slice(const stream *s)
{
    const moe_rates *rates = &s->o->rates;
    const moe_layer_work work = work_from(s, 0);
    int end = s->next_for_cpu;
    for (double time = work.load * work.bytes / rates->sent; time > 0 && end < s->end; end++)
        time -= moe_cpu_expert_time(rates, &work, work.counts[end]);
    return end > s->next_for_cpu ? end : end + 1;
}

static int work_until_a_buffer_is_free(stream *s)
{
    int free;
    while (!(free = buffer_is_free(s, s->next_for_cpu == s->end)))
        if (compute_on_cpu(s, end_of_slice(s)))
            return -1;
    return free < 0 ? -1 : 0;
}

static int feed_gpu(stream *s)
{
    moe_offload *o = s->o;
    if (s->cached) {
        const moe_experts cached = moe_cached_experts(o, s->layer->guest);
        compute(s, o->gpu, &cached, 0, s->cached, MOE_FROM_CACHE);
    }
    unsigned load = s->layer->first_load;
    for (int first = s->cached; first < s->early; first += o->load)
        compute_load(s, load++, first, moe_least(first + o->load, s->early));
    for (int first = s->early; first < s->sent; first += o->load) {
        const int end = moe_least(first + o->load, s->sent);
        if (work_until_a_buffer_is_free(s))
            return -1;
        send_load(s, o->sorting.order + first, end - first);
        compute_load(s, load++, first, end);
    }
    return 0;
}

int moe_stream_experts(moe_offload *o, const moe_wide_layer *layer)
{
    const moe_backend *ops = o->gpu->ops;
    stream s = stream_of(o, layer);
    order_experts(&s);
    const size_t rows = (size_t)work_from(&s, 0).row_bytes;
    const bool shared = s.sent < s.end;
    if (shared) {
        ops->ferry(o->gpu, MOE_LANE_OUT, layer->in, layer->gpu_in, rows);
        ops->signal(o->gpu, MOE_LANE_OUT, MOE_FENCE_ROWS);
    }
    sort_choices(&s);
    if (feed_gpu(&s) || (s.next_for_cpu < s.end && compute_on_cpu(&s, s.end)))
        return -1;
    if (shared) {
        ops->ferry(o->gpu, MOE_LANE_IN, layer->landed_sum, layer->cpu_sum, rows);
        ops->signal(o->gpu, MOE_LANE_IN, MOE_FENCE_SUMMED);
        ops->await(o->gpu, MOE_LANE_MAIN, MOE_FENCE_SUMMED);
    }
    return shared;
}
