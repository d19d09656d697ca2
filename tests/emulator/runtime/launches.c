/* Kernels: how nvcc's objects register them, their loading, their limits and their launches. */
#include <limits.h>
#include <string.h>

#include "engine/base/numbers.h"
#include "tests/emulator/runtime/runtime.h"

#define CODE_BYTES (32 * EMU_KIB)  /* what loading a kernel takes of a card */
#define STACK_BYTES ((size_t)1024) /* of a thread's local memory, which a context starts with */

/* What nvcc's objects call. The toolkit declares these for C++ only. */
void **__cudaRegisterFatBinary(void *binary);
void __cudaRegisterFatBinaryEnd(void **module);
void __cudaUnregisterFatBinary(void **module);
void __cudaRegisterFunction(void **module, const char *entry, char *unused, const char *name, ...);
void __cudaRegisterVar(void **module, ...);
unsigned __cudaPushCallConfiguration(dim3 grid, dim3 block, size_t shared, cudaStream_t stream);
cudaError_t __cudaPopCallConfiguration(dim3 *grid, dim3 *block, size_t *shared, void *stream);
cudaError_t __cudaGetKernel(cudaKernel_t *kernel, const void *entry);
cudaError_t __cudaLaunchKernel(cudaKernel_t kernel, dim3 grid, dim3 block, void **arguments,
                               size_t shared, cudaStream_t stream);

struct CUkern_st {
    struct CUkern_st *next;
    const void *entry;
    const emu_kernel *code;
    struct {
        bool loaded;
        size_t dynamic_shared_bytes;
    } on[EMU_MAX_CARDS];
};

typedef struct {
    dim3 grid, block;
    size_t shared;
    cudaStream_t stream;
} configuration;

typedef struct {
    emu_work work;
    emu_launch launch;
    emu_card *card;
    bool doomed, wrong;
    uint64_t refused; /* the address at which the kernel was stopped, or 0 */
    _Alignas(16) char parameters[];
} launch_work;

static cudaKernel_t kernels;
static _Thread_local configuration pushed;

void **__cudaRegisterFatBinary(void *binary)
{
    return binary;
}

void __cudaRegisterFatBinaryEnd(void **module)
{
    (void)module;
}

void __cudaUnregisterFatBinary(void **module)
{
    (void)module;
}

void __cudaRegisterFunction(void **module, const char *entry, char *unused, const char *name, ...)
{
    (void)module, (void)unused;
    const emu_kernel *code = emu_kernel_find(name);
    if (!code)
        emu_die("no PTX was translated for the kernel %s", name);
    for (cudaKernel_t old = kernels; old; old = old->next)
        if (old->code == code && old->entry != entry)
            emu_die("two files have a kernel %s: rename one, or give it a nameless namespace",
                    name);
    cudaKernel_t kernel = emu_new(sizeof(*kernel));
    *kernel = (struct CUkern_st){.next = kernels, .entry = entry, .code = code};
    kernels = kernel;
}

/* The executor finds a file's variables itself, and the host has no way to them. */
void __cudaRegisterVar(void **module, ...)
{
    (void)module;
}

unsigned __cudaPushCallConfiguration(dim3 grid, dim3 block, size_t shared, cudaStream_t stream)
{
    pushed = (configuration){grid, block, shared, stream};
    return 0;
}

cudaError_t __cudaPopCallConfiguration(dim3 *grid, dim3 *block, size_t *shared, void *stream)
{
    *grid = pushed.grid;
    *block = pushed.block;
    *shared = pushed.shared;
    *(cudaStream_t *)stream = pushed.stream;
    return cudaSuccess;
}

static cudaKernel_t kernel_at(const void *entry)
{
    cudaKernel_t kernel = kernels;
    while (kernel && kernel->entry != entry)
        kernel = kernel->next;
    return kernel;
}

cudaError_t __cudaGetKernel(cudaKernel_t *kernel, const void *entry)
{
    *kernel = kernel_at(entry);
    return *kernel ? cudaSuccess : cudaErrorInvalidDeviceFunction;
}

static cudaError_t load(cudaKernel_t kernel, const char *event)
{
    emu_card *card = emu_current_card();
    if (!kernel)
        return emu_refuse(cudaErrorInvalidDeviceFunction, "the function is not a kernel");
    if (emu_settings.no_code || kernel->code->target > card->model->capability)
        return cudaErrorNoKernelImageForDevice;
    if (kernel->on[card->index].loaded)
        return cudaSuccess;
    const cudaError_t status = emu_take(card, CODE_BYTES, event);
    kernel->on[card->index].loaded = !status;
    kernel->on[card->index].dynamic_shared_bytes =
        EMU_PLAIN_SHARED_BYTES - kernel->code->static_shared_bytes;
    return status;
}

/* A warp gets its registers in lots of 256, from one of the four quarters of the file. */
static size_t threads_by_registers(const emu_kernel *code)
{
    const size_t of_warp = emu_round_up((code->registers ?: 1) * (size_t)EMU_WARP, 256);
    const size_t threads = EMU_BLOCK_REGISTERS / 4 / of_warp * 4 * EMU_WARP;
    return moe_least_size(threads, EMU_BLOCK_THREADS);
}

static cudaError_t describe(struct cudaFuncAttributes *attributes, cudaKernel_t kernel)
{
    const cudaError_t status = load(kernel, "load");
    if (status)
        return status;
    const emu_card *card = emu_current_card();
    const emu_kernel *code = kernel->code;
    *attributes = (struct cudaFuncAttributes){
        .sharedSizeBytes = code->static_shared_bytes,
        .localSizeBytes = code->local_bytes,
        .maxThreadsPerBlock = code->max_threads ?: (int)threads_by_registers(code),
        .numRegs = code->registers,
        .ptxVersion = code->target,
        .binaryVersion = card->model->capability,
        .maxDynamicSharedSizeBytes = (int)kernel->on[card->index].dynamic_shared_bytes,
    };
    return cudaSuccess;
}

cudaError_t cudaFuncGetAttributes(struct cudaFuncAttributes *attributes, const void *entry)
{
    return EMU_CALL(EMU_NEEDS_CONTEXT, describe(attributes, kernel_at(entry)));
}

static cudaError_t configure(cudaKernel_t kernel, enum cudaFuncAttribute attribute, int value)
{
    const cudaError_t status = load(kernel, "load");
    if (status || attribute == cudaFuncAttributePreferredSharedMemoryCarveout)
        return status;
    if (attribute != cudaFuncAttributeMaxDynamicSharedMemorySize)
        return emu_refuse(cudaErrorInvalidValue, "attribute %d is not modelled", attribute);
    const emu_card *card = emu_current_card();
    if (value < 0 || (size_t)value + kernel->code->static_shared_bytes > card->model->shared_bytes)
        return emu_refuse(cudaErrorInvalidValue,
                          "%s opts in to %d bytes of shared memory beside its %u; the card has %zu",
                          kernel->code->name, value, kernel->code->static_shared_bytes,
                          card->model->shared_bytes);
    kernel->on[card->index].dynamic_shared_bytes = value;
    return cudaSuccess;
}

cudaError_t cudaFuncSetAttribute(const void *entry, enum cudaFuncAttribute attribute, int value)
{
    return EMU_CALL(EMU_NEEDS_CONTEXT, configure(kernel_at(entry), attribute, value));
}

static bool within(dim3 size, unsigned x, unsigned y, unsigned z)
{
    return size.x - 1 < x && size.y - 1 < y && size.z - 1 < z;
}

static cudaError_t check_limits(cudaKernel_t kernel, const configuration *given)
{
    const emu_kernel *code = kernel->code;
    const dim3 grid = given->grid, block = given->block;
    const size_t threads = (size_t)block.x * block.y * block.z;
    const size_t allowed = kernel->on[emu_current_card()->index].dynamic_shared_bytes;
    if (!within(grid, INT_MAX, EMU_GRID_HEIGHT, EMU_GRID_HEIGHT))
        return emu_refuse(cudaErrorInvalidValue, "%s has a grid of %u x %u x %u", code->name,
                          grid.x, grid.y, grid.z);
    if (!within(block, EMU_BLOCK_THREADS, EMU_BLOCK_THREADS, EMU_BLOCK_DEPTH) ||
        threads > EMU_BLOCK_THREADS)
        return emu_refuse(cudaErrorInvalidValue, "%s has a block of %u x %u x %u", code->name,
                          block.x, block.y, block.z);
    if (code->max_threads && threads > (size_t)code->max_threads)
        return emu_refuse(cudaErrorInvalidValue, "%s has %zu threads and launch bounds of %d",
                          code->name, threads, code->max_threads);
    if (threads > threads_by_registers(code))
        return emu_refuse(cudaErrorLaunchOutOfResources, "%s has %zu threads of %d registers",
                          code->name, threads, code->registers);
    if (given->shared > allowed)
        return emu_refuse(cudaErrorInvalidValue,
                          "%s asks for %zu bytes of dynamic shared memory and may have %zu",
                          code->name, given->shared, allowed);
    return cudaSuccess;
}

/* The driver enlarges the stack of every thread that the card can hold, and only at a launch. */
static cudaError_t grow_stacks(const emu_kernel *code)
{
    static size_t added[EMU_MAX_CARDS];
    emu_card *card = emu_current_card();
    if (code->local_bytes <= STACK_BYTES + added[card->index])
        return cudaSuccess;
    const size_t more = code->local_bytes - STACK_BYTES - added[card->index];
    const cudaError_t status = emu_take(
        card, more * card->model->multiprocessors * card->model->threads_per_multiprocessor,
        "late_load");
    if (!status)
        added[card->index] += more;
    return status;
}

static bool find_region(void *context, uint64_t address, emu_region *region)
{
    launch_work *queued = context;
    const emu_block *block = emu_reach(queued->card, address, 1);
    if (!block) {
        queued->refused = address;
        return false;
    }
    *region = block->region;
    if (queued->wrong && region->writable)
        emu_watch(region);
    return true;
}

static cudaError_t status_of(emu_fault_kind kind)
{
    switch (kind) {
    case EMU_FAULT_OUT_OF_BOUNDS:
        return cudaErrorIllegalAddress;
    case EMU_FAULT_MISALIGNED:
        return cudaErrorMisalignedAddress;
    case EMU_FAULT_DEADLOCK:
        return cudaErrorLaunchTimeout;
    default:
        return cudaErrorLaunchFailure;
    }
}

static void run_launch(emu_work *work, emu_card *card)
{
    launch_work *queued = (launch_work *)work;
    const char *name = queued->launch.kernel->name;
    if (queued->doomed) {
        emu_fail_launch(card, name);
        return;
    }
    emu_counters counters = {0};
    emu_fault fault;
    if (!emu_settings.skip_kernels && !emu_execute(&queued->launch, &counters, &fault)) {
        const bool explain = fault.kind == EMU_FAULT_OUT_OF_BOUNDS && queued->refused;
        emu_break(card, status_of(fault.kind), "%s%s%s", fault.message, explain ? ": " : "",
                  explain ? emu_why_unreachable(card, queued->refused, 1) : "");
    }
    emu_spoil_watched();
    emu_delay_if_slow(name);
    emu_totals.device_sector_bytes += counters.sector_bytes;
    emu_totals.device_bytes_fetched += counters.fetched_bytes;
    emu_totals.device_bytes_read += counters.global_bytes_read;
    if (emu_settings.trace)
        emu_report("launch",
                   "\"card\":%d,\"kernel\":\"%.2000s\",\"blocks\":%zu,\"threads\":%zu,"
                   "\"bytes_read\":%zu,\"bytes_written\":%zu,\"bytes_fetched\":%zu",
                   card->index, name, (size_t)counters.blocks, (size_t)counters.threads,
                   (size_t)counters.global_bytes_read, (size_t)counters.global_bytes_written,
                   (size_t)counters.fetched_bytes);
}

static void count_launch(emu_work *work)
{
    launch_work *queued = (launch_work *)work;
    queued->launch.parameters = queued->parameters;
    queued->launch.context = queued;
    queued->launch.seed = emu_random();
    work->is_kernel = true;
    emu_totals.launches++;
    queued->doomed = emu_launch_is_doomed();
    queued->wrong = emu_kernel_is_wrong(queued->launch.kernel->name) ||
                    (work->replayed && emu_kernel_is_wrong("cudaGraphLaunch"));
}

static cudaError_t launch(cudaKernel_t kernel, const configuration *given, void **arguments)
{
    cudaError_t status = emu_check_stream(given->stream) ?: load(kernel, "late_load");
    if (status || (status = check_limits(kernel, given) ?: grow_stacks(kernel->code)))
        return status;

    const emu_kernel *code = kernel->code;
    launch_work *queued = emu_new(sizeof(*queued) + code->parameter_bytes);
    for (int i = 0; i < code->parameter_count; i++)
        memcpy(queued->parameters + code->parameters[i].offset, arguments[i],
               code->parameters[i].size);
    queued->launch = (emu_launch){
        .kernel = code,
        .grid = {given->grid.x, given->grid.y, given->grid.z},
        .block = {given->block.x, given->block.y, given->block.z},
        .dynamic_shared_bytes = given->shared,
        .order = emu_settings.order,
        .check_global_races = emu_settings.races,
        .count_traffic = emu_settings.traffic,
        .find_region = find_region,
    };
    queued->work = (emu_work){
        .run = run_launch, count_launch, .size = sizeof(*queued) + code->parameter_bytes};
    queued->card = emu_current_card();
    emu_queue(given->stream, &queued->work);
    return cudaSuccess;
}

cudaError_t __cudaLaunchKernel(cudaKernel_t kernel, dim3 grid, dim3 block, void **arguments,
                               size_t shared, cudaStream_t stream)
{
    const configuration given = {grid, block, shared, stream};
    return emu_leave(emu_enter("a launch", EMU_MAY_BE_CAPTURED)
                         ?: launch(kernel, &given, arguments));
}

cudaError_t cudaLaunchKernel(const void *entry, dim3 grid, dim3 block, void **arguments,
                             size_t shared, cudaStream_t stream)
{
    return __cudaLaunchKernel(kernel_at(entry), grid, block, arguments, shared, stream);
}
