/* A GPU's memory, and copies to and from it. */
#include <stdlib.h>
#include <string.h>

#include "kernels/cuda/operations.cuh"

constexpr size_t HALF = MOE_GPU_STAGING_BYTES / 2;

/* Kernels may read the rest of the aligned 16 bytes in which an array ends. */
constexpr size_t WIDEST_LOAD = 16;

struct moe_allocation {
    moe_allocation *next;
    void *memory;
    bool pinned;
};

static void *obtain(moe_gpu *gpu, size_t size, bool pinned)
{
    if (gpu->fault[0])
        return nullptr;
    auto *allocation = (moe_allocation *)calloc(1, sizeof(moe_allocation));
    if (!allocation) {
        moe_gpu_fail(gpu, "reserving its memory", "out of RAM");
        return nullptr;
    }
    const cudaError_t status = pinned
                                   ? cudaHostAlloc(&allocation->memory, size, cudaHostAllocPortable)
                                   : cudaMalloc(&allocation->memory, size);
    if (!moe_gpu_check(gpu, status, pinned ? "pinning RAM" : "reserving its memory")) {
        gpu->out_of_memory &= !pinned;
        free(allocation);
        return nullptr;
    }
    allocation->next = gpu->allocations;
    allocation->pinned = pinned;
    gpu->allocations = allocation;
    return allocation->memory;
}

static void *take(moe_gpu *gpu, size_t size)
{
    if (!gpu->arena)
        return obtain(gpu, size ? (size + WIDEST_LOAD - 1) & ~(WIDEST_LOAD - 1) : WIDEST_LOAD,
                      false);
    if (moe_grains(size) > gpu->arena_left) {
        moe_gpu_fail(gpu, "reserving its memory", "more is needed than was planned for");
        return nullptr;
    }
    void *memory = gpu->arena;
    gpu->arena += moe_grains(size);
    gpu->arena_left -= moe_grains(size);
    return memory;
}

bool moe_cuda_open_memory(moe_gpu *gpu, size_t arena)
{
    for (cudaEvent_t &event : gpu->half_sent)
        moe_gpu_check(gpu, cudaEventCreateWithFlags(&event, cudaEventDisableTiming),
                      "making an event");
    gpu->staging = (uint8_t *)obtain(gpu, MOE_GPU_STAGING_BYTES, true);
    if (arena) {
        gpu->arena = (uint8_t *)obtain(gpu, arena, false);
        gpu->arena_left = arena;
    }
    return !gpu->fault[0];
}

void moe_cuda_close_memory(moe_gpu *gpu)
{
    for (cudaEvent_t event : gpu->half_sent)
        if (event)
            cudaEventDestroy(event);
    while (moe_allocation *allocation = gpu->allocations) {
        if (allocation->pinned)
            cudaFreeHost(allocation->memory);
        else
            cudaFree(allocation->memory);
        gpu->allocations = allocation->next;
        free(allocation);
    }
}

void *moe_cuda_allocate(moe_device *device, size_t size)
{
    void *memory = take(moe_gpu_enter(device), size);
    if (memory)
        moe_cuda_clear(device, memory, size);
    return memory;
}

const void *moe_cuda_place(moe_device *device, const void *data, size_t size)
{
    void *memory = take(moe_gpu_enter(device), size);
    if (memory)
        moe_cuda_write(device, memory, data, size);
    return memory;
}

void *moe_cuda_allocate_host(moe_device *device, size_t size)
{
    void *memory = obtain(moe_gpu_enter(device), size ? size : 1, true);
    return memory ? memset(memory, 0, size) : nullptr;
}

void moe_cuda_upload(moe_device *device, void *to, const void *host, size_t size)
{
    moe_tape_copy(moe_gpu_enter(device), to, host, size, cudaMemcpyHostToDevice);
}

void moe_cuda_download(moe_device *device, void *host, const void *from, size_t size)
{
    moe_tape_copy(moe_gpu_enter(device), host, from, size, cudaMemcpyDeviceToHost);
}

void moe_cuda_copy(moe_device *device, void *to, const void *from, size_t size)
{
    moe_tape_copy(moe_gpu_enter(device), to, from, size, cudaMemcpyDeviceToDevice);
}

void moe_cuda_clear(moe_device *device, void *to, size_t size)
{
    moe_tape_copy(moe_gpu_enter(device), to, nullptr, size, cudaMemcpyDefault);
}

/* Returns room for at most *size bytes, and at least 1, that no copy is using. */
static uint8_t *stage(moe_gpu *gpu, size_t *size)
{
    if (gpu->staged && gpu->staged % HALF == 0) {
        const size_t full = gpu->staged / HALF - 1;
        moe_gpu_check(gpu, cudaEventRecord(gpu->half_sent[full], moe_main_lane(gpu)), "copying");
        moe_gpu_check(gpu, cudaEventSynchronize(gpu->half_sent[1 - full]), "copying");
        gpu->staged %= MOE_GPU_STAGING_BYTES;
    }
    uint8_t *room = gpu->staging + gpu->staged;
    const size_t left = HALF - gpu->staged % HALF;
    *size = *size < left ? *size : left;
    gpu->staged += moe_grains(*size);
    return room;
}

void moe_cuda_write(moe_device *device, void *to, const void *host, size_t size)
{
    moe_gpu *gpu = moe_gpu_enter(device);
    for (size_t at = 0, piece; at < size && !gpu->fault[0]; at += piece) {
        piece = size - at;
        uint8_t *room = stage(gpu, &piece);
        memcpy(room, (const uint8_t *)host + at, piece);
        moe_tape_copy(gpu, (uint8_t *)to + at, room, piece, cudaMemcpyHostToDevice);
    }
}

void moe_cuda_read(moe_device *device, void *host, const void *from, size_t size)
{
    moe_gpu *gpu = moe_gpu_enter(device);
    for (size_t at = 0, piece; at < size && !gpu->fault[0]; at += piece) {
        piece = size - at;
        uint8_t *room = stage(gpu, &piece);
        moe_tape_copy(gpu, room, (const uint8_t *)from + at, piece, cudaMemcpyDeviceToHost);
        if (moe_gpu_check(gpu, cudaStreamSynchronize(moe_main_lane(gpu)), "copying"))
            memcpy((uint8_t *)host + at, room, piece);
    }
}
