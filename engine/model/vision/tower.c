/* Which tensors a tower has, and what each format calls them. */
#include "engine/model/vision/tower.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "engine/base/numbers.h"
#include "engine/model/binder.h"

#define TIME_SLICES 2
#define MOST_SIDE 256
#define NO_BLOCK (-1) /* as the binder's layer */

typedef struct module {
    const char *in_gguf, *in_folder;
} module;

static moe_name name_of(const moe_binder *b, module part, const char *ending)
{
    moe_name name;
    char block[32] = "";
    if (b->naming.layer != NO_BLOCK)
        snprintf(block, sizeof(block), moe_in_folder(b) ? "blocks.%d." : "v.blk.%d.",
                 b->naming.layer);
    snprintf(name.text, sizeof(name.text), "%s%s%s.%s", moe_in_folder(b) ? b->naming.prefix : "",
             block, moe_in_folder(b) ? part.in_folder : part.in_gguf, ending);
    return name;
}

static float *bind_floats(moe_binder *b, module part, const char *ending, int rows, int cols)
{
    return moe_bind_named_floats(b, name_of(b, part, ending).text, rows, cols);
}

static moe_affine bind_affine(moe_binder *b, module part, int rows, int cols)
{
    moe_affine out;
    out.matrix = moe_bind_named(b, name_of(b, part, "weight").text, 1, rows, cols).first;
    out.bias = bind_floats(b, part, "bias", 1, rows);
    return out;
}

static moe_norm_weights bind_norm(moe_binder *b, module part, int width)
{
    moe_norm_weights out;
    out.gain = bind_floats(b, part, "weight", 1, width);
    out.bias = bind_floats(b, part, "bias", 1, width);
    return out;
}

static const module POSITIONS = {"v.position_embd", "pos_embed"};

/* Points the binder at the tower. Returns its table of positions, or NULL. */
static const moe_tensor *find_tower(moe_binder *b)
{
    static const char *const prefixes[] = {"model.visual.", "visual.",
                                           "model.language_model.visual."};
    const moe_tensor *found = NULL;
    b->naming.layer = NO_BLOCK;
    for (int i = 0; !found && i < MOE_COUNT(prefixes); i++) {
        b->naming.prefix = prefixes[i];
        found = moe_checkpoint_find(b->checkpoint, name_of(b, POSITIONS, "weight").text);
    }
    return found;
}

/* A still image fills both slices of time alike, so their kernels can be summed. */
static moe_affine bind_embedding(moe_binder *b, const moe_tower *tower)
{
    static const module part = {"v.patch_embd", "patch_embed.proj"};
    const int area = tower->input.patch * tower->input.patch, cols = 3 * area;
    const int together = moe_in_folder(b) ? TIME_SLICES : 1;
    b->flattens = true;
    const float *first = bind_floats(b, part, "weight", tower->width, together * cols);
    const float *second =
        moe_in_folder(b) ? first : bind_floats(b, part, "weight.1", tower->width, cols);
    b->flattens = false;
    float *sum = moe_bind_allocate(b, (size_t)tower->width * cols, sizeof(float));
    for (size_t i = 0; sum && i < (size_t)tower->width * cols; i++) {
        const size_t at = i / area * together * area + i % area;
        sum[i] = first[at] + second[at + (together - 1) * area];
    }
    return (moe_affine){
        {MOE_F32, tower->width, cols, (uint8_t *)sum, cols * sizeof(float), .scale = 1},
        bind_floats(b, part, "bias", 1, tower->width)};
}

static void bind_block(moe_binder *b, moe_tower_block *block, int width, int hidden)
{
    block->attention_norm = bind_norm(b, (module){"ln1", "norm1"}, width);
    block->mixed = bind_affine(b, (module){"attn_qkv", "attn.qkv"}, 3 * width, width);
    block->out = bind_affine(b, (module){"attn_out", "attn.proj"}, width, width);
    block->mlp_norm = bind_norm(b, (module){"ln2", "norm2"}, width);
    block->up = bind_affine(b, (module){"ffn_up", "mlp.linear_fc1"}, hidden, width);
    block->down = bind_affine(b, (module){"ffn_down", "mlp.linear_fc2"}, width, hidden);
}

static void refuse_unbound(moe_binder *b)
{
    for (const moe_tensor *left = NULL; (left = moe_next_unbound(b, left));)
        if (!moe_in_folder(b) || moe_starts_with(left->name, b->naming.prefix))
            moe_bind_fail(b, left, "is not supported: the tower has no use for it");
}

static void bind_tower(moe_binder *b, moe_tower *tower, const moe_weights *model)
{
    static const module down = {"mm.2", "merger.linear_fc2"};
    const int width = tower->width, merged = MOE_TOKEN_PATCHES * width;
    const moe_tensor *positions = find_tower(b);
    const moe_tensor *last = moe_checkpoint_find(b->checkpoint, name_of(b, down, "bias").text);
    if (last && last->dims[0] != (uint64_t)model->shape.width)
        moe_bind_fail(b, NULL, "its tower is another model's: it gives rows of %llu, not %d",
                      (unsigned long long)last->dims[0], model->shape.width);

    tower->side = positions ? (int)fmax(1, fmin(sqrt((double)positions->dims[1]), MOST_SIDE)) : 1;
    tower->positions = bind_floats(b, POSITIONS, "weight", tower->side * tower->side, width);
    tower->embedding = bind_embedding(b, tower);
    for (int i = 0; i < tower->block_count; i++) {
        b->naming.layer = i;
        bind_block(b, &tower->blocks[i], width, tower->hidden);
    }
    b->naming.layer = NO_BLOCK;
    tower->final_norm = bind_norm(b, (module){"v.post_ln", "merger.norm"}, width);
    tower->merge_up = bind_affine(b, (module){"mm.0", "merger.linear_fc1"}, merged, merged);
    tower->merge_down = bind_affine(b, down, model->shape.width, merged);
    refuse_unbound(b);
}

bool moe_checkpoint_has_tower(const moe_checkpoint *checkpoint)
{
    moe_binder b = moe_binder_of(checkpoint);
    return moe_in_folder(&b) && find_tower(&b);
}

moe_tower *moe_tower_bind(const moe_checkpoint *checkpoint, const moe_weights *model,
                          moe_error *err)
{
    moe_tower *tower = calloc(1, sizeof(*tower));
    if (!tower) {
        moe_fail_memory(err);
        return NULL;
    }
    if (!moe_tower_read_settings(tower, checkpoint, err)) {
        moe_binder b = moe_binder_of(checkpoint);
        moe_bind_begin(&b, &tower->owned, err);
        bind_tower(&b, tower, model);
        if (!moe_bind_end(&b))
            return tower;
    }
    moe_tower_free(tower);
    return NULL;
}

void moe_tower_free(moe_tower *tower)
{
    if (tower)
        moe_free_blocks(&tower->owned);
    free(tower);
}
