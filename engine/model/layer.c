/*
 * A layer's norms and its mixer, for every architecture and placement. A GPU hands
 * work to the CPU with one copy each way and one wait. The CPU's pinned buffers serve every such
 * hand-off: each is next written only after a wait on the GPU that last copied it.
 */
#include "engine/model/layer.h"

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
    const size_t size = moe_pass_bytes(p, p->f->shape.width);
    if (next == p->at)
        return 0;
    if (p->at != p->cpu) {
        download(p->at, p->cpu->x, p->x, size);
        if (moe_stage_wait(p->at, p->err))
            return -1;
    }
    if (next != p->cpu)
        upload(next, next->x, p->cpu->x, size);
    p->at = next;
    p->x = next->x;
    return 0;
}

void moe_add_norm(const moe_pass *p, const float *addend, const float *gain)
{
    const moe_stage *s = p->at;
    s->device->ops->add_norm(s->device, s->normed, p->x, addend, gain, p->f->shape.eps,
                             p->f->shape.width, p->tokens);
}

const float *moe_settle(moe_pass *p)
{
    if (!p->owed)
        return NULL;
    p->owed = false;
    upload(p->at, p->at->mixed, p->cpu->mixed, moe_pass_bytes(p, p->f->shape.width));
    return p->at->mixed;
}

void moe_project(const moe_pass *p, const moe_product *products, int count, const float *in)
{
    p->at->device->ops->project(p->at->device, products, count, in, p->tokens);
}

void moe_norm_project(moe_pass *p, const float *addend, const float *gain,
                      const moe_product *products, int count)
{
    const moe_stage *s = p->at;
    const moe_backend *ops = s->device->ops;
    const moe_norm norm = {s->normed,      p->x == s->x ? s->other_x : s->x, p->x, addend, gain,
                           p->f->shape.eps};
    if (p->tokens == 1 && ops->norm_project &&
        ops->norm_project(s->device, &norm, products, count)) {
        p->x = norm.sum;
        return;
    }
    moe_add_norm(p, addend, gain);
    moe_project(p, products, count, s->normed);
}

static moe_attention attention_on(const moe_pass *p, const moe_stage *s,
                                  const moe_placed_layer *layer)
{
    const moe_shape *shape = &p->f->shape;
    const moe_attention_weights *w = &layer->weights.attention;
    float *keys = moe_packed_after(p, s->projected, w->query.rows);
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
        .values = moe_packed_after(p, keys, w->key.rows),
        .out = s->mixer_result,
    };
}

/* Without `attends` it only stores the keys and values. */
static int attention(moe_pass *p, const moe_placed_layer *layer, const float *addend, bool attends)
{
    const moe_attention_weights *w = &layer->weights.attention;
    const moe_stage *s = p->at, *keeper = &p->f->stages[layer->homes.memory];
    float *keys = moe_packed_after(p, s->projected, w->query.rows);
    float *values = moe_packed_after(p, keys, w->key.rows);
    const moe_product inputs[] = {{&w->query, s->projected}, {&w->key, keys}, {&w->value, values}};
    moe_norm_project(p, addend, layer->weights.mixer_gain, inputs + !attends, 2 + attends);

    if (keeper != s) {
        const float *first = inputs[!attends].out;
        download(s, keeper->projected + (first - s->projected), first,
                 (values - first) * sizeof(float) + moe_pass_bytes(p, w->value.rows));
        if (moe_stage_wait(s, p->err))
            return -1;
    }
    moe_attention operation = attention_on(p, keeper, layer);
    if (!attends)
        operation.heads = 0;
    keeper->device->ops->attention(keeper->device, &operation, &keeper->step);
    if (keeper != s && attends)
        upload(s, s->mixer_result, keeper->mixer_result, moe_pass_bytes(p, w->out.cols));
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

static void deltanet(moe_pass *p, const moe_placed_layer *layer, const float *addend)
{
    const moe_deltanet_weights *w = &layer->weights.deltanet;
    const moe_stage *s = p->at;
    float *gates = moe_packed_after(p, s->projected, w->mixed.rows);
    float *alpha = moe_packed_after(p, gates, w->gate.rows);
    float *beta = moe_packed_after(p, alpha, w->alpha.rows);
    const moe_product inputs[] = {
        {&w->mixed, s->projected}, {&w->gate, gates}, {&w->alpha, alpha}, {&w->beta, beta}};
    moe_deltanet operation = moe_deltanet_of(&p->f->shape, layer);
    operation.mixed = s->projected;
    operation.gates = gates;
    operation.alpha = alpha;
    operation.beta = beta;
    operation.out = s->mixer_result;
    moe_norm_project(p, addend, layer->weights.mixer_gain, inputs, 4);
    s->device->ops->deltanet(s->device, &operation, &s->step);
}

int moe_mix(moe_pass *p, const moe_placed_layer *layer, const float *addend)
{
    const moe_layer *w = &layer->weights;
    const bool attends = w->mixer == MOE_MIXER_ATTENTION;
    if (!attends)
        deltanet(p, layer, addend);
    else if (attention(p, layer, addend, true))
        return -1;
    const moe_product out = {attends ? &w->attention.out : &w->deltanet.out, p->at->mixed};
    moe_project(p, &out, 1, p->at->mixer_result);
    return 0;
}

int moe_store_keys(moe_pass *p, const moe_placed_layer *layer, const float *addend)
{
    return attention(p, layer, addend, false);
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
