/* What moectl bench runs: whole steps of a model, or its routed experts alone. */
#ifndef MOECTL_BENCH_WORK_H
#define MOECTL_BENCH_WORK_H

#include "engine/check/seeded.h"
#include "engine/model/forward.h"
#include "engine/run/sampler.h"
#include "tools/moectl/bench_gauge.h"

#define BENCH_STREAMS 4
#define BENCH_REPLY 2048

typedef struct step_shape {
    int streams, count, past;
    int drafts; /* most that will follow one stream's tokens */
} step_shape;

typedef struct model_work {
    const moe_weights *weights;
    moe_forward *forward;
    int32_t *tokens, *pages;
    int stream_pages;
    step_shape shape;
    moe_vocab vocab;
    int32_t reply[BENCH_REPLY];
    moe_sampler *sampler;
    double sampling_seconds;
    int samples;
    moe_seed seed;
    moe_meter meter;
} model_work;

/* Close it also after a failure. */
int model_work_open(model_work *work, const moe_weights *weights, const moe_cpu_options *cpu,
                    moe_type kv, step_shape shape, moe_error *err);
void model_work_close(model_work *work);
int model_work_step(void *context, moe_error *err);
/* Of one stream, without sampling: a step whose drafts are all accepted, and one MTP draft. */
int model_work_verify(model_work *work, int drafts, moe_error *err);
int model_work_draft(model_work *work, moe_error *err);

/* A step takes the next layer that has experts, and chooses among them at random. */
typedef struct expert_work {
    const moe_weights *weights;
    moe_device *device;
    float *in, *sum;
    moe_choice *choices;
    int tokens, layer;
    bool alike; /* all tokens choose the same */
    moe_seed seed;
    moe_meter meter;
} expert_work;

/* The model has experts. Close it also after a failure. */
int expert_work_open(expert_work *work, const moe_weights *weights, const moe_cpu_options *cpu,
                     int tokens, bool alike, moe_error *err);
void expert_work_close(expert_work *work);
int expert_work_step(void *context, moe_error *err);

#endif
