// Size arithmetic that reports overflow instead of wrapping.
#pragma once

#include <cstdint>
#include <span>

#include "core/error.h"

namespace ingot {

inline int64_t checked_add(int64_t a, int64_t b) {
  int64_t sum = 0;
  if (__builtin_add_overflow(a, b, &sum)) throw InvalidArgument("size {} + {} overflows", a, b);
  return sum;
}

inline int64_t checked_mul(int64_t a, int64_t b) {
  int64_t product = 0;
  if (__builtin_mul_overflow(a, b, &product)) throw InvalidArgument("size {} * {} overflows", a, b);
  return product;
}

// The number of elements in a tensor with these dims.
inline int64_t checked_product(std::span<const int64_t> dims) {
  int64_t product = 1;
  for (const int64_t dim : dims) {
    if (dim < 0) throw InvalidArgument("size {} is negative", dim);
    product = checked_mul(product, dim);
  }
  return product;
}

// Rounds down. A zero divisor gives 0, which is what the sizes of empty tensors need.
inline int64_t floor_div(int64_t a, int64_t b) {
  if (b == 0) return 0;
  if (b == -1) return checked_mul(a, -1);
  return (a / b) - static_cast<int64_t>(a % b != 0 && (a < 0) != (b < 0));
}

// For a >= 0 and b > 0.
constexpr int64_t ceil_div(int64_t a, int64_t b) {
  return (a / b) + static_cast<int64_t>(a % b != 0);
}
constexpr int64_t round_up(int64_t a, int64_t multiple) { return ceil_div(a, multiple) * multiple; }

}  // namespace ingot
