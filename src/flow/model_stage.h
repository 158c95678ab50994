// A compiled model as a stage, which takes and gives Tensors.
#pragma once

#include "ingot/flow.hpp"
#include "runtime/context.h"

namespace ingot::flow {

// Where the model's items are not provably independent, the stage takes one at a time whatever
// its options say: its `max_batch` is then 1. A model with state keeps it for each stream key.
// `tensors_of` is for items of a type other than Tensors.
using TensorsOf = const Tensors& (*)(const Value&);
Stage model_stage(const std::shared_ptr<Model>& model, TensorsOf tensors_of = nullptr);

}  // namespace ingot::flow
