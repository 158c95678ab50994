// What the operators over [batch, channels, spatial...] tensors share.
#pragma once

#include "graph/ops/window.h"
#include "onnx/node.h"

namespace ingot::importer {

ValueId to_channels_last(Builder& b, ValueId x);
ValueId to_channels_first(Builder& b, ValueId x);

enum class AutoPad : uint8_t { NotSet, Valid, SameUpper, SameLower };
AutoPad auto_pad_of(const OnnxNode& node);
constexpr bool pads_to_same(AutoPad mode) { return mode >= AutoPad::SameUpper; }

struct PaddedWindow {
  Window window;
  Shape pads_after;  // as the model asks for them: with ceil_mode, a window may reach further
};

// Reads auto_pad, pads, strides, dilations and ceil_mode. `x` is [batch, channels, spatial...].
PaddedWindow window_of(const OnnxNode& node, const Shape& x, Ints kernel);

}  // namespace ingot::importer
