// If, Loop and Scan.
#include "onnx/control_flow.h"
#include "onnx/operators/compose.h"
#include "onnx/operators/families.h"
#include "onnx/translate.h"

namespace ingot::importer {
namespace {

Items identity(OnnxNode& node) { return {node.item(0)}; }

Items if_else(OnnxNode& node) {
  const ValueId condition = node.builder().reshape(node.input(0), {});
  const auto branch = [&](Scope& scope, bool side, bool is_inlined) {
    const GraphDef& graph = node.graph(side ? "then_branch" : "else_branch");
    if (!graph.inputs.empty()) throw InvalidModel("a branch cannot have inputs");
    return is_inlined ? inline_graph(graph, scope) : import_graph(graph, scope);
  };
  return choose(node.scope(), condition, branch,
                [&](const auto&) { return node.scope().region().decide(condition); });
}

// Gives the body's outputs, of which there are at least `least`.
Items run_body(const GraphDef& body, Scope& scope, const Items& inputs, size_t least) {
  if (body.inputs.size() < inputs.size() || body.outputs.size() < least) {
    throw InvalidModel("the body has {} inputs and {} outputs, but needs {} and {}",
                       body.inputs.size(), body.outputs.size(), inputs.size(), least);
  }
  Builder& b = scope.builder();
  for (size_t i = 0; i < body.inputs.size(); ++i) {
    const std::string& name = body.inputs[i].name;
    if (i < inputs.size()) {
      scope.bind(name, inputs[i]);
    } else if (body.initializers.contains(name)) {
      scope.bind(name, tensor_item(b, b.constant(body.initializers.at(name))));
    } else {
      throw InvalidModel("nothing feeds the body's input {:?}", name);
    }
  }
  return import_graph(body, scope);
}

ValueId always(Builder& b) { return b.scalar(DType::Bool, 1); }

Items loop(OnnxNode& node) {
  const GraphDef& graph = node.graph("body");
  Items initial;
  for (int64_t i = 2; i < node.input_count(); ++i) initial.push_back(node.item(i));
  const int64_t count = std::ssize(initial);
  const auto body = [&](Scope& scope, ValueId iteration, Items inputs) {
    Builder& b = scope.builder();
    // Some exporters declare these two scalars as vectors, and use them so.
    for (const auto& [index, scalar] : {std::pair(0U, iteration), std::pair(1U, always(b))}) {
      const auto declared =
          index < graph.inputs.size() ? graph.inputs[index].type.shape : std::nullopt;
      const ValueId value = declared && declared->size() == 1 ? b.reshape(scalar, {1}) : scalar;
      inputs.insert(inputs.begin() + index, tensor_item(b, value));
    }
    const Items outputs = run_body(graph, scope, inputs, count + 1);
    const auto scanned = outputs.begin() + 1 + count;
    return Iteration{
        tensor_of(outputs[0]), {outputs.begin() + 1, scanned}, {scanned, outputs.end()}};
  };
  Builder& b = node.builder();
  const ValueId trips = node.has_input(0) ? node.input(0) : ValueId(size_term(b, kUnbounded));
  return repeat(node.scope(), trips, node.has_input(1) ? node.input(1) : always(b), initial, body);
}

ValueId reversed(Builder& b, ValueId x) {
  const Dim length = b.shape(x)[0];
  return b.slice(x, 0, length - 1, length, -1);
}

// Calls `step` with the state and one slice along the first axis of each of `scanned`.
Items scan_first_axes(Scope& scope, const Items& state, const Items& scanned,
                      const std::function<Items(Scope&, const Items&)>& step) {
  Builder& outer = scope.builder();
  Inference lengths({});
  for (const Item& item : scanned) {
    lengths.require_equal(outer.shape(tensor_of(item))[resolve_axis(0, outer.rank(item.values[0]))],
                          outer.shape(scanned[0].values[0])[0], "the lengths of scanned inputs");
  }
  for (Condition& condition : lengths.take_conditions()) scope.region().require(condition);
  const auto body = [&](Scope& inner, ValueId iteration, Items inputs) {
    for (const Item& item : scanned) {
      const ValueId whole = inner.region().capture(item.values[0], scope.region());
      inputs.push_back({item.dtype, {gather(inner.builder(), whole, iteration)}});
    }
    const Items outputs = step(inner, inputs);
    const auto rest = outputs.begin() + std::ssize(state);
    return Iteration{always(inner.builder()), {outputs.begin(), rest}, {rest, outputs.end()}};
  };
  const ValueId trips = size_term(outer, outer.shape(scanned[0].values[0])[0]);
  return repeat(scope, trips, always(outer), state, body);
}

// A scan without a batch axis.
Items scan_items(const OnnxNode& node, Scope& scope, const Items& inputs) {
  Builder& b = scope.builder();
  const int64_t count = node.integer("num_scan_inputs");
  if (count < 1 || count > std::ssize(inputs)) {
    throw InvalidModel("cannot scan {} of {} inputs", count, inputs.size());
  }
  const auto setting = [&](std::string_view name, size_t index) {
    const Ints settings = node.integers(name);
    return index < settings.size() ? settings[index] : 0;
  };
  const Items state(inputs.begin(), inputs.end() - count);
  Items scanned(inputs.end() - count, inputs.end());
  for (size_t i = 0; i < scanned.size(); ++i) {
    ValueId x = tensor_of(scanned[i]);
    x = b.move_axis(x, resolve_axis(setting("scan_input_axes", i), b.rank(x)), 0);
    const bool reverses =
        setting(node.opset() < 9 ? "directions" : "scan_input_directions", i) != 0;
    scanned[i].values = {reverses ? reversed(b, x) : x};
  }
  Items results = scan_first_axes(scope, state, scanned, [&](Scope& inner, const Items& items) {
    return run_body(node.graph("body"), inner, items, state.size());
  });
  for (size_t i = 0; i + state.size() < results.size(); ++i) {
    ValueId& y = results[i + state.size()].values[0];
    if (setting("scan_output_directions", i) != 0) y = reversed(b, y);
    y = b.move_axis(y, 0, resolve_axis(setting("scan_output_axes", i), b.rank(y)));
  }
  return results;
}

Items scan(OnnxNode& node) {
  const bool is_batched = node.opset() < 9;
  Items inputs;
  for (int64_t i = is_batched ? 1 : 0; i < node.input_count(); ++i) inputs.push_back(node.item(i));
  if (!is_batched || inputs.empty()) return scan_items(node, node.scope(), inputs);
  if (node.has_input(0)) throw Unsupported("sequence_lens is not supported");
  return scan_first_axes(node.scope(), {}, inputs, [&](Scope& inner, const Items& items) {
    return scan_items(node, inner, items);
  });
}

}  // namespace

OperatorTable control_operators() {
  static constexpr auto kTable = std::to_array<Operator>({
      {.name = "Identity", .import_items = identity},
      {.name = "If", .import_items = if_else},
      {.name = "Loop", .import_items = loop},
      {.name = "Scan", .import_items = scan},
  });
  return kTable;
}

}  // namespace ingot::importer
