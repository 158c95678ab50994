#pragma once

#include "arrays.h"

namespace ingot::python {

void bind_flows(nb::module_& module);

// Of an ingot._native.Model.
std::shared_ptr<Model> model_of(nb::handle native);

}  // namespace ingot::python
