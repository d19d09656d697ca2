/* A step of the trunk: from tokens through every layer to logits. */
#include "engine/model/mtp.h"

/* Keeps only the wanted rows of a buffer, passing them through `normed`. */
static void keep_wanted(const moe_pass *p, float *rows)
{
    const moe_stage *s = p->at;
    const int outputs = p->f->counts.outputs;
    moe_take_rows(p, s->normed, rows, p->tokens, s->wanted, outputs);
    s->device->ops->copy(s->device, rows, s->normed,
                         (size_t)outputs * p->f->shape.width * sizeof(float));
}

static int finish_layers(moe_pass *p)
{
    if (moe_feed_forward(p, &p->f->layers[p->f->shape.layers - 1]))
        return -1;
    moe_add_norm(p, moe_settle(p), p->f->final_gain);
    return 0;
}

static void apply_head(moe_pass p)
{
    p.tokens = p.f->counts.outputs;
    moe_project(&p, &(moe_product){&p.f->head, p.at->logits}, 1, p.at->normed);
}

/* No later token reads the last layer's feed-forward part, so only the wanted rows pass it. */
static int predict(moe_pass *p)
{
    const int outputs = p->f->counts.outputs;
    if (!outputs)
        return 0;
    if (outputs < p->tokens) {
        keep_wanted(p, p->x);
        keep_wanted(p, p->at->mixed);
        p->tokens = outputs;
    }
    if (finish_layers(p))
        return -1;
    apply_head(*p);
    return 0;
}

/* An MTP block does read it, at every token. */
static int predict_with_mtp(moe_pass *p)
{
    const int outputs = p->f->counts.outputs;
    if (finish_layers(p))
        return -1;
    const float *hidden = moe_keep_hidden(p);
    if (outputs && outputs < p->tokens)
        moe_take_rows(p, p->at->normed, hidden, p->tokens, p->at->wanted, outputs);
    if (outputs)
        apply_head(*p);
    return moe_follow_trunk(p);
}

static int run_layers(const moe_forward *f, moe_error *err)
{
    moe_pass p = moe_pass_at(f, &f->stages[f->embedding_home], err);
    moe_embed(f, p.x);
    for (int i = 0; i < f->shape.layers; i++) {
        const moe_placed_layer *layer = &f->layers[i];
        if (f->unwanted && f->unwanted(f->context))
            return moe_fail(err, MOE_E_UNAVAILABLE, "the step was abandoned");
        if (moe_move_to(&p, &f->stages[layer->homes.dense]))
            return -1;
        if (moe_mix(&p, layer, moe_settle(&p)) ||
            (i + 1 < f->shape.layers && moe_feed_forward(&p, layer)))
            return -1;
    }
    return moe_has_mtp(f) ? predict_with_mtp(&p) : predict(&p);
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
    if (moe_send_inputs(forward, chunks, count, false, err))
        return -1;
    moe_shortlisting *asked = &forward->shortlisting;
    const bool masked = asked->mask_count;
    asked->filter_count = asked->edit_count = asked->mask_count = 0;
    if (run_layers(forward, err))
        return -1;
    /* A mask is likely to be followed by another, and takes long to make: the GPU must not wait. */
    if (masked)
        moe_gather(forward, moe_is_narrow(forward));
    return 0;
}
