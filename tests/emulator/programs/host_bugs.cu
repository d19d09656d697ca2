/* Bugs in the use of the runtime and of cuBLAS. They need two cards. */
#include <sys/wait.h>
#include <unistd.h>

#include "tests/emulator/programs/planted.cuh"
#include "tests/emulator/programs/registers.cuh"

static __global__ void __launch_bounds__(256) twice(float *out, const float *in)
{
    if (threadIdx.x < COUNT && !blockIdx.y)
        out[threadIdx.x] = 2 * in[threadIdx.x];
}

static bool doubles(const float *in, cudaStream_t stream, dim3 threads = COUNT, size_t shared = 0)
{
    float *out = on_card<float>(COUNT);
    twice<<<1, threads, shared, stream>>>(out, in);
    return is_line(fetch(out, stream), 0, 2);
}

static bool missing_stream_wait(bool bug)
{
    cudaStream_t stream = new_stream();
    float *fetched = pinned<float>(COUNT);
    copy(fetched, ramp_on_card(stream), COUNT, stream);
    if (!bug)
        must(cudaStreamSynchronize(stream));
    return is_line(fetched, 0, 1);
}

static bool event_recorded_early(bool bug)
{
    cudaStream_t stream = new_stream();
    cudaEvent_t event = new_event();
    float *values = ramp_on_card(stream), *fetched = pinned<float>(COUNT);
    must(cudaEventRecord(event, stream));
    copy(fetched, values, COUNT, stream);
    if (!bug)
        must(cudaEventRecord(event, stream));
    must(cudaEventSynchronize(event));
    return is_line(fetched, 0, 1);
}

static bool staging_reused_early(bool bug)
{
    cudaStream_t stream = new_stream();
    float *staging = ramp(), *values = on_card<float>(COUNT);
    copy(values, staging, COUNT, stream);
    while (!bug && cudaStreamQuery(stream) == cudaErrorNotReady)
        continue;
    staging[5] = 0;
    return doubles(values, stream);
}

static void order(cudaStream_t first, cudaStream_t second)
{
    cudaEvent_t event = new_event();
    must(cudaEventRecord(event, first));
    must(cudaStreamWaitEvent(second, event, 0));
}

static bool missing_event_wait(bool bug)
{
    cudaStream_t producer = new_stream(), consumer = new_stream();
    const float *values = ramp_on_card(producer);
    if (!bug)
        order(producer, consumer);
    return doubles(values, consumer);
}

/* Late streams hide this one, since nothing waits for the other stream. */
static bool overwritten_by_other_stream(bool bug)
{
    cudaStream_t reader = new_stream(), writer = new_stream();
    float *values = ramp_on_card(reader), *out = on_card<float>(COUNT);
    must(cudaStreamSynchronize(reader));
    twice<<<1, COUNT, 0, reader>>>(out, values);
    if (!bug)
        order(reader, writer);
    must(cudaMemsetAsync(values, 0, COUNT * sizeof(float), writer));
    return is_line(fetch(out, reader), 0, 2);
}

static bool host_reads_card(bool bug)
{
    cudaStream_t stream = new_stream();
    const float *values = ramp_on_card(stream);
    return is_line(bug ? values : fetch(values, stream), 0, 1);
}

static const float *ramp_in_ram(bool pageable)
{
    static float values[COUNT];
    return pageable ? (float *)memcpy(values, ramp(), sizeof(values)) : ramp();
}

static bool kernel_given_pageable(bool bug)
{
    return doubles(ramp_in_ram(bug), new_stream());
}

static bool copy_from_pageable(bool bug)
{
    cudaStream_t stream = new_stream();
    float *values = on_card<float>(COUNT);
    copy(values, ramp_in_ram(bug), COUNT, stream);
    return doubles(values, stream);
}

static bool copy_past_end(bool bug)
{
    cudaStream_t stream = new_stream();
    float *values = on_card<float>(COUNT - bug);
    copy(values, ramp(), COUNT, stream);
    return doubles(values, stream);
}

static bool copy_in_wrong_direction(bool bug)
{
    cudaStream_t stream = new_stream();
    float *values = on_card<float>(COUNT);
    must(cudaMemcpyAsync(values, ramp(), COUNT * sizeof(float),
                         bug ? cudaMemcpyDeviceToHost : cudaMemcpyHostToDevice, stream));
    return doubles(values, stream);
}

static bool use_after_free(bool bug)
{
    cudaStream_t stream = new_stream();
    float *values = ramp_on_card(stream), *other = ramp_on_card(stream);
    must(cudaFree(bug ? values : other));
    return doubles(values, stream);
}

static bool double_free(bool bug)
{
    float *first = on_card<float>(COUNT), *second = on_card<float>(COUNT);
    must(cudaFree(first));
    must(cudaFree(bug ? first : second));
    return true;
}

/* Leaves the second card current. */
static const float *ramp_from_first_card(bool left_there)
{
    cudaStream_t stream = new_stream();
    const float *values = ramp_on_card(stream), *fetched = fetch(values, stream);
    must(cudaSetDevice(1));
    return left_there ? values : fetched;
}

static bool peer_read(bool bug)
{
    const float *values = ramp_from_first_card(bug);
    return doubles(values, new_stream());
}

static bool peer_copy(bool bug)
{
    const float *values = ramp_from_first_card(bug);
    return is_line(fetch(values, new_stream()), 0, 1);
}

static bool stream_of_other_card(bool bug)
{
    cudaStream_t stream = new_stream();
    must(cudaSetDevice(1));
    return doubles(ramp(), bug ? stream : new_stream());
}

static bool default_stream(bool bug)
{
    return doubles(ramp(), bug ? nullptr : new_stream());
}

static bool destroyed_stream(bool bug)
{
    cudaStream_t stream = new_stream();
    must(cudaStreamDestroy(bug ? stream : new_stream()));
    return doubles(ramp(), stream);
}

/* The child answers. */
static bool use_after_fork(bool bug)
{
    if (bug)
        new_stream();
    int status;
    if (fork())
        exit(wait(&status) < 0 || status);
    return doubles(ramp(), new_stream());
}

static bool block_too_large(bool bug)
{
    return doubles(ramp(), new_stream(), bug ? dim3(COUNT, 9) : dim3(COUNT));
}

static bool beyond_launch_bounds(bool bug)
{
    return doubles(ramp(), new_stream(), 256 + bug);
}

static bool doubles_on_grid(dim3 blocks)
{
    cudaStream_t stream = new_stream();
    float *out = on_card<float>(COUNT);
    twice<<<blocks, COUNT, 0, stream>>>(out, ramp());
    return is_line(fetch(out, stream), 0, 2);
}

static bool grid_too_tall(bool bug)
{
    return doubles_on_grid({1, 65535U + bug});
}

static bool empty_grid(bool bug)
{
    return doubles_on_grid(!bug);
}

static bool too_many_registers(bool bug)
{
    cudaStream_t stream = new_stream();
    float *values = ramp_on_card(stream);
    many_registers<<<1, bug ? 1024 : 256, 0, stream>>>(values, 0);
    return doubles(values, stream);
}

static void opt_in(int bytes)
{
    must(cudaFuncSetAttribute(twice, cudaFuncAttributeMaxDynamicSharedMemorySize, bytes));
}

static bool shared_without_opt_in(bool bug)
{
    if (!bug)
        opt_in(49 << 10);
    return doubles(ramp(), new_stream(), COUNT, 49 << 10);
}

static bool opt_in_on_other_card(bool bug)
{
    must(cudaSetDevice(bug));
    opt_in(49 << 10);
    must(cudaSetDevice(0));
    return doubles(ramp(), new_stream(), COUNT, 49 << 10);
}

static bool opt_in_beyond_card(bool bug)
{
    opt_in((64 << 10) + bug);
    return doubles(ramp(), new_stream(), COUNT, 64 << 10);
}

/* The ramp, as a column, times its own third number. */
static void queue_doubling(cublasHandle_t handle, float *out, const float *values, int lda)
{
    const float one = 1, zero = 0;
    must(cublasGemmEx(handle, CUBLAS_OP_T, CUBLAS_OP_N, COUNT, 1, 1, &one, values, CUDA_R_32F, lda,
                      values + 2, CUDA_R_32F, 1, &zero, out, CUDA_R_32F, COUNT, CUBLAS_COMPUTE_32F,
                      CUBLAS_GEMM_DEFAULT));
}

static bool doubles_by_gemm(cublasHandle_t handle, cudaStream_t stream, int lda, int out_count)
{
    const float *values = ramp_on_card(stream);
    float *out = on_card<float>(out_count);
    queue_doubling(handle, out, values, lda);
    return is_line(fetch(out, stream), 0, 2);
}

static bool gemm_reads_past_end(bool bug)
{
    cudaStream_t stream = new_stream();
    return doubles_by_gemm(new_cublas(stream), stream, 1 + bug, COUNT);
}

static bool gemm_writes_past_end(bool bug)
{
    cudaStream_t stream = new_stream();
    return doubles_by_gemm(new_cublas(stream), stream, 1, COUNT - bug);
}

static bool gemm_on_other_stream(bool bug)
{
    cudaStream_t stream = new_stream();
    return doubles_by_gemm(new_cublas(bug ? new_stream() : stream), stream, 1, COUNT);
}

static bool workspace_forgotten(bool bug)
{
    cudaStream_t stream = new_stream();
    cublasHandle_t handle = new_cublas(stream);
    if (bug)
        must(cublasSetStream(handle, stream));
    return doubles_by_gemm(handle, stream, 1, COUNT);
}

template <typename Work> static cudaGraphExec_t graph_of(cudaStream_t stream, Work work)
{
    cudaGraph_t graph;
    cudaGraphExec_t ready;
    must(cudaStreamBeginCapture(stream, cudaStreamCaptureModeThreadLocal));
    work();
    must(cudaStreamEndCapture(stream, &graph));
    must(cudaGraphInstantiate(&ready, graph, 0));
    must(cudaGraphDestroy(graph));
    return ready;
}

static bool graph_never_launched(bool bug)
{
    cudaStream_t stream = new_stream();
    float *values = on_card<float>(COUNT), *staging = ramp();
    cudaGraphExec_t graph = graph_of(stream, [&] { copy(values, staging, COUNT, stream); });
    if (!bug)
        must(cudaGraphLaunch(graph, stream));
    return doubles(values, stream);
}

static bool graph_with_stale_argument(bool bug)
{
    cudaStream_t stream = new_stream();
    float *out = on_card<float>(COUNT), *in = pinned<float>(COUNT);
    cudaGraphExec_t graph = graph_of(stream, [&] { twice<<<1, COUNT, 0, stream>>>(out, in); });
    must(cudaGraphLaunch(graph, stream));
    must(cudaStreamSynchronize(stream));
    in = bug ? ramp() : (float *)memcpy(in, ramp(), COUNT * sizeof(float));
    must(cudaGraphLaunch(graph, stream));
    return is_line(fetch(out, stream), 0, 2);
}

static bool wait_while_capturing(bool bug)
{
    cudaStream_t stream = new_stream();
    graph_of(stream, [&] { must(bug ? cudaStreamSynchronize(stream) : cudaSuccess); });
    return doubles(ramp(), stream);
}

static bool gemm_while_capturing(bool bug)
{
    cudaStream_t stream = new_stream();
    cublasHandle_t handle = new_cublas(stream);
    const float *values = ramp_on_card(stream);
    float *out = on_card<float>(COUNT);
    const auto work = [&] { queue_doubling(handle, out, values, 1); };
    if (bug)
        must(cudaGraphLaunch(graph_of(stream, work), stream));
    else
        work();
    return is_line(fetch(out, stream), 0, 2);
}

static bool destroyed_graph(bool bug)
{
    cudaStream_t stream = new_stream();
    float *values = on_card<float>(COUNT), *staging = ramp();
    cudaGraphExec_t graph = graph_of(stream, [&] { copy(values, staging, COUNT, stream); });
    must(bug ? cudaGraphExecDestroy(graph) : cudaGraphLaunch(graph, stream));
    must(bug ? cudaGraphLaunch(graph, stream) : cudaGraphExecDestroy(graph));
    return doubles(values, stream);
}

int main(int argc, char **argv)
{
    return run_case(
        {
            {"missing_stream_wait", missing_stream_wait},
            {"event_recorded_early", event_recorded_early},
            {"staging_reused_early", staging_reused_early},
            {"missing_event_wait", missing_event_wait},
            {"overwritten_by_other_stream", overwritten_by_other_stream},
            {"host_reads_card", host_reads_card},
            {"kernel_given_pageable", kernel_given_pageable},
            {"copy_from_pageable", copy_from_pageable},
            {"copy_past_end", copy_past_end},
            {"copy_in_wrong_direction", copy_in_wrong_direction},
            {"use_after_free", use_after_free},
            {"double_free", double_free},
            {"peer_read", peer_read},
            {"peer_copy", peer_copy},
            {"stream_of_other_card", stream_of_other_card},
            {"default_stream", default_stream},
            {"destroyed_stream", destroyed_stream},
            {"use_after_fork", use_after_fork},
            {"block_too_large", block_too_large},
            {"beyond_launch_bounds", beyond_launch_bounds},
            {"grid_too_tall", grid_too_tall},
            {"empty_grid", empty_grid},
            {"too_many_registers", too_many_registers},
            {"shared_without_opt_in", shared_without_opt_in},
            {"opt_in_on_other_card", opt_in_on_other_card},
            {"opt_in_beyond_card", opt_in_beyond_card},
            {"gemm_reads_past_end", gemm_reads_past_end},
            {"gemm_writes_past_end", gemm_writes_past_end},
            {"gemm_on_other_stream", gemm_on_other_stream},
            {"workspace_forgotten", workspace_forgotten},
            {"graph_never_launched", graph_never_launched},
            {"graph_with_stale_argument", graph_with_stale_argument},
            {"wait_while_capturing", wait_while_capturing},
            {"gemm_while_capturing", gemm_while_capturing},
            {"destroyed_graph", destroyed_graph},
        },
        argc, argv);
}
