// The primitives that are built on matrix products.
#pragma once

#include "graph/op.h"
#include "graph/ops/window.h"
#include "graph/program.h"

namespace ingot {

inline constexpr int64_t kPanelWidth = 16;

// How the K x N matrix of weights is stored.
enum class Encoding : uint8_t {
  Plain,
  // [groups, panels, K, kPanelWidth]: each group's columns, padded with zeros to whole panels. A
  // depthwise convolution counts as one group.
  Panels,
  // Panels of the transformed weights of F(2, 3) and F(4, 3): K is [planes, pieces, channels].
  Winograd2,
  Winograd4,
};
constexpr Encoding last_value(Encoding /*tag*/) { return Encoding::Winograd4; }

// How a product's operands are scaled before they are multiplied.
enum class Scaling : uint8_t {
  None,
  Balanced,  // by signed powers of two to about one size, which rounds nothing
  Int16,     // and rounded to 16-bit integers, two to a word
};
constexpr Scaling last_value(Scaling /*tag*/) { return Scaling::Int16; }

// Scaled weights are one flat F32 tensor of 32-bit words: the panels, then a factor for each k. K,
// or each of its planes, is cut into even blocks. Within a block, the rows and columns have
// been scaled, and the left operand must be multiplied by the factors to match. Each block of a
// panel ends with two more rows: the sum of w[i] * w[i + 1] over every third word i, and the number
// that undoes the column's scale.
struct ScaledLayout {
  static constexpr int64_t kMostDepth = 768;
  // The longer a block of integers, the smaller they must be for its sum to fit.
  static constexpr int64_t kMostInt16Depth = 384;

  // The depth is that of one plane.
  ScaledLayout(Scaling scaling, int64_t depth, int64_t columns, int64_t planes = 1);

  int64_t block_stride() const { return (block_words + 2) * kPanelWidth; }
  int64_t panel_stride() const { return blocks * block_stride(); }
  // Where a block's factors start. The next block's is at a multiple of kPanelWidth.
  int64_t factors(int64_t block) const;
  int64_t size() const { return factors(blocks); }

  int64_t panels;
  int64_t plane_blocks;
  int64_t blocks;
  int64_t block_words;  // a multiple of 3; zeros make it up
  int64_t block_depth;  // the numbers in those words
};

// How many results of a Winograd tile lie side by side, or 1 for other encodings.
constexpr int64_t tile_size(Encoding encoding) {
  return encoding == Encoding::Winograd4 ? 4 : encoding == Encoding::Winograd2 ? 2 : 1;
}

// How an encoding covers a window. Winograd's transform applies along the last two axes that have
// several taps and no stride, or along the only one. There the taps go in threes, made up with
// zeros. Each three, with each tap of the other axes, is a piece, and pieces count as more
// channels.
struct Tiling {
  Tiling(const Window& window, Encoding encoding);

  int64_t planes() const;
  int64_t piece_count() const;

  int64_t size;  // of a tile of results, along each of these axes
  Ints axes;
  // Along each spatial axis.
  Ints pieces;
  Shape tiles;
};

// a [..., M, K] times b, which is [K, N] or has a's rank and batch axes that broadcast with a's.
// Both are F32, F64, I32, I64, U32 or U64; only F32 takes an encoding or an epilogue. Its unscaled
// panels may be F16 or BF16.
struct MatMul {
  static constexpr std::string_view kName = "MatMul";
  Encoding encoding = Encoding::Plain;
  int64_t columns = 0;  // N, where the encoding hides it
  Program epilogue;
  Scaling scaling = Scaling::None;

  auto fields() { return std::tie(encoding, columns, epilogue, scaling); }
  Types infer(Inference& in) const;
};

// x [batch, spatial..., C] with plain weights [kernel..., C / groups, N], in F32. A bias is an Add.
struct Conv {
  static constexpr std::string_view kName = "Conv";
  Window window;
  int64_t groups = 1;
  Encoding encoding = Encoding::Plain;
  int64_t columns = 0;  // N, where the encoding hides it
  Program epilogue;
  Scaling scaling = Scaling::None;           // only with one group
  Encoding late_encoding = Encoding::Plain;  // that each run gives to plain weights of one group

  auto fields() {
    return std::tie(window, groups, encoding, columns, epilogue, scaling, late_encoding);
  }
  Types infer(Inference& in) const;

  // Groups of 1, 2, 4 or 8 channels and as many filters, over one or two spatial axes.
  bool is_depthwise(int64_t channels, int64_t filters) const;
  bool suits_winograd() const;
  // Encoding in each run is only for one piece: two axes of three taps.
  bool suits_late_winograd() const;
};

inline constexpr int64_t kBytesPerWord = 4;

// U8 a [batch, M, 4 * K] times I8 b [batch, panels, K, 4 * kPanelWidth], to I32 [batch, M,
// columns]. A row of a panel holds four neighbouring rows of the matrix, interleaved. The batch of
// b may be 1. Sums wrap. The epilogue may give any dtype.
struct IntegerMatMul {
  static constexpr std::string_view kName = "IntegerMatMul";
  Dim columns;
  Program epilogue;

  auto fields() { return std::tie(columns, epilogue); }
  Types infer(Inference& in) const;
};

// The same for U8 x [batch, spatial..., groups * 4 * C] and I8 panels [groups, panels, taps * C,
// 4 * kPanelWidth]. The third input is the U8 scalar that pads x.
//
// Winograd weights are whole numbers in the ScaledLayout of Int16, whose scales do not count. They
// give the same sums, if those lie within `most_winograd_sum` of zero.
struct IntegerConv {
  static constexpr std::string_view kName = "IntegerConv";
  Window window;
  int64_t groups = 1;
  Dim columns;
  Program epilogue;
  Encoding encoding = Encoding::Panels;

  auto fields() { return std::tie(window, groups, columns, epilogue, encoding); }
  Types infer(Inference& in) const;

  // One group with no dilation, whose last axis is one that the transform applies along.
  bool suits_winograd() const;
  int64_t most_winograd_sum() const;
};

// softmax(scale * q k^T + mask) v in F32, for q [B, H, Q, D], k [B, G, K, D] and v [B, G, K, E],
// where G divides H. The mask is optional and broadcasts to [B, H, Q, K]. Gives [B, Q, H, E].
struct Attention {
  static constexpr std::string_view kName = "Attention";
  float scale = 1;
  bool zero_nan_rows = false;  // a row whose softmax is NaN, as when all masked, has zero weights
  bool may_round = false;      // its products' operands to 16-bit integers

  auto fields() { return std::tie(scale, zero_nan_rows, may_round); }
  Types infer(Inference& in) const;
};

}  // namespace ingot
