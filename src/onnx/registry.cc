#include "onnx/registry.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <map>

#include "onnx/custom_node.h"
#include "onnx/proto.h"
#include "onnx/scope.h"

namespace ingot::importer {
namespace {

// Domain and name.
using Key = std::pair<std::string_view, std::string_view>;

const std::map<Key, const Operator*>& operators() {
  static const auto all = [] {
    std::map<Key, const Operator*> by_name;
    for (const auto& family : kFamilies) {
      for (const Operator& op : family()) by_name[{op.domain, op.name}] = &op;
    }
    return by_name;
  }();
  return all;
}

const std::string& name_of(const NodeDef& node) {
  return node.name.empty() && !node.outputs.empty() ? node.outputs[0] : node.name;
}

// For each operator that is lacking, its nodes.
std::map<std::string, std::vector<const NodeDef*>> lacking_operators(const ModelDef& model,
                                                                     const Plugins& plugins) {
  std::map<std::string, std::vector<const NodeDef*>> lacking;
  std::vector<const GraphDef*> graphs{&model.graph};
  std::set<const FunctionDef*> called;
  for (size_t next = 0; next < graphs.size(); ++next) {
    for (const NodeDef& node : graphs[next]->nodes) {
      if (find_custom(plugins, node) != nullptr) continue;
      for (const AttributeDef& attribute : node.attributes) {
        if (attribute.graph() != nullptr) graphs.push_back(attribute.graph());
      }
      const auto opset = model.opsets.find(node.domain);
      if (const FunctionDef* function = find_function(model, node)) {
        if (called.insert(function).second) graphs.push_back(&function->body);
      } else if (find_operator(node) == nullptr &&
                 !has_standard_body(node,
                                    opset != model.opsets.end() ? opset->second : kUnbounded)) {
        lacking[qualified_name(node.domain, node.op_type)].push_back(&node);
      }
    }
  }
  return lacking;
}

}  // namespace

const Operator* find_operator(const NodeDef& node) {
  const auto found = operators().find({node.domain, node.op_type});
  return found != operators().end() ? found->second : nullptr;
}

const FunctionDef* find_function(const ModelDef& model, const NodeDef& node) {
  const auto found = model.functions.find(qualified_name(node.domain, node.op_type, node.overload));
  return found != model.functions.end() ? &found->second : nullptr;
}

Values import_as(const OnnxNode& node, std::string_view op_type,
                 const std::vector<std::optional<ValueId>>& inputs, std::string_view domain) {
  Scope scope(node.scope(), node.scope().region());
  NodeDef def = node.def();
  def.domain = domain;
  def.op_type = op_type;
  def.inputs.clear();
  for (const std::optional<ValueId>& input : inputs) {
    def.inputs.push_back(input ? std::to_string(def.inputs.size()) : "");
    if (input) scope.bind(def.inputs.back(), tensor_item(node.builder(), *input));
  }
  OnnxNode other(def, scope);
  return operators().at({domain, op_type})->import(other);
}

std::string describe(const NodeDef& node) {
  return fmt::format("node {:?} ({})", name_of(node), node.op_type);
}

void require_supported(const ModelDef& model, const Plugins& plugins) {
  std::vector<std::string> lacks;
  const auto opset = model.opsets.find("");
  if (opset != model.opsets.end() && opset->second > newest_opset()) {
    lacks.push_back(fmt::format("opset {} (the newest is {})", opset->second, newest_opset()));
  }
  for (const auto& [name, nodes] : lacking_operators(model, plugins)) {
    const std::string others =
        nodes.size() > 1 ? fmt::format(" and {} more", nodes.size() - 1) : "";
    lacks.push_back(fmt::format("the operator {} (node {:?}{})", name, name_of(*nodes[0]), others));
  }
  for (const std::string& type : model.unsupported_types) {
    lacks.push_back(fmt::format("constants of type {}", type));
  }
  for (const ValueDef& input : model.graph.inputs) {
    if (input.type.dtype || model.graph.initializers.contains(input.name)) continue;
    lacks.push_back(fmt::format("the type {} (input {:?})", input.type.text, input.name));
  }
  if (!lacks.empty()) {
    throw Unsupported("the model needs what Ingot does not support: {}", fmt::join(lacks, "; "));
  }
}

}  // namespace ingot::importer

namespace ingot {

std::vector<OperatorSupport> onnx_operators() {
  std::vector<OperatorSupport> all = importer::standard_operators();
  std::erase_if(all, [](const OperatorSupport& op) {
    return importer::operators().contains({op.domain, op.name});
  });
  for (const auto& [key, op] : importer::operators()) {
    all.push_back({std::string(op->domain), std::string(op->name), OperatorSupport::Level::Native});
  }
  std::ranges::sort(all, {},
                    [](const OperatorSupport& op) { return std::tie(op.domain, op.name); });
  return all;
}

}  // namespace ingot
