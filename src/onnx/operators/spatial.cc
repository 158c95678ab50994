#include "onnx/operators/spatial.h"

#include <algorithm>

namespace ingot::importer {

ValueId to_channels_last(Builder& b, ValueId x) { return b.move_axis(x, 1, b.rank(x) - 1); }
ValueId to_channels_first(Builder& b, ValueId x) { return b.move_axis(x, b.rank(x) - 1, 1); }

AutoPad auto_pad_of(const OnnxNode& node) {
  if (node.text("auto_pad", "").empty()) return AutoPad::NotSet;
  return static_cast<AutoPad>(
      node.choice("auto_pad", {"NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"}));
}

PaddedWindow window_of(const OnnxNode& node, const Shape& x, Ints kernel) {
  const size_t rank = kernel.size();
  if (rank == 0 || x.size() != rank + 2) {
    throw InvalidModel("a window over {} axes does not fit the shape {}", rank, to_string(x));
  }
  const auto list = [&](std::string_view name, size_t length, int64_t fallback) {
    Ints values = node.integers(name);
    if (values.empty()) values.assign(length, fallback);
    if (values.size() != length || std::ranges::min(values) < fallback) {
      throw InvalidModel("{:?} must be {} numbers of at least {}, not {}", name, length, fallback,
                         to_string(values));
    }
    return values;
  };
  const Ints pads = list("pads", 2 * rank, 0);
  const AutoPad mode = auto_pad_of(node);
  PaddedWindow result{{std::move(kernel), list("strides", rank, 1), list("dilations", rank, 1)}};
  Window& window = result.window;
  for (size_t axis = 0; axis < rank; ++axis) {
    const Dim& size = x[axis + 2];
    const int64_t stride = window.strides[axis];
    const Dim reach = ((Dim(window.kernel[axis]) - 1) * window.dilations[axis]) + 1;
    Dim before = mode == AutoPad::Valid ? 0 : pads[axis];
    Dim after = mode == AutoPad::Valid ? 0 : pads[axis + rank];
    Dim output;
    if (pads_to_same(mode)) {
      output = ceil_div(size, stride);
      const Dim total = max(((output - 1) * stride) + reach - size, 0);
      before = floor_div(total + (mode == AutoPad::SameLower ? 1 : 0), 2);
      after = total - before;
    } else if (node.flag("ceil_mode")) {
      output = ceil_div(size + before + after - reach, stride) + 1;
      // A last window that would start in the padding after the input is dropped.
      if (!always_at_most(after + stride, reach)) {
        output = output - (1 - is_less((output - 1) * stride, size + before));
      }
    } else {
      output = floor_div(size + before + after - reach, stride) + 1;
    }
    window.pads_before.push_back(before);
    window.output.push_back(output);
    result.pads_after.push_back(after);
  }
  return result;
}

}  // namespace ingot::importer
