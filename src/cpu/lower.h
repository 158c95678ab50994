#pragma once

#include "graph/program.h"
#include "plan/backend.h"

namespace ingot::cpu {

// Specialised for each of KernelOps, beside its kernel.
template <class T>
void lower(const T& op, Lowering& l);

// For a kernel that slides a window over `x`.
inline Rowwise rows_under(const Window& window, const Operand& x, bool has_weights) {
  return {has_weights, window, {x.shape.begin() + 1, x.shape.end() - 1}};
}

// The inputs broadcast to the result, which may be the very same operand as one of them.
void lower_program(const Program& program, std::vector<Operand> inputs, const Operand& result,
                   Lowering& l);

// The operands have one type and any strides.
void lower_copy(const Operand& from, const Operand& to, Lowering& l);

}  // namespace ingot::cpu
