/* Several matrices applied to one input, and the choice of how. */
#include <algorithm>
#include <bit>
#include <utility>

#include "kernels/cuda/operations.cuh"
#include "kernels/cuda/products.cuh"

bool moe_suits_matvec(const moe_gpu *gpu, const moe_product *products, int count, int tokens)
{
    for (int i = 0; i < count; i++)
        if (!is_regular(*products[i].matrix, address_bits(*products[i].matrix)))
            return false;
    return tokens <= gpu->matvec_tokens;
}

input_form moe_wide_form(const moe_gpu *gpu, const moe_matrix &matrix, int tokens)
{
    const bool halves = gpu->variants & MOE_HALF_TENSORS;
    if (is_quantized(matrix.type))
        return halves && tokens >= gpu->expanded_tokens ? input_form::F16 : input_form::BYTES;
    if (!halves || !is_regular(matrix, address_bits(matrix)))
        return input_form::FLOATS;
    if (matrix.type == MOE_BF16 && gpu->capability >= 80)
        return input_form::BF16;
    return matrix.type == MOE_F16 || matrix.type == MOE_E4M3 ? input_form::F16 : input_form::FLOATS;
}

void moe_wide_product(moe_scratch scratch, const moe_product &product, const product_input &input,
                      product_result result)
{
    const input_form form = moe_wide_form(scratch.gpu, *product.matrix, input.rows);
    if (form == input_form::BYTES)
        moe_tiles(scratch.gpu, product, input, result);
    else
        moe_blas(scratch, product, input, form, result);
}

int moe_slice_rows(const moe_scratch &scratch, int rows, size_t row_bytes)
{
    const size_t size = scratch.gpu->scratch_bytes, left = size - std::min(size, scratch.used);
    const int most = (int)std::clamp<size_t>(left / row_bytes, 1, std::max(rows, 1));
    static_assert(TILE_ROWS % (1 << MOE_MOST_SCALE_ROW_BITS) == 0);
    if (most == rows || most < TILE_ROWS)
        return most == rows ? most : (int)std::bit_floor((unsigned)most);
    const int tiles = ceil_div(rows, TILE_ROWS);
    return ceil_div(tiles, ceil_div(tiles, most / TILE_ROWS)) * TILE_ROWS;
}

void moe_project_wide(moe_scratch scratch, const moe_product *products, int count,
                      const product_input &input)
{
    input_form held = input_form::FLOATS;
    for (const moe_product *product = products; product < products + count; product++) {
        const input_form form = moe_wide_form(scratch.gpu, *product->matrix, input.rows);
        if (form != input_form::FLOATS && std::exchange(held, form) != form)
            moe_narrow_input(scratch.gpu, input, form);
        moe_wide_product(scratch, *product, input, product_result::STORE);
    }
}

void moe_cuda_project(moe_device *device, const moe_product *products, int count, const float *in,
                      int tokens)
{
    moe_scratch scratch = {moe_gpu_enter(device)};
    const product_input input = take_input(scratch, in, tokens, products->matrix->cols);
    if (moe_suits_matvec(scratch.gpu, products, count, tokens))
        moe_matvec(scratch.gpu, products, count, input, product_result::STORE);
    else
        moe_project_wide(scratch, products, count, input);
}

bool moe_cuda_norm_project(moe_device *device, const moe_norm *norm, const moe_product *products,
                           int count)
{
    moe_gpu *gpu = moe_gpu_enter(device);
    return gpu->variants & MOE_FUSION && moe_suits_matvec(gpu, products, count, 1) &&
           moe_matvec_normed(gpu, *norm, products, count);
}
