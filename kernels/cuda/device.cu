/* Opens a GPU as a device: its lanes, its kernels, cuBLAS and its table of operations. */
#include <stdio.h>
#include <stdlib.h>

#include "kernels/cuda/cards.cuh"
#include "kernels/cuda/operations.cuh"
#include "kernels/cuda/workspace.h"

static const moe_listed_kernel *listed_kernels;

moe_listed_kernel::moe_listed_kernel(const void *kernel) noexcept
    : entry(kernel), next(listed_kernels)
{
    listed_kernels = this;
}

void moe_gpu_fail(moe_gpu *gpu, const char *doing, const char *why)
{
    if (!gpu->fault[0])
        snprintf(gpu->fault, sizeof(gpu->fault), "%s, while %s", why, doing);
}

bool moe_gpu_check(moe_gpu *gpu, cudaError_t status, const char *doing)
{
    if (status != cudaSuccess && !gpu->fault[0]) {
        char why[160];
        moe_cuda_describe(why, sizeof(why), status);
        moe_gpu_fail(gpu, doing, why);
        gpu->out_of_memory = status == cudaErrorMemoryAllocation;
        cudaGetLastError(); /* or the next launch on any card would report it */
    }
    return !gpu->fault[0];
}

bool moe_gpu_check(moe_gpu *gpu, cublasStatus_t status, const char *doing)
{
    if (status != CUBLAS_STATUS_SUCCESS && !gpu->fault[0]) {
        moe_gpu_fail(gpu, doing, cublasGetStatusString(status));
        /* cuBLAS reports either when it cannot make its handle on a full card. */
        gpu->out_of_memory =
            status == CUBLAS_STATUS_ALLOC_FAILED || status == CUBLAS_STATUS_NOT_INITIALIZED;
        cudaGetLastError();
    }
    return !gpu->fault[0];
}

static void *confine(moe_device *device, int tokens)
{
    auto *gpu = (moe_gpu *)device;
    gpu->limits.tokens = tokens;
    gpu->scratch_bytes = moe_grains(moe_cuda_scratch_bytes(&gpu->limits));
    return gpu->scratch;
}

static void close_device(moe_device *device)
{
    moe_gpu *gpu = moe_gpu_enter(device);
    for (cudaStream_t lane : gpu->lanes)
        if (lane)
            cudaStreamSynchronize(lane);
    if (gpu->cublas)
        cublasDestroy_v2(gpu->cublas);
    moe_close_tape(gpu);
    moe_cuda_close_memory(gpu);
    moe_cuda_close_lanes(gpu);
    cudaGetLastError();
    free(gpu);
}

static const moe_backend cuda_backend = {
    .close = close_device,
    .allocate = moe_cuda_allocate,
    .place = moe_cuda_place,
    .allocate_host = moe_cuda_allocate_host,
    .upload = moe_cuda_upload,
    .download = moe_cuda_download,
    .write = moe_cuda_write,
    .read = moe_cuda_read,
    .copy = moe_cuda_copy,
    .clear = moe_cuda_clear,
    .wait = moe_cuda_wait,
    .ferry = moe_cuda_ferry,
    .signal = moe_cuda_signal,
    .await = moe_cuda_await,
    .reached = moe_cuda_reached,
    .gather = moe_cuda_gather,
    .confine = confine,
    .lookup = moe_cuda_lookup,
    .add_norm = moe_cuda_add_norm,
    .project = moe_cuda_project,
    .attention = moe_cuda_attention,
    .deltanet = moe_cuda_deltanet,
    .route = moe_cuda_route,
    .mlp = moe_cuda_mlp,
    .experts = moe_cuda_experts,
    .sorted_experts = moe_cuda_sorted_experts,
    .sift = moe_cuda_sift,
    .shortlist = moe_cuda_shortlist,
    .norm_project = moe_cuda_norm_project,
    .mlp_experts = moe_cuda_mlp_experts,
    .layer_norm = moe_cuda_layer_norm,
    .activate = moe_cuda_activate,
    .store_patches = moe_cuda_store_patches,
    .attend_patches = moe_cuda_attend_patches,
};

static void settle_variants(moe_gpu *gpu, const moe_variants &asked, bool tensor_cores)
{
    const unsigned guessed = MOE_ALL_VARIANTS & ~(tensor_cores ? 0 : MOE_TENSOR_VARIANTS);
    gpu->variants = (guessed | asked.with) & ~asked.without;

    /* A tile keeps a multiprocessor busy for a whole row, so few tiles leave a large card idle. */
    const int matvec_tokens = gpu->multiprocessors > 64 ? 32 : 16;
    gpu->matvec_tokens = asked.matvec_tokens ? asked.matvec_tokens : matvec_tokens;
    /* cuBLAS must win back the time of expanding weights, and does so sooner in a data centre. */
    const int expanded_tokens = gpu->capability % 10 == 0 && gpu->capability <= 100 ? 128 : 256;
    gpu->expanded_tokens = asked.expanded_tokens ? asked.expanded_tokens : expanded_tokens;
}

static bool learn_card(moe_gpu *gpu, const moe_gpu_options *options)
{
    cudaDeviceProp card;
    if (!moe_gpu_check(gpu, cudaGetDeviceProperties(&card, gpu->ordinal), "describing the card"))
        return false;
    gpu->capability = card.major * 10 + card.minor;
    gpu->multiprocessors = card.multiProcessorCount;
    gpu->shared_bytes = (int)card.sharedMemPerBlockOptin;
    settle_variants(gpu, options->variants, moe_cuda_has_tensor_cores(card));
    return true;
}

/* Each may then ask for all the shared memory that the card has. */
static bool load_kernels(moe_gpu *gpu)
{
    for (const moe_listed_kernel *kernel = listed_kernels; kernel; kernel = kernel->next) {
        cudaFuncAttributes attributes;
        if (!moe_gpu_check(gpu, cudaFuncGetAttributes(&attributes, kernel->entry),
                           "loading kernels"))
            return false;
        const int room = gpu->shared_bytes - (int)attributes.sharedSizeBytes;
        moe_gpu_check(
            gpu,
            cudaFuncSetAttribute(kernel->entry, cudaFuncAttributeMaxDynamicSharedMemorySize, room),
            "loading kernels");
    }
    return !gpu->fault[0];
}

static bool open_cublas(moe_gpu *gpu)
{
    const char *doing = "starting cuBLAS";
    void *workspace = moe_cuda_allocate(&gpu->device, MOE_CUBLAS_BYTES);
    /* Setting the stream forgets the workspace, so it comes first. */
    return workspace && moe_gpu_check(gpu, cublasCreate_v2(&gpu->cublas), doing) &&
           moe_gpu_check(gpu, cublasSetStream_v2(gpu->cublas, moe_main_lane(gpu)), doing) &&
           moe_gpu_check(gpu, cublasSetWorkspace_v2(gpu->cublas, workspace, MOE_CUBLAS_BYTES),
                         doing);
}

static bool start(moe_gpu *gpu, const moe_gpu_options *options)
{
    if (gpu->fault[0] || !learn_card(gpu, options) || !moe_cuda_open_lanes(gpu) ||
        !moe_open_tape(gpu) || !load_kernels(gpu) || !moe_cuda_open_memory(gpu, options->arena))
        return false;
    gpu->scratch_bytes = moe_grains(moe_cuda_scratch_bytes(&gpu->limits));
    gpu->scratch = (uint8_t *)moe_cuda_allocate(&gpu->device, gpu->scratch_bytes);
    /* A device without an arena is being checked, and a kernel must not get by on zeros here. */
    if (gpu->scratch && !options->arena)
        moe_gpu_check(gpu,
                      cudaMemsetAsync(gpu->scratch, 0xff, gpu->scratch_bytes, moe_main_lane(gpu)),
                      "clearing memory");
    return gpu->scratch && open_cublas(gpu) && !moe_cuda_wait(&gpu->device);
}

static moe_device *open_device(const moe_gpu_options *options, const moe_limits *limits,
                               moe_gpu_error *err)
{
    const int ordinal = moe_cuda_find(options->uuid, err);
    if (ordinal < 0)
        return nullptr;
    auto *gpu = (moe_gpu *)calloc(1, sizeof(moe_gpu));
    if (!gpu) {
        snprintf(err->message, sizeof(err->message), "out of RAM");
        return nullptr;
    }
    gpu->device.ops = &cuda_backend;
    gpu->limits = *limits;
    gpu->ordinal = ordinal;
    if (start(moe_gpu_enter(&gpu->device), options))
        return &gpu->device;

    err->out_of_memory = gpu->out_of_memory;
    snprintf(err->message, sizeof(err->message), "%s", gpu->fault);
    close_device(&gpu->device);
    return nullptr;
}

extern "C" __attribute__((visibility("default"))) const moe_gpu_library moe_cuda = {
    .version = MOE_GPU_VERSION,
    .list = moe_cuda_list,
    .open = open_device,
};
