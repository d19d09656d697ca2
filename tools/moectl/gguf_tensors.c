/* Binding has already added 1 to the gains and turned A_log into the decay, as GGUF wants them. */
#include "tools/moectl/gguf_tensors.h"

#include <stdlib.h>

typedef struct maker {
    recipes *list;
    const moe_shape *shape;
    moe_naming naming;
    moe_type type;
} maker;

static recipe *add_matrix(maker *make, moe_role role, moe_matrix source, moe_type type)
{
    recipe *tensor = &make->list->items[make->list->count++];
    *tensor = (recipe){
        .name = moe_name_of(&make->naming, role),
        .type = source.cols % moe_types[type].block_values ? MOE_BF16 : type,
        .rank = 2,
        .source = source,
        .expert_count = 1,
    };
    return tensor;
}

static moe_matrix view_floats(const float *values, int rows, int cols)
{
    return (moe_matrix){
        .type = MOE_F32, .rows = rows, .cols = cols, .data = (const uint8_t *)values, .scale = 1};
}

static recipe *add_vector(maker *make, moe_role role, const float *values, int count)
{
    recipe *tensor = add_matrix(make, role, view_floats(values, 1, count), MOE_F32);
    tensor->rank = 1;
    return tensor;
}

static void add_attention(maker *make, const moe_attention_weights *attention)
{
    const int size = make->shape->head_size;
    interleaving pairs = {0};
    if (make->naming.architecture->permuted)
        pairs = (interleaving){.unit = 1, .groups = 2, .members = size / 2};

    add_matrix(make, MOE_ROLE_QUERY, attention->query, make->type)->row_order = pairs;
    add_matrix(make, MOE_ROLE_KEY, attention->key, make->type)->row_order = pairs;
    add_matrix(make, MOE_ROLE_VALUE, attention->value, make->type);
    add_matrix(make, MOE_ROLE_ATTENTION_OUT, attention->out, make->type);
    if (attention->query_gain) {
        add_vector(make, MOE_ROLE_QUERY_NORM, attention->query_gain, size);
        add_vector(make, MOE_ROLE_KEY_NORM, attention->key_gain, size);
    }
}

static void add_deltanet(maker *make, const moe_deltanet_weights *net)
{
    const moe_shape *shape = make->shape;
    const int count = shape->value_heads, size = shape->state_size;
    const interleaving heads = {0, 1, shape->key_heads, count / shape->key_heads};
    const interleaving values = {0, size, heads.groups, heads.members};
    const interleaving channels = {2 * shape->key_heads * size, size, heads.groups, heads.members};

    add_matrix(make, MOE_ROLE_DELTA_MIXED, net->mixed, make->type)->row_order = channels;
    add_matrix(make, MOE_ROLE_DELTA_GATE, net->gate, make->type)->row_order = values;
    add_matrix(make, MOE_ROLE_DELTA_OUT, net->out, make->type)->column_order = values;
    /* These two are small, and an error in them builds up in the state. */
    add_matrix(make, MOE_ROLE_DELTA_ALPHA, net->alpha, MOE_F32)->row_order = heads;
    add_matrix(make, MOE_ROLE_DELTA_BETA, net->beta, MOE_F32)->row_order = heads;
    add_vector(make, MOE_ROLE_DELTA_DECAY, net->decay, count)->column_order = heads;
    add_vector(make, MOE_ROLE_DELTA_BIAS, net->dt_bias, count)->column_order = heads;
    add_vector(make, MOE_ROLE_DELTA_NORM, net->gain, size);

    const moe_matrix taps = view_floats(net->conv, net->mixed.rows, shape->conv_taps);
    recipe *conv = add_matrix(make, MOE_ROLE_DELTA_CONV, taps, MOE_F32);
    conv->transposed = true;
    conv->row_order = channels;
}

static const moe_matrix *part_of(const moe_mlp *mlp, int which)
{
    const moe_matrix *parts[] = {&mlp->gate, &mlp->up, &mlp->down};
    return parts[which];
}

static void add_feed_forward(maker *make, const moe_layer *layer)
{
    const moe_role dense = layer->experts ? MOE_ROLE_SHARED_GATE : MOE_ROLE_DENSE_GATE;
    for (int which = 0; layer->dense.gate.data && which < 3; which++)
        add_matrix(make, dense + which, *part_of(&layer->dense, which), make->type);
    if (layer->dense_gate.data)
        add_matrix(make, MOE_ROLE_SHARED_ROUTER, layer->dense_gate, MOE_F32)->rank = 1;
    if (!layer->experts)
        return;

    add_matrix(make, MOE_ROLE_ROUTER, layer->router, MOE_F32);
    for (int which = 0; which < 3; which++) {
        recipe *stack = add_matrix(make, MOE_ROLE_EXPERTS_GATE + which,
                                   *part_of(layer->experts, which), make->type);
        stack->rank = 3;
        stack->experts = layer->experts;
        stack->expert_count = make->shape->experts;
        stack->which = which;
    }
}

static void add_mtp(maker *make, const moe_mtp *mtp)
{
    const int width = make->shape->width;
    /* Each half is multiplied alone, so no block may lie across the two. */
    add_matrix(make, MOE_ROLE_MTP_JOIN, mtp->join,
               width % moe_types[make->type].block_values ? MOE_BF16 : make->type);
    add_vector(make, MOE_ROLE_MTP_EMBEDDING_NORM, mtp->embedding_gain, width);
    add_vector(make, MOE_ROLE_MTP_HIDDEN_NORM, mtp->hidden_gain, width);
    add_vector(make, MOE_ROLE_MTP_FINAL_NORM, mtp->final_gain, width);
}

/* GGUF has no keys for Llama 3's scaling, only what it divides each frequency by. */
static void add_rope_divisors(maker *make, const moe_weights *weights, double base)
{
    const int rotary = make->shape->rotary;
    float *divisors = make->list->rope_divisors;
    moe_rope_frequencies(divisors, &(moe_rope){.base = base}, rotary);
    for (int i = 0; i < rotary / 2; i++)
        divisors[i] /= weights->frequencies[i];
    add_vector(make, MOE_ROLE_ROPE_DIVISORS, divisors, rotary / 2);
}

int recipes_make(recipes *list, const moe_weights *weights, const moe_geometry *geometry,
                 moe_type type, moe_error *err)
{
    const moe_shape *shape = &weights->shape;
    *list = (recipes){.items = calloc((size_t)shape->layers + 2, MOE_ROLE_COUNT * sizeof(recipe))};
    if (!list->items)
        return moe_fail_memory(err);
    maker make = {
        list, shape, {.architecture = geometry->architecture, .format = MOE_FORMAT_GGUF}, type};

    add_matrix(&make, MOE_ROLE_EMBEDDING, weights->embedding, type);
    if (geometry->rope.scaling == MOE_ROPE_LLAMA3)
        add_rope_divisors(&make, weights, geometry->rope.base);
    for (int i = 0; i < moe_layer_count(weights); i++) {
        const moe_layer *layer = &weights->layers[i];
        make.naming.layer = i;
        add_vector(&make, MOE_ROLE_MIXER_NORM, layer->mixer_gain, shape->width);
        if (layer->mixer == MOE_MIXER_ATTENTION)
            add_attention(&make, &layer->attention);
        else
            add_deltanet(&make, &layer->deltanet);
        add_vector(&make, MOE_ROLE_FFN_NORM, layer->ffn_gain, shape->width);
        add_feed_forward(&make, layer);
    }
    if (weights->trunk)
        add_mtp(&make, &weights->mtp);
    add_vector(&make, MOE_ROLE_FINAL_NORM, weights->final_gain, shape->width);
    if (weights->head.data != weights->embedding.data)
        add_matrix(&make, MOE_ROLE_HEAD, weights->head, type);
    return 0;
}

size_t recipe_rows(const recipe *tensor)
{
    return (size_t)tensor->expert_count * (size_t)tensor->source.rows;
}

static int source_index(const interleaving *order, int index)
{
    if (!order->unit || index < order->first)
        return index;
    const int place = (index - order->first) / order->unit % (order->groups * order->members);
    const int source = place % order->groups * order->members + place / order->groups;
    return index + (source - place) * order->unit;
}

void recipe_read_row(const recipe *tensor, size_t row, float *out, float *scratch)
{
    const size_t rows = (size_t)tensor->source.rows, cols = (size_t)tensor->source.cols;
    const moe_matrix *source =
        tensor->experts ? part_of(&tensor->experts[row / rows], tensor->which) : &tensor->source;
    const size_t from = (size_t)source_index(&tensor->row_order, (int)(row % rows));

    if (tensor->transposed) {
        for (size_t col = 0; col < cols; col++)
            moe_decode_row(MOE_F32, out + col, source->data + (col * rows + from) * sizeof(float),
                           1);
        return;
    }
    const bool reordered = tensor->column_order.unit;
    float *read = reordered ? scratch : out;
    moe_decode_matrix_row(read, source, from);
    for (size_t col = 0; source->scale != 1 && col < cols; col++)
        read[col] *= source->scale;
    for (size_t col = 0; reordered && col < cols; col++)
        out[col] = scratch[source_index(&tensor->column_order, (int)col)];
}
