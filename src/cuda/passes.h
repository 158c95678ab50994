// What becomes of a lowered schedule before its memory is planned, in this order.
#pragma once

#include <vector>

#include "plan/schedule.h"

namespace ingot::cuda {

// Gives the libraries' products float16. What they read or write is stored that way if only the GPU
// uses it, and is cast around them otherwise.
void narrow_products(Schedule& schedule);

// Takes out the copies that only rearrange or cast a constant. Their results become resident.
std::vector<Step> hoist_constant_copies(Schedule& schedule);

// Gives each step its operands on its own side, and transfers a buffer whenever a step needs what
// the other side has written since.
void place_steps(Schedule& schedule);

}  // namespace ingot::cuda
