// If, Loop and Scan.
#include <algorithm>
#include <map>

#include "onnx/control_flow.h"
#include "onnx/operators/arrange.h"
#include "onnx/operators/compose.h"
#include "onnx/operators/families.h"
#include "onnx/sequence.h"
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

// Gives the condition, the carried items and the scanned ones.
Items run_loop_body(const GraphDef& body, Scope& scope, ValueId iteration, Items inputs) {
  Builder& b = scope.builder();
  // Some exporters declare these two scalars as vectors, and use them so.
  for (const auto& [index, scalar] : {std::pair(0U, iteration), std::pair(1U, always(b))}) {
    const auto declared = index < body.inputs.size() ? body.inputs[index].type.shape : std::nullopt;
    const ValueId value = declared && declared->size() == 1 ? b.reshape(scalar, {1}) : scalar;
    inputs.insert(inputs.begin() + index, tensor_item(b, value));
  }
  return run_body(body, scope, inputs, inputs.size() - 1);
}

// The positions of the carried sequences that the body reads only to append one tensor.
Ints appended_sequences(const GraphDef& body, const Items& carried) {
  const std::vector<std::string_view> reads = names_read(body);
  Ints positions;
  for (size_t i = 0; i < carried.size(); ++i) {
    if (!carried[i].is_sequence || i + 2 >= body.inputs.size() || i + 1 >= body.outputs.size()) {
      continue;
    }
    const std::string& before = body.inputs[i + 2].name;
    const std::string& after = body.outputs[i + 1].name;
    const auto appends = [&](const NodeDef& node) {
      return qualified_name(node.domain, node.op_type) == "SequenceInsert" &&
             node.inputs.size() == 2 && node.inputs[0] == before &&
             node.outputs == std::vector{after};
    };
    if (std::ranges::count(reads, before) == 1 && std::ranges::count(reads, after) == 1 &&
        std::ranges::any_of(body.nodes, appends)) {
      positions.push_back(static_cast<int64_t>(i));
    }
  }
  return positions;
}

// The positions of the carried items that the body gives back as they came.
Ints unchanged_items(const GraphDef& body, size_t carried) {
  std::map<std::string_view, std::string_view> originals;
  const auto original = [&](std::string_view name) {
    const auto found = originals.find(name);
    return found != originals.end() ? found->second : name;
  };
  for (const NodeDef& node : body.nodes) {
    if (qualified_name(node.domain, node.op_type) == "Identity" && node.inputs.size() == 1 &&
        node.outputs.size() == 1) {
      originals[node.outputs[0]] = original(node.inputs[0]);
    }
  }
  Ints positions;
  for (size_t i = 0; i < carried && i + 2 < body.inputs.size() && i + 1 < body.outputs.size();
       ++i) {
    if (original(body.outputs[i + 1].name) == body.inputs[i + 2].name) {
      positions.push_back(static_cast<int64_t>(i));
    }
  }
  return positions;
}

// Carrying an item copies it in each iteration, so two kinds are left out. The body reads those
// that it does not change, such as TensorFlow's weights, where they are. And the tensors that it
// only appends to a sequence are gathered by the loop, and join their sequence after it.
Items loop(OnnxNode& node) {
  Items initial;
  for (int64_t i = 2; i < node.input_count(); ++i) initial.push_back(node.item(i));
  const Ints appended = appended_sequences(node.graph("body"), initial);
  Items carried = initial;
  const Ints unchanged = unchanged_items(node.graph("body"), initial.size());
  for (const Ints* left_out : {&appended, &unchanged}) {
    for (const int64_t i : *left_out) carried[i] = {initial[i].dtype, {}, Item::Form::List, true};
  }
  const size_t first_inner = node.symbols().size();
  Items added(carried.size());
  std::vector<Shape> shapes(carried.size());
  const auto body = [&](Scope& scope, ValueId iteration, Items inputs) {
    const auto seen = [&](ValueId v) { return scope.region().capture(v, node.scope().region()); };
    for (const int64_t i : unchanged) inputs[i] = initial[i].mapped(seen);
    const Items outputs = run_loop_body(node.graph("body"), scope, iteration, inputs);
    const auto scanned = outputs.begin() + 1 + std::ssize(inputs);
    Iteration next{tensor_of(outputs[0]), {outputs.begin() + 1, scanned}, {scanned, outputs.end()}};
    for (const int64_t i : unchanged) next.carried[i] = carried[i];
    Builder& b = scope.builder();
    for (const int64_t i : appended) {
      shapes[i] = b.shape(tensor_at(scope.region(), next.carried[i], 0).values[0]);
      added[i] = packed(b, std::exchange(next.carried[i], carried[i]));
      for (const ValueId part : added[i].values) next.joined.push_back(tensor_item(b, part));
    }
    return next;
  };
  Builder& b = node.builder();
  const ValueId trips = node.has_input(0) ? node.input(0) : ValueId(size_term(b, kUnbounded));
  Items results =
      repeat(node.scope(), trips, node.has_input(1) ? node.input(1) : always(b), carried, body);
  const auto joined = results.end() - (2 * std::ssize(appended));
  auto next = joined;
  for (const int64_t i : appended) {
    Item all = added[i].mapped([&](ValueId) { return tensor_of(*next++); });
    if (std::ranges::all_of(shapes[i], [&](const Dim& d) { return is_outer(d, first_inner); })) {
      all = with_one_shape(b, all, shapes[i]);
    }
    results[i] = spliced(node.scope().region(), initial[i], length_of(b, initial[i]), 0, all);
  }
  for (const int64_t i : unchanged) results[i] = initial[i];
  results.erase(joined, results.end());
  return results;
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
  scope.region().require_all(lengths);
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
    scanned[i].values = {reverses ? reversed(b, x, 0) : x};
  }
  Items results = scan_first_axes(scope, state, scanned, [&](Scope& inner, const Items& items) {
    return run_body(node.graph("body"), inner, items, state.size());
  });
  for (size_t i = 0; i + state.size() < results.size(); ++i) {
    ValueId& y = results[i + state.size()].values[0];
    if (setting("scan_output_directions", i) != 0) y = reversed(b, y, 0);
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
