#include "tools/moectl/bench_rows.h"

#include <stdio.h>
#include <string.h>

#include "engine/base/numbers.h"
#include "tools/moectl/bench_drafts.h"

/* Choosing */

static void add_if_wanted(const session *s, row_list *list, const row *r)
{
    if (!strcasestr(r->name, s->only))
        return;
    list->of[list->count++] = *r;
    if (r->kind != ROW_OF_EXPERTS)
        list->context = moe_most(list->context, r->shape.past + r->shape.count + r->shape.drafts);
}

static void add_steps(const session *s, row_list *list, const char *what, step_shape shape)
{
    row r = {.kind = ROW_OF_STEPS, .shape = shape};
    if (shape.past > BENCH_SHORT_CONTEXT)
        snprintf(r.name, sizeof(r.name), "%s at %d", what, shape.past);
    else
        snprintf(r.name, sizeof(r.name), "%s", what);
    add_if_wanted(s, list, &r);
}

void add_step_rows(const session *s, row_list *list)
{
    add_steps(s, list, "Decode", (step_shape){1, 1, BENCH_SHORT_CONTEXT, 0});
    add_steps(s, list, "Four streams", (step_shape){BENCH_STREAMS, 1, BENCH_SHORT_CONTEXT, 0});
    add_steps(s, list, "Prefill", (step_shape){1, s->batch, 0, 0});
    add_steps(s, list, "Decode", (step_shape){1, 1, s->context, 0});
    add_steps(s, list, "Prefill", (step_shape){1, s->batch, s->context, 0});
}

static void add_experts(const session *s, row_list *list, const char *label, int tokens, bool alike)
{
    row r = {.kind = ROW_OF_EXPERTS, .shape.count = tokens, .alike = alike};
    snprintf(r.name, sizeof(r.name), "%s, %d token%s%s", label, tokens, tokens > 1 ? "s" : "",
             alike ? " alike" : "");
    add_if_wanted(s, list, &r);
}

void add_expert_rows(const session *s, row_list *list, const char *label)
{
    for (int tokens = 1; tokens <= BENCH_STREAMS; tokens++)
        add_experts(s, list, label, tokens, false);
    add_experts(s, list, label, BENCH_STREAMS, true);
    if (s->batch > BENCH_STREAMS)
        add_experts(s, list, label, s->batch, false);
}

void add_draft_row(const session *s, row_list *list)
{
    static const row drafts = {.kind = ROW_OF_DRAFTS,
                               .shape = {1, 1, BENCH_SHORT_CONTEXT, BENCH_DRAFTS},
                               .name = "Drafts"};
    if (!s->profiled)
        add_if_wanted(s, list, &drafts);
}

/* Running */

static void print_profile_line(const char *name, const moe_reading *part, double whole)
{
    const double serial = part->seconds - part->divided;
    printf("  %-14s %10.3f %6.1f%% %7.2f%% %7.0f %9.1f\n", name, 1e3 * part->seconds,
           100 * part->seconds / whole, 100 * serial / part->seconds, part->phases,
           part->seconds / (serial + part->dealt));
}

static int profile_row(session *s, const char *name, const workload *work)
{
    static const char *const parts[MOE_METER_PARTS] = {
        [MOE_METER_ROWS] = "norms, routing", [MOE_METER_PROJECT] = "projections",
        [MOE_METER_ATTENTION] = "attention", [MOE_METER_DELTANET] = "DeltaNet",
        [MOE_METER_MLP] = "dense MLPs",      [MOE_METER_EXPERTS] = "experts"};
    work->meter->rehearses = true;
    double whole = gauge_run(work, s->milliseconds * 1e-3, &s->err);
    if (whole < 0)
        return -1;
    whole -= gauge_total(work->meter).own;
    printf("%s\n", name);
    for (int i = 0; i < MOE_METER_PARTS; i++)
        if (work->meter->parts[i].seconds)
            print_profile_line(parts[i], &work->meter->parts[i], whole);
    moe_reading total = gauge_total(work->meter);
    total.seconds = whole;
    print_profile_line("the step", &total, whole);
    return 0;
}

static int time_row(session *s, const char *name, const workload *work)
{
    if (s->rows == 1)
        printf("\n%-32s %9s %7s %7s %9s %7s\n", "", "tokens/s", "GB/s", "share", "G mul/s",
               "share");
    rates found;
    if (gauge_time(&s->gauge, work, &found, &s->err))
        return -1;
    printf("%-32s %9.1f %7.1f %6.0f%% %9.1f %6.0f%%\n", name, found.tokens, found.bytes * 1e-9,
           100 * found.of_memory, found.multiplies * 1e-9, 100 * found.of_multipliers);
    return 0;
}

static int measure(session *s, const char *name, const workload *work)
{
    return s->profiled ? profile_row(s, name, work) : time_row(s, name, work);
}

static bool run_steps(session *s, const row *r, const moe_weights *weights)
{
    model_work model;
    const workload work = {model_work_step, &model, r->shape.streams * r->shape.count,
                           &model.meter};
    const bool failed = model_work_open(&model, weights, &s->cpu, s->kv, r->shape, &s->err) ||
                        measure(s, r->name, &work);
    s->samples += model.samples;
    s->sampling_seconds += model.sampling_seconds;
    model_work_close(&model);
    return failed;
}

static bool run_experts(session *s, const row *r, const moe_weights *weights)
{
    expert_work experts;
    const int tokens = r->shape.count;
    const workload work = {expert_work_step, &experts, (double)tokens / s->expert_layers,
                           &experts.meter};
    const bool failed = expert_work_open(&experts, weights, &s->cpu, tokens, r->alike, &s->err) ||
                        measure(s, r->name, &work);
    expert_work_close(&experts);
    return failed;
}

static bool run_drafts(session *s, const row *r, const moe_weights *weights)
{
    model_work model;
    const bool failed = model_work_open(&model, weights, &s->cpu, s->kv, r->shape, &s->err) ||
                        bench_drafts(&model, s->milliseconds * 1e-3, &s->err);
    model_work_close(&model);
    return failed;
}

int run_rows(session *s, const row_list *list, const moe_weights *weights,
             const moe_weights *drafting)
{
    /* Each is true after a failure. */
    static bool (*const runners[])(session *, const row *, const moe_weights *) = {
        [ROW_OF_STEPS] = run_steps, [ROW_OF_EXPERTS] = run_experts, [ROW_OF_DRAFTS] = run_drafts};
    for (const row *r = list->of; r < list->of + list->count; r++) {
        s->rows++;
        if (runners[r->kind](s, r, r->kind == ROW_OF_DRAFTS ? drafting : weights))
            return -1;
        fflush(stdout);
    }
    return 0;
}
