/*
 * Hugging Face's tokenizer files as a moe_vocab, with the kinds that llama.cpp's converter gives.
 * A moe_vocab holds only what a GGUF file can, so any feature beyond that is refused.
 */
#include "engine/files/vocab.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "engine/files/keys.h"

#define TOKENIZER_FILE "tokenizer.json"
#define CONFIG_FILE "tokenizer_config.json"

/* Until own_strings(), the vocabulary's tokens point into the JSON trees. */
typedef struct reader {
    moe_vocab *vocab;
    int rows; /* allocated */
    json_t *root, *model, *config;
    moe_error *err;
} reader;

static moe_str text_of(const json_t *value)
{
    if (!moe_json_is_text(value))
        return (moe_str){"", 0};
    return (moe_str){json_string_value(value), json_string_length(value)};
}

static bool is_absent(const json_t *value)
{
    return !value || json_is_null(value);
}

static bool flag(const json_t *object, const char *key)
{
    return json_is_true(json_object_get(object, key));
}

static const char *type_of(const json_t *step)
{
    return text_of(json_object_get(step, "type")).data;
}

static bool has_type(const json_t *step, const char *type)
{
    return !strcmp(type_of(step), type);
}

/* A stage of the pipeline is absent, one step, or a Sequence that lists steps under `key`. */
static json_t *step_at(json_t *stage, const char *key, size_t index)
{
    if (has_type(stage, "Sequence"))
        return json_array_get(json_object_get(stage, key), index);
    return index || is_absent(stage) ? NULL : stage;
}

static int unsupported(const reader *r, const char *what, const json_t *value)
{
    char *shown = value ? json_dumps(value, JSON_ENCODE_ANY | JSON_COMPACT) : NULL;
    moe_fail(r->err, MOE_E_INVALID, "unsupported %s: %.400s", what, shown ? shown : "none");
    free(shown);
    return -1;
}

static int check_model(const reader *r)
{
    /* Old files leave the type out. */
    const json_t *type = json_object_get(r->model, "type");
    if (type && !has_type(r->model, "BPE"))
        return unsupported(r, "model type (only byte-level BPE is read)", type);
    if (!json_is_object(json_object_get(r->model, "vocab")) ||
        !json_is_array(json_object_get(r->model, "merges")))
        return moe_fail(r->err, MOE_E_INVALID, "model.vocab or model.merges is missing");

    static const char *const unused[] = {"dropout", "continuing_subword_prefix",
                                         "end_of_word_suffix", NULL};
    for (const char *const *key = unused; *key; key++) {
        const json_t *value = json_object_get(r->model, *key);
        if (text_of(value).size || json_number_value(value) != 0)
            return unsupported(r, *key, value);
    }
    return 0;
}

static bool recognize_pre_tokenizer(json_t *stage, moe_splitter_rules *rules)
{
    const json_t *first = step_at(stage, "pretokenizers", 0);
    if (has_type(first, "Digits") && flag(first, "individual_digits"))
        rules->digits_first = true;
    if (has_type(first, "Split") && !flag(first, "invert") &&
        moe_str_is(text_of(json_object_get(first, "behavior")), "Isolated"))
        rules->pattern = text_of(json_object_get(json_object_get(first, "pattern"), "Regex")).data;

    const size_t last = rules->digits_first || rules->pattern;
    const json_t *bytes = step_at(stage, "pretokenizers", last);
    const bool splits = !json_is_false(json_object_get(bytes, "use_regex"));
    return has_type(bytes, "ByteLevel") && !flag(bytes, "add_prefix_space") &&
           splits == !rules->pattern && !step_at(stage, "pretokenizers", last + 1);
}

static int read_splitter(const reader *r)
{
    moe_splitter_rules rules = {.ignore_merges = flag(r->model, "ignore_merges")};

    json_t *stage = json_object_get(r->root, "normalizer"), *step;
    for (size_t i = 0; (step = step_at(stage, "normalizers", i)); i++) {
        if (!has_type(step, "NFC"))
            return unsupported(r, "normalizer", stage);
        rules.nfc = true;
    }
    stage = json_object_get(r->root, "pre_tokenizer");
    if (!recognize_pre_tokenizer(stage, &rules))
        return unsupported(r, "pre_tokenizer", stage);

    const moe_splitter_rules *known = moe_splitter_by_rules(&rules);
    if (!known) {
        char what[80];
        snprintf(what, sizeof(what), "pre_tokenizer (%s NFC, %s ignore_merges)",
                 rules.nfc ? "with" : "without", rules.ignore_merges ? "with" : "without");
        return unsupported(r, what, stage);
    }
    snprintf(r->vocab->splitter, sizeof(r->vocab->splitter), "%s", known->name);
    return 0;
}

static int put_token(const reader *r, json_int_t id, moe_str text, moe_token_kind kind)
{
    if (id < 0 || id >= r->rows) {
        return moe_fail(r->err, MOE_E_INVALID, "token \"%.64s\" needs an id from 0 to %d",
                        text.data, r->rows - 1);
    }
    moe_vocab *vocab = r->vocab;
    if (kind == MOE_TOKEN_NORMAL && vocab->kinds[id])
        return moe_fail(r->err, MOE_E_INVALID, "two tokens have the id %d", (int)id);
    vocab->tokens[id] = text;
    vocab->kinds[id] = (uint8_t)kind;
    if (id >= vocab->count)
        vocab->count = (int)id + 1;
    return 0;
}

static json_int_t id_of(const json_t *value)
{
    return json_is_integer(value) ? json_integer_value(value) : -1;
}

static int read_normal_tokens(const reader *r)
{
    json_t *table = json_object_get(r->model, "vocab");
    int bytes = 0;
    for (void *it = json_object_iter(table); it; it = json_object_iter_next(table, it)) {
        const moe_str text = {json_object_iter_key(it), json_object_iter_key_len(it)};
        if (put_token(r, id_of(json_object_iter_value(it)), text, MOE_TOKEN_NORMAL))
            return -1;
        size_t at = 0;
        bytes += text.size && moe_vocab_next_byte(text, &at) >= 0 && at == text.size;
    }
    const json_t *unknown = json_object_get(r->model, "unk_token");
    if (bytes < 256 && !is_absent(unknown))
        return unsupported(r, "unk_token in place of missing bytes", unknown);
    return 0;
}

static bool is_wrapped(moe_str text, const char *open, const char *close)
{
    return text.size >= strlen(open) + strlen(close) && moe_str_starts(text, open) &&
           moe_str_ends(text, close);
}

/* Makers often forget to mark these. */
static bool looks_special(moe_str text)
{
    return is_wrapped(text, "<|", "|>") || is_wrapped(text, "<\uFF5C", "\uFF5C>") ||
           is_wrapped(text, "<unused", ">") || moe_str_is(text, "<pad>") ||
           moe_str_is(text, "<mask>");
}

static int put_added(const reader *r, json_int_t id, const json_t *token)
{
    const moe_str text = text_of(json_object_get(token, "content"));
    if (!text.size || flag(token, "lstrip") || flag(token, "rstrip") || flag(token, "single_word"))
        return unsupported(r, "added token (empty, or with lstrip, rstrip or single_word)", token);
    const bool control = flag(token, "special") || looks_special(text);
    return put_token(r, id, text, control ? MOE_TOKEN_CONTROL : MOE_TOKEN_TAG);
}

static int read_added_tokens(const reader *r)
{
    const json_t *list = json_object_get(r->root, "added_tokens");
    for (size_t i = 0; i < json_array_size(list); i++) {
        const json_t *token = json_array_get(list, i);
        if (put_added(r, id_of(json_object_get(token, "id")), token))
            return -1;
    }
    return 0;
}

/* Where the post-processor's template puts one token before the text, that is `bos`. */
static int read_post_processor(const reader *r)
{
    json_t *stage = json_object_get(r->root, "post_processor"), *step;
    for (size_t i = 0; (step = step_at(stage, "processors", i)); i++) {
        if (has_type(step, "ByteLevel"))
            continue;
        const json_t *parts = json_object_get(step, "single");
        const size_t count = json_array_size(parts);
        if (!has_type(step, "TemplateProcessing") || count > 2 ||
            !json_object_get(json_array_get(parts, count - 1), "Sequence"))
            return unsupported(r, "post_processor", step);
        if (count == 1)
            continue;

        const json_t *special = json_object_get(json_array_get(parts, 0), "SpecialToken");
        const char *name = text_of(json_object_get(special, "id")).data;
        const json_t *ids =
            json_object_get(json_object_get(json_object_get(step, "special_tokens"), name), "ids");
        const json_int_t id = id_of(json_array_get(ids, 0));
        if (json_array_size(ids) != 1 || id < 0 || id >= r->vocab->count)
            return unsupported(r, "post_processor", step);
        r->vocab->bos = (int32_t)id;
        r->vocab->add_bos = true;
    }
    return 0;
}

/* The token that the configuration names under `key`, which makes it a control token; or -1. */
static int32_t claim_special(const reader *r, const char *key)
{
    const json_t *value = json_object_get(r->config, key);
    const moe_str name = text_of(json_is_object(value) ? json_object_get(value, "content") : value);
    for (int32_t id = r->vocab->count - 1; name.size && id >= 0; id--) {
        const moe_str text = r->vocab->tokens[id];
        if (text.size != name.size || memcmp(text.data, name.data, name.size) != 0)
            continue;
        /* Some pad with a character such as "!", which must still be printed. */
        if (name.size > 1)
            r->vocab->kinds[id] = MOE_TOKEN_CONTROL;
        return id;
    }
    return -1;
}

static int read_config(const reader *r)
{
    json_t *added = json_object_get(r->config, "added_tokens_decoder");
    for (void *it = json_object_iter(added); it; it = json_object_iter_next(added, it)) {
        const char *key = json_object_iter_key(it);
        char *end;
        const json_int_t id = strtoll(key, &end, 10);
        if (put_added(r, *key && !*end ? id : -1, json_object_iter_value(it)))
            return -1;
    }

    moe_vocab *vocab = r->vocab;
    const int32_t bos = claim_special(r, "bos_token");
    if (!vocab->add_bos)
        vocab->bos = bos;
    vocab->eos = claim_special(r, "eos_token");
    vocab->pad = claim_special(r, "pad_token");

    const json_t *add_bos = json_object_get(r->config, "add_bos_token");
    if (json_is_boolean(add_bos))
        vocab->add_bos = json_is_true(add_bos);
    if (vocab->add_bos && vocab->bos < 0)
        return moe_fail(r->err, MOE_E_INVALID, "add_bos_token is set, but bos_token is no token");
    return 0;
}

static void store_token(const moe_vocab *vocab, int id, moe_buf *storage)
{
    if (vocab->kinds[id]) {
        moe_buf_add(storage, vocab->tokens[id].data, vocab->tokens[id].size);
        return;
    }
    vocab->kinds[id] = MOE_TOKEN_UNUSED;
    moe_buf_printf(storage, "[PAD%d]", id);
}

/* A merge is "left right" or ["left", "right"]. */
static bool store_merge(const json_t *merge, moe_buf *storage)
{
    if (moe_json_is_text(merge)) {
        moe_buf_add(storage, text_of(merge).data, text_of(merge).size);
        return true;
    }
    const moe_str left = text_of(json_array_get(merge, 0));
    const moe_str right = text_of(json_array_get(merge, 1));
    moe_buf_add(storage, left.data, left.size);
    moe_buf_putc(storage, ' ');
    moe_buf_add(storage, right.data, right.size);
    return json_array_size(merge) == 2 && left.size && right.size;
}

static const char *point_into(const char *storage, moe_str *strings, int count)
{
    for (int i = 0; i < count; i++) {
        strings[i].data = storage;
        storage += strings[i].size;
    }
    return storage;
}

/* Copies the tokens and the merges, end to end, into the vocabulary's storage. */
static int own_strings(const reader *r)
{
    moe_vocab *vocab = r->vocab;
    const json_t *merges = json_object_get(r->model, "merges");
    vocab->merge_count = (int)json_array_size(merges);
    vocab->merges = calloc((size_t)vocab->merge_count + 1, sizeof(moe_str));
    if (!vocab->merges)
        return moe_fail_memory(r->err);

    moe_buf storage = {0};
    for (int id = 0; id < vocab->count; id++) {
        const size_t start = storage.size;
        store_token(vocab, id, &storage);
        vocab->tokens[id].size = storage.size - start;
    }
    int rank = 0;
    for (; rank < vocab->merge_count; rank++) {
        const size_t start = storage.size;
        if (!store_merge(json_array_get(merges, (size_t)rank), &storage))
            break;
        vocab->merges[rank].size = storage.size - start;
    }
    vocab->storage = storage.data;
    if (rank < vocab->merge_count)
        return moe_fail(r->err, MOE_E_INVALID, "model.merges[%d] is not a pair of tokens", rank);
    if (storage.failed)
        return moe_fail_memory(r->err);
    point_into(point_into(storage.data, vocab->tokens, vocab->count), vocab->merges, rank);
    return 0;
}

static int read_files(reader *r, moe_str tokenizer, moe_str config, int rows)
{
    r->root = moe_parse_keys(tokenizer, r->err);
    r->model = json_object_get(r->root, "model");
    if (!r->root || check_model(r) || read_splitter(r) || read_normal_tokens(r) ||
        read_added_tokens(r) || read_post_processor(r))
        return moe_fail_within(r->err, TOKENIZER_FILE);

    if (config.size) {
        r->config = moe_parse_keys(config, r->err);
        if (!r->config || read_config(r))
            return moe_fail_within(r->err, CONFIG_FILE);
    }
    if (!r->vocab->count)
        return moe_fail(r->err, MOE_E_INVALID, TOKENIZER_FILE ": the vocabulary is empty");
    if (rows)
        r->vocab->count = rows;
    return own_strings(r) ? moe_fail_within(r->err, TOKENIZER_FILE) : 0;
}

int moe_vocab_from_json(moe_vocab *vocab, moe_str tokenizer, moe_str config, int rows,
                        moe_error *err)
{
    *vocab = (moe_vocab){.bos = -1, .eos = -1, .pad = -1};
    if (rows < 0 || rows > MOE_MAX_VOCAB) {
        return moe_fail(err, MOE_E_INVALID, "a vocabulary of %d tokens is past the limit of %d",
                        rows, MOE_MAX_VOCAB);
    }
    reader r = {.vocab = vocab, .rows = rows ? rows : MOE_MAX_VOCAB, .err = err};
    vocab->tokens = calloc((size_t)r.rows, sizeof(moe_str));
    vocab->kinds = calloc((size_t)r.rows, 1);

    const int result = vocab->tokens && vocab->kinds ? read_files(&r, tokenizer, config, rows)
                                                     : moe_fail_memory(err);
    json_decref(r.root);
    json_decref(r.config);
    if (result)
        moe_vocab_free(vocab);
    return result;
}
