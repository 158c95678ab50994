#pragma once

#include "graph/ops/map.h"
#include "runtime/evaluate.h"

namespace ingot {

// The tensor itself, if it has that dtype.
inline Tensor cast_tensor(const Tensor& tensor, DType to) {
  if (tensor.dtype() == to) return tensor;
  return evaluate_op(Map{{1, {{Fn::Cast, to, {0}}}}}, {&tensor, 1})[0];
}

// Storage types become float32.
inline Tensor computable(const Tensor& tensor) {
  return is_storage_only(tensor.dtype()) ? cast_tensor(tensor, DType::F32) : tensor;
}

}  // namespace ingot
