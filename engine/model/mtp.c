/*
 * The MTP block. Its row at a position joins that token with the hidden row of the token before,
 * so a page depends on no later token, and a slot carries one hidden row from step to step. The
 * block has one layer, so of a token that the trunk has computed it needs only keys and values.
 */
#include "engine/model/mtp.h"

static const moe_placed_layer *layer_of(const moe_forward *f)
{
    return &f->layers[f->shape.layers];
}

static float *hidden_row(const moe_forward *f, int row)
{
    return f->mtp.hidden + (size_t)row * f->shape.width;
}

const float *moe_keep_hidden(const moe_pass *p)
{
    float *rows = hidden_row(p->f, moe_first_hidden(&p->f->capacity));
    p->at->device->ops->copy(p->at->device, rows, p->at->normed,
                             moe_pass_bytes(p, p->f->shape.width));
    return rows;
}

void moe_carry_hidden(const moe_forward *f, int slot, int row)
{
    moe_device *device = moe_head_stage(f)->device;
    device->ops->copy(device, hidden_row(f, slot),
                      hidden_row(f, moe_first_hidden(&f->capacity) + row),
                      f->shape.width * sizeof(float));
}

static void embed(const moe_pass *p)
{
    const moe_forward *f = p->f;
    const moe_stage *table = &f->stages[f->embedding_home], *s = p->at;
    moe_embed(f, table == s ? s->x : f->mtp.embedded);
    if (table != s)
        s->device->ops->upload(s->device, s->x, f->mtp.embedded, moe_pass_bytes(p, f->shape.width));
}

/* The layer's input is then x plus `mixed`. */
static void join(moe_pass *p)
{
    const moe_forward *f = p->f;
    const moe_mtp *w = &f->mtp.weights;
    const moe_stage *s = p->at;
    const int width = f->shape.width;
    const moe_matrix of_token = moe_columns_of(w->join, 0, width);
    const moe_matrix of_hidden = moe_columns_of(w->join, width, width);

    p->x = s->x;
    moe_take_rows(p, s->x, f->mtp.hidden, moe_first_hidden(&f->capacity) + f->capacity.tokens,
                  s->followed, p->tokens);
    moe_add_norm(p, NULL, w->hidden_gain);
    moe_project(p, &(moe_product){&of_hidden, s->mixed}, 1, s->normed);
    embed(p);
    moe_add_norm(p, NULL, w->embedding_gain);
    moe_project(p, &(moe_product){&of_token, s->x}, 1, s->normed);
}

int moe_follow_trunk(moe_pass *p)
{
    join(p);
    const moe_step *step = &p->cpu->step;
    for (const moe_run *run = step->runs; run < step->runs + step->run_count; run++) {
        for (int i = run->first_save; i < run->first_save + run->saves; i++)
            moe_carry_hidden(p->f, step->saves[i].slot, run->first + step->saves[i].after - 1);
        moe_carry_hidden(p->f, run->slot, run->first + run->count - run->drafts - 1);
    }
    return moe_store_keys(p, layer_of(p->f), p->at->mixed);
}

static int guess(moe_pass *p)
{
    const moe_placed_mtp *mtp = &p->f->mtp;
    const moe_stage *s = p->at;
    join(p);
    if (moe_mix(p, layer_of(p->f), s->mixed) || moe_feed_forward(p, layer_of(p->f)))
        return -1;
    moe_add_norm(p, moe_settle(p), mtp->weights.final_gain);
    moe_keep_hidden(p);
    s->device->ops->sift(s->device, s->guesses, &mtp->sieve, s->normed, p->tokens);
    if (s != p->cpu)
        s->device->ops->download(s->device, p->cpu->guesses, s->guesses,
                                 sizeof(moe_guess) * p->tokens * mtp->sieve.lots);
    return moe_stage_wait(s, p->err);
}

const moe_guess *moe_forward_draft(moe_forward *forward, const moe_chunk *chunks, int count,
                                   int *each, moe_error *err)
{
    if (moe_send_inputs(forward, chunks, count, true, err))
        return NULL;
    moe_pass p = moe_pass_at(forward, moe_head_stage(forward), err);
    if (guess(&p))
        return NULL;
    moe_gather(forward, false);
    for (int i = 0; i < count; i++)
        forward->mtp.drafted_rows[chunks[i].slot] = moe_first_hidden(&forward->capacity) + i;
    *each = forward->mtp.sieve.lots;
    return p.cpu->guesses;
}
