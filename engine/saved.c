/* An engine's saved prompts: whose they are, where they outlast it, and what it says of them. */
#include <inttypes.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "engine/engine.h"

#define SAMPLES 32
#define SAMPLE_BYTES 4096

static void add_text(moe_digest *digest, const char *text)
{
    *digest = moe_digest_after(digest, text, strlen(text));
}

/* Reading all of it would take minutes. Its time tells an edit, and the samples its like. */
static void add_file(moe_digest *digest, int file)
{
    struct stat status = {0};
    char text[96];
    fstat(file, &status);
    snprintf(text, sizeof(text), "%" PRId64 " %" PRId64 ".%09ld", (int64_t)status.st_size,
             (int64_t)status.st_mtim.tv_sec, status.st_mtim.tv_nsec);
    add_text(digest, text);
    for (int i = 0; i < SAMPLES; i++) {
        uint8_t sample[SAMPLE_BYTES] = {0};
        (void)!pread(file, sample, sizeof(sample), status.st_size / SAMPLES * i);
        *digest = moe_digest_after(digest, sample, sizeof(sample));
    }
}

static void add_files(moe_digest *digest, const moe_checkpoint *checkpoint)
{
    int files;
    moe_checkpoint_mappings(checkpoint, &files);
    for (int i = 0; i < files; i++)
        add_file(digest, moe_checkpoint_descriptor(checkpoint, i));
}

/* Entries on disk bear it, so what goes into it is part of their format. */
static moe_digest identity_of(const moe_model *model)
{
    const moe_shape *shape = &model->weights->shape;
    moe_digest digest = {0};
    char text[256];
    snprintf(text, sizeof(text), "%s %s %s %d %d %d %d %d %d %d %a", shape->architecture,
             moe_types[model->plan.key_type].name, moe_types[model->plan.value_type].name,
             shape->layers, shape->heads, shape->kv_heads, shape->rotary, shape->value_heads,
             shape->experts_used, shape->renormalize, (double)shape->eps);
    add_text(&digest, text);
    digest = moe_digest_after(&digest, model->weights->frequencies,
                              (size_t)shape->rotary / 2 * sizeof(float));
    if (model->weights->turn_scale != 1)
        digest = moe_digest_after(&digest, &model->weights->turn_scale, sizeof(float));
    add_files(&digest, model->checkpoint);
    if (model->plan.quotas.speculation.mtp)
        add_text(&digest, "mtp");
    if (moe_model_mtp_file(model))
        add_files(&digest, model->mtp.file);
    return digest;
}

static void log_line(void *engine, moe_log_level level, const char *line)
{
    moe_log(engine, level, "%s", line);
}

static void on_disk_done(void *context)
{
    moe_engine *engine = context;
    pthread_mutex_lock(&engine->lock);
    moe_wake_steps(engine);
    pthread_mutex_unlock(&engine->lock);
}

void moe_open_home(moe_engine *engine)
{
    const moe_model *model = engine->model;
    const moe_quotas *quotas = &model->plan.quotas;
    moe_cache_home *home = &engine->home;
    *home = (moe_cache_home){.identity = identity_of(model),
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
                                         .log = log_line,
                                         .done = on_disk_done};
    moe_error err;
    home->archive = moe_archive_open(&options, &err);
    if (!home->archive)
        moe_log(engine, MOE_LOG_ERROR, "prompts will not be saved on disk: %s", err.message);
}

void moe_close_home(moe_engine *engine)
{
    if (engine->home.archive)
        moe_archive_close(engine->home.archive);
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
