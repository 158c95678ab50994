// cuBLASLt is column-major, so it is asked for the transposed result: b' a'.
#include <cublasLt.h>

#include "cuda/nvidia/libraries.h"

namespace ingot::cuda {
namespace {

void check(cublasStatus_t status) {
  if (status == CUBLAS_STATUS_SUCCESS) return;
  throw RunError("cuBLASLt failed: {}", cublasLtGetStatusString(status));
}

using Layout = Owned<cublasLtMatrixLayout_t, cublasLtMatrixLayoutDestroy>;

// The type of `value` must be the one that cublasLt.h states for the attribute.
template <auto kSet, class T>
void set(const auto& owner, auto attribute, T value) {
  check(kSet(owner.get(), attribute, static_cast<const void*>(&value), sizeof(T)));
}

Layout layout_of(const Gemm& gemm, const Gemm::Matrix& matrix, int64_t rows, int64_t columns) {
  if (!matrix.is_transposed) std::swap(rows, columns);
  cublasLtMatrixLayout_t made = nullptr;
  check(cublasLtMatrixLayoutCreate(&made, gemm.dtype == DType::F16 ? CUDA_R_16F : CUDA_R_32F, rows,
                                   columns, matrix.leading));
  Layout layout(made);
  constexpr auto kSet = cublasLtMatrixLayoutSetAttribute;
  set<kSet, int32_t>(layout, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, gemm.batch);
  set<kSet, int64_t>(layout, CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, matrix.batch_stride);
  return layout;
}

cublasLtEpilogue_t epilogue_of(const Gemm& gemm) {
  switch (gemm.activation) {
    case Activation::Relu:
      return gemm.has_bias ? CUBLASLT_EPILOGUE_RELU_BIAS : CUBLASLT_EPILOGUE_RELU;
    case Activation::Gelu:
      return gemm.has_bias ? CUBLASLT_EPILOGUE_GELU_BIAS : CUBLASLT_EPILOGUE_GELU;
    default: return gemm.has_bias ? CUBLASLT_EPILOGUE_BIAS : CUBLASLT_EPILOGUE_DEFAULT;
  }
}

class GemmPlan final : public Plan {
 public:
  GemmPlan(const Gemm& gemm, cublasLtHandle_t handle)
      : gemm_(gemm),
        handle_(handle),
        first_(layout_of(gemm, gemm.b, gemm.depth, gemm.columns)),
        second_(layout_of(gemm, gemm.a, gemm.rows, gemm.depth)),
        residual_(layout_of(gemm, gemm.residual, gemm.rows, gemm.columns)),
        result_(layout_of(gemm, gemm.result, gemm.rows, gemm.columns)) {
    // This type of computation never uses TF32.
    cublasLtMatmulDesc_t made = nullptr;
    check(cublasLtMatmulDescCreate(&made, CUBLAS_COMPUTE_32F, CUDA_R_32F));
    product_.reset(made);
    const auto operation = [](const Gemm::Matrix& matrix) {
      return matrix.is_transposed ? CUBLAS_OP_T : CUBLAS_OP_N;
    };
    set<kSetProduct, int32_t>(product_, CUBLASLT_MATMUL_DESC_TRANSA, operation(gemm.b));
    set<kSetProduct, int32_t>(product_, CUBLASLT_MATMUL_DESC_TRANSB, operation(gemm.a));
    set<kSetProduct, uint32_t>(product_, CUBLASLT_MATMUL_DESC_EPILOGUE, epilogue_of(gemm));
  }

  bool choose(std::span<void* const> pointers, int64_t workspace) {
    set_bias(pointers);  // the choice depends on its alignment
    cublasLtMatmulPreference_t made = nullptr;
    check(cublasLtMatmulPreferenceCreate(&made));
    const Owned<cublasLtMatmulPreference_t, cublasLtMatmulPreferenceDestroy> wishes(made);
    constexpr auto kSet = cublasLtMatmulPreferenceSetAttribute;
    set<kSet, uint64_t>(wishes, CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, workspace);
    // The other schemes round partial sums to the result's dtype.
    set<kSet, uint32_t>(wishes, CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK,
                        CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE);
    set<kSet, uint32_t>(wishes, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, gemm_.b.alignment);
    set<kSet, uint32_t>(wishes, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, gemm_.a.alignment);
    set<kSet, uint32_t>(wishes, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES,
                        gemm_.residual.alignment);
    set<kSet, uint32_t>(wishes, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, gemm_.result.alignment);
    int count = 0;
    const cublasStatus_t status =
        cublasLtMatmulAlgoGetHeuristic(handle_, product_.get(), first_.get(), second_.get(),
                                       residual_.get(), result_.get(), made, 1, &choice_, &count);
    if (status == CUBLAS_STATUS_NOT_SUPPORTED || status == CUBLAS_STATUS_INVALID_VALUE)
      return false;
    check(status);
    return count == 1 && choice_.state == CUBLAS_STATUS_SUCCESS;
  }

 private:
  static constexpr auto kSetProduct = cublasLtMatmulDescSetAttribute;

  void set_bias(std::span<void* const> pointers) const {
    set<kSetProduct, const void*>(product_, CUBLASLT_MATMUL_DESC_BIAS_POINTER,
                                  pointers[Gemm::kBias]);
  }

  void run(std::span<void* const> pointers, std::span<std::byte> workspace,
           cudaStream_t stream) const override {
    set_bias(pointers);
    const float beta = gemm_.has_residual ? 1 : 0;
    check(cublasLtMatmul(handle_, product_.get(), &gemm_.scale, pointers[Gemm::kB], first_.get(),
                         pointers[Gemm::kA], second_.get(), &beta, pointers[Gemm::kResidual],
                         residual_.get(), pointers[Gemm::kResult], result_.get(), &choice_.algo,
                         workspace.data(), workspace.size(), stream));
  }

  Gemm gemm_;
  cublasLtHandle_t handle_;
  Layout first_;
  Layout second_;
  Layout residual_;
  Layout result_;
  Owned<cublasLtMatmulDesc_t, cublasLtMatmulDescDestroy> product_;
  cublasLtMatmulHeuristicResult_t choice_{};
};

}  // namespace

std::unique_ptr<Plan> make_plan(const Gemm& gemm, std::span<void* const> pointers,
                                int64_t workspace, Handle& cublas) {
  if (!cublas) {
    cublasLtHandle_t made = nullptr;
    check(cublasLtCreate(&made));
    cublas = {made, cublasLtDestroy};
  }
  auto plan = std::make_unique<GemmPlan>(gemm, static_cast<cublasLtHandle_t>(cublas.get()));
  return plan->choose(pointers, workspace) ? std::move(plan) : nullptr;
}

}  // namespace ingot::cuda
