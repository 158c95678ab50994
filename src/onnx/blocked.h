// Constant matrices that DequantizeLinear scales in blocks. They stay packed for the products and
// look-ups that can read them so, and become floats only if another operator asks.
#pragma once

#include "cpu/block_weights.h"
#include "onnx/item.h"
#include "onnx/node.h"

namespace ingot::importer {

struct BlockedMatrix {
  cpu::BlockWeights weights;
  bool is_turned = false;  // [columns, depth], with the blocks along its rows
  DType dtype = DType::F32;

  Item expanded(Builder& b) const;
};

// Binds the output of a node that makes such a matrix or can read one. False for any other.
bool import_blocked(const OnnxNode& node);

}  // namespace ingot::importer
