/* Lanes are streams and fences are events. No kernel ever waits for the host. */
#include "kernels/cuda/operations.cuh"

bool moe_cuda_open_lanes(moe_gpu *gpu)
{
    for (cudaStream_t &lane : gpu->lanes)
        moe_gpu_check(gpu, cudaStreamCreateWithFlags(&lane, cudaStreamNonBlocking),
                      "making a stream");
    for (cudaEvent_t &fence : gpu->fences)
        moe_gpu_check(gpu, cudaEventCreateWithFlags(&fence, cudaEventDisableTiming),
                      "making an event");
    return !gpu->fault[0];
}

void moe_cuda_close_lanes(moe_gpu *gpu)
{
    for (cudaEvent_t fence : gpu->fences)
        if (fence)
            cudaEventDestroy(fence);
    for (cudaStream_t lane : gpu->lanes)
        if (lane)
            cudaStreamDestroy(lane);
}

static cudaStream_t stream_of(moe_gpu *gpu, moe_lane lane)
{
    return lane == MOE_LANE_MAIN ? moe_main_lane(gpu) : gpu->lanes[lane];
}

const char *moe_cuda_wait(moe_device *device)
{
    moe_gpu *gpu = moe_gpu_enter(device);
    return moe_gpu_check(gpu, cudaStreamSynchronize(moe_main_lane(gpu)), "computing") ? nullptr
                                                                                      : gpu->fault;
}

void moe_cuda_ferry(moe_device *device, moe_lane lane, void *to, const void *from, size_t size)
{
    moe_gpu *gpu = moe_gpu_enter(device);
    const cudaMemcpyKind kind =
        lane == MOE_LANE_IN ? cudaMemcpyHostToDevice : cudaMemcpyDeviceToHost;
    if (size && !gpu->fault[0])
        moe_gpu_check(gpu, cudaMemcpyAsync(to, from, size, kind, gpu->lanes[lane]), "copying");
}

void moe_cuda_signal(moe_device *device, moe_lane lane, int fence)
{
    moe_gpu *gpu = moe_gpu_enter(device);
    moe_gpu_check(gpu, cudaEventRecord(gpu->fences[fence], stream_of(gpu, lane)), "computing");
}

void moe_cuda_await(moe_device *device, moe_lane lane, int fence)
{
    moe_gpu *gpu = moe_gpu_enter(device);
    moe_gpu_check(gpu, cudaStreamWaitEvent(stream_of(gpu, lane), gpu->fences[fence], 0),
                  "computing");
}

int moe_cuda_reached(moe_device *device, int fence, bool wait)
{
    moe_gpu *gpu = moe_gpu_enter(device);
    moe_main_lane(gpu);
    const cudaError_t status = (wait ? cudaEventSynchronize : cudaEventQuery)(gpu->fences[fence]);
    const bool pending = status == cudaErrorNotReady;
    return moe_gpu_check(gpu, pending ? cudaSuccess : status, "computing") ? !pending : -1;
}
