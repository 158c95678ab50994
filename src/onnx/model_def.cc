#include "onnx/model_def.h"

#include <algorithm>
#include <unordered_map>

namespace ingot::importer {
namespace {

// Adds the names that the node reads, in its subgraphs too.
void collect_reads(const NodeDef& node, std::vector<std::string_view>& names) {
  names.append_range(node.inputs);
  for (const AttributeDef& attribute : node.attributes) {
    const GraphDef* graph = attribute.graph();
    if (graph == nullptr) continue;
    std::set<std::string_view> own;
    for (const ValueDef& input : graph->inputs) own.insert(input.name);
    for (const auto& [name, tensor] : graph->initializers) own.insert(name);
    for (const NodeDef& step : graph->nodes) own.insert(step.outputs.begin(), step.outputs.end());
    std::ranges::copy_if(names_read(*graph), std::back_inserter(names),
                         [&](std::string_view name) { return !own.contains(name); });
  }
}

}  // namespace

std::string qualified_name(const std::string& domain, const std::string& name,
                           const std::string& overload) {
  return (domain.empty() ? name : domain + "." + name) + (overload.empty() ? "" : ":" + overload);
}

const AttributeDef* find_attribute(const std::vector<AttributeDef>& attributes,
                                   std::string_view name) {
  const auto found = std::ranges::find(attributes, name, &AttributeDef::name);
  return found != attributes.end() ? &*found : nullptr;
}

std::vector<std::string_view> names_read(const GraphDef& graph) {
  std::vector<std::string_view> names;
  std::ranges::transform(graph.outputs, std::back_inserter(names), &ValueDef::name);
  for (const NodeDef& node : graph.nodes) collect_reads(node, names);
  return names;
}

std::vector<NodeDef> in_running_order(std::vector<NodeDef> nodes) {
  std::unordered_map<std::string_view, size_t> makers;
  for (size_t i = 0; i < nodes.size(); ++i) {
    for (const std::string& name : nodes[i].outputs) {
      if (!name.empty() && !makers.emplace(name, i).second) {
        throw InvalidModel("two nodes make the value {:?}", name);
      }
    }
  }
  std::vector<size_t> order;
  std::vector<bool> seen(nodes.size());
  std::vector<std::pair<size_t, std::vector<std::string_view>>> stack;  // with names yet to make
  const auto enter = [&](size_t node) {
    if (!seen[node]) collect_reads(nodes[node], stack.emplace_back(node, 0).second);
    seen[node] = true;
  };
  for (size_t next = 0; next < nodes.size(); ++next) {
    for (enter(next); !stack.empty();) {
      auto& [node, reads] = stack.back();
      if (reads.empty()) {
        order.push_back(node);
        stack.pop_back();
        continue;
      }
      const auto maker = makers.find(reads.back());
      reads.pop_back();
      if (maker != makers.end()) enter(maker->second);
    }
  }
  std::vector<NodeDef> sorted;
  sorted.reserve(order.size());
  for (const size_t node : order) sorted.push_back(std::move(nodes[node]));
  return sorted;
}

}  // namespace ingot::importer
