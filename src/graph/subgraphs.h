// Walks over the graphs inside If and Loop.
#pragma once

#include <functional>

#include "graph/graph.h"

namespace ingot {

// Visits the nodes of the graph and of all graphs within it.
void for_each_node(const Graph& graph, const std::function<void(const Node&)>& visit);

// Gives each node of the graph edited copies of its subgraphs, which must keep their types.
void edit_subgraphs(Graph& graph, const std::function<void(Graph&)>& edit);

}  // namespace ingot
