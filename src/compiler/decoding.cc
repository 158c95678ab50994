// Rewrites for what exporters write in the layers of a language model.
#include "compiler/rules.h"
#include "graph/ops/movement.h"
#include "graph/ops/products.h"
#include "graph/ops/views.h"

namespace ingot::rules {
namespace {

// The keys or values of which `x`, [B, H, K, D], repeats each head several times in a row.
std::optional<ValueId> before_repeating(Site& s, ValueId x) {
  const auto merged = s.producer<Reshape>(x);
  const auto repeated = merged ? s.producer<Expand>(merged->input(0)) : std::nullopt;
  if (!repeated || s.rank(repeated->input(0)) != 5 || s.shape(repeated->input(0))[2] != 1) {
    return std::nullopt;
  }
  Shape shape = repeated->op.shape;
  if (!shape[1].is_constant() || !shape[2].is_constant() || shape[2] == 1 ||
      s.shape(x) != Shape{shape[0], shape[1] * shape[2], shape[3], shape[4]}) {
    return std::nullopt;
  }
  shape[2] = 1;
  return s.reshape(s.expand(repeated->input(0), shape), {shape[0], shape[1], shape[3], shape[4]});
}

// Whether `part` is that half of the last axis of `whole`.
bool is_half_of(const Site& s, ValueId part, ValueId whole, int64_t half) {
  const auto slice = s.producer<Slice>(part);
  if (!slice || slice->input(0) != whole) return false;
  Shape sizes = slice->op.sizes;
  Shape starts(sizes.size(), 0);
  starts.back() = sizes.back() * half;
  sizes.back() = sizes.back() * 2;
  return sizes == s.shape(whole) && slice->op.starts == starts &&
         slice->op.steps == Shape(sizes.size(), 1);
}

// Whether `turned` is concat(-second half of x, first half of x).
bool is_quarter_turn(const Site& s, ValueId turned, ValueId x) {
  const auto concat = s.private_producer<Concat>(turned);
  if (!concat || concat->op.axis != s.rank(x) - 1 || concat->node.inputs.size() != 2) return false;
  const Values* negated = s.arguments(concat->input(0), Fn::Neg);
  return negated != nullptr && is_half_of(s, negated->front(), x, 1) &&
         is_half_of(s, concat->input(1), x, 0);
}

}  // namespace

// attention(q, repeat(k), repeat(v)) => attention(q, k, v), whose heads share them
Replacement share_heads(Site& s) {
  if (s.op<Attention>() == nullptr) return std::nullopt;
  const std::optional<ValueId> keys = before_repeating(s, s.operand(1));
  const std::optional<ValueId> values = before_repeating(s, s.operand(2));
  if (!keys || !values || s.shape(*keys)[1] != s.shape(*values)[1]) return std::nullopt;
  Values inputs = s.node().inputs;
  inputs[1] = *keys;
  inputs[2] = *values;
  return s.add(s.node().op, inputs);
}

// x * cos + concat(-x2, x1) * sin => x * cos + [x2, x1] * ([-1, 1] * sin), with the halves of x on
// an axis of their own. Swapping them is then a view, and a rotary embedding one Map.
Replacement find_rotation(Site& s) {
  const Values* terms = s.arguments(s.result(), Fn::Add);
  const Values* straight = terms != nullptr ? s.arguments((*terms)[0], Fn::Mul) : nullptr;
  const Values* across = terms != nullptr ? s.arguments((*terms)[1], Fn::Mul) : nullptr;
  if (straight == nullptr || across == nullptr) return std::nullopt;
  const ValueId x = straight->front();
  const int64_t rank = s.rank(x);
  const auto spans_rows = [&](ValueId v) {
    return s.rank(v) != 0 && s.shape(v).back() == s.shape(x).back();
  };
  if (s.dtype(x) != DType::F32 || rank == kMaxRank || !is_quarter_turn(s, across->front(), x) ||
      !spans_rows(straight->back()) || !spans_rows(across->back())) {
    return std::nullopt;
  }
  const auto in_halves = [&](ValueId value) {
    Shape shape = s.shape(value);
    shape.back() = floor_div(shape.back(), 2);
    shape.insert(shape.end() - 1, 2);
    return s.reshape(value, shape);
  };
  const ValueId signs = s.constant(Tensor::of<float>({-1, 1}, {2, 1}));
  const ValueId sines = s.map(Fn::Mul, {in_halves(across->back()), signs});
  const ValueId halves = in_halves(x);
  const ValueId first = s.map(Fn::Mul, {halves, in_halves(straight->back())});
  const ValueId second = s.map(Fn::Mul, {s.slice(halves, rank - 1, 1, 2, -1), sines});
  return s.reshape(s.map(Fn::Add, {first, second}), s.shape(s.result()));
}

}  // namespace ingot::rules
