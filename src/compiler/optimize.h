#pragma once

#include "graph/module.h"

namespace ingot {

// Simplifies, picks layouts, fuses and packs weights. The module runs without this too, slower.
void optimize(Module& module);

}  // namespace ingot
