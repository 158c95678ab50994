#pragma once

#include <string>
#include <string_view>

#include "inspect/costs.h"
#include "runtime/memory.h"

namespace ingot {

// One page with no scripts, which needs nothing from elsewhere. `costs` are those of the executable
// for inputs of these shapes.
std::string report_html(std::string_view title, const Executable& executable,
                        const InputShapes& shapes, const Costs& costs);

}  // namespace ingot
