/* An open GPU, and how its operations launch kernels. Each lane is a stream. */
#ifndef MOE_KERNELS_CUDA_DEVICE_CUH
#define MOE_KERNELS_CUDA_DEVICE_CUH

#include <cublas_v2.h>
#include <cuda_runtime.h>

#include <type_traits>

extern "C" {
#include "kernels/gpu.h"
}

struct moe_allocation;
struct moe_tape;

struct moe_gpu {
    moe_device device;
    moe_limits limits;
    int ordinal;
    int capability, multiprocessors;
    int shared_bytes; /* the most that one block can have */
    unsigned variants;
    int matvec_tokens, expanded_tokens; /* as in moe_variants, but settled */

    cudaStream_t lanes[MOE_LANES];
    cudaEvent_t fences[MOE_FENCES];
    moe_tape *tape;
    cublasHandle_t cublas; /* on the main lane, with its workspace set */
    uint8_t *scratch;
    size_t scratch_bytes; /* for `limits`, which `confine` changes */

    uint8_t *arena;
    size_t arena_left;
    moe_allocation *allocations;
    uint8_t *staging; /* two halves: one is filled while the other is sent */
    size_t staged;
    cudaEvent_t half_sent[2];

    bool out_of_memory;
    char fault[256]; /* the first, or empty */
};

/* Notes a failure of the device. Returns whether it is still sound. */
bool moe_gpu_check(moe_gpu *gpu, cudaError_t status, const char *doing);
bool moe_gpu_check(moe_gpu *gpu, cublasStatus_t status, const char *doing);
void moe_gpu_fail(moe_gpu *gpu, const char *doing, const char *why);

/* Every operation starts with this: the calling thread may have been using another card. */
inline moe_gpu *moe_gpu_enter(moe_device *device)
{
    moe_gpu *gpu = (moe_gpu *)device;
    moe_gpu_check(gpu, cudaSetDevice(gpu->ordinal), "selecting the card");
    return gpu;
}

/* Cuts an operation's arrays from the scratch area. Taking too much fails the device. */
struct moe_scratch {
    moe_gpu *gpu;
    size_t used = 0;

    template <typename Item> Item *take(size_t count)
    {
        Item *items = (Item *)(gpu->scratch + used);
        used += moe_grains(count * sizeof(Item));
        if (used > gpu->scratch_bytes)
            moe_gpu_fail(gpu, "starting an operation", "it is larger than was planned for");
        return items;
    }
};

/*
 * Each kernel that is ever launched lists itself when the library is loaded. A device loads them
 * all when it opens, since CUDA would otherwise take memory for each at its first launch.
 */
struct moe_listed_kernel {
    const void *entry;
    const moe_listed_kernel *next;
    explicit moe_listed_kernel(const void *entry) noexcept;
};

template <auto Kernel> inline const moe_listed_kernel moe_listing{(const void *)Kernel};

struct moe_grid {
    dim3 blocks, threads;
    size_t shared_bytes = 0;
};

/* tape.cu. All work of the main lane passes through these, and none once the device has failed. */

struct moe_argument {
    const void *value;
    size_t size;
};

constexpr int MOE_MOST_ARGUMENTS = 10;

bool moe_open_tape(moe_gpu *gpu);
void moe_close_tape(moe_gpu *gpu);
void moe_tape_launch(moe_gpu *gpu, const void *kernel, const moe_grid &grid,
                     const moe_argument *arguments, int count);
/* A null `from` clears. */
void moe_tape_copy(moe_gpu *gpu, void *to, const void *from, size_t size, cudaMemcpyKind kind);
/* Starts what has been gathered, and returns the main lane for direct use. */
cudaStream_t moe_main_lane(moe_gpu *gpu);

/*
 * Tapes are compared byte by byte, so stray padding would cost a graph. In an array of padded
 * structs GCC 12 clears live bytes too: a type that holds one needs an overload that takes them one
 * by one.
 */
template <typename Value> moe_argument moe_argument_of(Value &value)
{
#if __has_builtin(__builtin_clear_padding) && !defined(__CUDA_ARCH__)
    __builtin_clear_padding(&value);
#endif
    return {(const void *)&value, sizeof(Value)}; // NOLINT(bugprone-sizeof-expression)
}

template <typename... Parameters>
void moe_launch_converted(moe_gpu *gpu, const moe_grid &grid, void (*kernel)(Parameters...),
                          std::type_identity_t<Parameters>... values)
{
    static_assert(sizeof...(values) <= MOE_MOST_ARGUMENTS);
    const moe_argument arguments[] = {moe_argument_of(values)...};
    moe_tape_launch(gpu, (const void *)kernel, grid, arguments, sizeof...(values));
}

/* Does nothing for an empty grid. */
template <auto Kernel, typename... Arguments>
void moe_launch(moe_gpu *gpu, const moe_grid &grid, const Arguments &...arguments)
{
    (void)&moe_listing<Kernel>;
    if (grid.blocks.x && grid.blocks.y && grid.blocks.z)
        moe_launch_converted(gpu, grid, Kernel, arguments...);
}

#endif
