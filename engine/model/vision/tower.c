/* Which tensors a tower has, and what each format calls them. */
#include "engine/model/vision/tower.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "engine/model/binder.h"
#include "engine/base/numbers.h"

#define TIME_SLICES 2
#define MOST_SIDE 256

typedef struct tower_binder {
    moe_binder base;
    const char *prefix; /* in a folder */
    int block;          /* or -1 */
} tower_binder;

static bool in_folder(const tower_binder *b)
{
    return b->base.naming.format == MOE_FORMAT_FOLDER;
}

typedef struct module {
    const char *in_gguf, *in_folder;
} module;

static moe_name name_of(const tower_binder *b, module part, const char *ending)
{
    moe_name name;
    char block[32] = "";
    if (b->block >= 0)
        snprintf(block, sizeof(block), in_folder(b) ? "blocks.%d." : "v.blk.%d.", b->block);
    snprintf(name.text, sizeof(name.text), "%s%s%s.%s", in_folder(b) ? b->prefix : "", block,
             in_folder(b) ? part.in_folder : part.in_gguf, ending);
    return name;
}

static float *bind_floats(tower_binder *b, module part, const char *ending, int rows, int cols)
{
    return moe_bind_named_floats(&b->base, name_of(b, part, ending).text, rows, cols);
}

static moe_affine bind_affine(tower_binder *b, module part, int rows, int cols)
{
    moe_affine out;
    out.matrix = moe_bind_named(&b->base, name_of(b, part, "weight").text, 1, rows, cols).first;
    out.bias = bind_floats(b, part, "bias", 1, rows);
    return out;
}

static moe_norm_weights bind_norm(tower_binder *b, module part, int width)
{
    moe_norm_weights out;
    out.gain = bind_floats(b, part, "weight", 1, width);
    out.bias = bind_floats(b, part, "bias", 1, width);
    return out;
}

static const module POSITIONS = {"v.position_embd", "pos_embed"};

static const moe_tensor *find_positions(tower_binder *b)
{
    static const char *const prefixes[] = {"model.visual.", "visual.",
                                           "model.language_model.visual."};
    const moe_tensor *found = NULL;
    for (int i = 0; !found && i < MOE_COUNT(prefixes); i++) {
        b->prefix = prefixes[i];
        found = moe_checkpoint_find(b->base.checkpoint, name_of(b, POSITIONS, "weight").text);
    }
    return found;
}

/* A still image fills both slices of time alike, so their kernels can be summed. */
static moe_affine bind_embedding(tower_binder *b, const moe_tower *tower)
{
    static const module part = {"v.patch_embd", "patch_embed.proj"};
    const int area = tower->input.patch * tower->input.patch, cols = 3 * area;
    const int together = in_folder(b) ? TIME_SLICES : 1;
    b->base.flattens = true;
    const float *first = bind_floats(b, part, "weight", tower->width, together * cols);
    const float *second =
        in_folder(b) ? first : bind_floats(b, part, "weight.1", tower->width, cols);
    b->base.flattens = false;
    float *sum = moe_bind_allocate(&b->base, (size_t)tower->width * cols, sizeof(float));
    for (size_t i = 0; sum && i < (size_t)tower->width * cols; i++) {
        const size_t at = i / area * together * area + i % area;
        sum[i] = first[at] + second[at + (together - 1) * area];
    }
    return (moe_affine){
        {MOE_F32, tower->width, cols, (uint8_t *)sum, cols * sizeof(float), .scale = 1},
        bind_floats(b, part, "bias", 1, tower->width)};
}

static void bind_block(tower_binder *b, moe_tower_block *block, int width, int hidden)
{
    block->attention_norm = bind_norm(b, (module){"ln1", "norm1"}, width);
    block->mixed = bind_affine(b, (module){"attn_qkv", "attn.qkv"}, 3 * width, width);
    block->out = bind_affine(b, (module){"attn_out", "attn.proj"}, width, width);
    block->mlp_norm = bind_norm(b, (module){"ln2", "norm2"}, width);
    block->up = bind_affine(b, (module){"ffn_up", "mlp.linear_fc1"}, hidden, width);
    block->down = bind_affine(b, (module){"ffn_down", "mlp.linear_fc2"}, width, hidden);
}

static void refuse_unbound(tower_binder *b)
{
    size_t count;
    const moe_tensor *tensors = moe_checkpoint_tensors(b->base.checkpoint, &count);
    for (size_t i = 0; i < count; i++)
        if (!b->base.bound[i] && !moe_is_input_scale(tensors[i].name) &&
            (!in_folder(b) || moe_starts_with(tensors[i].name, b->prefix)))
            moe_bind_fail(&b->base, &tensors[i], "is not supported: the tower has no use for it");
}

static void bind_tower(tower_binder *b, moe_tower *tower, const moe_weights *model)
{
    static const module down = {"mm.2", "merger.linear_fc2"};
    const int width = tower->width, merged = MOE_TOKEN_PATCHES * width;
    const moe_tensor *positions = find_positions(b);
    const moe_tensor *last = moe_checkpoint_find(b->base.checkpoint, name_of(b, down, "bias").text);
    if (last && last->dims[0] != (uint64_t)model->shape.width)
        moe_bind_fail(&b->base, NULL, "its tower is another model's: it gives rows of %llu, not %d",
                      (unsigned long long)last->dims[0], model->shape.width);

    tower->side = positions ? (int)fmax(1, fmin(sqrt((double)positions->dims[1]), MOST_SIDE)) : 1;
    tower->positions = bind_floats(b, POSITIONS, "weight", tower->side * tower->side, width);
    tower->embedding = bind_embedding(b, tower);
    for (b->block = 0; b->block < tower->block_count; b->block++)
        bind_block(b, &tower->blocks[b->block], width, tower->hidden);
    b->block = -1;
    tower->final_norm = bind_norm(b, (module){"v.post_ln", "merger.norm"}, width);
    tower->merge_up = bind_affine(b, (module){"mm.0", "merger.linear_fc1"}, merged, merged);
    tower->merge_down = bind_affine(b, down, model->shape.width, merged);
    refuse_unbound(b);
}

static tower_binder binder_for(const moe_checkpoint *checkpoint)
{
    return (tower_binder){
        {.checkpoint = checkpoint, .naming.format = moe_checkpoint_format(checkpoint)}, "", -1};
}

bool moe_checkpoint_has_tower(const moe_checkpoint *checkpoint)
{
    tower_binder b = binder_for(checkpoint);
    return in_folder(&b) && find_positions(&b);
}

moe_tower *moe_tower_bind(const moe_checkpoint *checkpoint, const moe_weights *model,
                          moe_error *err)
{
    size_t count;
    moe_checkpoint_tensors(checkpoint, &count);
    moe_tower *tower = calloc(1, sizeof(*tower));
    tower_binder b = binder_for(checkpoint);
    b.base.bound = calloc(count + 1, sizeof(bool));
    b.base.err = err;
    if (!tower || !b.base.bound)
        b.base.failed = moe_fail_memory(err);
    else if (!(b.base.failed = moe_tower_read_settings(tower, checkpoint, err))) {
        b.base.blocks = &tower->owned;
        bind_tower(&b, tower, model);
    }
    free(b.base.bound);
    if (!b.base.failed)
        return tower;
    moe_tower_free(tower);
    return NULL;
}

void moe_tower_free(moe_tower *tower)
{
    if (tower)
        moe_free_blocks(&tower->owned);
    free(tower);
}
