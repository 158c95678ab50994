// The ways in which a product or a convolution is lowered.
#pragma once

#include "cpu/blocking.h"
#include "graph/ops/products.h"
#include "plan/backend.h"

namespace ingot::cpu {

// `a` is [..., M, K] and has as many rows as the node's result. `b` is panels, [K, N] or has a's
// rank.
void lower_product(const char* name, const Operand& a, const Operand& b, Storage storage,
                   const Program& epilogue, Lowering& l);

void lower_depthwise(const Conv& op, Lowering& l);
void lower_winograd(const Conv& op, Lowering& l);

}  // namespace ingot::cpu
