#include "plan/growth.h"

#include <algorithm>
#include <unordered_map>
#include <unordered_set>

#include "graph/ops/cache.h"
#include "graph/ops/movement.h"

namespace ingot {
namespace {

// The next power of two, so that growing copies each entry about once in all.
Dim doubling(const Dim& length) {
  constexpr int64_t kMostStep = int64_t{1} << 31;
  Dim room = 1;
  for (int64_t step = 1; step <= kMostStep; step *= 2) room = room + (step * is_less(step, length));
  return min(max(room, length), std::max<int64_t>(length.bounds().hi, 1));
}

class GrowthFinder {
 public:
  explicit GrowthFinder(const Graph& graph) : graph_(&graph) {
    for (const ValueId input : graph.inputs) {
      for (const Dim& dim : graph.type(input).shape) {
        if (const Symbol* symbol = dim.as_symbol()) given_symbols_.insert(symbol->id);
      }
    }
    for (const Node& node : graph.nodes) read_.insert(node.inputs.begin(), node.inputs.end());
  }

  std::optional<Growth> find(size_t input, size_t output) {
    const ValueId result = graph_->outputs[output];
    // Compacting overwrites old entries, so it has to wait until nothing else can fail.
    const bool compacts = graph_->made_by<CompactCache>(result) && !read_.contains(result);
    const ValueId joined = compacts ? graph_->producer(result)->inputs[0] : result;
    const auto* concat = graph_->made_by<Concat>(joined);
    if (concat == nullptr || (compacts && concat->axis != 2)) return std::nullopt;
    const Values& parts = graph_->producer(joined)->inputs;
    const auto is_sized = [&](ValueId value) { return is_sized_by_inputs(value); };
    if (parts[0] != graph_->inputs[input] || !std::ranges::all_of(parts, is_sized) ||
        !is_sized(result) || !claimed_.insert(joined).second) {
      return std::nullopt;
    }
    TensorType buffer = graph_->type(joined);
    Dim& length = buffer.shape[concat->axis];
    length = max(length, graph_->type(result).dim(concat->axis));
    length = room_for(length, buffer);
    return Growth{input, output, concat->axis, buffer, joined};
  }

 private:
  bool is_sized_by_inputs(ValueId value) const {
    bool holds = true;
    for (const Dim& dim : graph_->type(value).shape) {
      dim.for_each_symbol([&](const Symbol& s) { holds &= given_symbols_.contains(s.id); });
    }
    return holds;
  }

  Dim room_for(const Dim& length, const TensorType& type) {
    auto most_bytes = static_cast<double>(size_of(type.dtype));
    for (const Dim& dim : type.shape) most_bytes *= static_cast<double>(dim.bounds().hi);
    if (most_bytes <= kMostReserved) return length.bounds().hi;
    const auto [entry, is_new] = rooms_.try_emplace(length);
    if (is_new) entry->second = doubling(length);
    return entry->second;
  }

  const Graph* graph_;
  std::unordered_set<uint32_t> given_symbols_;
  std::unordered_set<ValueId> read_;
  std::unordered_set<ValueId> claimed_;
  std::unordered_map<Dim, Dim, DimHash> rooms_;  // by length
};

size_t index_named(const std::vector<Port>& ports, const std::string& name) {
  return std::ranges::find(ports, name, &Port::name) - ports.begin();
}

}  // namespace

std::vector<Growth> find_growths(const Module& module) {
  std::vector<Growth> growths;
  if (module.states.empty() || module.device != Device::Cpu) return growths;
  GrowthFinder finder(module.graph);
  for (const StateLink& link : module.states) {
    std::optional<Growth> growth = finder.find(index_named(module.inputs, link.input),
                                               index_named(module.outputs, link.output));
    if (growth) growths.push_back(std::move(*growth));
  }
  std::ranges::sort(growths, {}, &Growth::output);
  return growths;
}

}  // namespace ingot
