/* A model in GGUF: what its keys say of it, and the other files of a split. */
#include "engine/files/gguf.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "engine/files/reader.h"

#define SHARD_ENDING "-%05d-of-%05d.gguf"

enum {
    SHARD_ENDING_SIZE = sizeof("-00001-of-00002.gguf") - 1,
    MAX_MERGES = 4 * MOE_MAX_VOCAB,
};

const char *const moe_gguf_advice_keys[5] = {
    "general.sampling.temp",  "general.sampling.top_k",          "general.sampling.top_p",
    "general.sampling.min_p", "general.sampling.penalty_repeat",
};

typedef struct split {
    int number, count; /* from 1 */
    int tensors;       /* in all files, or -1 */
} split;

static int read_split(split *out, const json_t *settings, moe_error *err)
{
    moe_keys keys = {.object = settings, .prefix = "split", .err = err};
    out->number = 1 + moe_key_int(&keys, "no", 0, 0, MOE_MAX_FILES - 1);
    out->count = moe_key_int(&keys, "count", 1, 0, MOE_MAX_FILES);
    out->tensors = moe_key_int(&keys, "tensors.count", -1, 0, MOE_MAX_TENSORS);
    return keys.failed ? -1 : 0;
}

static int check_first_shard(const split *first, const char *path, moe_error *err)
{
    char ending[32];
    snprintf(ending, sizeof(ending), SHARD_ENDING, 1, first->count);
    if (first->number != 1)
        return moe_fail(err, MOE_E_INVALID,
                        "shard %d of %d, not the first; name the file that ends in %s",
                        first->number, first->count, ending);
    if (first->count > 1 && !moe_ends_with(path, ending))
        return moe_fail(err, MOE_E_INVALID,
                        "the first of %d shards, whose name must end in %s to lead to the others",
                        first->count, ending);
    return 0;
}

static int read_shard(moe_checkpoint *checkpoint, const char *path, const split *expected,
                      moe_error *err)
{
    moe_gguf_header header;
    split found;
    const bool failed = moe_gguf_add_file(checkpoint, path, &header, err) ||
                        read_split(&found, header.settings, err);
    json_decref(header.settings);
    if (failed)
        return -1;
    if (found.number != expected->number || found.count != expected->count)
        return moe_fail(err, MOE_E_INVALID, "its header says that it is shard %d of %d",
                        found.number, found.count);
    return 0;
}

static int read_other_shards(moe_checkpoint *checkpoint, split shard, moe_error *err)
{
    const int stem = (int)strlen(checkpoint->path) - SHARD_ENDING_SIZE;
    for (shard.number = 2; shard.number <= shard.count; shard.number++) {
        char *path;
        if (asprintf(&path, "%.*s" SHARD_ENDING, stem, checkpoint->path, shard.number,
                     shard.count) < 0)
            return moe_fail_memory(err);
        const int status = read_shard(checkpoint, path, &shard, err);
        if (status) {
            moe_fail_within(err, "shard %d of %d", shard.number, shard.count);
            moe_fail_in_file(err, path);
        }
        free(path);
        if (status)
            return -1;
    }
    if (shard.count > 1 && shard.tensors >= 0 &&
        (size_t)shard.tensors != checkpoint->tensor_count) {
        moe_fail(err, MOE_E_INVALID,
                 "its shards hold %zu tensors, not %d: they are of different splits",
                 checkpoint->tensor_count, shard.tensors);
        return moe_fail_in_file(err, checkpoint->path);
    }
    return 0;
}

static bool is_tower(moe_keys *general)
{
    return !strcmp(moe_key_text(general, "type", ""), "mmproj") ||
           !strcmp(moe_key_text(general, "architecture", ""), "clip");
}

static int identify(moe_checkpoint *checkpoint, moe_error *err)
{
    moe_keys keys = {.object = checkpoint->settings, .prefix = "general", .err = err};
    const char *type = moe_key_text(&keys, "type", "model");
    const char *name = moe_key_text(&keys, "architecture", "");
    if (is_tower(&keys))
        return moe_fail(err, MOE_E_INVALID,
                        "a vision tower (mmproj), not a language model; name the model's own file");
    if (!strcmp(type, "adapter") || !strcmp(type, "imatrix"))
        return moe_fail(err, MOE_E_INVALID, "an %s file, not a language model", type);
    if (!*name)
        moe_key_fail(&keys, "architecture", "is missing");
    if (keys.failed)
        return -1;
    checkpoint->architecture = moe_architecture_find(MOE_FORMAT_GGUF, name, err);
    return checkpoint->architecture ? 0 : -1;
}

/* The strings stay in the mapping. */
static moe_str *list_strings(const moe_gguf_array *array)
{
    moe_str *strings = calloc(array->count + 1, sizeof(*strings));
    const uint8_t *at = array->data;
    for (uint64_t i = 0; strings && i < array->count; i++) {
        uint64_t size;
        memcpy(&size, at, sizeof(size));
        strings[i] = (moe_str){(const char *)at + sizeof(size), size};
        at += sizeof(size) + size;
    }
    return strings;
}

static void read_token_kinds(moe_vocab *vocab, const moe_gguf_array *array, moe_keys *keys)
{
    /* GGUF also has undefined (0), unknown (2) and byte (6) tokens. */
    static const uint8_t kinds[] = {
        MOE_TOKEN_UNUSED, MOE_TOKEN_NORMAL, MOE_TOKEN_CONTROL, MOE_TOKEN_CONTROL,
        MOE_TOKEN_TAG,    MOE_TOKEN_UNUSED, MOE_TOKEN_NORMAL,
    };
    memset(vocab->kinds, MOE_TOKEN_NORMAL, (size_t)vocab->count);
    if (!moe_key(keys, "token_type"))
        return;
    if ((array->kind != MOE_GGUF_I32 && array->kind != MOE_GGUF_U32) ||
        array->count != (uint64_t)vocab->count) {
        moe_key_fail(keys, "token_type", "must hold a 32-bit integer for each of the %d tokens",
                     vocab->count);
        return;
    }
    for (int id = 0; id < vocab->count; id++) {
        uint32_t kind;
        memcpy(&kind, array->data + sizeof(kind) * (size_t)id, sizeof(kind));
        if (kind < sizeof(kinds))
            vocab->kinds[id] = kinds[kind];
        else
            moe_key_fail(keys, "token_type", "gives token %d the unknown type %" PRIu32, id, kind);
    }
}

/* Some converters write -1, as an unsigned number, for "none". */
static int32_t read_token_id(moe_keys *keys, const char *name, const moe_vocab *vocab)
{
    if (json_integer_value(moe_key(keys, name)) == UINT32_MAX)
        return -1;
    return moe_key_int(keys, name, -1, -1, vocab->count - 1);
}

static void read_special_tokens(moe_vocab *vocab, moe_keys *keys)
{
    vocab->bos = read_token_id(keys, "bos_token_id", vocab);
    vocab->eos = read_token_id(keys, "eos_token_id", vocab);
    vocab->pad = read_token_id(keys, "padding_token_id", vocab);

    /* Llama 3 needs its BOS, and its early files do not say so. */
    const bool llama3 = !strcmp(vocab->splitter, "llama-bpe") || !strcmp(vocab->splitter, "llama3");
    vocab->add_bos = moe_key_flag(keys, "add_bos_token", llama3) && vocab->bos >= 0;

    moe_vocab_add_stop(vocab, vocab->eos);
    moe_read_stop_ids(vocab, moe_key(keys, "eot_token_id"));
    moe_read_stop_ids(vocab, moe_key(keys, "eom_token_id"));
    moe_read_stop_ids(vocab, moe_key(keys, "eos_token_ids"));
}

static int read_vocab(moe_vocab *vocab, const moe_gguf_header *header, moe_error *err)
{
    moe_keys keys = {.object = header->settings, .prefix = "tokenizer.ggml", .err = err};
    const moe_gguf_array *tokens = &header->tokens, *merges = &header->merges;
    const char *model = moe_key_text(&keys, "model", "none");
    if (strcmp(model, "gpt2") != 0)
        moe_key_fail(&keys, "model",
                     "is \"%.64s\", but only byte-level BPE (\"gpt2\") is supported", model);
    if (tokens->kind != MOE_GGUF_STRING || !tokens->count || tokens->count > MOE_MAX_VOCAB)
        moe_key_fail(&keys, "tokens", "must hold from 1 to %d strings", MOE_MAX_VOCAB);
    if (merges->kind != MOE_GGUF_STRING || merges->count > MAX_MERGES)
        moe_key_fail(&keys, "merges", "must be a list of at most %d strings", MAX_MERGES);
    snprintf(vocab->splitter, sizeof(vocab->splitter), "%s", moe_key_text(&keys, "pre", "default"));
    if (keys.failed)
        return -1;

    vocab->count = (int)tokens->count;
    vocab->merge_count = (int)merges->count;
    vocab->tokens = list_strings(tokens);
    vocab->merges = list_strings(merges);
    vocab->kinds = malloc(tokens->count);
    if (!vocab->tokens || !vocab->merges || !vocab->kinds)
        return moe_fail_memory(err);
    read_token_kinds(vocab, &header->token_kinds, &keys);
    read_special_tokens(vocab, &keys);
    return keys.failed ? -1 : 0;
}

static int read_template_and_advice(moe_checkpoint *checkpoint, moe_error *err)
{
    static const char key[] = "tokenizer.chat_template";
    moe_keys keys = {.object = checkpoint->settings, .err = err};
    const char *template = moe_key_text(&keys, key, "");
    moe_buf_add(&checkpoint->template, template, json_string_length(moe_key(&keys, key)));
    checkpoint->advice = moe_read_advice(&keys, moe_gguf_advice_keys);
    return keys.failed ? -1 : 0;
}

int moe_read_gguf(moe_checkpoint *checkpoint, moe_error *err)
{
    moe_gguf_header header;
    split first;
    const int status = moe_gguf_add_file(checkpoint, checkpoint->path, &header, err);
    checkpoint->settings = header.settings;
    if (status || read_split(&first, header.settings, err) ||
        check_first_shard(&first, checkpoint->path, err) || identify(checkpoint, err) ||
        read_vocab(&checkpoint->vocab, &header, err) || read_template_and_advice(checkpoint, err))
        return moe_fail_in_file(err, checkpoint->path);
    return read_other_shards(checkpoint, first, err);
}

int moe_read_mmproj(moe_checkpoint *checkpoint, moe_error *err)
{
    moe_gguf_header header;
    int status = moe_gguf_add_file(checkpoint, checkpoint->path, &header, err);
    checkpoint->settings = header.settings;
    moe_keys keys = {.object = header.settings, .prefix = "general", .err = err};
    if (!status && !is_tower(&keys))
        status = moe_fail(err, MOE_E_INVALID, "not a vision tower; name the model's mmproj file");
    return status ? moe_fail_in_file(err, checkpoint->path) : 0;
}
