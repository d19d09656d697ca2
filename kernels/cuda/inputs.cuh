/* The rows that a matrix is applied to, and the narrow forms in which products read them. */
#ifndef MOE_KERNELS_CUDA_INPUTS_CUH
#define MOE_KERNELS_CUDA_INPUTS_CUH

#include "kernels/cuda/device.cuh"
#include "kernels/cuda/formats.cuh"
#include "kernels/cuda/product_scratch.h"
#include "kernels/cuda/warp.cuh"

enum class input_form {
    FLOATS,
    BYTES, /* signed bytes, then an input_group for each GROUP_VALUES of them */
    F16,   /* then a power of two for each row, by which it was divided to fit */
    BF16,
};

constexpr int GROUP_VALUES = 32;

/* A value is scale * byte; `sum` is that of the group's values. */
struct alignas(8) input_group {
    float scale, sum;
};

struct product_input {
    const float *floats;
    uint8_t *narrow; /* room for one other form */
    int rows, cols;

    __host__ __device__ size_t values() const
    {
        return (size_t)rows * cols;
    }
    __host__ __device__ input_group *groups() const
    {
        return (input_group *)(narrow + values());
    }
    __host__ __device__ float *divisors() const
    {
        return (float *)narrow + (values() + 1) / 2;
    }
};

inline product_input take_input(moe_scratch &scratch, const float *floats, int rows, int cols)
{
    return {floats, scratch.take<uint8_t>(moe_narrow_bytes(rows, (size_t)rows * cols)), rows, cols};
}

void moe_narrow_input(moe_gpu *gpu, const product_input &input, input_form form);

/* Multiplies each token's `width` floats by the divisor of its F16 row, or divides them by it. */
void moe_rescale_rows(moe_gpu *gpu, float *out, int width, const product_input &input, bool divide);

/*
 * `hidden.floats` holds an MLP's gate. Leaves SiLU(gate) * up * sigmoid(gates[row]) in the given
 * form; NULL gates weigh 1.
 */
void moe_activate_input(moe_gpu *gpu, const product_input &hidden, input_form form, const float *up,
                        const float *gates);

/*
 * Stores values 4 * quad and on as BYTES. A whole warp calls this with consecutive quads; groups
 * that are not `wanted` store nothing. A NaN or an infinity spreads over its group by the scale.
 */
__device__ inline void quantize_quad(uint8_t *bytes, input_group *groups, unsigned quad,
                                     float4 values, bool wanted)
{
    constexpr int LANES = GROUP_VALUES / 4;
    const float each[] = {values.x, values.y, values.z, values.w};
    uint32_t peak_bits = 0;
#pragma unroll
    for (const float value : each)
        peak_bits = max(peak_bits, magnitude_bits(value));
    const float peak = __uint_as_float(warp_max<LANES>(peak_bits));
    const float inverse = peak > MOE_SMALLEST_PEAK ? __fdividef(127, peak) : 0;

    uint32_t packed = 0;
#pragma unroll
    for (int i = 0; i < 4; i++)
        packed |= (uint32_t)(__float2int_rn(each[i] * inverse) & 0xff) << i * 8;
    const int sum = warp_sum<LANES>(__dp4a((int)packed, 0x01010101, 0));
    const float scale = peak * (1.0f / 127);
    if (wanted)
        ((uint32_t *)bytes)[quad] = packed;
    if (wanted && quad % LANES == 0)
        groups[quad / LANES] = {scale, scale * (float)sum};
}

#endif
