// Products on cuBLASLt. It counts by columns, so it is asked for the transposed result, from the
// transposed operands in the other order.
#include <cublasLt.h>

#include "devices/cuda/module/common.h"

enum {
  MOST_MATRICES = 65535, // in one call, which is the height of a grid
  MOST_GUESSES = 8,
  // The first guess is for a GPU with nothing else to do. From this size on, larger tiles take
  // about as long, and leave more of it to the other requests.
  LEAST_BUSY_MULTIPLICATIONS = 30000000,
};

#define TRY(call)                                                                                  \
  do {                                                                                             \
    cublasStatus_t status_ = (call);                                                               \
    if (status_ != CUBLAS_STATUS_SUCCESS) {                                                        \
      return status_;                                                                              \
    }                                                                                              \
  } while (0)

#define SET(function, object, attribute, type, value)                                              \
  TRY(function((object), (attribute), &(type){(value)}, sizeof(type)))

static const iq_gpu_error *describe(cublasStatus_t status) {
  if (status == CUBLAS_STATUS_SUCCESS) {
    return NULL;
  }
  iq_code other = status == CUBLAS_STATUS_NOT_SUPPORTED ? IQ_UNSUPPORTED : IQ_SYSTEM_ERROR;
  return iq_gpu_fail(status == CUBLAS_STATUS_ALLOC_FAILED ? IQ_OUT_OF_MEMORY : other,
                     "cuBLASLt failed: %s", cublasLtGetStatusString(status));
}

const iq_gpu_error *iq_open_products(iq_gpu *gpu) {
  return describe(cublasLtCreate(&gpu->products));
}

// Some of a batch's matrices.
typedef struct operand {
  cublasLtMatrixLayoutOpaque_t layout;
  char *data;
  uint32_t alignment;
} operand;

typedef struct stretch {
  int64_t first;
  int32_t count;
} stretch;

static cublasStatus_t lay_out(const iq_gpu_matrix *matrix, iq_type type, int64_t rows,
                              int64_t columns, stretch some, operand *out) {
  int64_t size = type == IQ_F32 ? 4 : 2;
  cudaDataType kind = type == IQ_F32 ? CUDA_R_32F : type == IQ_F16 ? CUDA_R_16F : CUDA_R_16BF;
  out->data += some.first * matrix->batch_stride * size;
  out->alignment = iq_alignment_of((uintptr_t)out->data | (uintptr_t)(matrix->stride * size) |
                                   (uintptr_t)(matrix->batch_stride * size));
  TRY(cublasLtMatrixLayoutInit(&out->layout, kind,
                               (uint64_t)(matrix->is_transposed ? rows : columns),
                               (uint64_t)(matrix->is_transposed ? columns : rows), matrix->stride));
  SET(cublasLtMatrixLayoutSetAttribute, &out->layout, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, int32_t,
      some.count);
  SET(cublasLtMatrixLayoutSetAttribute, &out->layout, CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET,
      int64_t, matrix->batch_stride);
  return CUBLAS_STATUS_SUCCESS;
}

static cublasStatus_t describe_work(const iq_gpu_launch *launch, cublasLtMatmulDesc_t work) {
  const iq_gpu_product *product = &launch->product;
  void *bias = launch->operands[IQ_GPU_BIAS];
  bool rounds = product->may_round && product->type == IQ_F32;
  TRY(cublasLtMatmulDescInit(work, rounds ? CUBLAS_COMPUTE_32F_FAST_TF32 : CUBLAS_COMPUTE_32F,
                             CUDA_R_32F));
  SET(cublasLtMatmulDescSetAttribute, work, CUBLASLT_MATMUL_DESC_TRANSA, int32_t,
      product->right.is_transposed ? CUBLAS_OP_T : CUBLAS_OP_N);
  SET(cublasLtMatmulDescSetAttribute, work, CUBLASLT_MATMUL_DESC_TRANSB, int32_t,
      product->left.is_transposed ? CUBLAS_OP_T : CUBLAS_OP_N);
  if (bias) {
    SET(cublasLtMatmulDescSetAttribute, work, CUBLASLT_MATMUL_DESC_EPILOGUE, uint32_t,
        product->rectifies ? CUBLASLT_EPILOGUE_RELU_BIAS : CUBLASLT_EPILOGUE_BIAS);
    SET(cublasLtMatmulDescSetAttribute, work, CUBLASLT_MATMUL_DESC_BIAS_POINTER, void *, bias);
  }
  return CUBLAS_STATUS_SUCCESS;
}

static bool has_large_tiles(const cublasLtMatmulAlgo_t *algorithm) {
  uint32_t tile = 0;
  cublasLtMatmulAlgoConfigGetAttribute(algorithm, CUBLASLT_ALGO_CONFIG_TILE_ID, &tile, sizeof tile,
                                       &(size_t){0});
  return tile >= CUBLASLT_MATMUL_TILE_64x64;
}

// One of the library's own guesses, with no trial runs. The engine has already split the depth if
// that pays.
static cublasStatus_t choose(const iq_gpu *gpu, cublasLtMatmulDesc_t work, operand *operands,
                             bool wants_large_tiles, cublasLtMatmulHeuristicResult_t *out_choice) {
  cublasLtMatmulPreferenceOpaque_t wishes;
  TRY(cublasLtMatmulPreferenceInit(&wishes));
  SET(cublasLtMatmulPreferenceSetAttribute, &wishes, CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES,
      uint64_t, IQ_WORKSPACE_BYTES);
  SET(cublasLtMatmulPreferenceSetAttribute, &wishes, CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK,
      uint32_t, CUBLASLT_REDUCTION_SCHEME_NONE);
  for (int i = 0; i < 4; i++) {
    SET(cublasLtMatmulPreferenceSetAttribute, &wishes,
        CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES + i, uint32_t, operands[i].alignment);
  }
  int found = 0;
  cublasLtMatmulHeuristicResult_t guesses[MOST_GUESSES];
  TRY(cublasLtMatmulAlgoGetHeuristic(gpu->products, work, &operands[0].layout, &operands[1].layout,
                                     &operands[2].layout, &operands[3].layout, &wishes,
                                     wants_large_tiles ? MOST_GUESSES : 1, guesses, &found));
  int chosen = 0;
  while (chosen < found && !has_large_tiles(&guesses[chosen].algo)) {
    chosen++;
  }
  *out_choice = guesses[chosen < found ? chosen : 0];
  return found ? CUBLAS_STATUS_SUCCESS : CUBLAS_STATUS_NOT_SUPPORTED;
}

static cublasStatus_t multiply(iq_gpu_stream *stream, const iq_gpu_launch *launch, stretch some) {
  const iq_gpu_product *product = &launch->product;
  char *residual = launch->operands[2];
  char *result = launch->operands[IQ_GPU_RESULT];
  operand operands[] = {{.data = launch->operands[1]},
                        {.data = launch->operands[0]},
                        {.data = residual ? residual : result},
                        {.data = result}};
  TRY(lay_out(&product->right, product->type, product->depth, product->columns, some,
              &operands[0]));
  TRY(lay_out(&product->left, product->type, product->rows, product->depth, some, &operands[1]));
  TRY(lay_out(&product->result, IQ_F32, product->rows, product->columns, some, &operands[2]));
  TRY(lay_out(&product->result, IQ_F32, product->rows, product->columns, some, &operands[3]));
  cublasLtMatmulDescOpaque_t work;
  cublasLtMatmulHeuristicResult_t choice;
  TRY(describe_work(launch, &work));
  bool is_plain = product->type == IQ_F32 && !product->may_round;
  TRY(choose(stream->gpu, &work, operands,
             is_plain && launch->count > LEAST_BUSY_MULTIPLICATIONS / product->depth, &choice));
  return cublasLtMatmul(stream->gpu->products, &work, &(float){1}, operands[0].data,
                        &operands[0].layout, operands[1].data, &operands[1].layout,
                        &(float){residual != NULL}, operands[2].data, &operands[2].layout,
                        operands[3].data, &operands[3].layout, &choice.algo, stream->workspace,
                        IQ_WORKSPACE_BYTES, stream->handle);
}

const iq_gpu_error *iq_start_product(iq_gpu_stream *stream, const iq_gpu_launch *launch) {
  cublasStatus_t status = CUBLAS_STATUS_SUCCESS;
  for (int64_t first = 0; !status && first < launch->product.batch; first += MOST_MATRICES) {
    int64_t rest = launch->product.batch - first;
    status = multiply(stream, launch,
                      (stretch){first, rest < MOST_MATRICES ? (int32_t)rest : MOST_MATRICES});
  }
  return describe(status);
}
