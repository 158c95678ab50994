// Walks the nodes of an ONNX graph.
#pragma once

#include "onnx/scope.h"

namespace ingot::importer {

// Adds the graph to the region of `scope`, which binds its inputs, and gives its outputs.
Items inline_graph(const GraphDef& graph, const Scope& scope);

// The same for a graph that is all of its region. Where a rank depends on a condition, the graph
// becomes an If with a copy of itself in each branch, so that every value has one rank.
Items import_graph(const GraphDef& graph, Scope& scope);

}  // namespace ingot::importer
