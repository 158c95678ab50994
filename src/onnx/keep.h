// Makes outputs of tensors from inside a model.
#pragma once

#include <set>
#include <string>
#include <vector>

#include "onnx/model_def.h"

namespace ingot::importer {

// The tensors that these names and globs ask for and that are no outputs yet, in running order.
// Globs leave out what nothing reads.
std::vector<ValueDef> tensors_to_keep(const GraphDef& graph, const std::set<std::string>& patterns);

}  // namespace ingot::importer
