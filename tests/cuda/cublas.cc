// D = epilogue(alpha * op(A) op(B) + beta * C), in column-major matrices.
#include <cublasLt.h>

#include <bit>
#include <cmath>
#include <map>

#include "arrays.h"

// NOLINTBEGIN(readability-identifier-naming,readability-inconsistent-declaration-parameter-name)
namespace {

using namespace standin;

// Any of the descriptors: its attributes, by their numbers.
using Object = std::map<int, int64_t>;

Object& object(void* handle) { return *static_cast<Object*>(handle); }

template <class Handle>
cublasStatus_t create(Handle* handle, Object attributes) {
  *handle = reinterpret_cast<Handle>(new Object(std::move(attributes)));
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t destroy(void* handle) {
  delete &object(handle);
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t set(void* handle, int attribute, const void* value, size_t size, bool is_wide) {
  if (size != (is_wide ? 8 : 4)) return CUBLAS_STATUS_INVALID_VALUE;
  std::memcpy(&(object(handle)[attribute] = 0), value, size);
  return CUBLAS_STATUS_SUCCESS;
}

// As [batch, columns, rows], or as [batch, rows, columns].
Strided matrices(const void* data, cublasLtMatrixLayout_t handle, bool by_columns) {
  Object& layout = object(handle);
  Strided x{
      data,
      layout[CUBLASLT_MATRIX_LAYOUT_TYPE] == CUDA_R_16F,
      {layout[CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT], layout[CUBLASLT_MATRIX_LAYOUT_COLS],
       layout[CUBLASLT_MATRIX_LAYOUT_ROWS]},
      {layout[CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET], layout[CUBLASLT_MATRIX_LAYOUT_LD], 1}};
  require(x.strides[1] >= x.dims[2], "a leading dimension is at least the number of rows");
  if (!by_columns) {
    std::swap(x.dims[1], x.dims[2]);
    std::swap(x.strides[1], x.strides[2]);
  }
  return x;
}

float activated(float x, int64_t epilogue) {
  if ((epilogue & CUBLASLT_EPILOGUE_RELU) != 0) return x > 0 ? x : 0;
  if ((epilogue & CUBLASLT_EPILOGUE_GELU) == 0) return x;
  return x / 2 * (1 + std::tanh(0.7978846F * (x + (0.044715F * x * x * x))));
}

}  // namespace

extern "C" {

const char* cublasLtGetStatusString(cublasStatus_t /*status*/) { return "the stand-in refused"; }

cublasStatus_t cublasLtCreate(cublasLtHandle_t* handle) { return create(handle, {}); }
cublasStatus_t cublasLtDestroy(cublasLtHandle_t handle) { return destroy(handle); }

cublasStatus_t cublasLtMatrixLayoutCreate(cublasLtMatrixLayout_t* layout, cudaDataType type,
                                          uint64_t rows, uint64_t columns, int64_t leading) {
  return create(layout, {{CUBLASLT_MATRIX_LAYOUT_TYPE, type},
                         {CUBLASLT_MATRIX_LAYOUT_ROWS, rows},
                         {CUBLASLT_MATRIX_LAYOUT_COLS, columns},
                         {CUBLASLT_MATRIX_LAYOUT_LD, leading},
                         {CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, 1}});
}
cublasStatus_t cublasLtMatrixLayoutDestroy(cublasLtMatrixLayout_t layout) {
  return destroy(layout);
}
cublasStatus_t cublasLtMatrixLayoutSetAttribute(cublasLtMatrixLayout_t layout,
                                                cublasLtMatrixLayoutAttribute_t name,
                                                const void* value, size_t size) {
  return set(layout, name, value, size, name == CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET);
}

cublasStatus_t cublasLtMatmulDescCreate(cublasLtMatmulDesc_t* product, cublasComputeType_t compute,
                                        cudaDataType_t scale) {
  require(compute == CUBLAS_COMPUTE_32F && scale == CUDA_R_32F,
          "sums are in float32, with no TF32");
  return create(product, {{CUBLASLT_MATMUL_DESC_EPILOGUE, CUBLASLT_EPILOGUE_DEFAULT}});
}
cublasStatus_t cublasLtMatmulDescDestroy(cublasLtMatmulDesc_t product) { return destroy(product); }
cublasStatus_t cublasLtMatmulDescSetAttribute(cublasLtMatmulDesc_t product,
                                              cublasLtMatmulDescAttributes_t name,
                                              const void* value, size_t size) {
  return set(product, name, value, size, name == CUBLASLT_MATMUL_DESC_BIAS_POINTER);
}

cublasStatus_t cublasLtMatmulPreferenceCreate(cublasLtMatmulPreference_t* wishes) {
  return create(wishes, {{CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, 256},
                         {CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, 256},
                         {CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, 256},
                         {CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, 256}});
}
cublasStatus_t cublasLtMatmulPreferenceDestroy(cublasLtMatmulPreference_t wishes) {
  return destroy(wishes);
}
cublasStatus_t cublasLtMatmulPreferenceSetAttribute(cublasLtMatmulPreference_t wishes,
                                                    cublasLtMatmulPreferenceAttributes_t name,
                                                    const void* value, size_t size) {
  return set(wishes, name, value, size, name == CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES);
}

// The algorithm needs all the alignment and workspace that it was allowed.
cublasStatus_t cublasLtMatmulAlgoGetHeuristic(
    cublasLtHandle_t /*handle*/, cublasLtMatmulDesc_t product, cublasLtMatrixLayout_t /*a*/,
    cublasLtMatrixLayout_t /*b*/, cublasLtMatrixLayout_t /*c*/, cublasLtMatrixLayout_t /*d*/,
    cublasLtMatmulPreference_t wishes, int /*room*/, cublasLtMatmulHeuristicResult_t* results,
    int* count) {
  if (refuses(object(product)[CUBLASLT_MATMUL_DESC_EPILOGUE] != CUBLASLT_EPILOGUE_DEFAULT)) {
    return CUBLAS_STATUS_NOT_SUPPORTED;
  }
  results[0] = {};
  for (int i = 0; i < 4; ++i) {
    results[0].algo.data[i] = object(wishes)[CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES + i];
  }
  results[0].algo.data[4] = object(wishes)[CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES];
  *count = 1;
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmul(cublasLtHandle_t /*handle*/, cublasLtMatmulDesc_t product,
                              const void* alpha, const void* a, cublasLtMatrixLayout_t a_layout,
                              const void* b, cublasLtMatrixLayout_t b_layout, const void* beta,
                              const void* c, cublasLtMatrixLayout_t c_layout, void* d,
                              cublasLtMatrixLayout_t d_layout,
                              const cublasLtMatmulAlgo_t* algorithm, void* workspace, size_t bytes,
                              cudaStream_t stream) {
  const uint64_t* needs = algorithm->data;
  require(is_aligned(a, needs[0]) && is_aligned(b, needs[1]) && is_aligned(c, needs[2]) &&
              is_aligned(d, needs[3]) && is_aligned(workspace, 256) && bytes >= needs[4],
          "cuBLASLt gets the alignment and workspace that it was promised");
  Object& how = object(product);
  const Strided left = matrices(a, a_layout, how[CUBLASLT_MATMUL_DESC_TRANSA] == CUBLAS_OP_T);
  const Strided right = matrices(b, b_layout, how[CUBLASLT_MATMUL_DESC_TRANSB] == CUBLAS_OP_N);
  const Strided addend = matrices(c, c_layout, true);
  const Strided result = matrices(d, d_layout, true);
  const int64_t batch = result.dims[0];
  const int64_t n = result.dims[1];
  const int64_t m = result.dims[2];
  const int64_t k = left.dims[2];
  require(left.dims == Ints{batch, m, k} && right.dims == Ints{batch, n, k} &&
              addend.dims == result.dims && k > 0 && left.is_half == result.is_half &&
              right.is_half == result.is_half && addend.is_half == result.is_half,
          "a product's matrices fit each other");
  const int64_t epilogue = how[CUBLASLT_MATMUL_DESC_EPILOGUE];
  const Strided bias{
      std::bit_cast<void*>(how[CUBLASLT_MATMUL_DESC_BIAS_POINTER]), result.is_half, {m}, {1}};
  const float scale = *static_cast<const float*>(alpha);
  const float share = *static_cast<const float*>(beta);
  ++counter(result.is_half ? "cublas float16" : "cublas float32");
  enqueue(stream, [=] {
    spoil(workspace, bytes);
    const Floats rows = left.read();
    const Floats columns = right.read();
    const Floats shift = (epilogue & CUBLASLT_EPILOGUE_BIAS) != 0 ? bias.read() : Floats(m);
    Floats sums = share != 0 ? addend.read() : Floats(batch * n * m);
    for (int64_t column = 0; column < batch * n; ++column) {
      for (int64_t i = 0; i < m; ++i) {
        const float sum = dot(&rows[((column / n * m) + i) * k], &columns[column * k], k);
        float& y = sums[(column * m) + i];
        y = activated((scale * sum) + (share * y) + shift[i], epilogue);
      }
    }
    result.write(sums);
  });
  return CUBLAS_STATUS_SUCCESS;
}
}
// NOLINTEND(readability-identifier-naming,readability-inconsistent-declaration-parameter-name)
