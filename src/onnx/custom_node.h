// Nodes whose operator comes from a plug-in.
#pragma once

#include "extend/plugin.h"
#include "onnx/node.h"

namespace ingot::importer {

// Null unless a plug-in has the node's operator.
const CustomOperator* find_custom(const Plugins& plugins, const NodeDef& node);

Values import_custom(const OnnxNode& node, const CustomOperator& op);

}  // namespace ingot::importer
