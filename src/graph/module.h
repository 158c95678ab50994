#pragma once

#include <map>
#include <string>
#include <vector>

#include "graph/graph.h"

namespace ingot {

// An input or output as its user knows it.
struct Port {
  std::string name;
};

// A whole model: what the importer makes, the compiler improves and a .ingot file stores.
struct Module {
  Graph graph;
  SymbolTable symbols;
  std::vector<Port> inputs;   // one for each of graph.inputs, whose dims are constants or symbols
  std::vector<Port> outputs;  // one for each of graph.outputs
  std::map<std::string, std::string> metadata;
};

}  // namespace ingot
