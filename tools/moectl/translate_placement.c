/* The directives that the planner would settle by itself: cards, layers, threads and the batch. */
#include <ctype.h>
#include <limits.h>

#include "engine/base/numbers.h"
#include "engine/model.h"
#include "tools/moectl/translate_block.h"

/* What people write for "all", when the model cannot be asked. */
#define MANY_LAYERS 99
#define ALL INT_MAX
#define AUTO (-1)

#define LLAMA_MICRO_BATCH 512

/* 0 if the file cannot be read. */
static int count_layers(const char *path)
{
    moe_error err;
    moe_settings *settings = moe_settings_new();
    moe_model *model = settings ? moe_model_open(path, settings, &err) : NULL;
    const int layers = model ? model->weights->shape.layers : 0;
    if (model)
        moe_model_close(model);
    moe_settings_free(settings);
    return layers;
}

static int read_layers(translation *t, flag_topic topic, int *layers)
{
    const option *given = last(t, topic);
    *layers = given && is(given->value, "all") ? ALL : AUTO;
    if (!given || listed(given->value, "all auto"))
        return 0;
    if (read_number(t, topic, layers) < 0)
        return -1;
    *layers = *layers < AUTO ? ALL : *layers;
    return 0;
}

static int place_layers(block *b, flag_topic topic, const char *name, int layers)
{
    const option *given = last(b->t, topic);
    if (layers == AUTO && given)
        add_note(b->t, UNNEEDED, given->name, "auto is the default");
    if (layers == AUTO)
        return 0;
    return place(b, given, name, layers == ALL ? ONE(b->t, "all") : ONE(b->t, "%d", layers));
}

/* Such as "exps=CPU" or ".ffn_.*_exps.=CPU", but not a choice of layers or of matrices. */
static bool sends_all_experts_to_cpu(const char *rule)
{
    const int matrices = !!strstr(rule, "up") + !!strstr(rule, "down") + !!strstr(rule, "gate");
    return strstr(rule, "exps") && moe_ends_with(rule, "=CPU") && !strpbrk(rule, "0123456789,") &&
           matrices % 3 == 0;
}

static void read_overrides(translation *t, int *experts)
{
    for (const option *o = t->options; o < t->options + t->option_count; o++) {
        if (o->topic == TENSOR_OVERRIDE && sends_all_experts_to_cpu(o->value))
            *experts = ALL;
        else if (o->topic == TENSOR_OVERRIDE)
            add_note(t, UNSUPPORTED, o->name,
                     "tensors are not placed by pattern; \"cpu_experts N\" keeps N layers' experts "
                     "in RAM");
    }
}

static int write_layers(block *b, int with_output)
{
    translation *t = b->t;
    int experts, dense = with_output;
    if (read_layers(t, CPU_EXPERTS, &experts) < 0)
        return -1;
    read_overrides(t, &experts);
    const int total = count_layers(b->file);
    if (experts >= (total ? total : MANY_LAYERS))
        experts = ALL;
    if (with_output >= (total ? total + 1 : MANY_LAYERS))
        dense = ALL;

    if (dense != ALL && dense != AUTO) {
        dense--;
        add_note(t, DIFFERENT, last(t, GPU_LAYERS)->name,
                 "it counts the output layer and gpu_layers does not, so that is one less");
        /* There, the layers on the CPU need not be counted among those with experts in RAM. */
        if (experts != AUTO && experts != ALL && !total)
            add_note(t, DIFFERENT, last(t, CPU_EXPERTS)->name,
                     "cpu_experts must be at least the layers that gpu_layers leaves on the CPU");
        if (experts != AUTO && experts < total - dense)
            experts = total - dense;
    }
    if (place_layers(b, GPU_LAYERS, "gpu_layers", dense) < 0)
        return -1;
    return place_layers(b, CPU_EXPERTS, "cpu_experts", experts);
}

static int read_cards(translation *t, items *cards)
{
    const option *given = last(t, DEVICES);
    items names = {0};
    if (given && split(t, given->value, ", ", &names) < 0)
        return -1;
    for (int i = 0; i < names.count; i++) {
        if (moe_starts_with(names.of[i], "CUDA") &&
            isdigit((unsigned char)names.of[i][strlen("CUDA")]))
            cards->of[cards->count++] = names.of[i] + strlen("CUDA");
        else
            add_note(t, UNSUPPORTED, format(t, "%s %s", given->name, names.of[i]),
                     "only CUDA cards are used");
    }
    return 0;
}

static int write_one_card(block *b, const items *cards)
{
    translation *t = b->t;
    int index = 0;
    if (read_number(t, MAIN_CARD, &index) < 0)
        return -1;
    if (index < 0 || (cards->count && index >= cards->count))
        return moe_fail(&t->err, MOE_E_INVALID, "%s: there is no card %d among the devices",
                        last(t, MAIN_CARD)->name, index);
    if (last(t, SHARES))
        add_note(t, UNNEEDED, last(t, SHARES)->name, "only one card is used");
    return place(b, NULL, "devices",
                 cards->count ? ONE(t, "%s", cards->of[index]) : ONE(t, "%d", index));
}

static int write_cards(block *b)
{
    translation *t = b->t;
    const option *mode = last(t, SPLIT_MODE), *ratio = last(t, SHARES);
    items cards = {0}, shares = {0};
    if (read_cards(t, &cards) < 0 || (ratio && split(t, ratio->value, ",/ ", &shares) < 0))
        return -1;
    if (mode && is(mode->value, "none"))
        return write_one_card(b, &cards);
    if (mode)
        add_note(t, is(mode->value, "layer") ? UNNEEDED : UNSUPPORTED, mode->name,
                 "cards always take whole layers");
    if (last(t, MAIN_CARD))
        add_note(t, UNNEEDED, last(t, MAIN_CARD)->name, "each card keeps its own layers' KV");

    /* llama.cpp ignores shares beyond its cards, and gives nothing to a card without one. */
    if (cards.count && shares.count)
        cards.count = shares.count = moe_least(cards.count, shares.count);
    if (place(b, last(t, DEVICES), "devices", &cards) < 0)
        return -1;
    return place(b, ratio, "tensor_split", &shares);
}

static int write_without_cards(block *b)
{
    static const flag_topic idle[] = {MAIN_CARD, SPLIT_MODE, SHARES, CPU_EXPERTS, TENSOR_OVERRIDE};
    for (int i = 0; i < MOE_COUNT(idle); i++)
        if (last(b->t, idle[i]))
            add_note(b->t, UNNEEDED, last(b->t, idle[i])->name, "no layer was on a card");
    return place(b, NULL, "devices", ONE(b->t, "none"));
}

static int write_threads(block *b)
{
    translation *t = b->t;
    int threads = 0, for_prompts = 0;
    if (read_number(t, THREADS, &threads) < 0 || read_number(t, BATCH_THREADS, &for_prompts) < 0)
        return -1;
    items args = {.of = {threads > 0 ? format(t, "%d", threads) : "auto"}, .count = 1};
    if (for_prompts > 0)
        args.of[args.count++] = format(t, "batch=%d", for_prompts);
    return last(t, THREADS) || last(t, BATCH_THREADS) ? place(b, NULL, "threads", &args) : 0;
}

/* A step is llama.cpp's micro-batch, which its batch only bounds. */
static int write_batch(block *b)
{
    translation *t = b->t;
    const option *outer = last(t, BATCH), *micro = last(t, MICRO_BATCH);
    int bound = 0, step = LLAMA_MICRO_BATCH, parallel = 0;
    if (read_number(t, BATCH, &bound) < 0 || read_number(t, MICRO_BATCH, &step) < 0 ||
        read_number(t, PARALLEL, &parallel) < 0)
        return -1;
    const bool bounded = bound > 0 && (bound < step || step <= 0);
    if (outer && !bounded)
        add_note(t, UNNEEDED, outer->name, "there is one size of batch, which --ubatch-size gave");
    step = bounded ? bound : step;
    if ((!micro && !bounded) || step <= 0)
        return 0;
    return place(b, bounded ? outer : micro, "batch", ONE(t, "%d", moe_most(step, parallel)));
}

int write_placement(block *b)
{
    const option *devices = last(b->t, DEVICES);
    int with_output;
    if (read_layers(b->t, GPU_LAYERS, &with_output) < 0)
        return -1;
    if (with_output == 0 || with_output == 1 || (devices && is(devices->value, "none"))) {
        if (write_without_cards(b) < 0)
            return -1;
    } else if (write_cards(b) < 0 || write_layers(b, with_output) < 0) {
        return -1;
    }
    if (write_threads(b) < 0 || write_batch(b) < 0)
        return -1;
    return last(b->t, MLOCK) ? place(b, NULL, "mlock", ONE(b->t, "on")) : 0;
}
