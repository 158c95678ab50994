// Primitives that only change how data is addressed. The planner turns them into strides.
#pragma once

#include "graph/op.h"

namespace ingot {

struct Reshape {
  static constexpr std::string_view kName = "Reshape";
  Shape shape;

  auto fields() { return std::tie(shape); }
  Types infer(Inference& in) const;
};

// Axis i of the result is axis permutation[i] of the input.
struct Transpose {
  static constexpr std::string_view kName = "Transpose";
  Ints permutation;

  auto fields() { return std::tie(permutation); }
  Types infer(Inference& in) const;
};

// Along every axis, `sizes` elements from `starts`, `steps` apart. A step may be negative.
struct Slice {
  static constexpr std::string_view kName = "Slice";
  Shape starts;
  Shape sizes;
  Shape steps;

  auto fields() { return std::tie(starts, sizes, steps); }
  Types infer(Inference& in) const;
};

// Repeats axes of size 1. The input has the rank of `shape`.
struct Expand {
  static constexpr std::string_view kName = "Expand";
  Shape shape;

  auto fields() { return std::tie(shape); }
  Types infer(Inference& in) const;
};

// Passes its input on, and fails the run unless the condition holds.
struct Require {
  static constexpr std::string_view kName = "Require";
  Condition condition;

  auto fields() { return std::tie(condition); }
  Types infer(Inference& in) const;
};

}  // namespace ingot
