#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <tuple>
#include <vector>

#include "core/dim.h"
#include "core/dtype.h"

namespace ingot {

inline constexpr int kMaxRank = 16;

using Shape = std::vector<Dim>;
using Ints = std::vector<int64_t>;

Dim element_count(std::span<const Dim> shape);
bool is_constant(std::span<const Dim> shape);
// Throws Unsupported if a dim is symbolic.
Ints to_ints(std::span<const Dim> shape);
Shape to_shape(std::span<const int64_t> dims);
// In elements, for row-major storage.
Shape dense_strides(std::span<const Dim> shape);

Ints identity_permutation(int64_t rank);
Ints inverse_permutation(std::span<const int64_t> permutation);

// result[i] = items[permutation[i]]
template <class T>
std::vector<T> permuted(const std::vector<T>& items, std::span<const int64_t> permutation) {
  std::vector<T> result;
  result.reserve(permutation.size());
  for (const int64_t from : permutation) result.push_back(items[from]);
  return result;
}

// Such as "[batch,3,224,224]".
std::string to_string(std::span<const Dim> shape);
std::string to_string(std::span<const int64_t> dims);

struct TensorType {
  DType dtype = DType::F32;
  Shape shape;

  int64_t rank() const { return std::ssize(shape); }
  // A negative axis counts from the end.
  const Dim& dim(int64_t axis) const { return shape[axis < 0 ? axis + rank() : axis]; }

  bool operator==(const TensorType&) const = default;
  auto fields() { return std::tie(dtype, shape); }
};

std::string format_as(const TensorType& type);

}  // namespace ingot
