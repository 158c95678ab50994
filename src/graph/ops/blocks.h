// Primitives on weights that are quantised in blocks.
#pragma once

#include "graph/ops/products.h"

namespace ingot {

// A K x N matrix as flat U8. Each column is cut into blocks along k, in which a weight is
// (code - zero) * scale. The panels of kPanelWidth columns follow each other, as do a panel's
// blocks, so a product reads it all in order. A block has rows of one 32-bit word for each column,
// with the codes from the low bits up, then a row of scales, then perhaps one of zeros.
struct BlockLayout {
  static constexpr int64_t kLeastBlock = 16;
  static constexpr int64_t kMostBlock = 256;

  int64_t depth = 0;
  int64_t columns = 0;
  int64_t bits = 4;        // or 8
  int64_t block = 32;      // a power of two
  bool has_zeros = false;  // if not, each is `middle()`
  bool has_halves = true;  // scales and zeros are F16, and otherwise F32

  auto fields() { return std::tie(depth, columns, bits, block, has_zeros, has_halves); }

  bool is_valid() const;
  // Of a node whose second input is the weights.
  void require_weights(Inference& in) const;
  int64_t middle() const { return int64_t{1} << (bits - 1); }
  int64_t blocks() const { return (depth + block - 1) / block; }
  int64_t panels() const { return (columns + kPanelWidth - 1) / kPanelWidth; }

  // In bytes. Scales and zeros are at these offsets in a block.
  int64_t scales() const { return kPanelWidth * block * bits / 8; }
  int64_t zeros() const { return scales() + (kPanelWidth * (has_halves ? 2 : 4)); }
  int64_t block_size() const { return zeros() + (has_zeros ? zeros() - scales() : 0); }
  int64_t panel_size() const { return blocks() * block_size(); }
  int64_t size() const { return panels() * panel_size(); }
};

// a [..., K] in F32 times the weights. Each block of a may be rounded to a scale times integers of
// `digits` bytes. Three hold as many bits as float32 does.
struct BlockMatMul {
  static constexpr std::string_view kName = "BlockMatMul";
  static constexpr int64_t kExactDigits = 3;
  BlockLayout layout;
  int64_t digits = kExactDigits;
  Program epilogue;

  auto fields() { return std::tie(layout, digits, epilogue); }
  Types infer(Inference& in) const;
};

// Inputs: indices as for Gather, and the weights. Gives those columns, as [indices..., K] in F32.
struct BlockGather {
  static constexpr std::string_view kName = "BlockGather";
  BlockLayout layout;

  auto fields() { return std::tie(layout); }
  Types infer(Inference& in) const;
};

}  // namespace ingot
