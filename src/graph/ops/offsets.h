// A limit that keeps the index arithmetic of kernels far from overflow.
#pragma once

#include "graph/inference.h"

namespace ingot {

inline constexpr int64_t kMostOffset = (int64_t{1} << 31) - 1;

inline void require_modest(const Shape& padding, Inference& in) {
  for (const Dim& amount : padding) {
    in.require_at_most(max(amount, -amount), kMostOffset, "the padding is past its limit");
  }
}

}  // namespace ingot
