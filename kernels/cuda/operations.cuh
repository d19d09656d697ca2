/* The entries of the table in backend.h. */
#ifndef MOE_KERNELS_CUDA_OPERATIONS_CUH
#define MOE_KERNELS_CUDA_OPERATIONS_CUH

#include "kernels/cuda/device.cuh"

bool moe_cuda_open_lanes(moe_gpu *gpu);
void moe_cuda_close_lanes(moe_gpu *gpu);

const char *moe_cuda_wait(moe_device *device);
void moe_cuda_ferry(moe_device *device, moe_lane lane, void *to, const void *from, size_t size);
void moe_cuda_signal(moe_device *device, moe_lane lane, int fence);
void moe_cuda_await(moe_device *device, moe_lane lane, int fence);
int moe_cuda_reached(moe_device *device, int fence, bool wait);
void moe_cuda_gather(moe_device *device, bool gathering);

/* Takes the arena, which may be empty, and the staging buffer. */
bool moe_cuda_open_memory(moe_gpu *gpu, size_t arena);
void moe_cuda_close_memory(moe_gpu *gpu);

void *moe_cuda_allocate(moe_device *device, size_t size);
const void *moe_cuda_place(moe_device *device, const void *data, size_t size);
void *moe_cuda_allocate_host(moe_device *device, size_t size);
void moe_cuda_upload(moe_device *device, void *to, const void *host, size_t size);
void moe_cuda_download(moe_device *device, void *host, const void *from, size_t size);
void moe_cuda_write(moe_device *device, void *to, const void *host, size_t size);
void moe_cuda_read(moe_device *device, void *host, const void *from, size_t size);
void moe_cuda_copy(moe_device *device, void *to, const void *from, size_t size);
void moe_cuda_clear(moe_device *device, void *to, size_t size);

void moe_cuda_lookup(moe_device *device, float *out, const moe_matrix *table, const int32_t *ids,
                     int count);
void moe_cuda_add_norm(moe_device *device, float *out, float *x, const float *addend,
                       const float *gain, float eps, int width, int tokens);
void moe_cuda_project(moe_device *device, const moe_product *products, int count, const float *in,
                      int tokens);
void moe_cuda_attention(moe_device *device, const moe_attention *layer, const moe_step *step);
void moe_cuda_deltanet(moe_device *device, const moe_deltanet *layer, const moe_step *step);
void moe_cuda_route(moe_device *device, moe_choice *choices, const float *logits, int experts,
                    int used, bool renormalize, int tokens);
void moe_cuda_mlp(moe_device *device, float *sum, const moe_mlp *mlp, const float *gates,
                  const float *in, int tokens);
void moe_cuda_experts(moe_device *device, float *sum, const moe_experts *experts,
                      const moe_choice *choices, int used, const float *in, int tokens);
void moe_cuda_sorted_experts(moe_device *device, float *sum, const moe_experts *experts,
                             const moe_sorting *part, const float *in);
void moe_cuda_layer_norm(moe_device *device, const moe_layer_norm *norm, int tokens);
void moe_cuda_activate(moe_device *device, float *rows, const float *bias, moe_curve curve,
                       int width, int tokens);
void moe_cuda_store_patches(moe_device *device, const moe_patches *patches, const float *in,
                            int first, int count);
void moe_cuda_attend_patches(moe_device *device, const moe_patches *patches, float *out, int first,
                             int count);
void moe_cuda_sift(moe_device *device, moe_guess *out, const moe_sieve *sieve, const float *in,
                   int tokens);
void moe_cuda_shortlist(moe_device *device, moe_shortlist *out, const moe_selection *selection,
                        const float *logits);
bool moe_cuda_norm_project(moe_device *device, const moe_norm *norm, const moe_product *products,
                           int count);
bool moe_cuda_mlp_experts(moe_device *device, float *sum, const moe_mlp *mlp, const float *gate,
                          const moe_experts *experts, const moe_choice *choices, int used,
                          const float *in);

#endif
