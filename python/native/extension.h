#pragma once

#include <nanobind/nanobind.h>

namespace ingot::python {

// Dims, the graph builder, and operators that are Python functions.
void bind_extension(nanobind::module_& module);

}  // namespace ingot::python
