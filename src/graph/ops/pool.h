#pragma once

#include "graph/op.h"
#include "graph/ops/window.h"

namespace ingot {

// Reduces each window of x [batch, spatial..., channels], in F32 or F64, over up to three axes.
// Max also takes U8. Padding is no part of a maximum, and is zero in a sum.
struct Pool {
  enum class Kind : uint8_t {
    Max,
    Sum,
    Mean,             // over the taps inside the input
    MeanWithPadding,  // over the taps inside the padded input
    ArgMax,           // the first maximum's row-major position in the spatial axes, as I64
  };

  static constexpr std::string_view kName = "Pool";
  Kind kind = Kind::Max;
  Window window;
  Shape pads_after;  // only for MeanWithPadding

  auto fields() { return std::tie(kind, window, pads_after); }
  Types infer(Inference& in) const;
};
constexpr Pool::Kind last_value(Pool::Kind /*tag*/) { return Pool::Kind::ArgMax; }

// The reverse of sliding a window: adds columns [batch, window.output..., taps, channels] back to
// where their taps lie in an image [batch, image..., channels]. In F32, over up to three axes.
struct Col2Im {
  static constexpr std::string_view kName = "Col2Im";
  Window window;
  Shape image;

  auto fields() { return std::tie(window, image); }
  Types infer(Inference& in) const;
};

}  // namespace ingot
