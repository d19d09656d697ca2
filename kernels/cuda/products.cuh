/*
 * The three ways to apply a matrix: mat-vec for few tokens, and tiles or cuBLAS for many. What
 * they take from a moe_scratch that is passed by value is free again when they return.
 */
#ifndef MOE_KERNELS_CUDA_PRODUCTS_CUH
#define MOE_KERNELS_CUDA_PRODUCTS_CUH

#include "kernels/cuda/inputs.cuh"

enum class product_result {
    STORE,
    ADD
};

/* An expert's address would keep a step from being replayed once the expert has moved. */
inline moe_matrix shape_of(moe_matrix matrix)
{
    matrix.data = matrix.scales = nullptr;
    return matrix;
}

/* project.cu chooses among them. */
bool moe_suits_matvec(const moe_gpu *gpu, const moe_product *products, int count, int tokens);
input_form moe_wide_form(const moe_gpu *gpu, const moe_matrix &matrix, int tokens);
void moe_project_wide(moe_scratch scratch, const moe_product *products, int count,
                      const product_input &input);
/* The input is already in the matrix's wide form. */
void moe_wide_product(moe_scratch scratch, const moe_product &product, const product_input &input,
                      product_result result);
/*
 * Cuts `rows` into even slices that fit what is left of the scratch: whole tiles, or else a power
 * of two, so that moe_rows_of() can take them.
 */
int moe_slice_rows(const moe_scratch &scratch, int rows, size_t row_bytes);

/* Mat-vec narrows its inputs itself. */
void moe_matvec(moe_gpu *gpu, const moe_product *products, int count, const product_input &input,
                product_result result);
/* hidden[token] = SiLU(gate * x) * (up * x) * sigmoid(gates[token]) */
void moe_matvec_hidden(moe_gpu *gpu, float *hidden, const moe_mlp &mlp, const float *gates,
                       const product_input &input);
/* Of one token, which each block norms for itself. Returns false if a block has no room for it. */
bool moe_matvec_normed(moe_gpu *gpu, const moe_norm &norm, const moe_product *products, int count);

/* A dense MLP that one token takes beside its experts, as if it were one more of them. */
struct shared_expert {
    const moe_mlp *mlp;
    const float *gate;
};

bool moe_matvec_takes_experts(const moe_gpu *gpu, const moe_experts &experts, int used);
void moe_matvec_experts(moe_scratch scratch, float *sum, const moe_experts &experts,
                        const moe_choice *choices, int used, const float *in, int tokens,
                        shared_expert shared = {});

constexpr int TILE_ROWS = 128, TILE_TOKENS = MOE_GROUP_CHOICES;

/* One matrix of each expert, applied to its choices. The output has a row for each, in order. */
struct routed_tiles {
    const moe_matrix *matrices; /* the first expert's, in the device's table */
    const moe_choice_group *groups;
    const int32_t *sorted; /* NULL if the input has a row for each choice too, and not each token */
    float *next_out; /* if not NULL, for each expert's next matrix, which is of the same kind */
    int group_count, first_choice, used;
    int first_row;
};

/* With `routed`, product.matrix gives only the type, and how many rows are wanted. */
void moe_tiles(moe_gpu *gpu, const moe_product &product, const product_input &input,
               product_result result, const routed_tiles &routed = {});

void moe_blas(moe_scratch scratch, const moe_product &product, const product_input &input,
              input_form form, product_result result);
/* Writes the matrix, without its scale, as dense rows of FLOATS, or if quantized or E4M3 of F16. */
void moe_expand(moe_gpu *gpu, void *out, const moe_matrix &matrix, input_form form);

#endif
