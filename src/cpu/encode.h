// Puts plain weights, a dense [..., N] in F32, in another encoding.
#pragma once

#include <optional>

#include "core/tensor.h"
#include "cpu/spread.h"
#include "graph/ops/products.h"

namespace ingot::cpu {

// The tiling is that of the window, or of none for a matrix.
Tensor encode_weights(const Tensor& weights, int64_t groups, const Tiling& tiling,
                      const Spread& spread = on_this_thread);
// None if these weights cannot be scaled without a risk to accuracy.
std::optional<Tensor> encode_scaled(const Tensor& weights, const Tiling& tiling, Scaling scaling,
                                    const Spread& spread = on_this_thread);

// Panels of a matrix in BF16 or F16. None unless one of these holds every weight exactly.
std::optional<Tensor> encode_halves(const Tensor& weights, const Spread& spread = on_this_thread);

// For an IntegerConv's Winograd encodings, from F32 weights that I8 could hold.
Tensor encode_exact(const Tensor& weights, const Tiling& tiling,
                    const Spread& spread = on_this_thread);

}  // namespace ingot::cpu
