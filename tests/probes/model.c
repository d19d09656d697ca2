/*
 * model [DUMP]: opens and binds the model that each line of input names, and answers with a line
 * of JSON. DUMP receives every bound tensor as floats, in the order of the "tensors" object.
 */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "engine/base/utf8.h"
#include "engine/model/weights.h"

typedef struct listing {
    const moe_checkpoint *checkpoint;
    json_t *tensors; /* name to [rows, cols, whether it lies in a mapped file] */
    FILE *dump;
    char scope[32];
} listing;

static bool is_mapped(const moe_checkpoint *checkpoint, const moe_matrix *matrix)
{
    int count;
    const moe_mapping *files = moe_checkpoint_mappings(checkpoint, &count);
    const uintptr_t start = (uintptr_t)matrix->data;
    const uintptr_t end = start + (size_t)matrix->rows * matrix->stride;
    for (int i = 0; i < count; i++)
        if (start >= (uintptr_t)files[i].data && end <= (uintptr_t)files[i].data + files[i].size)
            return true;
    return false;
}

static json_t *any_text(const char *text, size_t size)
{
    moe_buf valid = {0};
    moe_utf8_repair(&valid, text, size);
    json_t *value = moe_json_text(moe_buf_str(&valid));
    moe_buf_free(&valid);
    return value;
}

static void list_matrix(listing *out, const char *name, const moe_matrix *matrix)
{
    if (!matrix->data)
        return;
    char key[96];
    snprintf(key, sizeof(key), "%s%s", out->scope, name);
    json_object_set_new(
        out->tensors, key,
        json_pack("[iib]", matrix->rows, matrix->cols, is_mapped(out->checkpoint, matrix)));

    const size_t cols = (size_t)matrix->cols;
    float *row = malloc(cols * sizeof(float));
    for (size_t i = 0; i < (size_t)matrix->rows; i++) {
        moe_decode_matrix_row(row, matrix, i);
        for (size_t col = 0; col < cols; col++)
            row[col] *= matrix->scale;
        fwrite(row, sizeof(float), cols, out->dump);
    }
    free(row);
}

static void list_floats(listing *out, const char *name, const float *values, int rows, int cols)
{
    const moe_matrix view = {
        MOE_F32,   rows, cols, (const uint8_t *)values, .stride = (size_t)cols * sizeof(float),
        .scale = 1};
    list_matrix(out, name, &view);
}

static void list_mlp(listing *out, const moe_mlp *mlp)
{
    list_matrix(out, "gate", &mlp->gate);
    list_matrix(out, "up", &mlp->up);
    list_matrix(out, "down", &mlp->down);
}

static void list_mixer(listing *out, const moe_layer *layer, const moe_shape *shape)
{
    const moe_attention_weights *attention = &layer->attention;
    list_matrix(out, "query", &attention->query);
    list_matrix(out, "key", &attention->key);
    list_matrix(out, "value", &attention->value);
    list_matrix(out, "out", &attention->out);
    list_floats(out, "query_gain", attention->query_gain, 1, shape->head_size);
    list_floats(out, "key_gain", attention->key_gain, 1, shape->head_size);

    const moe_deltanet_weights *deltanet = &layer->deltanet;
    list_matrix(out, "mixed", &deltanet->mixed);
    list_matrix(out, "delta_gate", &deltanet->gate);
    list_matrix(out, "alpha", &deltanet->alpha);
    list_matrix(out, "beta", &deltanet->beta);
    list_matrix(out, "delta_out", &deltanet->out);
    list_floats(out, "conv", deltanet->conv, shape->conv_taps, deltanet->mixed.rows);
    list_floats(out, "decay", deltanet->decay, 1, shape->value_heads);
    list_floats(out, "dt_bias", deltanet->dt_bias, 1, shape->value_heads);
    list_floats(out, "delta_gain", deltanet->gain, 1, shape->state_size);
}

static void list_weights(listing *out, const moe_weights *weights)
{
    const moe_shape *shape = &weights->shape;
    list_matrix(out, "embedding", &weights->embedding);
    list_matrix(out, "head", &weights->head);
    list_floats(out, "final_gain", weights->final_gain, 1, shape->width);
    list_floats(out, "frequencies", weights->frequencies, 1, shape->rotary / 2);
    for (int i = 0; i < shape->layers; i++) {
        const moe_layer *layer = &weights->layers[i];
        snprintf(out->scope, sizeof(out->scope), "%d.", i);
        list_floats(out, "mixer_gain", layer->mixer_gain, 1, shape->width);
        list_floats(out, "ffn_gain", layer->ffn_gain, 1, shape->width);
        list_mixer(out, layer, shape);
        list_mlp(out, &layer->dense);
        list_matrix(out, "dense_gate", &layer->dense_gate);
        list_matrix(out, "router", &layer->router);
        for (int expert = 0; expert < shape->experts; expert++) {
            snprintf(out->scope, sizeof(out->scope), "%d.%d.", i, expert);
            list_mlp(out, &layer->experts[expert]);
        }
    }
}

static json_t *describe_shape(const moe_weights *weights)
{
    const moe_shape *s = &weights->shape;
    json_t *attention = json_array();
    for (int i = 0; i < s->layers; i++)
        if (weights->layers[i].mixer == MOE_MIXER_ATTENTION)
            json_array_append_new(attention, json_integer(i));
    return json_pack(
        "{ss si si si si sf si si si si sb sb si si si si sb si si sb so sb}", "architecture",
        s->architecture, "layers", s->layers, "width", s->width, "vocab", s->vocab, "context",
        s->trained_context, "eps", (double)s->eps, "heads", s->heads, "kv_heads", s->kv_heads,
        "head_size", s->head_size, "rotary", s->rotary, "adjacent_pairs", s->adjacent_pairs,
        "gated", s->gated_attention, "key_heads", s->key_heads, "value_heads", s->value_heads,
        "state_size", s->state_size, "conv_taps", s->conv_taps, "grouped_heads", s->grouped_heads,
        "experts", s->experts, "experts_used", s->experts_used, "renormalize", s->renormalize,
        "attention_layers", attention, "tied", weights->head.data == weights->embedding.data);
}

static json_t *describe_vocab(const moe_vocab *vocab)
{
    json_t *stops = json_array();
    for (int i = 0; i < vocab->stop_count; i++)
        json_array_append_new(stops, json_integer(vocab->stops[i]));
    return json_pack("{so si si si si sb so}", "splitter",
                     any_text(vocab->splitter, strlen(vocab->splitter)), "merges",
                     vocab->merge_count, "bos", vocab->bos, "eos", vocab->eos, "pad", vocab->pad,
                     "add_bos", vocab->add_bos, "stops", stops);
}

static json_t *describe(const moe_checkpoint *checkpoint, const moe_weights *weights)
{
    const moe_str template = moe_checkpoint_template(checkpoint);
    const moe_advice advice = moe_checkpoint_advice(checkpoint);
    int files;
    moe_checkpoint_mappings(checkpoint, &files);
    /* json_real(NAN) is NULL, which "o?" writes as null. */
    return json_pack(
        "{sf so so so si s[o?o?o?o?o?]}", "turn_scale", (double)weights->turn_scale, "shape",
        describe_shape(weights), "vocab", describe_vocab(moe_checkpoint_vocab(checkpoint)),
        "template", any_text(template.data, template.size), "files", files, "advice",
        json_real(advice.temperature), json_real(advice.top_k), json_real(advice.top_p),
        json_real(advice.min_p), json_real(advice.repetition_penalty));
}

static json_t *examine(const char *path, FILE *dump)
{
    moe_error err;
    moe_checkpoint *checkpoint = moe_checkpoint_open(path, &err);
    moe_weights *weights = checkpoint ? moe_weights_bind(checkpoint, &err) : NULL;
    json_t *report = weights
                         ? describe(checkpoint, weights)
                         : json_pack("{so}", "error", any_text(err.message, strlen(err.message)));
    if (weights && dump) {
        listing out = {checkpoint, json_object(), dump, ""};
        list_weights(&out, weights);
        json_object_set_new(report, "tensors", out.tensors);
    }
    moe_weights_free(weights);
    moe_checkpoint_close(checkpoint);
    return report;
}

int main(int argc, char **argv)
{
    FILE *dump = argc > 1 ? fopen(argv[1], "wb") : NULL;
    char path[8192];
    while (fgets(path, sizeof(path), stdin)) {
        path[strcspn(path, "\n")] = 0;
        json_t *report = examine(path, dump);
        json_dumpf(report, stdout, 0);
        json_decref(report);
        putchar('\n');
    }
    return dump && fclose(dump);
}
