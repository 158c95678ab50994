#pragma once

#include "extend/plugin.h"

namespace ingot {

// Calls `compute` as one task, with the operands that the CPU gives a Custom.
std::shared_ptr<const Kernel> custom_kernel(CustomOperator::Compute compute, Signature signature);

}  // namespace ingot
