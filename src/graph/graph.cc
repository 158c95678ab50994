#include "graph/graph.h"

#include <algorithm>
#include <unordered_map>

#include "graph/ops/sources.h"

namespace ingot {

const Node* Graph::producer(ValueId value) const {
  const std::optional<uint32_t>& node = values[index_of(value)].producer;
  return node ? &nodes[*node] : nullptr;
}

const Tensor* Graph::constant(ValueId value) const {
  const auto* op = made_by<Constant>(value);
  return op != nullptr ? &op->value : nullptr;
}

void for_each_symbol(const Node& node, const std::function<void(const Symbol&)>& visit) {
  for_each_leaf(node.op.attributes(), [&](const Attribute& leaf) {
    if (const auto* dim = std::get_if<Dim>(&leaf.value)) dim->for_each_symbol(visit);
    const auto* subgraph = std::get_if<GraphPtr>(&leaf.value);
    if (subgraph == nullptr) return;
    for (const ValueId input : (*subgraph)->inputs) {
      for (const Dim& dim : (*subgraph)->type(input).shape) dim.for_each_symbol(visit);
    }
    for (const Node& inner : (*subgraph)->nodes) for_each_symbol(inner, visit);
  });
}

namespace {

// For each node, those that must come before it.
std::vector<std::vector<uint32_t>> prerequisites(const Graph& graph) {
  std::unordered_map<uint32_t, uint32_t> definers;
  for (uint32_t index = 0; index < graph.nodes.size(); ++index) {
    for (const Dim& dim : graph.nodes[index].op.defines()) definers[dim.as_symbol()->id] = index;
  }
  std::vector<std::vector<uint32_t>> all(graph.nodes.size());
  for (uint32_t index = 0; index < graph.nodes.size(); ++index) {
    for (const ValueId input : graph.nodes[index].inputs) {
      if (const auto producer = graph.values[index_of(input)].producer) {
        all[index].push_back(*producer);
      }
    }
    if (definers.empty()) continue;
    for_each_symbol(graph.nodes[index], [&](const Symbol& symbol) {
      const auto found = definers.find(symbol.id);
      if (found != definers.end() && found->second != index) all[index].push_back(found->second);
    });
  }
  return all;
}

// The nodes that the outputs need, each after its prerequisites.
std::vector<uint32_t> post_order(const Graph& graph,
                                 const std::vector<std::vector<uint32_t>>& needs) {
  std::vector<uint32_t> order;
  std::vector<bool> seen(graph.nodes.size());
  std::vector<std::pair<uint32_t, size_t>> stack;
  const auto enter = [&](uint32_t node) {
    if (!seen[node]) stack.emplace_back(node, 0);
    seen[node] = true;
  };
  for (const ValueId output : graph.outputs) {
    if (const auto producer = graph.values[index_of(output)].producer) enter(*producer);
    while (!stack.empty()) {
      auto& [node, next] = stack.back();
      if (next < needs[node].size()) {
        enter(needs[node][next++]);
      } else {
        order.push_back(node);
        stack.pop_back();
      }
    }
  }
  return order;
}

}  // namespace

Graph pruned(const Graph& graph) {
  // The longest chain goes first, so that short side branches do not wait in memory for it.
  auto needs = prerequisites(graph);
  std::vector<int64_t> depth(graph.nodes.size());
  for (const uint32_t node : post_order(graph, needs)) {
    std::ranges::stable_sort(needs[node], std::greater(), [&](uint32_t n) { return depth[n]; });
    depth[node] = needs[node].empty() ? 0 : depth[needs[node][0]] + 1;
  }

  Graph result;
  Values renamed(graph.values.size());
  const auto define = [&](ValueId value, std::optional<uint32_t> producer) {
    result.values.push_back({graph.type(value), producer});
    return renamed[index_of(value)] = static_cast<ValueId>(result.values.size() - 1);
  };
  for (const ValueId input : graph.inputs) result.inputs.push_back(define(input, std::nullopt));
  for (const uint32_t index : post_order(graph, needs)) {
    Node node = graph.nodes[index];
    for (ValueId& input : node.inputs) input = renamed[index_of(input)];
    for (ValueId& output : node.outputs) output = define(output, result.nodes.size());
    result.nodes.push_back(std::move(node));
  }
  for (const ValueId output : graph.outputs) result.outputs.push_back(renamed[index_of(output)]);
  return result;
}

}  // namespace ingot
