#include "tools/moectl/gguf_keys.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

#include "engine/files/gguf.h"

enum {
    FILE_TYPE_Q8_0 = 7,
    FILE_TYPE_BF16 = 32,
    QUANTIZATION_VERSION = 2,
};

typedef struct writer {
    moe_buf *out;
    const char *prefix; /* of the names that follow, or NULL */
    uint64_t count;
} writer;

void gguf_put_u32(moe_buf *out, uint32_t value)
{
    moe_buf_add(out, &value, sizeof(value));
}

void gguf_put_u64(moe_buf *out, uint64_t value)
{
    moe_buf_add(out, &value, sizeof(value));
}

void gguf_put_string(moe_buf *out, const char *text, size_t size)
{
    gguf_put_u64(out, size);
    moe_buf_add(out, text, size);
}

static void begin_key(writer *keys, const char *name, moe_gguf_kind kind)
{
    char full[128];
    snprintf(full, sizeof(full), "%s%s%s", keys->prefix ? keys->prefix : "",
             keys->prefix ? "." : "", name);
    gguf_put_string(keys->out, full, strlen(full));
    gguf_put_u32(keys->out, kind);
    keys->count++;
}

static void begin_array(writer *keys, const char *name, moe_gguf_kind kind, int count)
{
    begin_key(keys, name, MOE_GGUF_ARRAY);
    gguf_put_u32(keys->out, kind);
    gguf_put_u64(keys->out, (uint64_t)count);
}

/* A negative value stands for "none" and is left out. */
static void put_count(writer *keys, const char *name, int value)
{
    if (value < 0)
        return;
    begin_key(keys, name, MOE_GGUF_U32);
    gguf_put_u32(keys->out, (uint32_t)value);
}

/* So is NAN. */
static void put_real(writer *keys, const char *name, float value)
{
    if (isnan(value))
        return;
    begin_key(keys, name, MOE_GGUF_F32);
    moe_buf_add(keys->out, &value, sizeof(value));
}

static void put_flag(writer *keys, const char *name, bool value)
{
    begin_key(keys, name, MOE_GGUF_BOOL);
    moe_buf_putc(keys->out, (char)value);
}

static void put_text(writer *keys, const char *name, const char *text)
{
    begin_key(keys, name, MOE_GGUF_STRING);
    gguf_put_string(keys->out, text, strlen(text));
}

static void put_integers(writer *keys, const char *name, const int32_t *values, int count)
{
    begin_array(keys, name, MOE_GGUF_I32, count);
    moe_buf_add(keys->out, values, (size_t)count * sizeof(*values));
}

static void put_texts(writer *keys, const char *name, const moe_str *texts, int count)
{
    begin_array(keys, name, MOE_GGUF_STRING, count);
    for (int i = 0; i < count; i++)
        gguf_put_string(keys->out, texts[i].data, texts[i].size);
}

static void put_scaling(writer *keys, const moe_rope *rope)
{
    if (rope->scaling != MOE_ROPE_LINEAR && rope->scaling != MOE_ROPE_YARN)
        return;
    put_text(keys, "rope.scaling.type", rope->scaling == MOE_ROPE_YARN ? "yarn" : "linear");
    put_real(keys, "rope.scaling.factor", (float)rope->factor);
    if (rope->scaling != MOE_ROPE_YARN)
        return;
    put_count(keys, "rope.scaling.original_context_length", (int)rope->original_context);
    put_real(keys, "rope.scaling.yarn_beta_fast", (float)rope->high_factor);
    put_real(keys, "rope.scaling.yarn_beta_slow", (float)rope->low_factor);
    put_real(keys, "rope.scaling.attn_factor",
             (float)(rope->turn_scale / moe_yarn_scale(rope->factor, 1)));
}

static void put_attention(writer *keys, const moe_geometry *geometry)
{
    const moe_shape *shape = &geometry->shape;
    put_count(keys, "attention.head_count", shape->heads);
    put_count(keys, "attention.head_count_kv", shape->kv_heads);
    put_count(keys, "attention.key_length", shape->head_size);
    put_count(keys, "attention.value_length", shape->head_size);
    put_real(keys, "attention.layer_norm_rms_epsilon", shape->eps);
    put_count(keys, "rope.dimension_count", shape->rotary);
    put_real(keys, "rope.freq_base", (float)geometry->rope.base);
    put_scaling(keys, &geometry->rope);
}

/* An interval where the layers follow one, since every reader knows that key. */
static void put_mixers(writer *keys, const moe_geometry *geometry)
{
    const int layers = geometry->shape.layers;
    int interval = 1;
    while (interval <= layers && geometry->mixers[interval - 1] == MOE_MIXER_DELTANET)
        interval++;
    bool regular = true;
    for (int i = 0; i < layers; i++)
        regular &= (geometry->mixers[i] == MOE_MIXER_ATTENTION) == ((i + 1) % interval == 0);

    if (regular) {
        put_count(keys, "full_attention_interval", interval);
        return;
    }
    begin_array(keys, "attention.recurrent_layers", MOE_GGUF_BOOL, layers + geometry->extra_blocks);
    for (int i = 0; i < layers + geometry->extra_blocks; i++)
        moe_buf_putc(keys->out, (char)(i < layers && geometry->mixers[i] == MOE_MIXER_DELTANET));
}

static void put_hybrid(writer *keys, const moe_geometry *geometry)
{
    const moe_shape *shape = &geometry->shape;
    put_mixers(keys, geometry);
    put_integers(keys, "rope.dimension_sections", geometry->rope.sections, 4);
    put_count(keys, "ssm.conv_kernel", shape->conv_taps);
    put_count(keys, "ssm.state_size", shape->state_size);
    put_count(keys, "ssm.group_count", shape->key_heads);
    put_count(keys, "ssm.time_step_rank", shape->value_heads);
    put_count(keys, "ssm.inner_size", shape->value_heads * shape->state_size);
}

static void put_feed_forward(writer *keys, const moe_geometry *geometry)
{
    const moe_shape *shape = &geometry->shape;
    if (!shape->experts) {
        put_count(keys, "feed_forward_length", geometry->dense_hidden);
        return;
    }
    put_count(keys, "expert_count", shape->experts);
    put_count(keys, "expert_used_count", shape->experts_used);
    put_count(keys, "expert_feed_forward_length", geometry->expert_hidden);
    if (geometry->dense_hidden)
        put_count(keys, "expert_shared_feed_forward_length", geometry->dense_hidden);
    if (!shape->renormalize)
        put_flag(keys, "expert_weights_norm", false);
}

static void put_geometry(writer *keys, const moe_geometry *geometry)
{
    const moe_shape *shape = &geometry->shape;
    keys->prefix = shape->architecture;
    put_count(keys, "block_count", shape->layers + geometry->extra_blocks);
    if (geometry->extra_blocks)
        put_count(keys, "nextn_predict_layers", geometry->extra_blocks);
    put_count(keys, "context_length", shape->trained_context);
    put_count(keys, "embedding_length", shape->width);
    put_attention(keys, geometry);
    put_feed_forward(keys, geometry);
    if (geometry->architecture->hybrid)
        put_hybrid(keys, geometry);
}

/* llama.cpp has a key each for three stop tokens. The list holds any number. */
static void put_stops(writer *keys, const moe_vocab *vocab)
{
    static const char *const spare[] = {"eot_token_id", "eom_token_id"};
    put_count(keys, "eos_token_id", vocab->eos);
    for (int i = 0, used = 0; i < vocab->stop_count && used < 2; i++)
        if (vocab->stops[i] != vocab->eos)
            put_count(keys, spare[used++], vocab->stops[i]);
    if (vocab->stop_count)
        put_integers(keys, "eos_token_ids", vocab->stops, vocab->stop_count);
}

static void put_vocab(writer *keys, const moe_vocab *vocab)
{
    keys->prefix = "tokenizer.ggml";
    put_text(keys, "model", "gpt2");
    put_text(keys, "pre", vocab->splitter);
    put_texts(keys, "tokens", vocab->tokens, vocab->count);
    begin_array(keys, "token_type", MOE_GGUF_I32, vocab->count);
    for (int id = 0; id < vocab->count; id++)
        gguf_put_u32(keys->out, vocab->kinds[id]);
    put_texts(keys, "merges", vocab->merges, vocab->merge_count);
    put_count(keys, "bos_token_id", vocab->bos);
    put_count(keys, "padding_token_id", vocab->pad);
    put_flag(keys, "add_bos_token", vocab->add_bos);
    put_stops(keys, vocab);
}

static void put_template_and_advice(writer *keys, const moe_checkpoint *checkpoint)
{
    keys->prefix = NULL;
    const moe_str template = moe_checkpoint_template(checkpoint);
    if (template.size) {
        begin_key(keys, "tokenizer.chat_template", MOE_GGUF_STRING);
        gguf_put_string(keys->out, template.data, template.size);
    }
    const moe_advice advice = moe_checkpoint_advice(checkpoint);
    put_real(keys, moe_gguf_advice_keys[0], advice.temperature);
    if (!isnan(advice.top_k)) {
        begin_key(keys, moe_gguf_advice_keys[1], MOE_GGUF_I32);
        gguf_put_u32(keys->out, (uint32_t)advice.top_k);
    }
    put_real(keys, moe_gguf_advice_keys[2], advice.top_p);
    put_real(keys, moe_gguf_advice_keys[3], advice.min_p);
    put_real(keys, moe_gguf_advice_keys[4], advice.repetition_penalty);
}

void gguf_put_keys(moe_buf *out, const moe_checkpoint *checkpoint, const moe_geometry *geometry,
                   moe_type type)
{
    const size_t count_at = out->size;
    gguf_put_u64(out, 0);

    writer keys = {.out = out, .prefix = "general"};
    put_text(&keys, "architecture", geometry->shape.architecture);
    put_text(&keys, "type", "model");
    put_count(&keys, "file_type", type == MOE_Q8_0 ? FILE_TYPE_Q8_0 : FILE_TYPE_BF16);
    put_count(&keys, "quantization_version", QUANTIZATION_VERSION);
    put_geometry(&keys, geometry);
    put_vocab(&keys, moe_checkpoint_vocab(checkpoint));
    put_template_and_advice(&keys, checkpoint);

    if (!out->failed)
        memcpy(out->data + count_at, &keys.count, sizeof(keys.count));
}
