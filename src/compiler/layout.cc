// Convolutions are channels-last, and the importer puts a Transpose on either side of each. These
// rewrites move Transposes towards the outputs until they cancel, which leaves whole regions of the
// graph channels-last.
#include <algorithm>

#include "compiler/rules.h"
#include "graph/ops/map.h"
#include "graph/ops/movement.h"
#include "graph/ops/pad.h"
#include "graph/ops/pool.h"
#include "graph/ops/products.h"
#include "graph/ops/reduce.h"
#include "graph/ops/resize.h"
#include "graph/ops/rows.h"
#include "graph/ops/views.h"

namespace ingot::rules {
namespace {

double typical_size(const Site& s, ValueId value) {
  return static_cast<double>(element_count(s.shape(value)).typical());
}

// Whether a kernel that has no choice of layout made the value, a few elementwise steps back.
bool has_fixed_layout(const Site& s, ValueId value, bool counts_products, int steps = 5) {
  const Node* node = s.graph().producer(value);
  if (node == nullptr) return false;
  const Op& op = node->op;
  if (op.as<Conv>() || op.as<Pool>() || op.as<Col2Im>()) return true;
  if (op.as<MatMul>() != nullptr) return counts_products;
  if (steps == 0 || !(op.as<Map>() || op.as<Concat>() || op.as<Slice>())) return false;
  const auto looked_at = std::span(node->inputs).first(std::min<size_t>(node->inputs.size(), 2));
  return std::ranges::any_of(looked_at, [&](ValueId input) {
    return has_fixed_layout(s, input, counts_products, steps - 1);
  });
}

// The permutation that most of the inputs' data has, if that is more than has none.
std::optional<Ints> prevailing_permutation(const Site& s) {
  std::vector<std::pair<Ints, double>> votes{{{}, 0}};
  for (const ValueId input : s.node().inputs) {
    if (s.known(input) != nullptr || s.rank(input) == 0) continue;
    const auto transpose = s.producer<Transpose>(input);
    const Ints permutation = transpose ? transpose->op.permutation : Ints();
    auto entry = std::ranges::find(votes, permutation, &std::pair<Ints, double>::first);
    if (entry == votes.end()) entry = votes.emplace(entry, permutation, 0);
    const bool is_fixed = has_fixed_layout(s, transpose ? transpose->input(0) : input, true);
    entry->second += typical_size(s, input) * (is_fixed ? 1.5 : 1);
  }
  const auto best = std::ranges::max_element(votes, {}, &std::pair<Ints, double>::second);
  return best == votes.begin() ? std::nullopt : std::optional(best->first);
}

// The same operation for the data before it was permuted by `p`.
std::optional<Op> unpermuted(const Op& op, const Ints& p) {
  const Ints back = inverse_permutation(p);
  if (const auto* concat = op.as<Concat>()) return Concat{p[concat->axis]};
  if (const auto* reduce = op.as<Reduce>()) {
    Ints axes = permuted(p, reduce->axes);
    std::ranges::sort(axes);
    return Reduce{reduce->kind, axes};
  }
  if (const auto* slice = op.as<Slice>()) {
    return Slice{permuted(slice->starts, back), permuted(slice->sizes, back),
                 permuted(slice->steps, back)};
  }
  if (const auto* pad = op.as<Pad>()) return pad->permuted(back);
  if (const auto* resize = op.as<Resize>()) return resize->permuted(back);
  if (op.as<Map>() || op.as<Require>()) return op;
  return std::nullopt;
}

// Axes of the input that a Reshape turns into axes of its result.
struct Group {
  Ints from;
  Ints to;
};

// Axes of size 1 are in no group.
std::optional<std::vector<Group>> groups_of(const Shape& from, const Shape& to) {
  std::vector<Group> groups;
  size_t i = 0;
  size_t j = 0;
  Dim taken = 1;
  Dim given = 1;
  while (true) {
    while (i < from.size() && from[i] == 1) ++i;
    while (j < to.size() && to[j] == 1) ++j;
    const bool is_even = taken == given;
    if (is_even && i == from.size() && j == to.size()) return groups;
    if (is_even) groups.emplace_back();
    const bool takes = is_even || j == to.size() || taken.typical() < given.typical();
    if (takes && i == from.size()) return std::nullopt;
    if (takes) {
      taken = taken * from[i];
      groups.back().from.push_back(i++);
    } else {
      given = given * to[j];
      groups.back().to.push_back(j++);
    }
  }
}

}  // namespace

// op(transpose(x), y) => transpose(op(x, untranspose(y)))
Replacement sink_transpose(Site& s) {
  std::optional<Ints> permutation;
  const bool turns_all = s.op<Map>() || s.op<Concat>();
  const auto is_turned = [&](ValueId input) { return s.producer<Transpose>(input).has_value(); };
  if (turns_all) {
    if (std::ranges::any_of(s.node().inputs, is_turned)) permutation = prevailing_permutation(s);
  } else if (const auto transpose = s.producer<Transpose>(s.operand(0))) {
    permutation = transpose->op.permutation;
  }
  const std::optional<Op> op = permutation ? unpermuted(s.node().op, *permutation) : std::nullopt;
  if (!op) return std::nullopt;
  Values inputs = s.node().inputs;
  for (ValueId& input : std::span(inputs).first(turns_all ? inputs.size() : 1)) {
    if (s.rank(input) != 0) input = s.transpose(input, inverse_permutation(*permutation));
  }
  return s.transpose(s.add(*op, inputs), *permutation);
}

// map(shuffle(product), rows) => shuffle(map(product, repeated rows)), where the shuffle moves
// whole pixels, as that of a ConvTranspose does. The product can then take the map on.
Replacement map_before_shuffle(Site& s) {
  const auto* map = s.op<Map>();
  const auto rounds = [](const Instruction& i) {
    return i.fn == Fn::Round || i.dtype != DType::F32;
  };
  // The steps that make a byte stay together.
  if (map == nullptr || std::ranges::any_of(map->program.code, rounds)) return std::nullopt;
  Values inputs = s.node().inputs;
  const auto data = std::ranges::find(inputs, nullptr, [&](ValueId x) { return s.known(x); });
  const auto joined = data != inputs.end() ? s.private_producer<Reshape>(*data) : std::nullopt;
  const auto moved = joined ? s.private_producer<Transpose>(joined->input(0)) : std::nullopt;
  const auto split = moved ? s.private_producer<Reshape>(moved->input(0)) : std::nullopt;
  if (!split) return std::nullopt;
  const ValueId product = split->input(0);
  const Ints& order = moved->op.permutation;
  const Shape shape = s.shape(s.result());
  if (!s.is_private(product) || !has_fixed_layout(s, product, true) || shape != s.shape(*data) ||
      shape.empty() || order.empty() || order.back() != std::ssize(order) - 1 ||
      split->op.shape.back() != shape.back()) {
    return std::nullopt;
  }
  const int64_t channels = shape.back().known().value_or(0);
  const int64_t columns = s.shape(product).back().known().value_or(0);
  if (channels == 0 || columns == 0 || columns % channels != 0) return std::nullopt;
  for (ValueId& input : inputs) {
    if (&input == &*data) continue;
    const Tensor* row = s.known(input);
    if (row == nullptr) return std::nullopt;
    if (row->size() == 1) {
      input = s.reshape(input, {});
    } else if (row->size() == channels && row->dims().back() == channels) {
      input = s.reshape(s.expand(s.reshape(input, {channels}), {columns / channels, channels}),
                        {columns});
    } else {
      return std::nullopt;
    }
    if (s.rank(input) != 0) input = s.with_rank(input, s.rank(product));
  }
  *data = product;
  return s.reshape(s.transpose(s.reshape(s.add(*map, inputs), split->op.shape), order), shape);
}

// reshape(transpose(x)) => transpose(reshape(x)), where the axes that it joins are neighbours in x.
// Where they are not, as in a channel shuffle, the copy that it takes keeps the layout of x.
Replacement sink_transpose_past_reshape(Site& s) {
  const auto transpose = s.op<Reshape>() ? s.producer<Transpose>(s.operand(0)) : std::nullopt;
  if (!transpose) return std::nullopt;
  const ValueId x = transpose->input(0);
  const auto earlier = s.producer<Reshape>(x);
  const bool follows_conv = has_fixed_layout(s, earlier ? earlier->input(0) : x, false);
  const Ints& p = transpose->op.permutation;
  const Shape& from = s.shape(s.operand(0));
  const Shape& to = s.shape(s.result());
  // As where a transformer's tokens become an image.
  const bool makes_image =
      p == Ints{0, 2, 1} && to.size() > 3 && to[0] == from[0] && to[1] == from[1];
  if (!earlier && !follows_conv && !makes_image) return std::nullopt;

  std::optional<std::vector<Group>> groups = groups_of(from, to);
  if (!groups) return std::nullopt;
  const auto place = [&](const Group& group) {
    return p[std::ranges::max(group.from, {}, [&](int64_t axis) { return from[axis].typical(); })];
  };
  if (std::ranges::is_sorted(*groups, {}, place)) {
    // Then the Transpose is either part of a copy or moves only axes of size 1.
    Ints order;
    for (const Group& group : *groups) {
      std::ranges::copy(permuted(p, group.from), std::back_inserter(order));
    }
    return std::ranges::is_sorted(order) ? Replacement(s.reshape(x, to)) : std::nullopt;
  }
  std::ranges::sort(*groups, {}, place);

  Ints read_order;
  Ints written_order;
  for (const Group& group : *groups) {
    for (const int64_t axis : group.from) read_order.push_back(p[axis]);
    written_order.append_range(group.to);
  }
  const bool copies = !std::ranges::is_sorted(read_order);
  if (copies && !follows_conv) return std::nullopt;
  // Axes of size 1 go in front, so that the channels stay last.
  const auto with_units = [](const Shape& shape, Ints order) {
    for (int64_t axis = std::ssize(shape) - 1; axis >= 0; --axis) {
      if (shape[axis] == 1) order.insert(order.begin(), axis);
    }
    return order;
  };
  written_order = with_units(to, written_order);
  const ValueId source = copies ? s.transpose(x, with_units(s.shape(x), read_order)) : x;
  return s.transpose(s.reshape(source, permuted(to, written_order)),
                     inverse_permutation(written_order));
}

// transpose(resize(x)) => resize(transpose(x)), for a Transpose that has found none to cancel with
// and would now copy much more, as after the last layer of a segmentation
Replacement transpose_before_resize(Site& s) {
  constexpr double kLeastGrowth = 4;
  const auto* transpose = s.op<Transpose>();
  const auto resize =
      transpose != nullptr ? s.private_producer<Resize>(s.operand(0)) : std::nullopt;
  if (!resize || typical_size(s, s.result()) < kLeastGrowth * typical_size(s, resize->input(0))) {
    return std::nullopt;
  }
  Values inputs = resize->node.inputs;
  const Resize turned = resize->op.permuted(transpose->permutation);
  inputs[0] = s.transpose(inputs[0], transpose->permutation);
  return s.add(turned, inputs);
}

// normalize(reshape(channels_first(x), [batch, groups, rest])) => the same views of
// (x - mean) * gain, so that instance and group norms stay channels-last
Replacement normalize_channels_last(Site& s) {
  constexpr int64_t kLeastChannels = 8;
  const auto* norm = s.op<Normalize>();
  if (norm == nullptr || !norm->centred || !norm->epilogue.code.empty() ||
      s.rank(s.result()) != 3) {
    return std::nullopt;
  }
  const auto joined = s.producer<Reshape>(s.operand(0));
  const auto turned = s.producer<Transpose>(joined ? joined->input(0) : s.operand(0));
  if (!turned || s.rank(turned->input(0)) < 3) return std::nullopt;
  const Shape shape = s.shape(turned->input(0));
  const Shape rows = s.shape(s.result());
  Ints channels_first = identity_permutation(std::ssize(shape));
  std::rotate(channels_first.begin() + 1, channels_first.end() - 1, channels_first.end());
  const int64_t channels = shape.back().known().value_or(0);
  const int64_t groups = rows[1].known().value_or(0);
  if (turned->op.permutation != channels_first || rows[0] != shape[0] ||
      channels < kLeastChannels || groups == 0 || channels % groups != 0) {
    return std::nullopt;
  }
  ValueId x = turned->input(0);
  if (const auto flat = s.producer<Reshape>(x)) {
    const Shape& image = s.shape(flat->input(0));
    if (image.size() > 2 && image[0] == shape[0] && image.back() == shape.back())
      x = flat->input(0);
  }
  const Values moments = s.add_node(Moments{groups, norm->epsilon}, {x});
  const ValueId y = s.map(Fn::Mul, {s.map(Fn::Sub, {x, moments[0]}), moments[1]});
  return s.reshape(s.transpose(s.reshape(y, shape), channels_first), rows);
}

}  // namespace ingot::rules
