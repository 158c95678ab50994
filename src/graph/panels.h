// Arranges values for the primitives that take panels.
#pragma once

#include "graph/builder.h"

namespace ingot {

// With zeros after it along `axis`, up to `size`.
ValueId zero_extended(Builder& b, ValueId x, int64_t axis, const Dim& size);
// [count, K, N] as [count, panels, K, kPanelWidth].
ValueId in_panels(Builder& b, ValueId matrices);

}  // namespace ingot
