// The ways in which a product or a convolution is lowered.
#pragma once

#include "cpu/blocking.h"
#include "graph/ops/products.h"
#include "plan/backend.h"

namespace ingot::cpu {

// `a` is [..., M, K] and has as many rows as the node's result. `b` is panels, [K, N] or has a's
// rank. The epilogue's operands are the node's inputs from `first_operand` on.
[[gnu::cold]] void lower_product(const char* name, const Operand& a, const Operand& b,
                                 Storage storage, const Program& epilogue, Lowering& l,
                                 int64_t first_operand = 2);

// Bytes whose last axis is a multiple of 4 long, as dense words.
Operand as_words(Lowering& l, Operand bytes);

inline Epilogue::Sums sums_of(Storage storage) {
  return storage == Storage::Bytes ? Epilogue::Sums::Integers : Epilogue::Sums::Floats;
}

[[gnu::cold]] void lower_depthwise(const Conv& op, Lowering& l);
// An input of bytes makes it the exact one of an IntegerConv.
[[gnu::cold]] void lower_winograd(const Conv& op, const Operand& weights, Lowering& l);

// The node's weights in its late encoding.
Operand encode_late(const Conv& op, Lowering& l);

}  // namespace ingot::cpu
