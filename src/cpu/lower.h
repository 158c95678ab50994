#pragma once

#include "plan/backend.h"

namespace ingot::cpu {

// Specialised for each of KernelOps, beside its kernel.
template <class T>
void lower(const T& op, Lowering& l);

// The operands have one type and any strides.
void lower_copy(const Operand& from, const Operand& to, Lowering& l);

}  // namespace ingot::cpu
