/* The moe_model block: the model's files and names, and the room for its requests. */
#include "engine/base/numbers.h"
#include "tools/moectl/translate_block.h"

#define LONGEST_ID 255

static const char *stem(translation *t, const char *path)
{
    const char *name = path + strlen(path);
    while (name > path && !strchr("/\\", name[-1]))
        name--;
    const size_t size = strlen(name) - (moe_ends_with(name, ".gguf") ? strlen(".gguf") : 0);
    return size ? format(t, "%.*s", (int)size, name) : "model";
}

static int add_id(translation *t, items *ids, const char *id)
{
    id += strspn(id, " ");
    if (strlen(id) > LONGEST_ID || moe_starts_with(id, "default="))
        return moe_fail(&t->err, MOE_E_INVALID,
                        "a model's id has at most %d bytes, and does not start with \"default=\"",
                        LONGEST_ID);
    for (int i = 0; i < ids->count; i++)
        if (is(ids->of[i], id))
            return 0;
    return *id ? add_item(t, ids, id) : 0;
}

static int write_names(block *b)
{
    translation *t = b->t;
    const option *model = last(t, MODEL);
    if (model && !*model->value)
        return moe_fail(&t->err, MOE_E_INVALID, "%s: the path is empty", model->name);
    if (!model)
        add_note(t, TO_DO, "file", "the command names no model file; put its path below");
    b->file = model ? path_of(t, model) : "/srv/models/model.gguf";

    items given = {0}, ids = {0}, aliases = {0};
    for (const option *o = t->options; o < t->options + t->option_count; o++)
        if (o->topic == ALIAS && split(t, o->value, ",", &given) < 0)
            return -1;
    for (int i = 0; i < given.count; i++)
        if (add_id(t, &ids, given.of[i]) < 0)
            return -1;
    if (!ids.count && add_id(t, &ids, stem(t, b->file)) < 0)
        return -1;
    t->model_name = ids.count ? ids.of[0] : "model";
    for (int i = 1; i < ids.count; i++)
        aliases.of[aliases.count++] = ids.of[i];
    if (write_directive(t, &b->lines, "file", ONE(t, "%s", b->file)) < 0)
        return -1;
    return write_directive(t, &b->lines, "alias", &aliases);
}

static int write_context(block *b)
{
    translation *t = b->t;
    const option *size = last(t, CONTEXT), *slots = last(t, PARALLEL);
    int context = 0, parallel = 0;
    if (read_number(t, CONTEXT, &context) < 0 || read_number(t, PARALLEL, &parallel) < 0)
        return -1;
    if (size && context <= 0)
        add_note(t, DIFFERENT, size->name,
                 "the context is the trained one if that fits, and otherwise as much as does");
    else if (size && parallel > 1)
        add_note(t, DIFFERENT, size->name,
                 "the context is not divided among slots: one request may use all of it");
    if (slots && parallel <= 0)
        add_note(t, UNNEEDED, slots->name, "auto is the default");
    if (context > 0 && set(b, size, "context", ONE(t, "%d", context)) < 0)
        return -1;
    return parallel > 0 ? set(b, slots, "parallel", ONE(t, "%d", parallel)) : 0;
}

static const char *kv_type(translation *t, const option *given)
{
    /* A type that is missing here becomes one that is about as fine, or finer. */
    static const struct {
        const char *ours, *theirs;
    } nearest[] = {
        {"f16", "f32 bf16"},
        {"q8_0", "q5_0 q5_1 q6_0 q8_KV q4_1 iq4_nl"},
        {"tbq4", "tbq4_0 tbqp4_0 turbo4"},
        {"tbq3", "tbq3_0 turbo3 turbo2"},
        {"tbqp3", "tbqp3_0"},
    };
    if (!given)
        return "f16";
    const char *type = given->value;
    for (int i = 0; i < MOE_COUNT(nearest); i++)
        if (listed(given->value, nearest[i].theirs))
            type = nearest[i].ours;
    if (given->topic == VALUE_TYPE && is(type, "tbqp3"))
        type = "tbq3";
    if (!is(type, given->value))
        add_note(t, DIFFERENT, given->name, format(t, "%s stands in for %s", type, given->value));
    return type;
}

static bool is_off(const translation *t, flag_topic topic)
{
    return last(t, topic) && means_off(last(t, topic)->value);
}

static int write_kv_cache(block *b)
{
    const option *keys = last(b->t, KEY_TYPE), *values = last(b->t, VALUE_TYPE);
    items args = {.of = {"auto"}, .count = 1};
    if (keys || values) {
        args.of[0] = kv_type(b->t, keys);
        args.of[1] = kv_type(b->t, values);
        args.count = is(args.of[0], args.of[1]) ? 1 : 2;
    }
    if (is_off(b->t, KV_OFFLOAD))
        return set_with_cpu(b, NULL, "kv_cache", &args);
    return keys || values ? set(b, NULL, "kv_cache", &args) : 0;
}

static int write_tower(block *b)
{
    translation *t = b->t;
    const option *file = last(t, TOWER), *most = last(t, IMAGE_TOKENS);
    int tokens = 0;
    if (read_number(t, IMAGE_TOKENS, &tokens) < 0)
        return -1;
    if (is_off(t, VISION))
        return set(b, NULL, "mmproj", ONE(t, "off"));
    if (!file) {
        const option *idle = most ? most : last(t, TOWER_OFFLOAD);
        if (idle)
            add_note(t, UNNEEDED, idle->name, "the command names no mmproj file");
        return 0;
    }
    items args = {.of = {path_of(t, file)}, .count = 1};
    if (tokens > 0)
        args.of[args.count++] = format(t, "max_tokens=%d", tokens);
    return is_off(t, TOWER_OFFLOAD) ? set_with_cpu(b, file, "mmproj", &args)
                                    : set(b, file, "mmproj", &args);
}

static int write_saved_prompts(block *b)
{
    translation *t = b->t;
    const option *ram = last(t, CACHE_RAM), *folder = last(t, SAVED_SLOTS);
    int mebibytes = 0;
    if (read_number(t, CACHE_RAM, &mebibytes) < 0)
        return -1;
    if (is_off(t, PROMPT_CACHE)) {
        if (folder)
            add_note(t, UNNEEDED, folder->name, "no prompts are saved");
        return set(b, NULL, "cache_size", ONE(t, "0"));
    }
    if (ram && mebibytes <= 0)
        add_note(t, DIFFERENT, ram->name,
                 "saved prompts get what RAM is spare; \"cache_size 0\" would end all reuse, also "
                 "from one turn to the next");
    if (mebibytes > 0 && set(b, ram, "cache_size", ONE(t, "%dm", mebibytes)) < 0)
        return -1;
    if (!folder)
        return 0;
    add_note(t, DIFFERENT, folder->name,
             "prompts go to disk and come back by themselves; nginx's user must be able to write "
             "there, and llama-server's files are not read");
    return set(b, folder, "cache_path", ONE(t, "%s", path_of(t, folder)));
}

static int write_block(block *b, moe_buf *out)
{
    if (write_names(b) < 0 || write_context(b) < 0 || write_kv_cache(b) < 0 || write_tower(b) < 0 ||
        write_replies(b) < 0 || write_saved_prompts(b) < 0 || write_placement(b) < 0)
        return -1;
    if (b->lines.failed || b->placement.failed)
        return moe_fail_memory(&b->t->err);
    moe_buf_printf(out, "    moe_model %s {\n%s", quoted(b->t, b->t->model_name), b->lines.data);
    if (b->placement.size)
        moe_buf_printf(out, "\n        # Placement and threads as you had them. %s\n%s",
                       "The engine's own choice should be faster.", b->placement.data);
    moe_buf_puts(out, "    }\n");
    return 0;
}

int write_model(translation *t, moe_buf *out)
{
    block b = {.t = t, .settings = moe_settings_new()};
    const int status = b.settings ? write_block(&b, out) : moe_fail_memory(&t->err);
    moe_settings_free(b.settings);
    moe_buf_free(&b.lines);
    moe_buf_free(&b.placement);
    return status;
}
