#include "core/shape.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <numeric>

namespace ingot {

Dim element_count(std::span<const Dim> shape) {
  Dim count = 1;
  for (const Dim& dim : shape) count = count * dim;
  return count;
}

bool is_constant(std::span<const Dim> shape) {
  return std::ranges::all_of(shape, &Dim::is_constant);
}

Ints to_ints(std::span<const Dim> shape) {
  Ints dims;
  dims.reserve(shape.size());
  for (const Dim& dim : shape) dims.push_back(dim.value());
  return dims;
}

Shape to_shape(std::span<const int64_t> dims) { return {dims.begin(), dims.end()}; }

Shape dense_strides(std::span<const Dim> shape) {
  Shape strides(shape.size(), 1);
  for (size_t axis = shape.size(); axis-- > 1;) strides[axis - 1] = strides[axis] * shape[axis];
  return strides;
}

Ints identity_permutation(int64_t rank) {
  Ints permutation(rank);
  std::ranges::iota(permutation, 0);
  return permutation;
}

Ints inverse_permutation(std::span<const int64_t> permutation) {
  Ints inverse(permutation.size());
  for (int64_t axis = 0; axis < std::ssize(permutation); ++axis) inverse[permutation[axis]] = axis;
  return inverse;
}

std::string to_string(std::span<const Dim> shape) {
  return fmt::format("[{}]", fmt::join(shape, ","));
}

std::string to_string(std::span<const int64_t> dims) {
  return fmt::format("[{}]", fmt::join(dims, ","));
}

std::string format_as(const TensorType& type) {
  return fmt::format("{}{}", type.dtype, to_string(type.shape));
}

}  // namespace ingot
