#include "engine/plan/estimate.h"

#include <math.h>

#include "engine/base/numbers.h"
#include "engine/model/offload/offload.h"

#define HAND_OFF_SECONDS 30e-6
#define CORE_MULTIPLIES 35e9

/* Of adaptive caches on the 35B, by the share that they hold, as other engines have published. */
static const struct {
    double share, hits;
} published[] = {{0, 0}, {0.07, 0.41}, {0.11, 0.56}, {0.16, 0.65}, {0.33, 0.81}, {1, 1}};

static double hits_at(double share)
{
    if (share >= 1)
        return 1;
    size_t i = 1;
    while (published[i].share < share)
        i++;
    const double along =
        (share - published[i - 1].share) / (published[i].share - published[i - 1].share);
    return published[i - 1].hits + along * (published[i].hits - published[i - 1].hits);
}

typedef struct amount {
    double bytes, weights;
} amount;

static amount sum_of(const moe_matrix *const *matrices, int count)
{
    amount sum = {0};
    for (int i = 0; i < count; i++) {
        sum.bytes += (double)(moe_data_bytes(matrices[i]) + moe_scale_bytes(matrices[i]));
        sum.weights += (double)matrices[i]->rows * matrices[i]->cols;
    }
    return sum;
}

static amount dense_part(const moe_layer *layer)
{
    const moe_matrix *const matrices[] = {MOE_DENSE_MATRICES(layer)};
    return sum_of(matrices, MOE_COUNT(matrices));
}

typedef struct estimator {
    const moe_weights *weights;
    const moe_engine_plan *engine;
    const moe_placement *placement;
    const moe_hardware *given;
    moe_rates rates;
    moe_footprint narrow; /* of decoding, which lends the other activations to the cache */
} estimator;

static double read_time(const estimator *e, int home, double bytes)
{
    return bytes / (home == MOE_CPU ? e->given->ram : e->given->gpu);
}

static double product_time(const estimator *e, int home, amount read, double tokens)
{
    const double rate = home == MOE_CPU ? e->rates.cpu_multiplies : e->rates.gpu_multiplies;
    return fmax(read_time(e, home, read.bytes), read.weights * tokens / rate);
}

/* The share of a GPU's guests that its cache holds. Saved prompts soon take all the KV pages. */
static double cached_share(const estimator *e, int home, bool activations)
{
    if (!e->placement->caches)
        return 0;
    double all = 0;
    for (int i = 0; i < moe_layer_count(e->weights); i++)
        if (moe_is_guest(e->weights, e->placement, i, home))
            all +=
                (double)moe_expert_bytes(e->weights->layers[i].experts) * e->weights->shape.experts;
    const moe_holding *held = &e->engine->footprint.gpus[home - 1];
    const size_t lent = held->work - e->narrow.gpus[home - 1].work;
    return all ? fmin((double)(held->cache + activations * lent) / all, 1) : 0;
}

static double decode_layer(const estimator *e, int index, int context)
{
    const moe_shape *shape = &e->weights->shape;
    const moe_layer *layer = &e->weights->layers[index];
    const moe_capacity *room = &e->engine->capacity;
    const moe_homes homes = moe_layer_homes(e->weights, e->placement, index);
    const size_t page =
        moe_plane_bytes(shape, room->key_type) + moe_plane_bytes(shape, room->value_type);
    const double remembered = layer->mixer == MOE_MIXER_ATTENTION
                                  ? (double)page * context / MOE_PAGE_TOKENS
                                  : 2.0 * (double)moe_layer_state_bytes(shape);
    const double dense = read_time(e, homes.dense, dense_part(layer).bytes) +
                         read_time(e, homes.memory, remembered) +
                         (homes.memory != homes.dense) * HAND_OFF_SECONDS;
    const double routed =
        layer->experts ? (double)moe_expert_bytes(layer->experts) * shape->experts_used : 0;
    if (!routed || homes.experts == homes.dense)
        return dense + read_time(e, homes.experts, routed);
    const double hits = hits_at(cached_share(e, homes.dense, true));
    return dense + HAND_OFF_SECONDS +
           fmax(read_time(e, MOE_CPU, routed * (1 - hits)),
                read_time(e, homes.dense, routed * hits));
}

static double decode_speed(const estimator *e, int context)
{
    const amount head = sum_of((const moe_matrix *[]){&e->weights->head}, 1);
    double time = read_time(e, moe_head_home(e->placement), head.bytes);
    for (int i = 0; i < e->weights->shape.layers; i++)
        time += decode_layer(e, i, context);
    return 1 / time;
}

/* With every expert chosen equally often. */
static double prefill_experts(const estimator *e, int index, int tokens)
{
    const moe_shape *shape = &e->weights->shape;
    const moe_mlp *expert = e->weights->layers[index].experts;
    const moe_homes homes = moe_layer_homes(e->weights, e->placement, index);
    const int choices = tokens * shape->experts_used;
    const int chosen = moe_least(choices, shape->experts);
    const amount one = {(double)moe_expert_bytes(expert), moe_expert_weights(expert)};
    if (homes.experts == homes.dense || !e->placement->streams ||
        tokens < moe_switch_point(&e->rates, one.bytes, one.weights))
        return chosen * product_time(e, homes.experts, one, (double)choices / chosen);

    int counts[MOE_MAX_EXPERTS];
    for (int i = 0; i < chosen; i++)
        counts[i] = choices / chosen + (i < choices % chosen);
    const int cached = (int)(chosen * cached_share(e, homes.dense, false));
    const moe_layer_work work = {.bytes = one.bytes,
                                 .weights = one.weights,
                                 .row_bytes = (double)sizeof(float) * tokens * shape->width,
                                 .load = moe_load_size(shape->experts),
                                 .certain = cached * (choices / chosen),
                                 .counts = counts,
                                 .count = chosen - cached};
    return moe_split(&e->rates, &work).seconds;
}

static double prefill_speed(const estimator *e)
{
    const int tokens = e->engine->capacity.tokens;
    double time = 0;
    for (int i = 0; i < e->weights->shape.layers; i++) {
        const moe_layer *layer = &e->weights->layers[i];
        time += product_time(e, moe_layer_homes(e->weights, e->placement, i).dense,
                             dense_part(layer), tokens);
        time += layer->experts ? prefill_experts(e, i, tokens) : 0;
    }
    return tokens / time;
}

moe_estimate moe_estimate_speed(const moe_allotment *plan, int engine, const moe_hardware *given)
{
    const moe_engine_plan *own = &plan->engines[engine];
    const moe_placement *placement = &own->capacity.placement;
    /* Staging reads and writes each byte. */
    const moe_rates rates = {given->ram / 2, given->bus, given->ram,
                             own->capacity.cpu.batch_threads * CORE_MULTIPLIES,
                             given->gpu_operations / 2};
    moe_capacity narrow = own->capacity;
    narrow.tokens = moe_least(narrow.tokens, MOE_NARROW_TOKENS);
    const estimator e = {.weights = plan->weights,
                         .engine = own,
                         .placement = placement,
                         .given = given,
                         .rates = rates,
                         .narrow = moe_forward_footprint(plan->weights, &narrow)};
    return (moe_estimate){
        decode_speed(&e, 0), decode_speed(&e, plan->quotas.context), prefill_speed(&e),
        placement->gpu_count ? hits_at(cached_share(&e, placement->gpu_count, true)) : 0};
}
