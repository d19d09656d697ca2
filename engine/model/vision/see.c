/*
 * The tower's forward pass. Only attention joins patches, so all else goes a slice at a time and
 * needs little memory. Patches come token by token, and row by row within a token.
 */
#include <math.h>

#include "engine/base/error.h"
#include "engine/base/numbers.h"
#include "engine/model/vision/state.h"

#define ROPE_BASE 10000.0F

typedef struct pass {
    moe_sight *s;
    const moe_look *look;
    const moe_backend *ops;
    moe_error *err;
    const moe_tower_block *block;
    int first, count; /* the slice */
} pass;

typedef struct spot {
    int y, x;
} spot;

/* Of the slice's patch i, counted in patches. */
static spot spot_of(const pass *p, int i)
{
    const int token = (p->first + i) / MOE_TOKEN_PATCHES, within = i % MOE_TOKEN_PATCHES;
    return (spot){token / p->look->cols * MOE_MERGE + within / MOE_MERGE,
                  token % p->look->cols * MOE_MERGE + within % MOE_MERGE};
}

static void prepare_pixels(const pass *p, spot at, float *out)
{
    const moe_tower_input *input = &p->s->tower.input;
    const size_t side = input->patch, line = (size_t)3 * p->look->cols * MOE_MERGE * side;
    const uint8_t *corner = p->look->pixels + at.y * side * line + 3 * side * at.x;
    for (int colour = 0; colour < 3; colour++)
        for (size_t y = 0; y < side; y++)
            for (size_t x = 0; x < side; x++)
                *out++ = ((float)corner[y * line + 3 * x + colour] / 255 - input->mean[colour]) /
                         input->deviation[colour];
}

/* The table is stretched over the image, corner to corner. */
static void prepare_position(const pass *p, spot at, float *out)
{
    const moe_tower *tower = &p->s->tower;
    const int last = tower->side - 1, width = tower->width;
    const float y = (float)(at.y * last) / (float)(p->look->rows * MOE_MERGE - 1);
    const float x = (float)(at.x * last) / (float)(p->look->cols * MOE_MERGE - 1);
    const int row = (int)y, col = (int)x;
    const float down = y - (float)row, right = x - (float)col;
    const float *above = tower->positions + ((size_t)row * tower->side + col) * width;
    const float *below = above + (row < last ? (size_t)tower->side * width : 0);
    const int next = col < last ? width : 0;
    for (int i = 0; i < width; i++)
        out[i] = (1 - down) * ((1 - right) * above[i] + right * above[i + next]) +
                 down * ((1 - right) * below[i] + right * below[i + next]);
}

/* The first half of the pairs turn with the row, and the others with the column. */
static void prepare_turns(const pass *p, spot at, float *out)
{
    const int each = p->s->patches.head_size / 4;
    for (int i = 0; i < 2 * each; i++) {
        const float frequency = 1 / powf(ROPE_BASE, (float)(i % each) / (float)each);
        sincosf((float)(i < each ? at.y : at.x) * frequency, &out[2 * i + 1], &out[2 * i]);
    }
}

static void send(const pass *p, float *to, int width, void (*prepare)(const pass *, spot, float *))
{
    for (int i = 0; i < p->count; i++)
        prepare(p, spot_of(p, i), p->s->prepared + (size_t)i * width);
    p->ops->write(p->s->device, to, p->s->prepared, sizeof(float) * p->count * width);
}

static float *slice_of_x(const pass *p)
{
    return p->s->x + (size_t)p->first * p->s->tower.width;
}

static void project(const pass *p, float *out, const moe_affine *affine, const float *in, int rows)
{
    p->ops->project(p->s->device, &(moe_product){&affine->matrix, out}, 1, in, rows);
}

/* x += added(in), then `normed` = the norm of x. Either may be NULL. */
static void add_and_norm(const pass *p, const moe_affine *added, const float *in,
                         const moe_norm_weights *weights)
{
    const moe_sight *s = p->s;
    moe_layer_norm norm = {.x = slice_of_x(p), .eps = s->tower.eps, .width = s->tower.width};
    if (added) {
        project(p, s->result, added, in, p->count);
        norm.addend = s->result;
        norm.addend_bias = added->bias;
    }
    if (weights) {
        norm.out = s->normed;
        norm.gain = weights->gain;
        norm.bias = weights->bias;
    }
    p->ops->layer_norm(s->device, &norm, p->count);
}

static void apply(const pass *p, float *out, const moe_affine *affine, const float *in, int rows,
                  moe_curve curve)
{
    project(p, out, affine, in, rows);
    p->ops->activate(p->s->device, out, affine->bias, curve, affine->matrix.rows, rows);
}

static int rest(const pass *p)
{
    const char *fault = p->ops->wait(p->s->device);
    if (fault)
        return moe_fail(p->err, MOE_E_SYSTEM, "the vision tower's GPU has failed: %s", fault);
    if (p->look->go_on && !p->look->go_on(p->look->context))
        return moe_fail(p->err, MOE_E_UNAVAILABLE, "the image was abandoned");
    return 0;
}

static int embed(const pass *p)
{
    const moe_sight *s = p->s;
    const int size = s->patches.head_size;
    send(p, s->turns + (size_t)p->first * size, size, prepare_turns);
    send(p, slice_of_x(p), s->tower.width, prepare_position);
    send(p, s->wide, s->tower.embedding.matrix.cols, prepare_pixels);
    add_and_norm(p, &s->tower.embedding, s->wide, NULL);
    return rest(p);
}

static int store(const pass *p)
{
    moe_sight *s = p->s;
    s->patches.bias = p->block->mixed.bias;
    add_and_norm(p, NULL, NULL, &p->block->attention_norm);
    project(p, s->wide, &p->block->mixed, s->normed, p->count);
    p->ops->store_patches(s->device, &s->patches, s->wide, p->first, p->count);
    return rest(p);
}

static int finish_block(const pass *p)
{
    const moe_sight *s = p->s;
    p->ops->attend_patches(s->device, &s->patches, s->wide, p->first, p->count);
    if (rest(p))
        return -1;
    add_and_norm(p, &p->block->out, s->wide, &p->block->mlp_norm);
    apply(p, s->wide, &p->block->up, s->normed, p->count, MOE_GELU_TANH);
    add_and_norm(p, &p->block->down, s->wide, NULL);
    return rest(p);
}

/* A token's patches are neighbouring rows, and so already one row of four times the width. */
static int merge(const pass *p)
{
    const moe_sight *s = p->s;
    const int tokens = p->count / MOE_TOKEN_PATCHES;
    const size_t width = s->tower.merge_down.matrix.rows;
    add_and_norm(p, NULL, NULL, &s->tower.final_norm);
    apply(p, s->result, &s->tower.merge_up, s->normed, tokens, MOE_GELU_ERF);
    apply(p, s->wide, &s->tower.merge_down, s->result, tokens, MOE_STRAIGHT);
    p->ops->read(s->device, p->look->out + p->first / MOE_TOKEN_PATCHES * width, s->wide,
                 tokens * width * sizeof(float));
    return rest(p);
}

static int each_slice(pass p, int (*work)(const pass *))
{
    for (const int all = p.s->patches.count; p.first < all; p.first += p.count) {
        p.count = moe_least(all - p.first, p.s->slice);
        if (work(&p))
            return -1;
    }
    return 0;
}

int moe_see(moe_sight *sight, const moe_look *look, moe_error *err)
{
    pass p = {sight, look, sight->device->ops, .err = err};
    sight->patches.count = look->rows * look->cols * MOE_TOKEN_PATCHES;
    if (each_slice(p, embed))
        return -1;
    for (int i = 0; i < sight->tower.block_count; i++) {
        p.block = &sight->tower.blocks[i];
        if (each_slice(p, store) || each_slice(p, finish_block))
            return -1;
    }
    return each_slice(p, merge);
}
