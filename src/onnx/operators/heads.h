// What the attention operators share. Tensors are [batch, heads, positions, size] unless noted.
#pragma once

#include <array>
#include <optional>

#include "onnx/operators/compose.h"

namespace ingot::importer {

// From [batch, positions, heads * size], and back.
ValueId split_heads(Builder& b, ValueId x, const Dim& heads);
ValueId join_heads(Builder& b, ValueId x);

struct Attending {
  ValueId queries{};
  ValueId keys{};
  ValueId values{};
  std::optional<ValueId> bias;  // added to the scores
  std::optional<float> scale;   // one over the root of the size, if there is none
  float softcap = 0;
  std::optional<ValueId> sinks;  // for each head, a score that takes weight but has no value

  void add_bias(Builder& b, ValueId more);
  // Adds `penalty` to the scores where `allowed` is false.
  void mask(Builder& b, ValueId allowed, double penalty);
  // Hides the keys past each query, of which the first has the position `first`.
  void mask_future(Builder& b, ValueId first);
};

// The Attention primitive, where that can express it.
ValueId attend(Builder& b, const Attending& attending);
// The scores as they are scaled, capped, biased and normalised.
std::array<ValueId, 4> attention_stages(Builder& b, const Attending& attending);

// Turns pairs of elements by the angles whose cosines and sines are [batch, positions, pairs].
// Elements past the pairs stay as they are.
ValueId rotate(Builder& b, ValueId x, ValueId cosines, ValueId sines, bool interleaved);

}  // namespace ingot::importer
