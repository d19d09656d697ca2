/* Products by cuBLAS, summed in full floats. Weights that it cannot read are expanded in slices. */
#include <algorithm>

#include "kernels/cuda/products.cuh"

struct element {
    moe_type type;
    cudaDataType blas_type;
    size_t bytes;
};

static element element_of(input_form form)
{
    if (form == input_form::FLOATS)
        return {MOE_F32, CUDA_R_32F, 4};
    return form == input_form::F16 ? element{MOE_F16, CUDA_R_16F, 2}
                                   : element{MOE_BF16, CUDA_R_16BF, 2};
}

/* The matrix has the elements of `form`. `out` has rows of `width`. */
static void multiply(moe_gpu *gpu, float *out, int width, const moe_matrix &matrix,
                     const product_input &input, input_form form, product_result result)
{
    moe_main_lane(gpu);
    if (gpu->fault[0] || !matrix.rows || !input.rows)
        return;
    const element each = element_of(form);
    const void *in = form == input_form::FLOATS ? (const void *)input.floats : input.narrow;
    const float kept = result == product_result::ADD;
    const cublasStatus_t status = cublasGemmEx(
        gpu->cublas, CUBLAS_OP_T, CUBLAS_OP_N, matrix.rows, input.rows, input.cols, &matrix.scale,
        matrix.data, each.blas_type, (int)(matrix.stride / each.bytes), in, each.blas_type,
        input.cols, &kept, out, CUDA_R_32F, width, CUBLAS_COMPUTE_32F, CUBLAS_GEMM_DEFAULT);
    moe_gpu_check(gpu, status, "multiplying matrices");
}

static void multiply_slices(moe_scratch scratch, const moe_product &product,
                            const product_input &input, input_form form, product_result result)
{
    const moe_matrix &matrix = *product.matrix;
    const element each = element_of(form);
    const size_t row_bytes = matrix.cols * each.bytes;
    const int step = moe_slice_rows(scratch, matrix.rows, row_bytes);
    uint8_t *expanded = scratch.take<uint8_t>(step * row_bytes);
    for (int first = 0; first < matrix.rows; first += step) {
        moe_matrix slice = moe_rows_of(matrix, first, std::min(step, matrix.rows - first));
        moe_expand(scratch.gpu, expanded, slice, form);
        slice.type = each.type;
        slice.data = expanded;
        slice.stride = row_bytes;
        multiply(scratch.gpu, product.out + first, matrix.rows, slice, input, form, result);
    }
}

void moe_blas(moe_scratch scratch, const moe_product &product, const product_input &input,
              input_form form, product_result result)
{
    moe_gpu *gpu = scratch.gpu;
    const moe_matrix &matrix = *product.matrix;
    const element each = element_of(form);
    const bool divided = form == input_form::F16;

    if (divided && result == product_result::ADD)
        moe_rescale_rows(gpu, product.out, matrix.rows, input, true);
    if (matrix.type == each.type && address_bits(matrix) % each.bytes == 0)
        multiply(gpu, product.out, matrix.rows, matrix, input, form, result);
    else
        multiply_slices(scratch, product, input, form, result);
    if (divided)
        moe_rescale_rows(gpu, product.out, matrix.rows, input, false);
}
