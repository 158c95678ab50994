#pragma once

#include <string>

#include "inspect/costs.h"

namespace ingot {

// A run in the Trace Event format, which Perfetto opens, with a track for each thread.
std::string trace_json(const RunProfile& run, int threads);

}  // namespace ingot
