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
  // Panels of the transformed weights of F(2x2, 3x3) and F(4x4, 3x3): K is 16 or 36 times the
  // input channels.
  Winograd2,
  Winograd4,
};
constexpr Encoding last_value(Encoding /*tag*/) { return Encoding::Winograd4; }

// a [..., M, K] times b, which is [K, N] or has a's rank and batch axes that broadcast with a's.
// Both are F32, F64, I32, I64, U32 or U64; only F32 takes an encoding or an epilogue.
struct MatMul {
  static constexpr std::string_view kName = "MatMul";
  Encoding encoding = Encoding::Plain;
  int64_t columns = 0;  // N, where the encoding hides it
  Program epilogue;

  auto fields() { return std::tie(encoding, columns, epilogue); }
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

  auto fields() { return std::tie(window, groups, encoding, columns, epilogue); }
  Types infer(Inference& in) const;

  // One filter a channel, over one or two spatial axes.
  bool is_depthwise(int64_t channels, int64_t filters) const;
  // Two spatial axes, 3x3 taps side by side, no stride and one group.
  bool suits_winograd() const;
};

// softmax(scale * q k^T + mask) v in F32, for q [B, H, Q, D], k [B, G, K, D] and v [B, G, K, E],
// where G divides H. The mask is optional and broadcasts to [B, H, Q, K]. Gives [B, Q, H, E].
struct Attention {
  static constexpr std::string_view kName = "Attention";
  float scale = 1;
  bool zero_nan_rows = false;  // a row whose softmax is NaN, as when all masked, has zero weights

  auto fields() { return std::tie(scale, zero_nan_rows); }
  Types infer(Inference& in) const;
};

}  // namespace ingot
