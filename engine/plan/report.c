#include "engine/plan/report.h"

#include <stdarg.h>
#include <stdio.h>

#include "engine/plan/draft.h"
#include "kernels/kv.h"

static uint64_t weights_in(const moe_holding *held)
{
    return held->dense + held->experts;
}

typedef struct writer {
    moe_line_sink sink;
    void *context;
} writer;

MOE_PRINTF(3) static void say(const writer *out, moe_log_level level, const char *format, ...)
{
    char line[1024];
    va_list args;
    va_start(args, format);
    vsnprintf(line, sizeof(line), format, args);
    va_end(args);
    out->sink(out->context, level, line);
}

static void say_settings(const writer *out, const moe_allotment *plan,
                         const moe_engine_plan *engine)
{
    const moe_quotas *quotas = &plan->quotas;
    const moe_cpu_options *cpu = &engine->capacity.cpu;
    const int cards = card_count(engine);
    char where[96];
    if (cards)
        snprintf(where, sizeof(where), "%d GPU%s, gpu_layers %d, cpu_experts %d", cards,
                 cards > 1 ? "s" : "", moe_gpu_layers(engine), cpu_expert_layers(plan, engine));
    else
        snprintf(where, sizeof(where), "the CPU (%s)", moe_cpu_tier_name(cpu->tier));
    /* Under auto the system may yet refuse, so the line does not claim a lock. */
    const char *mlock = !plan->lock ? "off" : plan->settings->mlock == MOE_MLOCK_ON ? "on" : "auto";
    say(out, MOE_LOG_NOTICE,
        "plan: %s on %s, threads %d batch=%d, context %d, parallel %d, batch %d, kv_cache %s %s%s, "
        "cache_size %s, mlock %s, with room to set aside %d tokens",
        plan->weights->shape.architecture, where, cpu->threads, cpu->batch_threads, quotas->context,
        quotas->parallel, quotas->batch, moe_kv_name(plan->key_type), moe_kv_name(plan->value_type),
        engine->capacity.placement.cpu_kv ? " cpu" : "", moe_format_size(quotas->cache_bytes).text,
        mlock, quotas->aside_pages * MOE_PAGE_TOKENS);
}

static void say_speculation(const writer *out, const moe_allotment *plan)
{
    const moe_speculation *speculation = &plan->quotas.speculation;
    if (speculation->drafts)
        say(out, MOE_LOG_NOTICE, "speculation: %s, %s %d drafts a reply and %d a step",
            moe_name_sources(speculation), speculation->steady ? "up to" : "where it pays, up to",
            moe_least(speculation->depth, speculation->drafts), speculation->drafts);
    else if (plan->settings->speculate != MOE_SPECULATE_OFF)
        say(out, MOE_LOG_NOTICE, "speculation: off, since no room is left for drafts");

    if (speculation->mtp && plan->mtp_file)
        say(out, MOE_LOG_NOTICE, "the MTP block is that of %s", plan->mtp_file);
    else if (!speculation->mtp && plan->with_mtp)
        say(out, MOE_LOG_NOTICE,
            "no room is left for the MTP block; \"speculate mtp\" puts it before the context");
    else if (plan->mtp_fault && plan->mtp_fault[0])
        say(out, MOE_LOG_WARN, "the MTP block is not used: %s", plan->mtp_fault);
}

static void say_vision(const writer *out, const moe_allotment *plan, const moe_engine_plan *engine)
{
    if (!moe_tower_takes_little(plan) && cpu_expert_layers(plan, engine))
        say(out, MOE_LOG_WARN,
            "the vision tower has GPU memory that would hold experts, which slows all replies; "
            "\"mmproj PATH cpu\" slows only images");
    const bool yielded = has_cards(plan) && !plan->settings->vision.on_cpu;
    if (plan->tower_place == MOE_TOWER_ON_GPU)
        say(out, MOE_LOG_NOTICE, "images: up to %d tokens each; the tower takes %s of GPU %d",
            moe_image_budget(plan), moe_format_size(engine->tower_card).text,
            engine->leases[0].number);
    else if (plan->tower_place == MOE_TOWER_ON_CPU)
        say(out, MOE_LOG_NOTICE,
            "images: up to %d tokens each; the tower runs on the CPU%s, and takes %s of RAM",
            moe_image_budget(plan), yielded ? " to leave the GPU's memory to the model" : "",
            moe_format_size(engine->tower_ram).text);
    else if (plan->tower)
        say(out, MOE_LOG_WARN,
            "images are left out, since no room is left for the vision tower; naming the folder "
            "with \"mmproj\" puts it before the context");
    else if (plan->tower_fault && plan->tower_fault[0])
        say(out, MOE_LOG_WARN, "images are left out, since the vision tower is of no use: %s",
            plan->tower_fault);
}

static void say_offload(const writer *out, const moe_allotment *plan, const moe_engine_plan *engine)
{
    const moe_placement *placement = &engine->capacity.placement;
    if (!plan->weights->shape.experts || !split_layers(engine))
        return;
    uint64_t pool = 0;
    for (int i = 0; i < card_count(engine); i++)
        pool += engine->footprint.gpus[i].cache;
    char cached[96] = "none is cached";
    if (placement->caches)
        snprintf(cached, sizeof(cached), "hot ones are cached in %s%sGPU memory that is not in use",
                 pool ? moe_format_size(pool).text : "", pool ? " and in " : "");
    say(out, MOE_LOG_NOTICE, "experts in RAM: %s; %s", cached,
        placement->streams ? "prompts stream them to the GPU" : "prompts run them on the CPU");
}

static moe_size_text cell(uint64_t bytes)
{
    return bytes ? moe_format_size(bytes) : (moe_size_text){"-"};
}

#define ROW "%-6s %6s %10s %10s %10s %10s %10s %10s%s"

static void say_row(const writer *out, const char *name, int layers, const moe_holding *held,
                    uint64_t total, const char *remark)
{
    char count[16];
    snprintf(count, sizeof(count), "%d", layers);
    say(out, MOE_LOG_NOTICE, ROW, name, count, cell(held->dense).text,
        cell(held->experts + held->cache).text, cell(held->kv).text, cell(held->states).text,
        cell(total - weights_in(held) - held->cache - held->kv - held->states).text,
        cell(total).text, remark);
}

static void say_table(const writer *out, const moe_allotment *plan, const moe_engine_plan *engine)
{
    say(out, MOE_LOG_NOTICE, ROW, "", "layers", "dense", "experts", "KV", "states", "other",
        "total", "");
    for (int i = 0; i < card_count(engine); i++) {
        const moe_lease *lease = &engine->leases[i];
        char name[16], remark[192];
        snprintf(name, sizeof(name), "GPU %d", lease->number);
        snprintf(remark, sizeof(remark), " of %s (%s%s)", moe_format_size(lease->card->total).text,
                 lease->card->name,
                 lease->card->unified   ? ", unified memory"
                 : lease->card->display ? ", with a display"
                                        : "");
        say_row(out, name, engine->capacity.placement.layers[i], &engine->footprint.gpus[i],
                lease->bytes, remark);
    }
    const moe_holding *cpu = &engine->footprint.cpu;
    say_row(out, "CPU", plan->weights->shape.layers - moe_gpu_layers(engine), cpu,
            weights_in(cpu) + moe_engine_ram(plan, engine),
            plan->engine_count > 1 ? " of RAM; the engines share the weights" : " of RAM");
}

static const char *way_to_more_context(const moe_allotment *plan, const moe_engine_plan *engine)
{
    const moe_gpu_settings *gpu = &plan->settings->gpu;
    if (gpu->cpu_experts >= 0 && moe_gpu_expert_layers(engine))
        return "a larger \"cpu_experts\" leaves more";
    if (gpu->layers >= 0 && !moe_gpu_expert_layers(engine))
        return "a smaller \"gpu_layers\" leaves more";
    return "setting a larger \"context\" moves weights to the CPU, if the RAM can take them";
}

static void say_warnings(const writer *out, const moe_allotment *plan,
                         const moe_engine_plan *engine)
{
    const moe_shape *shape = &plan->weights->shape;
    const bool wanted = plan->cards && plan->settings->gpu.layers != 0;
    if (plan->passed_over[0])
        say(out, wanted ? MOE_LOG_WARN : MOE_LOG_NOTICE, "%s%s",
            has_cards(plan) ? "not every card is used: " : "it runs on the CPU: ",
            plan->passed_over);
    if (has_cards(plan) && plan->settings->gpu.layers < 0 && moe_gpu_layers(engine) < shape->layers)
        say(out, MOE_LOG_WARN,
            "only %d of the %d layers fit on the GPU with context %d; the others run on the CPU, "
            "which is much slower",
            moe_gpu_layers(engine), shape->layers, plan->quotas.context);
    if (has_cards(plan) && plan->quotas.context < moe_context_up_to(plan, NEEDED_CONTEXT))
        say(out, MOE_LOG_WARN, "the weights leave room for only %d tokens of context; %s",
            plan->quotas.context, way_to_more_context(plan, engine));
    const moe_vault_shape cache = moe_vault_shape_of(&plan->quotas);
    if (moe_cell_count(&cache, MOE_SNAPSHOT) < FEWEST_SNAPSHOTS &&
        (cache.size || !plan->settings->cache_chosen))
        say(out, MOE_LOG_WARN,
            "%s for saved prompts is too little, so most will be computed again: a conversation "
            "needs %s for its states alone; %s",
            moe_format_size(cache.size).text,
            moe_format_size(FEWEST_SNAPSHOTS * moe_cell_bytes(&cache, MOE_SNAPSHOT)).text,
            plan->settings->cache_chosen ? "raise \"cache_size\""
                                         : "a smaller \"context\" or \"parallel\" leaves more");
    if (!plan->lock && plan->settings->mlock == MOE_MLOCK_AUTO)
        say(out, MOE_LOG_WARN,
            "the weights are not locked in memory, since that would leave only %s of RAM",
            moe_format_size(plan->unlocked).text);
    if (plan->quotas.context > shape->trained_context)
        say(out, MOE_LOG_WARN,
            "context %d is more than the %d tokens that the model was trained on; a request "
            "longer than that will get poor answers",
            plan->quotas.context, shape->trained_context);
}

void moe_describe_plan(const moe_allotment *plan, int engine, moe_line_sink sink, void *context)
{
    const writer out = {sink, context};
    say_settings(&out, plan, &plan->engines[engine]);
    say_table(&out, plan, &plan->engines[engine]);
    say_offload(&out, plan, &plan->engines[engine]);
    say_speculation(&out, plan);
    say_vision(&out, plan, &plan->engines[engine]);
    say_warnings(&out, plan, &plan->engines[engine]);
}
