#include "onnx/region.h"

#include <algorithm>
#include <set>

#include "graph/ops/movement.h"
#include "graph/ops/sources.h"
#include "graph/ops/views.h"
#include "onnx/item.h"
#include "runtime/evaluate.h"

namespace ingot::importer {

Region::Region(SymbolTable& symbols, Evaluator folder)
    : folder_(std::move(folder)), builder_(graph_, folder_), symbols_(&symbols) {}

Region::Region(SymbolTable& symbols, Region* outer) : Region(symbols, outer->folder_) {
  outer_ = outer;
}

Region::Region(SymbolTable& symbols, Graph& graph)
    : graph_(graph), folder_(evaluate_op), builder_(graph_, folder_), symbols_(&symbols) {}

ValueId Region::model_input(TensorType type, const std::string& name) {
  const ValueId value = builder_.input(std::move(type));
  if (!name.empty()) input_names_[value] = name;
  return value;
}

std::optional<std::vector<std::string>> Region::deciding_inputs(ValueId value) const {
  std::vector<std::string> names;
  std::set<ValueId> seen;
  for (Values open{value}; !open.empty();) {
    const ValueId next = open.back();
    open.pop_back();
    if (!seen.insert(next).second) continue;
    if (const Node* node = graph_.producer(next)) {
      if (node->op.varies()) return std::nullopt;
      open.append_range(node->inputs);
    } else if (input_names_.contains(next)) {
      names.push_back(input_names_.at(next));
    } else {
      const auto outer =
          outer_of_.contains(next) ? outer_->deciding_inputs(outer_of_.at(next)) : std::nullopt;
      if (!outer) return std::nullopt;
      names.append_range(*outer);
    }
  }
  return names;
}

ValueId Region::capture(ValueId value, const Region& owner) {
  if (&owner == this) return value;
  value = outer_->capture(value, owner);
  if (const auto found = inner_of_.find(value); found != inner_of_.end()) return found->second;
  const Graph& outer = outer_->graph_;
  // What is known outside stays known inside.
  const bool is_known = outer.constant(value) != nullptr || outer.made_by<Dims>(value) != nullptr;
  const ValueId inner =
      is_known ? builder_.add(outer.producer(value)->op, {}) : builder_.input(outer.type(value));
  outer_of_[inner] = value;
  return inner_of_[value] = inner;
}

Values Region::captures(const Values& outputs) const {
  std::set<ValueId> read(outputs.begin(), outputs.end());
  for (const Node& node : graph_.nodes) read.insert(node.inputs.begin(), node.inputs.end());
  Values values;
  for (const auto& [inner, outer] : outer_of_) {
    if (graph_.producer(inner) == nullptr && read.contains(inner)) values.push_back(outer);
  }
  return values;
}

Values Region::hoisted(const Values& values,
                       const std::function<Values(Builder&, const Values&)>& compute) {
  const auto is_captured = [&](ValueId value) { return outer_of_.contains(value); };
  if (outer_ == nullptr || !std::ranges::all_of(values, is_captured)) {
    return compute(builder_, values);
  }
  Values outside;
  for (const ValueId value : values) outside.push_back(outer_of_.at(value));
  Values results = outer_->hoisted(outside, compute);
  for (ValueId& result : results) result = capture(result, *outer_);
  return results;
}

ValueId Region::widened(ValueId value) {
  if (!is_half(builder_.dtype(value))) return value;
  const auto found = widened_.find(value);
  if (found != widened_.end()) return found->second;
  return widened_[value] = builder_.cast(value, DType::F32);
}

Shape Region::sizes(ValueId value, Interval range) {
  if (std::optional<Shape> known = builder_.known_elements(value)) return *known;
  while (graph_.made_by<Reshape>(value) != nullptr &&
         is_constant(builder_.shape(graph_.producer(value)->inputs[0]))) {
    value = graph_.producer(value)->inputs[0];
  }
  const std::tuple key(value, range.lo, range.hi);
  if (const auto found = sizes_.find(key); found != sizes_.end()) return found->second;
  const auto* concat = graph_.made_by<Concat>(value);
  const auto is_open = [&](ValueId part) { return !is_constant(builder_.shape(part)); };
  if (concat == nullptr || concat->axis != 0 ||
      std::ranges::any_of(graph_.producer(value)->inputs, is_open) ||
      element_count(builder_.shape(value)).value() > kMaxSizeElements) {
    return sizes_[key] = builder_.elements(value, *symbols_, range);
  }
  Shape joined;
  for (const ValueId part : graph_.producer(value)->inputs) {
    std::ranges::move(sizes(part, range), std::back_inserter(joined));
  }
  return sizes_[key] = joined;
}

std::optional<Dim> Region::common_size(ValueId matrix, int64_t column) const {
  if (outer_of_.contains(matrix)) return outer_->common_size(outer_of_.at(matrix), column);
  const auto width_of = [&](ValueId value) {
    const Shape& shape = graph_.type(value).shape;
    return shape.empty() ? std::optional<int64_t>(1) : shape.back().known();
  };
  if (const auto* concat = graph_.made_by<Concat>(matrix); concat != nullptr && concat->axis == 1) {
    for (const ValueId part : graph_.producer(matrix)->inputs) {
      const std::optional<int64_t> width = width_of(part);
      if (!width) break;
      if (column < *width) return common_size(part, column);
      column -= *width;
    }
    return std::nullopt;
  }
  if (graph_.made_by<Expand>(matrix) != nullptr) matrix = graph_.producer(matrix)->inputs[0];
  const std::optional<Shape> sizes = builder_.known_elements(matrix);
  const std::optional<int64_t> width = width_of(matrix);
  if (!sizes || sizes->empty() || !width) return std::nullopt;
  column %= *width;
  for (int64_t i = column; i < std::ssize(*sizes); i += *width) {
    if ((*sizes)[i] != (*sizes)[column]) return std::nullopt;
  }
  return (*sizes)[column];
}

std::optional<bool> Region::truth_of(ValueId condition) const {
  const std::optional<Shape> flag = builder_.known_elements(condition);
  if (!flag) return std::nullopt;
  if (flag->at(0).is_constant()) return flag->at(0) != 0;
  for (const Region* region = this; region != nullptr; region = region->outer_) {
    for (const auto& [decided, value] : region->decided_) {
      if (flag->at(0) == decided) return value;
      if (flag->at(0) == 1 - decided) return !value;
    }
  }
  return std::nullopt;
}

bool Region::decide(ValueId condition) {
  if (const std::optional<bool> truth = truth_of(condition)) return *truth;
  if (next_decision_ == decisions_.size()) throw Undecided(condition);
  const bool value = decisions_[next_decision_++];
  if (const auto flag = builder_.known_elements(condition)) {
    decided_.emplace_back(flag->at(0), value);
  }
  return value;
}

void Region::replay(std::vector<bool> decisions) {
  decisions_ = std::move(decisions);
  next_decision_ = 0;
  decided_.clear();
}

Graph Region::finish(Values outputs, const Values& captured) {
  std::erase_if(graph_.inputs, [&](ValueId input) { return outer_of_.contains(input); });
  Values inputs = graph_.inputs;
  for (const ValueId value : captured) inputs.push_back(capture(value, *outer_));
  graph_.inputs = std::move(inputs);
  builder_.set_source("");
  if (!outputs.empty()) {
    for (const Condition& condition : conditions_) {
      outputs[0] = builder_.add(Require{condition}, {outputs[0]});
    }
  }
  graph_.outputs = std::move(outputs);
  return pruned(graph_);
}

}  // namespace ingot::importer
