#include "kernels/gpu.h"

#include <dlfcn.h>
#include <stdio.h>

#include "kernels/cuda/workspace.h"

const moe_gpu_library *moe_gpu_load(const char *path, moe_gpu_error *err)
{
    *err = (moe_gpu_error){0};
    void *handle = dlopen(path, RTLD_NOW | RTLD_LOCAL | RTLD_NODELETE);
    if (!handle) {
        snprintf(err->message, sizeof(err->message), "%s", dlerror());
        return NULL;
    }
    const moe_gpu_library *library = dlsym(handle, "moe_cuda");
    if (library && library->version == MOE_GPU_VERSION)
        return library;
    if (library)
        snprintf(err->message, sizeof(err->message),
                 "%s: it was built from another version of ngx_moe (interface %08x, not %08x); "
                 "install both from one build and restart nginx",
                 path, library->version, MOE_GPU_VERSION);
    else
        snprintf(err->message, sizeof(err->message), "%s: it is not ngx_moe's CUDA back end", path);
    dlclose(handle);
    return NULL;
}

const char *moe_variant_name(moe_variant variant)
{
    static const char *const names[] = {"int8-tensor-cores", "f16-tensor-cores",
                                        "tensor-core-attention", "fusion", "graphs"};
    return names[__builtin_ctz(variant)];
}

size_t moe_gpu_scratch(const moe_limits *limits)
{
    return moe_grains(moe_cuda_scratch_bytes(limits));
}

size_t moe_gpu_workspace(const moe_limits *limits)
{
    return moe_gpu_scratch(limits) + moe_grains(MOE_CUBLAS_BYTES);
}
