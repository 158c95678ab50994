// States that grow in place.
#pragma once

#include <vector>

#include "graph/module.h"

namespace ingot {

// Memory that is reserved but never touched costs nothing, and spares later runs from growing it.
inline constexpr int64_t kMostReserved = int64_t{1} << 30;

// A state whose output is its input with more entries joined on. Both lie at the start of one
// buffer, which has room to spare along that axis, so a run writes only what is new, and only where
// the state had nothing. The run's memory gives that buffer as the output, with the input in it.
struct Growth {
  size_t input = 0;
  size_t output = 0;
  int64_t axis = 0;
  TensorType buffer;

  ValueId joined{};  // the Concat's result: the output, or what a CompactCache makes it from
};

// By ascending output. The module's ports and states have been verified.
std::vector<Growth> find_growths(const Module& module);

}  // namespace ingot
