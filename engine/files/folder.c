/* A Hugging Face folder: settings, safetensors shards, tokenizer, template and advice. */
#include "engine/files/reader.h"

#include <dirent.h>
#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#define WEIGHTS "model.safetensors"
#define WEIGHTS_INDEX "model.safetensors.index.json"

enum {
    MAX_TEXT = 32 << 20,
    MAX_TOKENIZER = 128 << 20,
};

typedef struct folder {
    moe_checkpoint *checkpoint;
    moe_error *err;
    char path[PATH_MAX + NAME_MAX + 2]; /* of the file in hand, which an error will name */
} folder;

static const char *turn_to(folder *in, const char *name)
{
    const char *root = in->checkpoint->path;
    const bool joined = !*name || root[strlen(root) - 1] == '/';
    snprintf(in->path, sizeof(in->path), "%s%s%s", root, joined ? "" : "/", name);
    return in->path;
}

/* A dangling link counts, so that an unfinished download is reported instead of passed over. */
static bool has_file(folder *in, const char *name)
{
    struct stat status;
    return !lstat(turn_to(in, name), &status) || errno != ENOENT;
}

static int map_text(folder *in, const char *name, size_t limit, moe_mapping *text)
{
    if (moe_map_file(text, turn_to(in, name), in->err))
        return -1;
    if (text->size <= limit)
        return 0;
    moe_unmap_file(text);
    return moe_fail(in->err, MOE_E_INVALID, "the file is over %zu MiB", limit >> 20);
}

static moe_str text_of(moe_mapping mapping)
{
    return (moe_str){mapping.data ? mapping.data : "", mapping.size};
}

static json_t *read_object(folder *in, const char *name)
{
    moe_mapping text;
    if (map_text(in, name, MAX_TEXT, &text))
        return NULL;
    if (!text.size) {
        moe_fail(in->err, MOE_E_INVALID, "the file is empty");
        return NULL;
    }
    json_t *object = moe_parse_keys(text_of(text), in->err);
    moe_unmap_file(&text);
    return object;
}

static json_t *read_optional_object(folder *in, const char *name)
{
    if (has_file(in, name))
        return read_object(in, name);
    json_t *empty = json_object();
    if (!empty)
        moe_fail_memory(in->err);
    return empty;
}

/* Finds the first name, in byte order, that has this ending and is not of a model's side file. */
static bool find_entry(const char *path, const char *ending, char found[NAME_MAX + 1])
{
    found[0] = 0;
    DIR *dir = opendir(path);
    if (!dir)
        return false;
    for (const struct dirent *entry; (entry = readdir(dir));) {
        const char *name = entry->d_name;
        if (moe_ends_with(name, ending) && !strstr(name, "mmproj") &&
            !moe_starts_with(name, "mtp-") && (!found[0] || strcmp(name, found) < 0))
            memcpy(found, name, strlen(name) + 1);
    }
    closedir(dir);
    return found[0];
}

static int explain_no_weights(folder *in)
{
    const char *path = turn_to(in, "");
    char name[NAME_MAX + 1];
    if (find_entry(path, ".gguf", name))
        return moe_fail(in->err, MOE_E_INVALID, "a folder of GGUF files; name one, such as %s",
                        name);
    if (find_entry(path, ".safetensors", name))
        return moe_fail(in->err, MOE_E_INVALID,
                        "it holds %s, but neither " WEIGHTS " nor " WEIGHTS_INDEX, name);
    if (find_entry(path, ".bin", name))
        return moe_fail(in->err, MOE_E_INVALID,
                        "it holds %s, but only safetensors weights are supported", name);
    if (find_entry(path, "snapshots", name))
        return moe_fail(in->err, MOE_E_INVALID,
                        "a repository of the hub cache; name a folder under its snapshots/");
    return moe_fail(in->err, MOE_E_INVALID,
                    "not a model: it holds neither " WEIGHTS " nor " WEIGHTS_INDEX);
}

/* The outer settings decide the architecture and may tie the head; text_config, all else. */
static int merge_text_config(json_t *settings)
{
    static const char tie[] = "tie_word_embeddings";
    const bool tied = json_is_true(json_object_get(settings, tie));
    json_t *text = json_incref(json_object_get(settings, "text_config"));
    const int status = json_is_object(text) ? json_object_update(settings, text) : 0;
    json_decref(text);
    return tied && !status ? json_object_set_new(settings, tie, json_true()) : status;
}

static int read_config(folder *in)
{
    moe_checkpoint *checkpoint = in->checkpoint;
    checkpoint->settings = read_object(in, "config.json");
    if (!checkpoint->settings)
        return -1;

    moe_keys keys = {.object = checkpoint->settings, .err = in->err};
    const char *name = moe_key_text(&keys, "model_type", NULL);
    if (!name) {
        moe_key_fail(&keys, "model_type", "is missing");
        return -1;
    }
    checkpoint->architecture = moe_architecture_find(MOE_FORMAT_FOLDER, name, in->err);
    if (!checkpoint->architecture)
        return -1;

    checkpoint->settings_path = strdup(in->path);
    if (!checkpoint->settings_path || merge_text_config(checkpoint->settings))
        return moe_fail_memory(in->err);
    return 0;
}

/* `seen` collects the names of the shards that have been read. */
static int read_listed_shards(folder *in, json_t *map, json_t *seen)
{
    if (!json_object_size(map))
        return moe_fail(in->err, MOE_E_INVALID, "weight_map is missing or empty");
    for (void *at = json_object_iter(map); at; at = json_object_iter_next(map, at)) {
        const char *name = json_string_value(json_object_iter_value(at));
        if (!name || !*name || strchr(name, '/') || strlen(name) > NAME_MAX) {
            turn_to(in, WEIGHTS_INDEX);
            return moe_fail(in->err, MOE_E_INVALID,
                            "weight_map must give tensor %.200s a file in the same folder",
                            json_object_iter_key(at));
        }
        if (json_object_get(seen, name))
            continue;
        if (json_object_set_new_nocheck(seen, name, json_true()))
            return moe_fail_memory(in->err);
        if (moe_read_safetensors(in->checkpoint, turn_to(in, name), in->err))
            return moe_fail_within(in->err, "a shard that the index lists");
    }
    return 0;
}

static int read_weights(folder *in)
{
    if (has_file(in, WEIGHTS))
        return moe_read_safetensors(in->checkpoint, in->path, in->err);

    json_t *index = read_object(in, WEIGHTS_INDEX);
    if (!index)
        return -1;
    json_t *seen = json_object();
    const int status = read_listed_shards(in, json_object_get(index, "weight_map"), seen);
    json_decref(seen);
    json_decref(index);
    return status;
}

static int read_vocab(folder *in)
{
    moe_keys keys = {.object = in->checkpoint->settings, .err = in->err};
    const int rows = moe_key_int(&keys, "vocab_size", MOE_REQUIRED, 1, MOE_MAX_VOCAB);
    if (keys.failed) {
        turn_to(in, "config.json");
        return -1;
    }
    static const char config_name[] = "tokenizer_config.json";
    moe_mapping config = {0}, tokenizer = {0};
    bool failed = (has_file(in, config_name) && map_text(in, config_name, MAX_TEXT, &config)) ||
                  map_text(in, "tokenizer.json", MAX_TOKENIZER, &tokenizer);
    if (!failed) {
        turn_to(in, ""); /* The error says which of the two is at fault. */
        failed = moe_vocab_from_json(&in->checkpoint->vocab, text_of(tokenizer), text_of(config),
                                     rows, in->err);
    }
    moe_unmap_file(&tokenizer);
    moe_unmap_file(&config);
    return failed ? -1 : 0;
}

/* The key holds a template, or a list of named ones. */
static int take_template(folder *in, const json_t *value)
{
    const json_t *chosen = json_is_array(value) ? NULL : value;
    for (size_t i = 0; i < json_array_size(value); i++) {
        const json_t *item = json_array_get(value, i);
        const char *name = json_string_value(json_object_get(item, "name"));
        if ((name && !strcmp(name, "default")) || json_array_size(value) == 1)
            chosen = json_object_get(item, "template");
    }
    if (!chosen || !moe_json_is_text(chosen))
        return moe_fail(in->err, MOE_E_INVALID,
                        "chat_template must be a string, or a list with one named \"default\"");
    moe_buf_truncate(&in->checkpoint->template, 0);
    moe_buf_add(&in->checkpoint->template, json_string_value(chosen), json_string_length(chosen));
    return 0;
}

static int read_json_template(folder *in, const char *name)
{
    json_t *object = read_optional_object(in, name);
    if (!object)
        return -1;
    const json_t *value = moe_key(&(moe_keys){.object = object}, "chat_template");
    const int status = value ? take_template(in, value) : 0;
    json_decref(object);
    return status;
}

/* Each place overrides the one before it. */
static int read_template(folder *in)
{
    static const char name[] = "chat_template.jinja";
    if (read_json_template(in, "tokenizer_config.json") ||
        read_json_template(in, "chat_template.json"))
        return -1;
    moe_mapping text = {0};
    if (has_file(in, name) && map_text(in, name, MAX_TEXT, &text))
        return -1;
    if (text.size) {
        const size_t bom = moe_bom_size(text_of(text));
        moe_buf_truncate(&in->checkpoint->template, 0);
        moe_buf_add(&in->checkpoint->template, (const char *)text.data + bom, text.size - bom);
    }
    moe_unmap_file(&text);
    return 0;
}

static int read_generation_config(folder *in)
{
    static const char *const names[] = {"temperature", "top_k", "top_p", "min_p",
                                        "repetition_penalty"};
    json_t *object = read_optional_object(in, "generation_config.json");
    if (!object)
        return -1;
    moe_keys keys = {.object = object, .err = in->err};
    in->checkpoint->advice = moe_read_advice(&keys, names);

    moe_vocab *vocab = &in->checkpoint->vocab;
    moe_vocab_add_stop(vocab, vocab->eos);
    moe_read_stop_ids(vocab, moe_key(&keys, "eos_token_id"));
    moe_read_stop_ids(vocab, json_object_get(in->checkpoint->settings, "eos_token_id"));
    if (vocab->eos < 0 && vocab->stop_count)
        vocab->eos = vocab->stops[0];
    json_decref(object);
    return keys.failed ? -1 : 0;
}

int moe_read_folder(moe_checkpoint *checkpoint, moe_error *err)
{
    folder in = {.checkpoint = checkpoint, .err = err};
    if (!has_file(&in, WEIGHTS) && !has_file(&in, WEIGHTS_INDEX)) {
        explain_no_weights(&in);
        return moe_fail_in_file(err, in.path);
    }
    if (read_config(&in) || read_weights(&in) || read_template(&in) || read_vocab(&in) ||
        read_generation_config(&in))
        return moe_fail_in_file(err, in.path);
    return 0;
}

json_t *moe_checkpoint_read_json(const moe_checkpoint *checkpoint, const char *name, moe_error *err)
{
    folder in = {.checkpoint = (moe_checkpoint *)checkpoint, .err = err};
    json_t *object = read_optional_object(&in, name);
    if (!object)
        moe_fail_in_file(err, in.path);
    return object;
}
