#include "extend/plugin.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <map>
#include <ranges>

#include "extend/kernel.h"
#include "graph/subgraphs.h"

namespace ingot {
namespace {

Custom instance_of(const CustomOperator& op, Settings settings, const Graph& graph,
                   const Values& inputs) {
  Types types;
  for (const ValueId input : inputs) types.push_back(graph.type(input));
  Custom node{op.name, op.version, std::move(settings)};
  node.signature = op.infer(types, node.settings);
  node.kernel = custom_kernel(op.instantiate(node.settings, node.signature), node.signature);
  node.takes_strides = op.takes_strides;
  return node;
}

Custom linked(const Custom& stored, const CustomOperator& op, const Graph& graph,
              const Values& inputs) {
  if (op.version != stored.version) {
    throw InvalidArgument("the model was compiled for version {} of {}, but the plug-in has {}",
                          stored.version, op.name, op.version);
  }
  // Memory is planned by the types in the file, so the code must agree with them.
  Custom node = instance_of(op, stored.settings, graph, inputs);
  if (to_attribute(node.signature) != to_attribute(stored.signature)) {
    throw InvalidArgument(
        "the plug-in's {} gives other types or scratch than when the model was compiled: compile "
        "it again",
        op.name);
  }
  return node;
}

void link_graph(Graph& graph, const Plugins& plugins) {
  edit_subgraphs(graph, [&](Graph& inner) { link_graph(inner, plugins); });
  for (Node& node : graph.nodes) {
    const auto* stored = node.op.as<Custom>();
    if (stored == nullptr) continue;
    node.op = with_context(node.source, [&] {
      return linked(*stored, *find_custom(plugins, stored->name), graph, node.inputs);
    });
  }
}

}  // namespace

const CustomOperator* find_custom(const Plugins& plugins, std::string_view name) {
  for (const auto& plugin : plugins) {
    const auto found = std::ranges::find(plugin->operators, name, &CustomOperator::name);
    if (found != plugin->operators.end()) return &*found;
  }
  return nullptr;
}

Values add_custom(Builder& b, SymbolTable& symbols, const CustomOperator& op, Settings settings,
                  const Values& inputs) {
  const Custom node = instance_of(op, std::move(settings), b.graph(), inputs);
  for (const auto& output : node.signature.outputs) require_own_symbols(output.type.shape, symbols);
  Values results = b.add_node(node, inputs);
  if (node.signature.bounded_axis_count() == 0) return results;

  const Shape sizes = b.elements(results.back(), symbols, {});
  results.pop_back();
  auto size = sizes.begin();
  for (size_t i = 0; i < results.size(); ++i) {
    for (const int64_t axis : node.signature.outputs[i].bounded_axes) {
      results[i] = b.slice(results[i], axis, 0, *size++);
    }
  }
  return results;
}

void link_operators(Module& module, const Plugins& plugins) {
  bool needs_any = false;
  std::map<std::string, std::string> missing;
  for_each_node(module.graph, [&](const Node& node) {
    const auto* op = node.op.as<Custom>();
    needs_any = needs_any || op != nullptr;
    if (op == nullptr || find_custom(plugins, op->name) != nullptr) return;
    missing.try_emplace(op->name,
                        fmt::format("{} version {}, for {}", op->name, op->version, node.source));
  });
  if (!missing.empty()) {
    throw Unsupported("the model needs custom operators, so pass their plug-ins: {}",
                      fmt::join(std::views::values(missing), "; "));
  }
  if (needs_any) link_graph(module.graph, plugins);
}

void require_own_symbols(const Shape& shape, const SymbolTable& symbols) {
  for (const Dim& dim : shape) {
    dim.for_each_symbol([&](const Symbol& symbol) {
      if (symbol.id < symbols.size() && symbols[symbol.id].as_symbol() == &symbol) return;
      throw InvalidArgument("the dim {} belongs to another graph", symbol.name);
    });
  }
}

}  // namespace ingot
