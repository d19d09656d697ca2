/*
 * The seam to libmoe_cuda.so. CUDA does not survive a fork, so only a process that will not fork
 * again may load it. What a plan needs to know of a GPU's memory is here too, without the library.
 */
#ifndef MOE_KERNELS_GPU_H
#define MOE_KERNELS_GPU_H

#include "kernels/backend.h"

/* Changes with any type or table that crosses the seam. */
#define MOE_GPU_VERSION 3

#define MOE_GPU_LIBRARY "libmoe_cuda.so"
#define MOE_MAX_GPUS 16

/* A card gives out memory in multiples of this. */
#define MOE_GPU_PAGE ((size_t)2 << 20)
/* What an empty CUDA context takes for each thread that a card can hold, and at least in all. */
#define MOE_GPU_THREAD_BYTES ((size_t)2 << 10)
#define MOE_GPU_CONTEXT_BYTES ((size_t)128 << 20)
/* What opening a device adds outside its arena: our kernels, and those that cuBLAS loads. */
#define MOE_GPU_CODE_BYTES ((size_t)128 << 20)
/* Pinned RAM that an open device holds for `place`, `write` and `read`. */
#define MOE_GPU_STAGING_BYTES ((size_t)8 << 20)

typedef struct moe_gpu_info {
    char name[96];
    char uuid[48];  /* as nvidia-smi writes it: GPU-xxxxxxxx-... */
    int capability; /* 75 for sm_75 */
    bool unified;   /* its memory is the machine's RAM */
    bool display;   /* it drives one, whose needs may grow */
    uint64_t total, free;
    char unusable[160]; /* why, or empty */
    int threads;        /* that its multiprocessors hold at once */
} moe_gpu_info;

/* moe_gpu_info.free is what is left after this. */
static inline size_t moe_gpu_context_bytes(const moe_gpu_info *card)
{
    const size_t bytes = (size_t)card->threads * MOE_GPU_THREAD_BYTES;
    return bytes > MOE_GPU_CONTEXT_BYTES ? bytes : MOE_GPU_CONTEXT_BYTES;
}

typedef struct moe_gpu_options {
    const char *uuid;
    /*
     * All that the device will allocate and place, its workspace included, taken in one piece. At
     * 0 each is taken on its own, which wastes memory but shows a memory checker their bounds.
     */
    size_t arena;
    bool no_tensor_cores; /* run as a card without them does */
} moe_gpu_options;

typedef struct moe_gpu_error {
    bool out_of_memory;
    char message[320];
} moe_gpu_error;

typedef struct moe_gpu_library {
    uint32_t version;
    /* Describes up to MOE_MAX_GPUS cards in the order of the bus; returns how many, or -1. */
    int (*list)(moe_gpu_info *cards, moe_gpu_error *err);
    /* One thread at a time may use the device. */
    moe_device *(*open)(const moe_gpu_options *options, const moe_limits *limits,
                        moe_gpu_error *err);
} moe_gpu_library;

/* The library stays loaded for good. */
const moe_gpu_library *moe_gpu_load(const char *path, moe_gpu_error *err);

/* Bytes of its arena that a device takes for itself. */
size_t moe_gpu_workspace(const moe_limits *limits);

#endif
