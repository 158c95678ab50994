#pragma once

#include "graph/op.h"

namespace ingot {

// Reduces the axes, which ascend, to size 1.
struct Reduce {
  enum class Kind : uint8_t { Sum, Mean, Product, Min, Max };

  static constexpr std::string_view kName = "Reduce";
  Kind kind = Kind::Sum;
  Ints axes;

  auto fields() { return std::tie(kind, axes); }
  Types infer(Inference& in) const;
};
constexpr Reduce::Kind last_value(Reduce::Kind /*tag*/) { return Reduce::Kind::Max; }

}  // namespace ingot
