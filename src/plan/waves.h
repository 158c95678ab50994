#pragma once

#include "plan/schedule.h"

namespace ingot {

// Groups the steps into waves that may run together, adds their scratch, and packs each stage's
// arena so that buffers share memory only if no wave uses both.
void plan_memory(Schedule& schedule);

}  // namespace ingot
