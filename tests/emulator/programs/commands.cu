/* Answers each line of input, a command and perhaps a number, with a status and any values. */
#include "tests/emulator/programs/support.cuh"

constexpr int COUNT = 4;

static __global__ void count_up(float *out, float first)
{
    out[threadIdx.x] = first + (float)threadIdx.x;
}

static __global__ void deep_stack(float *out, int at)
{
    volatile float stack[512];
    stack[at] = 1;
    out[0] = stack[at];
}

static __global__ void gather(float *in, unsigned stride)
{
    if (in[threadIdx.x % 32 * stride] == 1)
        __trap();
}

static void *latest; /* allocation */

static cudaStream_t current_stream()
{
    static cudaStream_t streams[16];
    int ordinal;
    must(cudaGetDevice(&ordinal));
    return streams[ordinal] = streams[ordinal] ? streams[ordinal] : new_stream();
}

static void describe(int ordinal)
{
    cudaDeviceProp card = {};
    const cudaError_t status = cudaGetDeviceProperties(&card, ordinal);
    printf("%d bus=%d sm_%d%d shared=%zu unified=%d %s", status, card.pciBusID, card.major,
           card.minor, card.sharedMemPerBlockOptin, card.integrated, card.name);
}

static void show(size_t offset)
{
    static float *values = pinned<float>(COUNT);
    const cudaError_t status =
        cudaMemcpyAsync(values, (char *)latest + offset, COUNT * sizeof(float),
                        cudaMemcpyDeviceToHost, current_stream());
    const cudaError_t waited = status ? status : cudaStreamSynchronize(current_stream());
    printf("%d", waited);
    for (int i = 0; !waited && i < COUNT; i++)
        printf(" %g", values[i]);
}

static int perform(const char *command, size_t number)
{
    void *memory;
    cublasHandle_t handle;
    cudaFuncAttributes attributes;
    if (!strcmp(command, "select"))
        return cudaSetDevice((int)number);
    if (!strcmp(command, "allocate"))
        return cudaMalloc(&latest, number);
    if (!strcmp(command, "free"))
        return cudaFree(latest);
    if (!strcmp(command, "pin"))
        return cudaHostAlloc(&memory, number, cudaHostAllocPortable);
    if (!strcmp(command, "cublas"))
        return cublasCreate(&handle);
    if (!strcmp(command, "load"))
        return cudaFuncGetAttributes(&attributes, count_up);
    if (!strcmp(command, "clear"))
        return cudaMemsetAsync((char *)latest + sizeof(float), 0, number, current_stream());
    if (!strcmp(command, "launch"))
        count_up<<<1, COUNT, 0, current_stream()>>>((float *)latest, (float)number);
    else if (!strcmp(command, "gather"))
        gather<<<2, 64, 0, current_stream()>>>((float *)latest, (unsigned)number);
    else if (!strcmp(command, "recurse"))
        deep_stack<<<1, 1, 0, current_stream()>>>((float *)latest, (int)number);
    else
        abort();
    return cudaGetLastError();
}

static void answer(const char *command, size_t number)
{
    int value = 0;
    size_t left = 0, total = 0;
    if (!strcmp(command, "count") || !strcmp(command, "driver")) {
        const int status = (*command == 'c' ? cudaGetDeviceCount : cudaDriverGetVersion)(&value);
        printf("%d %d", status, value);
    } else if (!strcmp(command, "memory")) {
        const int status = cudaMemGetInfo(&left, &total);
        printf("%d %zu %zu", status, left >> 20, total >> 20);
    } else if (!strcmp(command, "describe")) {
        describe((int)number);
    } else if (!strcmp(command, "show")) {
        show(number);
    } else {
        printf("%d", perform(command, number));
    }
}

int main()
{
    for (char line[100]; fgets(line, sizeof(line), stdin); fflush(stdout)) {
        char *rest = line;
        const char *command = strsep(&rest, " \n");
        answer(command, rest ? strtoull(rest, nullptr, 10) : 0);
        putchar('\n');
        cudaGetLastError();
    }
}
