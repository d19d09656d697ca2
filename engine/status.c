/* What an engine says of itself in its moe_status. */
#include <math.h>

#include "engine/base/numbers.h"
#include "engine/engine.h"

void moe_publish_plan(moe_engine *engine)
{
    const moe_allotment *plan = &engine->model->plan;
    const moe_engine_plan *own = &plan->engines[engine->index];
    moe_status *status = engine->host.status;
    const int pages = moe_pages_for(plan->quotas.context);
    status->queue_limit = engine->model->settings.queue;
    status->kv_pages = pages;
    status->kv_page_tokens = MOE_PAGE_TOKENS;
    moe_publish_pages(engine, 0);

    uint64_t gpu = 0;
    for (int i = 0; i < moe_model_cards(engine->model, engine->index); i++)
        gpu += own->leases[i].bytes;
    status->memory.gpu = gpu;
    status->memory.ram_weights = plan->weight_bytes;
    status->memory.ram = plan->bytes / (uint64_t)plan->engine_count;
    status->memory.kv = (uint64_t)pages * plan->quotas.page_bytes;
    status->memory.cache = plan->quotas.cache_bytes;
    status->cache_ram = status->cache_disk = 0;
}

void moe_publish_load(moe_engine *engine)
{
    int running = 0;
    int waiting = 0;
    for (moe_client *client = moe_first(engine); client; client = moe_next(client))
        if (moe_client_counts(client))
            ++*(client->started ? &running : &waiting);
    engine->host.status->running = running;
    engine->host.status->waiting = waiting;
}

void moe_publish_pages(moe_engine *engine, int held)
{
    moe_status *status = engine->host.status;
    const int pages = moe_pages_for(engine->model->plan.quotas.context);
    status->kv_pages_used = moe_least(held, pages);
    status->kv_pages_aside = moe_most(held - pages, 0);
}

void moe_publish_cache(moe_engine *engine, const moe_cache *cache)
{
    if (!cache)
        return;
    const moe_cache_figures now = moe_cache_count(cache);
    engine->host.status->cache_ram = now.ram;
    engine->host.status->cache_disk = now.disk;
    engine->host.totals->cache_evictions += now.evictions - engine->counted.evictions;
    engine->host.totals->cache_written += now.written - engine->counted.written;
    engine->counted = now;
}

void moe_publish_experts(moe_engine *engine, moe_expert_counts counts)
{
    moe_totals *totals = engine->host.totals;
    for (int place = 0; place < MOE_EXPERT_PLACES; place++)
        totals->expert_choices[place] += counts.choices[place];
    totals->expert_swaps += counts.swaps;
    totals->experts_streamed += counts.streamed;
}

void moe_publish_work(moe_engine *engine, moe_work work)
{
    moe_totals *totals = engine->host.totals;
    const int tokens = work.prompt_tokens + work.reply_tokens;
    if (tokens == 0)
        return;
    const double us_a_token = work.ms * 1e3 / tokens;
    totals->steps++;
    totals->prefill_tokens += (uint64_t)work.prompt_tokens;
    totals->decode_tokens += (uint64_t)work.reply_tokens;
    totals->prefill_us += (uint64_t)llround(us_a_token * work.prompt_tokens);
    totals->decode_us += (uint64_t)llround(us_a_token * work.reply_tokens);
    for (int source = 0; source < MOE_DRAFT_SOURCES; source++) {
        totals->drafted[source] += (uint64_t)work.drafted[source];
        totals->accepted[source] += (uint64_t)work.accepted[source];
    }
}
