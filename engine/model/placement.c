/* What a placement means for each layer. */
#include "engine/model/pass.h"

int moe_placement_check(const moe_weights *weights, const moe_placement *placement, moe_error *err)
{
    if (placement->gpu_count < 0 || placement->gpu_count > MOE_MAX_GPUS)
        return moe_fail(err, MOE_E_INVALID, "a model can use up to %d GPUs, not %d", MOE_MAX_GPUS,
                        placement->gpu_count);
    int left = weights->shape.layers;
    for (int gpu = 0; gpu < placement->gpu_count; gpu++) {
        const int layers = placement->layers[gpu], with_experts = placement->expert_layers[gpu];
        if (layers < 1)
            return moe_fail(err, MOE_E_INVALID, "GPU %d is given no layer", gpu);
        if (layers > left)
            return moe_fail(err, MOE_E_INVALID,
                            "the GPUs are given more layers than the model's %d",
                            weights->shape.layers);
        if (with_experts < 0 || with_experts > layers)
            return moe_fail(err, MOE_E_INVALID,
                            "GPU %d is given the experts of %d layers, but it has %d", gpu,
                            with_experts, layers);
        left -= layers;
    }
    return 0;
}

/*
 * It is a GPU's first layers that keep their experts, because the model's last layer runs its
 * experts only for the tokens that want logits, and so is the cheapest to leave to the CPU.
 */
moe_homes moe_layer_homes(const moe_weights *weights, const moe_placement *placement, int layer)
{
    const bool attends = weights->layers[layer].mixer == MOE_MIXER_ATTENTION;
    int first = weights->shape.layers;
    if (layer == first)
        layer--;
    for (int gpu = placement->gpu_count - 1; gpu >= 0; gpu--) {
        first -= placement->layers[gpu];
        if (layer >= first)
            return (moe_homes){
                .dense = 1 + gpu,
                .experts = layer - first < placement->expert_layers[gpu] ? 1 + gpu : MOE_CPU,
                .memory = attends && placement->cpu_kv ? MOE_CPU : 1 + gpu,
            };
    }
    return (moe_homes){MOE_CPU, MOE_CPU, MOE_CPU};
}

bool moe_is_guest(const moe_weights *weights, const moe_placement *placement, int layer, int home)
{
    const moe_homes homes = moe_layer_homes(weights, placement, layer);
    return (placement->streams || placement->caches) && weights->layers[layer].experts &&
           homes.dense == home && homes.experts != home;
}

int moe_embedding_home(const moe_weights *weights, const moe_placement *placement)
{
    return weights->embedding.data == weights->head.data ? moe_head_home(placement) : MOE_CPU;
}

size_t moe_plane_bytes(const moe_shape *shape, moe_type type)
{
    return (size_t)shape->kv_heads * MOE_PAGE_TOKENS * moe_row_bytes(type, shape->head_size);
}

size_t moe_layer_state_bytes(const moe_shape *shape)
{
    return sizeof(float) * moe_deltanet_state(shape->key_heads, shape->value_heads,
                                              shape->state_size, shape->conv_taps);
}

static size_t count_layers(const moe_weights *weights, moe_mixer mixer)
{
    size_t count = 0;
    for (int i = 0; i < moe_layer_count(weights); i++)
        count += weights->layers[i].mixer == mixer;
    return count;
}

size_t moe_page_bytes(const moe_weights *weights, moe_type key_type, moe_type value_type)
{
    const moe_shape *shape = &weights->shape;
    return count_layers(weights, MOE_MIXER_ATTENTION) *
           (moe_plane_bytes(shape, key_type) + moe_plane_bytes(shape, value_type));
}

size_t moe_state_bytes(const moe_weights *weights)
{
    return count_layers(weights, MOE_MIXER_DELTANET) * moe_layer_state_bytes(&weights->shape) +
           (weights->trunk ? weights->shape.width * sizeof(float) : 0);
}
