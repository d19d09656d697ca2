#include "tools/moectl/bench_work.h"

#include <math.h>
#include <stdlib.h>

#include "engine/base/numbers.h"
#include "kernels/kv.h"

static void draw_tokens(model_work *work, int count)
{
    for (int i = 0; i < count; i++)
        work->tokens[i] = moe_seeded_int(&work->seed, work->weights->shape.vocab);
}

/* Every page is a copy of one that the model wrote, which takes as long to read as any other. */
static int fill_context(model_work *work, moe_error *err)
{
    const moe_chunk chunk = {work->tokens, MOE_PAGE_TOKENS, 0, work->pages, .outputs = 1};
    draw_tokens(work, MOE_PAGE_TOKENS);
    if (!moe_forward_step(work->forward, &chunk, 1, err))
        return -1;
    for (int page = 1; page < work->shape.streams * work->stream_pages; page++)
        moe_forward_copy_page(work->forward, page, 0);
    for (int slot = 1; slot < work->shape.streams; slot++)
        moe_forward_copy_state(work->forward, slot, 0);
    return 0;
}

int model_work_open(model_work *work, const moe_weights *weights, const moe_cpu_options *cpu,
                    moe_type kv, step_shape shape, moe_error *err)
{
    const int stream_pages =
        (shape.past + shape.count + shape.drafts + MOE_PAGE_TOKENS - 1) / MOE_PAGE_TOKENS;
    const int tokens = shape.streams * shape.count + shape.drafts;
    const moe_capacity capacity = {.tokens = moe_most(tokens, MOE_PAGE_TOKENS),
                                   .runs = shape.streams,
                                   .outputs = shape.streams + shape.drafts,
                                   .pages = shape.streams * stream_pages,
                                   .slots = shape.streams,
                                   .key_type = kv,
                                   .value_type = moe_kv_values_for(kv),
                                   .cpu = *cpu,
                                   .drafts = shape.drafts};
    *work = (model_work){.weights = weights,
                         .tokens = calloc(capacity.tokens, sizeof(int32_t)),
                         .pages = calloc(capacity.pages, sizeof(int32_t)),
                         .stream_pages = stream_pages,
                         .shape = shape};
    work->vocab = (moe_vocab){weights->shape.vocab, .kinds = calloc(weights->shape.vocab, 1)};
    if (!work->tokens || !work->pages || !work->vocab.kinds ||
        !(work->sampler = moe_sampler_new(&work->vocab)))
        return moe_fail_memory(err);
    /* As in text, where a word's frequency falls with its rank. */
    for (int i = 0; i < BENCH_REPLY; i++)
        work->reply[i] =
            (int)powf((float)work->vocab.count, moe_seeded_float(&work->seed, 0, 0.99F)) - 1;
    for (int i = 0; i < capacity.pages; i++)
        work->pages[i] = i;
    work->forward = moe_forward_new(weights, &capacity, NULL, err);
    if (!work->forward || fill_context(work, err))
        return -1;
    moe_cpu_attach_meter(moe_forward_cpu(work->forward), &work->meter);
    return 0;
}

void model_work_close(model_work *work)
{
    moe_forward_free(work->forward);
    free(work->tokens);
    free(work->pages);
    free(work->vocab.kinds);
    moe_sampler_free(work->sampler);
}

/* With the settings that Qwen recommends for thinking, late in a reply. */
static int sample(model_work *work, const float *logits, moe_error *err)
{
    const moe_task task = {.sampling = {.temperature = 1,
                                        .top_k = 20,
                                        .top_p = 0.95F,
                                        .presence_penalty = 1.5F,
                                        .repetition_penalty = 1},
                           .top_logprobs = -1};
    const moe_draw draw = {&task, .reply = work->reply, .reply_count = BENCH_REPLY};
    moe_sampled sampled;
    const double start = moe_meter_clock();
    const int status = moe_sample(work->sampler, &draw, logits, &sampled, err);
    work->sampling_seconds += moe_meter_clock() - start;
    work->samples++;
    return status;
}

int model_work_step(void *context, moe_error *err)
{
    model_work *work = context;
    const step_shape *shape = &work->shape;
    moe_chunk chunks[BENCH_STREAMS];
    draw_tokens(work, shape->streams * shape->count);
    for (int i = 0; i < shape->streams; i++)
        chunks[i] = (moe_chunk){work->tokens + i * shape->count,      shape->count, shape->past,
                                work->pages + i * work->stream_pages, .slot = i,    .outputs = 1};
    const float *logits = moe_forward_step(work->forward, chunks, shape->streams, err);
    for (int i = 0; logits && i < shape->streams; i++)
        if (sample(work, logits + (size_t)i * work->vocab.count, err))
            return -1;
    return logits ? 0 : -1;
}

int model_work_verify(model_work *work, int drafts, moe_error *err)
{
    const moe_chunk chunk = {work->tokens,          1 + drafts,      work->shape.past, work->pages,
                             .outputs = 1 + drafts, .drafts = drafts};
    draw_tokens(work, chunk.count);
    if (!moe_forward_step(work->forward, &chunk, 1, err))
        return -1;
    return moe_forward_accept(work->forward, &drafts, err);
}

int model_work_draft(model_work *work, moe_error *err)
{
    const moe_chunk chunk = {work->tokens, 1, work->shape.past, work->pages, .slot = 0};
    int each;
    draw_tokens(work, 1);
    return moe_forward_draft(work->forward, &chunk, 1, &each, err) ? 0 : -1;
}

int expert_work_open(expert_work *work, const moe_weights *weights, const moe_cpu_options *cpu,
                     int tokens, bool alike, moe_error *err)
{
    const moe_shape *shape = &weights->shape;
    moe_limits limits = {.tokens = tokens,
                         .inputs = shape->width,
                         .experts = shape->experts,
                         .used = shape->experts_used};
    for (const moe_layer *layer = weights->layers; layer < weights->layers + shape->layers; layer++)
        if (layer->experts)
            limits.hidden = moe_most(limits.hidden, limits.used * layer->experts->down.cols);
    *work = (expert_work){weights, moe_cpu_open(cpu, &limits), .tokens = tokens, .alike = alike};
    if (!work->device)
        return moe_fail(err, MOE_E_SYSTEM, "cannot start the threads or reserve their memory");

    const size_t values = (size_t)tokens * shape->width;
    moe_reserver memory = {.device = work->device};
    work->in = moe_reserve(&memory, values, sizeof(float));
    work->sum = moe_reserve(&memory, values, sizeof(float));
    work->choices = moe_reserve(&memory, (size_t)tokens * limits.used, sizeof(moe_choice));
    if (memory.failed)
        return moe_fail_memory(err);
    moe_seeded_row(&work->seed, MOE_F32, work->in, values, 1);
    moe_cpu_attach_meter(work->device, &work->meter);
    return 0;
}

void expert_work_close(expert_work *work)
{
    if (work->device)
        work->device->ops->close(work->device);
}

static bool is_among(int expert, const moe_choice *choices, int count)
{
    for (int i = 0; i < count; i++)
        if (choices[i].expert == expert)
            return true;
    return false;
}

static void choose_experts(expert_work *work, int token)
{
    const moe_shape *shape = &work->weights->shape;
    moe_choice *own = work->choices + token * shape->experts_used;
    for (int i = 0; i < shape->experts_used; i++) {
        int expert = work->alike && token ? work->choices[i].expert : -1;
        while (expert < 0 || is_among(expert, own, i))
            expert = moe_seeded_int(&work->seed, shape->experts);
        own[i] = (moe_choice){token, expert, 1.0F / (float)shape->experts_used};
    }
}

int expert_work_step(void *context, moe_error *err)
{
    expert_work *work = context;
    const moe_shape *shape = &work->weights->shape;
    const moe_mlp *views;
    (void)err;
    do
        work->layer = (work->layer + 1) % shape->layers;
    while (!(views = work->weights->layers[work->layer].experts));
    for (int token = 0; token < work->tokens; token++)
        choose_experts(work, token);
    work->device->ops->experts(work->device, work->sum,
                               &(moe_experts){shape->experts, views, views}, work->choices,
                               shape->experts_used, work->in, work->tokens);
    return 0;
}
