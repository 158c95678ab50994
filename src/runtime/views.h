// Between tensors that own their memory and views of a caller's.
#pragma once

#include <algorithm>
#include <vector>

#include "runtime/model.h"

namespace ingot {

inline Tensor copy_of(const TensorView& view) {
  require_on_host("input", view);
  Tensor tensor(view.dtype, {view.dims.begin(), view.dims.end()});
  std::ranges::copy(checked_bytes("input", view), tensor.mutable_data());
  return tensor;
}

inline std::vector<TensorView> views_of(const NamedTensors& tensors) {
  std::vector<TensorView> views;
  for (const auto& [name, tensor] : tensors) views.push_back(view_of(name, tensor));
  return views;
}

}  // namespace ingot
