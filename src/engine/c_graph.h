// The ingot_graph of <ingot/plugin.h>, through which C and C++ build graphs and rewrite them.
#pragma once

#include "engine/graph_builder.h"

struct ingot_graph;

namespace ingot {

// The plug-ins' rewrites, as rules for a module with these symbols. Both outlive the rules.
std::vector<Rewrite> plugin_rewrites(const Plugins& plugins, SymbolTable& symbols);

// For free_c_graph.
ingot_graph* new_c_graph(CompileOptions options);
const GraphBuilder& builder_of(ingot_graph& graph);
void free_c_graph(ingot_graph* graph);

}  // namespace ingot
