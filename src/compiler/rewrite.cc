#include "compiler/rewrite.h"

#include <algorithm>
#include <unordered_map>

#include "compiler/origins.h"
#include "graph/ops/map.h"
#include "graph/ops/sources.h"
#include "runtime/evaluate.h"

namespace ingot {

Site::Site(Graph& graph, const std::vector<int64_t>& readers)
    : Builder(graph, evaluate_op), editable_(graph), readers_(readers) {}

void Site::move_to(const Node& node) {
  node_ = &node;
  set_source(node.source);
}

const Values* Site::arguments(ValueId value, Fn fn) const {
  const auto map = producer<Map>(value);
  if (!map || map->op.program.code.size() != 1) return nullptr;
  const Instruction& only = map->op.program.code[0];
  const bool is_plain = only.args == identity_permutation(map->op.program.inputs);
  return only.fn == fn && is_plain ? &map->node.inputs : nullptr;
}

std::optional<double> Site::number(ValueId value) const {
  const Tensor* tensor = known(value);
  if (tensor == nullptr || tensor->size() != 1 || tensor->dtype() > DType::F64) return std::nullopt;
  return tensor->as_double(0);
}

std::optional<std::pair<ValueId, double>> Site::with_number(ValueId value, Fn fn) const {
  const Values* args = arguments(value, fn);
  if (args == nullptr) return std::nullopt;
  if (const auto second = number((*args)[1])) return std::pair((*args)[0], *second);
  const auto first = fn == Fn::Add || fn == Fn::Mul ? number((*args)[0]) : std::nullopt;
  if (!first) return std::nullopt;
  return std::pair((*args)[1], *first);
}

namespace {

class Driver {
 public:
  Driver(Graph& graph, std::span<const Rule> rules)
      : graph_(graph),
        rules_(rules),
        most_nodes_(100 * (graph.nodes.size() + 100)),
        site_(graph, readers_) {}

  bool run() {
    admit_new_nodes();
    for (const ValueId output : graph_.outputs) ++readers_[index_of(output)];
    while (!pending_.empty()) {
      const uint32_t index = pending_.back();
      pending_.pop_back();
      if (!dead_[index]) visit(index);
    }
    for (ValueId& output : graph_.outputs) output = resolve(output);
    if (std::ranges::contains(dead_, true) || changed_) graph_ = pruned(graph_);
    return changed_;
  }

 private:
  ValueId resolve(ValueId value) const {
    while (const std::optional<ValueId> next = successors_[index_of(value)]) value = *next;
    return value;
  }

  // Counts their reads, and queues them ahead of the rest.
  void admit_new_nodes() {
    readers_.resize(graph_.values.size());
    successors_.resize(graph_.values.size());
    for (size_t index = graph_.nodes.size(); index-- > dead_.size();) {
      for (const ValueId input : graph_.nodes[index].inputs) ++readers_[index_of(input)];
      pending_.push_back(index);
    }
    dead_.resize(graph_.nodes.size());
  }

  void remove_if_unread(uint32_t first) {
    std::vector<uint32_t> candidates{first};
    while (!candidates.empty()) {
      const uint32_t index = candidates.back();
      candidates.pop_back();
      Node& node = graph_.nodes[index];
      const auto is_read = [&](ValueId value) { return readers_[index_of(value)] != 0; };
      if (dead_[index] || !node.op.defines().empty() ||
          std::ranges::any_of(node.outputs, is_read)) {
        continue;
      }
      dead_[index] = true;
      origins_.take_from(node);
      node.op = Constant();  // frees weights as soon as their new form is there
      for (const ValueId input : std::exchange(node.inputs, {})) {
        const size_t value = index_of(resolve(input));
        const std::optional<uint32_t> producer = graph_.values[value].producer;
        if (--readers_[value] == 0 && producer) candidates.push_back(*producer);
      }
    }
  }

  void replace(uint32_t index, const Values& replacements) {
    const Values& outputs = graph_.nodes[index].outputs;
    for (size_t i = 0; i < outputs.size(); ++i) {
      successors_[index_of(outputs[i])] = replacements[i];
      readers_[index_of(replacements[i])] += std::exchange(readers_[index_of(outputs[i])], 0);
    }
    remove_if_unread(index);
    changed_ = true;
  }

  bool merge_with_twin(uint32_t index) {
    const Node& node = graph_.nodes[index];
    if (node.op.varies() || !node.op.defines().empty()) return false;
    const Attribute attributes = node.op.attributes();
    size_t hash = mix_hash(hash_of(attributes), std::hash<std::string_view>()(node.op.name()));
    for (const ValueId input : node.inputs) hash = mix_hash(hash, index_of(input));
    for (auto [entry, end] = seen_.equal_range(hash); entry != end; ++entry) {
      const Node& twin = graph_.nodes[entry->second];
      if (!dead_[entry->second] && twin.inputs == node.inputs && twin.op.name() == node.op.name() &&
          twin.op.attributes() == attributes) {
        replace(index, twin.outputs);
        return true;
      }
    }
    seen_.emplace(hash, index);
    return false;
  }

  void visit(uint32_t index) {
    Node& node = graph_.nodes[index];
    for (ValueId& input : node.inputs) input = resolve(input);
    if (merge_with_twin(index) || node.outputs.size() != 1 || node.inputs.empty()) return;
    if (graph_.nodes.size() > most_nodes_) return;
    for (const Rule& rule : rules_) {
      const size_t first_new = graph_.nodes.size();
      site_.move_to(node);
      const Replacement replacement = with_context(node.source, [&] { return rule(site_); });
      const bool applies = replacement && graph_.type(*replacement) == graph_.type(node.outputs[0]);
      admit_new_nodes();
      origins_.clear();
      if (applies) replace(index, {*replacement});
      for (size_t built = graph_.nodes.size(); built-- > first_new;) remove_if_unread(built);
      if (applies) return origins_.hand_to(graph_, first_new);
    }
  }

  Graph& graph_;
  std::span<const Rule> rules_;
  size_t most_nodes_;             // so that a pass ends even if rules undo each other
  std::vector<int64_t> readers_;  // by value
  std::vector<std::optional<ValueId>> successors_;
  std::vector<bool> dead_;  // by node
  std::vector<uint32_t> pending_;
  std::unordered_multimap<size_t, uint32_t> seen_;
  Site site_;
  Origins origins_;
  bool changed_ = false;
};

}  // namespace

bool rewrite(Graph& graph, std::span<const Rule> rules) { return Driver(graph, rules).run(); }

}  // namespace ingot
