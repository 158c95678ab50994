// Adds ONNX's operators to a graph one at a time, for those who build it by hand.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "extend/plugin.h"

namespace ingot {

struct NodeRequest {
  std::string op;    // of the newest opset, or with its domain, such as "com.microsoft.Gelu"
  std::string name;  // for errors and profiles
  std::vector<std::optional<ValueId>> inputs;
  Settings settings;
  int64_t outputs = 1;
};

// What a failure leaves in the graph has no reader.
Values add_onnx_node(Graph& graph, SymbolTable& symbols, const Plugins& plugins,
                     const NodeRequest& request);

// The port of a plain tensor of this type.
Port port_for(std::string name, const TensorType& type);

}  // namespace ingot
