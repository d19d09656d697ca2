/* An engine's start: logging the plan, testing its cards, and bringing the weights in. */
#include <errno.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>

#include "engine/base/numbers.h"
#include "engine/check/self_test.h"
#include "engine/check/tuning.h"
#include "engine/engine.h"
#include "engine/plan/report.h"
#include "engine/populate.h"

/* Small enough that even a slow disk lets the engine stop soon. */
#define SLICE ((size_t)32 << 20)
/* Uploaded pages are let go each time this much has gathered. */
#define RELEASE_BYTES ((uint64_t)512 << 20)

/* An earlier engine's process may be gone some time before the driver has freed its memory. */
#define MEMORY_PAUSE_MS 100
#define MEMORY_TRIES 100

typedef struct loader {
    moe_engine *engine;
    const moe_model *model;
    const moe_engine_plan *plan;
    moe_gpus gpus;
    uint64_t loaded, total, unreleased;
    bool file_failed;
    int tested; /* the card that is being tested, among the engine's */
    int timed;  /* how many could be */
    int tries;  /* that found a card's memory taken */
} loader;

static int check_wanted(const loader *l, moe_error *err)
{
    return l->engine->stopping ? moe_fail(err, MOE_E_UNAVAILABLE, "loading was interrupted") : 0;
}

static const moe_checkpoint *file_of(const moe_model *model, const void *data)
{
    int count = 0;
    const moe_mapping *files =
        model->mtp.file ? moe_checkpoint_mappings(model->mtp.file, &count) : NULL;
    for (int i = 0; i < count; i++)
        if ((uintptr_t)data - (uintptr_t)files[i].data < files[i].size)
            return model->mtp.file;
    return model->checkpoint;
}

static int fail_to_read(loader *l, const void *data, int number, moe_error *err)
{
    char text[128];
    l->file_failed = true;
    if (moe_model_check(l->model, err) < 0)
        return -1;
    return moe_fail(err, MOE_E_SYSTEM, "%s: %s", moe_checkpoint_path(file_of(l->model, data)),
                    number == EFAULT ? "the file cannot be read"
                                     : strerror_r(number, text, sizeof(text)));
}

static void advance(loader *l, uint64_t bytes)
{
    l->loaded += bytes;
    l->engine->host.status->loaded_percent =
        l->loaded < l->total ? (int)(l->loaded * 100 / l->total) : 100;
}

static int read_in(loader *l, moe_mapping pages, bool counted, moe_error *err)
{
    for (size_t at = 0; at < pages.size; at += SLICE) {
        if (check_wanted(l, err) < 0)
            return -1;
        const size_t size = moe_least_size(pages.size - at, SLICE);
        const int number = moe_populate((const char *)pages.data + at, size);
        if (number)
            return fail_to_read(l, pages.data, number, err);
        if (counted)
            advance(l, size);
    }
    return 0;
}

static int on_uploading(void *context, moe_mapping matrix, moe_error *err)
{
    return read_in(context, moe_whole_pages(matrix), false, err);
}

static void release(loader *l)
{
    moe_residence_release(&l->model->residence, l->model->checkpoint);
    if (l->model->mtp.file)
        moe_residence_release(&l->model->residence, l->model->mtp.file);
    if (l->model->vision.file)
        moe_residence_release(&l->model->residence, l->model->vision.file);
    l->unreleased = 0;
}

static void on_uploaded(void *context, moe_mapping matrix)
{
    loader *l = context;
    advance(l, matrix.size);
    l->unreleased += matrix.size;
    if (l->unreleased >= RELEASE_BYTES)
        release(l);
}

/* After a try that found too little free: whether to try again. */
static bool wait_for_memory(loader *l, moe_error *err)
{
    if (l->tries++ == MEMORY_TRIES) {
        moe_fail_within(
            err, "%s, or set \"gpu_memory\"",
            l->plan->leases[0].card->unified
                ? "the GPU cannot get the planned part of the RAM; end the program that has it, "
                  "empty the page cache (sync; echo 1 > /proc/sys/vm/drop_caches)"
                : "memory that was free on the GPU when the plan was made is taken; end "
                  "the program that has it");
        return false;
    }
    release(l); /* a file that was just written leaves the cache only once it is on the disk */
    if (l->tries == 1)
        moe_log(l->engine, MOE_LOG_NOTICE, "waiting for the GPU's memory to be freed");
    nanosleep(&(struct timespec){.tv_nsec = MEMORY_PAUSE_MS * 1000000L}, NULL);
    return check_wanted(l, err) == 0;
}

static void on_dropped(void *context, moe_variant variant, const char *why)
{
    const loader *l = context;
    const moe_lease *lease = &l->plan->leases[l->tested];
    moe_log(l->engine, MOE_LOG_WARN, "GPU %d (%s) uses its plain kernels in place of %s, since %s",
            lease->number, lease->card->name, moe_variant_name(variant), why);
}

static int test_card(loader *l, moe_error *err)
{
    const moe_lease *lease = &l->plan->leases[l->tested];
    const moe_capacity *capacity = &l->plan->capacity;
    moe_self_test_options options = {
        .library = l->gpus.library,
        .gpu = {.uuid = lease->card->uuid},
        .weights = l->model->plan.weights,
        .tower = !l->tested && l->plan->tower_card ? l->model->vision.tower : NULL,
        .key_type = capacity->key_type,
        .value_type = capacity->value_type,
        .batch = capacity->tokens,
        .dropped = on_dropped,
        .context = l};
    const bool large = moe_holding_total(&l->plan->footprint.gpus[l->tested]) >= MOE_TUNING_BYTES;
    const int head_size = options.weights->shape.head_size;
    bool timed;
    int result;
    do {
        timed = large && moe_tune(options.library, &options.gpu, head_size, options.key_type);
        result = moe_self_test(&options, err);
    } while (result == MOE_SELF_TEST_NO_ROOM && wait_for_memory(l, err));

    if (result < 0) {
        l->engine->lost = result == MOE_SELF_TEST_NO_ROOM || result == MOE_SELF_TEST_LOST;
        return moe_fail_within(err, "GPU %d (%s)", lease->number, lease->card->name);
    }
    moe_log(l->engine, MOE_LOG_NOTICE, "GPU %d (%s) passed the self-test", lease->number,
            lease->card->name);
    if (timed)
        moe_log(l->engine, MOE_LOG_NOTICE, "GPU %d is fastest with %s", lease->number,
                moe_describe_variants(&options.gpu.variants).text);
    else if (large)
        moe_log(l->engine, MOE_LOG_NOTICE, "GPU %d is too busy to be timed, so its kind decides",
                lease->number);
    l->timed += timed;
    l->gpus.variants[l->tested] = options.gpu.variants;
    return 0;
}

static int prepare_cards(loader *l, moe_error *err)
{
    moe_gpu_error why;
    l->gpus.library = moe_library_load(&l->model->library, &why);
    if (!l->gpus.library)
        return moe_fail(err, MOE_E_SYSTEM, "cannot load the CUDA back end: %s", why.message);
    for (int i = 0; i < l->plan->capacity.placement.gpu_count; i++) {
        const moe_holding *held = &l->plan->footprint.gpus[i];
        l->total += held->dense + held->experts;
        l->gpus.uuids[i] = l->plan->leases[i].card->uuid;
        l->tested = i;
        if (check_wanted(l, err) < 0 || test_card(l, err) < 0)
            return -1;
    }
    return 0;
}

static moe_forward *open_on_cards(loader *l, moe_error *err)
{
    /* On unified memory the driver may refuse RAM that the model's own file fills as page cache. */
    release(l);
    if (prepare_cards(l, err) < 0)
        return NULL;
    moe_forward *forward;
    do {
        l->loaded = 0;
        forward = moe_forward_new(l->model->plan.weights, &l->plan->capacity, &l->gpus, err);
    } while (!forward && l->gpus.out_of_memory && wait_for_memory(l, err));
    release(l);
    l->engine->lost = !forward && !l->file_failed;
    return forward;
}

static void log_offload(const loader *l, const moe_forward *forward, int gpu)
{
    moe_offload_figures has;
    const int number = l->plan->leases[gpu].number;
    if (!moe_forward_describe_offload(forward, gpu, &has))
        return;
    if (has.slots)
        moe_log(l->engine, MOE_LOG_NOTICE,
                "GPU %d caches up to %d of %d experts, and %d once the context is full", number,
                has.slots, has.experts, has.slots - has.slots_in_pages);
    if (has.switch_point)
        moe_log(l->engine, MOE_LOG_NOTICE,
                "GPU %d streams experts for steps of %d tokens or more: %s %.1f GB/s into staging, "
                "%.1f over the bus, and %.0f G multiplications a second on the CPU against %.0f",
                number, has.switch_point,
                l->timed == l->plan->capacity.placement.gpu_count ? "measured" : "assuming",
                has.rates.staged * 1e-9, has.rates.sent * 1e-9, has.rates.cpu_multiplies * 1e-9,
                has.rates.gpu_multiplies * 1e-9);
}

static bool is_stopping(void *engine)
{
    return ((moe_engine *)engine)->stopping;
}

static int prepare_offload(const loader *l, moe_forward *forward, moe_error *err)
{
    const int gpus = l->plan->capacity.placement.gpu_count;
    moe_forward_watch(forward, is_stopping, l->engine);
    if ((l->timed == gpus && moe_forward_measure_rates(forward, err)) ||
        moe_forward_fill_cache(forward, err)) {
        l->engine->lost = moe_forward_is_lost(forward);
        return -1;
    }
    for (int i = 0; i < gpus; i++)
        log_offload(l, forward, i);
    return 0;
}

static int open_encoder(loader *l, moe_error *err)
{
    const moe_allotment *plan = &l->model->plan;
    moe_engine *engine = l->engine;
    if (plan->tower_place == MOE_NO_TOWER)
        return 0;
    moe_sight_options options = moe_sight_options_of(plan, l->plan);
    options.library = l->gpus.library;
    options.gpu = (moe_gpu_options){.uuid = l->gpus.uuids[0], .variants = l->gpus.variants[0]};
    moe_sight *sight = moe_sight_open(plan->tower, &options, err);
    if (options.on_gpu) {
        engine->lost = !sight;
        release(l);
    }
    if (!sight)
        return -1;
    const bool uses_cpu = l->plan->footprint.cpu.experts || l->plan->footprint.cpu.kv ||
                          moe_gpu_layers(l->plan) < plan->weights->shape.layers;
    const moe_encoder_options wanted = {.sight = sight,
                                        .gallery = l->model->service.gallery,
                                        .width = plan->weights->shape.width,
                                        .kept_rows = moe_kept_image_rows(plan),
                                        .takes_turns = options.on_gpu || uses_cpu,
                                        .totals = engine->host.totals,
                                        .changed = moe_rouse_steps,
                                        .context = engine};
    engine->encoder = moe_encoder_new(&wanted, err);
    return engine->encoder ? 0 : -1;
}

moe_forward *moe_load(moe_engine *engine, moe_error *err)
{
    const moe_model *model = engine->model;
    loader l = {.engine = engine,
                .model = model,
                .plan = &model->plan.engines[engine->index],
                .gpus = {.uploading = on_uploading, .uploaded = on_uploaded, .context = &l},
                .total = model->residence.bytes};
    moe_describe_plan(&model->plan, engine->index, moe_log_line, engine);

    if (moe_model_check(model, err) < 0)
        return NULL;

    /* Only a hint, which many file systems ignore. */
    const moe_mapping *ranges = model->residence.ranges;
    for (int i = 0; i < model->residence.count; i++)
        madvise((void *)ranges[i].data, ranges[i].size, MADV_HUGEPAGE);

    moe_forward *forward =
        l.plan->capacity.placement.gpu_count
            ? open_on_cards(&l, err)
            : moe_forward_new(model->plan.weights, &l.plan->capacity, &l.gpus, err);
    int status = forward ? 0 : -1;
    for (int i = 0; !status && i < model->residence.count; i++)
        status = read_in(&l, ranges[i], true, err);
    if (status || prepare_offload(&l, forward, err) || open_encoder(&l, err)) {
        moe_forward_free(forward);
        return NULL;
    }
    advance(&l, l.total);
    return forward;
}
