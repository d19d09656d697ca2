/* cuBLAS: handles, and the checks on cublasGemmEx. */
#include <cublas_v2.h>
#include <stdlib.h>

#include "engine/base/numbers.h"
#include "tests/emulator/runtime/gemm.h"
#include "tests/emulator/runtime/runtime.h"

#define WORKSPACE_ALIGNMENT 256
#define SCRIBBLED_BYTES (16 * EMU_KIB) /* of the workspace, by each product */

struct cublasContext {
    struct cublasContext *next;
    emu_card *card;
    bool destroyed;
    cudaStream_t stream;
    uint64_t workspace;
    size_t workspace_bytes;
};

/* An operand as the caller gave it. */
typedef struct {
    const char *name;
    uint64_t address;
    cudaDataType type;
    cublasOperation_t operation;
    int rows, columns, stride; /* before the operation */
} operand;

typedef struct {
    emu_work work;
    emu_gemm gemm;
    emu_region output;
    const emu_block *workspace_block;
    uint64_t workspace;
    size_t scribbled;
    bool doomed;
} gemm_work;

static const struct {
    cublasComputeType_t compute;
    cudaDataType input, output;
} combinations[] = {
    {CUBLAS_COMPUTE_32F, CUDA_R_32F, CUDA_R_32F},   {CUBLAS_COMPUTE_32F, CUDA_R_16F, CUDA_R_32F},
    {CUBLAS_COMPUTE_32F, CUDA_R_16F, CUDA_R_16F},   {CUBLAS_COMPUTE_32F, CUDA_R_16BF, CUDA_R_32F},
    {CUBLAS_COMPUTE_32F, CUDA_R_16BF, CUDA_R_16BF}, {CUBLAS_COMPUTE_32F, CUDA_R_8I, CUDA_R_32F},
    {CUBLAS_COMPUTE_32I, CUDA_R_8I, CUDA_R_32I},
};

static cublasHandle_t handles;

#define REFUSE(status, ...) (emu_refuse(cudaSuccess, __VA_ARGS__), CUBLAS_STATUS_##status)

static cublasStatus_t enter(const char *call, cublasHandle_t handle)
{
    if (emu_enter(call, EMU_NEEDS_DRIVER))
        return CUBLAS_STATUS_NOT_INITIALIZED;
    if (emu_outside_capture())
        return CUBLAS_STATUS_EXECUTION_FAILED;
    cublasHandle_t known = handles;
    while (known && (known != handle || known->destroyed))
        known = known->next;
    if (!known)
        return REFUSE(NOT_INITIALIZED, "the handle was destroyed or never made");
    if (known->card != emu_current_card())
        return REFUSE(EXECUTION_FAILED, "the handle belongs to card %d, and the current card is %d",
                      known->card->index, emu_current_card()->index);
    return CUBLAS_STATUS_SUCCESS;
}

static cublasStatus_t leave(cublasStatus_t status)
{
    emu_leave(cudaSuccess);
    return status;
}

cublasStatus_t cublasCreate_v2(cublasHandle_t *handle)
{
    if (emu_enter(__func__, EMU_NEEDS_CONTEXT))
        return leave(CUBLAS_STATUS_NOT_INITIALIZED);
    if (emu_take(emu_current_card(), emu_settings.cublas_bytes, "cublas"))
        return leave(CUBLAS_STATUS_ALLOC_FAILED);
    *handle = emu_new(sizeof(**handle));
    **handle = (struct cublasContext){.next = handles, .card = emu_current_card()};
    handles = *handle;
    return leave(CUBLAS_STATUS_SUCCESS);
}

cublasStatus_t cublasDestroy_v2(cublasHandle_t handle)
{
    const cublasStatus_t status = enter(__func__, handle);
    if (!status) {
        emu_drain(handle->card);
        emu_give_back(handle->card, emu_settings.cublas_bytes);
        handle->destroyed = true;
    }
    return leave(status);
}

cublasStatus_t cublasSetStream_v2(cublasHandle_t handle, cudaStream_t stream)
{
    const cublasStatus_t status = enter(__func__, handle);
    if (!status) {
        handle->stream = stream;
        handle->workspace = 0;
    }
    return leave(status);
}

static cublasStatus_t set_workspace(cublasHandle_t handle, uint64_t address, size_t size)
{
    if (address % WORKSPACE_ALIGNMENT)
        return REFUSE(INVALID_VALUE, "the workspace is not aligned to 256 bytes");
    handle->workspace = address;
    handle->workspace_bytes = size;
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasSetWorkspace_v2(cublasHandle_t handle, void *workspace, size_t size)
{
    return leave(enter(__func__, handle) ?: set_workspace(handle, (uintptr_t)workspace, size));
}

/* The modes that it takes leave every sum in 32 bits, as it is here in any case. */
static cublasStatus_t check_mode(cublasMath_t mode)
{
    const int basic = (int)mode & ~(int)CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION;
    if (basic != CUBLAS_DEFAULT_MATH && basic != CUBLAS_PEDANTIC_MATH)
        return REFUSE(INVALID_VALUE, "math mode %d is not modelled", mode);
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasSetMathMode(cublasHandle_t handle, cublasMath_t mode)
{
    return leave(enter(__func__, handle) ?: check_mode(mode));
}

static cublasStatus_t check_shape(const operand *matrix)
{
    if (matrix->operation > CUBLAS_OP_C)
        return REFUSE(INVALID_VALUE, "%s has operation %d", matrix->name, matrix->operation);
    if (matrix->rows < 0 || matrix->columns < 0 || matrix->stride < (matrix->rows ?: 1))
        return REFUSE(INVALID_VALUE, "%s is %d x %d with a leading dimension of %d", matrix->name,
                      matrix->rows, matrix->columns, matrix->stride);
    return CUBLAS_STATUS_SUCCESS;
}

static cublasStatus_t check_types(const operand *a, const operand *b, const operand *c,
                                  cublasComputeType_t compute)
{
    for (int i = 0; i < MOE_COUNT(combinations); i++) {
        if (combinations[i].compute != compute || combinations[i].input != a->type ||
            a->type != b->type || combinations[i].output != c->type)
            continue;
        if (a->type == CUDA_R_16BF && emu_current_card()->model->capability < 80)
            return REFUSE(NOT_SUPPORTED, "bfloat16 is not to be relied on before sm_80");
        if (a->type == CUDA_R_8I && (a->address | b->address | a->stride | b->stride) % 4)
            return REFUSE(NOT_SUPPORTED, "int8 needs A, B, lda and ldb to be multiples of 4");
        return CUBLAS_STATUS_SUCCESS;
    }
    return REFUSE(NOT_SUPPORTED, "types %d, %d and %d with compute type %d are not supported",
                  a->type, b->type, c->type, compute);
}

static size_t extent(const operand *matrix)
{
    if (!matrix->rows || !matrix->columns)
        return 0;
    return ((size_t)matrix->stride * (matrix->columns - 1) + matrix->rows) *
           emu_element_bytes(matrix->type);
}

/* Real cuBLAS would start its kernel, and the card would fail. */
static bool locate(emu_matrix *found, const operand *matrix)
{
    emu_card *card = emu_current_card();
    *found = (emu_matrix){NULL, matrix->type, matrix->stride, matrix->operation != CUBLAS_OP_N};
    if (!extent(matrix))
        return true;
    const emu_block *block = emu_reach(card, matrix->address, extent(matrix));
    if (!block)
        emu_break(card, cudaErrorIllegalAddress, "%s: %s", matrix->name,
                  emu_why_unreachable(card, matrix->address, extent(matrix)));
    else if (matrix->address % emu_element_bytes(matrix->type))
        emu_break(card, cudaErrorMisalignedAddress, "%s is misaligned", matrix->name);
    else
        found->bytes = emu_bytes(block, matrix->address);
    return found->bytes;
}

static bool overlap(const operand *a, const operand *b)
{
    return a->address < b->address + extent(b) && b->address < a->address + extent(a);
}

static void run_gemm(emu_work *work, emu_card *card)
{
    const gemm_work *queued = (const gemm_work *)work;
    const emu_gemm *gemm = &queued->gemm;
    const char *name = "cublasGemmEx";
    if (queued->doomed) {
        emu_fail_launch(card, name);
        return;
    }
    if (emu_settings.trace)
        emu_report("launch", "\"card\":%d,\"kernel\":\"%s\",\"m\":%zu,\"n\":%zu,\"k\":%zu",
                   card->index, name, gemm->m, gemm->n, gemm->k);
    if (emu_settings.skip_kernels)
        return;
    emu_fill(queued->workspace_block, queued->workspace, 0xff, queued->scribbled);
    if (emu_kernel_is_wrong(name))
        emu_watch(&queued->output);
    emu_multiply(gemm);
    emu_spoil_watched();
    const size_t read = (gemm->m + gemm->n) * gemm->k * emu_element_bytes(gemm->a.type);
    emu_totals.device_bytes_read += read;
    emu_totals.device_sector_bytes += emu_settings.traffic ? read : 0;
    emu_totals.device_bytes_fetched += emu_settings.traffic ? read : 0;
}

static cublasStatus_t queue_gemm(cublasHandle_t handle, emu_gemm *gemm, const operand *a,
                                 const operand *b, const operand *c)
{
    if (!gemm->m || !gemm->n)
        return CUBLAS_STATUS_SUCCESS;
    if (handle->card->sticky || emu_check_stream(handle->stream))
        return CUBLAS_STATUS_EXECUTION_FAILED;
    const emu_block *workspace =
        emu_reach(handle->card, handle->workspace, handle->workspace_bytes);
    if (!workspace)
        return REFUSE(EXECUTION_FAILED, "there is no workspace; cublasSetStream forgets it");
    if (!locate(&gemm->a, a) || !locate(&gemm->b, b) || !locate(&gemm->c, c))
        return CUBLAS_STATUS_EXECUTION_FAILED;
    if (overlap(a, c) || overlap(b, c))
        return REFUSE(EXECUTION_FAILED, "C overlaps A or B");

    emu_totals.launches++;
    gemm_work *queued = emu_new(sizeof(*queued));
    *queued = (gemm_work){
        .work = {.run = run_gemm},
        .gemm = *gemm,
        .output = {.size = extent(c), .bytes = gemm->c.bytes},
        .workspace_block = workspace,
        .workspace = handle->workspace,
        .scribbled = moe_least_size(handle->workspace_bytes, SCRIBBLED_BYTES),
        .doomed = emu_launch_is_doomed(),
    };
    emu_queue(handle->stream, &queued->work);
    return CUBLAS_STATUS_SUCCESS;
}

static double scalar(const void *value, cublasComputeType_t compute)
{
    return compute == CUBLAS_COMPUTE_32I ? (double)*(const int32_t *)value : *(const float *)value;
}

cublasStatus_t cublasGemmEx(cublasHandle_t handle, cublasOperation_t transa,
                            cublasOperation_t transb, int m, int n, int k, const void *alpha,
                            const void *A, cudaDataType Atype, int lda, const void *B,
                            cudaDataType Btype, int ldb, const void *beta, void *C,
                            cudaDataType Ctype, int ldc, cublasComputeType_t compute,
                            cublasGemmAlgo_t algorithm)
{
    const operand a = {"A", (uintptr_t)A, Atype, transa, transa ? k : m, transa ? m : k, lda};
    const operand b = {"B", (uintptr_t)B, Btype, transb, transb ? n : k, transb ? k : n, ldb};
    const operand c = {"C", (uintptr_t)C, Ctype, CUBLAS_OP_N, m, n, ldc};
    cublasStatus_t status = enter(__func__, handle) ?: check_shape(&a) ?: check_shape(&b);
    if (status || (status = check_shape(&c) ?: check_types(&a, &b, &c, compute)))
        return leave(status);
    if (!alpha || !beta)
        return leave(REFUSE(INVALID_VALUE, "alpha or beta is NULL"));
    if (algorithm != CUBLAS_GEMM_DEFAULT && algorithm != CUBLAS_GEMM_DEFAULT_TENSOR_OP)
        return leave(REFUSE(NOT_SUPPORTED, "algorithm %d is not modelled", algorithm));
    emu_gemm gemm = {m, n, k, .alpha = scalar(alpha, compute), .beta = scalar(beta, compute)};
    return leave(queue_gemm(handle, &gemm, &a, &b, &c));
}

const char *cublasGetStatusString(cublasStatus_t status)
{
    switch (status) {
    case CUBLAS_STATUS_SUCCESS:
        return "success";
    case CUBLAS_STATUS_NOT_INITIALIZED:
        return "the library was not initialized";
    case CUBLAS_STATUS_ALLOC_FAILED:
        return "the resource allocation failed";
    case CUBLAS_STATUS_INVALID_VALUE:
        return "an unsupported value or parameter was passed to the function";
    case CUBLAS_STATUS_EXECUTION_FAILED:
        return "the function failed to launch on the GPU";
    case CUBLAS_STATUS_NOT_SUPPORTED:
        return "the requested functionality is not supported";
    default:
        return "<unknown>";
    }
}
