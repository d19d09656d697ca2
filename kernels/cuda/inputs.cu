#include "kernels/cuda/inputs.cuh"

constexpr int THREADS = 256;

/*
 * Leaves BYTES, or else floats in place. A thread takes four values; only an MLP's hidden rows, in
 * scratch, may end inside them.
 */
static __global__ void __launch_bounds__(THREADS)
    prepare_kernel(product_input input, input_form form, const float4 *up, const float *gates)
{
    const unsigned quad = blockIdx.x * THREADS + threadIdx.x;
    const bool wanted = (size_t)quad * 4 < input.values();
    float4 values = wanted ? ((const float4 *)input.floats)[quad] : float4{};
    if (wanted && up) {
        const float4 by = up[quad];
        const auto activate = [&](float &value, float factor, unsigned i) {
            value = silu(value) * factor;
            if (gates)
                value *= sigmoid(gates[min((quad * 4 + i) / input.cols, input.rows - 1)]);
        };
        activate(values.x, by.x, 0);
        activate(values.y, by.y, 1);
        activate(values.z, by.z, 2);
        activate(values.w, by.w, 3);
    }

    if (form == input_form::BYTES)
        quantize_quad(input.narrow, input.groups(), quad, values, wanted);
    else if (wanted)
        ((float4 *)input.floats)[quad] = values;
}

/* 1 for all but a row so large that it would overflow, or so small that it would lose bits. */
static __device__ float f16_divisor(const float *row, int cols)
{
    uint32_t bits = 0;
#pragma unroll 4
    for (int i = threadIdx.x; i < cols; i += THREADS)
        bits = max(bits, magnitude_bits(row[i]));

    const float power = __uint_as_float(block_max<THREADS>(bits) & 0x7f800000);
    if (!isfinite(power) || (power >= 0x1p-8f && power <= 0x1p14f))
        return 1;
    /* A sum that a product is added to is divided too, and must not overflow. */
    return fmaxf(power * 0x1p-14f, 0x1p-40f);
}

/* A block a row. */
static __global__ void __launch_bounds__(THREADS) halve_kernel(product_input input, input_form form)
{
    const size_t start = (size_t)blockIdx.x * input.cols;
    const float *row = input.floats + start;
    const float divisor = form == input_form::F16 ? f16_divisor(row, input.cols) : 1;
    const float inverse = __frcp_rn(divisor);
    if (!threadIdx.x)
        input.divisors()[blockIdx.x] = divisor;
#pragma unroll 4
    for (int i = threadIdx.x; i < input.cols; i += THREADS) {
        const float value = __ldg(row + i) * inverse;
        const uint16_t brain = isnan(value) ? 0x7fc0 : (__float_as_uint(value) + 0x8000) >> 16;
        ((uint16_t *)input.narrow)[start + i] =
            form == input_form::F16 ? __half_as_ushort(__float2half_rn(value)) : brain;
    }
}

/* A warp a row, which almost always has nothing to do. */
static __global__ void __launch_bounds__(THREADS)
    rescale_kernel(float *out, int width, product_input input, bool divide)
{
    const size_t row = blockIdx.x * (THREADS / WARP) + warp_index();
    const float divisor = row < input.rows ? input.divisors()[row] : 1;
    if (divisor == 1)
        return;
    const float factor = divide ? __frcp_rn(divisor) : divisor;
    for (int i = lane_index(); i < width; i += WARP)
        out[row * width + i] *= factor;
}

static void prepare(moe_gpu *gpu, const product_input &input, input_form form, const float *up,
                    const float *gates)
{
    const dim3 blocks((input.values() + THREADS * 4 - 1) / (THREADS * 4));
    moe_launch<prepare_kernel>(gpu, {blocks, THREADS}, input, form, (const float4 *)up, gates);
}

void moe_narrow_input(moe_gpu *gpu, const product_input &input, input_form form)
{
    if (form == input_form::BYTES)
        prepare(gpu, input, form, nullptr, nullptr);
    else if (form != input_form::FLOATS)
        moe_launch<halve_kernel>(gpu, {dim3(input.rows), THREADS}, input, form);
}

void moe_activate_input(moe_gpu *gpu, const product_input &hidden, input_form form, const float *up,
                        const float *gates)
{
    prepare(gpu, hidden, form, up, gates);
    if (form != input_form::BYTES)
        moe_narrow_input(gpu, hidden, form);
}

void moe_rescale_rows(moe_gpu *gpu, float *out, int width, const product_input &input, bool divide)
{
    moe_launch<rescale_kernel>(gpu, {dim3(ceil_div(input.rows, THREADS / WARP)), THREADS}, out,
                               width, input, divide);
}
