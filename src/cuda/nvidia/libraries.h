// cuBLASLt and cuDNN, behind the descriptions of cuda/calls.h.
#pragma once

#include <memory>
#include <span>

#include "cuda/calls.h"
#include "cuda/nvidia/gpu.h"

namespace ingot::cuda {

// A library's choice of kernels. It must outlive the graphs that capture it.
class Plan {
 public:
  virtual ~Plan() = default;
  virtual void run(std::span<void* const> pointers, std::span<std::byte> workspace,
                   cudaStream_t stream) const = 0;
};

// The library's handle, made when it is first needed. It outlives its plans.
using Handle = std::shared_ptr<void>;

// Null if the library has nothing for it within the workspace.
std::unique_ptr<Plan> make_plan(const Gemm& gemm, std::span<void* const> pointers,
                                int64_t workspace, Handle& cublas);
std::unique_ptr<Plan> make_plan(const OpGraph& graph, int64_t workspace, Handle& cudnn);

}  // namespace ingot::cuda
