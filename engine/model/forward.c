/*
 * One forward pass for every architecture and placement: each layer is a mixer, then a
 * feed-forward part. A GPU hands work to the CPU with one copy each way and one wait. The CPU's
 * pinned buffers serve every such hand-off: each is next written only after a wait on the GPU that
 * last copied it.
 */
#include "engine/model/pass.h"

/* A step under way. */
typedef struct pass {
    const moe_forward *f;
    const moe_stage *cpu;
    const moe_stage *at; /* which has x */
    int tokens;          /* rows of x */
    bool owed;           /* the CPU's `mixed` has a sum of experts that x still lacks */
    moe_error *err;
} pass;

static size_t row_bytes(const pass *p, size_t width)
{
    return p->tokens * width * sizeof(float);
}

static void *packed_after(const pass *p, float *rows, size_t width)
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

/* Always by way of the host, since consumer cards have no peer access. */
static int move_to(pass *p, const moe_stage *next)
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

static void add_norm(const pass *p, const float *addend, const float *gain)
{
    const moe_stage *s = p->at;
    s->device->ops->add_norm(s->device, s->normed, s->x, addend, gain, p->f->shape.eps,
                             p->f->shape.width, p->tokens);
}

/* The norm that follows a feed-forward part also adds whatever the CPU computed of it. */
static void settle_and_norm(pass *p, const float *gain)
{
    if (p->owed)
        upload(p->at, p->at->mixed, p->cpu->mixed, row_bytes(p, p->f->shape.width));
    add_norm(p, p->owed ? p->at->mixed : NULL, gain);
    p->owed = false;
}

static void project(const pass *p, const moe_product *products, int count, const float *in)
{
    p->at->device->ops->project(p->at->device, products, count, in, p->tokens);
}

static moe_attention attention_on(const pass *p, const moe_stage *s, const moe_placed_layer *layer)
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

static int attention(const pass *p, const moe_placed_layer *layer)
{
    const moe_attention_weights *w = &layer->weights.attention;
    const moe_stage *s = p->at, *keeper = &p->f->stages[layer->homes.memory];
    float *keys = packed_after(p, s->projected, w->query.rows);
    float *values = packed_after(p, keys, w->key.rows);
    const moe_product inputs[] = {{&w->query, s->projected}, {&w->key, keys}, {&w->value, values}};
    project(p, inputs, 3, s->normed);

    if (keeper != s) {
        download(s, keeper->projected, s->projected,
                 (values - s->projected) * sizeof(float) + row_bytes(p, w->value.rows));
        if (moe_stage_wait(s, p->err))
            return -1;
    }
    const moe_attention operation = attention_on(p, keeper, layer);
    keeper->device->ops->attention(keeper->device, &operation, &keeper->step);
    if (keeper != s)
        upload(s, s->mixer_result, keeper->mixer_result, row_bytes(p, w->out.cols));
    return 0;
}

static void deltanet(const pass *p, const moe_placed_layer *layer)
{
    const moe_shape *shape = &p->f->shape;
    const moe_deltanet_weights *w = &layer->weights.deltanet;
    const moe_stage *s = p->at;
    float *gates = packed_after(p, s->projected, w->mixed.rows);
    float *alpha = packed_after(p, gates, w->gate.rows);
    float *beta = packed_after(p, alpha, w->alpha.rows);
    const moe_product inputs[] = {
        {&w->mixed, s->projected}, {&w->gate, gates}, {&w->alpha, alpha}, {&w->beta, beta}};
    const moe_deltanet operation = {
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
        .mixed = s->projected,
        .gates = gates,
        .alpha = alpha,
        .beta = beta,
        .out = s->mixer_result,
    };
    project(p, inputs, 4, s->normed);
    s->device->ops->deltanet(s->device, &operation, &s->step);
}

/* Leaves in `mixed` what the mixer adds to x. */
static int mix(pass *p, const moe_placed_layer *layer)
{
    const moe_layer *w = &layer->weights;
    const bool attends = w->mixer == MOE_MIXER_ATTENTION;
    settle_and_norm(p, w->mixer_gain);
    if (!attends)
        deltanet(p, layer);
    else if (attention(p, layer))
        return -1;
    const moe_product out = {attends ? &w->attention.out : &w->deltanet.out, p->at->mixed};
    project(p, &out, 1, p->at->mixer_result);
    return 0;
}

static moe_choice *choices_on(const pass *p, const moe_stage *s)
{
    return packed_after(p, s->normed, p->f->shape.width);
}

static void route(const pass *p, const moe_layer *w)
{
    const moe_shape *shape = &p->f->shape;
    const moe_stage *s = p->at;
    const moe_product gates[] = {{&w->router, s->router_logits}, {&w->dense_gate, s->dense_gates}};
    project(p, gates, w->dense_gate.data ? 2 : 1, s->normed);
    s->device->ops->route(s->device, choices_on(p, s), s->router_logits, shape->experts,
                          shape->experts_used, shape->renormalize, p->tokens);
}

static void dense_mlp(const pass *p, const moe_layer *w)
{
    const moe_stage *s = p->at;
    if (w->dense.down.data)
        s->device->ops->mlp(s->device, s->x, &w->dense, w->dense_gate.data ? s->dense_gates : NULL,
                            s->normed, p->tokens);
}

static void routed_experts(const pass *p, const moe_stage *s, float *sum,
                           const moe_experts *experts)
{
    s->device->ops->experts(s->device, sum, experts, choices_on(p, s), p->f->shape.experts_used,
                            s->normed, p->tokens);
}

/* The CPU computes the routed experts while the GPU computes the shared one. */
static int share_with_cpu(pass *p, const moe_placed_layer *layer)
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

static int feed_forward(pass *p, const moe_placed_layer *layer)
{
    const moe_layer *w = &layer->weights;
    add_norm(p, p->at->mixed, w->ffn_gain);
    if (w->experts)
        route(p, w);
    if (w->experts && layer->homes.experts != layer->homes.dense)
        return share_with_cpu(p, layer);
    dense_mlp(p, w);
    if (w->experts)
        routed_experts(p, p->at, p->at->x, &layer->experts);
    return 0;
}

/* Keeps only the wanted rows of a buffer, passing them through `normed`. */
static void keep_wanted(const pass *p, float *rows)
{
    const moe_stage *s = p->at;
    const int width = p->f->shape.width, outputs = p->f->counts.outputs;
    const moe_matrix table = {.type = MOE_F32,
                              .rows = p->tokens,
                              .cols = width,
                              .data = (const uint8_t *)rows,
                              .stride = width * sizeof(float),
                              .scale = 1};
    s->device->ops->lookup(s->device, s->normed, &table, s->wanted, outputs);
    s->device->ops->copy(s->device, rows, s->normed, outputs * table.stride);
}

/* No later token reads the last layer's feed-forward part, so only the wanted rows pass it. */
static int predict(pass *p)
{
    const moe_forward *f = p->f;
    if (f->counts.outputs < p->tokens) {
        keep_wanted(p, p->at->x);
        keep_wanted(p, p->at->mixed);
        p->tokens = f->counts.outputs;
    }
    if (feed_forward(p, &f->layers[f->shape.layers - 1]))
        return -1;
    settle_and_norm(p, f->final_gain);
    project(p, &(moe_product){&f->head, p->at->logits}, 1, p->at->normed);
    return 0;
}

static int run_layers(const moe_forward *f, moe_error *err)
{
    pass p = {.f = f,
              .cpu = &f->stages[MOE_CPU],
              .at = &f->stages[f->embedding_home],
              .tokens = f->counts.tokens,
              .err = err};
    p.at->device->ops->lookup(p.at->device, p.at->x, &f->embedding, p.at->tokens, p.tokens);
    for (int i = 0; i < f->shape.layers; i++) {
        const moe_placed_layer *layer = &f->layers[i];
        if (f->unwanted && f->unwanted(f->context))
            return moe_fail(err, MOE_E_UNAVAILABLE, "the step was abandoned");
        if (move_to(&p, &f->stages[layer->homes.dense]) || mix(&p, layer) ||
            (i + 1 < f->shape.layers && feed_forward(&p, layer)))
            return -1;
    }
    return f->counts.outputs ? predict(&p) : 0;
}

void moe_forward_watch(moe_forward *forward, bool (*unwanted)(void *context), void *context)
{
    forward->unwanted = unwanted;
    forward->context = context;
}

moe_device *moe_forward_cpu(moe_forward *forward)
{
    return forward->stages[MOE_CPU].device;
}

int moe_forward_start(moe_forward *forward, const moe_chunk *chunks, int count, moe_error *err)
{
    if (forward->unfinished && moe_wait_for_all(forward, err))
        return -1;
    moe_shortlisting *asked = &forward->shortlisting;
    asked->filter_count = asked->edit_count = asked->mask_count = 0;
    forward->unfinished = true;
    if (moe_send_inputs(forward, chunks, count, err))
        return -1;
    return run_layers(forward, err);
}
