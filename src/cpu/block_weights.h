// Puts weights in a BlockLayout, and reads them back.
#pragma once

#include <optional>

#include "core/tensor.h"
#include "cpu/block.h"
#include "cpu/spread.h"
#include "graph/ops/blocks.h"

namespace ingot::cpu {

struct BlockWeights {
  BlockLayout layout;
  Tensor data;
};

// `matrix` is K x N in F32, with finite weights. Picks the layout's `has_halves`.
BlockWeights quantize_weights(BlockLayout layout, const Block& matrix, const Spread& spread);

// From the columns one after the other, as ONNX Runtime stores them. Each has whole blocks of codes
// in U8, and a scale for each block. Its zeros are floats too, or codes padded to whole bytes.
// Picks the layout's `has_zeros` and `has_halves`, and changes no weight.
BlockWeights pack_weights(BlockLayout layout, const Tensor& codes, const Tensor& scales,
                          const Tensor* zeros);

void read_column(const BlockLayout& layout, const std::byte* weights, int64_t column, float* to);
// All of them, as [columns, depth].
Tensor expand_weights(const BlockLayout& layout, const std::byte* weights);

}  // namespace ingot::cpu
