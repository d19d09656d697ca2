/* A finished plan as JSON. */
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "engine/base/json.h"
#include "engine/plan/draft.h"
#include "engine/plan/report.h"
#include "kernels/kv.h"

static void put_number(moe_buf *out, const char *name, uint64_t value)
{
    moe_buf_printf(out, ",\"%s\":%" PRIu64, name, value);
}

static void put_count(moe_buf *out, const char *name, int value)
{
    moe_buf_printf(out, ",\"%s\":%d", name, value);
}

static void put_flag(moe_buf *out, const char *name, bool value)
{
    moe_buf_printf(out, ",\"%s\":%s", name, value ? "true" : "false");
}

static void put_text(moe_buf *out, const char *name, const char *text)
{
    moe_buf_printf(out, ",\"%s\":", name);
    moe_json_write_string(out, text, strlen(text));
}

static void put_card(moe_buf *out, const moe_allotment *plan, const moe_engine_plan *engine, int i)
{
    const moe_lease *lease = &engine->leases[i];
    const moe_holding *held = &engine->footprint.gpus[i];
    moe_buf_printf(out, "{\"id\":%d", lease->number);
    put_text(out, "name", lease->card->name);
    put_text(out, "uuid", lease->card->uuid);
    put_flag(out, "unified", lease->card->unified);
    put_count(out, "engine", (int)(engine - plan->engines));
    put_count(out, "layers", engine->capacity.placement.layers[i]);
    put_count(out, "expert_layers", engine->capacity.placement.expert_layers[i]);
    put_number(out, "bytes", lease->bytes);
    put_number(out, "dense_bytes", held->dense);
    put_number(out, "expert_bytes", held->experts);
    put_number(out, "expert_cache_bytes", held->cache);
    put_number(out, "kv_bytes", held->kv);
    put_number(out, "state_bytes", held->states);
    put_number(out, "work_bytes", held->work);
    put_number(out, "budget_bytes", lease->budget);
    put_number(out, "total_bytes", lease->card->total);
    moe_buf_putc(out, '}');
}

void moe_write_plan(moe_buf *out, const moe_allotment *plan, const moe_estimate *speed)
{
    static const char *const tower_places[] = {"off", "cpu", "gpu"};
    int cpu_experts = 0;
    int gpu_layers = plan->weights->shape.layers;
    EACH_ENGINE (engine, plan) {
        cpu_experts = moe_most(cpu_experts, cpu_expert_layers(plan, engine));
        gpu_layers = moe_least(gpu_layers, moe_gpu_layers(engine));
    }
    char kv[16];
    snprintf(kv, sizeof(kv), plan->key_type == plan->value_type ? "%s" : "%s %s",
             moe_kv_name(plan->key_type), moe_kv_name(plan->value_type));

    moe_buf_printf(out, "{\"context\":%d", plan->quotas.context);
    put_text(out, "architecture", plan->weights->shape.architecture);
    put_text(out, "kv_cache", kv);
    put_flag(out, "kv_on_cpu", !has_cards(plan) || plan->settings->gpu.cpu_kv);
    put_count(out, "parallel", plan->quotas.parallel);
    put_count(out, "batch", plan->quotas.batch);
    put_text(out, "speculate", moe_name_sources(&plan->quotas.speculation));
    put_count(out, "drafts", plan->quotas.speculation.drafts);
    put_text(out, "vision", tower_places[plan->tower_place]);
    if (plan->tower_place != MOE_NO_TOWER)
        put_count(out, "image_tokens", moe_image_budget(plan));
    put_count(out, "engines", plan->engine_count);
    put_count(out, "threads", plan->engines->capacity.cpu.threads);
    put_flag(out, "mlock", plan->lock);
    put_count(out, "layers", plan->weights->shape.layers);
    put_count(out, "gpu_layers", gpu_layers);
    put_count(out, "cpu_expert_layers", cpu_experts);
    put_flag(out, "caches_experts", plan->engines->capacity.placement.caches);
    put_flag(out, "streams_experts", plan->quotas.streams);
    put_number(out, "ram_bytes", plan->weight_bytes + plan->bytes);
    put_number(out, "ram_weight_bytes", plan->weight_bytes);
    put_number(out, "cache_bytes", plan->quotas.cache_bytes * (uint64_t)plan->engine_count);
    if (plan->passed_over[0])
        put_text(out, "reason", plan->passed_over);
    moe_buf_puts(out, ",\"gpus\":[");
    EACH_ENGINE (engine, plan)
        for (int i = 0; i < card_count(engine); i++) {
            if (i || engine > plan->engines)
                moe_buf_putc(out, ',');
            put_card(out, plan, engine, i);
        }
    moe_buf_putc(out, ']');
    if (speed)
        moe_buf_printf(out,
                       ",\"estimate\":{\"decode\":%.6g,\"decode_when_full\":%.6g,\"prefill\":%.6g,"
                       "\"hits\":%.3g}",
                       speed->decode, speed->decode_when_full, speed->prefill, speed->hits);
    moe_buf_putc(out, '}');
}
