#pragma once

#include <cstdint>

#include "graph/module.h"

namespace ingot {

// The id of a symbol that is the first dim of every output, if the graph provably treats its items
// apart, so that any slice of the inputs gives that slice of the outputs. Otherwise negative.
int64_t independent_batch(const Module& module);

}  // namespace ingot
