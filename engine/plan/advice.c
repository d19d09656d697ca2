/* Finding settings that would fit, by planning the minimums again with each change. */
#include <stdio.h>
#include <string.h>

#include "engine/plan/draft.h"

#define MOST_ADVICE 3

/* A directive that can be eased by degrees, from what the user wrote to `easiest`. */
typedef struct knob {
    const char *name;
    int written, easiest, step;
    void (*set)(moe_settings *settings, int value);
    const char *word; /* in place of the number, where it has only two positions */
} knob;

static void set_context(moe_settings *settings, int value)
{
    settings->context = value;
}

static void set_parallel(moe_settings *settings, int value)
{
    settings->parallel = value;
}

static void set_batch(moe_settings *settings, int value)
{
    settings->batch = value;
}

static void set_engines(moe_settings *settings, int value)
{
    settings->engines = value;
}

static void set_cpu_experts(moe_settings *settings, int value)
{
    settings->gpu.cpu_experts = value;
}

static void set_gpu_layers(moe_settings *settings, int value)
{
    settings->gpu.layers = value;
}

static void free_cpu_experts(moe_settings *settings, int value)
{
    (void)value;
    settings->gpu.cpu_experts = MOE_AUTO_LAYERS;
}

static void free_gpu_layers(moe_settings *settings, int value)
{
    (void)value;
    settings->gpu.layers = MOE_AUTO_LAYERS;
}

static void free_kv_cache(moe_settings *settings, int value)
{
    (void)value;
    settings->kv_chosen = settings->gpu.cpu_kv = false;
}

static void free_cache_size(moe_settings *settings, int value)
{
    (void)value;
    settings->cache_chosen = false;
    settings->cache_size = 0;
}

static void free_speculate(moe_settings *settings, int value)
{
    (void)value;
    settings->speculate = MOE_SPECULATE_AUTO;
}

static void free_tensor_split(moe_settings *settings, int value)
{
    (void)value;
    settings->gpu.share_count = 0;
}

static void free_gpu_memory(moe_settings *settings, int value)
{
    (void)value;
    settings->gpu.memory = 0;
    settings->gpu.memory_percent = 0;
}

static void free_devices(moe_settings *settings, int value)
{
    (void)value;
    settings->gpu.name_count = 0;
}

enum {
    KNOBS = 14
};

/* A knob that is already at its easiest, or on `auto`, has `written` equal to `easiest`. */
static void list_knobs(knob knobs[KNOBS], const moe_allotment *plan)
{
    const moe_settings *s = plan->settings;
    const moe_gpu_settings *gpu = &s->gpu;
    const int layers = plan->weights->shape.layers;
    const int cpu_experts = gpu->cpu_experts < 0 ? layers : moe_least(gpu->cpu_experts, layers);
    const int fewest =
        moe_most(moe_most(1, layers - cpu_experts), moe_most(gpu->name_count, gpu->share_count));
    const knob all[KNOBS] = {
        {"cpu_experts", cpu_experts, layers, 1, set_cpu_experts, NULL},
        {"cache_size", s->cache_size > 0, 0, 1, free_cache_size, "auto"},
        {"context", s->context, moe_least(s->context, CONTEXT_STEP), CONTEXT_STEP, set_context,
         NULL},
        {"kv_cache", s->kv_chosen || gpu->cpu_kv, 0, 1, free_kv_cache, "auto"},
        {"speculate", s->speculate > MOE_SPECULATE_OFF, 0, 1, free_speculate, "auto"},
        {"parallel", s->parallel, moe_least(s->parallel, 1), 1, set_parallel, NULL},
        {"batch", s->batch, moe_least(s->batch, moe_most(s->parallel, LEAST_BATCH)), 1, set_batch,
         NULL},
        {"gpu_memory", moe_caps_gpu_memory(gpu), 0, 1, free_gpu_memory, "auto"},
        {"tensor_split", gpu->share_count > 0, 0, 1, free_tensor_split, "auto"},
        {"gpu_layers", moe_most(fewest, moe_least(gpu->layers, layers)), fewest, 1, set_gpu_layers,
         NULL},
        {"engines", s->engines, 1, 1, set_engines, NULL},
        {"cpu_experts", gpu->cpu_experts >= 0, 0, 1, free_cpu_experts, "auto"},
        {"gpu_layers", gpu->layers > 0, 0, 1, free_gpu_layers, "auto"},
        {"devices", gpu->name_count > 0, 0, 1, free_devices, "auto"},
    };
    memcpy(knobs, all, sizeof(all));
}

typedef struct trial {
    const moe_draft *draft;
    moe_settings settings; /* the culprit's, while the trial lasts */
    int room;              /* if not 0, a `context` that must fit too */
    char text[256];
} trial;

static bool fits_now(trial *t)
{
    int culprit;
    moe_error unused;
    bool fits = moe_fit_minimums(t->draft, &culprit, &unused) == 0;
    if (fits && t->room) {
        t->settings.context = t->room;
        fits = moe_fit_minimums(t->draft, &culprit, &unused) == 0;
        t->settings.context = 0;
    }
    return fits;
}

static bool fits_with(trial *t, const knob *change, int value)
{
    const moe_settings before = t->settings;
    change->set(&t->settings, value);
    const bool fits = fits_now(t);
    t->settings = before;
    return fits;
}

/* The value nearest to what was written that fits, given that the easiest does. */
static int nearest_fit(trial *t, const knob *change)
{
    int fits = change->easiest;
    int fails = change->written;
    for (;;) {
        const int middle = (fits + (fails - fits) / 2) / change->step * change->step;
        if (middle <= moe_least(fits, fails) || middle >= moe_most(fits, fails))
            return fits;
        *(fits_with(t, change, middle) ? &fits : &fails) = middle;
    }
}

static void add_directive(trial *t, const char *joint, const knob *change, int value)
{
    char number[16];
    snprintf(number, sizeof(number), "%d", value);
    const size_t used = strlen(t->text);
    snprintf(t->text + used, sizeof(t->text) - used, "%s%s %s", used ? joint : "", change->name,
             change->word ? change->word : number);
}

static bool advise_each(trial *t, const knob *knobs)
{
    int count = 0;
    for (const knob *change = knobs; change < knobs + KNOBS && count < MOST_ADVICE; change++) {
        if (change->written == change->easiest || !fits_with(t, change, change->easiest))
            continue;
        add_directive(t, "\" or \"", change, nearest_fit(t, change));
        count++;
    }
    return count > 0;
}

/* No one change is enough: eases all, and then takes back as much of each as still fits. */
static bool advise_together(trial *t, knob *knobs)
{
    const moe_settings written = t->settings;
    int values[KNOBS];
    for (int i = 0; i < KNOBS; i++) {
        /* `auto` is at least as easy as any number of layers. */
        if (knobs[i].set == set_cpu_experts || knobs[i].set == set_gpu_layers)
            knobs[i].written = knobs[i].easiest;
        values[i] = knobs[i].easiest;
    }
    for (int settled = KNOBS; settled >= 0; settled--) {
        t->settings = written;
        for (int i = 0; i < KNOBS; i++)
            if (i != settled && values[i] != knobs[i].written)
                knobs[i].set(&t->settings, values[i]);
        const bool fits = fits_now(t);
        if (settled == KNOBS && !fits)
            return false;
        if (settled < KNOBS && values[settled] != knobs[settled].written)
            values[settled] = fits ? knobs[settled].written : nearest_fit(t, &knobs[settled]);
    }
    for (int i = 0; i < KNOBS; i++)
        if (values[i] != knobs[i].written)
            add_directive(t, "; ", &knobs[i], values[i]);
    return t->text[0];
}

static bool advise(trial *t, const moe_allotment *plan)
{
    knob knobs[KNOBS];
    list_knobs(knobs, plan);
    return advise_each(t, knobs) || advise_together(t, knobs);
}

void moe_advise(const moe_draft *draft, int culprit, moe_error *err)
{
    moe_allotment *plan = draft->plans[culprit];
    const moe_settings *written = plan->settings;
    /* What only just fits would leave `context auto` too little to work with. */
    const int room = written->context ? 0 : moe_context_up_to(plan, NEEDED_CONTEXT);
    trial t = {.draft = draft, .settings = *written, .room = room};
    plan->settings = &t.settings;
    bool found = advise(&t, plan);
    if (!found && room) {
        t = (trial){.draft = draft, .settings = *written};
        found = advise(&t, plan);
    }
    plan->settings = written;

    const moe_error lack = *err;
    if (found)
        moe_fail(err, lack.kind, "%s. It would fit with \"%s\"", lack.message, t.text);
    else
        moe_fail(err, lack.kind,
                 "%s. No setting would make it fit: it takes more memory%s or a smaller "
                 "quantization",
                 lack.message, draft->count > 1 ? ", less for the other models," : "");
}
