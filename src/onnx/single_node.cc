#include "onnx/single_node.h"

#include "onnx/proto.h"
#include "onnx/registry.h"
#include "onnx/tensor_data.h"
#include "onnx/translate.h"

namespace ingot {
namespace importer {
namespace {

NodeDef node_for(const NodeRequest& request) {
  constexpr int64_t kMostOutputs = 1 << 16;
  if (request.outputs < 1 || request.outputs > kMostOutputs) {
    throw InvalidArgument("expected 1 to {} outputs, got {}", kMostOutputs, request.outputs);
  }
  const size_t dot = request.op.rfind('.');
  NodeDef node{request.name, dot == std::string::npos ? "" : request.op.substr(0, dot),
               request.op.substr(dot + 1)};
  for (const std::optional<ValueId>& input : request.inputs) {
    node.inputs.push_back(input ? fmt::format("input {}", node.inputs.size()) : "");
  }
  for (int64_t i = 0; i < request.outputs; ++i) node.outputs.push_back(fmt::format("output {}", i));
  for (const auto& [name, value] : request.settings) {
    AttributeDef& attribute = node.attributes.emplace_back(name);
    std::visit([&](const auto& held) { attribute.value = held; }, value);
  }
  return node;
}

}  // namespace
}  // namespace importer

Values add_onnx_node(Graph& graph, SymbolTable& symbols, const Plugins& plugins,
                     const NodeRequest& request) {
  using namespace importer;
  ModelDef model{.opsets = {{"", newest_opset()}}};
  const NodeDef& node = model.graph.nodes.emplace_back(node_for(request));
  for (const std::string& name : node.outputs) model.graph.outputs.push_back({name});
  require_supported(model, plugins);

  Session session{.model = &model, .nodes_left = kMaxNodes, .plugins = &plugins};
  Region region(symbols, graph);
  Scope scope(session, region);
  Builder& b = region.builder();
  for (size_t i = 0; i < request.inputs.size(); ++i) {
    if (request.inputs[i]) scope.bind(node.inputs[i], tensor_item(b, *request.inputs[i]));
  }
  Values results;
  try {
    for (const Item& item : inline_graph(model.graph, scope)) {
      results.push_back(b.cast(tensor_of(item), item.dtype));
    }
  } catch (const Undecided&) {
    throw Unsupported("{}: the result's rank depends on a size that is not fixed", describe(node));
  }
  return results;
}

Port port_for(std::string name, const TensorType& type) {
  Port port{.name = std::move(name),
            .dtype = type.dtype,
            .declared_type = importer::tensor_type_name(type.dtype)};
  for (const Dim& dim : type.shape) {
    port.declared_shape.push_back(dim.is_constant() ? DeclaredDim{dim.value()}
                                                    : DeclaredDim{.name = format_as(dim)});
  }
  return port;
}

}  // namespace ingot
