// Builds exact products of 8-bit integers that have zero points. They give I32, and sums wrap.
#pragma once

#include <optional>

#include "graph/builder.h"
#include "graph/ops/window.h"

namespace ingot {

// I8 or U8 values, which stand for their distance from the I32 zero point.
struct Quantised {
  ValueId values;
  ValueId zero;
};

// x [batch, M, K] times w [batch or 1, K, N]. The zero points broadcast over their values, and do
// not vary along K.
ValueId multiply_bytes(Builder& b, const Quantised& x, const Quantised& w);

// x [batch, spatial..., C] has one zero point, and w [kernel..., C / groups, N] may have one for
// each filter. The bias is I32 [N].
ValueId convolve_bytes(Builder& b, const Window& window, int64_t groups, const Quantised& x,
                       const Quantised& w, std::optional<ValueId> bias = std::nullopt);

}  // namespace ingot
