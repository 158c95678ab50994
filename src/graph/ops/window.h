#pragma once

#include "graph/op.h"

namespace ingot {

// A window that slides over the spatial axes of a channels-last tensor: [batch, spatial...,
// channels]. Each field has one entry a spatial axis. Tap t of output o reads input
// o * stride + t * dilation - pad_before, and whatever lies outside the input is padding.
struct Window {
  Ints kernel;
  Ints strides;
  Ints dilations;
  Shape pads_before;
  Shape output;

  auto fields() { return std::tie(kernel, strides, dilations, pads_before, output); }

  int64_t rank() const { return std::ssize(kernel); }
  int64_t taps() const;
  // Checks the window against its input, and gives the result's shape.
  Shape infer(const TensorType& x, const Dim& channels) const;
};

}  // namespace ingot
