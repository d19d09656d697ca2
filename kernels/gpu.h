/*
 * The seam to libmoe_cuda.so. CUDA does not survive a fork, so only a process that will not fork
 * again may load it. What a plan needs to know of a GPU's memory is here too, without the library.
 */
#ifndef MOE_KERNELS_GPU_H
#define MOE_KERNELS_GPU_H

#include "kernels/backend.h"

#define MOE_GPU_LIBRARY "libmoe_cuda.so"
#define MOE_MAX_GPUS 16

/* A card gives out memory in multiples of this. */
#define MOE_GPU_PAGE ((size_t)2 << 20)
/* What an empty CUDA context takes for each thread that a card can hold, and at least in all. */
#define MOE_GPU_THREAD_BYTES ((size_t)2 << 10)
#define MOE_GPU_CONTEXT_BYTES ((size_t)128 << 20)
/* What a device adds outside its arena: our kernels, those that cuBLAS loads, and graphs. */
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

/* Fast ways of working, each of which has a plain one behind it. */
typedef enum {
    MOE_BYTE_TENSORS = 1, /* quantized products on tensor cores */
    MOE_HALF_TENSORS = 2, /* 16-bit products by cuBLAS */
    MOE_TENSOR_ATTENTION = 4,
    MOE_FUSION = 8,
    MOE_GRAPHS = 16,
} moe_variant;

#define MOE_TENSOR_VARIANTS (MOE_BYTE_TENSORS | MOE_HALF_TENSORS | MOE_TENSOR_ATTENTION)
#define MOE_ALL_VARIANTS (MOE_TENSOR_VARIANTS | MOE_FUSION | MOE_GRAPHS)

#define MOE_EACH_VARIANT(variant) \
    for (moe_variant variant = 1; (variant)&MOE_ALL_VARIANTS; (variant) *= 2)

const char *moe_variant_name(moe_variant variant);

/* What is left at 0 is guessed from the card's kind. */
typedef struct moe_variants {
    unsigned with, without; /* of moe_variant; the second wins */
    int matvec_tokens;      /* the most for which a product goes row by row */
    int expanded_tokens;    /* the least for which quantized weights are expanded to 16 bits */
} moe_variants;

typedef struct moe_gpu_options {
    const char *uuid;
    /*
     * All that the device will allocate and place, its workspace included, taken in one piece. At
     * 0 each is taken on its own, which wastes memory but shows a memory checker their bounds.
     */
    size_t arena;
    moe_variants variants;
} moe_gpu_options;

typedef struct moe_gpu_error {
    bool out_of_memory;
    char message[320];
} moe_gpu_error;

typedef struct moe_gpu_library {
    /* MOE_GPU_VERSION, the build's checksum of the headers that both sides read. Stays first. */
    uint32_t version;
    /* Describes up to MOE_MAX_GPUS cards in the order of the bus; returns how many, or -1. */
    int (*list)(moe_gpu_info *cards, moe_gpu_error *err);
    /* One thread at a time may use the device. */
    moe_device *(*open)(const moe_gpu_options *options, const moe_limits *limits,
                        moe_gpu_error *err);
} moe_gpu_library;

/* The library stays loaded for good. */
const moe_gpu_library *moe_gpu_load(const char *path, moe_gpu_error *err);

/* Bytes of its arena that a device takes for itself, and its scratch area among them. */
size_t moe_gpu_workspace(const moe_limits *limits);
size_t moe_gpu_scratch(const moe_limits *limits);

#endif
