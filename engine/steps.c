/* The step thread: loads the model, then runs the scheduler while there is work, and sleeps. */
#include <math.h>
#include <stdio.h>
#include <time.h>

#include "engine/base/clock.h"
#include "engine/engine.h"

/* A job pauses when this much waits beyond what its socket holds, until all of it is sent. */
#define BACKLOG_BYTES (16 << 10)

/* A slow enough pace puts a deadline beyond any integer. */
#define LONGEST_SLEEP_MS 3.6e6

/* The scheduler calls these without the lock. */

static void on_started(moe_request *request)
{
    moe_client *client = request->owner;
    pthread_mutex_lock(&client->engine->lock);
    client->started = true;
    client->started_at = moe_now_ms();
    client->ousted = false; /* it has left the queue after all */
    moe_publish_load(client->engine);
    pthread_mutex_unlock(&client->engine->lock);
    moe_log_miss(client);
}

static bool on_token(moe_request *request, int task, int choice, const moe_sampled *sampled)
{
    moe_client *client = request->owner;
    if (client->first_token_at == 0)
        client->first_token_at = moe_now_ms();
    return moe_exchange_token(client->exchange, task, choice, sampled);
}

static void on_constrain(moe_request *request, int task, int choice, moe_constraint *constraint)
{
    const moe_client *client = request->owner;
    moe_exchange_constrain(client->exchange, task, choice, constraint);
}

static int on_look(moe_request *request, int task, int image, const float **embeddings,
                   moe_error *err)
{
    const moe_client *client = request->owner;
    (void)task;
    return moe_encoder_look(client->engine->encoder, moe_exchange_picture(client->exchange, image),
                            embeddings, err);
}

static void on_finish(moe_request *request, int task, int choice, moe_finish finish,
                      const moe_timings *timings)
{
    const moe_client *client = request->owner;
    moe_exchange_finish(client->exchange, task, choice, finish, timings);
}

static void on_ended(moe_request *request, const moe_error *err)
{
    moe_client *client = request->owner;
    moe_engine *engine = client->engine;
    if (err && err->kind != MOE_E_INVALID)
        moe_log(engine, MOE_LOG_ERROR, "%s: %s", client->job.id, err->message);

    moe_error unsent;
    const bool spoiled = moe_model_check(engine->model, &unsent) < 0;
    pthread_mutex_lock(&engine->lock);
    if (spoiled || moe_client_collect(client, true, &unsent) < 0)
        err = &unsent;
    moe_client_close(client, err);
    pthread_mutex_unlock(&engine->lock);
}

static void adopt(moe_client *client, moe_scheduler *scheduler)
{
    static const moe_receiver receiver = {on_started, on_token,     on_finish,
                                          on_ended,   on_constrain, on_look};
    moe_error err;
    client->request.receiver = &receiver;
    client->request.owner = client;
    client->request.key = client->job.key;
    client->request.weight = client->job.weight;
    client->request.group = moe_group_of(client->engine, &client->job);
    client->stage = MOE_STAGE_RUNNING;
    if (moe_scheduler_add(scheduler, &client->request, &err) < 0)
        moe_client_close(client, &err);
}

/* Sends what the last step wrote, and tells the scheduler what became of the reader. */
static void attend(moe_client *client, moe_scheduler *scheduler)
{
    moe_error err;
    const bool failed = moe_client_collect(client, false, &err) < 0;
    moe_client_flush(client);
    if (failed || client->gone) {
        moe_scheduler_cancel(scheduler, &client->request);
        moe_client_close(client, failed ? &err : NULL);
        return;
    }
    if (moe_queue_drop_ousted(client)) {
        moe_scheduler_cancel(scheduler, &client->request);
        return;
    }
    const moe_pace pace =
        client->engine->paces_lifted ? (moe_pace){MOE_UNLIMITED, 0} : client->pace;
    moe_request_set_pace(&client->request, pace, client->paced_at);
    const size_t backlog = client->outbox.size - client->sent;
    moe_scheduler_pause(scheduler, &client->request,
                        backlog > (client->request.paused ? 0 : BACKLOG_BYTES));
}

static void attend_all(moe_engine *engine, moe_scheduler *scheduler)
{
    pthread_mutex_lock(&engine->lock);
    engine->news = false;
    for (moe_client *client = moe_first(engine); client; client = moe_next(client)) {
        if (client->stage == MOE_STAGE_OPEN)
            adopt(client, scheduler);
        if (client->stage == MOE_STAGE_RUNNING)
            attend(client, scheduler);
    }
    moe_publish_pages(engine, moe_scheduler_pages(scheduler));
    pthread_mutex_unlock(&engine->lock);
}

static void sleep_until(moe_engine *engine, double deadline_ms)
{
    pthread_mutex_lock(&engine->lock);
    if (!engine->news && isinf(deadline_ms)) {
        pthread_cond_wait(&engine->step_work, &engine->lock);
    } else if (!engine->news) {
        const int64_t ms = (int64_t)fmin(deadline_ms, moe_now_ms() + LONGEST_SLEEP_MS) + 1;
        const struct timespec deadline = {ms / 1000, ms % 1000 * 1000000};
        pthread_cond_timedwait(&engine->step_work, &engine->lock, &deadline);
    }
    pthread_mutex_unlock(&engine->lock);
}

/*
 * A wide step can take many seconds. Once nobody waits for it, it is worth finishing only for the
 * cache: a recurrent state would be lost halfway, and a retry would start from far back.
 */
static bool step_unwanted(void *argument)
{
    moe_engine *engine = argument;
    bool wanted = engine->model->plan.quotas.cache_bytes > 0;
    pthread_mutex_lock(&engine->lock);
    for (moe_client *client = moe_first(engine); client && !wanted; client = moe_next(client))
        wanted = client->stage == MOE_STAGE_RUNNING && client->started && !client->gone;
    pthread_mutex_unlock(&engine->lock);
    return engine->stopping || !wanted;
}

static int step(moe_engine *engine, moe_scheduler *scheduler, moe_error *err)
{
    if (!engine->encoder)
        return moe_scheduler_step(scheduler, err);
    if (moe_encoder_begin_step(engine->encoder, err) < 0) {
        engine->lost = true;
        return -1;
    }
    const int worked = moe_scheduler_step(scheduler, err);
    moe_encoder_end_step(engine->encoder, worked > 0, moe_scheduler_work(scheduler).ms);
    return worked;
}

/* Returns when the engine stops, or with an error. */
static void generate(moe_engine *engine, moe_scheduler *scheduler, moe_forward *forward,
                     moe_error *err)
{
    moe_cache *cache = moe_scheduler_cache(scheduler);

    /* Nothing that a step wrote is sent before this check. */
    while (moe_model_check(engine->model, err) == 0) {
        attend_all(engine, scheduler);
        if (engine->stopping)
            return;
        const int worked = step(engine, scheduler, err);
        moe_publish_work(engine, moe_scheduler_work(scheduler));
        moe_publish_experts(engine, moe_forward_take_counts(forward));
        if (worked < 0 && (err->kind != MOE_E_UNAVAILABLE || engine->stopping))
            return;
        if (cache && engine->spilling)
            moe_cache_spill(cache);
        moe_publish_cache(engine, cache);
        if (worked)
            continue;
        moe_publish_pages(engine, moe_scheduler_pages(scheduler));
        sleep_until(engine, moe_scheduler_deadline(scheduler));
    }
}

static void fail_engine(moe_engine *engine, const moe_error *cause)
{
    moe_status *status = engine->host.status;
    moe_log(engine, MOE_LOG_ERROR, "%s", cause->message);
    snprintf(status->cause, sizeof(status->cause), "%s", cause->message);
    status->state = engine->lost ? MOE_STATE_LOST : MOE_STATE_FAILED;

    pthread_mutex_lock(&engine->lock);
    moe_fail(&engine->failure, MOE_E_UNAVAILABLE, "the engine has failed: %s", cause->message);
    for (moe_client *client = moe_first(engine); client; client = moe_next(client)) {
        if (client->stage == MOE_STAGE_RUNNING)
            moe_client_close(client, &engine->failure);
        else if (client->stage != MOE_STAGE_HEADER)
            moe_client_dismiss(client, &engine->failure);
    }
    pthread_mutex_unlock(&engine->lock);
    moe_notify_host(engine);
}

void *moe_run_steps(void *argument)
{
    moe_engine *engine = argument;
    const moe_model *model = engine->model;
    const double began = moe_now_ms();
    moe_error err = {0};
    moe_forward *forward = moe_load(engine, &err);
    moe_scheduler *scheduler = NULL;

    moe_thread encoding = {0};
    if (forward && (!engine->encoder || !moe_start_thread(engine->encoder, &encoding,
                                                          moe_encoder_run, "moe images", &err))) {
        moe_open_home(engine);
        scheduler = moe_scheduler_new(&model->plan.quotas, forward, model->service.vocab,
                                      &engine->home, moe_now_ms, &err);
    }
    if (scheduler) {
        moe_check_lasting(engine, moe_scheduler_cache(scheduler));
        moe_log(engine, MOE_LOG_NOTICE, "ready after %.1f s", (moe_now_ms() - began) / 1e3);
        engine->host.status->state = MOE_STATE_READY;
        moe_notify_host(engine);
        moe_forward_watch(forward, step_unwanted, engine);
        generate(engine, scheduler, forward, &err);
        if (engine->encoder)
            moe_encoder_stop(engine->encoder);
        engine->lost |= moe_forward_is_lost(forward);
        if (engine->stopping && moe_model_check(model, &(moe_error){0}) == 0)
            moe_save_prompts(engine, moe_scheduler_cache(scheduler));
    }

    /* The jobs hear of it first, since closing a failed card can take long. */
    moe_scheduler_free(scheduler);
    moe_publish_pages(engine, 0);
    if (!engine->stopping)
        fail_engine(engine, &err);
    moe_archive_close(engine->home.archive);
    if (engine->encoder) {
        moe_encoder_stop(engine->encoder);
        moe_join_thread(&encoding);
        moe_encoder_free(engine->encoder);
    }
    moe_forward_free(forward);
    return NULL;
}
