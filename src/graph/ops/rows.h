// Primitives that rescale each row along the last axis, or measure what to rescale by, in F32.
#pragma once

#include "graph/op.h"
#include "graph/program.h"

namespace ingot {

struct Softmax {
  static constexpr std::string_view kName = "Softmax";
  bool log = false;

  auto fields() { return std::tie(log); }
  Types infer(Inference& in) const;
};

// d / sqrt(mean(d * d) + epsilon), where d is x - mean(x) if centred, and otherwise x.
struct Normalize {
  static constexpr std::string_view kName = "Normalize";
  float epsilon = 0;
  bool centred = true;
  Program epilogue;

  auto fields() { return std::tie(epsilon, centred, epilogue); }
  Types infer(Inference& in) const;
};

// Over each item and group of channels of x [batch, spatial..., C]: the mean, and
// 1 / sqrt(variance + epsilon). Both are given for each channel, as [batch, 1..., C].
struct Moments {
  static constexpr std::string_view kName = "Moments";
  int64_t groups = 1;
  float epsilon = 0;

  auto fields() { return std::tie(groups, epsilon); }
  Types infer(Inference& in) const;
};

}  // namespace ingot
