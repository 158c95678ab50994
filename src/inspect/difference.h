#pragma once

#include <string>

#include "core/tensor.h"

namespace ingot {

// How far a tensor is from the one that was expected.
struct Difference {
  std::string name;
  TensorType type;
  TensorType expected_type;
  double absolute = 0;  // the largest error; infinite where only one of the two is finite
  double relative = 0;  // that, over the largest finite magnitude that was expected
  int64_t nans = 0;
  int64_t expected_nans = 0;

  // Integers must be equal.
  bool exceeds(double tolerance) const {
    return type != expected_type || (is_float(type.dtype) ? relative > tolerance : absolute != 0);
  }
};

Difference difference_of(std::string name, const Tensor& actual, const Tensor& expected);

int64_t count_nans(const Tensor& tensor);

}  // namespace ingot
