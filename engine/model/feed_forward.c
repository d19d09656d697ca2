/* A layer's MLP and routed experts, wherever those are. */
#include "engine/model/layer.h"
#include "engine/model/offload/offload.h"

static moe_choice *choices_on(const moe_pass *p, const moe_stage *s)
{
    return moe_packed_after(p, s->normed, p->f->shape.width);
}

static int choice_count(const moe_pass *p)
{
    return p->tokens * p->f->shape.experts_used;
}

static void route(moe_pass *p, const moe_layer *w)
{
    const moe_shape *shape = &p->f->shape;
    const moe_stage *s = p->at;
    const moe_product gates[] = {{&w->router, s->router_logits}, {&w->dense_gate, s->dense_gates}};
    moe_norm_project(p, s->mixed, w->ffn_gain, gates, w->dense_gate.data ? 2 : 1);
    s->device->ops->route(s->device, choices_on(p, s), s->router_logits, shape->experts,
                          shape->experts_used, shape->renormalize, p->tokens);
}

/* The dense MLP, if there is one, and these experts, unless they are NULL. */
static void add_to_x(const moe_pass *p, const moe_layer *w, const moe_experts *experts)
{
    const moe_stage *s = p->at;
    const moe_backend *ops = s->device->ops;
    const float *gates = w->dense_gate.data ? s->dense_gates : NULL;
    const int used = p->f->shape.experts_used;
    if (p->tokens == 1 && w->dense.down.data && experts && ops->mlp_experts &&
        ops->mlp_experts(s->device, p->x, &w->dense, gates, experts, choices_on(p, s), used,
                         s->normed))
        return;
    if (w->dense.down.data)
        ops->mlp(s->device, p->x, &w->dense, gates, s->normed, p->tokens);
    if (experts)
        ops->experts(s->device, p->x, experts, choices_on(p, s), used, s->normed, p->tokens);
}

/* `reached` is what became of the wait for the choices, which the host then uses as indices. */
static int take_choices(const moe_pass *p, const moe_placed_layer *layer, int reached)
{
    if (reached < 0)
        return moe_stage_wait(p->at, p->err);
    const moe_choice *choices = choices_on(p, p->cpu);
    for (const moe_choice *choice = choices; choice < choices + choice_count(p); choice++)
        if (choice->expert < 0 || choice->expert >= p->f->shape.experts || choice->token < 0 ||
            choice->token >= p->tokens)
            return moe_stage_status(p->at, "it chose an expert that does not exist", p->err);
    if (p->at->offload)
        moe_heat_note(&p->at->offload->heat, layer->guest, choices, p->tokens,
                      p->f->shape.experts_used);
    return 0;
}

/* The CPU computes the experts that the cache lacks, while the GPU computes all else. */
static int share_with_cpu(moe_pass *p, const moe_placed_layer *layer)
{
    const moe_shape *shape = &p->f->shape;
    moe_device *gpu = p->at->device, *cpu = p->cpu->device;
    moe_offload *o = p->at->offload;
    moe_choice *choices = choices_on(p, p->cpu);
    gpu->ops->download(gpu, p->cpu->normed, p->at->normed,
                       moe_rows_span(p->tokens, shape->width) + choice_count(p) * sizeof(*choices));
    gpu->ops->signal(gpu, MOE_LANE_MAIN, MOE_FENCE_ROUTED);
    const moe_experts cached =
        o && o->caches ? moe_cached_experts(o, layer->guest) : (moe_experts){0};
    add_to_x(p, &layer->weights, cached.count ? &cached : NULL);
    if (take_choices(p, layer,
                     o ? moe_await_routing(o) : gpu->ops->reached(gpu, MOE_FENCE_ROUTED, true)))
        return -1;
    if (o && !moe_strike_hits(o, layer->guest, choices, choice_count(p)))
        return 0;

    cpu->ops->clear(cpu, p->cpu->mixed, moe_pass_bytes(p, shape->width));
    cpu->ops->experts(cpu, p->cpu->mixed, &layer->experts, choices, shape->experts_used,
                      p->cpu->normed, p->tokens);
    p->owed = true;
    return 0;
}

static int stream(const moe_pass *p, const moe_placed_layer *layer)
{
    const moe_stage *s = p->at;
    moe_wide_layer wide = {.guest = layer->guest,
                           .tokens = p->tokens,
                           .choices = choices_on(p, p->cpu),
                           .gpu_choices = choices_on(p, s),
                           .in = p->cpu->normed,
                           .gpu_in = s->normed,
                           .cpu_sum = p->cpu->mixed,
                           .landed_sum = s->mixed,
                           .sum = p->x};
    s->device->ops->download(s->device, choices_on(p, p->cpu), wide.gpu_choices,
                             choice_count(p) * sizeof(moe_choice));
    s->device->ops->signal(s->device, MOE_LANE_MAIN, MOE_FENCE_ROUTED);
    add_to_x(p, &layer->weights, NULL);
    if (take_choices(p, layer, moe_stream_early(s->offload, &wide)))
        return -1;
    const int shared = moe_stream_experts(s->offload, &wide);
    if (shared > 0) /* only the adding is wanted */
        moe_add_norm(p, s->mixed, layer->weights.ffn_gain);
    return shared < 0 ? moe_stage_wait(s, p->err) : 0;
}

int moe_feed_forward(moe_pass *p, const moe_placed_layer *layer)
{
    const moe_layer *w = &layer->weights;
    if (w->experts)
        route(p, w);
    else
        moe_add_norm(p, p->at->mixed, w->ffn_gain);
    if (!w->experts || layer->homes.experts == layer->homes.dense) {
        add_to_x(p, w, w->experts ? &layer->experts : NULL);
        return 0;
    }
    moe_offload *o = p->at->offload;
    if (!o || !o->streaming)
        return share_with_cpu(p, layer);
    moe_publish_cache_tables(o);
    return p->tokens >= o->switch_point ? stream(p, layer) : share_with_cpu(p, layer);
}
