#include "onnx/translate.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "onnx/blocked.h"
#include "onnx/control_flow.h"
#include "onnx/custom_node.h"
#include "onnx/proto.h"
#include "onnx/registry.h"

namespace ingot::importer {
namespace {

// The node with its caller's attributes in place of the references to them.
NodeDef with_arguments(NodeDef node, const Call& call) {
  std::vector<AttributeDef> attributes;
  for (AttributeDef& attribute : node.attributes) {
    if (attribute.reference.empty()) {
      attributes.push_back(std::move(attribute));
      continue;
    }
    const AttributeDef* given = find_attribute(call.node->attributes, attribute.reference);
    if (given == nullptr) given = find_attribute(call.function->defaults, attribute.reference);
    if (given != nullptr) attributes.emplace_back(*given).name = attribute.name;
  }
  node.attributes = std::move(attributes);
  return node;
}

void import_nodes(const GraphDef& graph, Scope& scope);

Items call_function(const FunctionDef& function, const OnnxNode& node) {
  const Call call{&node.def(), &function};
  Scope body(node.scope(), call);
  for (int64_t i = 0; i < std::ssize(function.body.inputs); ++i) {
    const std::string& name = function.body.inputs[i].name;
    node.has_input(i) ? body.bind(name, node.item(i)) : body.bind_nothing(name);
  }
  import_nodes(function.body, body);
  Items results(std::min(node.def().outputs.size(), function.body.outputs.size()));
  for (int64_t i = 0; i < std::ssize(results); ++i) {
    if (node.has_output(i)) results[i] = body[function.body.outputs[i].name];
  }
  return results;
}

Items call_standard_body(const OnnxNode& node) {
  NodeDef def = node.def();
  std::vector<TypeDef> types(node.input_count());
  for (int64_t i = 0; i < node.input_count(); ++i) {
    if (!node.has_input(i)) {
      def.inputs[i].clear();
      continue;
    }
    types[i] = {.dtype = node.dtype(i), .is_sequence = node.item(i).is_sequence};
    if (node.item(i).form != Item::Form::Tensor) continue;
    types[i].shape.emplace();
    for (const Dim& dim : node.shape(i)) types[i].shape->push_back({dim.known().value_or(-1)});
  }
  const auto function = standard_body(def, node.opset(), types, node.scope().session().model->path);
  if (!function) {
    throw Unsupported("the operator has no definition for these inputs and attributes");
  }
  return call_function(*function, node);
}

// What an F32 result stands for: the dtype of the first input that is a float of 16 bits or more.
DType nominal_float(const OnnxNode& node) {
  for (int64_t i = 0; i < node.input_count() && !node.has_exact_results(); ++i) {
    if (!node.has_input(i) || !is_float(node.dtype(i)) || size_of(node.dtype(i)) == 1) continue;
    return is_half(node.dtype(i)) ? node.dtype(i) : DType::F32;
  }
  return DType::F32;
}

Items items_of(const OnnxNode& node, const Values& values) {
  Items items;
  for (const ValueId value : values) {
    Item& item = items.emplace_back(tensor_item(node.builder(), value));
    if (item.dtype == DType::F32) item.dtype = nominal_float(node);
  }
  return items;
}

// None if the node has bound its output itself.
std::optional<Items> results_of(OnnxNode& node) {
  if (const CustomOperator* custom = find_custom(*node.scope().session().plugins, node.def())) {
    return items_of(node, import_custom(node, *custom));
  }
  if (const FunctionDef* function = find_function(*node.scope().session().model, node.def())) {
    return call_function(*function, node);
  }
  if (import_blocked(node)) return std::nullopt;
  const Operator* op = find_operator(node.def());
  if (op == nullptr) return call_standard_body(node);
  return op->import_items != nullptr ? op->import_items(node) : items_of(node, op->import(node));
}

void import_node(const NodeDef& def, Scope& scope) {
  if (--scope.session().nodes_left < 0) {
    throw Unsupported("functions, loops and branches add too many nodes: the limit is {}",
                      kMaxNodes);
  }
  OnnxNode node(def, scope);
  std::optional<Items> results = results_of(node);
  if (!results) return;
  for (int64_t i = 0; i < node.output_count(); ++i) {
    if (!node.has_output(i)) continue;
    if (i >= std::ssize(*results)) throw Unsupported("output {} is not supported", i);
    scope.bind(def.outputs[i], std::move((*results)[i]));
  }
}

// Each step that changes a sequence makes a new list, so the old ones must not pile up.
std::unordered_map<std::string_view, int64_t> sequence_readers(const GraphDef& graph) {
  std::unordered_map<std::string_view, int64_t> readers;
  for (const NodeDef& def : graph.nodes) {
    if (def.op_type.starts_with("Sequence") && !def.inputs.empty()) readers[def.inputs[0]] = 0;
  }
  if (readers.empty()) return readers;
  for (const std::string_view name : names_read(graph)) {
    if (const auto found = readers.find(name); found != readers.end()) ++found->second;
  }
  return readers;
}

void import_nodes(const GraphDef& graph, Scope& scope) {
  std::unordered_map<std::string_view, int64_t> unread = sequence_readers(graph);
  for (const NodeDef& def : graph.nodes) {
    const std::string source = describe(def);
    // The steps of a function's body are known by the node that calls it, if they have no name.
    if (scope.call() == nullptr || !def.name.empty()) scope.builder().set_source(source);
    with_context(source, [&] {
      scope.call() != nullptr ? import_node(with_arguments(def, *scope.call()), scope)
                              : import_node(def, scope);
    });
    for (const std::string& name : def.inputs) {
      const auto found = unread.find(name);
      if (found != unread.end() && --found->second == 0) scope.bind_nothing(name);
    }
  }
}

// The side of a condition that gives the outputs their declared ranks, if they tell.
std::optional<bool> declared_side(const GraphDef& graph, const std::array<Ints, 2>& ranks) {
  for (size_t i = 0; i < graph.outputs.size(); ++i) {
    const auto& declared = graph.outputs[i].type.shape;
    if (declared && ranks[0][i] != ranks[1][i]) return ranks[1][i] == std::ssize(*declared);
  }
  return std::nullopt;
}

// For a flag that follows from the sizes of the model's inputs. It has one side in the whole model.
bool assume_side(Session& session, const Dim& flag, std::optional<bool> declared) {
  const std::array conditions{1 - flag, flag};
  for (const bool side : {false, true}) {
    if (std::ranges::contains(session.size_conditions, conditions[side ? 1 : 0])) return side;
  }
  const bool side =
      declared && !session.has_examples ? *declared : flag.evaluate(session.example_sizes) != 0;
  session.size_conditions.push_back(conditions[side ? 1 : 0]);
  return side;
}

// Picks the side of a condition to compile for, when even the ranks of the outputs depend on it,
// and makes each run check it.
bool settle(Scope& scope, ValueId condition, std::optional<bool> declared) {
  const std::optional<Shape> flag = scope.builder().known_elements(condition);
  if (flag && is_outer(flag->at(0), scope.session().example_sizes.size())) {
    return assume_side(scope.session(), flag->at(0), declared);
  }
  if (const auto names = scope.region().deciding_inputs(condition);
      !flag && names && !names->empty()) {
    throw NeedsInputs(fmt::format("compiling needs the value of the input {}", *names),
                      NeedsInputs::Kind::Values, *names);
  }
  if (!declared && !flag) throw Unsupported("the rank of an output depends on data");
  const bool side = declared ? *declared : flag->at(0).typical() != 0;
  require_side(scope.region(), condition, side, "these inputs would change an output's rank");
  return side;
}

Items explore(const GraphDef& graph, Scope& scope, const std::vector<bool>& decisions) {
  constexpr size_t kMaxDecisions = 8;
  scope.region().replay(decisions);
  ValueId condition{};
  try {
    return inline_graph(graph, scope);
  } catch (const Undecided& undecided) {
    condition = undecided.condition;
  }
  scope.region().replay({});
  if (decisions.size() == kMaxDecisions) {
    throw Unsupported("ranks depend on more than {} conditions: fix the inputs' shapes",
                      kMaxDecisions);
  }
  const auto branch = [&](Scope& inner, bool side, bool /*is_inlined*/) {
    std::vector<bool> further = decisions;
    further.push_back(side);
    return explore(graph, inner, further);
  };
  return choose(scope, condition, branch, [&](const std::array<Ints, 2>& ranks) {
    return settle(scope, condition, declared_side(graph, ranks));
  });
}

}  // namespace

Items inline_graph(const GraphDef& graph, const Scope& scope) {
  Scope names(scope, scope.region());
  std::set<std::string_view> inputs;
  for (const ValueDef& input : graph.inputs) inputs.insert(input.name);
  for (const auto& [name, tensor] : graph.initializers) {
    if (inputs.contains(name)) continue;
    names.bind(name, tensor_item(scope.builder(), scope.builder().constant(tensor)));
  }
  import_nodes(graph, names);
  Items outputs;
  for (const ValueDef& output : graph.outputs) outputs.push_back(names[output.name]);
  return outputs;
}

Items import_graph(const GraphDef& graph, Scope& scope) { return explore(graph, scope, {}); }

}  // namespace ingot::importer
