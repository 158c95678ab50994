// An image's channels may come in the opposite order to the one that the model was trained on.
#include "compiler/rules.h"
#include "graph/ops/products.h"
#include "graph/ops/views.h"

namespace ingot::rules {

// conv(reverse_channels(x), w) => conv(x, reverse_channels(w))
Replacement fold_channel_order(Site& s) {
  const auto* conv = s.op<Conv>();
  if (!is_bare(conv) || conv->groups != 1 || s.known(s.operand(1)) == nullptr) return std::nullopt;
  const auto slice = s.producer<Slice>(s.operand(0));
  if (!slice) return std::nullopt;
  const Shape& shape = s.shape(slice->input(0));
  const Dim& channels = shape.back();
  Slice reversal{Shape(shape.size(), 0), shape, Shape(shape.size(), 1)};
  reversal.starts.back() = channels - 1;
  reversal.steps.back() = -1;
  if (!channels.is_constant() || to_attribute(slice->op) != to_attribute(reversal)) {
    return std::nullopt;
  }
  const ValueId weights = s.operand(1);
  return s.add(
      *conv, {slice->input(0), s.slice(weights, s.rank(weights) - 2, channels - 1, channels, -1)});
}

}  // namespace ingot::rules
