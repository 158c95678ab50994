// Operators that read shapes, or give the same elements another shape.
#include <algorithm>

#include "onnx/operators/compose.h"
#include "onnx/operators/families.h"
#include "onnx/scope.h"

namespace ingot::importer {
namespace {

Values shape(OnnxNode& node) {
  const Shape& all = node.shape(0);
  const int64_t rank = node.rank(0);
  const auto position = [&](int64_t index) {
    return std::clamp<int64_t>(index < 0 ? index + rank : index, 0, rank);
  };
  const int64_t start = position(node.integer("start", 0));
  const int64_t end = std::max(start, position(node.integer("end", rank)));
  return {node.builder().dims({all.begin() + start, all.begin() + end}, {end - start})};
}

Values size(OnnxNode& node) { return {size_term(node.builder(), element_count(node.shape(0)))}; }

// Whether the dim comes from data, and may be one of the codes 0 and -1 of a Reshape. One that
// comes from shapes is taken at its word: then no more than the shape of an empty result is lost.
bool may_be_code(const Dim& dim) { return dim.as_symbol() != nullptr && dim.bounds().lo < 0; }

Values reshape(OnnxNode& node) {
  const Shape& from = node.shape(0);
  const Shape asked =
      node.has("shape") ? to_shape(node.integers("shape")) : node.dims(1, {-1, kUnbounded});
  const bool copies_zeros = !node.flag("allowzero");
  const auto inferred = std::ranges::count(asked, Dim(-1));
  if (inferred > 1) throw InvalidModel("the shape {} has more than one -1", to_string(asked));

  // With 1 in place of a -1.
  Shape to = asked;
  for (size_t axis = 0; axis < to.size(); ++axis) {
    Dim& dim = to[axis];
    const Dim copied = copies_zeros && axis < from.size() ? from[axis] : 0;
    if (dim == 0) dim = copied;
    if (dim == -1) dim = 1;
    if (may_be_code(asked[axis])) {
      const Dim magnitude = max(dim, -dim);
      dim = max(magnitude, copied * (1 - min(magnitude, 1)));
    }
  }
  const auto missing = [&, known = element_count(to)] {
    return floor_div(element_count(from), known);
  };
  for (size_t axis = 0; axis < to.size(); ++axis) {
    if (asked[axis] == -1) to[axis] = missing();
    if (inferred == 0 && may_be_code(asked[axis])) {
      const Dim is_inferred = max(-asked[axis], 0);
      to[axis] = max(to[axis] * (1 - is_inferred), missing() * is_inferred);
    }
  }
  return {node.builder().reshape(node.moved_input(0), to)};
}

Values flatten(OnnxNode& node) {
  const std::span<const Dim> from = node.shape(0);
  const int64_t rank = node.rank(0);
  const int64_t axis = node.integer("axis", 1) == rank ? rank : node.axis("axis", rank, 1);
  return {node.builder().reshape(
      node.moved_input(0), {element_count(from.first(axis)), element_count(from.subspan(axis))})};
}

Values squeeze(OnnxNode& node) {
  Builder& b = node.builder();
  const Shape& from = node.shape(0);
  const Ints axes = resolve_axes(node.integers_or_input("axes", 1).value_or(Ints()), node.rank(0));
  const auto goes = [&](int64_t axis) {
    if (!axes.empty()) return std::ranges::contains(axes, axis);
    const ValueId is_one = size_term(b, from[axis])(Fn::Equal, 1.0);
    return node.scope().region().decide(is_one);
  };
  Shape to;
  for (int64_t axis = 0; axis < node.rank(0); ++axis) {
    if (!goes(axis)) {
      to.push_back(from[axis]);
    } else if (!from[axis].bounds().contains(1)) {
      throw InvalidModel("axis {} of {} does not have the size 1", axis, to_string(from));
    }
  }
  return {b.reshape(node.moved_input(0), to)};
}

Values unsqueeze_axes(OnnxNode& node) {
  Shape to = node.shape(0);
  Ints axes = node.has("axes") ? node.integers("axes") : node.constant_ints(1);
  axes = resolve_axes(axes, std::ssize(to) + std::ssize(axes));
  std::ranges::sort(axes);
  for (const int64_t axis : axes) to.insert(to.begin() + axis, 1);
  return {node.builder().reshape(node.moved_input(0), to)};
}

Values transpose(OnnxNode& node) {
  Ints reversed = identity_permutation(node.rank(0));
  std::ranges::reverse(reversed);
  const Ints permutation = resolve_axes(node.integers("perm", reversed), node.rank(0));
  return {node.builder().transpose(node.moved_input(0), permutation)};
}

Values expand(OnnxNode& node) {
  Builder& b = node.builder();
  Shape to = node.dims(1, kAnySize);
  const ValueId x = b.with_rank(node.moved_input(0), std::max(node.rank(0), std::ssize(to)));
  to.insert(to.begin(), b.rank(x) - std::ssize(to), 1);
  return {b.expand(x, Inference({}).broadcast(b.shape(x), to))};
}

Values tile(OnnxNode& node) {
  const Shape& from = node.shape(0);
  const Shape repeats = node.dims(1, kAnySize);
  if (repeats.size() != from.size()) {
    throw InvalidModel("the repeats {} do not fit the shape {}", to_string(repeats),
                       to_string(from));
  }
  Shape once;
  Shape repeated;
  Shape to;
  for (size_t axis = 0; axis < from.size(); ++axis) {
    if (repeats[axis] != 1) {
      once.emplace_back(1);
      repeated.push_back(repeats[axis]);
    }
    if (from[axis] != 1) {
      once.push_back(from[axis]);
      repeated.push_back(from[axis]);
    }
    to.push_back(from[axis] * repeats[axis]);
  }
  Builder& b = node.builder();
  return {b.reshape(b.expand(b.reshape(node.moved_input(0), once), repeated), to)};
}

int64_t block_size(const OnnxNode& node) {
  node.require_rank(0, 4, 4);
  const int64_t block = node.integer("blocksize");
  if (block < 1) throw InvalidModel("the block size cannot be {}", block);
  return block;
}

Values rearranged(const OnnxNode& node, Shape split, Ints permutation, Shape joined) {
  Builder& b = node.builder();
  const ValueId x = b.reshape(node.moved_input(0), std::move(split));
  return {b.reshape(b.transpose(x, std::move(permutation)), std::move(joined))};
}

Values depth_to_space(OnnxNode& node) {
  const Dim block = block_size(node);
  const Shape& x = node.shape(0);
  const Dim depth = floor_div(x[1], block * block);
  const Shape to{x[0], depth, x[2] * block, x[3] * block};
  if (node.choice("mode", {"DCR", "CRD"}) == 0) {
    return rearranged(node, {x[0], block, block, depth, x[2], x[3]}, {0, 3, 4, 1, 5, 2}, to);
  }
  return rearranged(node, {x[0], depth, block, block, x[2], x[3]}, {0, 1, 4, 2, 5, 3}, to);
}

Values space_to_depth(OnnxNode& node) {
  const Dim block = block_size(node);
  const Shape& x = node.shape(0);
  const Dim height = floor_div(x[2], block);
  const Dim width = floor_div(x[3], block);
  return rearranged(node, {x[0], x[1], height, block, width, block}, {0, 3, 5, 1, 2, 4},
                    {x[0], x[1] * block * block, height, width});
}

}  // namespace

OperatorTable reshape_operators() {
  static constexpr auto kTable = std::to_array<Operator>({
      {"DepthToSpace", depth_to_space},
      {"Expand", expand},
      {"Flatten", flatten},
      {"Reshape", reshape},
      {"Shape", shape},
      {"Size", size},
      {"SpaceToDepth", space_to_depth},
      {"Squeeze", squeeze},
      {"Tile", tile},
      {"Transpose", transpose},
      {"Unsqueeze", unsqueeze_axes},
  });
  return kTable;
}

}  // namespace ingot::importer
