#include "plan/schedule.h"

#include <algorithm>
#include <unordered_map>
#include <unordered_set>

#include "graph/ops/control.h"
#include "graph/ops/custom.h"
#include "graph/ops/movement.h"
#include "graph/ops/sources.h"
#include "plan/waves.h"

namespace ingot {
namespace {

using Home = Buffer::Home;
using SymbolStages = std::unordered_map<uint32_t, uint32_t>;  // the first stage that knows each

constexpr uint32_t kNotYet = std::numeric_limits<uint32_t>::max();

struct ConditionHash {
  size_t operator()(const Condition& c) const { return mix_hash(c.a.hash(), c.b.hash()); }
};
struct SameDemand {
  bool operator()(const Condition& x, const Condition& y) const {
    return x.relation == y.relation && x.a == y.a && x.b == y.b;
  }
};

class Planner final : public Lowering {
 public:
  Planner(const Graph& graph, const Backend& backend, int threads, const SymbolStages& outer)
      : graph_(graph),
        backend_(backend),
        operands_(graph.values.size()),
        homes_(graph.values.size()),
        hosts_(graph.values.size()) {
    schedule_.threads = threads;
    schedule_.stages.emplace_back();
    for (const auto& [symbol, stage] : outer) symbols_[symbol] = 0;
  }

  Schedule plan(std::span<const Growth> growths = {}) && {
    find_hosts();
    plan_inputs(growths);
    // What overwrites a state comes last, when nothing can fail any more.
    std::unordered_set<const Node*> commits;
    for (const Growth& growth : growths) {
      const ValueId result = graph_.outputs[growth.output];
      if (result != growth.joined) commits.insert(graph_.producer(result));
    }
    for (const bool is_last : {false, true}) {
      for (const Node& node : graph_.nodes) {
        if (commits.contains(&node) != is_last) continue;
        with_context(node.source, [&] { plan_node(node); });
      }
    }
    backend_.regroup(schedule_);
    plan_memory(schedule_);
    return std::move(schedule_);
  }

 private:
  int64_t input_count() const override { return std::ssize(node_->inputs); }
  Operand input(int64_t index) const override { return operand(node_->inputs[index]); }
  const Tensor* constant(int64_t index) const override {
    return graph_.constant(node_->inputs[index]);
  }
  const TensorType& output_type(int64_t index) const override {
    return graph_.type(node_->outputs[index]);
  }
  Operand output(int64_t index) override {
    return allocate(node_->outputs[index], [](const Operand& home) { return home.is_dense(); });
  }
  Operand output_rows(int64_t index) override {
    return allocate(node_->outputs[index], [](const Operand& home) { return !!home.as_rows(); });
  }
  Operand temporary(const TensorType& type) override { return add_buffer({.type = type}); }

  void copy(const Operand& from, const Operand& to) override {
    if (from == to) return;
    std::vector<Step>& steps = schedule_.stages.back().steps;
    const size_t first = steps.size();
    backend_.copy(from, to, *this);
    for (Step& step : std::span(steps).subspan(first)) step.absorbed.clear();
  }

  Operand dense_copy(const Operand& from) override {
    Operand to = temporary({from.dtype, from.shape});
    copy(from, to);
    for (const ValueId input : node_->inputs) {
      if (operand(input) == from && homes_[index_of(input)] != from) {
        operands_[index_of(input)] = to;
      }
    }
    return to;
  }

  void launch(std::shared_ptr<const Kernel> kernel, Launch work) override {
    add_step({.launch = std::move(work), .kernel = std::move(kernel)});
  }

  const Operand& operand(ValueId value) const { return *operands_[index_of(value)]; }
  uint32_t stage() const { return schedule_.stages.size() - 1; }

  uint32_t stage_of(std::span<const Dim> dims) const {
    uint32_t latest = 0;
    for (const Dim& dim : dims) {
      if (dim.is_constant()) continue;
      dim.for_each_symbol([&](const Symbol& symbol) {
        const auto found = symbols_.find(symbol.id);
        latest = std::max(latest, found == symbols_.end() ? kNotYet : found->second);
      });
    }
    return latest;
  }

  uint32_t require_known(std::span<const Dim> dims) const {
    const uint32_t first = stage_of(dims);
    if (first == kNotYet) throw InvalidModel("{} is used before it is set", to_string(dims));
    return first;
  }

  Operand add_buffer(Buffer buffer) {
    const TensorType& type = buffer.type;
    buffer.stage = require_known(type.shape);
    Operand whole{static_cast<uint32_t>(schedule_.buffers.size()), type.dtype, type.shape,
                  dense_strides(type.shape), 0};
    schedule_.buffers.push_back(std::move(buffer));

    return whole;
  }

  // Notes for each value a reader that could hold it, which saves that reader a copy.
  void find_hosts() {
    for (uint32_t index = 0; index < graph_.outputs.size(); ++index) {
      output_indices_.emplace(graph_.outputs[index], index);
    }
    for (auto node = graph_.nodes.rbegin(); node != graph_.nodes.rend(); ++node) {
      const bool passes_on =
          node->op.as<Reshape>() != nullptr &&
          (hosts_[index_of(node->outputs[0])] || output_indices_.contains(node->outputs[0]));
      if (!passes_on && node->op.as<Concat>() == nullptr) continue;
      for (const ValueId input : node->inputs) hosts_[index_of(input)] = &*node;
    }
  }

  // Memory that the value must reach in any case: an output, or part of a Concat's result.
  std::optional<Operand> home_of(ValueId value, int depth = 0) {
    constexpr int kMostHosts = 256;
    std::optional<Operand>& home = homes_[index_of(value)];
    if (home) return home;
    const TensorType& type = graph_.type(value);
    if (const auto found = output_indices_.find(value); found != output_indices_.end()) {
      return home = add_buffer({.home = Home::Output, .index = found->second, .type = type});
    }
    const Node* host = hosts_[index_of(value)];
    if (host == nullptr || depth == kMostHosts || !is_settled(*host)) return std::nullopt;
    const auto* concat = host->op.as<Concat>();
    if (concat == nullptr) {
      const std::optional<Operand> whole = home_of(host->outputs[0], depth + 1);
      return home = whole ? whole->reshaped(type.shape) : std::nullopt;
    }
    place_parts(*host, depth + 1);
    return home;
  }

  // Whether the run knows the node's sizes, and has checked them, by the present stage.
  bool is_settled(const Node& node) {
    const auto [entry, is_new] = settled_.try_emplace(&node);
    auto& [asked_in, settled] = entry->second;
    if (is_new || (!settled && asked_in != stage())) {
      const auto is_known = [&](ValueId v) { return stage_of(graph_.type(v).shape) != kNotYet; };
      asked_in = stage();
      settled = std::ranges::all_of(node.inputs, is_known) && is_known(node.outputs[0]);
    }
    return settled;
  }

  // Where each input of a Concat goes.
  const std::vector<Operand>& place_parts(const Node& node, int depth = 0) {
    if (const auto found = parts_.find(&node); found != parts_.end()) return found->second;
    const ValueId result = node.outputs[0];
    const std::optional<Operand> home = home_of(result, depth);
    const Operand whole = home ? *home : temporary(graph_.type(result));
    operands_[index_of(result)] = whole;
    const int64_t axis = node.op.as<Concat>()->axis;
    std::vector<Operand>& parts = parts_[&node];
    Dim start = 0;
    for (const ValueId input : node.inputs) {
      const Shape& shape = graph_.type(input).shape;
      Operand& part = parts.emplace_back(whole.sliced(axis, start, shape[axis]));
      part.shape = shape;
      start = start + shape[axis];
      std::optional<Operand>& own = homes_[index_of(input)];
      if (!own && hosts_[index_of(input)] == &node && !output_indices_.contains(input)) own = part;
    }
    return parts;
  }

  template <class Suits>
  Operand allocate(ValueId value, const Suits& suits) {
    std::optional<Operand>& result = operands_[index_of(value)];
    if (!result) {
      const std::optional<Operand> home = home_of(value);
      result = home && suits(*home) ? *home : temporary(graph_.type(value));
    }
    return *result;
  }

  // The state lies at the start of one buffer, both before and after it has grown.
  void place_growth(const Growth& growth) {
    const Operand room = add_buffer({.home = Home::Output,
                                     .index = static_cast<uint32_t>(growth.output),
                                     .type = growth.buffer});
    for (const ValueId value :
         {graph_.inputs[growth.input], growth.joined, graph_.outputs[growth.output]}) {
      Operand start = room;
      start.shape = graph_.type(value).shape;
      operands_[index_of(value)] = homes_[index_of(value)] = start;
    }
  }

  void plan_inputs(std::span<const Growth> growths) {
    for (const ValueId input : graph_.inputs) {
      for (const Dim& dim : schedule_.inputs.emplace_back(graph_.type(input)).shape) {
        const Symbol* symbol = dim.as_symbol();
        if (symbol != nullptr && symbols_.emplace(symbol->id, 0).second) {
          schedule_.binds.push_back(symbol->id);
        }
      }
    }
    for (const ValueId output : graph_.outputs) schedule_.outputs.push_back(graph_.type(output));
    for (const Growth& growth : growths) place_growth(growth);
    for (uint32_t index = 0; index < graph_.inputs.size(); ++index) {
      const ValueId input = graph_.inputs[index];
      std::optional<Operand>& own = operands_[index_of(input)];
      if (!own) own = add_buffer({.home = Home::Input, .index = index, .type = graph_.type(input)});
      deliver(input);
    }
  }

  // Copies the value to each output that it is and was not made in.
  void deliver(ValueId value) {
    const auto [first, last] = output_indices_.equal_range(value);
    if (first == last) return;
    const Operand home = *home_of(value);
    const uint32_t held = schedule_.buffers[home.buffer].index;
    copy(operand(value), home);
    for (auto entry = first; entry != last; ++entry) {
      if (entry->second == held) continue;
      copy(home,
           add_buffer({.home = Home::Output, .index = entry->second, .type = graph_.type(value)}));
    }
  }

  void plan_node(const Node& node) {
    node_ = &node;
    launches_ = 0;
    const Op& op = node.op;
    if (op.as<ReadDims>() || op.as<If>() || op.as<Loop>()) {
      plan_control(node);
    } else if (op.as<Concat>() != nullptr) {
      const std::vector<Operand>& parts = place_parts(node);
      for (int64_t i = 0; i < input_count(); ++i) {
        launches_ = 0;  // the parts do not overlap
        copy(input(i), parts[i]);
      }
    } else if (std::optional<Operand> view = as_view(node)) {
      operands_[index_of(node.outputs[0])] = std::move(view);
    } else {
      backend_.lower(op, *this);
      for (int64_t i = 0; i < std::ssize(node.outputs); ++i) output(i);
      if (op.as<Custom>() != nullptr) isolate_last_step();
    }
    for (const Condition& condition : node.conditions) {
      if (!checked_.insert(condition).second) continue;
      const uint32_t first = require_known(Shape{condition.a, condition.b});
      schedule_.stages[first].checks.push_back({condition, node.source});
    }
    for (const ValueId output : node.outputs) deliver(output);
  }

  std::optional<Operand> as_view(const Node& node) {
    const Op& op = node.op;
    if (const auto* constant = op.as<Constant>()) {
      return add_buffer(
          {.home = Home::Constant, .type = output_type(0), .constant = constant->value});
    }
    if (const auto* reshape = op.as<Reshape>()) {
      if (std::optional<Operand> view = input(0).reshaped(reshape->shape)) return view;
      Operand result = allocate(node.outputs[0], [&](const Operand& home) {
        return home.is_dense() || (home.as_rows() && home.reshaped(input(0).shape));
      });
      copy(input(0), *result.reshaped(input(0).shape));
      return result;
    }
    if (const auto* transpose = op.as<Transpose>()) {
      return input(0).transposed(transpose->permutation);
    }
    if (const auto* slice = op.as<Slice>()) return input(0).sliced(*slice);
    if (const auto* expand = op.as<Expand>()) return input(0).expanded(expand->shape);
    if (op.as<Require>() != nullptr) return input(0);
    return std::nullopt;
  }

  void plan_control(const Node& node) {
    Step step{.launch = {.name = std::string(node.op.name())}, .control = node.op};
    for (int64_t i = 0; i < input_count(); ++i) step.launch.in.push_back(dense_input(i));
    for_each_leaf(node.op.attributes(), [&](const Attribute& leaf) {
      if (const auto* body = std::get_if<GraphPtr>(&leaf.value)) {
        step.bodies.push_back(
            Planner(**body, backend_.for_subgraphs(), schedule_.threads, symbols_).plan());
      }
    });
    // A branch whose sizes are known beforehand writes its results where they are wanted.
    const bool is_placed = node.op.as<If>() != nullptr && node.op.defines().empty();
    for (int64_t i = 0; is_placed && i < std::ssize(node.outputs); ++i) {
      step.launch.out.push_back(output(i));
    }
    add_step(std::move(step));
    schedule_.stages.emplace_back();
    if (is_placed) return;
    for (const Dim& dim : node.op.defines()) {
      if (!symbols_.emplace(dim.as_symbol()->id, stage()).second) {
        throw InvalidModel("the size {} is set twice", dim);
      }
    }
    std::vector<Operand>& results = schedule_.stages[stage() - 1].steps.back().launch.out;
    for (const ValueId output : node.outputs) {
      results.push_back(add_buffer({.home = Home::Result, .type = graph_.type(output)}));
      operands_[index_of(output)] = results.back();
    }
  }

  // A step with one task that is alone in its stage runs on the caller's thread, with the pool
  // idle.
  void isolate_last_step() {
    const auto end_stage = [&] {
      add_step({.control = ReadDims()});
      schedule_.stages.emplace_back();
    };
    std::vector<Step>& steps = schedule_.stages.back().steps;
    Step step = std::move(steps.back());
    steps.pop_back();
    if (!steps.empty()) end_stage();
    schedule_.stages.back().steps.push_back(std::move(step));
    end_stage();
  }

  void add_step(Step step) {
    if (node_ != nullptr) {
      step.source = node_->source;
      step.absorbed = node_->absorbed;
    }
    step.waits = launches_++ != 0;  // as one node's launches may write the same elements
    schedule_.stages.back().steps.push_back(std::move(step));
  }

  const Graph& graph_;
  const Backend& backend_;
  Schedule schedule_;
  SymbolStages symbols_;
  std::unordered_set<Condition, ConditionHash, SameDemand> checked_;

  // By value: where it is, where it must get to, and the reader that says so.
  std::vector<std::optional<Operand>> operands_;
  std::vector<std::optional<Operand>> homes_;
  std::vector<const Node*> hosts_;
  std::unordered_multimap<ValueId, uint32_t> output_indices_;
  std::unordered_map<const Node*, std::vector<Operand>> parts_;
  std::unordered_map<const Node*, std::pair<uint32_t, bool>> settled_;

  const Node* node_ = nullptr;
  int64_t launches_ = 0;  // of the present node
};

}  // namespace

Schedule make_schedule(const Graph& graph, const Backend& backend, int threads,
                       std::span<const Growth> growths) {
  return Planner(graph, backend, threads, {}).plan(growths);
}

}  // namespace ingot
