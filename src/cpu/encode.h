// Puts plain weights, a dense [..., N] in F32, in another encoding.
#pragma once

#include <optional>

#include "core/tensor.h"
#include "graph/ops/products.h"

namespace ingot::cpu {

Tensor encode_weights(const Tensor& weights, int64_t groups, Encoding encoding);
// None if these weights cannot be scaled without a risk to accuracy.
std::optional<Tensor> encode_scaled(const Tensor& weights, Encoding encoding, Scaling scaling);

}  // namespace ingot::cpu
