/* An engine's saved prompts: whose they are, where they outlast it, and what it says of them. */
#include <inttypes.h>
#include <stdio.h>

#include "engine/base/clock.h"
#include "engine/engine.h"
#include "engine/identity.h"

void moe_open_home(moe_engine *engine)
{
    const moe_model *model = engine->model;
    const moe_quotas *quotas = &model->plan.quotas;
    moe_cache_home *home = &engine->home;
    *home = (moe_cache_home){.identity = moe_model_identity(model),
                             .file = engine->host.cache_file,
                             .disk_size = moe_disk_share(&model->plan)};
    if (!home->disk_size || !engine->host.cache_folder)
        return;
    const moe_archive_options options = {.path = model->settings.cache_path,
                                         .folder = engine->host.cache_folder,
                                         .max_size = home->disk_size,
                                         .identity = home->identity,
                                         .page_bytes = quotas->page_bytes,
                                         .snapshot_bytes = quotas->page_bytes + quotas->state_bytes,
                                         .context = engine,
                                         .log = moe_log_line,
                                         .done = moe_rouse_steps};
    moe_error err;
    home->archive = moe_archive_open(&options, &err);
    if (!home->archive)
        moe_log(engine, MOE_LOG_ERROR, "prompts will not be saved on disk: %s", err.message);
}

moe_digest moe_group_of(const moe_engine *engine, const moe_job *job)
{
    return moe_digest_after(&engine->home.identity, job->cache_group,
                            strnlen(job->cache_group, sizeof(job->cache_group)));
}

void moe_check_lasting(moe_engine *engine, const moe_cache *cache)
{
    if (cache && engine->host.cache_file && !moe_cache_is_lasting(cache))
        moe_log(engine, MOE_LOG_WARN,
                "the RAM of saved prompts will not outlive a reload: its sparse file cannot be "
                "used, as under any limit on the size of files (ulimit -f)");
}

/* An heir is kept waiting for the disk only if RAM cannot hold all. */
void moe_save_prompts(moe_engine *engine, moe_cache *cache)
{
    if (!cache)
        return;
    moe_cache_tend(cache, moe_now_ms());
    if (!engine->has_heir || !moe_cache_spill(cache))
        moe_cache_flush(cache);
    moe_cache_bequeath(cache);
}

void moe_write_cache_status(char *out, size_t size, const moe_cache_outcome *outcome)
{
    static const char *const names[] = {[MOE_CACHE_OFF] = "off",
                                        [MOE_CACHE_NEW] = "new",
                                        [MOE_CACHE_HIT] = "hit",
                                        [MOE_CACHE_DISK] = "disk",
                                        [MOE_CACHE_EVICTED] = "evicted"};
    if (outcome->verdict != MOE_CACHE_CHANGED)
        snprintf(out, size, "%s", names[outcome->verdict]);
    else if (!outcome->has_messages)
        snprintf(out, size, "changed:token:%d", outcome->common);
    else if (outcome->message == MOE_MARK_TOOLS)
        snprintf(out, size, "changed:tools");
    else
        snprintf(out, size, "changed:message:%d", outcome->message);
}

void moe_log_miss(const moe_client *client)
{
    const moe_request *request = &client->request;
    const moe_cache_outcome *outcome = &request->outcome;
    char why[128];
    if (outcome->verdict == MOE_CACHE_EVICTED) {
        snprintf(why, sizeof(why), "more was saved, but has been evicted");
    } else if (outcome->verdict == MOE_CACHE_CHANGED) {
        char where[48] = "";
        if (outcome->has_messages)
            snprintf(where, sizeof(where),
                     outcome->message == MOE_MARK_TOOLS ? ", in the tools" : ", in message %d",
                     outcome->message);
        snprintf(why, sizeof(why), "it first differs from a saved one at token %d%s",
                 outcome->common, where);
    } else {
        return;
    }
    moe_log(client->engine, MOE_LOG_NOTICE,
            "%s: %" PRIu64 " of the prompt's %d tokens are cached: %s", client->job.id,
            request->cached, request->tasks->prompt_count, why);
}
