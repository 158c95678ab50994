// Products with weights that are quantised in blocks, and the quantising of both operands.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>

#include "cpu/gemm.h"
#include "graph/ops/blocks.h"

namespace ingot::cpu {

// One block of a row of the left operand, as a scale times integers. After this come their signed
// parts of 8 or 16 bits: first the most significant of each, and so on.
struct alignas(16) RoundedBlock {
  float scale;
  float sum;                                  // of the integers
  int32_t starts[BlockMatMul::kExactDigits];  // the sum of each part, times -layout.middle()

  static int64_t size(const BlockLayout& layout, int64_t integer_bytes) {
    return static_cast<int64_t>(sizeof(RoundedBlock)) + (integer_bytes * layout.block);
  }
};

struct BlockProduct {
  int64_t rows = 0;
  int64_t columns = 0;
  const std::byte* a = nullptr;  // [rows, blocks] of RoundedBlock
  const std::byte* b = nullptr;  // the first panel
  float* c = nullptr;
  int64_t c_row_stride = 0;
  Finish finish;
};

inline constexpr float kTooTinyToRound = 1e-20F;

struct BlockFunctions {
  int64_t rounded_row_size(const BlockLayout& layout) const {
    return layout.blocks() * RoundedBlock::size(layout, integer_bytes);
  }

  int64_t integer_bytes;
  // That of `multiply` over float32's, if it is the quicker way for many rows too.
  std::optional<double> speed;
  // False if the row has a block that is not finite, or too tiny to scale.
  bool (*round_row)(const BlockLayout& layout, const float* row, std::byte* to);
  void (*multiply)(const BlockLayout& layout, const BlockProduct& product);
  // Blocks of one panel, to a panel of F32.
  void (*expand)(const BlockLayout& layout, const std::byte* from, int64_t blocks, float* to);
  // The reverse for a whole panel, with no zeros. False if a scale is out of its dtype's range.
  bool (*quantize)(const BlockLayout& layout, const float* from, std::byte* to);
};

BlockFunctions block_functions(int64_t bits, int64_t digits);

}  // namespace ingot::cpu
