// Primitives that copy elements without looking at them.
#pragma once

#include "graph/op.h"

namespace ingot {

struct Concat {
  static constexpr std::string_view kName = "Concat";
  int64_t axis = 0;

  auto fields() { return std::tie(axis); }
  Types infer(Inference& in) const;
};

// Replaces an axis of the data by the axes of the I32 or I64 indices. A negative index counts from
// the end, and one out of range fails the run.
struct Gather {
  static constexpr std::string_view kName = "Gather";
  int64_t axis = 0;

  auto fields() { return std::tie(axis); }
  Types infer(Inference& in) const;
};

}  // namespace ingot
