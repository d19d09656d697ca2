/* A tower's geometry, from an mmproj file's keys or from a folder's JSON files. */
#include <string.h>

#include "engine/base/numbers.h"
#include "engine/files/mapping.h"
#include "engine/model/geometry.h"
#include "engine/model/vision/tower.h"

#define MOST_PATCH 64
#define MOST_PIXELS (1 << 30)

/* By moe_format. */
static const struct {
    const char *blocks, *width, *heads, *hidden, *deepstack;
} names[] = {
    {"block_count", "embedding_length", "attention.head_count", "feed_forward_length",
     "is_deepstack_layers"},
    {"depth", "hidden_size", "num_heads", "intermediate_size", "deepstack_visual_indexes"},
};

static void read_colours(moe_keys *keys, const char *name, float *out, double least)
{
    const json_t *list = moe_key(keys, name);
    for (size_t i = 0; list && i < 3; i++) {
        const json_t *value = json_array_get(list, i);
        out[i] = (float)json_number_value(value);
        if (!json_is_number(value) || !(out[i] >= least && out[i] <= 1e3))
            moe_key_fail(keys, name, "must hold three numbers from %g to 1000", least);
    }
}

static void read_input(moe_tower_input *input, moe_keys *keys)
{
    read_colours(keys, "image_mean", input->mean, -1e3);
    read_colours(keys, "image_std", input->deviation, 1e-3);
}

static void read_shape(moe_tower *tower, moe_keys *keys, moe_format format)
{
    tower->block_count =
        moe_key_int(keys, names[format].blocks, MOE_REQUIRED, 1, MOE_MAX_TOWER_BLOCKS);
    tower->width =
        moe_key_int(keys, names[format].width, MOE_REQUIRED, 1, MOE_MAX_WIDTH / MOE_TOKEN_PATCHES);
    tower->heads = moe_key_int(keys, names[format].heads, MOE_REQUIRED, 1, MOE_MAX_HEADS);
    tower->hidden = moe_key_int(keys, names[format].hidden, MOE_REQUIRED, 1, MOE_MAX_WIDTH);
    tower->input.patch = moe_key_int(keys, "patch_size", 16, 1, MOST_PATCH);
    moe_key_int(keys, "spatial_merge_size", MOE_MERGE, MOE_MERGE, MOE_MERGE);
    if (tower->width % (4 * tower->heads) || tower->width / tower->heads > MOE_MAX_PATCH_HEAD)
        moe_key_fail(keys, names[format].heads, "must give heads of a multiple of 4 up to %d",
                     MOE_MAX_PATCH_HEAD);

    const json_t *deepstack = moe_key(keys, names[format].deepstack);
    for (size_t i = 0; i < json_array_size(deepstack); i++)
        if (!json_is_false(json_array_get(deepstack, i)))
            moe_key_fail(keys, names[format].deepstack, "is set, which is not supported");
}

static void require_text(moe_keys *keys, const char *name, const char *fallback, const char *only)
{
    const char *found = moe_key_text(keys, name, fallback);
    if (strcmp(found, only) != 0)
        moe_key_fail(keys, name, "is \"%.64s\", but only \"%s\" is supported", found, only);
}

static int read_gguf(moe_tower *tower, const json_t *settings, moe_error *err)
{
    moe_keys keys = {.object = settings, .err = err};
    const char *newer = moe_key_text(&keys, "clip.vision.projector_type", "");
    require_text(&keys, "clip.projector_type", newer, "qwen3vl_merger");
    keys.prefix = "clip.vision";
    read_shape(tower, &keys, MOE_FORMAT_GGUF);
    read_input(&tower->input, &keys);
    tower->eps = (float)moe_key_real(&keys, "attention.layer_norm_epsilon", 1e-6, MOE_MIN_EPS, 1);
    return keys.failed ? -1 : 0;
}

/* Older files bound the area by min_pixels and max_pixels, and newer ones by two "edges". */
static int read_processor(moe_tower_input *input, const moe_checkpoint *checkpoint, moe_error *err)
{
    static const char *const files[] = {"preprocessor_config.json", "processor_config.json"};
    for (int i = 0; i < MOE_COUNT(files); i++) {
        json_t *file = moe_checkpoint_read_json(checkpoint, files[i], err);
        if (!file)
            return -1;
        moe_keys keys = {.object = i ? json_object_get(file, "image_processor") : file, .err = err};
        moe_keys size = {.object = moe_key(&keys, "size"), .err = err};
        read_input(input, &keys);
        const int least = moe_key_int(&size, "shortest_edge", input->least_pixels, 1, MOST_PIXELS);
        const int most = moe_key_int(&size, "longest_edge", input->most_pixels, 1, MOST_PIXELS);
        input->least_pixels = moe_key_int(&keys, "min_pixels", least, 1, MOST_PIXELS);
        input->most_pixels = moe_key_int(&keys, "max_pixels", most, 1, MOST_PIXELS);
        json_decref(file);
        if (keys.failed || size.failed) {
            moe_fail_within(err, "%s", files[i]);
            return moe_fail_in_file(err, moe_checkpoint_path(checkpoint));
        }
    }
    return 0;
}

static int read_config(moe_tower *tower, const json_t *settings, moe_error *err)
{
    moe_keys keys = {.object = json_object_get(settings, "vision_config"), .err = err};
    read_shape(tower, &keys, MOE_FORMAT_FOLDER);
    require_text(&keys, "hidden_act", "gelu_pytorch_tanh", "gelu_pytorch_tanh");
    return keys.failed ? moe_fail_within(err, "vision_config") : 0;
}

int moe_tower_read_settings(moe_tower *tower, const moe_checkpoint *checkpoint, moe_error *err)
{
    tower->eps = 1e-6F;
    tower->input = (moe_tower_input){.mean = {0.5F, 0.5F, 0.5F},
                                     .deviation = {0.5F, 0.5F, 0.5F},
                                     .least_pixels = 1 << 16,
                                     .most_pixels = 1 << 24};
    const char *file;
    const json_t *settings = moe_checkpoint_keys(checkpoint, &file, err).object;
    const bool gguf = moe_checkpoint_format(checkpoint) == MOE_FORMAT_GGUF;
    if ((gguf ? read_gguf : read_config)(tower, settings, err))
        return moe_fail_in_file(err, file);
    return gguf ? 0 : read_processor(&tower->input, checkpoint, err);
}
