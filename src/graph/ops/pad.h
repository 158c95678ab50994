#pragma once

#include "graph/op.h"

namespace ingot {

// Adds elements at both ends of each axis. Negative amounts remove elements, before any are added.
// Mode Constant has a second input: the value, of rank 0.
struct Pad {
  enum class Mode : uint8_t { Constant, Reflect, Edge, Wrap };

  static constexpr std::string_view kName = "Pad";
  Mode mode = Mode::Constant;
  Shape before;
  Shape after;

  auto fields() { return std::tie(mode, before, after); }
  Types infer(Inference& in) const;

  // The same operation for an input whose axis i is the old axis p[i].
  Pad permuted(const Ints& p) const {
    return {mode, ingot::permuted(before, p), ingot::permuted(after, p)};
  }
};
constexpr Pad::Mode last_value(Pad::Mode /*tag*/) { return Pad::Mode::Wrap; }

}  // namespace ingot
