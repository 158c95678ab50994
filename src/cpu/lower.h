#pragma once

#include "cpu/block.h"
#include "graph/program.h"
#include "plan/backend.h"

namespace ingot::cpu {

// Specialised for each of KernelOps, beside its kernel. Cold code is made small.
template <class T>
[[gnu::cold]] void lower(const T& op, Lowering& l);

// For a kernel that slides a window over `x`.
inline Rowwise rows_under(const Window& window, const Operand& x, bool has_weights) {
  return {has_weights, window, {x.shape.begin() + 1, x.shape.end() - 1}};
}

inline Input as_input(const Operand& operand) {
  bool is_number = true;
  for (int64_t axis = 0; axis < operand.rank(); ++axis) {
    is_number = is_number && (operand.shape[axis] == 1 || operand.strides[axis] == 0);
  }
  return {operand.dtype, is_number};
}

// The inputs broadcast to the result, which may be the very same operand as one of them.
[[gnu::cold]] void lower_program(const Program& program, std::vector<Operand> inputs,
                                 const Operand& result, Lowering& l);

// The operands have one type and any strides.
void lower_copy(const Operand& from, const Operand& to, Lowering& l);

}  // namespace ingot::cpu
