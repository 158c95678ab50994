#pragma once

#include "cpu/spread.h"

namespace ingot {

// On at most that many of the process's threads.
cpu::Spread spread_over(int threads);

}  // namespace ingot
