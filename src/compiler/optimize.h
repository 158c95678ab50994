#pragma once

#include <functional>
#include <string_view>

#include "graph/module.h"

namespace ingot {

// Sees the graph as each pass leaves it.
using PassObserver = std::function<void(std::string_view pass, const Graph& graph)>;

// Simplifies, picks layouts, fuses and packs weights. The module runs without this too, slower.
void optimize(Module& module, const PassObserver& observe = {});

}  // namespace ingot
