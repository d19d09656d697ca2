/* Hands each tensor to the device that will use it, or only counts it, or says where it lies. */
#include <stdlib.h>

#include "engine/base/numbers.h"
#include "engine/model/pass.h"
#include "engine/model/sieve.h"

typedef enum {
    SMALL, /* not in a mapped file */
    DENSE,
    EXPERT,
} tensor_kind;

/* Meets every tensor, and replaces its address with what `visit` returns. */
typedef struct visitor {
    const void *(*visit)(struct visitor *self, int home, tensor_kind kind, moe_mapping bytes);
} visitor;

static const void *visit(visitor *v, int home, tensor_kind kind, const void *data, size_t size)
{
    return data ? v->visit(v, home, kind, (moe_mapping){data, size}) : NULL;
}

static void visit_floats(visitor *v, int home, const float **floats, size_t count)
{
    *floats = visit(v, home, SMALL, *floats, count * sizeof(float));
}

static void visit_matrix(visitor *v, int home, tensor_kind kind, moe_matrix *matrix)
{
    matrix->data = visit(v, home, kind, matrix->data, moe_data_bytes(matrix));
    matrix->scales = visit(v, home, kind, matrix->scales, moe_scale_bytes(matrix));
}

/* All of a layer but its routed experts. */
static void visit_layer(visitor *v, moe_homes homes, moe_layer *layer, const moe_shape *shape)
{
    moe_attention_weights *attention = &layer->attention;
    moe_deltanet_weights *deltanet = &layer->deltanet;
    moe_matrix *const matrices[] = {MOE_DENSE_MATRICES(layer)};
    for (int i = 0; i < MOE_COUNT(matrices); i++)
        visit_matrix(v, homes.dense, DENSE, matrices[i]);

    visit_floats(v, homes.dense, &layer->mixer_gain, shape->width);
    visit_floats(v, homes.dense, &layer->ffn_gain, shape->width);
    visit_floats(v, homes.memory, &attention->query_gain, shape->head_size);
    visit_floats(v, homes.memory, &attention->key_gain, shape->head_size);
    visit_floats(v, homes.memory, &deltanet->conv, (size_t)shape->conv_taps * deltanet->mixed.rows);
    visit_floats(v, homes.memory, &deltanet->decay, shape->value_heads);
    visit_floats(v, homes.memory, &deltanet->dt_bias, shape->value_heads);
    visit_floats(v, homes.memory, &deltanet->gain, shape->state_size);
}

static moe_mlp visit_expert(visitor *v, int home, moe_mlp expert)
{
    visit_matrix(v, home, EXPERT, &expert.gate);
    visit_matrix(v, home, EXPERT, &expert.up);
    visit_matrix(v, home, EXPERT, &expert.down);
    return expert;
}

static void visit_ends(visitor *v, const moe_placement *placement, moe_weights *weights)
{
    const bool tied = weights->embedding.data == weights->head.data;
    visit_floats(v, moe_head_home(placement), &weights->final_gain, weights->shape.width);
    visit_matrix(v, moe_head_home(placement), DENSE, &weights->head);
    if (tied)
        weights->embedding = weights->head;
    else
        visit_matrix(v, MOE_CPU, DENSE, &weights->embedding);

    moe_mtp *mtp = &weights->mtp;
    visit_matrix(v, moe_head_home(placement), DENSE, &mtp->join);
    visit_floats(v, moe_head_home(placement), &mtp->embedding_gain, weights->shape.width);
    visit_floats(v, moe_head_home(placement), &mtp->hidden_gain, weights->shape.width);
    visit_floats(v, moe_head_home(placement), &mtp->final_gain, weights->shape.width);
}

typedef struct placer {
    visitor visitor;
    moe_accounts *accounts;
    const moe_gpus *gpus;
    moe_error *err;
    size_t copies; /* how many tensors the one being counted stands for */
    bool stopped, refused;
    const moe_matrix *sieved; /* the head, if it needs a sieve */
    void *sieve_block;
} placer;

static bool make_sieve(const placer *p, int home)
{
    if (home == MOE_CPU)
        return moe_sieve_fill(p->sieve_block, p->sieved);
    moe_device *gpu = p->accounts[home].work.device;
    const size_t size = moe_sieve_bytes(p->sieved);
    void *block = calloc(1, size);
    const bool made = block && moe_sieve_fill(block, p->sieved);
    if (made)
        gpu->ops->write(gpu, p->sieve_block, block, size);
    free(block);
    return made;
}

static const void *place(visitor *self, int home, tensor_kind kind, moe_mapping bytes)
{
    placer *p = (placer *)self;
    moe_reserver *account = kind == EXPERT ? &p->accounts[home].experts : &p->accounts[home].dense;
    if (home != MOE_CPU)
        account->bytes += p->copies * moe_grains(bytes.size);
    else if (kind != SMALL)
        account->bytes += p->copies * bytes.size;
    if (!account->device || p->stopped)
        return NULL;

    const bool sieves = p->sieved && bytes.data == p->sieved->data;
    const moe_gpus *told = (home != MOE_CPU && kind != SMALL) || sieves ? p->gpus : NULL;
    if (told && told->uploading && told->uploading(told->context, bytes, p->err)) {
        p->stopped = p->refused = true;
        return NULL;
    }
    const void *placed = account->device->ops->place(account->device, bytes.data, bytes.size);
    if (!placed || (sieves && !make_sieve(p, home)))
        p->stopped = account->failed = true;
    else if (told && told->uploaded && home != MOE_CPU)
        told->uploaded(told->context, bytes);
    return placed;
}

static moe_experts place_experts(placer *p, int home, const moe_mlp *experts, int count)
{
    moe_mlp *views = moe_reserve(&p->accounts[MOE_CPU].work, count, sizeof(moe_mlp));
    if (views) {
        for (int i = 0; i < count; i++)
            views[i] = visit_expert(&p->visitor, home, experts[i]);
    } else {
        /* Only counting, or out of RAM. moe_weights_bind() saw to it that they are alike. */
        p->stopped = true;
        p->copies = count;
        visit_expert(&p->visitor, home, *experts);
        p->copies = 1;
    }
    const moe_mapping table = {views, count * sizeof(moe_mlp)};
    return (moe_experts){count, views, place(&p->visitor, home, SMALL, table)};
}

int moe_place_weights(moe_forward *forward, const moe_weights *weights, moe_accounts *accounts,
                      const moe_gpus *gpus, moe_error *err)
{
    const moe_shape *shape = &weights->shape;
    const moe_placement *placement = &forward->capacity.placement;
    placer p = {.visitor = {place},
                .accounts = accounts,
                .gpus = gpus,
                .err = err,
                .copies = 1,
                .sieved = weights->trunk ? &weights->head : NULL,
                .sieve_block = forward->mtp.sieve_block};

    moe_weights ends = *weights;
    visit_ends(&p.visitor, placement, &ends);
    forward->embedding_home = moe_embedding_home(weights, placement);
    forward->embedding = ends.embedding;
    forward->head = ends.head;
    forward->final_gain = ends.final_gain;
    forward->mtp.weights = ends.mtp;
    if (forward->mtp.sieve_block)
        forward->mtp.sieve = moe_sieve_in(forward->mtp.sieve_block, &ends.head);

    for (int i = 0; i < moe_layer_count(weights); i++) {
        const moe_homes homes = moe_layer_homes(weights, placement, i);
        moe_layer layer = weights->layers[i];
        moe_experts experts = {0};
        visit_layer(&p.visitor, homes, &layer, shape);
        if (layer.experts)
            experts = place_experts(&p, homes.experts, layer.experts, shape->experts);
        layer.experts = experts.views;
        if (forward->layers) {
            forward->layers[i].weights = layer;
            forward->layers[i].experts = experts;
        }
    }
    return p.refused ? -1 : 0;
}

typedef struct lister {
    visitor visitor;
    moe_residence residence;
    moe_mapping *ranges; /* NULL while they are counted */
    int count;
} lister;

static const void *list(visitor *self, int home, tensor_kind kind, moe_mapping bytes)
{
    lister *l = (lister *)self;
    if (kind != SMALL && (home == MOE_CPU) == (l->residence == MOE_READ_BY_CPU)) {
        if (l->ranges)
            l->ranges[l->count] = bytes;
        l->count++;
    }
    return bytes.data;
}

static void list_all(lister *l, const moe_weights *weights, const moe_placement *placement)
{
    moe_weights ends = *weights;
    l->count = 0;
    visit_ends(&l->visitor, placement, &ends);
    for (int i = 0; i < moe_layer_count(weights); i++) {
        const moe_homes homes = moe_layer_homes(weights, placement, i);
        moe_layer layer = weights->layers[i];
        visit_layer(&l->visitor, homes, &layer, &weights->shape);
        for (int expert = 0; layer.experts && expert < weights->shape.experts; expert++)
            visit_expert(&l->visitor, homes.experts, layer.experts[expert]);
    }
}

static uintptr_t start_of(const moe_mapping *range)
{
    return (uintptr_t)range->data;
}

static int by_address(const void *a, const void *b)
{
    return (start_of(a) > start_of(b)) - (start_of(a) < start_of(b));
}

moe_mapping *moe_placement_ranges(const moe_weights *weights, const moe_placement *placement,
                                  moe_residence residence, int *count)
{
    lister l = {.visitor = {list}, .residence = residence};
    list_all(&l, weights, placement);
    l.ranges = calloc(l.count + 1, sizeof(moe_mapping));
    *count = 0;
    if (!l.ranges)
        return NULL;
    list_all(&l, weights, placement);
    qsort(l.ranges, l.count, sizeof(moe_mapping), by_address);

    moe_mapping *last = NULL;
    for (const moe_mapping *next = l.ranges; next < l.ranges + l.count; next++) {
        if (!last || start_of(next) > start_of(last) + last->size) {
            last = &l.ranges[(*count)++];
            *last = *next;
        } else if (start_of(next) + next->size > start_of(last) + last->size) {
            last->size = start_of(next) + next->size - start_of(last);
        }
    }
    return l.ranges;
}
