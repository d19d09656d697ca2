/*
 * One layer for every architecture and placement: a mixer, then a feed-forward part. A GPU hands
 * work to the CPU with one copy each way and one wait. The CPU's pinned buffers serve every such
 * hand-off: each is next written only after a wait on the GPU that last copied it.
 */
#include "engine/model/layer.h"

static size_t row_bytes(const moe_pass *p, size_t width)
{
    return p->tokens * width * sizeof(float);
}

static void *packed_after(const moe_pass *p, float *rows, size_t width)
{
    return (uint8_t *)rows + moe_rows_span(p->tokens, width);
}

static void upload(const moe_stage *gpu, void *to, const void *host, size_t size)
{
    gpu->device->ops->upload(gpu->device, to, host, size);
}

static void download(const moe_stage *gpu, void *host, const void *from, size_t size)
{
    gpu->device->ops->download(gpu->device, host, from, size);
}

int moe_move_to(moe_pass *p, const moe_stage *next)
{
    const size_t size = row_bytes(p, p->f->shape.width);
    if (next == p->at)
        return 0;
    if (p->at != p->cpu) {
        download(p->at, p->cpu->x, p->at->x, size);
        if (moe_stage_wait(p->at, p->err))
            return -1;
    }
    if (next != p->cpu)
        upload(next, next->x, p->cpu->x, size);
    p->at = next;
    return 0;
}

void moe_add_norm(const moe_pass *p, const float *addend, const float *gain)
{
    const moe_stage *s = p->at;
    s->device->ops->add_norm(s->device, s->normed, s->x, addend, gain, p->f->shape.eps,
                             p->f->shape.width, p->tokens);
}

void moe_settle_and_norm(moe_pass *p, const float *gain)
{
    if (p->owed)
        upload(p->at, p->at->mixed, p->cpu->mixed, row_bytes(p, p->f->shape.width));
    moe_add_norm(p, p->owed ? p->at->mixed : NULL, gain);
    p->owed = false;
}

void moe_project(const moe_pass *p, const moe_product *products, int count, const float *in)
{
    p->at->device->ops->project(p->at->device, products, count, in, p->tokens);
}

static moe_attention attention_on(const moe_pass *p, const moe_stage *s,
                                  const moe_placed_layer *layer)
{
    const moe_shape *shape = &p->f->shape;
    const moe_attention_weights *w = &layer->weights.attention;
    float *keys = packed_after(p, s->projected, w->query.rows);
    return (moe_attention){
        .heads = shape->heads,
        .kv_heads = shape->kv_heads,
        .head_size = shape->head_size,
        .rotary = shape->rotary,
        .adjacent_pairs = shape->adjacent_pairs,
        .gated = shape->gated_attention,
        .eps = shape->eps,
        .query_gain = w->query_gain,
        .key_gain = w->key_gain,
        .turns = s->turns,
        .key_type = p->f->capacity.key_type,
        .value_type = p->f->capacity.value_type,
        .key_pages = layer->key_pages,
        .value_pages = layer->value_pages,
        .queries = s->projected,
        .keys = keys,
        .values = packed_after(p, keys, w->key.rows),
        .out = s->mixer_result,
    };
}

/* Without `attends` it only stores the keys and values. */
static int attention(const moe_pass *p, const moe_placed_layer *layer, bool attends)
{
    const moe_attention_weights *w = &layer->weights.attention;
    const moe_stage *s = p->at, *keeper = &p->f->stages[layer->homes.memory];
    float *keys = packed_after(p, s->projected, w->query.rows);
    float *values = packed_after(p, keys, w->key.rows);
    const moe_product inputs[] = {{&w->query, s->projected}, {&w->key, keys}, {&w->value, values}};
    moe_project(p, inputs + !attends, 2 + attends, s->normed);

    if (keeper != s) {
        const float *first = inputs[!attends].out;
        download(s, keeper->projected + (first - s->projected), first,
                 (values - first) * sizeof(float) + row_bytes(p, w->value.rows));
        if (moe_stage_wait(s, p->err))
            return -1;
    }
    moe_attention operation = attention_on(p, keeper, layer);
    if (!attends)
        operation.heads = 0;
    keeper->device->ops->attention(keeper->device, &operation, &keeper->step);
    if (keeper != s && attends)
        upload(s, s->mixer_result, keeper->mixer_result, row_bytes(p, w->out.cols));
    return 0;
}

moe_deltanet moe_deltanet_of(const moe_shape *shape, const moe_placed_layer *layer)
{
    const moe_deltanet_weights *w = &layer->weights.deltanet;
    return (moe_deltanet){
        .key_heads = shape->key_heads,
        .value_heads = shape->value_heads,
        .head_size = shape->state_size,
        .conv_taps = shape->conv_taps,
        .grouped_heads = shape->grouped_heads,
        .eps = shape->eps,
        .conv = w->conv,
        .decay = w->decay,
        .dt_bias = w->dt_bias,
        .gain = w->gain,
        .states = layer->states,
        .journal = layer->journal,
    };
}

static void deltanet(const moe_pass *p, const moe_placed_layer *layer)
{
    const moe_deltanet_weights *w = &layer->weights.deltanet;
    const moe_stage *s = p->at;
    float *gates = packed_after(p, s->projected, w->mixed.rows);
    float *alpha = packed_after(p, gates, w->gate.rows);
    float *beta = packed_after(p, alpha, w->alpha.rows);
    const moe_product inputs[] = {
        {&w->mixed, s->projected}, {&w->gate, gates}, {&w->alpha, alpha}, {&w->beta, beta}};
    moe_deltanet operation = moe_deltanet_of(&p->f->shape, layer);
    operation.mixed = s->projected;
    operation.gates = gates;
    operation.alpha = alpha;
    operation.beta = beta;
    operation.out = s->mixer_result;
    moe_project(p, inputs, 4, s->normed);
    s->device->ops->deltanet(s->device, &operation, &s->step);
}

int moe_mix(const moe_pass *p, const moe_placed_layer *layer)
{
    const moe_layer *w = &layer->weights;
    const bool attends = w->mixer == MOE_MIXER_ATTENTION;
    if (!attends)
        deltanet(p, layer);
    else if (attention(p, layer, true))
        return -1;
    const moe_product out = {attends ? &w->attention.out : &w->deltanet.out, p->at->mixed};
    moe_project(p, &out, 1, p->at->mixer_result);
    return 0;
}

int moe_store_keys(const moe_pass *p, const moe_placed_layer *layer)
{
    return attention(p, layer, false);
}

static moe_choice *choices_on(const moe_pass *p, const moe_stage *s)
{
    return packed_after(p, s->normed, p->f->shape.width);
}

static void route(const moe_pass *p, const moe_layer *w)
{
    const moe_shape *shape = &p->f->shape;
    const moe_stage *s = p->at;
    const moe_product gates[] = {{&w->router, s->router_logits}, {&w->dense_gate, s->dense_gates}};
    moe_project(p, gates, w->dense_gate.data ? 2 : 1, s->normed);
    s->device->ops->route(s->device, choices_on(p, s), s->router_logits, shape->experts,
                          shape->experts_used, shape->renormalize, p->tokens);
}

static void dense_mlp(const moe_pass *p, const moe_layer *w)
{
    const moe_stage *s = p->at;
    if (w->dense.down.data)
        s->device->ops->mlp(s->device, s->x, &w->dense, w->dense_gate.data ? s->dense_gates : NULL,
                            s->normed, p->tokens);
}

static void routed_experts(const moe_pass *p, const moe_stage *s, float *sum,
                           const moe_experts *experts)
{
    s->device->ops->experts(s->device, sum, experts, choices_on(p, s), p->f->shape.experts_used,
                            s->normed, p->tokens);
}

/* The CPU computes the routed experts while the GPU computes the shared one. */
static int share_with_cpu(moe_pass *p, const moe_placed_layer *layer)
{
    const moe_shape *shape = &p->f->shape;
    const moe_stage *gpu = p->at, *cpu = p->cpu;
    const size_t choices = (size_t)p->tokens * shape->experts_used * sizeof(moe_choice);
    download(gpu, cpu->normed, gpu->normed, moe_rows_span(p->tokens, shape->width) + choices);
    gpu->device->ops->mark(gpu->device);
    dense_mlp(p, &layer->weights);
    if (moe_stage_status(gpu, gpu->device->ops->wait_mark(gpu->device), p->err))
        return -1;

    cpu->device->ops->clear(cpu->device, cpu->mixed, row_bytes(p, shape->width));
    routed_experts(p, cpu, cpu->mixed, &layer->experts);
    p->owed = true;
    return 0;
}

int moe_feed_forward(moe_pass *p, const moe_placed_layer *layer)
{
    const moe_layer *w = &layer->weights;
    moe_add_norm(p, p->at->mixed, w->ffn_gain);
    if (w->experts)
        route(p, w);
    if (w->experts && layer->homes.experts != layer->homes.dense)
        return share_with_cpu(p, layer);
    dense_mlp(p, w);
    if (w->experts)
        routed_experts(p, p->at, p->at->x, &layer->experts);
    return 0;
}

void moe_take_rows(const moe_pass *p, float *out, const float *rows, int row_count,
                   const int32_t *ids, int count)
{
    const int width = p->f->shape.width;
    const moe_matrix table = {.type = MOE_F32,
                              .rows = row_count,
                              .cols = width,
                              .data = (const uint8_t *)rows,
                              .stride = width * sizeof(float),
                              .scale = 1};
    p->at->device->ops->lookup(p->at->device, out, &table, ids, count);
}
