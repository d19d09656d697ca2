/*
 * Dense MLPs and routed experts. Tokens are sorted into groups that share an MLP, so its weights
 * are read once for all of them. Work is split by rows, never by expert, so that eight experts
 * occupy any number of cores; a token's experts are summed in a fixed order.
 */
#include <string.h>

#include "kernels/cpu/product.h"

typedef struct mlp_job {
    const moe_cpu *cpu;
    moe_input input, hidden;
    float *sum;
    int groups;
    int height, panels; /* of the phase that is running */
} mlp_job;

static void gate_up_task(const void *argument, int task, int thread)
{
    const mlp_job *job = argument;
    const moe_cpu *cpu = job->cpu;
    const int width = job->hidden.cols, height = job->height, panels = job->panels;
    const moe_group *group = &cpu->groups[task / panels];
    const moe_mlp *mlp = group->mlp;
    const int row = task % panels * height;

    const void *gate_in[MOE_BLOCK_TOKENS], *up_in[MOE_BLOCK_TOKENS];
    for (int i = 0; i < group->count; i++) {
        const int token = cpu->sorted[group->first + i].token;
        gate_in[i] = moe_input_row(&job->input, moe_input_form_of(mlp->gate.type), token);
        up_in[i] = moe_input_row(&job->input, moe_input_form_of(mlp->up.type), token);
    }
    moe_strip gate_strip = moe_strip_at(&mlp->gate, row, height);
    moe_strip up_strip = {&mlp->up, row, height, gate_strip.next};
    gate_strip.next = moe_matrix_row(&mlp->up, row);
    if (row + height >= width && task / panels + 1 < job->groups)
        up_strip.next = group[1].mlp->gate.data;

    float *gate = moe_cpu_scratch(cpu, thread), *up = gate + MOE_BLOCK_TOKENS * MOE_PANEL;
    moe_multiply_strip(cpu, gate, gate_strip, gate_in, group->count);
    const int rows = moe_multiply_strip(cpu, up, up_strip, up_in, group->count);
    for (int i = 0; i < group->count; i++)
        cpu->dsp.swiglu(cpu->hidden + (size_t)(group->first + i) * width + row, gate + i * height,
                        up + i * height, rows);
}

/* Each group may need another form, but no row needs two, so they share one buffer. */
static void quantize_task(const void *argument, int task, int thread)
{
    const mlp_job *job = argument;
    const moe_group *group = &job->cpu->groups[task];
    const moe_input_form form = moe_input_form_of(group->mlp->down.type);
    (void)thread;
    if (form == MOE_INPUT_FLOAT)
        return;
    for (int row = group->first; row < group->first + group->count; row++)
        job->cpu->dsp.quantize((moe_input_chunk *)moe_input_row(&job->hidden, form, row),
                               moe_input_row(&job->hidden, MOE_INPUT_FLOAT, row), job->hidden.cols,
                               form);
}

static void multiply_down(const mlp_job *job, float *out, const moe_group *group, moe_strip strip)
{
    const void *in[MOE_BLOCK_TOKENS];
    moe_input_rows(in, &job->hidden, moe_input_form_of(strip.matrix->type), group->first,
                   group->count);
    moe_multiply_strip(job->cpu, out, strip, in, group->count);
}

/* Adds the results, [count][height], of the sorted choices from `first` on. */
static void add_results(const mlp_job *job, int first, int count, const float *results, int row,
                        int height)
{
    const int width = job->input.cols;
    for (const moe_choice *choice = job->cpu->sorted + first; count--; choice++, results += height)
        job->cpu->dsp.add_scaled(job->sum + (size_t)choice->token * width + row, results,
                                 choice->weight, imin(height, width - row));
}

static void add_down(const mlp_job *job, const moe_group *group, moe_strip strip, int thread)
{
    float *results = moe_cpu_scratch(job->cpu, thread);
    multiply_down(job, results, group, strip);
    add_results(job, group->first, group->count, results, strip.first, strip.height);
}

/* The groups of a dense MLP share no token, so they may run at once. */
static void dense_down_task(const void *argument, int task, int thread)
{
    const mlp_job *job = argument;
    const moe_group *group = &job->cpu->groups[task / job->panels];
    add_down(job, group,
             moe_strip_at(&group->mlp->down, task % job->panels * job->height, job->height),
             thread);
}

/* Many tokens: a task takes its rows through every expert, a panel at a time. */
static void routed_down_task(const void *argument, int task, int thread)
{
    const mlp_job *job = argument;
    const moe_group *groups = job->cpu->groups;
    const int first = task * job->height, end = imin(first + job->height, job->input.cols);
    for (int i = 0; i < job->groups; i++) {
        for (int row = first; row < end; row += MOE_PANEL) {
            moe_strip strip = moe_strip_at(&groups[i].mlp->down, row, MOE_PANEL);
            if (row + MOE_PANEL >= end)
                strip.next = i + 1 < job->groups ? moe_matrix_row(&groups[i + 1].mlp->down, first)
                                                 : moe_matrix_row(&groups[0].mlp->down, end);
            add_down(job, &groups[i], strip, thread);
        }
    }
}

/*
 * Few tokens: a task is one tall panel of one expert, so a thread reads its matrices straight
 * through. Whoever brings the last result for some rows adds them all.
 */
static void gathered_down_task(const void *argument, int task, int thread)
{
    const mlp_job *job = argument;
    const moe_cpu *cpu = job->cpu;
    const moe_group *group = &cpu->groups[task / job->panels],
                    *last = &cpu->groups[job->groups - 1];
    const int panel = task % job->panels, row = panel * job->height;
    const int choices = last->first + last->count;
    float *results = cpu->gathered + (size_t)row * choices;
    moe_strip strip = moe_strip_at(&group->mlp->down, row, job->height);
    (void)thread;
    if (panel + 1 == job->panels && group < last)
        strip.next = group[1].mlp->down.data;

    multiply_down(job, results + group->first * job->height, group, strip);
    if (atomic_fetch_add(&cpu->arrivals[panel], 1) + 1 < job->groups)
        return;
    atomic_store_explicit(&cpu->arrivals[panel], 0, memory_order_relaxed);
    add_results(job, 0, choices, results, row, job->height);
}

static mlp_job new_job(const moe_cpu *cpu, float *sum, const moe_mlp *mlp, const float *in)
{
    return (mlp_job){
        .cpu = cpu,
        .input = moe_cpu_input(cpu, in, mlp->gate.cols),
        .hidden = {cpu->hidden, {cpu->hidden_inputs, cpu->hidden_inputs}, mlp->down.cols, 0},
        .sum = sum,
    };
}

static void add_groups(mlp_job *job, const moe_mlp *mlp, int first, int end)
{
    if (first == end)
        return;
    const int block = moe_block_tokens(end - first, job->input.cols);
    for (; first < end; first += block)
        job->cpu->groups[job->groups++] = (moe_group){mlp, first, imin(block, end - first)};
    moe_input_need(&job->input, &mlp->gate);
    moe_input_need(&job->input, &mlp->up);
}

/* One task for each panel of each group. `most` tokens are expected in a group. */
static void run_panels(mlp_job *job, moe_task_fn *fn, const moe_matrix *matrix, int tokens,
                       int most)
{
    job->height = moe_panel_height(job->cpu, matrix, job->groups * matrix->rows, most);
    job->panels = ceil_div(matrix->rows, job->height);
    moe_cpu_run(job->cpu, tokens, fn, job, job->groups * job->panels);
}

static void compute_hidden(mlp_job *job, int tokens)
{
    const moe_cpu *cpu = job->cpu;
    run_panels(job, gate_up_task, &cpu->groups->mlp->gate, tokens, tokens);
    moe_cpu_run(cpu, tokens, quantize_task, job, job->groups);
}

void moe_cpu_mlp(moe_device *device, float *sum, const moe_mlp *mlp, const float *gates,
                 const float *in, int tokens)
{
    const moe_cpu *cpu = (moe_cpu *)device;
    for (int token = 0; token < tokens; token++)
        cpu->sorted[token] = (moe_choice){token, 0, gates ? moe_sigmoid(gates[token]) : 1};

    mlp_job job = new_job(cpu, sum, mlp, in);
    add_groups(&job, mlp, 0, tokens);
    moe_input_prepare(cpu, &job.input, tokens);
    compute_hidden(&job, tokens);
    run_panels(&job, dense_down_task, &mlp->down, tokens, tokens);
}

static void add_experts(mlp_job *job, int tokens)
{
    const moe_cpu *cpu = job->cpu;
    compute_hidden(job, tokens);
    if (tokens <= MOE_GATHERED_TOKENS) {
        run_panels(job, gathered_down_task, &cpu->groups->mlp->down, tokens, 1);
        return;
    }
    /* Wide spans reread the hidden rows less often; several a thread even out the finish. */
    const int width = job->input.cols, tasks = 8 * moe_cpu_threads(cpu, tokens);
    job->height = MOE_PANEL * imax(1, width / MOE_PANEL / tasks);
    moe_cpu_run(cpu, tokens, routed_down_task, job, ceil_div(width, job->height));
}

static bool is_here(const moe_experts *experts, const moe_choice *choice)
{
    return choice->expert >= 0 && experts->views[choice->expert].gate.data;
}

/* A counting sort, which leaves each expert's end in expert_ends. */
static void sort_choices(const moe_cpu *cpu, const moe_experts *experts, const moe_choice *choices,
                         int count)
{
    int *cursors = cpu->expert_ends;
    memset(cursors, 0, experts->count * sizeof(int));
    for (int i = 0; i < count; i++)
        if (is_here(experts, &choices[i]))
            cursors[choices[i].expert]++;
    for (int expert = 0, start = 0; expert < experts->count; expert++) {
        const int chosen = cursors[expert];
        cursors[expert] = start;
        start += chosen;
    }
    for (int i = 0; i < count; i++)
        if (is_here(experts, &choices[i]))
            cpu->sorted[cursors[choices[i].expert]++] = choices[i];
}

void moe_cpu_experts(moe_device *device, float *sum, const moe_experts *experts,
                     const moe_choice *choices, int used, const float *in, int tokens)
{
    const moe_cpu *cpu = (moe_cpu *)device;
    sort_choices(cpu, experts, choices, tokens * used);

    mlp_job job = new_job(cpu, sum, experts->views, in);
    for (int expert = 0; expert < experts->count; expert++)
        add_groups(&job, &experts->views[expert], expert ? cpu->expert_ends[expert - 1] : 0,
                   cpu->expert_ends[expert]);
    if (!job.groups)
        return;
    moe_input_prepare(cpu, &job.input, tokens);
    add_experts(&job, tokens);
}

void moe_cpu_sorted_experts(moe_device *device, float *sum, const moe_experts *experts,
                            const moe_sorting *part, const float *in)
{
    const moe_cpu *cpu = (moe_cpu *)device;
    for (int i = 0; i < part->count; i++)
        cpu->sorted[i] = part->choices[part->sorted[part->first + i]];

    mlp_job job = new_job(cpu, sum, experts->views, in);
    for (int i = 0, first = 0; i < part->group_count; i++) {
        const moe_choice_group *group = &part->groups[i];
        const int end = group->first + group->count - part->first;
        if (i + 1 < part->group_count && group[1].expert == group->expert)
            continue;
        add_groups(&job, &experts->views[group->expert], first, end);
        first = end;
    }
    /* A later part may need a form that this one does not. */
    for (const moe_mlp *view = experts->views; view < experts->views + experts->count; view++) {
        moe_input_need(&job.input, &view->gate);
        moe_input_need(&job.input, &view->up);
    }
    if (!part->again)
        moe_input_prepare(cpu, &job.input, part->tokens);
    if (job.groups)
        add_experts(&job, part->tokens);
}
