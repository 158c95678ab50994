// The ways in which a product or a convolution is lowered.
#pragma once

#include "graph/ops/products.h"
#include "plan/backend.h"

namespace ingot::cpu {

// `a` is [..., M, K] and has as many rows as the node's result. `b` is panels, [K, N] or has a's
// rank.
void lower_product(const char* name, const Operand& a, const Operand& b, bool is_packed,
                   const Program& epilogue, Lowering& l);

void lower_depthwise(const Conv& op, Lowering& l);
void lower_winograd(const Conv& op, Lowering& l);

// From Encoding::Panels.
Tensor pack_winograd(const Tensor& panels, Encoding encoding);

}  // namespace ingot::cpu
