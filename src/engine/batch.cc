#include "engine/batch.h"

#include <algorithm>

#include "engine/item_indices.h"
#include "graph/ops/all.h"

namespace ingot {
namespace {

template <class... T>
bool is_one_of(const Op& op) {
  return ((op.as<T>() != nullptr) || ...);
}

// A value either has no trace of the batch, or has one axis of size batch * n that holds each
// item's n entries in turn. Its type tells which, and each primitive has to keep that true.
class BatchProof {
 public:
  BatchProof(const Graph& graph, Dim batch)
      : graph_(&graph), batch_(std::move(batch)), indices_(graph, batch_) {}

  bool holds() {
    const auto leads = [&](ValueId value) {
      return axis_of(value) == 0 && graph_->type(value).dim(0) == batch_ &&
             !indices_.depends_on_numbering(value);
    };
    const auto is_sliceable = [&](ValueId value) {
      return axis_of(value) == kNone || leads(value);
    };
    const auto passes = [&](const Node& node) {
      return indices_.follow(node) && keeps_apart(node);
    };
    return std::ranges::all_of(graph_->inputs, is_sliceable) &&
           std::ranges::all_of(graph_->nodes, passes) &&
           std::ranges::all_of(graph_->outputs, leads);
  }

 private:
  static constexpr int64_t kNone = -1;
  static constexpr int64_t kMixed = -2;

  bool mentions(const Dim& dim) const {
    bool found = false;
    dim.for_each_symbol(
        [&](const Symbol& symbol) { found |= symbol.id == batch_.as_symbol()->id; });
    return found;
  }

  bool is_multiple(const Dim& dim) const { return !mentions(floor_div(dim, batch_)); }

  int64_t axis_of(ValueId value) const {
    const Shape& shape = graph_->type(value).shape;
    int64_t found = kNone;
    for (int64_t axis = 0; axis < std::ssize(shape); ++axis) {
      if (!mentions(shape[axis])) continue;
      if (found != kNone || !is_multiple(shape[axis])) return kMixed;
      found = axis;
    }
    return found;
  }

  bool is_in_fields(const Node& node) const {
    bool found = false;
    for_each_symbol(node,
                    [&](const Symbol& symbol) { found |= symbol.id == batch_.as_symbol()->id; });
    return found;
  }

  bool holds_for_any_count(const Condition& condition) const {
    if (!mentions(condition.a) && !mentions(condition.b)) return true;
    return is_multiple(condition.a) && is_multiple(condition.b);
  }

  bool keeps_apart(const Node& node) const {
    const Op& op = node.op;
    const auto scales = [&](const Condition& condition) { return holds_for_any_count(condition); };
    if (op.varies() || is_one_of<ReadDims, If, Loop>(op) ||
        !std::ranges::all_of(node.conditions, scales)) {
      return false;
    }
    const auto is_unbatched = [&](ValueId value) { return axis_of(value) == kNone; };
    if (std::ranges::all_of(node.outputs, is_unbatched)) {
      return std::ranges::all_of(node.inputs, is_unbatched) && !is_in_fields(node);
    }
    const int64_t axis = axis_of(node.outputs[0]);
    if (axis < 0) return false;
    if (op.as<Iota>() != nullptr) return indices_.depends_on_numbering(node.outputs[0]);
    if (is_one_of<Reshape, Slice, Gather>(op)) {
      return moves_items_whole(node, axis);
    }
    if (is_one_of<Transpose, Require>(op)) return true;
    const auto is_aligned = [&](ValueId value) {
      return is_unbatched(value) ||
             (axis_of(value) == axis &&
              graph_->type(value).dim(axis) == graph_->type(node.outputs[0]).dim(axis));
    };
    if (!std::ranges::all_of(node.inputs, is_aligned)) return false;
    if (op.as<FlatIndex>() != nullptr && indices_.depends_on_numbering(node.outputs[0])) {
      return true;
    }
    return op.as<Expand>() != nullptr || (!is_in_fields(node) && computes_along(node, axis));
  }

  bool moves_items_whole(const Node& node, int64_t axis) const {
    const Shape& from = graph_->type(node.inputs[0]).shape;
    const Shape& to = graph_->type(node.outputs[0]).shape;
    const int64_t from_axis = axis_of(node.inputs[0]);
    if (const auto* gather = node.op.as<Gather>()) {
      if (indices_.depends_on_numbering(node.inputs[1])) return true;
      return from_axis == kNone || (from_axis != gather->axis && axis_of(node.inputs[1]) == kNone);
    }
    if (from_axis < 0) return false;
    if (const auto* slice = node.op.as<Slice>()) {
      const auto varies = [&](const Dim& dim) { return mentions(dim); };
      return from[axis] == to[axis] && slice->steps[axis] == 1 &&
             std::ranges::none_of(slice->starts, varies) &&
             std::ranges::none_of(slice->steps, varies);
    }
    return element_count(std::span(from).first(from_axis)) ==
           element_count(std::span(to).first(axis));
  }

  // Whether the primitive treats each index of that axis alone. Unknown ones are taken not to.
  bool computes_along(const Node& node, int64_t axis) const {
    const Op& op = node.op;
    const int64_t last = graph_->type(node.outputs[0]).rank() - 1;
    if (is_one_of<Map, BitCast, Reduce, ArgExtreme, FlatIndex>(op)) return true;
    if (is_one_of<Softmax, Normalize, TopK, IntegerMatMul, BlockMatMul, BlockGather>(op)) {
      return axis != last;
    }
    if (is_one_of<Attention, Pool, Col2Im, Sample, IntegerConv, Moments>(op)) return axis == 0;
    if (const auto* concat = op.as<Concat>()) return axis != concat->axis;
    if (const auto* cumulate = op.as<Cumulate>()) return axis != cumulate->axis;
    if (const auto* pad = op.as<Pad>()) return pad->before[axis] == 0;
    if (const auto* resize = op.as<Resize>()) return !std::ranges::contains(resize->axes, axis);
    if (is_one_of<Conv, MatMul>(op)) {
      const bool has_own_weights = axis_of(node.inputs[1]) != kNone;
      if (op.as<Conv>() != nullptr) return axis == 0 && !has_own_weights;
      return has_own_weights ? axis < last - 1 && graph_->type(node.inputs[1]).rank() == last + 1
                             : axis < last;
    }
    return false;
  }

  const Graph* graph_;
  Dim batch_;
  ItemIndices indices_;
};

}  // namespace

int64_t independent_batch(const Module& module) {
  const Graph& graph = module.graph;
  if (graph.outputs.empty() || graph.type(graph.outputs[0]).rank() == 0) return -1;
  const Dim& batch = graph.type(graph.outputs[0]).dim(0);
  if (batch.as_symbol() == nullptr || !BatchProof(graph, batch).holds()) return -1;
  return batch.as_symbol()->id;
}

}  // namespace ingot
