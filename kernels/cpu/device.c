/* Opens the CPU as a device: its memory, its workspace and its table of operations. */
#include "kernels/cpu/device.h"

#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#define HUGE_PAGE ((size_t)2 << 20)

typedef struct moe_allocation {
    struct moe_allocation *next;
} moe_allocation;

static uint8_t *align_up(uint8_t *address, size_t alignment)
{
    return address + (-(uintptr_t)address & (alignment - 1));
}

/* calloc() leaves large blocks untouched, so context that is never used costs no RAM. */
static void *allocate(moe_device *device, size_t size)
{
    moe_cpu *cpu = (moe_cpu *)device;
    moe_allocation *allocation = calloc(1, size + MOE_CACHE_LINE);
    if (!allocation)
        return NULL;
    allocation->next = cpu->allocations;
    cpu->allocations = allocation;

    uint8_t *data = align_up((uint8_t *)(allocation + 1), MOE_CACHE_LINE);
    if (size >= 2 * HUGE_PAGE)
        madvise(align_up(data, HUGE_PAGE), (size - HUGE_PAGE) & ~(HUGE_PAGE - 1), MADV_HUGEPAGE);
    return data;
}

static void close_device(moe_device *device)
{
    moe_cpu *cpu = (moe_cpu *)device;
    moe_pool_free(cpu->pool);
    while (cpu->allocations) {
        moe_allocation *next = cpu->allocations->next;
        free(cpu->allocations);
        cpu->allocations = next;
    }
    free(cpu);
}

static const void *place(moe_device *device, const void *data, size_t size)
{
    (void)device;
    (void)size;
    return data;
}

static void copy(moe_device *device, void *to, const void *from, size_t size)
{
    (void)device;
    memmove(to, from, size);
}

static void clear(moe_device *device, void *to, size_t size)
{
    (void)device;
    memset(to, 0, size);
}

static void ferry(moe_device *device, moe_lane lane, void *to, const void *from, size_t size)
{
    (void)lane;
    copy(device, to, from, size);
}

static void pass_fence(moe_device *device, moe_lane lane, int fence)
{
    (void)device, (void)lane, (void)fence;
}

static int reached(moe_device *device, int fence, bool wait)
{
    (void)device, (void)fence, (void)wait;
    return 1;
}

static void gather(moe_device *device, bool gathering)
{
    (void)device, (void)gathering;
}

/* Operations finish before they return. */
static const char *wait_device(moe_device *device)
{
    (void)device;
    return NULL;
}

static const moe_backend cpu_backend = {
    .close = close_device,
    .allocate = allocate,
    .place = place,
    .allocate_host = allocate,
    .upload = copy,
    .download = copy,
    .write = copy,
    .read = copy,
    .copy = copy,
    .clear = clear,
    .wait = wait_device,
    .ferry = ferry,
    .signal = pass_fence,
    .await = pass_fence,
    .reached = reached,
    .gather = gather,
    .lookup = moe_cpu_lookup,
    .add_norm = moe_cpu_add_norm,
    .project = moe_cpu_project,
    .attention = moe_cpu_attention,
    .deltanet = moe_cpu_deltanet,
    .route = moe_cpu_route,
    .mlp = moe_cpu_mlp,
    .experts = moe_cpu_experts,
    .sorted_experts = moe_cpu_sorted_experts,
    .sift = moe_cpu_sift,
    .layer_norm = moe_cpu_layer_norm,
    .activate = moe_cpu_activate,
    .store_patches = moe_cpu_store_patches,
    .attend_patches = moe_cpu_attend_patches,
};

static void lay_out(moe_cpu *cpu, const moe_limits *limits, moe_reserver *memory)
{
    const size_t threads = imax(cpu->options.threads, cpu->options.batch_threads);
    const size_t tokens = limits->tokens, used = imax(limits->used, 1), choices = tokens * used;
    const size_t input_chunks = tokens * ceil_div(limits->inputs, MOE_CHUNK);
    const size_t hidden_chunks = tokens * (limits->hidden / MOE_CHUNK + used);

    cpu->scratch = moe_reserve(memory, threads * MOE_SCRATCH, sizeof(float));
    for (int form = 0; form < MOE_INPUT_FLOAT; form++)
        cpu->inputs[form] = moe_reserve(memory, input_chunks, sizeof(moe_input_chunk));

    cpu->expert_ends = moe_reserve(memory, limits->experts, sizeof(int));
    cpu->sorted = moe_reserve(memory, choices, sizeof(moe_choice));
    cpu->groups = moe_reserve(memory, choices, sizeof(moe_group));
    cpu->hidden = moe_reserve(memory, tokens * limits->hidden, sizeof(float));
    cpu->hidden_inputs = moe_reserve(memory, hidden_chunks, sizeof(moe_input_chunk));

    const size_t width = (size_t)ceil_div(limits->inputs, MOE_TALL_PANEL) * MOE_TALL_PANEL;
    const size_t gathered = (size_t)imin(limits->tokens, MOE_GATHERED_TOKENS) * limits->used;
    cpu->gathered = moe_reserve(memory, gathered * width, sizeof(float));
    cpu->arrivals = moe_reserve(memory, width / MOE_LOW_PANEL, sizeof(atomic_int));

    const size_t rows = threads * MOE_SPLITS_A_THREAD * MOE_ATTEND_ROWS;
    cpu->partial_rows = (int)rows;
    cpu->query_blocks = moe_reserve(memory, MOE_QUERY_BLOCKS, sizeof(moe_query_block));
    cpu->partials.out = moe_reserve(memory, rows * limits->head_size, sizeof(float));
    cpu->partials.peak = moe_reserve(memory, rows, sizeof(float));
    cpu->partials.total = moe_reserve(memory, rows, sizeof(float));

    const size_t state = (size_t)limits->drafted_state * limits->drafted_state;
    cpu->drafted_states = moe_reserve(memory, threads * state, sizeof(float));
    cpu->sifted = moe_reserve(memory, limits->sifted, sizeof(moe_sieve_input));
    cpu->rests = moe_reserve(memory, limits->sifted, width);
}

size_t moe_cpu_workspace(const moe_cpu_options *options, const moe_limits *limits)
{
    moe_cpu cpu = {.options = *options};
    moe_reserver memory = {0};
    lay_out(&cpu, limits, &memory);
    return memory.bytes;
}

moe_device *moe_cpu_open(const moe_cpu_options *options, const moe_limits *limits)
{
    moe_cpu *cpu = calloc(1, sizeof(*cpu));
    if (!cpu)
        return NULL;
    cpu->device.ops = &cpu_backend;
    cpu->options = *options;
    moe_dsp_init(&cpu->dsp, options->tier);

    moe_reserver memory = {.device = &cpu->device};
    lay_out(cpu, limits, &memory);
    cpu->pool = moe_pool_new(imax(options->threads, options->batch_threads));
    if (memory.failed || !cpu->pool) {
        close_device(&cpu->device);
        return NULL;
    }
    return &cpu->device;
}
