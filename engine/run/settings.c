#include "engine/run/settings.h"

#include <stdlib.h>
#include <string.h>

#include "engine/base/numbers.h"
#include "engine/run/directives.h"
#include "kernels/kv.h"

static int find(const char *word, words list, int count)
{
    for (int i = 0; i < count; i++)
        if (is(word, list[i]))
            return i;
    return -1;
}

static int set_context(moe_settings *settings, words args, int count, moe_error *err)
{
    (void)count;
    return moe_parse_count(args[0], 2, MOE_MAX_CONTEXT, &settings->context, err);
}

static int set_parallel(moe_settings *settings, words args, int count, moe_error *err)
{
    (void)count;
    return moe_parse_count(args[0], 1, MOE_MAX_PARALLEL, &settings->parallel, err);
}

static int set_queue(moe_settings *settings, words args, int count, moe_error *err)
{
    (void)count;
    if (!moe_parse_whole(args[0], 1, MOE_MAX_QUEUE, &settings->queue))
        return moe_fail(err, MOE_E_INVALID, "\"%s\" is not a number from 1 to %d", args[0],
                        MOE_MAX_QUEUE);
    return 0;
}

static int set_batch(moe_settings *settings, words args, int count, moe_error *err)
{
    (void)count;
    return moe_parse_count(args[0], 1, MOE_MAX_BATCH, &settings->batch, err);
}

static int set_threads(moe_settings *settings, words args, int count, moe_error *err)
{
    if (moe_parse_count(args[0], 1, MOE_MAX_THREADS, &settings->threads, err) < 0)
        return -1;
    if (count == 1)
        return 0;
    const char *value = value_of(args[1], "batch");
    if (!value)
        return moe_fail(err, MOE_E_INVALID, "\"%s\" is not batch=N", args[1]);
    return moe_parse_count(value, 1, MOE_MAX_THREADS, &settings->batch_threads, err);
}

static int parse_kv_type(const char *word, moe_type *out, moe_error *err)
{
    *out = moe_kv_named(word);
    if (*out == MOE_TYPE_COUNT)
        return moe_fail(err, MOE_E_INVALID,
                        "\"%s\" is not f16, q8_0, fp8, q4_0, tbq4, tbq3 or tbqp3", word);
    return 0;
}

static int set_kv_cache(moe_settings *settings, words args, int count, moe_error *err)
{
    settings->gpu.cpu_kv = is(args[count - 1], "cpu");
    count -= settings->gpu.cpu_kv;
    if (find("cpu", args, count) >= 0)
        return moe_fail(err, MOE_E_INVALID, "cpu comes once, after the types");
    if (count == 0)
        return 0;
    if (count == 3)
        return moe_fail(err, MOE_E_INVALID, "takes at most two types, for keys and for values");
    if (is(args[0], "auto"))
        return count == 1 ? 0 : moe_fail(err, MOE_E_INVALID, "auto takes no type after it");
    settings->kv_chosen = true;
    if (parse_kv_type(args[0], &settings->key_type, err) < 0)
        return -1;
    if (count == 1) {
        settings->value_type = moe_kv_values_for(settings->key_type);
        return 0;
    }
    if (parse_kv_type(args[1], &settings->value_type, err) < 0)
        return -1;
    if (settings->value_type == MOE_TBQP3)
        return moe_fail(err, MOE_E_INVALID, "tbqp3 is for keys only: use tbq3 for the values");
    return 0;
}

/* Both moe_mlock and moe_reasoning list their values in this order. */
static int parse_switch(const char *word, moe_error *err)
{
    static const char *const values[] = {"auto", "on", "off"};
    const int value = find(word, values, MOE_COUNT(values));
    return value >= 0 ? value : moe_fail(err, MOE_E_INVALID, "\"%s\" is not auto, on or off", word);
}

static int set_mlock(moe_settings *settings, words args, int count, moe_error *err)
{
    (void)count;
    const int value = parse_switch(args[0], err);
    if (value < 0)
        return -1;
    settings->mlock = (moe_mlock)value;
    return 0;
}

/* For a directive that the module handles, so that `moectl plan` can be given a whole block. */
static int leave_to_host(moe_settings *settings, words args, int count, moe_error *err)
{
    (void)settings, (void)args, (void)count, (void)err;
    return 0;
}

static int set_reasoning(moe_settings *settings, words args, int count, moe_error *err)
{
    const int value = parse_switch(args[0], err);
    if (value < 0)
        return -1;
    settings->reasoning = (moe_reasoning)value;
    for (int i = 1; i < count; i++) {
        const char *budget = value_of(args[i], "budget");
        if (!budget && !is(args[i], "preserve"))
            return moe_fail(err, MOE_E_INVALID, "\"%s\" is not budget=N or preserve", args[i]);
        if (budget ? settings->thinking_budget : settings->preserve_reasoning)
            return moe_fail(err, MOE_E_INVALID, "%s is given twice",
                            budget ? "budget" : "preserve");
        if (!budget)
            settings->preserve_reasoning = true;
        else if (moe_parse_count(budget, 1, MOE_MAX_CONTEXT, &settings->thinking_budget, err) < 0)
            return -1;
    }
    return 0;
}

static int set_tool_grammar(moe_settings *settings, words args, int count, moe_error *err)
{
    static const char *const values[] = {"on", "syntax", "off"};
    (void)count;
    const int value = find(args[0], values, MOE_COUNT(values));
    if (value < 0)
        return moe_fail(err, MOE_E_INVALID, "\"%s\" is not on, syntax or off", args[0]);
    settings->tool_grammar = (moe_tool_grammar)value;
    return 0;
}

static int copy_path(char out[PATH_MAX], const char *path, moe_error *err)
{
    const size_t size = strlen(path);
    if (size == 0 || size >= PATH_MAX)
        return moe_fail(err, MOE_E_INVALID, "the path is %s", size ? "too long" : "empty");
    memcpy(out, path, size + 1);
    return 0;
}

static int set_template(moe_settings *settings, words args, int count, moe_error *err)
{
    (void)count;
    return copy_path(settings->template_path, args[0], err);
}

static int set_backend(moe_settings *settings, words args, int count, moe_error *err)
{
    (void)count;
    return copy_path(settings->gpu.backend, args[0], err);
}

static int set_cache_size(moe_settings *settings, words args, int count, moe_error *err)
{
    (void)count;
    settings->cache_chosen = !is(args[0], "auto");
    if (!settings->cache_chosen || is(args[0], "0"))
        return 0;
    return moe_parse_size(args[0], &settings->cache_size, err);
}

static int set_cache_path(moe_settings *settings, words args, int count, moe_error *err)
{
    settings->disk_size = MOE_DEFAULT_DISK_SIZE;
    if (value_of(args[0], "max_size"))
        return moe_fail(err, MOE_E_INVALID, "the folder comes first");
    if (copy_path(settings->cache_path, args[0], err) < 0)
        return -1;
    if (count == 1)
        return 0;
    const char *value = value_of(args[1], "max_size");
    if (!value)
        return moe_fail(err, MOE_E_INVALID, "\"%s\" is not max_size=SIZE", args[1]);
    return moe_parse_size(value, &settings->disk_size, err);
}

static int set_speculate_option(moe_settings *settings, const char *word, moe_error *err)
{
    const char *depth = value_of(word, "depth"), *file = value_of(word, "file");
    if (!depth && !file)
        return moe_fail(err, MOE_E_INVALID, "\"%s\" is not depth=N or file=PATH", word);
    if (depth ? settings->draft_depth : settings->mtp_path[0])
        return moe_fail(err, MOE_E_INVALID, "%s is given twice", depth ? "depth" : "file");
    if (depth)
        return moe_parse_count(depth, 1, MOE_MAX_DEPTH, &settings->draft_depth, err);
    if (settings->speculate == MOE_SPECULATE_NGRAM)
        return moe_fail(err, MOE_E_INVALID, "file= names an MTP block, which ngram does not use");
    return copy_path(settings->mtp_path, file, err);
}

static int set_speculate(moe_settings *settings, words args, int count, moe_error *err)
{
    static const char *const values[] = {"auto", "off", "mtp", "ngram"};
    const int value = find(args[0], values, MOE_COUNT(values));
    if (value < 0)
        return moe_fail(err, MOE_E_INVALID, "\"%s\" is not auto, off, mtp or ngram", args[0]);
    settings->speculate = (moe_speculate)value;
    if (settings->speculate == MOE_SPECULATE_OFF && count > 1)
        return moe_fail(err, MOE_E_INVALID, "off takes nothing after it");
    for (int i = 1; i < count; i++)
        if (set_speculate_option(settings, args[i], err) < 0)
            return -1;
    return 0;
}

static int set_mmproj_option(moe_vision_settings *vision, const char *word, moe_error *err)
{
    const char *tokens = value_of(word, "max_tokens");
    if (!tokens && !is(word, "cpu"))
        return moe_fail(err, MOE_E_INVALID, "\"%s\" is not cpu or max_tokens=N", word);
    if (tokens ? vision->tokens : vision->on_cpu)
        return moe_fail(err, MOE_E_INVALID, "%s is given twice", tokens ? "max_tokens" : "cpu");
    vision->on_cpu |= !tokens;
    return tokens ? moe_parse_count(tokens, 1, MOE_MAX_IMAGE_TOKENS, &vision->tokens, err) : 0;
}

static int set_mmproj(moe_settings *settings, words args, int count, moe_error *err)
{
    moe_vision_settings *vision = &settings->vision;
    vision->off = is(args[0], "off");
    if (vision->off)
        return count == 1 ? 0 : moe_fail(err, MOE_E_INVALID, "off takes nothing after it");
    if (is(args[0], "cpu") || value_of(args[0], "max_tokens"))
        return moe_fail(err, MOE_E_INVALID, "a path or auto comes first");
    for (int i = 1; i < count; i++)
        if (set_mmproj_option(vision, args[i], err) < 0)
            return -1;
    return is(args[0], "auto") ? 0 : copy_path(vision->path, args[0], err);
}

static int check_cache(const moe_settings *settings, moe_error *err)
{
    if (settings->cache_path[0] && settings->cache_chosen && !settings->cache_size)
        return moe_fail(err, MOE_E_INVALID,
                        "\"cache_size 0\" saves no prompts, so there are none for \"cache_path\"");
    return 0;
}

static const struct directive {
    const char *name, *syntax;
    int most_args;
    int (*set)(moe_settings *settings, words args, int count, moe_error *err);
} directives[] = {
    {"context", "auto|N", 1, set_context},
    {"parallel", "auto|N", 1, set_parallel},
    {"queue", "N", 1, set_queue},
    {"kv_cache", "auto|TYPE [VTYPE] [cpu]", 3, set_kv_cache},
    {"threads", "auto|N [batch=N]", 2, set_threads},
    {"batch", "auto|N", 1, set_batch},
    {"drain_timeout", "TIME", 1, leave_to_host},
    {"mlock", "auto|on|off", 1, set_mlock},
    {"reasoning", "auto|on|off [budget=N] [preserve]", 3, set_reasoning},
    {"tool_grammar", "on|syntax|off", 1, set_tool_grammar},
    {"speculate", "auto|off|mtp|ngram [depth=N] [file=PATH]", 3, set_speculate},
    {"sampling", "KEY=VALUE...", INT_MAX, moe_set_sampling},
    {"template", "PATH", 1, set_template},
    {"mmproj", "auto|off|PATH [cpu] [max_tokens=N]", 3, set_mmproj},
    {"cache_size", "auto|SIZE", 1, set_cache_size},
    {"cache_path", "DIR [max_size=SIZE]", 2, set_cache_path},
    {"backend", "PATH", 1, set_backend},
    {"devices", "auto|none|ID...", MOE_MAX_GPUS, moe_set_devices},
    {"engines", "N", 1, moe_set_engines},
    {"cpu_experts", "auto|all|N", 1, moe_set_cpu_experts},
    {"gpu_layers", "auto|all|N", 1, moe_set_gpu_layers},
    {"tensor_split", "auto|A B...", MOE_MAX_GPUS, moe_set_tensor_split},
    {"gpu_memory", "auto|SIZE|N%", 1, moe_set_gpu_memory},
};

static int find_directive(const char *name)
{
    for (int i = 0; i < MOE_COUNT(directives); i++)
        if (is(name, directives[i].name))
            return i;
    return -1;
}

bool moe_settings_knows(const char *name)
{
    return find_directive(name) >= 0;
}

int moe_settings_set(moe_settings *settings, const char *name, const char *const *args, int n_args,
                     moe_error *err)
{
    const int index = find_directive(name);
    if (index < 0)
        return moe_fail(err, MOE_E_INVALID, "unknown directive \"%s\"", name);

    const struct directive *directive = &directives[index];
    if (settings->given & (1U << index))
        return moe_fail(err, MOE_E_INVALID, "\"%s\" directive is duplicate", name);
    if (n_args < 1 || n_args > directive->most_args)
        return moe_fail(err, MOE_E_INVALID, "invalid number of arguments: write \"%s %s\"", name,
                        directive->syntax);

    moe_settings changed = *settings;
    if (directive->set(&changed, args, n_args, err) < 0 ||
        moe_check_gpu_settings(&changed, err) < 0 || check_cache(&changed, err) < 0)
        return moe_fail_within(err, "%s", name);
    changed.given |= 1U << index;
    *settings = changed;
    return 0;
}

moe_settings *moe_settings_new(void)
{
    moe_settings *settings = calloc(1, sizeof(*settings));
    if (!settings)
        return NULL;
    settings->key_type = settings->value_type = MOE_F16;
    settings->engines = 1;
    settings->queue = MOE_DEFAULT_QUEUE;
    settings->gpu.cpu_experts = settings->gpu.layers = MOE_AUTO_LAYERS;
    settings->sampling = moe_unset_sampling();
    return settings;
}

void moe_settings_free(moe_settings *settings)
{
    free(settings);
}

moe_mlock moe_settings_mlock(const moe_settings *settings)
{
    return settings->mlock;
}

const char *moe_settings_cache_path(const moe_settings *settings)
{
    return settings->cache_path[0] ? settings->cache_path : NULL;
}
